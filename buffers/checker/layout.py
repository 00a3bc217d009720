"""The blocks of memory that a plan works in, for one way in which a caller may pass references."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from slicewise.buffers.checker.contents import Bytes
from slicewise.buffers.checker.meaning import Literal, Result
from slicewise.hlo.ir import Instruction

if TYPE_CHECKING:
    from slicewise.buffers.assignment import Assignment


@dataclass(frozen=True, eq=False)
class MemoryBlock:
    name: str
    size: int
    is_read_only: bool = False

    def __str__(self) -> str:
        return self.name


def spelled(place: Bytes) -> str:
    return f"{place.owner}[{place.start}:{place.end}]"


class Layout:
    def __init__(self, plan: Assignment, references_may_overlap: bool) -> None:
        self.arena = MemoryBlock("arena", plan.arena.size)
        self.parameters: list[MemoryBlock] = []  # In the order of the table.
        self.places: dict[Instruction, Bytes] = {}
        self.literals: dict[MemoryBlock, Bytes] = {}
        # The caller's references that may be the same memory, with the program's name for each.
        self.groups: dict[Hashable, list[tuple[MemoryBlock, Result]]] = defaultdict(list)
        blocks = {plan.arena: self.arena}
        for parameter, role in plan.program.roles.items():
            name = f"result {role.result}" if role.origin is None else role.origin.name
            block = MemoryBlock(name, parameter.array.bytes, role.kind == "argument")
            self.parameters.append(block)
            self.places[parameter] = Bytes(block, 0, block.size)
            blocks.setdefault(plan.places[parameter].allocation, block)
            if role.origin is not None and role.kind in ("reference", "variable"):
                key = "any" if references_may_overlap else _identity(role.origin)
                self.groups[key].append((block, Result(role.origin)))
        for cell, place in plan.places.items():
            if cell.opcode != "allocate":
                continue
            literal, allocation = cell.attrs["literal"], place.allocation
            if allocation not in blocks:
                blocks[allocation] = MemoryBlock(
                    allocation.name, allocation.size, literal is not None
                )
            if literal is not None:
                self.literals[blocks[allocation]] = Bytes(Literal(id(literal)), 0, literal.nbytes)
            self.places[cell] = Bytes(blocks[allocation], place.offset, cell.array.bytes)

    @property
    def has_overlap(self) -> bool:
        return any(len(group) > 1 for group in self.groups.values())

    def overlaid(self, stagger: int | None) -> dict[Hashable, tuple[Hashable, int]]:
        """Lay each group's blocks, and their cells, over its first, `stagger` bytes apart."""
        return {
            member: (first, position * stagger)
            for group in self.groups.values()
            for position, members in enumerate(group)
            for member, first in zip(members, group[0], strict=True)
            if stagger is not None
        }


def _identity(reference: Instruction) -> Hashable:
    attrs = reference.attrs
    if reference.opcode == "variable":
        return attrs["name"], attrs["container"], attrs.get("device") or ""
    return reference if attrs["tag"] is None else attrs["tag"]
