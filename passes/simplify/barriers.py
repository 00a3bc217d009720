"""`opt-barrier`, with which `jax.checkpoint` asks for values to be computed a second time.

While equal values are being shared, a barrier makes its operand look like a new one. After that it
has done its work, and the memory schedule starts each recomputation only when it is needed.
"""

from __future__ import annotations

from slicewise.hlo.ir import Instruction, Module
from slicewise.hlo.ops import GENERATORS, REARRANGING
from slicewise.passes.graph import Graph
from slicewise.passes.names import Names
from slicewise.passes.simplify.elementwise import Rule


def _barrier(graph: Graph, op: Instruction) -> Instruction | None:
    """A barrier goes ahead of ops that compute nothing, so that their own rules still apply."""
    (source,) = op.operands
    if source.opcode not in GENERATORS | REARRANGING:
        return None
    operands = [graph.op("opt-barrier", each) if each.shape else each for each in source.operands]
    return graph.add(source.opcode, operands, source.type, source.attrs)


def remove_barriers(module: Module, names: Names) -> Module:
    """Changes the module in place."""
    for computation in module.computations:
        behind: dict[Instruction, Instruction] = {}
        for op in computation.instructions:
            if behind:
                op.operands = tuple(behind.get(operand, operand) for operand in op.operands)
            if op.opcode == "opt-barrier":
                behind[op] = op.operands[0]
                names.became(op.name, behind[op].name)
        computation.instructions = [op for op in computation.instructions if op not in behind]
        computation.root = behind.get(computation.root, computation.root)
    return module


RULES: dict[str, Rule] = {"opt-barrier": _barrier}
