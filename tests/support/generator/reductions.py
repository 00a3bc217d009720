"""Moves that combine many elements: reductions, windows, sorts, dots and convolutions."""

import math

import numpy as np
from support.generator.arithmetic import INTEGERS, ORDERED
from support.generator.movement import partner
from support.generator.scope import EXACT_UP_TO, MOST_ELEMENTS, Value

from slicewise.hlo.types import BF16, F16, F32, S8, S16, S32

NUMBERS = (*INTEGERS, "float", "complex")
_REDUCERS = {
    "pred": ("or", "and", "xor"),
    "float": ("add", "add", "maximum", "minimum"),
    "complex": ("add",),
}


def binary(scope, opcode, element):
    return scope.scalar_computation([element] * 2, lambda inner, x, y: inner.op(opcode, x, y))


def _reducer(scope, x, terms):
    """An operand that can be reduced exactly, an initial value, a computation and the bound."""
    opcodes = _REDUCERS.get(x.kind, ("add", "add", "multiply", "maximum", "minimum", "or", "xor"))
    # XLA drops the initial value of a reduction of one element, so there it must be an identity.
    opcode = scope.choose.one_of(opcodes)
    if scope.draft.portable and terms == 1:
        opcode = "xor" if x.kind == "pred" else "add"
    x = scope.summable(x, terms + 1) if opcode == "add" else x
    if opcode in ("maximum", "minimum", "or", "and"):
        init = scope.like(x.element, ())
    elif scope.draft.portable or scope.choose.chance(70):  # XLA may apply it more than once.
        init = scope.full(int(opcode == "multiply"), x.element)
    else:
        init = scope.full(1, x.element)
    bound = max(x.bound, init.bound) * (terms + 1 if opcode == "add" else 1)
    return x, init, binary(scope, opcode, x.element), bound


def _reduced_axes(scope, x):
    axes = scope.choose.subset(range(x.rank), 60)
    return axes, tuple(size for axis, size in enumerate(x.shape) if axis not in axes)


def reduce(scope):
    x = scope.pick(least_rank=1)
    axes, shape = _reduced_axes(scope, x)
    x, init, reducer, bound = _reducer(scope, x, math.prod(x.shape[axis] for axis in axes))
    total = scope.op("reduce", x, init, shape=shape, bound=bound, dimensions=axes, to_apply=reducer)
    if scope.choose.chance(70):
        return total
    kept = [axis for axis in range(x.rank) if axis not in axes]  # As in a softmax.
    spread = scope.op("broadcast", total, shape=x.shape, dimensions=kept)
    return scope.op("xor" if x.kind == "pred" else "subtract", x, spread, bound=x.bound + bound)


def _keep_largest(inner, x, i, y, j):
    tie = inner.op("and", inner.compare(x, y, "EQ"), inner.compare(i, j, "LT"))
    first = inner.op("or", inner.compare(x, y, "GT"), tie)
    return inner.tuple(
        [inner.op("select", first, *pair, element=pair[0].element) for pair in ((x, y), (i, j))]
    )


def _argmax_operands(scope, x):
    x = scope.within(x, 200)  # A NaN would make the order of the comparisons matter.
    if scope.draft.portable:
        x = scope.with_number("maximum", x, 0)
    positions = scope.iota(S32, x.shape, scope.choose.integer(0, x.rank - 1))
    inits = [scope.full(0, x.element), scope.full(np.iinfo(np.int32).max, S32)]
    return [x, positions, *inits], scope.scalar_computation([x.element, S32] * 2, _keep_largest)


def argmax(scope):
    operands, reducer = _argmax_operands(scope, scope.pick(ORDERED, least_rank=1))
    axes, shape = _reduced_axes(scope, operands[0])
    models = [Value("", x.element, shape, x.bound) for x in operands[:2]]
    return scope.several("reduce", operands, models, dimensions=axes, to_apply=reducer)


def _window(scope, shape, dilate=True, negative=False, reverse=False):
    """The text of a window that fits the shape, its sizes, and the shape of its positions."""
    choose, dims, positions = scope.choose, [], []
    roomy = math.prod(shape) * 3 ** len(shape) < MOST_ELEMENTS
    for axis, extent in enumerate(shape):
        size, stride = choose.integer(1, 3 if axis < 3 else 1), choose.one_of((1, 1, 2, 3))
        base, spacing = (2 if dilate and roomy and choose.chance(20) else 1 for _ in range(2))
        low, high = (choose.integer(0, size - 1) if choose.chance(50) else 0 for _ in range(2))
        if negative and extent > 2 and choose.chance(15):
            low = -1
        span, dilated = (size - 1) * spacing + 1, max((extent - 1) * base + 1, 0)
        high = max(high, span - dilated - low)
        positions.append((low + dilated + high - span) // stride + 1)
        dims.append(
            (size, stride, f"{low}_{high}", base, spacing, int(reverse and choose.chance(20)))
        )
    return window_text(dims), [dim[0] for dim in dims], tuple(positions)


def window_text(dims):
    fields = ("size", "stride", "pad", "lhs_dilate", "rhs_dilate", "rhs_reversal")
    columns = zip(fields, zip(*dims, strict=True), strict=False)
    return "{" + " ".join(f"{name}={'x'.join(map(str, column))}" for name, column in columns) + "}"


def reduce_window(scope):
    x = scope.pick(least_rank=1, nonempty=True)
    axis = scope.choose.integer(0, x.rank - 1)
    if x.shape[axis] <= 300 and scope.choose.chance(40):  # A cumulative sum, or its kin.
        length, dims, shape = x.shape[axis], [(1, 1, "0_0")] * x.rank, x.shape
        dims[axis] = (length, 1, scope.choose.one_of((f"{length - 1}_0", f"0_{length - 1}")))
        window, sizes = window_text(dims), [length]
    else:
        window, sizes, shape = _window(scope, x.shape)
    if x.kind in ORDERED and scope.choose.chance(15):
        operands, reducer = _argmax_operands(scope, x)
        models = [Value("", x.element, shape, x.bound) for x in operands[:2]]
        return scope.several("reduce-window", operands, models, window=window, to_apply=reducer)
    x, init, reducer, bound = _reducer(scope, x, math.prod(sizes))
    return scope.op(
        "reduce-window", x, init, shape=shape, bound=bound, window=window, to_apply=reducer
    )


def _comparator(scope, elements, direction, **attributes):
    def first_key(inner, x, y, *others):
        return inner.compare(x, y, direction, **attributes)

    return scope.scalar_computation([each for each in elements for _ in range(2)], first_key)


def select_and_scatter(scope):
    x = scope.pick((*INTEGERS, "float"), least_rank=1, nonempty=True)
    if scope.draft.portable:  # XLA does not break ties in row-major order, so leave it none.
        coarse = scope.with_number("remainder", scope.convert(x, S32), 100)
        position = scope.op("reshape", scope.iota(S32, (x.size,), 0), shape=x.shape)
        x = scope.op("add", scope.with_number("multiply", coarse, x.size), position)
    window, sizes, shape = _window(scope, x.shape, dilate=False)
    source = scope.within(scope.like(x.element, shape), 6)
    return scope.op(
        "select-and-scatter",
        x,
        source,
        scope.full(0, x.element),
        bound=6 * math.prod(sizes),
        window=window,
        select=_comparator(scope, [x.element], scope.choose.one_of(("GE", "LE", "GT"))),
        scatter=binary(scope, "add", x.element),
    )


def sort(scope):
    keys, choose = scope.pick(ORDERED, least_rank=1), scope.choose
    total = {"type": "TOTALORDER"} if keys.kind == "float" and choose.chance(50) else {}
    operands = [scope.canonical(keys) if total else scope.within(keys, 2**53)]
    axis = choose.integer(0, keys.rank - 1)
    if choose.chance(40):
        operands.append(scope.iota(S32, keys.shape, axis))
    if choose.chance(30):
        operands.append(partner(scope, keys))
    elements, direction = [x.element for x in operands], choose.one_of(("LT", "GT"))
    less = _comparator(scope, elements, direction, **total)
    return scope.several(
        "sort", operands, operands, dimensions=[axis], is_stable=True, to_apply=less
    )


def top_k(scope):
    x = scope.canonical(scope.pick((*INTEGERS, "float"), least_rank=1, nonempty=True))
    k = scope.choose.integer(1, min(x.shape[-1], 9))
    shape = (*x.shape[:-1], k)
    models = [Value("", x.element, shape, x.bound), Value("", S32, shape)]
    return scope.several("topk", [x], models, k=k, largest=scope.choose.chance(70))


def _product_operands(scope, x, shape, terms):
    """x and a second factor, with a result type and the bound of a sum of their products."""
    if x.element in EXACT_UP_TO and 2 * terms > EXACT_UP_TO[x.element]:
        x = scope.convert(x, F32)
    y = partner(scope, x) if tuple(shape) == x.shape else scope.like(x.element, shape)
    x, y, bound = scope.factors(x, y, terms)
    wider = {S8: S32, S16: S32, F16: F32, BF16: F32}.get(x.element, x.element)
    return x, y, wider if scope.choose.chance(40) else x.element, bound


def dot(scope):
    x, choose = scope.pick(NUMBERS, least_rank=1), scope.choose
    axes = choose.shuffled(range(x.rank))
    summed = [axes.pop() for _ in range(min(choose.weighted({1: 8, 2: 1, 0: 1}), x.rank))]
    batch = choose.subset(axes, 25)
    free = [x.shape[axis] for axis in range(x.rank) if axis not in summed + batch]
    wanted = choose.one_of((x.shape[0], x.shape[-1], choose.integer(1, 40)))
    columns = [min(wanted, 64, 4 * MOST_ELEMENTS // max(x.size, 1))] * choose.chance(75)
    if math.prod(free + columns + [x.shape[axis] for axis in batch]) > MOST_ELEMENTS:
        columns = []
    roles = choose.shuffled(batch + summed + [None] * len(columns))
    other_shape = [columns[0] if axis is None else x.shape[axis] for axis in roles]
    terms = math.prod(x.shape[axis] for axis in summed)
    x, y, element, bound = _product_operands(scope, x, other_shape, terms)
    return scope.op(
        "dot",
        x,
        y,
        element=element,
        shape=[x.shape[axis] for axis in batch] + free + columns,
        bound=bound,
        lhs_batch_dims=batch,
        lhs_contracting_dims=summed,
        rhs_batch_dims=[roles.index(axis) for axis in batch],
        rhs_contracting_dims=[roles.index(axis) for axis in summed],
    )


def convolution(scope):
    choose = scope.choose
    space = [choose.integer(1, 9) for _ in range(choose.weighted({1: 3, 2: 4, 3: 1}))]
    space = [min(size, 4) for size in space] if len(space) == 3 else space
    features, batches = choose.one_of(((1, 1), (1, 1), (2, 1), (3, 1), (1, 2)))
    batch, inputs, outputs = (choose.integer(1, 3) for _ in range(3))
    outputs *= features * batches
    window, sizes, positions = _window(scope, space, negative=True, reverse=True)

    def arranged(letters, extents):
        labelled = choose.shuffled(zip(letters + "012", extents, strict=False))
        return "".join(label for label, _ in labelled), [extent for _, extent in labelled]

    image_labels, image_shape = arranged("bf", [batch * batches, inputs * features, *space])
    kernel_labels, kernel_shape = arranged("oi", [outputs, inputs, *sizes])
    result_labels, shape = arranged("bf", [batch, outputs, *positions])
    image = scope.like(scope.pick(NUMBERS).element, image_shape)
    x, y, element, bound = _product_operands(scope, image, kernel_shape, inputs * math.prod(sizes))
    return scope.op(
        "convolution",
        x,
        y,
        element=element,
        shape=shape,
        bound=bound,
        window=window,
        dim_labels=f"{image_labels}_{kernel_labels}->{result_labels}",
        feature_group_count=features,
        batch_group_count=batches,
    )


MOVES = {
    reduce: 6,
    argmax: 1,
    reduce_window: 2,
    select_and_scatter: 1,
    sort: 2,
    top_k: 1,
    dot: 5,
    convolution: 1,
}
