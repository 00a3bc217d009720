"""Emits straight-line code for all lanes of a tile. LLVM cuts its vectors into the machine's."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from llvmlite import ir

from slicewise.emitter.code import Buffer, Code
from slicewise.emitter.evaluate import Evaluator
from slicewise.emitter.math.terms import Term, any_lane
from slicewise.emitter.values import INDEX, index, lanes_of
from slicewise.loops.affine import Affine, Atom, Computed, Quotient, Variable, of
from slicewise.loops.expressions import Expr, closure, computed_in
from slicewise.loops.scalars import StraightLine
from slicewise.passes.costs import MATH_COST, OPCODE_COSTS
from slicewise.passes.tuning import tuning


def emit_across_lanes(code: Code, line: StraightLine, buffers: Sequence[Buffer]) -> None:
    assert line.lane is not None
    roots = [e for patch in line.patches for e in (*patch.values.flat, *computed_in(patch.start))]
    live = closure(roots)
    calls = sum(OPCODE_COSTS.get(expr.op, 0) >= MATH_COST for expr in live)
    emitter = _Emitter(code, buffers, line.lane, calls > tuning().inlined_math)
    for expr in live:
        emitter.value(expr)
    for patch in line.patches:
        stride = patch.start.factor_of(line.lane)
        first = patch.start.plus(of(line.lane), -stride)
        for offset, expr in zip(patch.offsets.ravel().tolist(), patch.values.flat, strict=True):
            value = emitter.vector(emitter.value(expr)) if stride else emitter.value(expr)
            code.write(buffers[patch.buffer], emitter.offset(first.shifted(offset)), value)


class _Emitter(Evaluator):
    """A value or an index that is the same in all lanes stays a scalar."""

    def __init__(
        self, code: Code, buffers: Sequence[Buffer], lane: Variable, outline: bool
    ) -> None:
        super().__init__(code, dict(enumerate(buffers)), {"outline": outline, "in_loop": False})
        self.lane, self.width = lane, lane.extent
        self.known[lane] = ir.Constant(ir.VectorType(INDEX, self.width), list(range(self.width)))
        self._broadcasts: dict[ir.Value, ir.Value] = {}

    def vector(self, value: ir.Value) -> ir.Value:
        if lanes_of(value) > 1:
            return value
        if value not in self._broadcasts:
            self._broadcasts[value] = self.code.broadcast(value, self.width)
        return self._broadcasts[value]

    def operation(
        self, expr: Expr, operands: Sequence[ir.Value], in_order: bool = False
    ) -> ir.Value:
        if expr.op == "any":
            return any_lane(Term(self.code, operands[0])).value
        if any(lanes_of(each) > 1 for each in operands):
            operands = [self.vector(each) for each in operands]
        return super().operation(expr, operands)

    def _emit(self, expr: Expr) -> ir.Value:
        if expr.index is None or not self._varies(expr.index):
            return super()._emit(expr)
        if expr.op == "index":
            return self._positions(expr.index)
        code, buffer, first = self.code, self.buffers[expr.data], expr.index.plus(of(self.lane), -1)
        if not self._varies(first):
            return code.read(buffer, self.offset(first), self.width)
        return code.gather(buffer, self._positions(expr.index))

    def _varies(self, offset: Affine) -> bool:
        return any(
            atom is self.lane
            or (isinstance(atom, Computed) and lanes_of(self.value(atom.value)) > 1)
            for atom in offset.atoms()
        )

    def _positions(self, offset: Affine) -> ir.Value:
        terms = (self.code.mul(self._each(atom), self._number(k)) for atom, k in offset.terms)
        return reduce(self.code.add, terms, self._number(offset.offset))

    def _each(self, atom: Atom) -> ir.Value:
        if isinstance(atom, Quotient):
            return self.code.udiv(self._positions(atom.dividend), self._number(atom.divisor))
        return self.vector(self._atom(atom))

    def _number(self, value: int) -> ir.Value:
        return self.code.broadcast(index(value), self.width)
