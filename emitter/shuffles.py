"""Transposes vectors with the shuffles that every processor has."""

from __future__ import annotations

from llvmlite import ir

from slicewise.emitter.code import Code, Values
from slicewise.emitter.values import lanes_of

_CHEAP_BYTES = 16  # No lane leaves a part of this size, until whole parts change places.


def transposed(code: Code, rows: Values, element_bytes: int) -> list[ir.Value]:
    """The columns. The number of rows is a power of two, and so is that of their lanes."""
    count, width, rows = len(rows), lanes_of(rows[0]), list(rows)
    while len(rows) > width:
        rows = [
            code.shuffle(rows[k], rows[k + width], range(2 * lanes_of(rows[k])))
            for first in range(0, len(rows), 2 * width)
            for k in range(first, first + width)
        ]
    side, lanes = len(rows), range(lanes_of(rows[0]))
    group = min(side, max(_CHEAP_BYTES // element_bytes, 1))
    for _ in range(group.bit_length() - 1):
        rows = [
            code.shuffle(
                rows[k],
                rows[k + group // 2],
                [n - n % group + n % group // 2 + half + n % 2 * len(lanes) for n in lanes],
            )
            for first in range(0, side, group)
            for k in range(first, first + group // 2)
            for half in (0, group // 2)
        ]
    while group < side:
        rows = [
            code.shuffle(
                rows[k & ~group],
                rows[k | group],
                [(n & ~group | k & group) + bool(n & group) * len(lanes) for n in lanes],
            )
            for k in range(side)
        ]
        group *= 2
    if width <= count:
        return rows
    return [code.shuffle(r, r, lanes[n : n + count]) for n in lanes[::count] for r in rows]
