"""Confirms the `trip_count` of a loop, from its counter in the clustered module."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slicewise.hlo.errors import CheckError
from slicewise.hlo.ir import Instruction
from slicewise.passes.flat import inputs, outputs, passed

_RELATIONS = {"LT": operator.lt, "LE": operator.le, "GT": operator.gt, "GE": operator.ge}


class Computed(NamedTuple):
    """An op, and the kernels that it is inside."""

    op: Instruction
    kernels: tuple[Instruction, ...] = ()

    def resolved(self) -> Computed:
        """The op that computes it, whichever kernel that is in."""
        op, kernels = self
        if op.opcode == "parameter" and kernels:
            return Computed(kernels[-1].operands[op.attrs["number"]], kernels[:-1]).resolved()
        whole = op.operands[0] if op.opcode == "get-tuple-element" else op
        if whole.opcode != "fusion":
            return self
        result = outputs(whole.attrs["calls"])[op.attrs.get("index", 0)]
        return Computed(result, (*kernels, whole)).resolved()

    def operands(self) -> list[Computed]:
        return [Computed(each, self.kernels).resolved() for each in self.op.operands]


def check_trip_count(loop: Instruction) -> None:
    trips = loop.attrs["trip_count"]
    if not _makes(loop, trips):
        raise CheckError(f"{loop.name}: its counter does not show that it makes {trips} trips")


def _makes(loop: Instruction, trips: int) -> bool:
    condition = loop.attrs["condition"]
    test = Computed(condition.root).resolved()
    if test.op.opcode != "compare" or test.op.attrs["direction"] not in _RELATIONS:
        return False
    sides = [each.op for each in test.operands()]
    counters = [each for each in sides if each in inputs(condition)]
    if len(counters) != 1 or not counters[0].array.element.is_integer:
        return False
    slot = inputs(condition).index(counters[0])
    counting = start_and_step(loop, slot)
    if counting is None or not _are_constants([each for each in sides if each not in counters]):
        return False
    start, step = counting

    def counter(trip: int) -> int:
        return start + trip * step

    def goes_on(trip: int) -> bool:
        values = (counter(trip) if s in counters else int(s.attrs["literal"]) for s in sides)
        return _RELATIONS[test.op.attrs["direction"]](*values)

    # A counter that does not wrap around moves one way, so the test changes at most once.
    limits = np.iinfo(counters[0].array.element.dtype)
    wraps = not limits.min <= counter(trips) <= limits.max
    return not wraps and not goes_on(trips) and (not trips or (goes_on(0) and goes_on(trips - 1)))


def start_and_step(loop: Instruction, slot: int) -> tuple[int, int] | None:
    """If the slot is a counter."""
    body, start = loop.attrs["body"], Computed(passed(loop)[slot]).resolved().op
    before, after = inputs(body)[slot], Computed(outputs(body)[slot]).resolved()
    operands = [each.op for each in after.operands()]
    if after.op.opcode == "add" and operands[1] is before:
        operands.reverse()
    sign = {"add": 1, "subtract": -1}.get(after.op.opcode)
    if sign is None or operands[0] is not before or not _are_constants([start, *operands[1:]]):
        return None
    return int(start.attrs["literal"]), sign * int(operands[1].attrs["literal"])


def _are_constants(ops: Sequence[Instruction]) -> bool:
    return all(each.opcode == "constant" for each in ops)
