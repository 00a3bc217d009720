"""Choices that the specifications leave open or that XLA makes differently, and rare forms."""

import numpy as np
import pytest

from slicewise.hlo.interpreter import evaluate, interpret
from slicewise.hlo.interpreter.machine import MACHINE_RULES, RULES
from slicewise.hlo.ir import WindowDim
from slicewise.hlo.ops import OPS, make
from slicewise.hlo.types import type_of

pytestmark = pytest.mark.filterwarnings("error")

PRELUDE = """
sum { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT r = s32[] add(a, b) }
digits {
  a = s32[] parameter(0)
  b = s32[] parameter(1)
  ten = s32[] constant(10)
  shifted = s32[] multiply(a, ten)
  ROOT r = s32[] add(shifted, b)
}
sum_by_way_of_an_array {
  a = s32[] parameter(0)
  b = s32[] parameter(1)
  pair = s32[2] broadcast(b), dimensions={}
  ROOT r = s32[] reduce(pair, a), dimensions={0}, to_apply=sum
}
at_least { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT r = pred[] compare(a, b), direction=GE }
by_key {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  i = s32[] parameter(2)
  j = s32[] parameter(3)
  ROOT r = pred[] compare(a, b), direction=LT
}
"""


def run(root, *args):
    """Runs one instruction on parameters p0, p1, ... A list is an s32 array."""
    args = [x if isinstance(x, np.ndarray) else np.array(x, np.int32) for x in args]
    parameters = "".join(f"p{n} = {type_of(x)} parameter({n})\n" for n, x in enumerate(args))
    return interpret(f"{PRELUDE} ENTRY main {{ {parameters} ROOT r = {root} }}", *args)


def test_every_op_that_a_user_can_write_has_a_rule():
    public = {name for name, op in OPS.items() if not op.internal}
    assert public - {*RULES, *MACHINE_RULES} == {"parameter"}


@pytest.mark.parametrize("length", [0, 1, 5, 1001])
def test_reduce_applies_its_initial_value_once(length):
    assert run("s32[] reduce(p0, p1), dimensions={0}, to_apply=sum", [1] * length, 7) == length + 7


def test_a_reducer_may_use_arrays_inside():
    root = "s32[2] reduce(p0, p1), dimensions={1}, to_apply=sum_by_way_of_an_array"
    assert run(root, [[1, 2], [3, 4]], 0).tolist() == [6, 14]


def test_reduce_window_takes_in_its_initial_value_once_and_skips_padding_and_holes():
    root = "s32[3] reduce-window(p0, p1), window={size=2 pad=1_0 lhs_dilate=2}, to_apply=digits"
    assert run(root, [1, 2], 9).tolist() == [91, 91, 92]


SCATTER = (
    "scatter(p0, p1, p2), scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=digits"
)


def test_scatter_applies_updates_in_row_major_order():
    root = f"s32[3] {SCATTER}, update_window_dims={{0}}, inserted_window_dims={{}}"
    assert run(root, [0, 0, 0], [0, 1], [[1, 2], [3, 4]]).tolist() == [1, 23, 4]


def test_scatter_skips_the_whole_of_a_window_that_sticks_out():
    root = f"s32[3] {SCATTER}, update_window_dims={{1}}, inserted_window_dims={{}}"
    assert run(root, [0, 0, 0], [-1, 2, 1], [[1, 2], [3, 4], [5, 6]]).tolist() == [0, 5, 6]


def test_the_largest_unsigned_index_is_past_the_end_and_not_negative():
    huge = np.array([2**64 - 1], np.uint64)
    root = "s32[1] gather(p0, p1), offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1}"
    assert run(root, [1, 2, 3], huge).tolist() == [3]
    assert run(
        "s32[2] dynamic-slice(p0, p1), dynamic_slice_sizes={2}", [1, 2, 3], huge.reshape(())
    ).tolist() == [2, 3]


def test_select_and_scatter_never_selects_padding():
    root = "s32[2] select-and-scatter(p0, p1, p2), window={size=2 pad=2_1}, select=at_least, scatter=sum"
    assert run(root, [-5, -3], [1000, 1, 10, 100], 0).tolist() == [1, 110]


@pytest.mark.parametrize("length", [0, 1, 2, 7, 64, 333])
def test_sort_is_stable(length):
    keys = np.random.default_rng(length).integers(0, 5, (length, 3)).astype(np.float32)
    positions = np.indices(keys.shape, np.int32)[0]
    root = f"(f32[{length},3], s32[{length},3]) sort(p0, p1), dimensions={{0}}, to_apply=by_key"
    assert (run(root, keys, positions)[1] == np.argsort(keys, axis=0, kind="stable")).all()


def test_sort_permutes_even_if_the_comparator_is_not_an_order():
    keys = np.array([3, np.nan, 1, 2, np.nan, 0, 5], np.float32)
    _, order = run("(f32[7], s32[7]) sort(p0, p1), dimensions={0}, to_apply=by_key", keys, range(7))
    assert sorted(order) == list(range(7))


@pytest.mark.parametrize("op", ["topk(p0), k=3", 'custom-call(p0), custom_call_target="TopK"'])
def test_top_k_puts_nan_first_and_breaks_ties_by_position(op):
    x = np.array([1, 2, np.nan, 2], np.float32)
    assert run(f"(f32[3], s32[3]) {op}", x)[1].tolist() == [2, 1, 3]


def test_a_dot_of_f16_accumulates_in_f32():
    ones = np.ones(4096, np.float16)
    assert (
        run("f16[] dot(p0, p0), lhs_contracting_dims={0}, rhs_contracting_dims={0}", ones) == 4096
    )


def test_bitcast_reads_the_operands_bytes_in_the_results_layout():
    text = "ENTRY e { x = s32[2,3]{0,1} parameter(0)  ROOT r = s32[2,3]{1,0} bitcast(x) }"
    assert interpret(text, np.arange(6, dtype=np.int32).reshape(2, 3)).tolist() == [
        [0, 3, 1],
        [4, 2, 5],
    ]


def test_cholesky_of_an_indefinite_matrix_is_nan_and_spares_the_rest_of_the_batch():
    good, bad = run(
        "f64[2,2,2] cholesky(p0), lower=true", np.array([[[4.0, 99], [2, 10]], [[1, 0], [2, 1]]])
    )
    assert good.tolist() == [[2, 0], [1, 3]] and np.isnan(bad[1]).all()


def test_windows_index_by_position_and_then_by_offset():
    x = np.arange(8)
    op = make(
        "windows",
        [make("parameter", [], type_of(x), number=0)],
        window=(WindowDim(2, 2, window_dilation=3),),
    )
    assert evaluate(op, [x]).tolist() == [[0, 3], [2, 5], [4, 7]]


@pytest.mark.parametrize(
    ("target", "want"),
    [
        ("lgamma", [np.log(np.pi) / 2, 0]),
        ("digamma", [-np.euler_gamma - np.log(4), -np.euler_gamma]),
    ],
)
def test_the_gamma_functions_have_their_known_values(target, want):
    got = run(f'f64[2] custom-call(p0), custom_call_target="cpu_{target}_ffi"', np.array([0.5, 1]))
    np.testing.assert_allclose(got, want, rtol=1e-15)
