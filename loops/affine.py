"""Integer index arithmetic: sums of multiples of atoms, each atom with a known range."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from slicewise.loops.expressions import Expr


@dataclass(eq=False, slots=True)
class Atom:
    serial: int  # Orders the terms of a sum, so that equal sums are equal tuples.
    low: int
    high: int  # Inclusive.

    @property
    def extent(self) -> int:
        return self.high - self.low + 1


@dataclass(eq=False, slots=True)
class Variable(Atom):
    """The counter of a loop."""


@dataclass(eq=False, slots=True)
class Quotient(Atom):
    dividend: Affine  # Never negative.
    divisor: int


@dataclass(eq=False, slots=True)
class Computed(Atom):
    """An index that comes from data, already clamped to its range."""

    value: Expr


class Affine(NamedTuple):
    terms: tuple[tuple[Atom, int], ...] = ()
    offset: int = 0

    @property
    def low(self) -> int:
        return self.offset + sum(k * (a.low if k > 0 else a.high) for a, k in self.terms)

    @property
    def high(self) -> int:
        return self.offset + sum(k * (a.high if k > 0 else a.low) for a, k in self.terms)

    def shifted(self, amount: int) -> Affine:
        return Affine(self.terms, self.offset + amount)

    def scaled(self, factor: int, then_add: int = 0) -> Affine:
        terms = tuple((atom, k * factor) for atom, k in self.terms) if factor else ()
        return Affine(terms, self.offset * factor + then_add)

    def plus(self, other: Affine, factor: int = 1) -> Affine:
        if not other.terms:
            return Affine(self.terms, self.offset + other.offset * factor)
        return weighted_sum([self, other], [1, factor])

    def without(self, unwanted: Atom) -> Affine:
        return Affine(tuple([term for term in self.terms if term[0] is not unwanted]), self.offset)

    @property
    def is_of_variables(self) -> bool:
        """Most are, and need no search for what is inside their atoms."""
        for atom, _ in self.terms:  # noqa: SIM110 (`all` takes three times as long)
            if type(atom) is not Variable:
                return False
        return True

    def factor_of(self, wanted: Atom) -> int:
        for atom, k in self.terms:
            if atom is wanted:
                return k
        return 0

    def atoms(self) -> Collection[Atom]:
        """Its atoms, and those inside its quotients, each once."""
        if self.is_of_variables:
            return dict(self.terms)
        found: dict[Atom, None] = {}
        pending = list(reversed(self.terms))
        while pending:
            atom, _ = pending.pop()
            if isinstance(atom, Quotient) and atom not in found:
                pending += reversed(atom.dividend.terms)
            found[atom] = None
        return found


Index = tuple[Affine, ...]
ZERO = Affine()


def fixed(value: int) -> Affine:
    return Affine((), value)


def of(atom: Atom) -> Affine:
    return fixed(atom.low) if atom.low == atom.high else Affine(((atom, 1),))


def weighted_sum(parts: Iterable[Affine], weights: Sequence[int]) -> Affine:
    factors: dict[Atom, int] = {}
    offset = 0
    for part, weight in zip(parts, weights, strict=True):
        offset += part.offset * weight
        for atom, k in part.terms:
            factors[atom] = factors.get(atom, 0) + k * weight
    terms = [term for term in factors.items() if term[1]]
    if len(terms) > 1:
        terms.sort(key=lambda term: term[0].serial)
    return Affine(tuple(terms), offset)
