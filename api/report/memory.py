"""The memory map: which value holds which bytes at which step."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import accumulate
from typing import NamedTuple

from slicewise.buffers.assignment import Assignment
from slicewise.buffers.program import base_of, moves_of
from slicewise.buffers.slices import Allocation
from slicewise.hlo.ir import Instruction
from slicewise.hlo.ops import CALLS, CONTROL_FLOW
from slicewise.hlo.stacks import Stack
from slicewise.passes.costs import VIEWS
from slicewise.passes.flat import outputs
from slicewise.report.labels import INTERNAL, Labels, Origin

ARENA, RESULTS, STACK, ARGUMENTS = "arena", "results", "stack", "arguments"
# A value may be named after one of these, but another op computes it.
_PASS_ON = CONTROL_FLOW | CALLS | {"tuple", "get-tuple-element"}


@dataclass
class Value:
    """One box. Values with one `cell` follow each other in the same bytes."""

    name: str
    type: str
    bytes: int
    instruction: str
    origin: Origin | None
    lane: str
    row: int  # In the lane. The arena has just one.
    allocation: str
    allocation_bytes: int
    offset: int
    size: int
    slice: str
    cell: int
    start: int
    end: int
    step: int | None  # The one that writes it.
    in_place_of: str | None
    may_be_in: list[str]  # The other slices that its reference may name.
    stack: Stack = field(metadata=INTERNAL)


@dataclass
class Span:
    name: str
    source: str
    start: int
    end: int
    depth: int
    trips: int | None
    is_doubled: bool  # Its body is written twice.
    is_over_tiles: bool  # Each trip runs one tile of an ensemble.


@dataclass
class MemoryMap:
    arena_bytes: int
    lower_bound: int
    stack_bytes: int
    ticks: list[int | None]  # The step at each tick, or None where a loop or a branch decides.
    peak: int | None  # The first tick at which the most of the arena is in use.
    loops: list[Span]
    values: list[Value]
    at_peak: list[int]  # The arena's values that are live at the peak, the largest first.


class _Write(NamedTuple):
    tick: int
    op: Instruction
    reference: Instruction
    made_by: Instruction | None  # The op inside the kernel.


def memory_map(
    plan: Assignment, stack_bytes: int, steps: Mapping[Instruction, int], labels: Labels
) -> MemoryMap:
    ticks: list[int | None] = [None] * plan.lifetimes.end
    for op, step in steps.items():
        if op in plan.lifetimes.ticks:
            ticks[plan.lifetimes.ticks[op][0]] = step
    cells = [
        cell
        for cell in plan.lifetimes.spans
        if cell in plan.places and cell.attrs.get("literal") is None and cell.array.bytes
    ]
    lanes, writes = _Lanes(plan, cells), _writes(plan, steps)
    values = [
        value
        for number, cell in enumerate(cells)
        for value in _values(cell, number, writes[cell], lanes, steps, labels)
    ]
    values.sort(key=lambda value: (value.start, value.row, value.offset))
    bounds = plan.arena.size, plan.arena_lower_bound, stack_bytes
    peak = _peak(plan)
    live = [
        number
        for number, value in enumerate(values)
        if peak is not None and value.lane == ARENA and value.start <= peak < value.end
    ]
    live.sort(key=lambda number: -values[number].size)
    return MemoryMap(*bounds, ticks, peak, _loops(plan, labels), values, live)


def _writes(plan: Assignment, steps: Mapping[Instruction, int]) -> dict[Instruction, list[_Write]]:
    found: dict[Instruction, list[_Write]] = defaultdict(list)
    for op in steps:
        made: list[tuple[Instruction, Instruction | None]]
        if op.opcode == "copy-ref":
            made = [(target, None) for target, _ in moves_of(op)]
        else:
            written = [op.operands[k] for k in op.attrs["writes"]]
            made = list(zip(written, outputs(op.attrs["calls"]), strict=False))
        for reference, made_by in made:
            for cell in plan.aliases.cells(reference) or ():
                if cell.origin is not None:
                    write = _Write(plan.lifetimes.ticks[op][0], op, reference, made_by)
                    found[cell.origin].append(write)
    return found


class _Lanes:
    """Gives each allocation its lane, and a row in it."""

    def __init__(self, plan: Assignment, cells: Sequence[Instruction]) -> None:
        self.places: dict[Allocation, tuple[str, int]] = {plan.arena: (ARENA, 0)}
        rows = Counter[str]()
        for cell in cells:
            role, allocation = plan.program.roles.get(cell), plan.places[cell].allocation
            if role is not None and allocation not in self.places:
                lane = ARGUMENTS if role.kind == "argument" else RESULTS
                self.places[allocation] = lane, rows[lane]
                rows[lane] += 1
        # The stack has no offsets to show, so values that are never live together share a row.
        taken: list[tuple[int, int]] = []
        for cell in sorted(plan.on_stack, key=plan.lifetimes.spans.__getitem__):
            start, end = plan.lifetimes.spans[cell]
            row = heappop(taken)[1] if taken and taken[0][0] <= start else len(taken)
            heappush(taken, (end, row))
            self.places[plan.places[cell].allocation] = STACK, row


def _values(
    cell: Instruction,
    number: int,
    writes: Sequence[_Write],
    lanes: _Lanes,
    steps: Mapping[Instruction, int],
    labels: Labels,
) -> list[Value]:
    """The cell's time in use, cut at each write."""
    plan = labels.plan
    place, (start, end) = plan.places[cell], plan.lifetimes.spans[cell]
    role = plan.program.roles.get(cell)
    tenants: list[_Write | None] = list({write.tick: write for write in writes}.values())
    # Contents that the caller passes in get a box, unless the first step already replaces them.
    arrives_filled = role is not None and role.kind != "result"
    if not tenants or (arrives_filled and writes[0].tick > start):
        tenants.insert(0, None)
    starts = [start, *(write.tick for write in tenants[1:] if write)]
    found: list[Value] = []
    contents = [_stack_of_contents(write, labels) for write in tenants]
    for at, (write, first, last) in enumerate(
        zip(tenants, starts, [*starts[1:], end], strict=True)
    ):
        reference = write.reference if write else cell
        name, instruction, op = _identity(cell, write, labels)
        is_blank = op.opcode in ("allocate", "broadcast")  # It is waiting for the next write.
        stack = next(filter(None, contents[at : at + 1 + is_blank]), labels.sources.stack(op))
        previous = found[-1].name if found else labels.value(cell)
        is_update = write is not None and _reads(write, cell, plan)
        others = [each for each in plan.slices(reference) if not each.overlaps(place)]
        value = Value(
            name=name,
            type=str(reference.array),
            bytes=reference.array.bytes,
            instruction=instruction,
            origin=labels.origin(op, stack),
            lane=lanes.places[place.allocation][0],
            row=lanes.places[place.allocation][1],
            allocation=labels.sentence(place.allocation.name),
            allocation_bytes=place.allocation.size,
            offset=place.offset,
            size=place.size,
            slice=labels.slice(place),
            cell=number,
            start=first,
            end=last,
            step=steps[write.op] if write else None,
            in_place_of=previous if is_update else None,
            may_be_in=list(map(labels.slice, others)),
            stack=stack,
        )
        found.append(value)
    return found


def _identity(
    cell: Instruction, write: _Write | None, labels: Labels
) -> tuple[str, str, Instruction]:
    """A value's name, its instruction (the user's own if there is one), and the op behind it."""
    if write is not None and write.made_by is None:
        source = next(of for to, of in moves_of(write.op) if to is write.reference)
        name, copied = labels.value(write.reference), labels.value(source)
        line = f"{name} = {write.reference.array} copy({copied})"
        return f"copy of {copied}", line, write.op if write.op.metadata else write.reference
    op = write.made_by if write and write.made_by else cell
    shown = labels.written(op.name)
    if shown is None or (shown.opcode in _PASS_ON and write is not None):
        shown = op
    return labels.value(op), labels.line(shown), op if op.metadata else shown


def _stack_of_contents(write: _Write | None, labels: Labels) -> Stack:
    """An array that a loop fills row by row counts for the line that computes the rows."""
    if not write or not write.made_by or write.made_by.opcode != "dynamic-update-slice":
        return ()
    row = write.made_by.operands[1]
    while row.opcode in VIEWS:
        row = row.operands[0]
    if row.opcode == "parameter":
        row = base_of(write.op.operands[row.attrs["number"]])
    return () if row.opcode == "constant" else labels.sources.stack(row)


def _reads(write: _Write, cell: Instruction, plan: Assignment) -> bool:
    """Whether the kernel that writes the cell certainly reads what it held."""
    op, written = write.op, plan.aliases.cells(write.reference)
    read = [op.operands[k] for k in op.attrs.get("reads", ())]
    if written is not None and len(written) > 1:  # Cells that take turns are never both.
        return write.reference in read
    return any(plan.aliases.cells(each) == written for each in read)


def _peak(plan: Assignment) -> int | None:
    changes = [0] * (plan.lifetimes.end + 1)
    for cell, place in plan.places.items():
        if place.allocation is plan.arena:
            start, end = plan.lifetimes.spans[cell]
            changes[start] += place.size
            changes[end] -= place.size
    in_use = list(accumulate(changes))
    return in_use.index(max(in_use)) if max(in_use) else None


def _loops(plan: Assignment, labels: Labels) -> list[Span]:
    ticks = plan.lifetimes.ticks
    loops = [op for op in ticks if op.opcode == "while"]
    found, open_ends = [], list[int]()
    for op in sorted(loops, key=lambda op: (ticks[op][0], -ticks[op][1])):
        start, end = ticks[op]
        del open_ends[bisect_left(open_ends, -start) :]  # Negated, to be in ascending order.
        trips = op.attrs.get("trip_count")
        known = trips if isinstance(trips, int) else None
        is_doubled, is_over_tiles = "trips_at_once" in op.metadata, bool(op.attrs.get("lanes"))
        names = labels.name(op.name), labels.source(labels.sources.stack(op))
        found.append(Span(*names, start, end, len(open_ends), known, is_doubled, is_over_tiles))
        open_ends.append(-end)
    return found
