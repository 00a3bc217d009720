"""Whether a loop or a branch keeps the members along one axis of its state apart.

It is sound because the axis is followed to every place that it reaches: from a value to the op that
makes it and to all that use it, and through every slot of nested loops and branches. Each of those
ops has to have the axis in one of its ties, and no value may get two axes. By induction over the
trips, a member's part of each value with an axis then needs only that member's part of the state,
and values without one. Those in turn need no member, as no tie ends in an operand. So neither does
the choice of an arm, or the number of trips. Nothing inside may have an effect, whose order and
number of runs would change.

The one exception is a vote: whether something holds for any member. `stopping` says which of those
a tile may take among its own members alone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from slicewise.hlo.effects import EFFECTFUL_OPCODES
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.types import PRED, ArrayType, RefType
from slicewise.passes.ensembles.ties import Axis, View, view_of
from slicewise.passes.flat import CONTROL_FLOW, STRUCTURE, inputs, outputs, passed, simple_combiner
from slicewise.passes.simplify.literals import uniform_value

Value = tuple[Instruction, int]  # An op, and which of its results.


class Obstacle(Exception):
    """Why a loop is not run in tiles: an op, and what it does."""

    def __init__(self, op: Instruction, what: str) -> None:
        super().__init__(what)
        self.op = op


@dataclass
class Separation:
    """Where the members are in the ops that touch them."""

    members: int
    views: dict[Instruction, View] = field(default_factory=dict)
    votes: list[Instruction] = field(default_factory=list)


def value_of(op: Instruction) -> Value:
    return (op.operands[0], op.attrs["index"]) if op.opcode == "get-tuple-element" else (op, 0)


def given_to(op: Instruction) -> tuple[Instruction, ...]:
    """The values at an op's first ports. Its results come after them, and a selector has none."""
    return passed(op) if op.opcode in CONTROL_FLOW else op.operands


def is_filled(value: Instruction) -> bool:
    """One scalar, repeated. Each user may see the members along another axis of it."""
    return value.opcode == "broadcast" and not value.operands[0].shape


def is_any(op: Instruction) -> bool:
    """Whether it says if any element along some axes is true."""
    if op.opcode != "reduce" or not isinstance(op.type, ArrayType) or op.type.element is not PRED:
        return False
    initial = uniform_value(op.operands[1])
    is_or = simple_combiner(op.attrs["to_apply"]) in ("or", "maximum")
    return is_or and initial is not None and not initial


def inside(op: Instruction) -> Iterator[Instruction]:
    """The op, and all that it runs if it is a loop or a branch."""
    yield op
    for callee in op.called if op.opcode in CONTROL_FLOW else ():
        for each in callee.instructions:
            yield from inside(each)


def require_no_effects(outermost: Instruction) -> None:
    for op in inside(outermost):
        if op.opcode in EFFECTFUL_OPCODES:
            raise Obstacle(op, "has an effect, whose order tiles would change")
    for op in inside(outermost):
        if isinstance(op.type, RefType):
            raise Obstacle(op, "is a reference, which all members would share")


class Search:
    """Follows axes through one op, and through all that it runs."""

    def __init__(self, outermost: Instruction) -> None:
        require_no_effects(outermost)
        self.outermost = outermost
        # The ports that each value inside is at. An op's own computations meet it at its ports.
        self.ports: dict[Value, list[tuple[Instruction, int]]] = defaultdict(list)
        self.values: dict[tuple[Instruction, int], list[Value]] = defaultdict(list)
        self._link_callees(outermost)

    def separate(self, port: int, axis: Axis, members: int) -> Separation:
        """Starts at a port of the op. Raises an Obstacle if something mixes the members."""
        found, axes = Separation(members), {}
        pending = [(self.outermost, port, axis)]
        while pending:
            op, port, axis = pending.pop()
            known = found.views.setdefault(op, {})
            if known.get(port) == axis:
                continue
            if port in known or (known and op.opcode not in CONTROL_FLOW):
                raise Obstacle(op, "combines each member with the others")
            view = self._view(op, port, axis, found)
            known |= view
            for value, along in ((v, a) for each, a in view.items() for v in self.values[op, each]):
                if value not in axes:
                    axes[value] = along
                    pending += [(*place, along) for place in self.ports[value]]
                elif axes[value] != along:
                    raise Obstacle(op, "combines each member with the others")
        return found

    def _link(self, op: Instruction, port: int, value: Instruction) -> None:
        if not is_filled(value):
            self.ports[value_of(value)].append((op, port))
            self.values[op, port].append(value_of(value))

    def _link_callees(self, op: Instruction) -> None:
        for callee in op.called if op.opcode in CONTROL_FLOW else ():
            for port, value in enumerate(inputs(callee)):
                self._link(op, port, value)
            for k, value in enumerate(outputs(callee) if callee.root.opcode == "tuple" else ()):
                self._link(op, len(passed(op)) + k, value)
            self._link_ops(callee)

    def _link_ops(self, computation: Computation) -> None:
        for op in computation.instructions:
            if op.opcode in STRUCTURE:
                continue
            given = given_to(op)
            for port, value in enumerate(given):
                self._link(op, port, value)
            for k in range(len(getattr(op.type, "elements", [op.type]))):
                self.ports[op, k].append((op, len(given) + k))
                self.values[op, len(given) + k].append((op, k))
            self._link_callees(op)

    def _view(self, op: Instruction, port: int, axis: Axis, found: Separation) -> View:
        if op.opcode == "while":
            count = len(passed(op))
            return {port % count: axis, port % count + count: axis}
        if op.opcode == "conditional":
            return {port: axis}
        if (view := view_of(op, port, axis, found.members)) is not None:
            return view
        if op is not self.outermost and is_any(op) and axis.dimension in op.attrs["dimensions"]:
            found.votes.append(op)
            return {port: axis}
        raise Obstacle(op, _MIXING.get(op.opcode, "moves elements between members"))


_MIXING = {
    "reduce": "combines all members",
    "dot": "sums over the members",
    "scatter": "lets members write into one array",
    "routine": "is not known to keep the members apart",
}
