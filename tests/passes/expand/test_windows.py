import numpy as np
import pytest
from support.one_op import binary, check_expansion, program, routines_in, sample

import slicewise

ADD = binary("add", "s32", "add(a, b)")


@pytest.mark.parametrize(
    ("shape", "window"),
    [
        ((5, 7), "size=2x3"),
        ((5, 7), "size=2x3 stride=2x3 pad=1_2x0_1"),
        ((5, 7), "size=2x3 pad=-1_2x3_-2 lhs_dilate=2x3 rhs_dilate=3x2"),
        ((5, 7), "size=6x1"),
        ((0, 3), "size=2x2 pad=2_1x0_0"),
        ((), ""),
    ],
)
def test_reduce_window_keeps_its_meaning(shape, window):
    body = (
        f"one = s32[] constant(1)\n r = reduce-window(x0, one), window={{{window}}}, to_apply=add"
    )
    check_expansion(body, sample("s32", *shape), before=ADD)


@pytest.mark.parametrize(
    ("element", "op", "initial", "want"),
    [
        ("f32", "add(a, b)", 10, [10, 11, 11, 13, 12, 15, 13]),
        ("s32", "multiply(a, b)", 10, [10, 10, 10, 20, 20, 60, 30]),
        ("s32", "xor(a, b)", 8, [8, 9, 9, 11, 10, 9, 11]),
        ("s32", "maximum(a, b)", 2, [2, 2, 2, 2, 2, 3, 3]),
        ("s32", "copy(b)", 10, [10, 1, 1, 2, 2, 3, 3]),
    ],
)
def test_a_window_skips_padding_and_holes(element, op, initial, want):
    x = np.array([1, 2, 3], sample(element).dtype)
    body = f"""i = {element}[] constant({initial})
      r = reduce-window(x0, i), window={{size=3 pad=3_1 lhs_dilate=2}}, to_apply=f"""
    module = program(body, x, before=binary("f", element, op))
    assert slicewise.interpret(module, x).tolist() == want
    assert slicewise.compile(module)(x).tolist() == want


@pytest.mark.parametrize(
    ("initial", "window", "routines"),
    [
        (0, "size=40 pad=39_0", ["scan"]),
        (0, "size=40 pad=0_39", ["scan"]),
        (0, "size=50 pad=49_0", ["scan"]),
        (0, "size=39 pad=38_0", []),
        (0, "size=40 pad=39_0 stride=2", []),
        (1, "size=40 pad=39_0", ["scan"]),
    ],
)
def test_only_a_cumulative_window_becomes_a_scan(initial, window, routines):
    body = f"i = s32[] constant({initial})\n r = reduce-window(x0, i), window={{{window}}}, to_apply=add"
    assert routines_in(program(body, sample("s32", 40), before=ADD)) == routines


@pytest.mark.parametrize("direction", ["GE", "GT", "LE"])
@pytest.mark.parametrize(
    ("source", "window"),
    [
        ((3, 3), "size=2x2 stride=2x2"),
        ((8, 6), "size=2x3 pad=2_1x1_0"),
        ((4, 3), "size=3x2 stride=1x2"),
    ],
)
def test_select_and_scatter_keeps_its_meaning_with_ties_and_padding(direction, source, window):
    before = ADD + binary("pick", "s32", f"compare(a, b), direction={direction}")
    body = f"r = select-and-scatter(x0, x1, x2), window={{{window}}}, select=pick, scatter=add"
    arguments = sample("s32", 6, 7) // 4, sample("s32", *source, seed=1), np.int32(3)
    check_expansion(body, *arguments, before=before)


@pytest.mark.parametrize(
    ("image", "kernel", "attributes"),
    [
        ((2, 3, 9), (4, 3, 3), "window={size=3}, dim_labels=bf0_oi0->bf0"),
        ((2, 6, 7, 3), (2, 3, 3, 4), "window={size=2x3 pad=1_0x-1_2}, dim_labels=b01f_01io->b01f"),
        ((6, 3, 2, 7), (3, 4, 2, 3), "window={size=2x3 stride=2x1 lhs_dilate=2x1 rhs_dilate=1x2 rhs_reversal=0x1}, dim_labels=0fb1_1o0i->1bf0"),
        ((2, 6, 9), (4, 3, 3), "window={size=3}, dim_labels=bf0_oi0->bf0, feature_group_count=2"),
        ((2, 9, 6), (3, 1, 12), "window={size=3}, dim_labels=b0f_0io->b0f, feature_group_count=6"),
        ((6, 2, 9), (9, 2, 3), "window={size=3}, dim_labels=bf0_oi0->bf0, batch_group_count=3"),
        ((2, 9, 6), (3, 2, 9), "window={size=3}, dim_labels=f0b_0io->0bf, batch_group_count=3"),
        ((2, 3), (4, 3), "dim_labels=bf_oi->bf"),
        ((2, 0, 9), (4, 0, 3), "window={size=3}, dim_labels=bf0_oi0->bf0"),
        ((2, 3, 2), (4, 3, 3), "window={size=3}, dim_labels=bf0_oi0->bf0"),
    ],
)  # fmt: skip
def test_convolution_keeps_its_meaning(image, kernel, attributes):
    arguments = sample("s32", *image), sample("s32", *kernel, seed=1)
    check_expansion(f"r = convolution(x0, x1), {attributes}", *arguments)


def test_convolution_accumulates_in_the_type_of_its_result():
    body = "r = s32[1,1,2] convolution(x0, x1), window={size=3}, dim_labels=bf0_oi0->bf0"
    check_expansion(body, np.full((1, 1, 4), 100, np.int8), np.full((1, 1, 3), 100, np.int8))
