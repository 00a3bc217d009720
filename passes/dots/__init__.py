"""Gives each large dot the form in which it runs fastest on the target.

sides     An operand's axes, and how they lie in memory.
words     Narrow numbers, packed for the processor's dot-product instructions.
library   A call of BLAS.
copies    An operand that is read many times, copied in the order of its use.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from slicewise.hlo.ir import Instruction, Module
from slicewise.hlo.types import Type
from slicewise.passes.costs import summed_length
from slicewise.passes.dots.copies import with_copies
from slicewise.passes.dots.library import library_dot
from slicewise.passes.dots.sides import sides_of
from slicewise.passes.dots.words import in_words
from slicewise.passes.graph import Graph, Values
from slicewise.passes.names import Names
from slicewise.passes.simplify.control_flow import Replay
from slicewise.passes.simplify.values import SimplifyingGraph
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning


def fit_dots(module: Module, names: Names, target: Target, use_blas: bool = True) -> Module:
    """No later pass may rebuild a dot, as one of packed words is no plain product."""
    if not any(op.opcode == "dot" and _is_large(op) for op in module.instructions()):
        return module
    return Replay(module, names, False, _Fitting(names, target, use_blas)).run()


def _is_large(dot: Instruction) -> bool:
    return dot.array.size * summed_length(dot) >= tuning().fitted_dot


class _Fitting(SimplifyingGraph):
    """Simplifies only the ops that it adds, so equal copies are shared, and leave loops."""

    def __init__(self, names: Names, target: Target, use_blas: bool) -> None:
        super().__init__(names)
        self.target, self.use_blas, self.depth = target, use_blas, 0
        self.copies: set[Instruction] = set()

    def add(self, opcode: str, operands: Values, type_: Type, attrs: dict[str, Any]) -> Instruction:
        if opcode == "dot" and _is_large(op := Instruction("", opcode, type_, (*operands,), attrs)):
            self.depth += 1
            fitted = self._fitted(op)
            self.depth -= 1
            if fitted is not None:
                return fitted
        is_new = self.depth and opcode != "dot"
        return (super().add if is_new else partial(Graph.add, self))(opcode, operands, type_, attrs)

    def _fitted(self, op: Instruction) -> Instruction | None:
        sides = sides_of(op)
        return (
            in_words(self, op, sides, self.target)
            or (library_dot(self, op, sides) if self.use_blas else None)
            or with_copies(self, op, sides, self.copies)
        )
