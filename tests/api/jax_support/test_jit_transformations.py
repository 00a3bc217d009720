import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src import compiler
from jax.experimental import checkify
from support.against_jax import assert_same

import slicewise

X = np.linspace(0.1, 0.9, 3, dtype=np.float32)
TABLE = np.linspace(0, 1, 6000, dtype=np.float32).reshape(-1, 3)


def model(x, unused, steps):
    def step(state, row):
        return jnp.sin(state) * x + row, state.sum()

    state, sums = lax.scan(step, x, TABLE[:4])
    return {"loss": state.sum() + sums.sum() + (TABLE * x).max(), "steps": steps + 1}


def _loss(f):
    return lambda x: f(x, x, steps=2)["loss"]


TRANSFORMATIONS = {
    "jit": lambda f: jax.jit(lambda x: f(x + 1, x, 3)),
    "scan": lambda f: lambda x: lax.scan(lambda c, _: (c / _loss(f)(c), c), x, length=3),
    "grad": lambda f: jax.grad(_loss(f)),
    "jit of grad": lambda f: jax.jit(jax.value_and_grad(_loss(f))),
    "grad of jit": lambda f: jax.grad(jax.jit(_loss(f))),
    "jvp": lambda f: lambda x: jax.jvp(lambda x: f(x, x, 1), (x,), (x,)),
    "vmap": lambda f: lambda x: jax.vmap(f, (1, None, None))(np.outer(x, x[:2]), x, 1),
    "hessian": lambda f: jax.hessian(_loss(f)),
    "checkify": lambda f: lambda x: checkify.checkify(_loss(f), checkify.div_checks)(x)[1],
    "checkpoint": lambda f: jax.grad(jax.checkpoint(_loss(f))),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_a_transformation_gives_what_it_gives_of_jax_jit(name, monkeypatch):
    transform, for_xla, compile_ = TRANSFORMATIONS[name], [], compiler.backend_compile_and_load
    expected = transform(jax.jit(model))(X)

    def watched(client, module, *rest):
        for_xla.append(str(module))
        return compile_(client, module, *rest)

    monkeypatch.setattr(compiler, "backend_compile_and_load", watched)
    assert_same(transform(slicewise.jit(model))(X), expected)
    assert any("custom_call @slicewise_" in text for text in for_xla)
    assert not any("sine" in text for text in for_xla)


def test_under_jit_the_function_and_its_gradient_are_custom_calls():
    f = slicewise.jit(lambda x: jnp.sin(x).sum())
    for outer in (f, jax.grad(f)):
        text = jax.jit(outer).lower(X).compile().as_text()
        assert 'custom_call_target="slicewise_' in text
        assert "sine(" not in text


def test_an_inner_function_is_inlined_even_if_xla_has_seen_the_outer():
    inner = slicewise.jit(jnp.sin)

    def outer(x):
        return jax.grad(lambda x: inner(x).sum())(x) + inner(x)

    expected = jax.jit(outer)(X)
    ours = slicewise.jit(outer)
    assert_same(ours(X), expected)
    assert {"sine", "cosine"} <= {op.opcode for op in ours.executable(X).module.instructions()}


def test_a_repeated_gradient_compiles_nothing(monkeypatch):
    gradient = jax.grad(slicewise.jit(lambda x: (x * x).sum()))
    gradient(X)
    monkeypatch.delattr("slicewise.jax_support.routing.compile_extract")
    assert_same(gradient(X + 1), jnp.asarray(2 * (X + 1)))


def test_closed_over_tracers_are_inputs():
    def outer(scale):
        return slicewise.jit(lambda x: (scale * x).sum())(X)

    assert jax.grad(outer)(2.0) == pytest.approx(1.5)
    assert jax.jit(outer)(2.0) == pytest.approx(3.0)


def test_custom_derivatives_are_respected():
    @jax.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))
    assert jax.grad(slicewise.jit(lambda x: 5 * clipped(x)))(2.0) == 1


def test_forward_derivatives_go_through_while_loops():
    f = slicewise.jit(lambda x: lax.while_loop(lambda y: y < 10, lambda y: 2 * y, x))
    assert jax.jvp(f, (1.0,), (1.0,)) == (16, 16)


def test_named_axes_of_vmap_are_visible():
    f = slicewise.jit(lambda x: x / lax.psum(x, "batch"))
    assert jax.vmap(f, axis_name="batch")(jnp.array([1.0, 3.0])).tolist() == [0.25, 0.75]


def test_keys_pass_through_a_custom_call():
    keys = jax.random.split(jax.random.key(0))
    ours = jax.jit(jax.vmap(slicewise.jit(jax.random.split)))(keys)
    assert_same(ours, jax.vmap(jax.random.split)(keys))


def test_references_are_updated_under_jit():
    calls, passed = jax.new_ref(jnp.int32(0)), jax.new_ref(jnp.ones(2))

    @slicewise.jit
    def f(reference, x):
        calls[...] += 1
        inner = jax.new_ref(x)
        inner[...] *= 2
        reference[0] += inner[...]

    jax.jit(lambda reference: (f(reference, 1.0), f(reference, 2.0)))(passed)
    assert (calls[...], passed[...].tolist()) == (2, [7, 1])


def test_ordered_callbacks_keep_their_turn_among_those_of_xla():
    seen = []

    def note(x):
        jax.debug.callback(lambda x: seen.append(int(x)), x, ordered=True)

    inner = slicewise.jit(note)

    def outer(x):
        note(x), inner(x + 1), note(x + 2)

    jax.jit(outer)(0)
    jax.effects_barrier()
    slicewise.jit(outer)(3)
    assert seen == [0, 1, 2, 3, 4, 5]


def test_an_exception_under_jit_becomes_an_error_of_jax():
    def refuse(_):
        raise KeyError("refused")

    f = jax.jit(slicewise.jit(lambda x: jax.pure_callback(refuse, x, x)))
    with pytest.raises(jax.errors.JaxRuntimeError, match="KeyError: 'refused'"):
        f(X).block_until_ready()


def _searches(x):
    counts, _ = jnp.histogram(x, 2)
    places = jnp.searchsorted(x, x) + jnp.nonzero(x, size=3)[0]
    return jnp.interp(x, jnp.arange(3.0), x * x) * places + counts[0]


@pytest.mark.parametrize("name", ["jit", "grad", "vmap"])
def test_functions_that_jax_lowers_late_can_be_transformed(name):
    def f(x, unused, steps):
        return {"loss": _searches(x).sum()}

    transform = TRANSFORMATIONS[name]
    assert_same(transform(slicewise.jit(f))(X), transform(jax.jit(f))(X))


def test_checkify_sees_inside():
    checked = checkify.checkify(slicewise.jit(jnp.log), checkify.float_checks)
    assert checked(X)[0].get() is None
    assert "nan generated" in checked(-X)[0].get()


def test_options_survive_a_transformation(monkeypatch):
    from slicewise.jax_support import routing

    seen, compile_extract = [], routing.compile_extract
    monkeypatch.setattr(
        routing, "compile_extract", lambda *args: seen.append(args[1]) or compile_extract(*args)
    )
    f = slicewise.jit(lambda x: jnp.sin(x).sum(), alias="local", threads=1, flush_denormals=True)
    jax.grad(f)(X), jax.jit(lambda x: f(x) + f(x[:2]))(X)
    assert len(seen) == 4
    assert {(each.alias, each.threads, each.flush_denormals) for each in seen} == {
        ("local", 1, True)
    }


def test_an_export_of_a_function_is_portable():
    exported = jax.export.export(slicewise.jit(jnp.square))(X)
    assert "custom_call" not in exported.mlir_module()
    assert_same(exported.call(X), jnp.square(X))


def test_each_of_several_devices_runs_the_function_on_its_shard():
    script = """
import jax, jax.numpy as jnp, numpy as np, pytest, slicewise
mesh = jax.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))
def mapped(f):
    return jax.jit(jax.shard_map(slicewise.jit(f), mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i")))
x = np.arange(4.0)
assert mapped(jnp.cumsum)(x).tolist() == [0, 1, 2, 5]
assert "slicewise_" in mapped(jnp.cumsum).lower(x).compile().as_text()
assert jax.pmap(slicewise.jit(jnp.sum))(x.reshape(2, 2)).tolist() == [1, 5]
for f in (lambda x: x + jax.lax.psum(x, "i"), lambda x: x + jax.lax.axis_index("i")):
    with pytest.raises(slicewise.UnsupportedError, match="all-reduce|index of a device"):
        mapped(f)(x)
with pytest.raises(slicewise.UnsupportedError, match="several devices"):
    slicewise.jit(jnp.sum)(jax.device_put(x, jax.NamedSharding(mesh, jax.P("i"))))
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment, timeout=120)


def test_a_collective_over_one_device_is_its_operand():
    total = slicewise.jit(lambda x: lax.psum(x, "i") + lax.axis_index("i"))
    assert jax.pmap(total, "i")(X[None]).tolist() == [X.tolist()]
