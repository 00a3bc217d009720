"""Everyday ops of many shapes, types and layouts give the interpreter's bits on any vectors."""

import numpy as np
import pytest
from support.array_ops import drawn
from support.kernels import built, whole
from support.programs import assert_same
from support.schedules import VECTOR_BYTES, compiled
from support.stages import checked_stages
from support.thresholds import thresholds

import slicewise
from slicewise.hlo.ir import DimLabels, WindowDim
from slicewise.hlo.types import ELEMENT_TYPES, ArrayType
from slicewise.options import Options
from slicewise.passes.target import Target
from slicewise.pipeline import lower
from slicewise.runtime import llvm
from slicewise.verification import check_plan

CHANNELS_LAST = DimLabels((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))


@pytest.mark.parametrize("seed", range(60))
def test_a_drawn_op_agrees_with_the_interpreter(seed):
    module, arrays = drawn(seed)
    with thresholds("eager" if seed % 7 < 2 else "usual"), checked_stages():
        executable = compiled(module, VECTOR_BYTES[seed % 3], checked=seed % 11 < 3)
    check_plan(executable)
    assert_same(executable(*arrays), slicewise.interpret(module, *arrays))


def convolved(window, *arrays):
    def function(b, x, w):
        return b.op("convolution", x, w, window=[window] * 2, dim_labels=CHANNELS_LAST)

    return slicewise.compile(built(function, *arrays))


def test_a_convolution_stores_no_patches():
    image, kernel = whole(16, 32, 32, 64), whole(3, 3, 64, 256)
    executable = convolved(WindowDim(3, low=1, high=1), image, kernel)
    assert executable.lowered.interface.arena_size < 1.2 * image.nbytes


def test_the_holes_of_a_dilated_image_are_not_multiplied():
    image, kernel = np.ones((1, 20, 20, 1), np.float32), np.ones((2, 2, 1, 1), np.float32)
    kernel[0, 0] = np.inf
    result = convolved(WindowDim(2, base_dilation=2), image, kernel)(image, kernel)
    assert np.isinf(result).sum() == result.size // 4 and not np.isnan(result).any()


@pytest.mark.parametrize(
    ("name", "total", "triple", "features", "instruction"),
    [
        ("s8", "s32", "x86_64", "+sse2,+avx,+avx2,+fma", "vpmaddwd"),
        ("s8", "s32", "x86_64", "+sse2,+avx,+avx2,+avxvnni", "vpdpbusd"),
        ("s8", "s32", "x86_64", "+sse2,+avx,+avx2,+avx512f,+avx512vl,+avx512bw", "vpmaddwd"),
        ("u8", "s32", "x86_64", "+sse2,+avx2,+avx512f,+avx512vl,+avx512bw,+avx512vnni", "vpdpwssd"),
        ("bf16", "f32", "x86_64", "+sse2,+avx512f,+avx512vl,+avx512bw,+avx512bf16", "vdpbf16ps"),
        ("s8", "s32", "aarch64", "+neon,+dotprod", "sdot"),
        ("u8", "s32", "aarch64", "+neon,+dotprod", "udot"),
    ],
)
def test_a_narrow_dot_uses_the_targets_instruction(name, total, triple, features, instruction):
    def function(b, x, y):
        type_ = ArrayType(ELEMENT_TYPES[total], (64, 64))
        return b.op("dot", x, y, type=type_, lhs_contracting_dims=[1], rhs_contracting_dims=[0])

    llvm.binding.initialize_all_targets()
    llvm.binding.initialize_all_asmprinters()
    target = Target(f"{triple}-unknown-linux-gnu", "", features)
    module = built(function, *[whole(64, 64, dtype=ELEMENT_TYPES[name].dtype)] * 2)
    optimized = llvm.optimize(lower(module, Options(), target).llvm_ir, target)
    assert instruction in llvm.assembly(optimized, target)
