"""Donation, references and host callbacks."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import buffer_callback, io_callback

import slicewise
from slicewise.runtime.program import aligned_bytes

SMALL, LARGE = 8, 100_000
SIZES = pytest.mark.parametrize("size", [SMALL, LARGE])
bump = slicewise.jit(lambda x: x.at[0].add(1), donate_argnums=0)


@SIZES
def test_an_argument_that_is_not_donated_is_unchanged(size):
    x = jnp.zeros(size)
    assert slicewise.jit(lambda x: x.at[0].add(1))(x)[0] == 1
    assert x[0] == 0


@SIZES
def test_a_donated_array_is_deleted(size):
    x = jnp.zeros(size)
    assert bump(bump(x))[0] == 2
    assert x.is_deleted()


def test_a_large_donated_array_is_updated_in_place():
    x = jnp.zeros(LARGE) + 1
    address = x.unsafe_buffer_pointer()
    assert bump(bump(x)).unsafe_buffer_pointer() == address


@SIZES
def test_donation_never_writes_into_memory_that_numpy_has(size):
    own = aligned_bytes(4 * size).view(np.float32)
    own[:] = 0
    assert bump(own)[0] == bump(jax.device_put(own))[0] == 1
    computed = jnp.zeros(size) * 2
    view = np.asarray(computed)
    assert bump(computed)[0] == 1
    assert own[0] == view[0] == 0


def test_donation_waits_for_computations_that_read_the_array():
    slow = jax.jit(lambda x: lax.fori_loop(0, 300, lambda _, y: y + x, x))
    bump(slow(jnp.zeros(LARGE)))
    x = jnp.zeros(LARGE) * 2
    pending = slow(x)
    bump(x)
    assert pending[0] == 0


@SIZES
def test_a_donated_array_may_also_be_another_argument(size):
    f = slicewise.jit(lambda x, y: x + y[::-1], donate_argnames="x")
    x = jnp.arange(size, dtype=jnp.float32)
    assert (f(x, x) == size - 1).all()


@SIZES
def test_references_are_updated_whether_passed_or_closed_over(size):
    calls, passed = jax.new_ref(jnp.zeros(size, jnp.int32)), jax.new_ref(jnp.ones(size))
    before = passed[...]

    @slicewise.jit
    def f(unused, reference, x):
        calls[0] += 1
        inner = jax.new_ref(x)
        inner[...] *= 2
        reference[1] += inner[...]
        return reference[1]

    assert [f(0, passed, 1.0), f(0, passed, 2.0)] == [3, 7]
    assert (calls[0], passed[1], before[1]) == (2, 7, 1)


def test_large_constants_are_parameters_beside_references_and_donations():
    table, dead = np.arange(LARGE, dtype=np.float32), np.ones(LARGE, np.float32)
    calls, passed = jax.new_ref(jnp.int32(0)), jax.new_ref(jnp.zeros(LARGE))

    @slicewise.jit(donate_argnums=2)
    def f(unused, reference, x):
        x + dead
        calls[...] += 1
        reference[...] += table
        return x + table

    x = jnp.ones(LARGE)
    module = f.executable(0, passed, x).module
    assert sorted(op.shape for op in module.entry.parameters) == [(), *[(LARGE,)] * 3]
    assert f"[{LARGE}] constant(" not in str(module)
    assert (f(0, passed, x)[5], passed[5], calls[...], x.is_deleted()) == (6, 5, 1, True)


def test_a_reference_may_hold_a_key():
    state = jax.new_ref(jax.random.key(0))

    @slicewise.jit
    def advance(state):
        state[...] = jax.random.fold_in(state[...], 1)

    advance(state)
    assert state[...] == jax.random.fold_in(jax.random.key(0), 1)


def test_one_reference_cannot_be_passed_twice():
    @slicewise.jit
    def copy(source, target):
        target[...] = source[...] + 1

    first, second = jax.new_ref(jnp.ones(2)), jax.new_ref(jnp.ones(2))
    copy(first, second)
    with pytest.raises(slicewise.ArgumentError, match="twice"):
        copy(first, first)


def _refuse(_):
    raise KeyError("refused")


@SIZES
def test_a_reference_is_still_usable_after_a_failed_call(size):
    @slicewise.jit
    def f(reference):
        jax.debug.callback(_refuse, reference[0])
        reference[0] = 5.0

    reference = jax.new_ref(jnp.ones(size))
    with pytest.raises(KeyError):
        f(reference)
    assert reference[1] == 1


@pytest.mark.parametrize("ordered", [False, True])
def test_callbacks_run_in_program_order(ordered):
    seen = []

    def note(label, x):
        jax.debug.callback(lambda x: seen.append((label, int(x))), x, ordered=ordered)

    def ask(x):
        seen.append(("ask", int(x)))
        return x + 1

    twice = jax.jit(lambda x: note("inner", x) or x + 1)

    def f(x):
        y = io_callback(ask, jax.typeof(x), x, ordered=ordered)
        note("after", x)
        z = twice(y)
        twice(x)
        z = lax.fori_loop(0, 2, lambda i, z: note("loop", i) or z + 1, z)
        note("last", x)
        return z

    assert slicewise.jit(f)(np.int32(1)) == 5
    labels = ["ask", "after", "inner", "inner", "loop", "loop", "last"]
    assert seen == list(zip(labels, [1, 1, 2, 1, 0, 1, 1], strict=True))


def test_debug_print_prints_though_nothing_is_returned(capsys):
    slicewise.jit(lambda x: jax.debug.print("x is {}", x))(3)
    assert capsys.readouterr().out == "x is 3\n"


def test_a_pure_callback_returns_trees():
    def f(x):
        return jax.pure_callback(lambda x: {"a": np.sort(x), "b": x.sum()}, {"a": x, "b": x[0]}, x)

    result = slicewise.jit(f)(np.array([2, 1], np.int32))
    assert (result["a"].tolist(), result["b"]) == ([1, 2], 3)


def test_a_callback_runs_only_on_its_branch_and_its_exception_ends_the_call():
    seen = []

    @slicewise.jit
    def f(x):
        y = lax.cond(x < 0, lambda: jax.pure_callback(_refuse, x, x), lambda: x)
        jax.debug.callback(lambda x: seen.append(float(x)), x)
        return y

    assert f(1.0) == 1
    with pytest.raises(KeyError, match="refused"):
        f(-1.0)
    assert seen == [1]


def test_the_checks_of_equinox_fire_only_when_they_fail():
    import equinox

    f = slicewise.jit(jax.vmap(lambda x: equinox.error_if(x, x < 0, "it is negative") + 1))
    assert f(jnp.ones(2)).tolist() == [2, 2]
    with pytest.raises(Exception, match="it is negative"):
        f(jnp.array([1.0, -1.0]))


def test_a_partitioned_callback_runs():
    seen = []
    slicewise.jit(lambda x: jax.debug.callback(seen.append, x, partitioned=True))(3)
    assert seen == [3]


def test_a_buffer_callback_writes_its_results_and_starts_from_those_it_aliases():
    def fill(context, results, x, y):
        assert context.stage == buffer_callback.ExecutionStage.EXECUTE
        assert results[0].writeable
        np.asarray(results[0])[...] = 2 * np.asarray(x)
        np.asarray(results[1])[0] = 7

    def f(x, y):
        return buffer_callback.buffer_callback(fill, (x, y), input_output_aliases={1: 1})(x, y)

    for jit in (jax.jit, slicewise.jit):
        doubled, patched = jit(f)(jnp.ones(2), jnp.arange(3))
        assert (doubled.tolist(), patched.tolist()) == ([2, 2], [7, 1, 2])


slow = jax.jit(lambda x: lax.fori_loop(0, 30, lambda _, x: jnp.tanh(x @ x), x))


def test_an_ordered_callback_waits_for_those_of_earlier_calls():
    seen = []

    def note(number):
        return lambda x: io_callback(lambda _: seen.append(number), None, x[0, 0], ordered=True)

    x, first, second = jnp.ones((300, 300)), jax.jit(note(1)), slicewise.jit(note(2))
    for _ in range(2):
        first(slow(x))
        second(x)
    assert seen == [1, 2, 1, 2]


def test_an_exception_is_itself_though_an_argument_is_still_being_computed():
    f, x = slicewise.jit(lambda x: jax.pure_callback(_refuse, x, x)), jnp.ones((300, 300))
    for _ in range(2):
        with pytest.raises(KeyError, match="refused"):
            f(slow(x))


def test_queued_calls_whose_callback_uses_jax_do_not_hang():
    script = """
import jax, jax.numpy as jnp, numpy as np, slicewise
inner = slicewise.jit(lambda x: jax.pure_callback(lambda a: np.asarray(jnp.sin(a) @ a), x, x))
outer, x = jax.jit(lambda x: inner(x @ x)), jax.block_until_ready(jnp.ones((300, 300)) / 300)
jax.block_until_ready([outer(x) for _ in range(60)])
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
