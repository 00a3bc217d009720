"""Decides what is done in place, by letting cells share memory and dropping copies between them.

Why it is sound. Within one computation, the alias database says which cells each op may go through,
under any name. That gives each cell a span, from the op that first writes it to the last that uses
it. Cells share memory only if their spans are apart, or meet in one op that `may_overwrite` the one
with the other. A cell from outside takes part only if the caller handed it over: the home of a
loop's state, a donated argument, or a conditional's input that has become one of its results.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from slicewise.analysis.alias_db import AliasDb
from slicewise.analysis.cells import Cell
from slicewise.buffers.program import (
    BufferProgram,
    accessed,
    base_of,
    is_small,
    make_a_view,
    moves_of,
    set_moves,
)
from slicewise.hlo.ir import Computation, Instruction
from slicewise.passes.flat import CONTROL_FLOW, inputs, passed
from slicewise.passes.tuning import tuning


def share_cells(program: BufferProgram) -> None:
    database = AliasDb(program.module, parameters_may_overlap=False)
    entry = program.module.entry
    donated = [op for op, role in program.roles.items() if role.kind == "donated"]
    pending = [_Sharing(program, database, entry, [(op, op) for op in donated])]
    decided = []
    while pending:
        sharing = pending.pop()
        sharing.decide()
        decided.append(sharing)
        pending += sharing.nested()
    for sharing in decided:
        sharing.rewrite()


def may_overwrite(
    program: BufferProgram, op: Instruction, old: Sequence[Instruction], new: Instruction
) -> bool:
    """Whether `op` may write `new` over memory that it reads as `old`, and nothing reads later.

    This is the one place that decides on working in place. `old` has every name that the op has for
    that memory.
    """
    whole = (new.array.bytes, new.array.element.bytes)
    if any((each.array.bytes, each.array.element.bytes) != whole for each in old):
        return False
    if op.opcode == "copy-ref":
        return True
    if op.opcode == "conditional":
        given = passed(op)
        offered = [given[k] for k, j in program.offers[op] if given[j] is new]
        return len(old) == 1 == given.count(old[0]) and old[0] in offered
    sources = {
        target: source for each in program.entry_copies[op] for target, source in moves_of(each)
    }
    if op.opcode == "while":
        return list(old) == [sources.get(new)] and old[0] not in passed(op)
    if new in sources and sources[new] not in old:
        return False  # The copy into `new` comes first, and would destroy `old`.
    kernel = program.kernel_of(op)
    count = len(kernel.computation.parameters)
    output = op.operands.index(new, count) - count
    readers = [k for k, operand in enumerate(op.operands[:count]) if operand in old]
    return all(kernel.may_overwrite(k, output) for k in readers)


class _Span(NamedTuple):
    start: int
    end: int
    serial: int
    reference: Instruction  # A name for all of the cell.


@dataclass(eq=False)
class _Group:
    """Cells that are one piece of memory."""

    members: list[Instruction]
    spans: list[_Span] = field(default_factory=list)
    outer: Instruction | None = None  # Its name here, if the memory is the caller's.


class _Sharing:
    """`handed_over` pairs each input that may be overwritten with the exit target that it is."""

    def __init__(
        self,
        program: BufferProgram,
        database: AliasDb,
        computation: Computation,
        handed_over: Sequence[tuple[Instruction, Instruction]],
    ) -> None:
        self.program, self.database, self.computation = program, database, computation
        self.handed_over = handed_over
        self.exit = program.exit_copies.get(computation)
        self.exit_moves = moves_of(self.exit) if self.exit else []
        self.groups: dict[Cell, _Group] = {}
        self.names: dict[tuple[int, Cell], list[Instruction]] = defaultdict(list)
        self.taken_from: dict[Instruction, str] = {}
        self._locations: dict[Instruction, frozenset[Cell]] = {}

    def locations(self, reference: Instruction) -> frozenset[Cell]:
        if reference not in self._locations:
            self._locations[reference] = self.database.locations(reference)
        return self._locations[reference]

    def cell_of(self, reference: Instruction) -> Cell | None:
        """The cell that the reference certainly names all of."""
        cell, *others = self.locations(reference)
        if cell.path:  # One of the results of an external op.
            return None
        is_whole = cell.origin and cell.origin.array.bytes == reference.array.bytes
        return cell if not others and cell.kind != "wildcard" and is_whole else None

    def group_of(self, reference: Instruction) -> _Group | None:
        cell = self.cell_of(reference)
        return self.groups.get(cell) if cell else None

    def decide(self) -> None:
        self._hoist_readers()
        self._find_spans()
        ops = self.computation.instructions
        for op in ops:
            if op.opcode == "copy-ref" and op is not self.exit:
                self._merge(*op.operands)
            elif op.opcode == "conditional":
                for given, result in self.program.offers[op]:
                    self._merge(passed(op)[result], passed(op)[given])
        for target, source in self.exit_moves:
            self._merge(target, source)
        for op in ops:
            if op.opcode == "launch":
                self._reuse_inputs(op)

    def _reuse_inputs(self, launch: Instruction) -> None:
        count = len(launch.operands) - len(launch.attrs["writes"])
        large = [each for each in launch.operands[:count] if not is_small(each)]
        for output in launch.operands[count:] if large else ():
            if not is_small(output):
                any(self._merge(output, each) for each in large)

    def _hoist_readers(self) -> None:
        """Move a reader ahead of the op that would otherwise need a copy."""
        users: dict[Cell, list[Instruction]] = defaultdict(list)
        for op in self.computation.instructions:
            for reference in accessed(op) if op is not self.exit else ():
                if not is_small(reference) and (cell := self.cell_of(base_of(reference))):
                    users[cell].append(op)
        wishes = [
            (op, source)
            for op in self.computation.instructions
            for each in self.program.entry_copies.get(op, ())
            for _, source in moves_of(each)
        ]
        for target, source in self.exit_moves:
            if (cell := self.cell_of(source)) in users and source.opcode == "allocate":
                wishes.append((users[cell][0], target))
        for writer, old in wishes:
            cell, position = self.cell_of(old), self.database.position
            point = next(iter(self.program.entry_copies.get(writer, ())), writer)
            readers = users.get(cell, []) if cell else []
            if len(readers) <= tuning().hoisted_readers:
                late = [each for each in readers if position(each) > position(writer)]
                all(self.database.hoist_before(each, point) for each in late)

    def _steps(self) -> Iterator[tuple[int, Sequence[Instruction]]]:
        """Each op's position and references. A copy right before an op is a part of that op."""
        ops, absorbed = self.computation.instructions, set()
        for position in reversed(range(len(ops))):
            op = ops[position]
            if op in absorbed:
                continue
            references = (
                [source for _, source in self.exit_moves] if op is self.exit else accessed(op)
            )
            copies = set(self.program.entry_copies.get(op, ()))
            before = position - 1
            while copies and (ops[before] in copies or not accessed(ops[before])):
                if ops[before] in copies:
                    copies.remove(ops[before])
                    absorbed.add(ops[before])
                    references = [*references, *ops[before].operands]
                before -= 1
            yield position, references

    def _find_spans(self) -> None:
        first: dict[Cell, int] = {}
        last: dict[Cell, int] = {}
        for position, references in self._steps():
            for reference in dict.fromkeys(references):
                for cell in self.locations(reference):
                    first[cell] = position
                    last.setdefault(cell, position)
                    self.names[position, cell].append(reference)
        ops, root = self.computation.instructions, self.computation.root
        returned = self.database.locations(root) if root.opcode == "tuple" else frozenset()
        for op in ops:
            if op.opcode == "allocate" and op.attrs["literal"] is None:
                (cell,) = self.locations(op)
                if cell in first and cell not in returned and not self.database.escapes_scope(op):
                    span = _Span(first[cell], last[cell], len(self.groups), op)
                    self.groups[cell] = _Group([op], [span])
        if self.exit is None:
            return
        end, owners = ops.index(self.exit), {target: owned for owned, target in self.handed_over}
        for serial, (target, _) in enumerate(self.exit_moves):
            owned = owners.get(base_of(target))
            group = _Group([], [_Span(end, end + 1, serial, target)], owned or target)
            for reference in filter(None, (target, owned)):
                (cell,) = self.locations(reference)
                self.groups[cell] = group
            if owned and cell in last:
                group.spans.insert(0, _Span(-1, last[cell], serial, owned))

    def _merge(self, new: Instruction, old: Instruction) -> bool:
        first, second = self.group_of(new), self.group_of(old)
        if first is None or second is None or new.array.bytes != old.array.bytes:
            return False
        if first is second:
            return True
        if (first.outer and second.outer) or new.array.element.bytes != old.array.element.bytes:
            return False
        smaller, larger = sorted((first, second), key=lambda group: len(group.spans))
        for span in smaller.spans:
            at = bisect_left(larger.spans, span[:2], key=lambda each: each[:2])
            if any(self._clash(span, other) for other in larger.spans[max(at - 2, 0) : at + 2]):
                return False
        for span in smaller.spans:
            insort(larger.spans, span, key=lambda each: each[:3])
            (cell,) = self.locations(span.reference)
            self.groups[cell] = larger
        if smaller.outer:
            (cell,) = self.locations(smaller.outer)
            self.groups[cell] = larger
        larger.members += smaller.members
        larger.outer = larger.outer or smaller.outer
        self.taken_from[new] = old.name
        return True

    def _clash(self, one: _Span, other: _Span) -> bool:
        earlier, later = (one, other) if one[:2] < other[:2] else (other, one)
        if earlier.start == later.start or earlier.end != later.start:
            return earlier.end >= later.start
        op = self.computation.instructions[later.start]
        if op is self.exit:
            return False
        (cell,) = self.locations(earlier.reference)
        old = self.names[later.start, cell]
        is_certain = all(self.cell_of(each) is cell for each in old)
        return not (is_certain and may_overwrite(self.program, op, old, later.reference))

    def nested(self) -> Iterator[_Sharing]:
        for op in self.computation.instructions:
            for callee in op.called if op.opcode in CONTROL_FLOW else ():
                own, pairs = inputs(callee), []
                if op.opcode == "conditional":
                    groups = [self.group_of(each) for each in passed(op)]
                    offers = dict.fromkeys(self.program.offers[op])
                    pairs = [
                        (own[k], own[j]) for k, j in offers if groups[k] is groups[j] is not None
                    ]
                elif callee is op.attrs["body"]:
                    pairs = [(home, home) for home, _ in moves_of(self.program.exit_copies[callee])]
                yield _Sharing(self.program, self.database, callee, pairs)

    def rewrite(self) -> None:
        """Turn all cells of a group but one into views of that one."""
        ops = self.computation.instructions
        position = {op: k for k, op in enumerate(ops)}
        dropped = set()
        for op in ops:
            if op.opcode == "copy-ref":
                moves = [(self.group_of(target), target, source) for target, source in moves_of(op)]
                left = [
                    (group.outer if group and group.outer and op is self.exit else target, source)
                    for group, target, source in moves
                    if target.array.size and (group is None or group is not self.group_of(source))
                ]
                set_moves(op, left)
                if not left:
                    dropped.add(op)
        for group in dict.fromkeys(self.groups.values()):
            kept = group.outer or min(group.members, key=position.__getitem__)
            for member in group.members:
                if member is not kept:
                    make_a_view(member, kept)
        for reference, name in self.taken_from.items():
            reference.metadata = reference.metadata | {"in_place_of": name}
        self.computation.instructions = [op for op in ops if op not in dropped]
