"""Replaces variables and expressions, and drops the choices that this decides."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace

from slicewise.loops.affine import Affine, Atom, Computed, Quotient, of, weighted_sum
from slicewise.loops.expressions import Expr, Expressions, Steps, computed_in, resolve
from slicewise.loops.tree import Body, Loop, Statement, Storage, Store, When, Write


class Substitution:
    """`moves` gives, for a buffer, the one that takes its place and what to add to each offset."""

    def __init__(
        self,
        build: Expressions,
        variables: Mapping[Atom, Affine] | None = None,
        exprs: Mapping[Expr, Expr] | None = None,
        moves: Mapping[Storage, tuple[Storage, Affine]] | None = None,
    ) -> None:
        self.build, self._moves = build, moves or {}
        self._atoms, self._exprs = dict(variables or {}), dict(exprs or {})
        self._sums: dict[Hashable, Affine] = {}

    def body(self, body: Body) -> Body:
        return tuple(map(self._statement, body))

    def _statement(self, statement: Statement) -> Statement:
        if isinstance(statement, Store):
            return Store(tuple(map(self.write, statement.writes)))
        body = self.body(statement.body)
        if isinstance(statement, Loop):
            return replace(statement, start=self.affine(statement.start), body=body)
        if isinstance(statement, When):
            return When(self.expr(statement.condition), body)
        return replace(statement, body=body)

    def write(self, write: Write) -> Write:
        return Write(*self.moved(write.buffer, self.affine(write.offset)), self.expr(write.value))

    def moved(self, buffer: Storage, offset: Affine) -> tuple[Storage, Affine]:
        if buffer not in self._moves:
            return buffer, offset
        other, shift = self._moves[buffer]
        return other, offset.plus(shift)

    def expr(self, expr: Expr) -> Expr:
        return resolve(expr, self._steps, self._exprs)

    def affine(self, index: Affine) -> Affine:
        if not index.terms:
            return index
        found = self._sums.get(index.terms)
        if found is None:
            parts = [self._atom(atom) for atom, _ in index.terms]
            found = self._sums[index.terms] = weighted_sum(parts, [k for _, k in index.terms])
        return found.shifted(index.offset)

    def _atom(self, atom: Atom) -> Affine:
        if atom not in self._atoms:
            if isinstance(atom, Quotient):
                self._atoms[atom] = self.build.quotient(self.affine(atom.dividend), atom.divisor)
            elif isinstance(atom, Computed):
                self._atoms[atom] = self.build.computed(self.expr(atom.value), atom.high)
            else:
                self._atoms[atom] = of(atom)
        return self._atoms[atom]

    def _steps(self, expr: Expr) -> Steps[Expr]:
        if expr.op == "constant":
            return expr
        index = None
        if expr.index is not None:
            # Asked for here, or a chain of gathers would recurse through `affine`.
            for value in computed_in(expr.index):  # noqa: UP028
                yield value
            index = self.affine(expr.index)
            if expr.op == "load":
                return self.build.load(expr.element, *self.moved(expr.data, index))
            if expr.op == "choose" and (index.low >= 0 or index.high < 0):
                return (yield expr.args[0 if index.low >= 0 else 1])
        args = []
        for arg in expr.args:
            args.append((yield arg))
        return self.build.make(expr.op, expr.element, tuple(args), expr.data, index)
