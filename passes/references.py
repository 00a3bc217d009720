"""Takes out the reads and writes that a program does not need, and narrows whole-array ones.

Each rewrite rests on two facts. That two accesses touch the *same* memory is proved by tracing both
references back to one value; equal points-to sets would not do, as a cell can stand for many. That
nothing *else* touches it in between comes from the side-effect graph, where every conflicting op is
an ancestor or a descendant, and from the alias database, which tells which of those matter.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import cache
from heapq import heappop, heappush
from typing import NamedTuple

from slicewise.analysis import AliasDb, ResourceAliases, SideEffects
from slicewise.analysis.cells import variable_key
from slicewise.analysis.forwarding import Forwarding, Source
from slicewise.hlo.effects import has_effects
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.ops import make
from slicewise.hlo.types import ArrayType
from slicewise.passes.tuning import tuning

_ACCESSES = ("read-ref", "write-ref")


def forward_references(module: Module, parameters_may_overlap: bool) -> Module:
    """Simplify the reads and writes of a module with static shapes, in place."""
    for rewrite in (_narrow_accesses, _forward_reads, _remove_dead_writes):
        computations = [
            each
            for each in module.computations
            if any(op.opcode in _ACCESSES for op in each.instructions)
        ]
        if not computations:
            break
        memory = _Memory(module, parameters_may_overlap)
        # Nothing changes until all is decided, so the analyses stay true while they are asked.
        edits = [rewrite(_Accesses(memory, each)) for each in computations]
        for computation, edit in zip(computations, edits, strict=True):
            edit.apply(computation)
            _remove_unused(computation)
    return module


class _Memory:
    """The analyses of the module as it stands."""

    def __init__(self, module: Module, parameters_may_overlap: bool) -> None:
        effects = SideEffects(module, ResourceAliases(module, parameters_may_overlap))
        self.entry = module.entry
        self.database = AliasDb(module, parameters_may_overlap)
        self.forwarding = Forwarding()
        self.predecessors = cache(effects.predecessors)
        self.successors = cache(effects.successors)
        self.ever_read = frozenset().union(*set(map(self.database.reads, self.entry.instructions)))


class _Extent(NamedTuple):
    """A run of the elements of one particular cell."""

    base: Source | tuple[str, str, str]
    start: int
    stop: int

    def covers(self, other: _Extent) -> bool:
        return self.base == other.base and self.start <= other.start and other.stop <= self.stop

    def misses(self, other: _Extent) -> bool:
        return self.base == other.base and (self.stop <= other.start or other.stop <= self.start)


class _Accesses:
    """Questions about the accesses of one computation."""

    def __init__(self, memory: _Memory, computation: Computation) -> None:
        self.memory = memory
        self.database = memory.database
        self.computation = computation
        self.position = memory.database.position
        self._views: dict[Instruction, _Extent] = {}
        for view in self.ops("view-ref"):
            whole = self.extent(view)
            start = whole.start + view.attrs["offset"]
            self._views[view] = _Extent(whole.base, start, start + view.array.size)

    def ops(self, opcode: str) -> list[Instruction]:
        return [op for op in self.computation.instructions if op.opcode == opcode]

    def extent(self, op: Instruction) -> _Extent:
        """What the op's first operand names."""
        reference = op.operands[0]
        source = self.memory.forwarding.source(reference)
        origin = source.instruction
        if origin in self._views:
            return self._views[origin]
        base = variable_key(origin) if origin.opcode == "variable" else source
        return _Extent(base, 0, reference.array.size)

    def last_writer(self, read: Instruction) -> Instruction | None:
        """An earlier op after which nothing changes what is read, or None if nothing ever does."""
        return self._nearest(read, self.database.writes_to_alias, forwards=False)

    def next_writer(self, read: Instruction) -> Instruction | None:
        """A later op before which nothing changes what was read, or None if nothing ever does."""
        return self._nearest(read, self.database.writes_to_alias, forwards=True)

    def next_reader_or_overwriter(self, write: Instruction) -> Instruction | None:
        def matters(op: Instruction, reference: Instruction) -> bool:
            return self.overwrites(op, write) or self.database.reads_alias(op, reference)

        return self._nearest(write, matters, forwards=True)

    def overwrites(self, later: Instruction, write: Instruction) -> bool:
        if later.opcode != "write-ref":
            return False
        if not _indices(later):
            return self.extent(later).covers(self.extent(write))
        return self.elements(later) == self.elements(write)

    def elements(self, access: Instruction) -> Hashable:
        """Accesses with equal answers touch the very same elements, in the same order."""
        if not _indices(access):
            return self.extent(access)
        block = access if access.opcode == "read-ref" else access.operands[1]
        return self.extent(access), access.operands[0].shape, block.shape, _indices(access)

    def _nearest(
        self,
        access: Instruction,
        matters: Callable[[Instruction, Instruction], bool],
        forwards: bool,
    ) -> Instruction | None:
        """The closest op that matters to the access, or the one at which the search gave up."""
        extent = self.extent(access)
        for op, exhausted in self._ordered_with(access, forwards):
            elsewhere = op.opcode in _ACCESSES and self.extent(op).misses(extent)
            if (not elsewhere and matters(op, access.operands[0])) or exhausted:
                return op
        return None

    def _ordered_with(self, op: Instruction, forwards: bool) -> Iterator[tuple[Instruction, bool]]:
        """The op's descendants or ancestors, nearest first, each with whether to stop there."""
        neighbours = self.memory.successors if forwards else self.memory.predecessors
        sign = 1 if forwards else -1
        pending: list[tuple[int, Instruction]] = []
        seen: set[Instruction] = set()
        for step in range(1, tuning().forwarding_search + 1):
            # Within the budget only the nearest neighbours can come up.
            near = (
                neighbours(op)[: tuning().forwarding_search]
                if forwards
                else neighbours(op)[-tuning().forwarding_search :]
            )
            for each in near:
                if each not in seen:
                    seen.add(each)
                    heappush(pending, (sign * self.position(each), each))
            if not pending:
                return
            _, op = heappop(pending)
            yield op, step == tuning().forwarding_search


class _Edit:
    """Changes to a computation, to be made all at once."""

    def __init__(self) -> None:
        self.in_place_of: dict[Instruction, list[Instruction]] = {}
        self.values: dict[Instruction, Instruction] = {}

    def add_before(self, point: Instruction, op: Instruction) -> None:
        self.in_place_of.setdefault(point, [point]).insert(-1, op)

    def replace_write(self, write: Instruction, writes: list[Instruction]) -> None:
        # An empty tuple takes over, in case the write's result is used.
        self.values[write] = make("tuple", [], name=write.name)
        self.in_place_of[write] = [*writes, self.values[write]]

    def apply(self, computation: Computation) -> None:
        instructions = [
            new for old in computation.instructions for new in self.in_place_of.get(old, (old,))
        ]
        for op in instructions:
            op.operands = tuple(map(self.resolve, op.operands))
        computation.instructions[:] = instructions
        computation.root = self.resolve(computation.root)

    def resolve(self, value: Instruction) -> Instruction:
        return self.values.get(value, value)


def _indices(access: Instruction) -> tuple[Instruction, ...]:
    return access.operands[1 if access.opcode == "read-ref" else 2 :]


def _is_whole_read(op: Instruction) -> bool:
    return op.opcode == "read-ref" and not _indices(op)


def _like(
    op: Instruction, opcode: str, operands: list[Instruction], **attrs: object
) -> Instruction:
    return make(opcode, operands, op.type, name=op.name, metadata=op.metadata, attrs=attrs)


def _narrow_accesses(block: _Accesses) -> _Edit:
    edit = _Edit()
    users = block.computation.users()
    users[block.computation.root].append(block.computation.root)
    for write in block.ops("write-ref"):
        if not _indices(write):
            _narrow_write(block, write, users, edit)
    for part in block.ops("dynamic-slice"):
        if _is_whole_read(part.operands[0]):
            _narrow_read(block, part, edit)
    return edit


def _narrow_write(
    block: _Accesses, write: Instruction, users: dict[Instruction, list[Instruction]], edit: _Edit
) -> None:
    """Writing back an updated copy of what is there is writing the updates."""
    reference, value = write.operands
    updates = []
    while value.opcode == "dynamic-update-slice" and len(users[value]) == 1:
        updates.append(value)
        value = value.operands[0]
    if not _is_whole_read(value) or block.extent(value) != block.extent(write):
        return
    writer = block.next_writer(value)
    if writer is not None and block.position(writer) >= block.position(write):
        narrow = [_like(write, "write-ref", [reference, *each.operands[1:]]) for each in updates]
        edit.replace_write(write, narrow[::-1])


def _narrow_read(block: _Accesses, part: Instruction, edit: _Edit) -> None:
    """A slice of a whole read can be read by itself, wherever the contents are the same."""
    read, *indices = part.operands
    writer = block.next_writer(read)
    if writer is None or block.position(part) < block.position(writer):
        point = part
    elif all(block.position(index) < block.position(read) for index in indices):
        point = read
    else:
        return
    edit.values[part] = _like(part, "read-ref", [read.operands[0], *indices])
    edit.add_before(point, edit.values[part])


def _forward_reads(block: _Accesses) -> _Edit:
    edit = _Edit()
    earlier_reads: dict[Hashable, Instruction] = {}
    for read in block.ops("read-ref"):
        writer = block.last_writer(read)
        value = _stored_value(block, read, writer, edit)
        if value is None:
            value = earlier_reads.setdefault((block.elements(read), writer), read)
        if value is not read:
            edit.values[read] = _reshaped(edit.resolve(value), read.shape, read, edit)
    return edit


def _stored_value(
    block: _Accesses, read: Instruction, writer: Instruction | None, edit: _Edit
) -> Instruction | None:
    """What the read yields, if that is known from the last write or from the cell's creation."""
    extent = block.extent(read)
    origin = extent.base.instruction if isinstance(extent.base, Source) else None
    is_new = origin is not None and origin.opcode == "new-ref"
    if origin and is_new and (writer is None or block.position(writer) < block.position(origin)):
        whole, stored = origin.operands[0], _Extent(extent.base, 0, origin.array.size)
    elif writer is not None and writer.opcode == "write-ref":
        if block.elements(writer) == block.elements(read):
            return writer.operands[1]
        if _indices(writer):
            return None
        whole, stored = writer.operands[1], block.extent(writer)
    else:
        return None
    if stored != extent:
        return None
    if not _indices(read):
        return whole
    whole = _reshaped(edit.resolve(whole), read.operands[0].shape, read, edit)
    part = _like(read, "dynamic-slice", [whole, *_indices(read)], dynamic_slice_sizes=read.shape)
    edit.add_before(read, part)
    return part


def _reshaped(
    value: Instruction, shape: tuple[int, ...], point: Instruction, edit: _Edit
) -> Instruction:
    if value.shape == shape:
        return value
    type_ = ArrayType(value.array.element, shape)
    reshape = make("reshape", [value], type_, name=point.name, metadata=point.metadata)
    edit.add_before(point, reshape)
    return reshape


def _remove_dead_writes(block: _Accesses) -> _Edit:
    edit = _Edit()
    for write in block.ops("write-ref"):
        if _is_dead(block, write):
            edit.replace_write(write, [])
    return edit


def _is_dead(block: _Accesses, write: Instruction) -> bool:
    reference = write.operands[0]
    is_local = not block.database.escapes_scope(reference)
    if is_local and block.database.locations(reference).isdisjoint(block.memory.ever_read):
        return True
    following = block.next_reader_or_overwriter(write)
    if following is None:  # Any other computation may be followed by a reader, or run again.
        return is_local and block.computation is block.memory.entry
    return block.overwrites(following, write)


def _remove_unused(computation: Computation) -> None:
    needed = {computation.root}
    kept = []
    for op in reversed(computation.instructions):
        if op in needed or not _is_droppable(op):
            needed.update(op.operands)
            kept.append(op)
    computation.instructions[:] = kept[::-1]


def _is_droppable(op: Instruction) -> bool:
    if op.opcode in ("read-ref", "new-ref"):
        return True
    if op.opcode == "get-tuple-element":  # A flat body unpacks all of its parameter, used or not.
        return op.operands[0].opcode != "parameter"
    return op.opcode != "parameter" and not has_effects(op)
