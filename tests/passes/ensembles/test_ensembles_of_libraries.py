"""Batches of solves and chains from real libraries run in tiles, and their errors still raise."""

import numpy as np
import pytest

import slicewise
from slicewise.passes.tuning import tuned

jax = pytest.importorskip("jax")
jnp = jax.numpy
RATES = np.linspace(0.5, 2, 37, dtype=np.float32)


@pytest.fixture(autouse=True)
def tiles_for_any_width_of_vector():
    with tuned(whole_state_bytes=0, work_per_moved_element=0):
        yield


def in_tiles(member):
    """The batched function, once its results are seen to be XLA's."""
    function = slicewise.jit(jax.vmap(member))
    np.testing.assert_allclose(function(RATES), jax.jit(jax.vmap(member))(RATES), 1e-3, 1e-4)
    verdicts = function.executable(RATES).lowered.verdicts
    assert verdicts and not any(each.obstacle for each in verdicts)
    return function


def test_adaptive_solves_that_save_their_paths():
    diffrax = pytest.importorskip("diffrax")

    def solve(rate):
        term, start = diffrax.ODETerm(lambda _, y, rate: -rate * y), jnp.ones(2, rate.dtype)
        options = {
            "stepsize_controller": diffrax.PIDController(rtol=1e-5, atol=1e-5),
            "saveat": diffrax.SaveAt(ts=jnp.linspace(0, 2, 5, dtype=rate.dtype)),
            "max_steps": 64,
        }
        return diffrax.diffeqsolve(term, diffrax.Bosh3(), 0, 2, 0.1, start, rate, **options).ys

    function = in_tiles(solve)
    with pytest.raises(Exception, match="maximum number of solver steps"):
        jax.block_until_ready(function(np.where(np.arange(37) == 7, np.float32(1e4), RATES)))


def test_root_finds():
    optimistix = pytest.importorskip("optimistix")

    def root(square):
        solver = optimistix.Newton(1e-5, 1e-5)
        return optimistix.root_find(lambda y, a: y * y - a, solver, 1 + square, square).value

    function = in_tiles(root)
    with pytest.raises(Exception, match=r"solver|[Nn]on-?finite"):
        jax.block_until_ready(function(np.where(np.arange(37) == 36, np.float32(-3), RATES)))


def test_chains_of_a_sampler():
    blackjax = pytest.importorskip("blackjax")

    def chain(scale):
        kernel = blackjax.hmc(lambda x: -(x**2).sum() / scale, 0.2, jnp.ones(2, scale.dtype), 3)
        keys = jax.random.split(jax.random.key((1000 * scale).astype(int)), 4)
        start = kernel.init(jnp.full(2, scale))
        return jax.lax.scan(lambda s, key: (kernel.step(key, s)[0], None), start, keys)[0].position

    in_tiles(chain)
