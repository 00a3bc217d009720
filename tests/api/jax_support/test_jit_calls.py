import collections
import gc
import operator
import pickle
import subprocess
import sys
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.against_jax import assert_like_jit, assert_same

import slicewise
from slicewise.jax_support import private

Pair = collections.namedtuple("Pair", "first second")
X = np.arange(4, dtype=np.float32)


@slicewise.jit
def doubled(x):
    """Twice x."""
    return 2 * x


def test_pytrees_and_keywords_go_in_and_out():
    def f(pair, *, z, a):
        return {"sum": pair.first + pair.second["k"] * z, "rest": [None, Pair(a - z, ())]}

    ours, pair = slicewise.jit(f), Pair(X, {"k": jnp.ones(4)})
    for keywords in ({"z": X, "a": 3 * X}, {"a": X, "z": 3 * X}):
        assert_same(ours(pair, **keywords), jax.jit(f)(pair, **keywords))


ARGUMENTS = {
    "float": 2.5,
    "int": 3,
    "bool": True,
    "complex": 1j,
    "numpy scalar": np.float64(2.5),
    "numpy bool": np.True_,
    "int64": np.arange(3),
    "float64": np.linspace(0, 1, 3),
    "strided": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "bfloat16": np.ones(3, jnp.bfloat16),
    "empty": np.ones((0, 3), np.float32),
}


@pytest.mark.parametrize("x64", [False, True])
def test_one_function_promotes_every_kind_of_argument_as_jax_does(x64):
    def f(x):
        return x, x * 2, x * jnp.float16(2)

    ours, theirs = slicewise.jit(f), jax.jit(f)
    with jax.enable_x64(x64):
        for value in ARGUMENTS.values():
            assert_same(ours(value), theirs(value))
            assert_same(ours(jnp.asarray(value)), theirs(jnp.asarray(value)))


def test_settings_that_affect_tracing_select_the_variant():
    wide = np.ones(2)
    assert doubled(wide).dtype == np.float32
    with jax.enable_x64(True):
        assert doubled(wide).dtype == np.float64
    add = slicewise.jit(jnp.add)
    add(np.ones((2, 4), np.float32), X)
    with jax.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="broadcast"):
        add(np.ones((2, 4), np.float32), X)


def test_a_repeated_call_neither_traces_nor_compiles():
    traces = []
    f = slicewise.jit(lambda x: traces.append(x.shape) or x + 1)
    first = f.executable(X)
    f(X), f(X + 1), f(X[:2])
    assert traces == [(4,), (2,)]
    assert f.executable(X + 2) is first
    f.clear_cache()
    f(X)
    assert len(traces) == 3


@pytest.mark.parametrize(
    "static", [{"static_argnums": 1}, {"static_argnums": -1}, {"static_argnames": "count"}]
)
def test_static_arguments_are_compiled_in(static):
    @slicewise.jit(**static)
    def head(x, count):
        return x[:count]

    assert head(X, 1).tolist() == [0]
    assert head(X, 3).tolist() == [0, 1, 2]


def test_a_static_position_may_be_passed_by_name():
    head = slicewise.jit(lambda x, count: x[:count], static_argnums=1)
    assert head(X, count=2).tolist() == [0, 1]


def test_equal_static_arguments_of_different_types_are_told_apart():
    f = slicewise.jit(lambda value: jnp.asarray(value), static_argnums=0)
    assert [f(value).dtype for value in (1, 1.0, True)] == [np.int32, np.float32, np.bool_]


def test_bad_arguments_get_the_errors_of_jax():
    with pytest.raises(ValueError, match="hashable"):
        slicewise.jit(lambda x: 1, static_argnums=0)([1])
    with pytest.raises(TypeError, match="abstract array"):
        doubled("text")
    doubled(1)
    with pytest.raises(slicewise.ArgumentError, match="out of range"):
        doubled(1 << 40)
    gone = jnp.ones(4)
    gone.delete()
    with pytest.raises(RuntimeError, match="deleted"):
        doubled(gone)


def test_bad_options_are_refused():
    with pytest.raises(slicewise.ArgumentError, match="alias"):
        slicewise.jit(alias="some")
    with pytest.raises(slicewise.ArgumentError, match="numpy"):
        slicewise.jit(numpy="yes")


def test_a_method_can_be_decorated():
    class Scaler:
        factor = 3

        @slicewise.jit(static_argnums=0)
        def scale(self, x):
            return self.factor * x

    assert Scaler().scale(X).tolist() == [0, 3, 6, 9]


def test_a_function_keeps_its_name_and_pickles():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice x.")
    negated = pickle.loads(pickle.dumps(slicewise.jit(operator.neg, numpy=True)))
    assert_same(negated(X), -X)


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_typed_keys_go_in_and_out(generator):
    def f(key):
        return jax.random.split(key), jax.random.bits(key, (3,))

    assert_like_jit(f, jax.random.key(1, impl=generator))


def test_closed_over_constants_of_any_size_are_used():
    small, key = jnp.arange(4.0), jax.random.split(jax.random.key(0), 300)
    large = np.arange(60_000, dtype=np.float32).reshape(4, -1).T

    def f(unused, x):
        return (large * x + small)[::7000], key[5], jnp.asarray(large[:400, 0])

    assert_like_jit(f, 1, X)


def test_functions_without_inputs_or_outputs_work():
    assert_like_jit(lambda: jnp.arange(3))
    assert_like_jit(lambda x: None, X)
    assert_like_jit(lambda x: (x[:0], 1.5), X)


def test_float0_goes_in_and_out():
    gradient = jax.grad(lambda n, x: (n * x).sum(), argnums=(0, 1), allow_int=True)
    assert_like_jit(gradient, np.arange(4), X)
    assert_like_jit(lambda z: z, np.zeros(2, jax.dtypes.float0))


def test_results_are_jax_arrays_that_later_calls_leave_alone():
    large = np.ones(5000, np.float32)
    first, second = doubled(large), doubled(3 * large)
    assert first.block_until_ready().at[0].set(7)[:2].tolist() == [7, 2]
    assert jax.jit(jnp.add, donate_argnums=0)(second, first)[0] == 8


def test_a_result_never_shares_memory_with_a_numpy_argument():
    large = np.ones(5000, np.float32)
    result = slicewise.jit(lambda x: x)(large)
    large[:] = 0
    assert result.sum() == 5000


def test_an_argument_that_is_still_being_computed_is_waited_for():
    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 2000, lambda _, y: y + 1, x))
    for dtype, total in ((jnp.float32, 4000), (jnp.bfloat16, 512)):
        zeros = jnp.zeros(4000, dtype)
        doubled(zeros)
        assert doubled(slow(zeros))[-1] == total


def test_disable_jit_runs_the_python_function():
    with jax.disable_jit():
        assert slicewise.jit(lambda x: "positive" if x > 0 else "other")(1) == "positive"


def test_the_executable_knows_source_lines():
    module = doubled.executable(X).module
    assert any(op.metadata.get("source_file") == __file__ for op in module.instructions())


def test_a_missing_private_interface_is_named_with_the_version():
    with pytest.raises(slicewise.UnsupportedError, match=f"core.gone.*{jax.__version__}"):
        private._find("jax._src.core", "gone")


def test_jax_is_imported_late_and_its_absence_says_what_to_install():
    script = """
import sys, slicewise
assert "jax" not in sys.modules
sys.modules["jax"] = None
for use in (lambda: slicewise.jit, lambda: slicewise.parse("module @m {}")):
    try:
        use()
    except ImportError as error:
        print(error)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.count("pip install 'slicewise[jax]'") == 2


def test_stablehlo_is_parsed_compiled_and_interpreted():
    text = jax.jit(lambda x: x * x + 1).lower(X).as_text()
    assert len(slicewise.parse(text).entry.parameters) == 1
    assert slicewise.compile(text)(X).tolist() == [1, 2, 5, 10]
    assert slicewise.interpret(text, X).tolist() == [1, 2, 5, 10]
    with pytest.raises(slicewise.ParseError, match=r"broken\.mlir"):
        slicewise.parse(text.replace("multiply", "multiplied"), "broken.mlir")


BOTH_PATHS = pytest.mark.parametrize("numpy", [False, True])


@BOTH_PATHS
def test_clearing_the_caches_of_jax_forgets_the_trace(numpy):
    scale = 1
    scaled = slicewise.jit(lambda x: x * scale, numpy=numpy)
    scaled(X)
    scale = 2
    jax.clear_caches()
    assert scaled(X)[1] == 2


def test_a_result_is_no_transfer():
    x = jnp.ones(2)
    with jax.transfer_guard("disallow"):
        result = doubled(x)
    assert result.tolist() == [2, 2]


@BOTH_PATHS
def test_symbolic_shapes_of_an_exported_function_are_refined(numpy):
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), jnp.float32)
    exported = jax.export.export(jax.jit(lambda x: x * x.shape[0]))(shape)
    assert slicewise.jit(exported.call, numpy=numpy)(X).tolist() == [0, 4, 8, 12]


@BOTH_PATHS
def test_debug_nans_checks_the_results(numpy):
    f = slicewise.jit(jnp.log, numpy=numpy)
    f(-X)
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="nan"):
        f(-X)


@BOTH_PATHS
def test_denormals_are_kept_unless_asked(numpy):
    tiny = np.full(3, 1e-20, np.float32)
    assert np.asarray(slicewise.jit(jnp.square, numpy=numpy)(tiny)).view(np.int32).all()
    flushed = slicewise.jit(jnp.square, numpy=numpy, flush_denormals=True)(tiny)
    assert not np.asarray(flushed).view(np.int32).any()


def test_numpy_results_come_with_keys_donations_and_references_too():
    key, bits = slicewise.jit(lambda k: (k, jax.random.bits(k)), numpy=True)(jax.random.key(0))
    assert (key, type(bits)) == (jax.random.key(0), np.ndarray)
    total, x = jax.new_ref(jnp.zeros(4)), jnp.ones(4)

    def add(x):
        total[...] += x
        return x + 1

    assert_same(slicewise.jit(add, numpy=True, donate_argnums=0)(x), np.full(4, 2, np.float32))
    assert (total[0], x.is_deleted()) == (1, True)


@BOTH_PATHS
def test_large_constants_of_inner_functions_are_not_text(numpy):
    table = np.arange(50_000, dtype=np.float32)
    look_up = jax.jit(lambda at: jnp.asarray(table)[at])
    f = slicewise.jit(
        lambda at: jax.lax.fori_loop(0, 3, lambda i, x: x + look_up(at + i), look_up(at)),
        numpy=numpy,
    )
    assert f(10) == 43
    constants = (op for op in f.executable(10).module.instructions() if op.opcode == "constant")
    assert max(op.type.size for op in constants) == 1


@BOTH_PATHS
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.complex64, jnp.bool_])
def test_large_constants_of_any_type_are_not_text(numpy, dtype):
    table = (np.arange(50_000) % 7).astype(dtype).reshape(500, 100)
    f = slicewise.jit(lambda at: jnp.asarray(table)[at], numpy=numpy)
    np.testing.assert_array_equal(f(499), table[499], strict=True)
    assert table.shape in [each.type.shape for each in f.executable(499).module.entry.parameters]


@BOTH_PATHS
def test_jit_of_the_same_function_reuses_its_work_while_that_function_lives(numpy):
    traces = []

    def f(x, n):
        traces.append(n)
        return x * n

    for _ in range(3):
        assert_same(np.asarray(slicewise.jit(f, static_argnums=[1], numpy=numpy)(X, 2)), 2 * X)
        gc.collect()
    assert traces == [2]
    slicewise.jit(f, static_argnums=[1], numpy=numpy, alias="none")(X, 2)
    assert traces == [2, 2]
    alive = weakref.ref(f)
    del f
    gc.collect()
    assert alive() is None


def test_a_method_outlives_the_equal_one_whose_work_it_shares():
    class Model:
        def apply(self, x):
            return x + 1

    model = Model()
    first, second = slicewise.jit(model.apply), slicewise.jit(model.apply)
    del first
    gc.collect()
    np.testing.assert_array_equal(second(X), X + 1)


@BOTH_PATHS
def test_jax_log_compiles_names_the_function_and_the_stages(numpy, caplog):
    def quiet(x):
        return x - 3.25

    def loud(x):
        return x - 4.25

    slicewise.jit(quiet, numpy=numpy)(X)
    with jax.log_compiles():
        slicewise.jit(loud, numpy=numpy, threads=1 + numpy)(X)
    (message,) = (each.getMessage() for each in caplog.records if each.name == "slicewise")
    assert message.startswith("Finished slicewise compilation of jit_loud")
    assert "load " in message


def test_the_other_keywords_and_the_stages_of_jax_jit_work():
    place = jnp.asarray(X).sharding
    f = slicewise.jit(
        lambda x, _: x + 1, inline=True, keep_unused=True, in_shardings=place, out_shardings=None
    )
    assert f.eval_shape(X, X).shape == f.trace(X, X).out_info.shape == (4,)
    for stage in (f, jax.jit(f)):
        compiled = stage.lower(X, X).compile()
        assert "slicewise_" in compiled.as_text()
        assert compiled(X, X).tolist() == [1, 2, 3, 4]
    assert len(f.executable(X, X).module.entry.parameters) == 2
    with pytest.raises(TypeError, match="inlined"):
        slicewise.jit(abs, inlined=True)


def test_it_can_be_put_in_the_place_of_jax_jit(monkeypatch):
    monkeypatch.setattr(jax, "jit", slicewise.jit)
    assert jax.grad(jax.jit(lambda x: x * x))(3.0) == 6


def _foreign(x):
    return jax.ffi.ffi_call("foreign", jax.typeof(x))(x)


def _narrow(x):
    return x.astype(jnp.float8_e4m3fn)


@pytest.mark.parametrize(("function", "cause"), [(_foreign, "foreign"), (_narrow, "f8e4m3fn")])
def test_a_refusal_gives_the_source_line(function, cause):
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(slicewise.UnsupportedError, match=rf"test_jit_calls\.py:{line}: .*{cause}"):
        slicewise.jit(lambda x: function(x + 1))(X)


def test_code_outlives_its_function_while_a_call_is_queued_and_is_then_freed():
    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 100, lambda _, x: x @ x, x))
    x = jnp.eye(300)
    f = slicewise.jit(lambda x: x + 41)
    f(slow(x))
    code, queued = weakref.ref(f.executable(x)), f(slow(x))
    del f
    gc.collect(), gc.collect()
    assert queued[0, 0] == 42
    jax.block_until_ready(slow(x))
    gc.collect(), gc.collect()
    assert code() is None


@pytest.mark.parametrize("version", [(1, 3), (0, 2)])
def test_another_version_of_the_ffi_is_refused(version, tmp_path, monkeypatch):
    header = tmp_path / "xla/ffi/api/c_api.h"
    header.parent.mkdir(parents=True)
    header.write_text("#define XLA_FFI_API_MAJOR {}\n#define XLA_FFI_API_MINOR {}".format(*version))
    monkeypatch.setattr(jax.ffi, "include_dir", lambda: str(tmp_path))
    with pytest.raises(slicewise.UnsupportedError, match=r"version {}\.{} of".format(*version)):
        slicewise.jit(abs)
