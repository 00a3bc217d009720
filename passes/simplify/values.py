"""A graph that folds, rewrites, shares and hoists each op as it is added."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from slicewise.hlo.effects import EFFECTFUL_OPCODES
from slicewise.hlo.interpreter import evaluate
from slicewise.hlo.ir import Instruction
from slicewise.hlo.ops import ASSOCIATIVE, ELEMENTWISE, GENERATORS, REARRANGING
from slicewise.hlo.types import ArrayType, Type
from slicewise.passes.forms import key_of_attribute
from slicewise.passes.graph import Graph, Scope, Values
from slicewise.passes.names import Names
from slicewise.passes.simplify import barriers, elementwise, indexing, shapes, sums
from slicewise.passes.simplify.literals import is_uniform, literal_of
from slicewise.passes.tuning import tuning

_RULES = barriers.RULES | elementwise.RULES | shapes.RULES | indexing.RULES | sums.RULES
_NEVER_FOLDED = GENERATORS | {"routine", "get-tuple-element", "view-ref"}


class SimplifyingGraph(Graph):
    def __init__(self, names: Names) -> None:
        super().__init__(names)
        self._known: dict[Hashable, Instruction] = {}

    def add(self, opcode: str, operands: Values, type_: Type, attrs: dict[str, Any]) -> Instruction:
        if opcode in EFFECTFUL_OPCODES:
            return super().add(opcode, operands, type_, attrs)
        key = _key(opcode, operands, type_, attrs)
        known = self._known.get(key)
        if known is None or not self.home[known].is_open:
            op = Instruction("", opcode, type_, tuple(operands), attrs)
            known = self._known[key] = self._rewritten(op) or self.append(
                self._outermost_place(op), opcode, operands, type_, attrs
            )
        return known

    def _rewritten(self, op: Instruction) -> Instruction | None:
        if isinstance(op.type, ArrayType):
            if op.opcode == "constant":
                literal = op.attrs["literal"]
                if literal.size > 1 and is_uniform(literal):
                    return self.broadcast(self.constant(literal.flat[:1].reshape(())), op.shape)
                return None
            if op.type.size == 0:
                return self.constant(np.zeros(op.shape, op.type.element.dtype))
            if op.opcode in ELEMENTWISE and (moved := elementwise.before_broadcast(self, op)):
                return moved
            if op.opcode not in _NEVER_FOLDED and (folded := self._folded(op)):
                return folded
        rule = _RULES.get(op.opcode)
        return rule(self, op) if rule else None

    def _folded(self, op: Instruction) -> Instruction | None:
        literals = []
        for operand in op.operands:
            if (literal := literal_of(operand)) is None:
                return None
            literals.append(literal)
        # Rearranging a large literal is cheap; anything else on one may not be.
        most = tuning().folded_elements
        is_large = op.array.size > most or any(each.size > 16 * most for each in literals)
        if is_large and (op.opcode not in REARRANGING or op.operands[0].opcode != "constant"):
            return None
        return self.constant(np.array(evaluate(op, literals), order="C"))

    def _outermost_place(self, op: Instruction) -> Scope:
        """Leave every loop that does not change the operands. Work never leaves an arm."""
        homes = {self.home[operand] for operand in op.operands}
        costs_nothing = op.opcode in GENERATORS or op.opcode == "get-tuple-element"
        scope = self.scope
        while scope.parent and scope not in homes and (scope.repeats or costs_nothing):
            scope = scope.parent
        return scope


def _key(opcode: str, operands: Values, type_: Type, attrs: dict[str, Any]) -> Hashable:
    if opcode == "constant":
        return type_, key_of_attribute(attrs["literal"])
    if opcode in ASSOCIATIVE:
        return opcode, frozenset(operands), attrs.get("device")
    return opcode, type_, *operands, *attrs, *map(key_of_attribute, attrs.values())
