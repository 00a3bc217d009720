"""Constant folding, common subexpressions, dead code, algebra, and loop-invariant code."""

from __future__ import annotations

from slicewise.hlo.ir import Module
from slicewise.hlo.ops import CONTROL_FLOW
from slicewise.passes.names import Names
from slicewise.passes.simplify.barriers import remove_barriers
from slicewise.passes.simplify.control_flow import Replay

__all__ = ["simplify"]


def simplify(module: Module, names: Names) -> Module:
    """Rebuild a flat module through the rules. Only the order of a sum may change a result."""
    module = Replay(module, names, unroll=False).run()
    if any(op.opcode in CONTROL_FLOW for op in module.entry.instructions):
        # Sizes of bodies, trip counts and dead slots are only plain after a first round.
        module = Replay(module, names, unroll=True).run()
    return remove_barriers(module, names)
