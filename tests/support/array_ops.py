"""Seeded dots, convolutions, transposes and reductions that are large enough for every schedule.

Their inputs are small integers, so any order of a sum gives the same bits.
"""

import random

import numpy as np
from support.kernels import built, whole

from slicewise.hlo.ir import DimLabels, WindowDim
from slicewise.hlo.types import ELEMENT_TYPES, ArrayType


def _array(rng, shape, name):
    dtype = ELEMENT_TYPES[name].dtype
    if name in ("s8", "u8", "s16"):  # The whole range, as packing has to keep the signs right.
        return np.random.default_rng(rng.randrange(99)).integers(0, 1 << 16, shape).astype(dtype)
    return whole(*shape, dtype=dtype, seed=rng.randrange(99))


def _sides(rng, count, most):
    while True:
        sides = [rng.choice([1, 2, 3, 5, 8, 16, 17, 31, 40, 64, 100, 300]) for _ in range(count)]
        if most // 50 < np.prod(sides) <= most or (count < 3 and np.prod(sides) <= most):
            return sides


def _shuffled(rng, items):
    return rng.sample(list(items), len(items)) if rng.random() < 0.6 else list(items)


def dot(rng):
    letters = rng.choice(["mnk", "mnk", "bmnk", "mk", "bmk", "bk", "mnkl", "bmpnkl"])
    sizes = dict(zip(letters, _sides(rng, len(letters), 400_000), strict=True))
    *types, total = rng.choice(
        [("f32",) * 3, ("f32",) * 3, ("f64",) * 3, ("s32",) * 3, ("c64",) * 3]
        + [(left, right, "s32") for left in ("s8", "u8") for right in ("s8", "u8")]
        + [("s16", "s8", "s32"), ("bf16", "bf16", "f32"), ("f16", "f16", "f32")]
    )
    axes = [_shuffled(rng, [c for c in letters if c in used]) for used in ("bmpkl", "bkln")]
    arrays = [
        _array(rng, [sizes[c] for c in each], name) for each, name in zip(axes, types, strict=True)
    ]
    shape = [sizes[c] for c in letters if c == "b"] + [
        sizes[c] for c in axes[0] + axes[1] if c not in "bkl"
    ]
    attrs = {
        f"{side}_{role}_dims": [each.index(c) for c in letters if c in members]
        for side, each in zip(("lhs", "rhs"), axes, strict=True)
        for role, members in (("batch", "b"), ("contracting", "kl"))
    }
    before, after = rng.random() < 0.4 and total in types, rng.random() < 0.4

    def function(b, x, y):
        x, y = (x + x, -y) if before else (x, y)
        product = b.op("dot", x, y, type=ArrayType(ELEMENT_TYPES[total], tuple(shape)), **attrs)
        return product * product if after and total != "f32" else product

    return function, arrays


def convolution(rng):
    rank, groups = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 2, 8])
    inputs, outputs = rng.choice([1, 3, 8]), rng.choice([1, 2, 20])
    by_batch = rng.random() < 0.2
    sides = [rng.randint(2, (40, 12, 5)[rank - 1]) for _ in range(rank)]
    window = [
        WindowDim(
            rng.randint(1, 5 - rank // 2),
            rng.choice([1, 1, 1, 2]),
            low=rng.randint(-1, 4),
            high=rng.randint(-1, 4),
            base_dilation=rng.choice([1, 2, 2, 3]),
            window_dilation=rng.choice([1, 1, 1, 2]),
            reversed=rng.random() < 0.2,
        )
        for _ in sides
    ]
    labels = DimLabels(*(tuple(_shuffled(rng, range(rank + 2))) for _ in range(3)))
    image = [2 * groups, inputs, *sides] if by_batch else [2, inputs * groups, *sides]
    kernel = [outputs * groups, inputs, *(each.size for each in window)]
    name = rng.choice(["f32", "f32", "f64", "s32"])
    arrays = [
        _array(rng, [shape[k] for k in np.argsort(axes)], name)
        for shape, axes in zip((image, kernel), labels, strict=False)
    ]
    attrs = {f"{'batch' if by_batch else 'feature'}_group_count": groups}
    return lambda b, *xs: b.op(
        "convolution", *xs, window=window, dim_labels=labels, **attrs
    ), arrays


def transpose(rng):
    shape = _sides(rng, rng.randint(2, 5), 60_000)
    order = rng.sample(range(len(shape)), len(shape))
    name, steps = rng.choice(["f32", "f64", "u8", "s16", "bf16", "c64"]), rng.choice([0, 0, 1, 6])

    def function(b, x, y):
        x = b.op("transpose", x, dimensions=order)
        for _ in range(steps):
            x = y - x - x
        return x

    return function, [_array(rng, each, name) for each in (shape, [shape[k] for k in order])]


def reduction(rng):
    shape = _sides(rng, rng.randint(1, 4), 100_000)
    axes = tuple(rng.sample(range(len(shape)), rng.randint(1, len(shape))))
    method = rng.choice(["sum", "max", "min"])
    x = _array(rng, shape, rng.choice(["f32", "f64", *["bf16", "f16"] * (method != "sum")]))
    if method != "sum":
        x = np.where(x == 0, np.array([0.0, -0.0], x.dtype)[rng.randrange(2)], x)
        x = np.minimum(x, 0).astype(x.dtype) if rng.random() < 0.5 else x
        x.flat[rng.randrange(x.size)] = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0, 0.0])
    return lambda b, x: getattr(x, method)(axis=axes), [x]


KINDS = (dot, dot, convolution, transpose, reduction)


def drawn(seed):
    """A module and its arguments."""
    function, arrays = KINDS[seed % len(KINDS)](random.Random(seed))
    return built(function, *arrays), arrays
