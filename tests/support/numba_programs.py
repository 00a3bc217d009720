"""Generated Numba functions over objects, views, swaps, locals and lists, and arguments for them."""

import random
from unittest import mock

import numba
import numpy as np
from numba.core import types
from numba.experimental import jitclass, structref
from numba.typed import List

from slicewise.numba_support import guarded

N = 48
Vector = numba.int64[::1]


def always_separate():
    """Within this, `slicewise.njit` keeps the annotated variant even where it gains nothing."""
    return mock.patch.object(guarded._Rewrite, "_if_it_pays", lambda _, plain, variant: set())


@jitclass({"u": Vector, "gain": numba.int64})
class Inner:
    def __init__(self, u):
        self.u, self.gain = u, 3


@jitclass({"a": Vector, "b": Vector, "inner": Inner.class_type.instance_type, "count": numba.int64})
class Outer:
    def __init__(self, a, b, inner):
        self.a, self.b, self.inner, self.count = a, b, inner, 1

    def mix(self):
        for i in range(1, N):
            self.a[i] += self.b[i - 1] * self.inner.gain

    def flip(self):
        self.a, self.b = self.b, self.a


@structref.register
class HolderType(types.StructRef):
    pass


class Holder(structref.StructRefProxy):
    pass


structref.define_proxy(Holder, HolderType, ["v"])


@numba.njit
def smear(target, source):
    for i in range(1, N):
        target[i] ^= source[i - 1] + source[0]


@numba.njit
def either(first, second, choice):
    return first if choice & 1 else second


@numba.njit
def contents(p, q, s, box):
    return p.a, p.b, p.inner.u, q.u, s.v, box[0], p.count, p.inner.gain, q.gain, len(box)


PLACES = ("x", "y", "z", "w", "p.a", "p.b", "p.inner.u", "q.u", "s.v")
SCALARS = ("p.count", "p.inner.gain", "q.gain")


def source(seed):
    """Every array has more than N elements, and those made inside have room to be cut down."""
    rng = random.Random(seed)

    def place():
        return rng.choice(PLACES)

    def array():
        return rng.choice([*PLACES, "t[0]", "t[1][0]"])

    def value():
        index = rng.choice(["i", "i - 1", "i + 1", "0", "N - i", f"{array()}[i] & 31"])
        return rng.choice([f"{array()}[{index}]"] * 4 + [rng.choice(SCALARS)])

    def move():
        first, second = rng.sample(PLACES, 2)
        return rng.choice(
            [
                f"{first} = {array()}",
                f"{first}, {second} = {second}, {first}",
                f"{first} = shorter({array()})",
                f"{first} = np.arange(N + 4) * {rng.randrange(9)}",
                f"{first} = {array()} + 1",
                f"{first}, {second} = {second}, {array()}.copy()",
                f"{first} = either({array()}, {array()}, {rng.choice(SCALARS)})",
                f"box[0] = {array()}",
                f"box.append({array()})",
                f"{first} = box[{rng.choice([0, -1])}]",
                f"{first} = [{array()}, {array()}][p.count & 1]",
                f"q = Inner({array()})",
                f"s = Holder({array()})",
                f"inners[0].u = {array()}",
                "q = inners[0]",
                "p.inner, q = q, p.inner",
                "p.flip()",
                f"(q, p.inner)[p.count & 1].u = {array()}",
                f"[q, p.inner][p.count & 1].u = {array()}",
                f"Holder(q).v.u = {array()}",
                f"{first} = {array()}.reshape(1, -1).T.ravel()",
            ]
        )

    def statement(depth):
        kind = rng.random()
        if kind < 0.4:
            body = [f"{array()}[i] {rng.choice(['=', '+='])} {value()} * 3 + {value()}"]
            body += rng.choice(
                [[], [], [f"{rng.choice(SCALARS)} += {value()}"], [f"if i == 20: {move()}"]]
            )
            return ["for i in range(1, N):", *(f"    {line}" for line in body)]
        if kind < 0.5:
            return [rng.choice(["p.mix()", f"smear({array()}, {array()})"])]
        if kind < 0.65 and not depth:
            body = [line for _ in range(rng.randint(2, 4)) for line in statement(1)]
            return ["for _ in range(trips):", *(f"    {line}" for line in body)]
        return [move()]

    lines = ["z, w = x.copy(), np.ones(N + 4, np.int64)"]
    lines += [line for _ in range(rng.randint(4, 7)) for line in statement(0)]
    lines += ["return x, y, z, w, q.u, s.v"]
    return "def generated(x, y, t, p, q, s, box, inners, trips):\n    " + "\n    ".join(lines)


@numba.njit
def shorter(array):
    return array[1:] if array.size > N + 1 else array


def function(seed):
    names = dict(globals())
    exec(source(seed), names)
    return names["generated"]


def outcome(kernel, seed, sharing):
    """All that a call returns and leaves behind, on "separate", "equal" or "overlapping" arrays."""
    rng = random.Random(seed)
    memory = np.random.default_rng(seed).integers(0, 1000, 11 * 2 * N)
    starts = [2 * N * each for each in range(11)]
    first, second = rng.sample(range(10), 2)
    if sharing != "separate":
        starts[first] = starts[second] + (sharing == "overlapping") * rng.choice([1, 2, N - 1])
    x, y, t0, t1, a, b, u, other, v, boxed = (memory[at : at + N + 4] for at in starts[:10])
    p, s, box = Outer(a, b, Inner(u)), Holder(v), List([boxed])
    q = p.inner if sharing == "equal" and rng.random() < 0.3 else Inner(other)
    if rng.random() < 0.5:  # The guard does not look into lists, so these take the same variant.
        box[0] = rng.choice([x, y, a, b, u, v])
    inners = List([rng.choice([p.inner, q])])
    returned = kernel(x, y, (t0, (t1, 1.5)), p, q, s, box, inners, 3)
    return [np.array(each).tolist() for each in (memory, *returned, *contents(p, q, s, box))]
