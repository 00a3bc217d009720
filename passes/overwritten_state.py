"""Finds the stacked outputs of a scan: state whose every row is written and none is read."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from slicewise.hlo.interpreter import evaluate
from slicewise.hlo.ir import Instruction
from slicewise.hlo.ops import ELEMENTWISE
from slicewise.hlo.types import ArrayType
from slicewise.passes.flat import inputs, outputs
from slicewise.passes.trip_counts import step_of
from slicewise.passes.tuning import tuning


def overwritten_slots(
    loop: Instruction, trips: int, initial: Callable[[int], int | None]
) -> list[int]:
    """The slots whose starting values cannot matter. `initial` is as for `trip_count`."""
    body, condition = loop.attrs["body"], loop.attrs["condition"]
    candidates = [
        (slot, before, after)
        for slot, (before, after) in enumerate(zip(inputs(body), outputs(body), strict=True))
        if after.opcode == "dynamic-update-slice"
        and after.operands[0] is before
        and after.array.size > tuning().register_elements
        and after.operands[1].shape == (1, *after.shape[1:])
        and after.shape[0] <= trips <= tuning().listed_rows
    ]
    if not candidates:
        return []
    users, tested = body.users(), condition.users()
    rows = counters_of(loop, trips, initial)
    covers: dict[tuple[Instruction, int], bool] = {}
    found = []
    for slot, before, after in candidates:
        is_unread = users[before] == [after] and not tested[inputs(condition)[slot]]
        if not is_unread or users[after] != [body.root] or outputs(body).count(after) > 1:
            continue
        row, height = after.operands[2], after.shape[0]
        if (row, height) not in covers:
            written = on_every_trip(row, rows, trips, tuning().deepest_index)
            covers[row, height] = written is not None and bool(
                np.isin(np.arange(height), written).all()
            )
        if covers[row, height]:
            found.append(slot)
    return found


def counters_of(
    loop: Instruction, trips: int, initial: Callable[[int], int | None]
) -> dict[Instruction, np.ndarray | None]:
    """The body's inputs that count in even steps, with their values on every trip."""
    body = loop.attrs["body"]
    found: dict[Instruction, np.ndarray | None] = {}
    for slot, (before, after) in enumerate(zip(inputs(body), outputs(body), strict=True)):
        start, step = initial(slot), None
        if start is not None and not before.shape:
            step = step_of(before, after)
        if step is not None:
            first, stride = (np.asarray(n % 2**64, np.uint64) for n in (start or 0, step))
            counts = first + stride * np.arange(trips, dtype=np.uint64)
            found[before] = counts.astype(before.array.element.dtype)
    return found


def on_every_trip(
    scalar: Instruction, known: dict[Instruction, np.ndarray | None], trips: int, depth: int
) -> np.ndarray | None:
    if scalar not in known:
        known[scalar] = None
        if scalar.opcode == "constant":
            known[scalar] = np.full(trips, scalar.attrs["literal"])
        elif scalar.opcode in ELEMENTWISE and scalar.array.element.kind != "float" and depth:
            operands = [on_every_trip(each, known, trips, depth - 1) for each in scalar.operands]
            if all(each is not None for each in operands):
                type_ = ArrayType(scalar.array.element, (trips,))
                lifted = Instruction(
                    scalar.name, scalar.opcode, type_, scalar.operands, scalar.attrs
                )
                known[scalar] = evaluate(lifted, operands)
    return known[scalar]
