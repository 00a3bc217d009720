"""`slicewise.enable`: the programs here never mention slicewise."""

import gc
import os
import signal
import subprocess
import sys
import threading
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback
from jax.experimental.layout import Format, Layout
from support.against_jax import assert_same

import slicewise
from slicewise.jax_support import routing

X = np.linspace(0.1, 0.9, 6, dtype=np.float32).reshape(2, 3)


def settle(x):
    return lax.fori_loop(0, 50, lambda _, x: jnp.cos(x), x)


def compilers(backend, name):
    return [each.compiler for each in backend.programs if each.name == f"jit_{name}"]


@pytest.fixture
def backend():
    with slicewise.enable(everything=True, strict=True) as backend:
        yield backend
    assert {each.compiler for each in backend.programs} == {"slicewise"}


def test_a_function_changes_hands_at_enable_and_at_disable():
    f = jax.jit(settle)
    expected = f(X)
    with slicewise.enable() as backend:
        assert_same(f(X), expected)
        compiled = f.lower(X).compile()
    (program,) = backend.programs
    assert (program.name, program.compiler) == ("jit_settle", "slicewise")
    assert program.reason == "it has a loop" and program.seconds > 0
    assert "slicewise_" not in f.lower(X).compile().as_text()
    assert "slicewise_" in compiled.as_text()
    assert_same(compiled(X), expected)
    assert len(backend.programs) == 1


def test_it_can_be_enabled_twice_and_from_another_thread():
    made = []
    thread = threading.Thread(target=lambda: made.append(slicewise.enable()))
    thread.start(), thread.join()
    with made[0] as outer:
        with slicewise.enable(everything=True) as inner:
            jnp.negative(X)
        inner.disable()
        jnp.negative(X), jax.jit(settle)(X)
    assert compilers(inner, "negative") == ["slicewise"]
    assert compilers(outer, "negative") == ["slicewise", "xla"]
    assert (compilers(inner, "settle"), compilers(outer, "settle")) == ([], ["slicewise"])


@pytest.mark.filterwarnings("error")
def test_programs_too_small_to_gain_stay_with_xla_silently():
    def chain(x, length):
        for _ in range(length):
            x = jnp.sin(x)
        return x

    large = np.ones(5000, np.float32)
    with slicewise.enable(strict=True) as backend:
        for x, length in ((large, 3), (large, 4), (X, 32), (X, 33)):
            jax.jit(chain, static_argnums=1)(x, length)
        jnp.asarray(X, jnp.float8_e4m3fn) + 1
    assert compilers(backend, "chain") == ["xla", "slicewise", "xla", "slicewise"]
    assert backend.programs[0].reason == "it is too small to gain"


def narrow(x):
    return settle(x).astype(jnp.float8_e4m3fn)


def test_what_is_refused_stays_with_xla_with_one_warning_for_each_cause():
    expected = jax.jit(narrow)(X)
    with slicewise.enable() as backend, pytest.warns(RuntimeWarning) as warned:
        assert jax.jit(narrow)(X).tolist() == expected.tolist()
        jax.jit(narrow)(X[0])
    assert compilers(backend, "narrow") == ["xla", "xla"]
    assert len(warned) == 1
    for text in (str(warned[0].message), backend.programs[0].reason):
        assert f"test_enable.py:{narrow.__code__.co_firstlineno + 1}" in text and "f8e4m3fn" in text
    with slicewise.enable(strict=True), pytest.raises(slicewise.UnsupportedError, match="f8e4m3fn"):
        jax.jit(narrow)(X)


def test_a_fault_of_the_compiler_leaves_the_program_to_xla(monkeypatch):
    expected = jax.jit(settle)(X)
    monkeypatch.setattr(routing, "compile_extract", lambda *_: 1 / 0)
    with slicewise.enable(), pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        assert_same(jax.jit(settle)(X), expected)


def test_a_slicewise_function_keeps_its_options_and_its_refusals():
    tiny = np.full(3, 1e-20, np.float32)
    with slicewise.enable(everything=True):
        assert np.asarray(slicewise.jit(jnp.square)(tiny)).view(np.int32).all()
        assert not np.asarray(jnp.square(tiny)).view(np.int32).any()
        with pytest.raises(slicewise.UnsupportedError):
            slicewise.jit(narrow)(X)
    with slicewise.enable(everything=True, flush_denormals=False):
        assert np.asarray(jnp.square(tiny)).view(np.int32).all()


def test_donations_and_references_are_updated_in_place(backend):
    @jax.jit(donate_argnums=(0, 1))
    def step(x, square, total):
        total[0] += x[0]
        return square.reshape(-1) + 1, x.at[0].add(1)

    x, square, total = jnp.ones(1000), jnp.ones((8, 8)), jax.new_ref(jnp.ones(1000))
    addresses = x.unsafe_buffer_pointer(), total.unsafe_buffer_pointer()
    flat, y = step(x, square, total)
    assert (y.unsafe_buffer_pointer(), total.unsafe_buffer_pointer()) == addresses
    assert (y[0], total[0], flat.sum(), x.is_deleted()) == (2, 2, 128, True)
    assert "copy" not in step.lower(y, jnp.ones(64), total).compile().as_text()


def test_layouts_of_arguments_and_results_are_kept(backend):
    by_columns = Format(Layout((1, 0)), jnp.asarray(X).sharding)
    result = jax.jit(lambda x: x + 1, out_shardings=by_columns)(X)
    assert result.format.layout.major_to_minor == (1, 0)
    np.testing.assert_array_equal(jax.jit(lambda x: x[0])(result), X[0] + 1)


def test_callbacks_keep_their_order_and_report_their_errors(backend):
    seen = []

    def note(x):
        if x > 2:
            raise KeyError("too large")
        seen.append(int(x))

    f = jax.jit(lambda x: [io_callback(note, None, x + n, ordered=True) for n in (0, 1)])
    f(0), f(1), jax.effects_barrier()
    assert seen == [0, 1, 1, 2]
    with pytest.raises(jax.errors.JaxRuntimeError, match="KeyError: 'too large'"):
        f(5), jax.effects_barrier()


def test_the_checks_and_the_export_of_jax_work(backend):
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        jax.jit(jnp.log)(-X)
    error, _ = jax.jit(checkify.checkify(jnp.log, checkify.float_checks))(-X)
    assert "nan generated" in error.get()
    exported = jax.export.export(jax.jit(settle))(X)
    assert "custom_call" not in exported.mlir_module()
    assert_same(exported.call(X), settle(X))


def test_code_is_freed_with_the_executable_and_the_program_can_still_be_explained(monkeypatch):
    made, compile_extract = [], routing.compile_extract

    def watched(*args):
        made.append(weakref.ref(executable := compile_extract(*args)))
        return executable

    monkeypatch.setattr(routing, "compile_extract", watched)
    with slicewise.enable() as backend:
        f = jax.jit(lambda x: settle(x) + 17)
        f(X), jnp.negative(X)
        gc.collect()
        assert made[0]() is not None
        del f
        gc.collect(), gc.collect()
        assert made[0]() is None
    for program in backend.programs:
        assert program.name in program.explain().text()


def test_a_program_is_timed_on_the_arguments_of_its_first_call_if_they_were_kept():
    seen = []

    def tell(x):
        jax.debug.callback(lambda x: seen.append(x.tolist()), x, ordered=True)
        return settle(x) + jnp.asarray(np.arange(5000.0))[x.astype(int)]

    for keep in (False, True):
        with slicewise.enable(keep_arguments=keep) as backend:
            f = jax.jit(tell, donate_argnums=0)
            f(jnp.array(X)), f(jnp.array(2 * X)), jax.effects_barrier()
        (program,) = [each for each in backend.programs if each.name == "jit_tell"]
        if not keep:
            with pytest.raises(slicewise.ArgumentError, match="keep_arguments"):
                program.explain(timing=True)
    seen.clear()
    assert "on given arguments" in program.explain(timing=True).text()
    assert seen[0] == X.tolist() and (2 * X).tolist() not in seen


def test_an_interrupt_ends_an_endless_loop_as_itself(backend, request):
    # A shell starts a background job with the signal ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    spin = jax.jit(lambda x: lax.while_loop(lambda x: x < 2, jnp.cos, x))
    spin(3.0)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        spin(0.0).block_until_ready()


def test_bad_options_and_a_jax_without_the_hook_leave_jax_as_it_was(monkeypatch):
    for options in ({"strict": 1}, {"alias": "some"}, {"threads": 0}):
        with pytest.raises(slicewise.ArgumentError, match=next(iter(options))):
            slicewise.enable(**options)
    with monkeypatch.context() as patch:
        patch.delattr("jax._src.compiler.backend_compile_and_load")
        with pytest.raises(slicewise.UnsupportedError, match="backend_compile_and_load"):
            slicewise.enable()
    assert "slicewise_" not in jax.jit(settle).lower(X).compile().as_text()


def test_the_persistent_cache_holds_only_xla_and_several_devices_stay_with_xla(tmp_path):
    script = """
import jax, jax.numpy as jnp, numpy as np, pytest, slicewise
def settle(x):
    return jax.lax.fori_loop(0, 50, lambda _, x: jnp.cos(x), x)
backend, x = slicewise.enable(), np.ones(2, np.float32)
assert jax.jit(settle)(jax.device_put(x, jax.devices()[1])).devices() == {jax.devices()[1]}
with pytest.warns(RuntimeWarning, match="several devices"):
    np.testing.assert_allclose(jax.pmap(lambda x: settle(x))(x), 0.739085, 1e-5)
jnp.negative(x)
assert [each.compiler for each in backend.programs] == ["slicewise", "xla", "xla"]
"""
    environment = os.environ | {
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    subprocess.run([sys.executable, "-c", script], check=True, env=environment, timeout=120)
    stored = " ".join(path.name for path in tmp_path.iterdir())
    assert "jit_negative" in stored and "jit_settle" not in stored


def test_only_a_call_of_middling_length_runs_in_the_background(backend):
    def arithmetic_seen_by_xla(steps):
        f = jax.jit(lambda x: lax.fori_loop(0, steps, lambda _, x: jnp.cos(x), x))
        return f.lower(np.ones(1000, np.float32)).compile().cost_analysis()["flops"]

    assert [arithmetic_seen_by_xla(steps) >= 1000 for steps in (2, 10**4, 10**9)] == [0, 1, 0]
