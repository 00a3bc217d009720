"""Each rewrite alone: the loops that it makes, that they compute the same, and what it refuses."""

from textwrap import dedent

import numpy as np
import pytest
from support.kernels import whole
from support.loop_programs import LoopText

from slicewise.loops import rewrites, totals
from slicewise.loops.rewrites import IllegalRewrite
from slicewise.loops.tree import expressions_in, loops_in, replaced

SCALED = """
    def kernel(in0: f32[6, 10], in1: f32[10], out0: f32[6, 10]):
        for i in serial(0, 6):
            for j in serial(0, 10):
                out0[10 * i + j] = in0[10 * i + j] * abs(in1[j])
"""
COPIED = SCALED.replace(" * abs(in1[j])", "")
PADDED = """
    def kernel(in0: f32[8], out0: f32[10]):
        for i in serial(0, 10):
            out0[i] = in0[i - 2] if i >= 2 else f32(0)
"""
SUMMED = """
    def kernel(in0: f32[3, 8], out0: f32[3]):
        for i in serial(0, 3):
            with scratch(1, total=f32):
                total[0] = f32(0)
                for k in serial(0, 8, trips='combined'):
                    total[0] = add(total[0], in0[8 * i + k], reassociate=True)
                out0[i] = total[0]
"""
GUARDED = """
    def kernel(in0: f32[4], out0: f32[4, 4]):
        for i in serial(0, 4):
            if is_finite(abs(in0[i]), type=pred):
                for j in serial(0, 4):
                    out0[4 * i + j] = negate(in0[j])
"""
MOVED_BACK = """
    def kernel(in0: f32[6], out0: f32[6]):
        for t in serial(0, 2):
            for once in serial(0, 1):
                for i in serial(0, 6, start=up_to(2, minimum(index(4 * t), s64(2))), size=4):
                    out0[i] = in0[i]
"""
RUNNING = """
    def kernel(in0: f32[4, 4], out0: f32[1]):
        for i in serial(0, 4, trips='ordered'):
            for j in serial(0, 4, trips='ordered'):
                out0[0] = in0[4 * i + j] - out0[0]
"""


def rewritten(text, rewrite, position=0):
    """The statements that come of rewriting one loop, once they have given the same results."""
    loops = LoopText(text)
    inputs = [whole(*array.shape) for array in loops.arrays[: loops.inputs]]
    loop = loops_in(loops.body)[position]
    new = rewrite(loops.build, loop)
    want = loops(*inputs)
    new = new if isinstance(new, tuple) else (new,)
    loops.body = replaced(loops.body, lambda each: new if each is loop else None)
    np.testing.assert_array_equal(loops(*inputs), want)
    return dedent(str(loops).split("\n", 1)[1])


def lines(text):
    return dedent(text).lstrip()


def tiled(size, overlap=False):
    def rewrite(build, loop):
        counter = rewrites.tiles_of(build, loop.variable, size)
        return rewrites.tile(build, loop, counter, size, overlap)

    return rewrite


def interchanged(build, loop):
    return rewrites.order(loop, [loop.body[0].variable, loop.variable])


def computed(*opcodes):
    def rewrite(build, loop):
        values = [each for each in expressions_in(loop.body) if each.op in opcodes]
        return rewrites.compute_at(build, loop, values, "made")

    return rewrite


def test_order():
    assert rewritten(SCALED, interchanged) == lines("""
        for i0 in serial(0, 10):
            for i1 in serial(0, 6):
                out0[10 * i1 + i0] = (in0[10 * i1 + i0] * abs(in1[i0]))
    """)


def test_tile_cuts_the_last_tile_short():
    assert rewritten(COPIED, tiled(4), 1) == lines("""
        for i0 in serial(0, 6):
            for i1 in serial(0, 3):
                for i2 in serial(0, 10, start=4 * i1, size=4):
                    out0[10 * i0 + i2] = in0[10 * i0 + i2]
    """)


def test_tile_with_overlap_moves_the_last_tile_back():
    assert "start=up_to(6, minimum(index(4 * i1), s64(6)))" in rewritten(COPIED, tiled(4, True), 1)


def test_split():
    assert rewritten(COPIED, lambda build, loop: rewrites.split(build, loop, 5), 1) == lines("""
        for i0 in serial(0, 6):
            for i1 in serial(0, 2):
                for i2 in serial(0, 5):
                    out0[10 * i0 + 5 * i1 + i2] = in0[10 * i0 + 5 * i1 + i2]
    """)


def test_strip_counts_from_zero_and_moves_the_last_strip_back():
    text = rewritten(COPIED, lambda build, loop: rewrites.strip(build, loop, 4)[0], 1)
    assert "start=up_to(6, minimum(index(4 * i1), s64(6))), size=1" in text
    assert "for i3 in serial(0, 4):" in text


def test_merge():
    assert rewritten(COPIED, rewrites.merge) == lines("""
        for i0 in serial(0, 60):
            out0[i0] = in0[i0]
    """)


def test_in_vectors_leaves_a_shorter_vector_for_the_rest():
    text = rewritten(SCALED, lambda build, loop: rewrites.in_vectors(build, loop, 4), 1)
    assert "start=4 * i1, size=4" in text and "start=8, size=2" in text


def test_peel_drops_the_choice():
    assert rewritten(PADDED, lambda build, loop: rewrites.peel(build, loop, [2])) == lines("""
        for i0 in serial(0, 2):
            out0[i0] = f32(0.0)
        for i1 in serial(2, 10):
            out0[i1] = in0[i1 - 2]
    """)


def test_compute_at_makes_a_tile_of_what_the_loop_needs():
    assert rewritten(SCALED, computed("abs")) == lines("""
        with scratch(10, made=f32):
            for i0 in serial(0, 10):
                made[i0] = abs(in1[i0])
            for i1 in serial(0, 6):
                for i2 in serial(0, 10):
                    out0[10 * i1 + i2] = (in0[10 * i1 + i2] * made[i2])
    """)


def test_sink_makes_a_total_a_row():
    assert rewritten(SUMMED, rewrites.sink) == lines("""
        with scratch(3, total=f32):
            for i0 in serial(0, 3):
                total[i0] = f32(0.0)
            for i1 in serial(0, 8, trips='combined'):
                for i2 in serial(0, 3):
                    total[i2] = add(total[i2], in0[8 * i2 + i1], reassociate=True)
            for i3 in serial(0, 3):
                out0[i3] = total[i3]
    """)


@pytest.mark.parametrize(
    ("rewrite", "position", "expected"),
    [
        (lambda _, loop: rewrites.unroll(loop), 0, "for i0 in unrolled(0, 6):"),
        (lambda _, loop: rewrites.vectorize(loop, 4), 1, "for i1 in vector(0, 10, lanes=4):"),
        (lambda _, loop: rewrites.vectorize(loop, 4), 0, "for i0 in vector(0, 6, lanes=4):"),
        (lambda _, loop: rewrites.parallelize(loop, 2), 0, "for i1 in parallel(0, 10):"),
    ],
)
def test_the_kind_of_a_loop_changes_no_result(rewrite, position, expected):
    assert expected in rewritten(SCALED, rewrite, position)


@pytest.mark.parametrize(
    ("rewrite", "expected"),
    [
        (totals.subtotal, "with registers(1, part=f32):"),
        (totals.total_each_trip, "with scratch(8, chunk=f32):"),
        (totals.total_each_lane, "with scratch(8, lanes=f32):"),
    ],
)
def test_a_regrouped_sum_has_totals_of_its_own(rewrite, expected):
    assert expected in rewritten(SUMMED, rewrite, 1)


@pytest.mark.parametrize(
    ("text", "rewrite", "why"),
    [
        (RUNNING, interchanged, "stay in order"),
        (RUNNING, tiled(3, overlap=True), "cannot run twice"),
        (RUNNING, rewrites.sink, "depend"),
        (RUNNING, lambda _, loop: rewrites.vectorize(loop, 4), "depend"),
        (RUNNING, lambda _, loop: rewrites.parallelize(loop), "independent"),
        (RUNNING, computed("subtract"), "changes them"),
        (RUNNING, totals.subtotal, "one element of each tile"),
        (RUNNING, totals.total_each_lane, "free to regroup"),
        (SCALED, rewrites.merge, "contiguous"),
        (MOVED_BACK, rewrites.merge, "contiguous"),
        (SCALED, lambda build, loop: rewrites.split(build, loop, 4), "divide"),
        (PADDED, computed("load"), "not evaluated on every trip"),
        (GUARDED, computed("abs", "negate"), "outside the loops of the others"),
        (SUMMED, lambda _, loop: rewrites.vectorize(loop, 4), "share a tile"),
    ],
)
def test_a_rewrite_that_would_change_the_results_is_refused(text, rewrite, why):
    with pytest.raises(IllegalRewrite, match=why):
        rewritten(text, rewrite)
