"""Every elementwise op gives in the lanes of a tile what it gives in a plain loop."""

import random
from contextlib import suppress

import numpy as np
import pytest
from support.comparison import assert_same
from support.generator.choices import Choices
from support.schedules import compiled
from support.thresholds import thresholds

import slicewise
from slicewise.hlo.ops import OPS
from slicewise.hlo.types import ELEMENT_TYPES
from slicewise.passes.tuning import tuned

REAL = [each for each in ELEMENT_TYPES.values() if each.kind != "complex"]
MEMBERS = 131


def every_op(element):
    """A loop whose last trip applies each op to the arguments."""
    b = slicewise.Builder()
    given = [b.parameter(name, f"{element}[{MEMBERS}]") for name in "xyz"]

    def results(values):
        found = [values[0] < values[1], *(values[0].astype(each.dtype) for each in REAL)]
        for op in OPS.values():
            if (
                op.elementwise
                and not (op.attributes or op.internal)
                and op.name not in ("complex", "convert", "bitcast-convert")
            ):
                with suppress(slicewise.ShapeError):
                    found.append(b.op(op.name, *values[: op.arity]))
        return tuple(found)

    def step(_, state):
        (x, y, z), _ = state
        return (y, z, x), results((x, y, z))

    blanks = tuple(b.zeros(MEMBERS, each.dtype) for each in results(given))
    return b.build(b.for_loop(0, b.parameter("trips", "s32[]"), step, (tuple(given), blanks))[1])


@pytest.mark.parametrize("name", ["f32", "bf16", "s8", "u64"])
def test_extreme_values(name):
    element, choose = ELEMENT_TYPES[name], Choices(random.Random(0))
    arrays = [choose.data(element, (MEMBERS,), -9, 9, extreme=True) for _ in "xyz"]
    with thresholds("tiled"):
        tiled = compiled(every_op(element), vector_bytes=64)
    with tuned(fewest_members=MEMBERS + 1):
        whole = compiled(every_op(element), vector_bytes=64)
    assert [each.obstacle for each in tiled.lowered.verdicts] == [None]
    assert_same(tiled(*arrays, np.int32(2)), whole(*arrays, np.int32(2)))
