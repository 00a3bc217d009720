"""Where each element of a small array comes from, if its op only moves elements about.

The op's rule in `elements` is applied once, to any index, and its answer is evaluated for all.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from slicewise.hlo.ir import Instruction
from slicewise.loops.affine import Affine, Atom, Index, Quotient, of
from slicewise.loops.elements import Elements, attributes_of, offset_of
from slicewise.loops.expressions import Expr, Expressions
from slicewise.passes.costs import VIEWS
from slicewise.passes.flat import copy_of

_REMEMBERED = 4096


class Route(NamedTuple):
    operand: int
    places: np.ndarray  # Offsets in the result,
    offsets: np.ndarray  # and the offsets in that operand that they take.


_known: dict[Hashable, list[Route]] = {}


def routes_of(op: Instruction) -> list[Route] | None:
    """None if the op computes, or if data decides where an element goes."""
    is_update = op.opcode == "dynamic-update-slice"
    starts = op.operands[2:] if is_update else ()
    moves = is_update or op.opcode in VIEWS or op.opcode in ("concatenate", "pad")
    if not moves or any(start.opcode != "constant" for start in starts):
        return None
    shapes = tuple(each.shape for each in (op, *op.operands))
    key = op.opcode, shapes, repr(attributes_of(op)), *(int(s.attrs["literal"]) for s in starts)
    if (routes := _known.get(key)) is None:
        if len(_known) >= _REMEMBERED:
            _known.clear()
        routes = _known[key] = _routes(op, len(op.operands) - len(starts)) if op.array.size else []
    return routes


def _routes(op: Instruction, sources: int) -> list[Route]:
    build = Expressions()
    numbers = {copy_of(each, ()): k for k, each in enumerate(op.operands[:sources])}

    def given(operand: Instruction, index: Index) -> Expr | None:
        if operand not in numbers:
            return None
        return build.load(op.array.element, numbers[operand], offset_of(operand.array, index))

    variables = [build.variable(0, size) for size in op.shape]
    grid = np.indices(op.shape).reshape(len(variables), op.array.size)
    counters: dict[Atom, np.ndarray] = dict(zip(variables, grid, strict=True))

    def values(index: Affine, places: np.ndarray) -> np.ndarray:
        total = np.full(places.size, index.offset)
        for atom, factor in index.terms:
            if isinstance(atom, Quotient):
                total += values(atom.dividend, places) // atom.divisor * factor
            else:
                total += counters[atom][places] * factor
        return total

    def follow(expr: Expr, places: np.ndarray) -> Iterator[Route]:
        assert expr.index is not None
        found = values(expr.index, places)
        if expr.op == "load":
            yield Route(expr.data, places, found)
        for arm, taken in zip(expr.args, (found >= 0, found < 0), strict=False):
            if taken.any():
                yield from follow(arm, places[taken])

    stand_in = copy_of(op, [*numbers, *op.operands[sources:]])
    element = Elements(build, given).at(stand_in, tuple(map(of, variables)))
    return list(follow(element, np.arange(op.array.size)))
