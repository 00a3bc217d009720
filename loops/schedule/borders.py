"""Cuts a loop where a padding or concatenation changes sides, so that the pieces need no test."""

from __future__ import annotations

from dataclasses import replace

from slicewise.loops.rewrites import peel
from slicewise.loops.schedule.nest import Nest
from slicewise.loops.tree import Body, Kind, Loop, Statement, expressions_in, replaced
from slicewise.passes.tuning import tuning


def peel_borders(nest: Nest) -> None:
    def change(loop: Statement) -> Body | None:
        if (
            not isinstance(loop, Loop)
            or loop.kind is not Kind.SERIAL
            or not (cuts := cuts_of(loop))
        ):
            return None
        pieces = peel(nest.build, loop, cuts)
        budget = tuning().peeled_growth * len(expressions_in(loop.body))
        if len(expressions_in(pieces)) > budget + tuning().peeled_expressions:
            return None
        return tuple(
            replace(piece, body=replaced(piece.body, change))
            if piece.variable.extent * tuning().thin_border >= loop.variable.extent
            else piece
            for piece in pieces
        )

    if any(each.op == "choose" for each in expressions_in(nest.body)):
        whole, nest.body = nest.body, replaced(nest.body, change)
        if nest.body != whole:
            nest.reasons.append("Borders have loops of their own, so the rest needs no tests.")


def cuts_of(loop: Loop) -> set[int]:
    """The values of the loop's variable at which a choice changes."""
    cuts, variable = set(), loop.variable
    for expr in expressions_in(loop.body):
        test = expr.index
        if expr.op == "choose" and test and len(test.terms) == 1 and test.terms[0][0] is variable:
            factor = test.terms[0][1]
            cuts.add(-(test.offset // factor) if factor > 0 else test.offset // -factor + 1)
    return {cut for cut in cuts if variable.low < cut <= variable.high}
