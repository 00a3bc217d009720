"""Emits scalar expressions, each once in the region where it is valid."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from slicewise.emitter.code import Buffer, Code
from slicewise.emitter.elementwise import emit_elementwise
from slicewise.emitter.elementwise.words import add_word_product
from slicewise.emitter.values import constant, index
from slicewise.loops.affine import Affine, Atom, Computed, Quotient
from slicewise.loops.expressions import Expr, always_evaluated
from slicewise.loops.tree import Storage


class Evaluator:
    def __init__(
        self, code: Code, buffers: Mapping[Storage, Buffer], math: Mapping[str, bool] | None = None
    ) -> None:
        self.code, self.buffers = code, buffers
        self.math = math or {}  # How math functions are to be called.
        self.known: dict[Any, ir.Value] = {}  # Expressions, atoms, and the terms of indices.

    @contextmanager
    def region(self) -> Iterator[None]:
        """What is emitted inside does not dominate what follows, so it is forgotten."""
        start = object()
        self.known[start] = None
        yield
        while self.known.popitem()[0] is not start:
            pass

    def value(self, expr: Expr) -> ir.Value:
        if expr not in self.known:
            self.evaluate([expr])
        return self.known[expr]

    def evaluate(self, roots: Iterable[Expr]) -> None:
        """Emit what is needed on every path first, so that no arm of a choice repeats it."""
        for expr in sorted(always_evaluated(roots, self.known), key=lambda each: each.serial):
            if expr not in self.known:
                self.known[expr] = self._emit(expr)

    def _emit(self, expr: Expr) -> ir.Value:
        if expr.op == "constant":
            return constant(expr.element, expr.data)
        if expr.index is None:
            return self.operation(expr, [self.value(arg) for arg in expr.args])
        if expr.op == "load":
            return self.code.read(self.starting_at(expr.data, expr.index))
        position = index(self.offset(expr.index))
        if expr.op == "index":
            return position
        holds = self.code.icmp_signed(">=", position, index(0))
        then, otherwise = expr.args
        return self.code.choose(holds, lambda: self._arm(then), lambda: self._arm(otherwise))[0]

    def _arm(self, expr: Expr) -> list[ir.Value]:
        with self.region():
            return [self.value(expr)]

    def operation(
        self, expr: Expr, operands: Sequence[ir.Value], in_order: bool = False
    ) -> ir.Value:
        attrs = dict(expr.data, **self.math)
        if expr.op == "word-product":
            return add_word_product(self.code, self.code.target, attrs["packs"], *operands)
        source, reassociate = expr.args[-1].element, expr.is_reassociated and not in_order
        return emit_elementwise(
            self.code, expr.op, operands, source, expr.element, attrs, reassociate
        )

    def offset(self, affine: Affine) -> int | ir.Value:
        if not affine.terms:
            return affine.offset
        if affine.terms not in self.known:
            terms = [(self._atom(atom), factor) for atom, factor in affine.terms]
            self.known[affine.terms] = self.code.linear(*terms)
        return self.code.linear(self.known[affine.terms], affine.offset)

    def starting_at(self, storage: Storage, affine: Affine) -> Buffer:
        """The buffer from an element on. That has to be accessed here, and so lies inside it.

        Elements that are a fixed distance from one that was accessed before start from that.
        """
        buffer = self.buffers[storage]
        size = buffer.type.element.bytes
        if not affine.terms:
            return buffer.viewed(buffer.type, affine.offset * size)
        key = buffer.base, buffer.offset, size, affine.terms
        if key not in self.known:
            self.known[key] = self.code.address(buffer, self.offset(affine)), affine.offset
            self.depends(key, affine)
        pointer, first = self.known[key]
        return Buffer(pointer, (affine.offset - first) * size, buffer.type, buffer.slices)

    def depends(self, key: Hashable, affine: Affine) -> None:
        """What is known by this key holds only as long as the index does."""

    def _atom(self, atom: Atom) -> ir.Value:
        if isinstance(atom, Computed):
            return self.value(atom.value)
        if isinstance(atom, Quotient) and atom not in self.known:
            self.known[atom] = self.code.udiv(
                index(self.offset(atom.dividend)), index(atom.divisor)
            )
        return self.known[atom]
