"""`jax.checkpoint` trades time for memory, so what it computes twice must not be shared."""

import numpy as np
import pytest

import slicewise
from slicewise.verification import check_plan

jax = pytest.importorskip("jax")


def gradient_of_chain(wrap, blocks=6, layers=6):
    def block(x, weights):
        for each in weights:
            x = jax.numpy.tanh(x @ each)
        return x

    def loss(weights, x):
        for each in weights:
            x = wrap(block)(x, each)
        return (x**2).sum()

    random = np.random.default_rng(0)
    weights = [list(each) for each in random.normal(0, 0.25, (blocks, layers, 16, 16)).astype("f4")]
    args = weights, random.normal(size=(2048, 16)).astype("f4")
    text = jax.jit(jax.grad(loss)).lower(*args).as_text("hlo")
    return slicewise.compile(text, threads=1), jax.tree.leaves(args)


def test_a_checkpointed_chain_needs_under_half_of_the_memory():
    plain, args = gradient_of_chain(lambda block: block)
    checkpointed, _ = gradient_of_chain(jax.checkpoint)
    check_plan(checkpointed)
    for got, want in zip(checkpointed(*args), plain(*args), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * abs(want).max())
    assert checkpointed.arena_bytes < plain.arena_bytes / 2


def test_a_barrier_costs_no_copy():
    executable = slicewise.compile("""ENTRY main {
      x = f32[1000] parameter(0)
      kept = f32[1000] opt-barrier(x)
      ROOT y = f32[1000] add(kept, x)
    }""")
    x = np.arange(1000, dtype=np.float32)
    np.testing.assert_array_equal(executable(x), 2 * x)
    assert executable.assignment.arena.size == 0
