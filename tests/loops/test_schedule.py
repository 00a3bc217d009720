"""What the cost model chooses for a named width of vector, and that any legal schedule is right."""

import re

import numpy as np
import pytest
from support.kernels import built, nests, whole
from support.programs import assert_same
from support.schedules import VECTOR_BYTES, compiled, random_scheduler
from support.stages import checked_stages

import slicewise
from slicewise.loops.affine import Quotient
from slicewise.loops.rewrites import peel, strip
from slicewise.loops.tree import Kind, expressions_in, indices_in, loops_in, writes_in
from slicewise.verification import check_plan


def scheduled(function, *arrays, **options):
    module = built(function, *arrays)
    with checked_stages():
        executable = compiled(module, **options)
    check_plan(executable)
    assert_same(executable(*arrays), slicewise.interpret(module, *arrays))
    return executable


def padded(b, x):
    zero = b.zeros((), "f32")
    return b.op("pad", x, zero, padding=[(2, 1, 0)]) + b.concatenate([x[:5], x, x[:1]])[:303]


def test_contiguous_axes_become_one_loop():
    loops = loops_in(nests(scheduled(lambda b, x: x + 1, whole(64, 7, 3))))
    assert [loop.size for loop in loops] == [1344]


def test_a_reshape_of_a_transpose_needs_no_division():
    body = nests(scheduled(lambda b, x: x.T.reshape((600,)) + 1, whole(20, 30)))
    assert not any(isinstance(a, Quotient) for index in indices_in(body) for a in index.atoms())


@pytest.mark.parametrize("axis", [0, 1])
def test_the_innermost_loop_of_a_reduction_has_unit_stride(axis):
    body = nests(scheduled(lambda b, x: x.sum(axis=axis), whole(40, 50)))
    reading = [loop for loop in loops_in(body) if not loops_in(loop.body)]
    loads = [
        (e, loop)
        for loop in reading
        for e in expressions_in(loop.body)
        if e.data == 0 and e.op == "load"
    ]
    assert loads and all(load.index.factor_of(loop.variable) == 1 for load, loop in loads)


def test_the_pieces_of_a_padded_loop_have_no_tests():
    executable = scheduled(padded, whole(300))
    assert "Borders have loops of their own" in executable.loops
    assert not any(each.op == "choose" for each in expressions_in(nests(executable)))


@pytest.mark.parametrize("vector_bytes", VECTOR_BYTES)
def test_a_dot_fills_the_vectors_of_its_target_and_says_why(vector_bytes):
    executable = scheduled(
        lambda b, x, y: x @ y, whole(50, 70), whole(70, 96), vector_bytes=vector_bytes
    )
    lanes = {loop.lanes for loop in loops_in(nests(executable)) if loop.kind is Kind.VECTOR}
    assert lanes == {vector_bytes // 4}
    assert f"<{vector_bytes // 4} x float>" in executable.llvm_ir
    assert "sums stays in registers" in executable.loops


def test_a_sum_of_prime_length_is_shared_among_threads():
    executable = scheduled(lambda b, x: x.sum(), whole(1_000_003))
    assert any(loop.kind is Kind.PARALLEL for loop in loops_in(nests(executable)))


def test_a_tile_of_scratch_has_a_scope_of_its_own():
    executable = scheduled(lambda b, x, y: x @ y.T, whole(50, 70), whole(40, 70))
    assert "panel=f32" in executable.loops
    assert any("panel" in line for line in executable.llvm_ir.splitlines() if line.startswith("!"))


@pytest.mark.parametrize("is_peeled", [False, True])
def test_a_strip_of_a_tile_that_is_moved_back_is_not_computed_in_place(is_peeled):
    def scheduler(nest):
        (variable,) = nest.kept
        counter = nest.tile(variable, 128, overlap=True)
        nest.apply(counter, lambda loop: peel(nest.build, loop, [1] * is_peeled))
        nest.apply(variable, lambda loop: strip(nest.build, loop, 16)[0])

    module = slicewise.parse("""HloModule m, input_output_alias={ {}: (0, {}, may-alias) }
        ENTRY main {
          x = f32[200] parameter(0)
          ROOT y = f32[200] add(x, x)
        }""")
    executable = compiled(module, scheduler=scheduler, donate=True)
    check_plan(executable)
    assert_same(executable(whole(200)), 2 * whole(200))


PROGRAMS = [
    (lambda b, x, y: (x @ y.T) * 2 + 1, whole(13, 37), whole(21, 37)),
    (lambda b, x: (x.sum(axis=1), x.max(axis=0)), whole(19, 45)),
    (padded, whole(300)),
    (lambda b, x: x.T + x, whole(23, 23)),
]


@pytest.mark.parametrize("seed", range(24))
def test_a_random_legal_schedule_gives_the_same_results(seed):
    options = {"vector_bytes": VECTOR_BYTES[seed % 3], "checked": seed % 8 < 4}
    scheduled(*PROGRAMS[seed % 4], scheduler=random_scheduler(seed), **options)


def vector_loops(executable):
    return [each for each in loops_in(nests(executable)) if each.kind is Kind.VECTOR]


def scattered(axis):
    def scatter(b, table, places, updates):
        return b.op(
            "scatter",
            table,
            places,
            updates,
            update_window_dims=[1 - axis],
            inserted_window_dims=[axis],
            scatter_dims_to_operand_dims=[axis],
            index_vector_dim=1,
            to_apply=built(lambda _, x, y: x + y, np.float32(0), np.float32(0)).entry,
        )

    return scatter


def test_a_scatter_along_rows_tests_each_place_once_and_shares_the_rows_among_threads():
    places = whole(3000, 1, dtype=np.int32) * 9  # They repeat, and half of them lie outside.
    executable = scheduled(scattered(1), whole(203, 30), places, whole(203, 3000))
    assert "Each index from data serves" in executable.loops
    assert any(each.kind is Kind.PARALLEL for each in loops_in(nests(executable)))


def test_the_only_row_of_a_scatter_is_not_shared_under_its_test():
    scheduled(scattered(0), whole(2, 300_000), np.int32([[1]]), whole(1, 300_000))


@pytest.mark.parametrize("width", [3, 6, 50])
def test_a_scatter_of_rows_that_meet_is_right(width):
    places = whole(300, 1, dtype=np.int32)
    executable = scheduled(scattered(0), whole(60, width), places, whole(300, width))
    assert vector_loops(executable) or width > 8


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("length", [12, 37, 300])
def test_the_terms_of_a_row_are_spread_over_lanes(dtype, length):
    assert vector_loops(scheduled(lambda b, x: x.sum(axis=1), whole(3, 20 * length, dtype=dtype)))
    scheduled(lambda b, x: x.sum(axis=1), whole(70, length, dtype=dtype))


@pytest.mark.parametrize("vector_bytes", [32, 64])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_numbers_are_multiplied_and_transposed_in_vectors(dtype, vector_bytes):
    z = (whole(67, 75) + 1j * whole(67, 75, seed=1)).astype(dtype)
    assert vector_loops(scheduled(lambda b, z: (z * z).T, z, vector_bytes=vector_bytes))


@pytest.mark.parametrize("shape", [(613, 1035), (1024, 300), (3, 701, 333), (30011, 21)])
def test_a_transpose_beyond_the_second_cache_is_right_in_its_last_pieces(shape):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    assert "transposed in registers" in scheduled(lambda b, x: x.T, x).loops


def test_a_start_from_data_leaves_the_vectors_whole():
    def rows(b, x, at):
        return b.op("dynamic-slice", x, at, at, dynamic_slice_sizes=[64, 96]).T

    executable = scheduled(rows, whole(100, 100), np.int64(3))
    assert "Blocks of 8 by 8" in executable.loops


def test_the_rows_of_a_dots_tile_are_neighbours_in_memory_if_they_can_be():
    def product(b, x, w):
        return b.op("dot", x, w, lhs_contracting_dims=[1], rhs_contracting_dims=[0])

    body = nests(scheduled(product, whole(24, 64, 12), whole(64, 32)))
    assert {each.variable.extent for each in loops_in(body) if each.kind is Kind.UNROLLED} == {12}


@pytest.mark.parametrize("side", [4, 6, 7])
def test_the_rows_of_many_small_matrices_are_vectors(side):
    x = whole(300, side)
    assert vector_loops(scheduled(lambda b, x: x[:, :, None] * x[:, None, :], x))


def test_a_convolution_of_single_pixels_has_its_features_in_vectors():
    def mixed(b, x, w):
        return b.op("dot", x, w.T, lhs_contracting_dims=[1], rhs_contracting_dims=[1])

    body = nests(scheduled(mixed, whole(2000, 3), whole(3, 16)))
    innermost = [each for each in loops_in(body) if not loops_in(each.body)]
    assert all(w.offset.factor_of(x.variable) == 1 for x in innermost for w in writes_in(x.body))


def test_a_short_dot_reads_a_reused_operand_in_the_order_of_its_result():
    def product(b, x, w):
        batch = {"lhs_batch_dims": [0], "rhs_batch_dims": [2]}
        return b.op("dot", x, w, lhs_contracting_dims=[2], rhs_contracting_dims=[0], **batch)

    last = scheduled(product, whole(24, 40, 4), whole(4, 32, 24)).loops.split("\n\n")[-1]
    assert "multiply_add" in last and "transposed" not in last


def test_the_columns_of_a_short_dot_do_not_outweigh_a_scattered_result():
    def product(b, x, w):
        return b.op("dot", x, w, lhs_contracting_dims=[0], rhs_contracting_dims=[1])

    body = nests(scheduled(product, whole(4, 90), whole(80, 4)))
    innermost = [each for each in loops_in(body) if not loops_in(each.body)]
    assert all(w.offset.factor_of(x.variable) == 1 for x in innermost for w in writes_in(x.body))


PICKED_ROWS = """
add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }
ENTRY rows {
  table = f32[4000,24] parameter(0)
  at = s64[100,1] parameter(1)
  rows = f32[100,24] gather(table, at), offset_dims={1}, collapsed_slice_dims={0},
    start_index_map={0}, index_vector_dim=1, slice_sizes={1,24}
  zero = f32[] constant(0)
  padded = f32[140,24] pad(rows, zero), padding=20_20x0_0
  sums = f32[4000,24] scatter(table, at, rows), update_window_dims={1}, inserted_window_dims={0},
    scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add
  ROOT both = tuple(padded, sums)
}
"""


@pytest.mark.parametrize("checked", [False, True])
def test_rows_are_fetched_ahead_without_reading_past_the_indices(checked):
    at = np.random.default_rng(0).integers(0, 4000, (100, 1))
    at[[3, 50, 99], 0] = -(2**63), 2**63 - 1, 4000
    executable = slicewise.compile(PICKED_ROWS, checked=checked)
    check_plan(executable)
    assert "prefetch_distance=16" in executable.loops and "llvm.prefetch" in executable.llvm_ir
    table = whole(4000, 24)
    assert_same(executable(table, at), slicewise.interpret(executable.module, table, at))


@pytest.mark.parametrize("vector_bytes", VECTOR_BYTES)
def test_a_product_of_transposed_arrays_is_transposed_once(vector_bytes):
    def product(b, x, y):
        return (x[:, None, :] * y[None, :, :]).transpose((2, 0, 1))

    loops = scheduled(product, whole(35, 70), whole(2, 70), vector_bytes=vector_bytes).loops
    assert "transposed in registers" in loops and loops.count("=f32") == 1


@pytest.mark.parametrize("width", [3, 7, 13, 27])
def test_a_scatter_adds_its_rows_without_masks(width):
    text = re.sub(r"gather\([^$]*?1,24}", "parameter(2)", PICKED_ROWS).replace("padded, ", "")
    executable = slicewise.compile(text.replace("24", str(width)))
    assert "llvm.masked" not in executable.llvm_ir
    arrays = (
        whole(4000, width),
        np.random.default_rng(0).integers(0, 9, (100, 1)),
        whole(100, width),
    )
    assert_same(executable(*arrays), slicewise.interpret(executable.module, *arrays))
