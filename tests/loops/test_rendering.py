"""Loop programs that are written by hand run as they read, and broken ones are refused."""

import numpy as np
import pytest
from support.kernels import whole
from support.loop_programs import UNWRITTEN, LoopText

from slicewise.hlo.errors import CheckError


@pytest.mark.parametrize("kind", ["serial(0, 13)", "unrolled(0, 13)", "vector(0, 13, lanes=4)"])
def test_a_condition_leaves_the_other_elements_unwritten(kind):
    loops = LoopText(f"""
        def kernel(in0: f32[13], out0: f32[13]):
            for i in {kind}:
                if compare(in0[i], f32(0), direction='GT', total_order=False, type=pred):
                    out0[i] = in0[12 - i] * f32(2)
    """)
    x = whole(13)
    np.testing.assert_array_equal(loops(x)[0], np.where(x > 0, x[::-1] * 2, UNWRITTEN))


@pytest.mark.parametrize("lanes", [2, 8, 16])
def test_the_last_tile_of_a_vector_loop_is_masked(lanes):
    loops = LoopText(f"""
        def kernel(in0: s32[21], out0: s32[21]):
            for t in serial(0, 3):
                for i in vector(0, 21, start=8 * t, size=8, lanes={lanes}):
                    out0[i] = in0[i] + convert(index(i), type=s32)
    """)
    x = whole(21, dtype=np.int32)
    np.testing.assert_array_equal(loops(x)[0], x + np.arange(21))


def test_a_vector_loop_over_one_value_runs_only_in_the_tile_that_has_it():
    loops = LoopText("""
        def kernel(in0: f32[3], out0: f32[3]):
            for t in serial(0, 3):
                for i in vector(5, 6, start=4 * t, size=4, lanes=4):
                    out0[t] = in0[t]
    """)
    assert loops(np.float32([1, 2, 3]))[0].tolist() == [UNWRITTEN, 2, UNWRITTEN]


def test_a_tile_in_registers_is_transposed_between_vectors():
    loops = LoopText("""
        def kernel(in0: f32[4, 8], out0: f32[8, 4]):
            with registers(32, block=f32):
                for i in unrolled(0, 4):
                    for j in vector(0, 8, lanes=8):
                        block[8 * i + j] = in0[8 * i + j]
                for j in unrolled(0, 8):
                    for i in vector(0, 4, lanes=4):
                        out0[4 * j + i] = block[8 * i + j]
    """)
    x = whole(4, 8)
    assert loops.body[0].is_in_registers
    np.testing.assert_array_equal(loops(x)[0], x.T)


def test_a_store_reads_everything_before_it_writes():
    loops = LoopText("""
        def kernel(out0: s32[10]):
            with scratch(1, a=s32, b=s32):
                a[0], b[0] = s32(0), s32(1)
                for i in serial(0, 10, trips='ordered'):
                    out0[i], a[0], b[0] = a[0], b[0], a[0] + b[0]
    """)
    assert loops()[0].tolist() == [0, 1, 1, 2, 3, 5, 8, 13, 21, 34]


BROKEN = {
    "outside its buffer": "for i in serial(0, 9):\n  out0[i] = in0[i]",
    "an input is written": "in0[0] = f32(1)",
    "write one element": "for i in serial(0, 8):\n  out0[0] = in0[i]",
    "from a buffer of f32": "out0[0] = s32(1)",
    "read before it is written": "with scratch(1, t=f32):\n  out0[0] = t[0]",
    "outside its statement": "for i in serial(0, 8):\n  pass\n out0[i] = f32(0)",
    "not a pred": "if in0[0]:\n  out0[0] = f32(0)",
    "trips depend": "for i in vector(0, 8, lanes=4, trips='ordered'):\n  out0[i] = in0[i]",
    "tasks of a parallel loop": "for i in parallel(0, 8, trips='ordered'):\n  out0[i] = in0[i]",
    "inside another": "for i in serial(0, 2):\n  for j in parallel(0, 4):\n   out0[4 * i + j] = f32(0)",
    "unknown trips": "for t in serial(0, 3):\n  for i in unrolled(0, 8, start=3 * t, size=3):\n   out0[i] = in0[i]",
    "line 2: a loop program cannot have": "while True:\n  pass",
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_program_is_refused(message):
    with pytest.raises(CheckError, match=message):
        LoopText(f"def kernel(in0: f32[8], out0: f32[8]):\n {BROKEN[message]}").verify()
