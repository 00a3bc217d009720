"""The rules of a loop program that the emitter relies on.

Whether a schedule may work in place is for the plan checker, and `checked=True` confirms every
address, in tiles too.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from slicewise.hlo.errors import CheckError
from slicewise.hlo.types import PRED, ArrayType, ElementType
from slicewise.loops.affine import Affine, Variable
from slicewise.loops.expressions import Expr, uses, variables_of
from slicewise.loops.kernels import LoopProgram
from slicewise.loops.rewrites import vector_obstacle, written_outside
from slicewise.loops.tree import (
    Body,
    Kind,
    Loop,
    Scratch,
    Storage,
    Store,
    Trips,
    band,
    loops_in,
    writes_in,
)


def verify_loops(program: LoopProgram) -> None:
    for op, kernel in program.items():
        try:
            if kernel.body:
                verify_body(kernel.body, kernel.arrays, len(kernel.computation.parameters))
        except CheckError as error:
            raise CheckError(f"{op.name}: {error}") from None


def verify_body(body: Body, arrays: Sequence[ArrayType], inputs: int) -> None:
    _Verifier(arrays, inputs).body(body, may_fork=True)


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise CheckError(otherwise)


class _Verifier:
    def __init__(self, arrays: Sequence[ArrayType], inputs: int) -> None:
        self.inputs = inputs
        self.buffers: dict[Hashable, tuple[ElementType, int]] = {
            number: (array.element, array.size) for number, array in enumerate(arrays)
        }
        self.loops: list[Loop] = []
        self.unset: set[Hashable] = set()
        self.conditions = 0

    def body(self, body: Body, may_fork: bool) -> None:
        for statement in body:
            if isinstance(statement, Store):
                self._store(statement)
            elif isinstance(statement, Loop):
                self._loop(statement, may_fork)
            elif isinstance(statement, Scratch):
                names = {getattr(each, "name", None) for each in self.buffers}
                _require(
                    names.isdisjoint(t.name for t in statement.tiles), "two tiles have one name"
                )
                self.buffers |= {tile: (tile.element, statement.size) for tile in statement.tiles}
                self.unset.update(statement.tiles)
                self.body(statement.body, may_fork)
                for tile in statement.tiles:
                    del self.buffers[tile]
            else:
                _require(statement.condition.element is PRED, "a condition is not a pred")
                self._values(statement.expressions)
                self.conditions += 1
                self.body(statement.body, False)
                self.conditions -= 1

    def _loop(self, loop: Loop, may_fork: bool) -> None:
        _require(
            all(each.variable is not loop.variable for each in self.loops), "a loop is in itself"
        )
        self._in_scope(variables_of(loop.start))
        if loop.kind is Kind.UNROLLED:
            _require(loop.positions is not None, "an unrolled loop has unknown trips")
        if loop.kind is Kind.VECTOR:
            obstacle = vector_obstacle(loop)
            _require(obstacle is None, f"a loop cannot be a vector, as {obstacle}")
        if loop.kind is Kind.PARALLEL:
            _require(may_fork, "a parallel loop is inside another statement's trips")
            _require(loop.trips is Trips.INDEPENDENT, "the tasks of a parallel loop depend")
            _require(replace(loop, kind=Kind.SERIAL).is_plain, "a parallel loop is a tile")
        if loop.trips is Trips.INDEPENDENT and loop.count > 1:
            self._trips_write_apart(loop)
        self.loops.append(loop)
        self.body(loop.body, loop.kind is Kind.PARALLEL and len(band(loop)) > 1)
        self.loops.pop()

    def _trips_write_apart(self, loop: Loop) -> None:
        """What an independent loop writes moves with it, or with a tile that it starts."""
        moving = {loop.variable}
        for inner in loops_in(loop.body):
            if not moving.isdisjoint(variables_of(inner.start)):
                moving.add(inner.variable)
        # A piece of one trip has its variable's value in its indices, and not the variable.
        if all(each.extent > 1 for each in moving):
            outside = written_outside(loop)
            for write in writes_in(loop.body):
                is_apart = write.buffer not in outside or moving & variables_of(write.offset)
                _require(is_apart, "the trips of an independent loop write one element")

    def _store(self, store: Store) -> None:
        self._values(store.expressions)
        for buffer, offset, value in store.writes:
            _require(not isinstance(buffer, int) or buffer >= self.inputs, "an input is written")
            self._in_scope({buffer, *variables_of(offset)})
            self._access(buffer, offset, value.element, is_certain=True)
        self.unset -= {each.buffer for each in store.writes}

    def _values(self, expressions: Sequence[Expr]) -> None:
        is_certain = not any(expr.op == "choose" for expr in expressions)
        for expr in expressions:
            self._in_scope(uses(expr))
            if expr.op == "load" and expr.index is not None:
                _require(expr.data not in self.unset, "a tile is read before it is written")
                self._access(expr.data, expr.index, expr.element, is_certain)

    def _in_scope(self, used: Collection[Hashable]) -> None:
        variables = {each.variable for each in self.loops}
        are_known = all(each in variables or each in self.buffers for each in used)
        _require(are_known, "a variable or a tile is used outside its statement")

    def _access(
        self, buffer: Storage, offset: Affine, element: ElementType, is_certain: bool
    ) -> None:
        held, size = self.buffers[buffer]
        _require(element is held, f"{element} goes to or from a buffer of {held}")
        # Ranges are exact only where no test, division or clipped tile narrows them.
        is_plain = all(isinstance(atom, Variable) for atom, _ in offset.terms)
        is_whole = all(
            not each.start.terms and each.size == each.variable.extent for each in self.loops
        )
        if is_certain and is_plain and is_whole and not self.conditions:
            _require(offset.low >= 0 and offset.high < size, "an access lies outside its buffer")
