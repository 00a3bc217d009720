"""Duplicates cheap producers, and orders a computation so that ops that belong together meet.

A cluster sits where its last member is, so the order decides what can merge. Ops in registers run
in phases, each as long as it can be. The ops of one loop nest stand right before its stored op.
Where it can, a reader of a value goes ahead of the op that updates the value in place.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from heapq import heappop, heappush

from slicewise.hlo.effects import has_effects
from slicewise.hlo.ir import Computation, Instruction
from slicewise.passes.costs import KernelKind, updates_memory
from slicewise.passes.flat import (
    CONTROL_FLOW,
    copy_of,
    inputs,
    outputs,
    passed,
    result_arrays,
    updated_operands,
)
from slicewise.passes.fusion.devices import reads_from_memory, register_demand
from slicewise.passes.fusion.storage import Storage
from slicewise.passes.names import Names
from slicewise.passes.tuning import tuning
from slicewise.passes.updates import without_reshapes

_MADE_FROM_NOTHING = ("constant", "iota", "broadcast")


@dataclass
class Arrangement:
    computation: Computation
    devices: dict[Instruction, KernelKind]
    groups: dict[Instruction, Hashable]  # Equal for ops that should share a kernel.
    epochs: dict[Instruction, int]  # How many ops before it may update memory in place.


@dataclass(eq=False)
class _Unit:
    """An op that is kept, with the producers that are repeated for it and its tuple's elements."""

    op: Instruction
    position: int
    repeated: list[Instruction]
    reads: list[Instruction]
    elements: list[Instruction]
    followers: list[_Unit] = field(default_factory=list)
    waits_for: int = 0
    would_follow: list[_Unit] = field(default_factory=list)
    would_wait_for: int = 0
    is_placed: bool = False


def with_own_fills(computation: Computation, names: Names) -> Computation:
    """Give each op that may consume a broadcast its own, as a fill is cheaper than a copy."""
    instructions: list[Instruction] = []
    new: dict[Instruction, Instruction] = {}
    for op in computation.instructions:
        operands = [new[operand] for operand in op.operands]
        consumed = range(len(operands)) if op.opcode == "tuple" else dict(updated_operands(op))
        for k in consumed:
            if (fill := operands[k]).opcode in ("broadcast", "iota"):
                operands[k] = copy_of(fill, fill.operands, names.fresh(fill.name))
                names.became(fill.name, operands[k].name)
                instructions.append(operands[k])
        new[op] = copy_of(op, operands)
        instructions.append(new[op])
    return Computation(computation.name, instructions, new[computation.root])


class Arranger:
    def __init__(
        self,
        computation: Computation,
        devices: Mapping[Instruction, KernelKind],
        storage: Storage,
        refused: set[Instruction],
    ) -> None:
        self.computation, self.storage, self.refused = computation, storage, refused
        self.devices = {
            op: device
            for op, device in devices.items()
            if op not in storage.views and op.opcode != "constant"
        }
        self.in_registers = {op for op, device in devices.items() if device is KernelKind.REGISTERS}
        self.position = {op: k for k, op in enumerate(computation.instructions)}
        self.new: dict[Instruction, Instruction] = {}
        self.copies: dict[tuple[Hashable, Instruction], Instruction] = {}
        self.result = Arrangement(Computation(computation.name, [], computation.root), {}, {}, {})
        self.epoch = 0

    def arrange(self) -> Arrangement:
        first = self.computation.parameters + inputs(self.computation)
        for op in dict.fromkeys(first):
            self._append(op, None, None)
        units = self._units()
        self._connect(units)
        for unit, group in self._in_order(units):
            self._place(unit, group)
        self.result.computation.root = self.new[self.computation.root]
        return self.result

    def _repeats(self, user: Instruction, position: int, device: KernelKind | None) -> bool:
        """Whether the user computes this operand for itself."""
        operand = user.operands[position]
        if operand.opcode != "constant" and (user in self.refused or operand in self.refused):
            return False
        if device is KernelKind.REGISTERS:
            is_cheap = operand.opcode in _MADE_FROM_NOTHING and operand in self.in_registers
            return is_cheap and not reads_from_memory(user, position)
        if device is KernelKind.LOOPS and position >= len(updated_operands(user)):
            if operand.opcode == "constant":
                return operand.array.size == 1
            return operand in self.storage.fused or operand.opcode in _MADE_FROM_NOTHING
        return operand.opcode == "tuple"

    def _units(self) -> list[_Unit]:
        units, wanted = [], {self.computation.root}
        elements: dict[Instruction, list[Instruction]] = defaultdict(list)
        for op in reversed(self.computation.instructions):
            if op in self.new or not (op in wanted or has_effects(op)):
                continue
            if op.opcode == "get-tuple-element":
                elements[op.operands[0]].insert(0, op)
                wanted.add(op.operands[0])
                continue
            device, pending = self.devices.get(op), [op]
            repeated: set[Instruction] = set()
            reads: dict[Instruction, None] = {}
            while pending:
                user = pending.pop()
                for position, operand in enumerate(user.operands):
                    if not self._repeats(user, position, device):
                        reads[operand] = None
                    elif operand not in repeated:
                        repeated.add(operand)
                        pending.append(operand)
            wanted.update(reads)
            in_order = sorted(repeated, key=self.position.__getitem__)
            units.append(_Unit(op, self.position[op], in_order, list(reads), elements[op]))
        return units[::-1]

    def _connect(self, units: list[_Unit]) -> None:
        maker = {value: unit for unit in units for value in (unit.op, *unit.elements)}
        readers: dict[Instruction, list[_Unit]] = defaultdict(list)
        last_effect = None
        for unit in units:
            needed = {maker[value]: None for value in unit.reads if value in maker}
            if has_effects(unit.op):
                needed |= {last_effect: None} if last_effect else {}
                last_effect = unit
            unit.waits_for = len(needed)
            for earlier in needed:
                earlier.followers.append(unit)
            for value in dict.fromkeys(map(without_reshapes, unit.reads)):
                readers[value].append(unit)
        for unit in units:
            for target in map(without_reshapes, _overwritten(unit.op)):
                if len(readers[target]) <= tuning().awaited_readers:
                    for reader in readers[target]:
                        if reader is not unit:
                            reader.would_follow.append(unit)
                            unit.would_wait_for += 1

    def _in_order(self, units: list[_Unit]) -> Iterator[tuple[_Unit, Hashable]]:
        at = {unit.position: unit for unit in units}
        registers: list[int] = []
        others: list[int] = []
        hesitant: list[int] = []  # Ready, but some reader of what they overwrite has not run.

        def offer(unit: _Unit) -> None:
            if unit.waits_for == 0 and not unit.is_placed:
                is_scalar = self.devices.get(unit.op) is KernelKind.REGISTERS
                queue = hesitant if unit.would_wait_for > 0 else registers if is_scalar else others
                heappush(queue, unit.position)

        def release(unit: _Unit) -> None:
            unit.is_placed = True
            for follower in unit.would_follow:
                follower.would_wait_for -= 1
                if follower.would_wait_for == 0:
                    offer(follower)
            for follower in unit.followers:
                follower.waits_for -= 1
                offer(follower)

        for unit in units:
            offer(unit)
        while registers or others or hesitant:
            if not registers and not others:
                unit = at[heappop(hesitant)]
                unit.would_wait_for = 0
                offer(unit)
            # Constants and views cost nothing, and must not end a phase.
            while others and at[others[0]].op.opcode in ("constant", "view-ref"):
                unit = at[heappop(others)]
                yield unit, None
                release(unit)
            made: set[Instruction] = set()
            phase, operations, postponed = object(), 0, []
            while (
                registers
                and operations < tuning().phase_operations
                and len(made) < tuning().phase_ops
            ):
                unit = at[heappop(registers)]
                op = unit.op
                if any(o in made and reads_from_memory(op, k) for k, o in enumerate(op.operands)):
                    postponed.append(unit.position)
                    continue
                made.update((op, *unit.elements))
                operations += register_demand(op)[1]
                yield unit, phase
                release(unit)
                if op in self.refused:
                    break
            for position in postponed:
                heappush(registers, position)
            while others:
                unit = at[heappop(others)]
                yield unit, unit
                release(unit)

    def _place(self, unit: _Unit, group: Hashable) -> None:
        op, device = unit.op, self.devices.get(unit.op)
        group = unit if op in self.refused else group
        for each in unit.repeated:
            if (group, each) not in self.copies:
                self.copies[group, each] = self._copy(each, device, group)
        for each in (op, *unit.elements):
            self._append(each, device, group)
        self.epoch += bool(_overwritten(op))

    def _append(self, op: Instruction, device: KernelKind | None, group: Hashable) -> None:
        self.new[op] = self._copy(op, device, group)

    def _copy(self, op: Instruction, device: KernelKind | None, group: Hashable) -> Instruction:
        operands = [
            self.copies[group, operand] if self._repeats(op, k, device) else self.new[operand]
            for k, operand in enumerate(op.operands)
        ]
        copy = copy_of(op, operands)
        self.result.computation.instructions.append(copy)
        if device is not None:
            self.result.devices[copy], self.result.groups[copy] = device, group
            self.result.epochs[copy] = self.epoch
        return copy


def _overwritten(op: Instruction) -> list[Instruction]:
    """The operands that the op would like to update in place."""
    if op.opcode not in CONTROL_FLOW:
        if op.opcode == "dynamic-update-slice" and not updates_memory(op):
            return []
        return [op.operands[position] for position, _ in updated_operands(op)]
    if op.opcode == "while":
        body = op.attrs["body"]
        slots = zip(passed(op), inputs(body), outputs(body), strict=True)
        changed = [value for value, before, after in slots if before is not after]
    else:
        changed = list(passed(op))
    results = set(result_arrays(op))
    return [v for v in changed if v.type in results and v.array.size > tuning().selected_elements]
