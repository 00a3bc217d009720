"""Scalar expressions, shared so that equal ones are the same object."""

from __future__ import annotations

import math
from collections.abc import Container, Generator, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any, TypeVar

import numpy as np

from slicewise.hlo.types import PRED, S64, U64, ElementType
from slicewise.loops.affine import (
    Affine,
    Atom,
    Computed,
    Quotient,
    Variable,
    fixed,
    of,
)
from slicewise.passes.contraction import has_multiply_add


@dataclass(eq=False, slots=True)
class Expr:
    """An elementwise opcode with its attributes as `data`, or one of these:

    constant     `data` is a NumPy scalar.
    load         `data` is a buffer: a number or a tile. `index` is an offset in it, in elements.
    index        The value of `index`.
    choose       The first argument where `index >= 0`, else the second. Only that one is evaluated.
    argument     Number `data` of a comparator or reducer that a routine calls.
    """

    op: str
    element: ElementType
    args: tuple[Expr, ...]
    data: Any
    index: Affine | None
    serial: int  # Greater than that of anything it needs.
    used: frozenset[Hashable] | None = None  # See `uses`.

    @property
    def is_reassociated(self) -> bool:
        """Whether it adds a term to a total, or otherwise combines one, in any order."""
        return bool(self.args and self.index is None) and ("reassociate", True) in self.data

    def needs(self) -> Sequence[Expr]:
        if self.index is None or self.index.is_of_variables:
            return self.args
        return (*self.args, *computed_in(self.index))


def computed_in(index: Affine) -> list[Expr]:
    if index.is_of_variables:
        return []
    return [atom.value for atom in index.atoms() if isinstance(atom, Computed)]


def closure(roots: Iterable[Expr]) -> list[Expr]:
    """The expressions and all that they need, each after its needs."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        for needed in pending.pop().needs():
            if needed not in seen:
                seen.add(needed)
                pending.append(needed)
    return sorted(seen, key=lambda expr: expr.serial)


def always_evaluated(roots: Iterable[Expr], known: Container[Expr] = ()) -> set[Expr]:
    """The roots and what they need on every path, as far as it is not known."""
    found = {root for root in roots if root not in known}
    pending = list(found)
    while pending:
        expr = pending.pop()
        test = expr.index if expr.op == "choose" else None
        for each in expr.needs() if test is None else computed_in(test):
            if each not in found and each not in known:
                found.add(each)
                pending.append(each)
    return found


def uses(expr: Expr) -> frozenset[Hashable]:
    """The variables and the buffers that its value depends on."""
    if expr.used is not None:
        return expr.used
    pending = [expr]
    while expr.used is None:
        last = pending[-1]
        if unknown := [each for each in last.needs() if each.used is None]:
            pending += unknown
            continue
        own: list[Hashable] = [last.data] if last.op == "load" else []
        own += [a for a in last.index.atoms() if isinstance(a, Variable)] if last.index else []
        pending.pop().used = frozenset(own).union(*(each.used or () for each in last.needs()))
    return expr.used


def variables_of(index: Affine) -> frozenset[Hashable]:
    """What an index depends on, as `uses` gives it."""
    own = (atom for atom in index.atoms() if isinstance(atom, Variable))
    return frozenset(own).union(*map(uses, computed_in(index)))


def stride_of(index: Affine, variable: Variable) -> int | None:
    """How far the index moves with each step of the variable, if that is always the same."""
    is_steady = index.is_of_variables or variable not in variables_of(index.without(variable))
    return index.factor_of(variable) if is_steady else None


class Expressions:
    """Makes the expressions and the atoms of one kernel."""

    def __init__(self, speculate: bool = False) -> None:
        self.speculate = speculate  # Whether both sides of a choice are always safe to evaluate.
        self._known: dict[Hashable, Expr] = {}
        self._atoms: dict[Hashable, Atom] = {}
        self._serials: Iterator[int] = count()
        self.names: set[str] = set()  # Of tiles.

    def fresh(self, name: str) -> str:
        numbered = chain([name], (f"{name}{number}" for number in count(2)))
        found = next(each for each in numbered if each not in self.names)
        self.names.add(found)
        return found

    def mark(self) -> int:
        """A serial between those of all earlier and all later expressions."""
        return next(self._serials)

    def make(
        self,
        op: str,
        element: ElementType,
        args: tuple[Expr, ...] = (),
        data: Any = None,
        index: Affine | None = None,
    ) -> Expr:
        key = (op, element, args, data, index)
        found = self._known.get(key)
        if found is None:
            if op == "select" and args[0].op == "constant":
                return args[1 if args[0].data else 2]
            found = self._known[key] = Expr(op, element, args, data, index, next(self._serials))
        return found

    def op(self, opcode: str, element: ElementType, *args: Expr, **attrs: Any) -> Expr:
        return self.make(opcode, element, args, tuple(attrs.items()))

    def add_product(self, total: Expr, left: Expr, right: Expr, **attrs: Any) -> Expr:
        element = total.element
        if has_multiply_add(element):
            return self.op("multiply-add", element, left, right, total, **attrs)
        return self.op("add", element, total, self.op("multiply", element, left, right), **attrs)

    def constant(self, element: ElementType, value: Any) -> Expr:
        scalar = np.asarray(value, element.dtype)
        key = (element, scalar.tobytes())
        if key not in self._known:
            self._known[key] = Expr("constant", element, (), scalar, None, next(self._serials))
        return self._known[key]

    def load(self, element: ElementType, buffer: Hashable, offset: Affine) -> Expr:
        return self.make("load", element, (), buffer, offset)

    def integer(self, index: Affine) -> Expr:
        if index.terms:
            return self.make("index", S64, index=index)
        return self.constant(S64, index.offset)

    def compare(self, direction: str, left: Expr, right: Expr) -> Expr:
        return self.op("compare", PRED, left, right, direction=direction, total_order=False)

    def choose(self, test: Affine, then: Expr, otherwise: Expr) -> Expr:
        if then is otherwise:
            return then
        if self.speculate:
            holds = self.compare("GE", self.integer(test), self.constant(S64, 0))
            return self.op("select", then.element, holds, then, otherwise)
        return self.make("choose", then.element, (then, otherwise), index=test)

    def widened(self, value: Expr) -> Expr:
        """An index of any integer type as an s64, saturating."""
        if value.element is U64:
            value = self.op("minimum", U64, value, self.constant(U64, np.iinfo(np.int64).max))
        return value if value.element is S64 else self.op("convert", S64, value)

    def clamped(self, value: Expr, high: int) -> Affine:
        """The integer `value`, clamped to lie from 0 to `high`."""
        if value.op == "constant" or high == 0:
            return fixed(min(max(int(value.data), 0), high) if high else 0)
        at_least = self.op("maximum", S64, self.widened(value), self.constant(S64, 0))
        return self.computed(self.op("minimum", S64, at_least, self.constant(S64, high)), high)

    def computed(self, value: Expr, high: int) -> Affine:
        if (value, high) not in self._atoms:
            self._atoms[value, high] = Computed(next(self._serials), 0, high, value)
        return of(self._atoms[value, high])

    def variable(self, start: int, stop: int) -> Variable:
        return Variable(next(self._serials), start, stop - 1)

    def quotient(self, dividend: Affine, divisor: int) -> Affine:
        """Floor division. As much as the ranges allow is taken out of it."""
        whole = Affine(tuple((a, k // divisor) for a, k in dividend.terms if k % divisor == 0))
        rest = Affine(tuple((a, k) for a, k in dividend.terms if k % divisor), dividend.offset)
        least = rest.low // divisor
        whole, rest = whole.shifted(least), rest.shifted(-least * divisor)
        if rest.high < divisor:
            return whole
        for unit in sorted({math.gcd(k, divisor) for _, k in rest.terms} - {1}, reverse=True):
            small = Affine(tuple((a, k) for a, k in rest.terms if k % unit), rest.offset)
            if small.low // unit == small.high // unit:
                return whole.plus(self.quotient(self.quotient(rest, unit), divisor // unit))
        key = (rest, divisor)
        if key not in self._atoms:
            serial = next(self._serials)
            self._atoms[key] = Quotient(serial, 0, rest.high // divisor, rest, divisor)
        return whole.plus(of(self._atoms[key]))


Request = TypeVar("Request", bound=Hashable)
Steps = Generator[Request, Expr, Expr]


def resolve(request: Request, steps_of: Any, answers: dict[Request, Expr]) -> Expr:
    """Memoized recursion without the call stack, as chains of ops are longer than it is deep.

    `steps_of(request)` is a generator that yields the requests it needs and returns its answer.
    """
    if request in answers:
        return answers[request]
    stack = [(request, steps_of(request))]
    answer = None
    while stack:
        current, steps = stack[-1]
        try:
            needed = steps.send(answer)
        except StopIteration as finished:
            answer = answers[current] = finished.value
            stack.pop()
            continue
        answer = answers.get(needed)
        if answer is None:
            stack.append((needed, steps_of(needed)))
    return answers[request]
