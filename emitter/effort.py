"""Tells loops that LLVM's optimizer can improve from those that their schedule has finished."""

from __future__ import annotations

from slicewise.loops.affine import Variable
from slicewise.loops.expressions import uses, variables_of
from slicewise.loops.tree import Body, Kind, Loop, expressions_in, loops_in, writes_in
from slicewise.passes.costs import OPCODE_COSTS


def needs_optimizer(body: Body, forks: bool = False) -> bool:
    """Whether a loop is left for LLVM to vectorize, or to move arithmetic out of.

    With `forks`, parallel loops are in other functions and do not count.
    """
    for statement in body:
        if isinstance(statement, Loop) and statement.kind is Kind.PARALLEL and forks:
            continue
        if isinstance(statement, Loop) and _is_unfinished(statement):
            return True
        if needs_optimizer(statement.body, forks):
            return True
    return False


def _is_unfinished(loop: Loop) -> bool:
    inner = loops_in(loop.body)
    if not _branches_back(loop) or any(map(_branches_back, inner)):
        return False
    has_vectors = any(each.kind is Kind.VECTOR for each in inner)
    if not has_vectors and ("vectorize_width", 1) not in loop.hints:
        return True
    changing = {loop.variable, *(each.buffer for each in writes_in(loop.body))}
    for each in inner:
        if not changing.isdisjoint(variables_of(each.start)):
            changing.add(each.variable)
    # The code generator moves arithmetic out of a loop by itself, unless it starts from a load.
    arithmetic = (uses(each) for each in expressions_in(loop.body) if OPCODE_COSTS.get(each.op))
    return any(
        changing.isdisjoint(used) and not all(isinstance(each, Variable) for each in used)
        for used in arithmetic
    )


def _branches_back(loop: Loop) -> bool:
    return loop.kind is not Kind.VECTOR and not loop.is_written_out
