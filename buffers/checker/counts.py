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


class _Value(NamedTuple):
    """An op, and the kernels that it is inside."""

    op: Instruction
    kernels: tuple[Instruction, ...] = ()

    def resolved(self) -> _Value:
        """The op that computes it, whichever kernel that is in."""
        op, kernels = self
        if op.opcode == "parameter" and kernels:
            return _Value(kernels[-1].operands[op.attrs["number"]], kernels[:-1]).resolved()
        whole = op.operands[0] if op.opcode == "get-tuple-element" else op
        if whole.opcode != "fusion":
            return self
        result = outputs(whole.attrs["calls"])[op.attrs.get("index", 0)]
        return _Value(result, (*kernels, whole)).resolved()

    def operands(self) -> list[_Value]:
        return [_Value(each, self.kernels).resolved() for each in self.op.operands]


def check_trip_count(loop: Instruction) -> None:
    trips = loop.attrs["trip_count"]
    if not _makes(loop, trips):
        raise CheckError(f"{loop.name}: its counter does not show that it makes {trips} trips")


def _makes(loop: Instruction, trips: int) -> bool:
    condition, body = loop.attrs["condition"], loop.attrs["body"]
    test = _Value(condition.root).resolved()
    if test.op.opcode != "compare" or test.op.attrs["direction"] not in _RELATIONS:
        return False
    sides = [each.op for each in test.operands()]
    counters = [each for each in sides if each in inputs(condition)]
    if len(counters) != 1 or not counters[0].array.element.is_integer:
        return False
    slot = inputs(condition).index(counters[0])
    start = _Value(passed(loop)[slot]).resolved().op
    step = _step(inputs(body)[slot], _Value(outputs(body)[slot]).resolved())
    if step is None or not _are_constants([start, *(set(sides) - set(counters))]):
        return False

    def counter(trip: int) -> int:
        return int(start.attrs["literal"]) + trip * step

    def goes_on(trip: int) -> bool:
        values = (counter(trip) if s in counters else int(s.attrs["literal"]) for s in sides)
        return _RELATIONS[test.op.attrs["direction"]](*values)

    # A counter that does not wrap around moves one way, so the test changes at most once.
    limits = np.iinfo(start.array.element.dtype)
    wraps = not limits.min <= counter(trips) <= limits.max
    return not wraps and not goes_on(trips) and (not trips or (goes_on(0) and goes_on(trips - 1)))


def _step(before: Instruction, after: _Value) -> int | None:
    operands = [each.op for each in after.operands()]
    if after.op.opcode == "add" and operands[1] is before:
        operands.reverse()
    sign = {"add": 1, "subtract": -1}.get(after.op.opcode)
    if sign is None or operands[0] is not before or not _are_constants(operands[1:]):
        return None
    return sign * int(operands[1].attrs["literal"])


def _are_constants(ops: Sequence[Instruction]) -> bool:
    return all(each.opcode == "constant" for each in ops)
