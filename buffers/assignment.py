"""Gives every cell a slice of an allocation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from slicewise.analysis.resources import ResourceAliases
from slicewise.buffers.lifetimes import Lifetimes, find_lifetimes
from slicewise.buffers.packing import lower_bound, pack
from slicewise.buffers.program import BufferProgram, base_of, is_small, moves_of
from slicewise.buffers.slices import Allocation, Slice
from slicewise.buffers.tasks import shared_loops
from slicewise.hlo.errors import ArgumentError
from slicewise.hlo.ir import Instruction
from slicewise.hlo.types import RefType
from slicewise.passes.names import leaf_name
from slicewise.passes.tuning import tuning

ALIGNMENT = 64
Buffer = tuple[int, int, int]  # From when to when it is live, and its size.


@dataclass(eq=False, repr=False)
class Assignment:
    """The memory plan: a program over references, and where each of its cells is."""

    program: BufferProgram
    aliases: ResourceAliases
    lifetimes: Lifetimes
    arena: Allocation
    places: dict[Instruction, Slice]  # For each parameter, and each allocate that is used.
    on_stack: list[Instruction]  # Small cells, which LLVM may keep in registers.
    arena_lower_bound: int
    # For each loop whose trips threads share, the part of the arena that each needs for itself.
    private: dict[Instruction, Slice] = field(default_factory=dict)
    # Whatever an external op may return a reference to, beyond the program's own cells.
    host_memory: Slice = field(
        default_factory=lambda: Slice(Allocation("host", 1 << 62), 0, 1 << 62)
    )

    def slices(self, reference: Instruction) -> tuple[Slice, ...]:
        """Every slice that an access through one of the program's references may touch."""
        cells = self.aliases.cells(reference)
        named = sorted(self.aliases.reachable_by_unknown() if cells is None else cells)
        found = [self.places[cell.origin] for cell in named if cell.origin in self.places]
        is_the_hosts = any(cell.origin and cell.origin.opcode == "launch" for cell in named)
        if cells is None or is_the_hosts:
            return (*dict.fromkeys(found), self.host_memory)
        base = base_of(reference)
        role = self.program.roles.get(base)
        is_placed = base.opcode == "allocate" or (role is not None and role.kind == "result")
        if found and is_placed and reference.array.bytes < base.array.bytes:
            start = found[0].offset + byte_offset(reference)
            return (Slice(found[0].allocation, start, reference.array.bytes),)
        return tuple(dict.fromkeys(found))

    def slices_of(self, name: str, index: Sequence[int] = ()) -> tuple[Slice, ...]:
        """Where an instruction's result, or a part of its tuple, may live.

        The answer is empty for a value that is never in memory, such as one inside a fused kernel.
        """
        if not isinstance(name, str) or not isinstance(index, Sequence):
            raise ArgumentError(
                f"expected a name and a tuple of positions, not {name!r} and {index!r}"
            )
        name = name.removeprefix("%")
        names, leaf = self.program.names, leaf_name(name, tuple(index))
        if not names.was_written(name):
            raise ArgumentError(f"the program has no instruction named {name!r}")
        if index and not names.has_successors(leaf):
            raise ArgumentError(f"{name} has no array at {tuple(index)}")
        references = [
            op for each in sorted(names.descendants(leaf)) for op in self._named.get(each, ())
        ]
        return tuple(dict.fromkeys(each for op in references for each in self.slices(op)))

    @cached_property
    def _named(self) -> dict[str, list[Instruction]]:
        named = defaultdict(list)
        for computation in self.program.structure():
            for op in computation.instructions:
                if isinstance(op.type, RefType):
                    named[op.name].append(op)
        return named

    @property
    def copies(self) -> list[Instruction]:
        """The copies of arrays that are too large to go through registers."""
        ops = (op for each in self.program.structure() for op in each.instructions)
        return [op for op in ops if op.opcode == "copy-ref" and not is_small(moves_of(op)[0][0])]

    def __str__(self) -> str:
        tenants = defaultdict(list)
        for references in self._named.values():
            for op in references:
                if op.opcode == "view-ref":
                    tenants[base_of(op)].append(op.name)
        rows = [("slice", "bytes", "live", "type", "values")]
        for cell, place in self.places.items():
            live = "{}..{}".format(*self.lifetimes.spans.get(cell, (0, 0)))
            values = ", ".join([cell.name, *tenants[cell]])
            rows.append((str(place), str(place.size), live, str(cell.array), values))
        widths = [max(len(row[column]) for row in rows) for column in range(4)]
        lines = ["  ".join([*map(str.ljust, row[:4], widths), row[4]]) for row in rows]
        stack = sum(cell.array.bytes for cell in self.on_stack)
        summary = (
            f"arena: {self.arena.size} bytes, stack: {stack} bytes, copies: {len(self.copies)}"
        )
        return "\n".join([*lines, summary])

    __repr__ = __str__


def byte_offset(reference: Instruction) -> int:
    """How far into its base a chain of views starts."""
    offset = 0
    while reference.opcode == "view-ref":
        offset += reference.attrs["offset"] * reference.array.element.bytes
        reference = reference.operands[0]
    return offset


def assign(program: BufferProgram, aliases: ResourceAliases) -> Assignment:
    lifetimes = find_lifetimes(program, aliases)
    places = _parameter_places(program)
    constants: dict[int, Slice] = {}
    on_stack, temporaries, stack_left = [], [], tuning().stack_bytes
    for cell in lifetimes.spans:
        if cell.opcode != "allocate":
            continue
        if (literal := cell.attrs["literal"]) is not None:
            places[cell] = constants.setdefault(id(literal), _whole(f"constant {cell.name}", cell))
        elif is_small(cell) and cell not in lifetimes.addressed and cell.array.bytes <= stack_left:
            places[cell] = _whole(f"stack {cell.name}", cell)
            on_stack.append(cell)
            stack_left -= cell.array.bytes
        else:
            temporaries.append(cell)

    def buffers_of(cells: Iterable[Instruction]) -> dict[Instruction, Buffer]:
        return {cell: (*lifetimes.spans[cell], cell.array.bytes) for cell in cells}

    # The cells of a shared loop are packed by themselves, and then placed as one block.
    stored = set(temporaries)
    blocks = {
        loop: _packed(buffers_of(cell for cell in cells if cell in stored))
        for loop, cells in shared_loops(program, aliases).items()
    }
    free = [cell for cell in temporaries if all(cell not in block for block, _ in blocks.values())]
    places |= _in_results(program, lifetimes, places, free)
    buffers = buffers_of(cell for cell in free if cell not in places)
    least = lower_bound(list((buffers_of(c for c in temporaries if c not in places)).values()))
    buffers |= {
        loop: (*lifetimes.ticks[loop], max(size, ALIGNMENT)) for loop, (_, size) in blocks.items()
    }
    offsets, size = _packed(buffers)
    arena = Allocation("arena", size)
    private = {loop: Slice(arena, offsets.pop(loop), buffers[loop][2]) for loop in blocks}
    for loop, (block, _) in blocks.items():
        offsets |= {cell: private[loop].offset + offset for cell, offset in block.items()}
    places |= {cell: Slice(arena, offset, cell.array.bytes) for cell, offset in offsets.items()}
    return Assignment(program, aliases, lifetimes, arena, places, on_stack, least, private)


def _packed(buffers: Mapping[Instruction, Buffer]) -> tuple[dict[Instruction, int], int]:
    """The offset of each, and the size of all."""
    offsets = dict(zip(buffers, pack(list(buffers.values())), strict=True))
    return offsets, max((offsets[key] + size for key, (*_, size) in buffers.items()), default=0)


def _whole(name: str, cell: Instruction) -> Slice:
    return Slice(Allocation(name, cell.array.bytes), 0, cell.array.bytes)


def _parameter_places(program: BufferProgram) -> dict[Instruction, Slice]:
    """Parameters that may overlap have one slice, as large as the largest."""
    by_tag = defaultdict(list)
    for parameter in program.roles:
        by_tag[parameter.attrs["tag"]].append(parameter)
    places: dict[Instruction, Slice] = {}
    for group in by_tag.values():
        role = program.roles[group[0]]
        name = f"result {role.result}" if role.kind == "result" else "|".join(p.name for p in group)
        places |= dict.fromkeys(group, _whole(name, max(group, key=lambda each: each.array.bytes)))
    return places


def _in_results(
    program: BufferProgram,
    lifetimes: Lifetimes,
    places: dict[Instruction, Slice],
    temporaries: list[Instruction],
) -> dict[Instruction, Slice]:
    """A result's memory is free for other values until its own first write."""

    def largest(cells: list[Instruction]) -> list[Instruction]:
        large = [cell for cell in cells if not is_small(cell)]
        return sorted(large, key=lambda cell: -cell.array.bytes)[: tuning().borrowers]

    results = [op for op, role in program.roles.items() if role.kind == "result"]
    guests: dict[Instruction, list[Instruction]] = {result: [] for result in largest(results)[::-1]}
    found: dict[Instruction, Slice] = {}
    for cell in largest(temporaries):
        start, end = lifetimes.spans[cell]
        for result, others in guests.items():
            if (
                end > lifetimes.spans[result][0]
                or cell.array.element.bytes > result.array.element.bytes
            ):
                continue
            spans = [(found[other].end, lifetimes.spans[other]) for other in others]
            taken = max(
                (top for top, (first, last) in spans if first < end and start < last), default=0
            )
            offset = -(-taken // ALIGNMENT) * ALIGNMENT
            if offset + cell.array.bytes <= result.array.bytes:
                found[cell] = Slice(places[result].allocation, offset, cell.array.bytes)
                others.append(cell)
                break
    return found
