"""Loop nests, dots, scatters and straight-line code, at the sizes where their cases change."""

import re

import numpy as np
import pytest
from support.kernels import agreed, built, whole
from support.schedules import compiled
from support.thresholds import thresholds

import slicewise
from slicewise.options import Options
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning
from slicewise.pipeline import lower
from slicewise.runtime import llvm


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(1, 33, 97), (97, 33, 1), (7, 19, 5), (5, 40, 17), (37, 21, 50), (130, 70, 3), (61, 300, 67)],
)
def test_dots_are_right_whatever_is_left_over_from_their_tiles(m, k, n, dtype):
    def function(b, x, y, bias):
        return x @ y, (y.T @ x.T).T * 2 + bias

    agreed(function, whole(m, k, dtype=dtype), whole(k, n, dtype=dtype), whole(n, dtype=dtype))


@pytest.mark.parametrize("dtype", [np.int32, np.complex64, np.float16])
def test_dots_of_other_types_are_right(dtype):
    agreed(lambda b, x, y: x @ y, whole(3, 20, 12, dtype=dtype), whole(3, 12, 9, dtype=dtype))


@pytest.mark.parametrize("width", [9, 14, 23, 254])
def test_a_row_that_is_no_multiple_of_a_vector_is_right_in_place_or_not(width):
    def function(b, x):
        inner = x[:, 1 : width + 1]
        return inner[1:] - inner[:-1], (x * 2).at[:, :width].add(1)

    agreed(function, whole(30, width + 3))


@pytest.mark.parametrize("count", [129, 255, 256, 1000])
def test_a_staged_scatter_applies_every_update_in_range_once(count):
    def function(b, x, weights):
        bins = b.floor(x * 3 + 2).astype("s32") * 2 - abs(weights).astype("s32")
        return b.zeros(12, "f32").at[bins].add(weights * weights)

    assert "staged" in agreed(function, whole(count), whole(count, seed=1)).loops


def test_the_number_of_threads_changes_no_bit():
    def function(b, x, y):
        wave = b.sin(x) * y
        return wave.sum(), wave.sum(axis=0), wave.max(axis=1), b.exp(x.reshape((-1,))), x @ y.T

    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(330, 251)).astype(np.float32) for _ in range(2)]
    module = built(function, *arrays)
    with thresholds("eager"):
        first, *others = (slicewise.compile(module, threads=n) for n in (1, 2, 5))
    assert "slicewise_parallel" in first.llvm_ir
    for other in others:
        assert [x.tobytes() for x in other(*arrays)] == [x.tobytes() for x in first(*arrays)]


def test_small_state_stays_in_registers_across_trips():
    def function(b, m, v, n):
        return b.for_loop(0, n, lambda i, x: b.clip(m @ x, -9, 9), v)

    arguments = whole(4, 4, dtype=np.float64), whole(4, dtype=np.float64), np.int32(5)
    agreed(function, *arguments)
    exe = compiled(built(function, *arguments), 32)
    assert "<4 x double>" in exe.optimized_ir
    assert "alloca" not in exe.optimized_ir


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.float64])
@pytest.mark.parametrize("width", [8, 11, 12, 31, 48, 49])
def test_a_short_row_of_totals_is_right_at_any_width(width, dtype, capfd):
    agreed(lambda b, x: (x.sum(axis=0), (x * x).max(axis=0)), whole(25, width, dtype=dtype))
    assert not capfd.readouterr().err  # LLVM prints a remark when it cannot follow some hints.


@pytest.mark.parametrize("width", [10, 12, 23])
def test_a_short_row_of_totals_stays_in_registers_across_rows(width):
    exe = compiled(built(lambda b, x: x.sum(axis=0), whole(300, width, dtype=np.float64)), 32)
    rows = [each for each in exe.optimized_ir.split("\n\n") if "fadd" in each and "load" in each]
    assert rows and not any("store" in each for each in rows)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64])
def test_only_a_long_chain_of_open_ended_loops_hides_its_counters(dtype):
    def chain(length):
        def function(b, count):
            for _ in range(length):
                count = b.while_loop(lambda i, stop=count + 3: i < stop, lambda i: i + 1, count)
            return count

        return agreed(function, dtype(5)).llvm_ir

    assert " asm " not in chain(tuning().analyzed_loops)
    assert chain(tuning().analyzed_loops + 4).count(" asm ") == 4 * 3  # Two are for the polls.


def test_a_long_program_is_cut_into_functions():
    def function(b, x):
        for _ in range(40):
            x = b.clip(x[::-1] - x.max(), -9, 9)
        return x

    assert len(re.findall(r"^define ", agreed(function, whole(300)).llvm_ir, re.MULTILINE)) > 1


@pytest.mark.skipif(not llvm.host_target().triple.startswith("x86_64"), reason="needs x86-64")
@pytest.mark.parametrize(
    ("cpu", "features", "register"),
    [
        ("x86-64", "+sse2", "xmm"),
        ("haswell", "+avx,+avx2,+fma", "ymm"),
        ("znver4", "+avx,+avx512f", "zmm"),
    ],
)
def test_a_dot_uses_the_widest_vectors_of_its_target(cpu, features, register):
    target = Target(llvm.host_target().triple, cpu, features)
    module = built(lambda b, x, y: x @ y, whole(64, 64), whole(64, 64))
    text = lower(module, Options(), target).llvm_ir
    assert re.search(
        f"(mulps|fmadd.*ps).*%{register}", llvm.assembly(llvm.optimize(text, target), target)
    )


def test_a_large_dot_takes_a_small_constant_with_short_axes():
    """The copy of such an operand is folded, and so looks like the operand again."""

    def function(b, x):
        table = b.constant(whole(6, 4, 3))
        return b.op("dot", x, table, lhs_contracting_dims=[1], rhs_contracting_dims=[0])

    agreed(function, whole(2000, 6))


def test_tangled_shuffles_of_narrow_integers_compile():
    text = """ENTRY main {
      x = s16[5] parameter(0)
      six = s16[6,5] broadcast(x), dimensions={1}
      image = s16[2,3,5] reshape(six)
      flat = s16[30] reshape(six)
      taps = s16[18] slice(flat), slice={[0:18]}
      kernel = s16[1,6,3] reshape(taps)
      ROOT y = s16[6,2,2] convolution(image, kernel), window={size=3 stride=3 pad=0_1}, dim_labels=bf0_io0->fb0, feature_group_count=3
    }"""
    x, exe = whole(5, dtype=np.int16), slicewise.compile(text)
    np.testing.assert_array_equal(exe(x), slicewise.interpret(text, x))
    assert "x i16>" not in exe.llvm_ir


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint64])
def test_a_chain_of_extrema_in_a_loop_has_no_branch_on_its_data(dtype):
    def function(b, costs, start):
        def step(i, best):
            for k in range(12):
                best = b.maximum(b.minimum(best + 3, costs[i, k]), costs[i, k] - best)
            return best

        return b.for_loop(0, 200, step, start)

    exe = agreed(function, whole(200, 12, dtype=dtype), dtype(1))
    assert len(re.findall(r"^\.?LBB", exe.assembly, re.MULTILINE)) <= 2
