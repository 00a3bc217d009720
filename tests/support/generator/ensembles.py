"""Batches of independent loops, and near misses in which one op mixes the members.

A batch is written as `vmap` leaves it, with the members along any axis, or as `lax.map` does, with
one member on each trip. All numbers are small and whole, so every result has one right answer.
"""

import math
from typing import NamedTuple

import numpy as np

import slicewise
from slicewise.hlo.types import BF16, C64, F32, F64, S32, S64, U8

LARGEST = 7  # Of any element. It is also a mask of bits.
DEEPEST = 2
SIZES = (1, 2, 3, 5, 8, 9, 13, 16, 19, 32, 37, 67, 130, 263)


class Batch(NamedTuple):
    value: object
    axis: int  # Of the members.

    @property
    def rows(self):
        """As [members, everything else]."""
        rest = [k for k in range(self.value.ndim) if k != self.axis]
        moved = self.value.transpose([self.axis, *rest])
        return moved.reshape(moved.shape[0], math.prod(moved.shape[1:]))

    @property
    def own_shape(self):
        return tuple(n for k, n in enumerate(self.value.shape) if k != self.axis)


class Writer(slicewise.Builder):
    def __init__(self, choose):
        super().__init__("ensemble")
        self.choose, self.arguments = choose, []
        self.element = choose.weighted({F32: 4, F64: 4, S32: 4, S64: 2, U8: 1, BF16: 1})
        self.is_mapped = choose.chance(35)
        self.batch = choose.one_of(SIZES[:-5] if self.is_mapped else SIZES)
        self.members = 1 if self.is_mapped else self.batch  # In the arrays at hand.
        self.miss_due = choose.chance(40)
        self.depth, self.counters, self.pool = 0, [], []
        self.shared = self.given((5, 9))

    def given(self, shape):
        self.arguments.append(self.choose.data(self.element, shape, 0, LARGEST))
        type_ = f"{self.element}[{','.join(map(str, shape))}]"
        return self.parameter(f"x{len(self.arguments)}", type_)

    def misses(self, percent):
        """Whether the program's one mixing op goes here."""
        now = self.miss_due and self.choose.chance(percent)
        self.miss_due &= not now
        return now

    def own_shape(self):
        if self.choose.chance(12):
            return (self.choose.one_of((8, 16, 33, 40, min(self.batch, 37))),)
        return tuple(self.choose.integer(1, 4) for _ in range(self.choose.integer(0, 2)))

    def small(self, value):
        return (value.astype("s32") & LARGEST).astype(self.element.dtype)

    def laid_out(self, rows, shape, axis=None):
        """A batch with members of this shape, from rows of any length."""
        size, axis = math.prod(shape), self.choose.integer(0, len(shape)) if axis is None else axis
        if rows.shape[1] > size and self.choose.chance(60):
            rows = self.small(
                rows[:, :size]
                + rows[:, size:].sum(1, keepdims=True).astype("f32").astype(rows.dtype)
            )
        rows = self.concatenate([rows] * -(-size // rows.shape[1]), 1)[:, :size]
        order = [*range(1, axis + 1), 0, *range(axis + 1, len(shape) + 1)]
        return Batch(rows.reshape(rows.shape[0], *shape).transpose(order), axis)

    def like(self, model):
        return self.laid_out(self.choose.one_of(self.pool).rows, model.own_shape, model.axis).value

    def some(self, *shape):
        return self.laid_out(self.choose.one_of(self.pool[-3:]).rows, shape or self.own_shape())

    def matrix(self):
        """A batch of vectors, and the axis that is not the members'."""
        x = self.some(self.choose.one_of((2, 3, 4, 6, 9, 20)))
        return x.value, x.axis, 1 - x.axis

    def indices(self, count):
        """For each member, some that may be out of range."""
        return self.laid_out(self.some().rows, (count,), 0).value.astype("s32") - 1

    def scalar(self):
        """An index that is the same for all members at hand."""
        if self.members == 1 and self.choose.chance(70):
            return self.indices(1).reshape(())
        return self.choose.one_of([*self.counters, self.shared[0, 0].astype("s32")])

    def grow(self, steps):
        for _ in range(steps):
            is_miss = self.members > 1 and self.counters and self.misses(30)
            move = self.choose.one_of(MISSES) if is_miss else self.choose.weighted(MOVES)
            value, axis = move(self)
            self.pool.append(Batch(self.small(value), axis))

    def successors(self, models, values, counter=None):
        """What a trip or an arm makes of its state."""
        pool, counters = self.pool, self.counters
        self.pool = [*pool[-2:], *map(Batch, values, (each.axis for each in models))]
        self.counters, self.depth = counters + [counter] * (counter is not None), self.depth + 1
        self.grow(self.choose.integer(1, 2))
        made = []
        for model, value in zip(models, values, strict=True):
            newest = self.laid_out(self.pool[-1].rows, model.own_shape, model.axis).value
            made.append(
                self.small(value + newest + self.like(model))
                if self.choose.chance(85)
                else self.like(model)
            )
        self.pool, self.counters, self.depth = pool, counters, self.depth - 1
        return tuple(made)

    def only_where(self, flags, models, new, old):
        def chosen(model, *pair):
            shape = [n if k == model.axis else 1 for k, n in enumerate(model.value.shape)]
            return self.where(flags.reshape(*shape), *pair)

        return tuple(map(chosen, models, new, old))

    def state(self):
        return [self.some() for _ in range(self.choose.one_of((1, 1, 2)))]

    def keep(self, models, values):
        self.pool += map(Batch, values, (each.axis for each in models))
        return self.pool[-1]


def counted_loop(b):
    """At times with stacked outputs, or with a vote on a flag that dies out."""
    models, trips, has_vote = b.state(), b.choose.one_of((0, 2, 3, 3, 4, 4)), b.choose.chance(25)
    revives = has_vote and b.members > 1 and b.misses(70)

    def step(i, state):
        values, steps, total, fresh = state
        after = b.successors(models, values, i)
        first = Batch(after[0], models[0].axis).rows[:, 0]
        if has_vote:
            after = (b.small(after[0] + fresh.any().astype(b.element.dtype)), *after[1:])
        fresh = (first > 1) & (i == 1) if revives else fresh & (first > 3) & (i < 1)
        return after, steps.at[i].set(first), total + i, fresh

    blank, fresh = b.zeros((max(trips, 1), b.members), b.element.dtype), b.some().rows[:, 0] > 5
    start = tuple(each.value for each in models), blank, b.constant(0), fresh
    values, steps, total, _ = b.for_loop(0, trips, step, start)
    b.keep(models, values)
    if b.choose.chance(40):
        b.pool.append(Batch(b.small(steps.astype("s32") + total * b.choose.integer(0, 1)), 1))
    return b.pool[-1]


def ragged_loop(b):
    """Each member has a number of trips left. It is guarded by the test, or by a flag."""
    models, has_flag, limit = b.state(), b.choose.chance(40), b.choose.one_of((None, 3))
    miss = (
        b.choose.one_of(("counter", "unguarded", "flag"))
        if b.members > 1 and b.misses(60)
        else None
    )
    left = b.indices(1)[:, 0]
    if b.members > 1:  # Or nearly every tile would have a member that takes the most trips.
        left = b.minimum(left, b.constant(np.arange(b.members, dtype=np.int32) * 6 // b.members))

    def goes_on(state):
        _, left, _, count = state
        return (left > 0).any() if limit is None else (left > 0).any() & (count < limit)

    def step(state):
        values, left, running, count = state
        guard, after = running if has_flag else left > 0, b.successors(models, values, count)
        if miss != "unguarded" and (b.members > 1 or b.choose.chance(30)):
            after = b.only_where(guard, models, after, values)
        running &= left - 1 > (-3 if miss == "flag" else 0)
        return after, b.where(guard, left - 1, left), running, count + 1

    start = tuple(each.value for each in models), left, left > 0, b.constant(0)
    values, _, _, count = b.while_loop(goes_on, step, start)
    if miss == "counter" or (b.members == 1 and b.choose.chance(30)):
        values = (*values[:-1], b.small(values[-1] + count.astype(b.element.dtype)))
    return b.keep(models, values)


def branch(b):
    models = b.state()
    arms = [lambda *values: b.successors(models, values)] * b.choose.integer(1, 2)
    arms = b.choose.shuffled([*arms, lambda *values: values])
    values = [each.value for each in models]
    if len(arms) == 2 and b.choose.chance(60):
        return b.keep(models, b.cond(b.scalar() > 1, *arms, *values))
    return b.keep(models, b.switch(b.scalar(), arms, *values))


def nested(b):
    if b.depth >= DEEPEST:
        return elementwise(b)
    return b.choose.one_of((counted_loop, ragged_loop, branch))(b)


def elementwise(b):
    x = b.some()
    y, how = b.like(x), b.choose.integer(0, 5)
    if how == 0:
        y = b.small(b.iota(x.value.shape, axis=b.choose.integer(0, x.value.ndim - 1)))
    elif how == 1:
        y = b.constant(b.choose.data(b.element, x.value.shape, 0, 6))
    elif how == 2:
        y = b.small(b.scalar())
    elif how == 3 and b.element in (F32, F64):
        z = b.elementwise("complex", x.value.astype("f32"), y.astype("f32")).astype(C64.dtype)
        return abs(b.elementwise("real", z * z)), x.axis
    return b.choose.one_of(
        [x.value * y + 1, b.maximum(x.value, y), b.where(x.value > y, y, 3)]
    ), x.axis


def reduced(b):
    x, _, own = b.matrix()
    return b.choose.one_of((x.sum, x.max, (x > 3).any))(own), 0


def multiplied(b):
    x = b.some(b.choose.integer(1, 3), 5)
    own = [k for k in range(3) if k != x.axis]
    how, place = b.choose.integer(0, 2), min(x.axis, 1)
    if how == 0:
        return b.op(
            "dot", x.value, b.shared, lhs_contracting_dims=own[1:], rhs_contracting_dims=[0]
        ), place
    if how == 1:
        return b.op(
            "dot", b.shared, x.value, lhs_contracting_dims=[0], rhs_contracting_dims=own[1:]
        ), place + 1
    y = b.some(5, b.choose.integer(1, 3))
    dims = {"lhs_batch_dims": [x.axis], "rhs_batch_dims": [y.axis]}
    dims |= {"lhs_contracting_dims": own[1:], "rhs_contracting_dims": [int(y.axis == 0)]}
    return b.op("dot", x.value, y.value, **dims), 0


def _at(axis, index):
    return (slice(None),) * axis + (index,)


def _moved(b, x, axis):
    """Elements go to other places along this axis, which keeps its length."""
    how, length = b.choose.integer(0, 7), x.shape[axis]
    pair = [f"{b.element}[]"] * 2
    if how == 0:
        return x[_at(axis, slice(None, None, -1))]
    if how == 1:
        return b.concatenate([x[_at(axis, slice(1, None))], x[_at(axis, slice(0, 1))]], axis)
    if how == 2:
        padding = [(1, -1, 0) if k == axis else (0, 0, 0) for k in range(2)]
        return b.op("pad", x, b.small(b.scalar()), padding=padding)
    if how == 3:
        return x + x[_at(axis, b.span(b.scalar(), 1))]
    if how == 4:
        size = b.choose.integer(1, length - 1)
        return x.at[_at(axis, b.span(b.scalar(), size))].set(x[_at(axis, slice(0, size))] + 1)
    if how == 5:
        return b.op("sort", x, dimensions=[axis], to_apply=b.computation(lambda p, q: p < q, *pair))
    size = length if how == 6 else 2
    window = [(size, 1, size - 1, 0) if k == axis else (1,) for k in range(2)]
    combine = b.computation(
        b.maximum if b.element is BF16 or b.choose.chance(40) else lambda p, q: p + q, *pair
    )
    return b.op("reduce-window", x, b.zeros((), b.element.dtype), window=window, to_apply=combine)


def moved(b):
    x, members, own = b.matrix()
    return _moved(b, x, own), members


def merged(b):
    """The members' axis becomes a part of a longer one, as around a routine."""
    x = b.some(2, 3, 2)
    shape = x.value.shape
    if x.axis == 3:
        return _moved(b, x.value.reshape(2, -1), 0).reshape(*shape), x.axis
    return _moved(b, x.value.reshape(-1, 2), 1).reshape(*shape), x.axis


def gathered(b):
    (x, members, own), at = b.matrix(), b.indices(b.choose.integer(1, 3))
    if b.choose.chance(40):
        return b.shared[at], 0
    sizes = [1, 1]
    sizes[own] = b.choose.integer(1, 2)
    dims = {"operand_batching_dims": [members], "start_indices_batching_dims": [0]}
    dims |= {"start_index_map": [own], "offset_dims": [2], "index_vector_dim": 2}
    return b.op("gather", x, at, slice_sizes=sizes, **dims), 0


def scattered(b):
    (x, members, own), count = b.matrix(), b.choose.integer(1, 3)
    updates = b.laid_out(b.some().rows, (count, b.choose.integer(1, 2)), 0).value
    dims = {"input_batching_dims": [members], "scatter_indices_batching_dims": [0]}
    dims |= {
        "scatter_dims_to_operand_dims": [own],
        "update_window_dims": [2],
        "index_vector_dim": 2,
    }
    combine = b.computation(lambda p, q: p + q if count > 1 else q, *[f"{b.element}[]"] * 2)
    return b.op("scatter", x, b.indices(count), updates, to_apply=combine, **dims), members


def solved(b):
    size = b.choose.one_of((2, 3, 5))
    matrix, right = (b.laid_out(b.some().rows, (size, n), 0).value.astype("f64") for n in (size, 2))
    return abs(
        b.op("triangular-solve", matrix, right, left_side=True, lower=True, unit_diagonal=True)
    ), 0


def moved_between_members(b):
    x, members, _ = b.matrix()
    return _moved(b, x, members), members


def combined_over_members(b):
    x, members, _ = b.matrix()
    whole = [
        x.astype("s32").sum(members, keepdims=True),
        (x > 5).any(),
        (x > 5).any(members, keepdims=True),
    ]
    return x + b.small(b.choose.one_of(whole)), members


def indexed_across_members(b):
    rows, at = b.some().rows.astype("s32"), b.indices(1)[:, 0]
    return (rows[at] if b.choose.chance(50) else rows.at[at].add(rows)), 0


def paired(b):
    rows = b.some().rows.astype("s32")
    return (rows @ rows.T)[:, -3:] if b.choose.chance(50) else rows.T.reshape(*rows.shape), 0


MOVES = {elementwise: 6, nested: 4, reduced: 2, multiplied: 3, moved: 6, merged: 1}
MOVES |= {gathered: 2, scattered: 2, solved: 1}
MISSES = (moved_between_members,) * 3 + (combined_over_members, indexed_across_members, paired)


def _run(b):
    for _ in range(b.choose.one_of((1, 1, 1, 2))):
        b.grow(b.choose.integer(0, 1))
        b.choose.one_of((counted_loop, ragged_loop))(b)
    first = b.pool[-1]
    b.grow(b.choose.integer(0, 1))
    if b.members > 1 and b.choose.chance(20):  # Outside the loops, anything goes.
        value, axis = b.choose.one_of(MISSES)(b)
        b.pool.append(Batch(b.small(value), axis))
        counted_loop(b)
    return first, b.pool[-1]


def _map(b, wholes):
    is_backwards = b.choose.chance(25)
    miss = b.choose.one_of(("carry", "read", "write")) if b.misses(100) else None

    def trip(i, state):
        stacked, carry = state
        row = b.batch - 1 - i if is_backwards else i
        b.pool = [Batch(x.value[_at(x.axis, b.span(row, 1))], x.axis) for x in wholes]
        b.counters = [i]
        if miss == "read" or b.choose.chance(20):
            b.pool.append(Batch(stacked[b.span(row - (miss == "read"), 1)], 0))
        new = b.small(sum(b.laid_out(each.rows, (3,), 0).value for each in _run(b)) + carry)
        at = b.span(row // 2 if miss == "write" else row, 1)
        return stacked.at[at].set(new), new[0, 0] if miss == "carry" else carry

    start = b.laid_out(wholes[0].rows, (3,), 0).value, b.shared[1, 1]
    return (b.for_loop(0, b.batch, trip, start)[0],)


def ensemble(choose):
    """The text of a module, its arguments, and how many results it has."""
    b = Writer(choose)
    wholes = []
    for _ in range(choose.integer(1, 2)):
        shape = list(b.own_shape())
        shape.insert(axis := choose.integer(0, len(shape)), b.batch)
        wholes.append(Batch(b.given(shape), axis))
    b.pool = list(wholes)
    results = _map(b, wholes) if b.is_mapped else tuple(each.value for each in _run(b))
    return str(b.build(results)), tuple(b.arguments), len(results)
