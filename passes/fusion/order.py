"""Prepares a computation for clustering: duplicates producers, and picks an order for the ops.

The policies decide what merges. But a cluster sits where its last member is, and cannot move past a
user, so a good order gives them more to choose from. Small ops run together for as long as any is
ready. The producers that a loop nest computes for itself stand right before it. Where it can, a
reader of a value goes ahead of the op that updates the value in place.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from slicewise.hlo.effects import has_effects
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.ops import GENERATORS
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
from slicewise.passes.fusion.devices import reads_from_memory
from slicewise.passes.fusion.storage import Storage
from slicewise.passes.names import Names
from slicewise.passes.scheduling import list_schedule
from slicewise.passes.tuning import tuning
from slicewise.passes.updates import without_reshapes

_NO_CODE = ("constant", "view-ref")

Predecessors = Callable[[Instruction], Sequence[Instruction]]  # As the side effects require.


@dataclass
class Arrangement:
    """A copy of a computation in its new order, and what the policies ask about its ops."""

    computation: Computation
    kinds: dict[Instruction, KernelKind] = field(
        default_factory=dict
    )  # Of the ops that need a kernel.
    duplicates: set[Instruction] = field(default_factory=set)  # Each was made for a single op.
    literals: set[Instruction] = field(default_factory=set)  # Each kernel makes these for itself.
    # How many earlier ops may update memory in place, and how many do not run in registers.
    updates_before: dict[Instruction, int] = field(default_factory=dict)
    large_ops_before: dict[Instruction, int] = field(default_factory=dict)


@dataclass(eq=False)
class _Unit:
    """An op that is kept, with the producers that are repeated for it and its tuple's elements."""

    op: Instruction
    repeated: list[Instruction]
    reads: list[Instruction]
    elements: list[Instruction]


def give_own_fills(computation: Computation, names: Names) -> None:
    """Give each op that may overwrite a broadcast its own, as a fill is cheaper than a copy."""
    instructions: list[Instruction] = []
    for op in computation.instructions:
        operands = list(op.operands)
        consumed = range(len(operands)) if op.opcode == "tuple" else dict(updated_operands(op))
        for k in consumed:
            if (fill := operands[k]).opcode in ("broadcast", "iota"):
                operands[k] = copy_of(fill, fill.operands, names.fresh(fill.name))
                names.became(fill.name, operands[k].name)
                instructions.append(operands[k])
        op.operands = tuple(operands)
        instructions.append(op)
    computation.instructions = instructions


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
        self.repeated: dict[Instruction, Instruction] = {}  # The latest copy of each producer.
        self.literals: dict[Instruction, Instruction] = {}  # Shared until the next large op.
        self.result = Arrangement(Computation(computation.name, [], computation.root))
        self.updates = self.large_ops = 0

    def arrange(self, predecessors: Predecessors) -> Arrangement:
        for op in dict.fromkeys(self.computation.parameters + inputs(self.computation)):
            self.new[op] = self._copy(op, None)
        for unit in self._in_order(self._units(), predecessors):
            self._place(unit)
        self.result.computation.root = self.new[self.computation.root]
        return self.result

    def _repeats(self, user: Instruction, position: int, device: KernelKind | None) -> bool:
        """Whether the user computes this operand for itself."""
        operand = user.operands[position]
        if operand.opcode != "constant" and (user in self.refused or operand in self.refused):
            return False
        if device is KernelKind.REGISTERS:
            is_cheap = operand.opcode in GENERATORS and operand in self.in_registers
            return is_cheap and not reads_from_memory(user, position)
        if device is KernelKind.LOOPS and position >= len(updated_operands(user)):
            if operand.opcode == "constant":
                return operand.array.size == 1
            return operand in self.storage.fused or operand.opcode in GENERATORS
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
            units.append(_Unit(op, in_order, list(reads), elements[op]))
        return units[::-1]

    def _in_order(self, units: list[_Unit], predecessors: Predecessors) -> Iterator[_Unit]:
        """Ops in registers run in the even rounds, and all others in the odd ones."""
        maker = {value: unit for unit in units for value in (unit.op, *unit.elements)}
        needs = {
            unit: {maker[each] for each in (*unit.reads, *predecessors(unit.op)) if each in maker}
            for unit in units
        }
        rounds: dict[_Unit | None, int] = {}
        now = 0

        def round_of(unit: _Unit) -> int:
            op = unit.op
            if op.opcode in _NO_CODE:
                rounds[unit] = now
            elif op not in self.in_registers or op not in self.devices:
                rounds[unit] = now | 1
            else:
                rounds[unit] = now + now % 2
                # It cannot share a kernel with the maker of what it reads from memory.
                if any(rounds.get(maker.get(each)) == now for each in addressed_operands(op)):
                    rounds[unit] = now + 2 - now % 2
            return rounds[unit]

        for unit in list_schedule(needs, round_of, _readers_of_overwritten(units)):
            now = rounds[unit]
            yield unit

    def _place(self, unit: _Unit) -> None:
        op, kind = unit.op, self.devices.get(unit.op)
        if kind is not KernelKind.REGISTERS and op.opcode not in _NO_CODE:
            self.large_ops += 1
            self.literals = {}
        for each in unit.repeated:
            self.repeated[each] = self._duplicate(each, kind)
        for each in (op, *unit.elements):
            self.new[each] = self._copy(each, kind)
        self.updates += bool(_overwritten(op))

    def _duplicate(self, op: Instruction, kind: KernelKind | None) -> Instruction:
        if op.opcode in GENERATORS and all(
            self._repeats(op, k, kind) and operand in self.literals
            for k, operand in enumerate(op.operands)
        ):
            if op not in self.literals:
                self.literals[op] = copy_of(op, [self.literals[each] for each in op.operands])
                self.result.computation.instructions.append(self.literals[op])
                self.result.literals.add(self.literals[op])
            return self.literals[op]
        copy = self._copy(op, kind)
        self.result.duplicates.add(copy)
        return copy

    def _copy(self, op: Instruction, kind: KernelKind | None) -> Instruction:
        operands = [
            (self.repeated if self._repeats(op, k, kind) else self.new)[operand]
            for k, operand in enumerate(op.operands)
        ]
        copy, result = copy_of(op, operands), self.result
        result.computation.instructions.append(copy)
        if kind is not None:
            result.kinds[copy] = kind
            result.updates_before[copy], result.large_ops_before[copy] = (
                self.updates,
                self.large_ops,
            )
        return copy


def addressed_operands(op: Instruction) -> list[Instruction]:
    """The operands that an op in registers needs in memory."""
    return [operand for k, operand in enumerate(op.operands) if reads_from_memory(op, k)]


def _readers_of_overwritten(units: list[_Unit]) -> dict[_Unit, set[_Unit]]:
    """For each op that would update values in place, the other ops that read them."""
    readers: dict[Instruction, set[_Unit]] = defaultdict(set)
    for unit in units:
        for value in unit.reads:
            readers[without_reshapes(value)].add(unit)
    found: dict[_Unit, set[_Unit]] = defaultdict(set)
    for unit in units:
        for target in map(without_reshapes, _overwritten(unit.op)):
            if len(readers[target]) <= tuning().awaited_readers:
                found[unit] |= readers[target] - {unit}
    return found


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
