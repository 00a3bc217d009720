"""The cost model: which values of the loop nests are stored, and which are computed where used.

Going backwards, each value learns every place where it would be evaluated: in which nest, at which
index, and how often. A value is stored when evaluating it that often costs more than memory does.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.ops import ELEMENTWISE, GENERATORS
from slicewise.hlo.types import TupleType
from slicewise.passes.costs import (
    VIEWS,
    KernelKind,
    arithmetic_cost,
    is_looped,
    is_unrolled,
    iteration_space,
    memory_cost,
    summed_length,
)
from slicewise.passes.flat import CONTROL_FLOW, passed, updated_operands
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning
from slicewise.passes.updates import reads_its_target_elsewhere, without_reshapes

_FREE = {*VIEWS, "dynamic-slice", "iota"}


class Place(NamedTuple):
    root: Instruction  # The stored op whose nest this is.
    at: int  # 0 is the nest's own index; equal numbers are equal indices.


class Load(NamedTuple):
    evaluations: float
    copies: int  # In the code, which unrolling multiplies.
    depth: int = 0  # The tests and divisions on the way to it.
    is_factor: bool = False  # Of a dot, which reads it in vectors.
    is_one_to_one: bool = True  # Each element is used for one element of the root, in any order.


@dataclass
class Storage:
    fused: set[Instruction] = field(default_factory=set)  # Computed inside the nests that use them.
    views: set[Instruction] = field(default_factory=set)  # Other names for an operand's memory.
    reasons: dict[Instruction, str] = field(default_factory=dict)  # Why a value is stored.


def plan_storage(
    computation: Computation,
    devices: Mapping[Instruction, KernelKind],
    refused: set[Instruction],
    target: Target,
) -> Storage:
    return _Planner(computation, devices, refused, target).plan()


class _Planner:
    def __init__(
        self,
        computation: Computation,
        devices: Mapping[Instruction, KernelKind],
        refused: set[Instruction],
        target: Target,
    ) -> None:
        self.ops, self.refused, self.target = computation.instructions, refused, target
        self.looped = {op for op, device in devices.items() if device is KernelKind.LOOPS}
        self.position = {op: position for position, op in enumerate(self.ops)}
        self.storage = Storage()
        self.places: dict[Instruction, dict[Place, Load]] = {op: {} for op in self.looped}
        self.needed: dict[Instruction, str] = {}
        self.nest_ops: Counter[Instruction] = Counter()
        self.before_update: dict[Instruction, Instruction] = {}
        self.with_a_dot: set[Instruction] = set()
        self.indices: dict[tuple[int, Instruction, int], int] = {}
        self.costs = self._recomputation_costs(computation) if self.looped else {}
        self.updater: dict[Instruction, Instruction] = {}
        for op in self.ops:
            targets = [op.operands[k] for k, _ in updated_operands(op)]
            for updated in passed(op) if op.opcode in CONTROL_FLOW else targets:
                self.updater[without_reshapes(updated)] = op

    def _recomputation_costs(self, computation: Computation) -> dict[Instruction, float]:
        users = computation.users()
        costs: dict[Instruction, float] = {}

        def cost_of(operand: Instruction) -> float:
            if operand not in costs:
                return 1 if operand.shape else 0
            return (
                costs[operand]
                if len(users[operand]) == 1 or costs[operand] <= tuning().cheap_cost
                else 1
            )

        for op in self.ops:
            if op in self.looped and op.opcode != "get-tuple-element" and not _is_root(op):
                repeats = summed_length(op) if op.opcode in ("reduce", "dot") else 1
                own = arithmetic_cost(op) + (op.opcode in ("pad", "concatenate", "gather"))
                if op.opcode != "dot" or is_unrolled(op):
                    costs[op] = own + repeats * sum(map(cost_of, set(op.operands)))
        return costs

    def plan(self) -> Storage:
        for op in reversed(self.ops):
            if op in self.looped and op.opcode != "get-tuple-element":
                self._decide(op)
            else:
                for operand in op.operands:
                    self.needed.setdefault(operand, f"{op.name} ({op.opcode}) takes it from memory")
        return self.storage

    def _decide(self, op: Instruction) -> None:
        places = self.places[op]
        objection = self._objection(op, places) if places else None
        reason = objection or self.needed.get(op)
        if objection or (reason and op.opcode not in _FREE):
            places = {}
        if places:
            self.storage.fused.add(op)
            for place, load in places.items():
                self.nest_ops[place.root] += load.copies * _weight(op)
                if is_looped(op, "dot"):
                    self.with_a_dot.add(place.root)
        if reason:
            self.storage.reasons[op] = reason
            if op.opcode == "constant":
                return
            if self._is_view(op):
                self.storage.views.add(op)
                self.needed.setdefault(op.operands[0], f"{op.name} is a view of it")
            else:
                places = places | {Place(op, 0): Load(math.prod(iteration_space(op)), 1)}
        self._pass_on(op, places)

    def _objection(self, op: Instruction, places: dict[Place, Load]) -> str | None:
        """Why the op cannot be, or should not be, computed in these places."""
        if op in self.refused:
            return "a policy or the filter refused it"
        if _is_root(op):
            return f"a {op.opcode} is complete only when its loop has ended"
        if op.opcode in ("broadcast", "iota"):
            return None
        if op in self.before_update:
            return f"it reads elements that {self.before_update[op].name} overwrites"
        if op.opcode == "concatenate" and len(op.operands) >= tuning().joined_parts:
            return "it has as many parts as one loop can take"
        if op.attrs.get("is_stored"):
            return "it is a copy in the order that a dot reads it"
        if op.opcode == "constant":
            return "it is a table of constants"
        if is_looped(op, "dot"):
            ((root, _), load), *others = places.items()
            if others or not load.is_one_to_one or root in self.with_a_dot:
                return "a dot fuses only with one chain of elementwise ops and transposes after it"
            return None
        copies: Counter[Instruction] = Counter()
        for place, load in places.items():
            copies[place.root] += load.copies
        for root, count in copies.items():
            if count > tuning().copies_in_a_nest or self.nest_ops[root] > tuning().nest_ops:
                return f"the loop of {root.name} is large enough"
        for place, load in places.items():
            if load.depth and load.depth + _nested_steps(op) > tuning().nested_steps:
                return f"the indices in the loop of {place.root.name} are involved enough"
        if _mixes_layouts(op) and any(
            is_looped(place.root, "reduce") or x.is_factor for place, x in places.items()
        ):
            return "its operands lie in different orders, and a sum would read one in strides"
        if late := self._late_read(op, places):
            return f"it has to read its operand before {late.name} updates that in place"
        uses = sum(load.evaluations for load in places.values()) / max(op.array.size, 1)
        memory = memory_cost(op.array.bytes, self.target)
        if op.opcode not in _FREE and any(load.is_factor for load in places.values()):
            if uses > tuning().fused_factor_uses:
                return "a dot reads each of its elements many times"
            if op.opcode not in ELEMENTWISE:
                return "a dot reads it in vectors"
        if op.opcode not in _FREE and (uses - 1) * self.costs[op] > memory * 3 + min(uses, 4):
            return f"computing it {uses:.3g} times over costs more than storing it"
        return None

    def _late_read(self, op: Instruction, places: dict[Place, Load]) -> Instruction | None:
        source = without_reshapes(op.operands[0])
        updater = self.updater.get(source)
        if updater is None or 2 * op.array.size > source.array.size:
            return None
        is_late = any(self.position[place.root] > self.position[updater] for place in places)
        return updater if is_late else None

    def _is_view(self, op: Instruction) -> bool:
        if op.opcode not in ("reshape", "slice") or op.operands[0].opcode in ("broadcast", "iota"):
            return False
        source = op.operands[0]
        if op.opcode == "reshape":
            return True
        # A view keeps all of its base alive, and would stand in the way of an update of it.
        pays = source.opcode in ("parameter", "constant") or 2 * op.array.size >= source.array.size
        in_the_way = op in self.updater or without_reshapes(source) in self.updater
        return pays and not in_the_way and _is_contiguous(op)

    def _pass_on(self, op: Instruction, places: dict[Place, Load]) -> None:
        targets = len(updated_operands(op))
        is_hazard = targets and reads_its_target_elsewhere(op, self.looped.__contains__)
        for position, operand in enumerate(op.operands):
            if position < targets:
                self.needed.setdefault(operand, f"{op.name} updates it in place")
            elif op in self.refused and operand.opcode != "constant":
                self.needed.setdefault(operand, f"a policy or the filter refused {op.name}")
            elif operand in self.looped and is_hazard and operand.opcode != "broadcast":
                self.before_update[operand] = op
                self._use(op, position, places)
            elif operand in self.looped:
                self._use(op, position, places)

    def _use(self, op: Instruction, position: int, places: dict[Place, Load]) -> None:
        operand, share, copies = op.operands[position], 1.0, 1
        same_index = op.opcode in ELEMENTWISE or (_is_root(op) and op.opcode != "scatter")
        if op.opcode in ("reduce", "dot") and is_unrolled(op):
            share = copies = summed_length(op)
            same_index = False
        elif op.opcode == "dot":
            reuse = op.array.size * summed_length(op) // operand.array.size
            share = -(-reuse // tuning().tile_columns) * operand.array.size / op.array.size
        elif op.opcode in ("pad", "concatenate"):
            share = min(operand.array.size / op.array.size, 1)
        known, steps = self.places[operand], _nested_steps(op)
        for (root, index), load in places.items():
            if not same_index:
                index = self.indices.setdefault((index, op, position), len(self.indices) + 1)
            depth = load.depth + steps
            is_factor = load.is_factor or is_looped(op, "dot")
            evaluations = load.evaluations * share
            is_one_to_one = load.is_one_to_one and _is_one_to_one(op)
            known[Place(root, index)] = Load(
                evaluations, load.copies * copies, depth, is_factor, is_one_to_one
            )


def _is_root(op: Instruction) -> bool:
    if op.opcode == "reduce":
        return isinstance(op.type, TupleType) or not is_unrolled(op)
    return op.opcode in ("scatter", "dynamic-update-slice")


def _is_one_to_one(op: Instruction) -> bool:
    """Also with no division in the index."""
    if op.opcode == "reshape":
        return set(op.operands[0].array.strides) <= {*op.array.strides, op.array.size}
    return op.opcode in ELEMENTWISE or op.opcode == "transpose"


def _mixes_layouts(op: Instruction) -> bool:
    if op.opcode not in ELEMENTWISE or op.array.size < tuning().transposed_from:
        return False
    return len({_is_turned(each) for each in op.operands if each.opcode not in GENERATORS}) > 1


def _is_turned(op: Instruction) -> bool:
    """Whether it is a transpose that changes the last axis."""
    while op.opcode == "reshape":
        op = op.operands[0]
    if op.opcode != "transpose":
        return False
    axes = [axis for axis in op.attrs["dimensions"] if op.operands[0].shape[axis] > 1]
    return bool(axes) and axes[-1] != max(axes)


def _weight(op: Instruction) -> int:
    return tuning().choice_ops if op.opcode in ("pad", "concatenate") else 1


def _nested_steps(op: Instruction) -> int:
    """The most tests and divisions that lie between an element and that of an operand."""
    if op.opcode == "pad":
        return sum(amount > 0 for amounts in op.attrs["padding"] for amount in amounts)
    if op.opcode == "concatenate":
        return (len(op.operands) - 1).bit_length()
    if op.opcode == "reshape":
        before, after = ([n for n in each.shape if n != 1] for each in (op.operands[0], op))
        return tuning().division_steps if before != after else 0
    return 0


def _is_contiguous(op: Instruction) -> bool:
    whole = op.operands[0].shape
    first = next((axis for axis, size in enumerate(op.shape) if size > 1), len(whole))
    unit_steps = all(step == 1 for *_, step in op.attrs["slice"])
    return unit_steps and op.shape[first + 1 :] == whole[first + 1 :]
