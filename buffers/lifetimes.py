"""When each cell is in use, on one line of time through the whole program."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NoReturn

from slicewise.analysis.alias_db import AliasDb
from slicewise.analysis.resources import ResourceAliases
from slicewise.buffers.program import BufferProgram, accessed
from slicewise.hlo.errors import UnsupportedError
from slicewise.hlo.ir import Computation, Instruction
from slicewise.passes.costs import KernelKind
from slicewise.passes.flat import CONTROL_FLOW

_KEPT = ", as an external op may keep it unless its signature says otherwise"


@dataclass
class Lifetimes:
    """Each kernel, copy and read takes one tick. The arms of a conditional follow each other."""

    ticks: dict[Instruction, tuple[int, int]] = field(default_factory=dict)  # Half-open, like
    spans: dict[Instruction, tuple[int, int]] = field(default_factory=dict)  # those of the cells.
    last_users: dict[Instruction, Instruction] = field(default_factory=dict)  # A kernel or a loop.
    addressed: set[Instruction] = field(default_factory=set)  # Cells that must be real memory.
    end: int = 0


def find_lifetimes(program: BufferProgram, aliases: ResourceAliases) -> Lifetimes:
    survey = _Survey(program, aliases)
    survey.visit(program.module.entry, ())
    found = survey.found
    for cell, loop in survey.crossings:
        _extend(found.spans, cell, found.ticks[loop])
        if found.spans[cell][1] == found.ticks[loop][1]:
            found.last_users[cell] = loop
    if survey.has_unknown:
        for escaped in aliases.reachable_by_unknown():
            if escaped.origin is not None and escaped.origin.opcode == "allocate":
                loops = survey.loops_around[escaped.origin]
                # A branch that merges a cell with an unknown reference does not give it away.
                if loops and survey.database.escapes_scope(escaped.origin):
                    _refuse(escaped.origin, loops[-1], _KEPT)
                _extend(found.spans, escaped.origin, (0, found.end))
                found.last_users[escaped.origin] = program.module.entry.root
    return found


def _extend(
    spans: dict[Instruction, tuple[int, int]], cell: Instruction, by: tuple[int, int]
) -> None:
    start, end = spans.get(cell, by)
    spans[cell] = min(start, by[0]), max(end, by[1])


def _refuse(cell: Instruction, loop: Instruction, because: str = "") -> NoReturn:
    raise UnsupportedError(
        f"{cell.name}: a new-ref that outlives its trip of the loop {loop.name}{because}"
    )


class _Survey:
    def __init__(self, program: BufferProgram, aliases: ResourceAliases) -> None:
        self.program, self.aliases, self.found = program, aliases, Lifetimes()
        self.loops_around: dict[Instruction, tuple[Instruction, ...]] = {}
        # A cell that is used inside a loop but made outside it has to last for all of its trips.
        self.crossings: dict[tuple[Instruction, Instruction], None] = {}
        self.has_unknown = False

    @cached_property
    def database(self) -> AliasDb:
        """It knows which cells an unknown reference has been merged with, and which it may be."""
        return AliasDb(self.program.module, parameters_may_overlap=False)

    def origins(self, reference: Instruction) -> list[Instruction]:
        cells = self.aliases.cells(reference)
        if cells is None:
            cells, self.has_unknown = self.aliases.reachable_by_unknown(), True
        return [cell.origin for cell in sorted(cells) if cell.origin is not None]

    def visit(self, computation: Computation, loops: tuple[Instruction, ...]) -> None:
        found = self.found
        for op in computation.instructions:
            start = found.end
            if op.opcode == "allocate":
                self.loops_around[op] = loops
            elif op.opcode in CONTROL_FLOW:
                for callee in op.called:
                    self.visit(callee, (*loops, op) if op.opcode == "while" else loops)
                found.ticks[op] = start, found.end
                if op.opcode == "while":
                    self._check_trips(op)
            elif accessed(op):
                found.end += 1
                found.ticks[op] = start, found.end
                self._access(op, loops)

    def _access(self, op: Instruction, loops: tuple[Instruction, ...]) -> None:
        is_addressed = (
            op.opcode == "launch" and self.program.kernel_of(op).kind is not KernelKind.REGISTERS
        )
        # An external op may keep a reference, and go through it whenever one runs again.
        self.has_unknown |= bool(op.attrs.get("host"))
        for reference in op.operands:
            origins = self.origins(reference)
            if is_addressed or len(origins) > 1:
                self.found.addressed.update(origins)
            for cell in origins:
                _extend(self.found.spans, cell, self.found.ticks[op])
                self.found.last_users[cell] = op
                around = self.loops_around.get(cell, ())
                if crossed := next((loop for loop in loops if loop not in around), None):
                    self.crossings[cell, crossed] = None

    def _check_trips(self, loop: Instruction) -> None:
        for reference in loop.attrs["body"].root.operands:
            for cell in self.origins(reference):
                is_inside = loop in self.loops_around.get(cell, ())
                if is_inside and cell in (c.origin for c in self.database.locations(reference)):
                    _refuse(cell, loop)
