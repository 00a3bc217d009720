import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.one_op import (
    assert_same,
    binary,
    check_compiled,
    expanded,
    program,
    routines_in,
    sample,
)

import slicewise
from slicewise.hlo.interpreter import interpret
from slicewise.passes.flatten import flatten
from slicewise.passes.names import Names
from slicewise.passes.tuning import tuned

BY_KEY = """by_key {
  a = s32[] parameter(0)
  b = s32[] parameter(1)
  c = f32[] parameter(2)
  d = f32[] parameter(3)
  ROOT r = compare(a, b), direction=LT
}"""


def awkward_floats(element, *shape):
    values = sample(element, *shape)
    flat = values.reshape(-1)
    flat[::3] = np.resize(np.array([np.nan, -0.0, np.inf, 0.0, -np.nan, -np.inf]), flat[::3].size)
    return values


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2,), 0), ((3, 4), 1), ((5, 3), 0), ((2, 8), 1), ((2, 23, 3), 1), ((1030,), 0)],
)
@pytest.mark.parametrize("longest", [0, 10_000], ids=["merging", "on vectors"])
def test_a_sort_is_stable(shape, axis, longest):
    body = f"r = sort(x0, x1), dimensions={{{axis}}}, is_stable=true, to_apply=by_key"
    with tuned(shortest_vector_sort=2, longest_vector_sort=longest):
        check_compiled(body, sample("s32", *shape), sample("f32", *shape), before=BY_KEY)


@pytest.mark.parametrize(
    "comparison",
    ["compare(a, b), direction=LT", "compare(a, b), direction=NE", "pred[] constant(true)"],
)
def test_a_comparator_that_is_no_order_still_gives_a_permutation(comparison):
    values = awkward_floats("f32", 20, 77)
    before = binary("f", "f32", comparison)
    module = program("r = sort(x0), dimensions={1}, to_apply=f", values, before=before)
    found = slicewise.compile(module, checked=True)(values)
    assert_same(np.sort(found.view(np.int32)), np.sort(values.view(np.int32)))


def test_the_sorts_of_jax_place_nans_and_zeros_as_xla_does():
    def sorts(x, y, z):
        return jnp.sort(x), jnp.argsort(x, descending=True), *jax.lax.sort((y, x, z), num_keys=2)

    arguments = awkward_floats("f32", 2, 101), sample("pred", 2, 101), sample("c64", 2, 101)
    found = slicewise.compile(jax.jit(sorts).lower(*arguments).as_text("hlo"))(*arguments)
    for ours, theirs in zip(found, jax.jit(sorts)(*arguments), strict=True):
        assert ours.tobytes() == np.asarray(theirs).tobytes()


def test_what_depends_on_one_element_leaves_the_comparator():
    before = """by_size {
      a = f64[] parameter(0)
      b = f64[] parameter(1)
      size_a = abs(a)
      size_b = abs(b)
      ROOT r = compare(size_a, size_b), direction=GT, type=TOTALORDER
    }"""
    body, values = "r = sort(x0), dimensions={0}, to_apply=by_size", sample("f64", 50)
    with tuned(longest_vector_sort=0):
        instructions = expanded(program(body, values, before=before)).instructions()
    (routine,) = (each for each in instructions if each.opcode == "routine")
    comparator = routine.attrs["to_apply"].instructions
    assert [each.opcode for each in comparator] == ["parameter", "parameter", "compare"]
    check_compiled(body, values, before=before)


@pytest.mark.parametrize(
    ("element", "k", "largest", "routine"),
    [
        ("f64", 11, "true", "topk"),
        ("bf16", 1, "false", "topk"),
        ("u8", 12, "false", "topk"),
        ("pred", 6, "true", "topk"),
        ("f32", 60, "false", "vector-order"),
        ("s16", 100, "true", "vector-order"),
    ],
)
def test_topk_is_stable_and_follows_the_total_order(element, k, largest, routine):
    values = (awkward_floats if "f" in element else sample)(element, 3, 100)
    module = program(f"r = topk(x0), k={k}, largest={largest}", values)
    assert routines_in(module) == [routine]
    found, wanted = slicewise.compile(module, checked=True)(values), interpret(module, values)
    assert [each.tobytes() for each in found] == [each.tobytes() for each in wanted]


def test_topk_finds_the_smallest_integer():
    body = 'r = (s32[3], s32[3]) custom-call(x0), custom_call_target="TopK"'
    check_compiled(body, np.full(40, -(2**31), np.int32), routines=["topk"])


def extreme_keys(element, *shape):
    """With ties, both ends of the type's range, and neighbours that differ only in their low bits."""
    keys, rng = sample(element, *shape), np.random.default_rng(1)
    if "f" in element:
        keys = awkward_floats(element, *shape)
        keys[:, 1::3] = 1 + rng.integers(0, 5, keys[:, 1::3].shape) * jnp.finfo(keys.dtype).eps
    elif element != "pred":
        keys[:, 3::7], keys[:, 5::7] = np.iinfo(keys.dtype).min, np.iinfo(keys.dtype).max
    keys[1], keys[2] = np.sort(keys[1]), keys[2, 1]
    return keys


@pytest.mark.parametrize(
    "element", ["f32", "f64", "bf16", "s8", "u16", "u32", "s64", "u64", "pred"]
)
def test_sorts_on_vectors_have_the_bits_of_xla(element):
    def sorts(x, y):
        return jnp.sort(x), jnp.argsort(x, descending=True), *jax.lax.sort_key_val(x, y)

    arguments = extreme_keys(element, 4, 131), sample("f32", 4, 131)
    with jax.enable_x64():
        text, wanted = jax.jit(sorts).lower(*arguments).as_text("hlo"), jax.jit(sorts)(*arguments)
    exe = slicewise.compile(text, checked=True)
    routines = [op for op in flatten(exe.module, Names()).instructions() if op.opcode == "routine"]
    assert [op.attrs["name"] for op in routines] == ["vector-sort", *["vector-order"] * 2]
    for ours, theirs in zip(exe(*arguments), wanted, strict=True):
        assert ours.tobytes() == np.asarray(theirs).tobytes()


@pytest.mark.parametrize("element", ["s16", "u64", "f32"])
@pytest.mark.parametrize(("pair", "direction"), [("a, b", "GT"), ("b, a", "GT"), ("b, a", "LT")])
def test_a_sort_on_vectors_runs_in_the_comparators_direction(element, pair, direction):
    order = ", type=TOTALORDER" if element == "f32" else ""
    before = binary("f", element, f"compare({pair}), direction={direction}{order}")
    body, keys = "r = sort(x0), dimensions={1}, to_apply=f", extreme_keys(element, 3, 50)
    check_compiled(body, keys, before=before, routines=["vector-sort"])


def test_values_that_share_a_stand_in_keep_their_order():
    before = """small_first {
      a = s32[] parameter(0)
      b = s32[] parameter(1)
      three = s32[] constant(3)
      is_small_a = compare(a, three), direction=LT
      is_small_b = compare(b, three), direction=LT
      five = s32[] constant(5)
      key_a = select(is_small_a, five, a)
      key_b = select(is_small_b, five, b)
      ROOT r = compare(key_a, key_b), direction=GT
    }"""
    body = "r = sort(x0), dimensions={1}, is_stable=true, to_apply=small_first"
    check_compiled(body, sample("s32", 3, 70), before=before, routines=["vector-sort"])


def test_rows_that_threads_share_are_all_sorted():
    def sorts(x, y):
        return jnp.sort(x), jnp.argsort(x), *jax.lax.top_k(x, 3), *jax.lax.sort((y, x), num_keys=2)

    arguments = sample("f32", 37, 50), sample("s32", 37, 50)
    with tuned(shared_routine_work=1):
        exe = slicewise.compile(jax.jit(sorts).lower(*arguments).as_text("hlo"), threads=2)
        assert exe.llvm_ir.count('call i32 @"slicewise_parallel') >= 4
    assert_same(exe(*arguments), jax.jit(sorts)(*arguments))
