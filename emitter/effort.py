"""Says how much of LLVM's optimizer a piece of code can gain from."""

from __future__ import annotations

from collections.abc import Iterable

from llvmlite import ir

from slicewise.emitter.interface import Effort
from slicewise.emitter.routines import is_finished
from slicewise.emitter.work import kernel_op
from slicewise.loops.affine import Variable
from slicewise.loops.expressions import uses, variables_of
from slicewise.loops.kernels import Kernel
from slicewise.loops.tree import SCALAR, Body, Kind, Loop, expressions_in, loops_in, writes_in
from slicewise.passes.costs import OPCODE_COSTS, KernelKind
from slicewise.passes.tuning import tuning


def effort_for(kernel: Kernel, forks: bool = False) -> Effort:
    """With `forks`, its parallel loops are in other functions and do not count."""
    if kernel.kind is KernelKind.LOOPS or kernel.line is not None:
        return effort_for_loops(kernel.body, forks)
    return Effort.TIDY if is_finished(kernel_op(kernel)) else Effort.VECTORIZE


def effort_for_loops(body: Body, forks: bool = False) -> Effort:
    most = Effort.TIDY
    for statement in body:
        if isinstance(statement, Loop) and statement.kind is Kind.PARALLEL and forks:
            continue
        own = _effort_for_loop(statement) if isinstance(statement, Loop) else Effort.TIDY
        most = max(most, own, effort_for_loops(statement.body, forks))
    return most


def _effort_for_loop(loop: Loop) -> Effort:
    inner = loops_in(loop.body)
    if not _branches_back(loop) or any(map(_branches_back, inner)):
        return Effort.TIDY
    has_vectors = any(each.kind is Kind.VECTOR for each in inner)
    if not has_vectors and SCALAR not in loop.hints:
        return Effort.VECTORIZE
    changing = {loop.variable, *(each.buffer for each in writes_in(loop.body))}
    for each in inner:
        if not changing.isdisjoint(variables_of(each.start)):
            changing.add(each.variable)
    # The code generator moves arithmetic out of a loop by itself, unless it starts from a load.
    arithmetic = (uses(each) for each in expressions_in(loop.body) if OPCODE_COSTS.get(each.op))
    can_be_hoisted = any(
        changing.isdisjoint(used) and not all(isinstance(each, Variable) for each in used)
        for used in arithmetic
    )
    return Effort.SIMPLIFY if can_be_hoisted else Effort.TIDY


def _branches_back(loop: Loop) -> bool:
    return loop.kind is not Kind.VECTOR and not loop.is_written_out


def could_be_vectorized(blocks: Iterable[ir.Block]) -> bool:
    """LLVM gives up on a loop that has vectors already, or that calls a kernel or a service."""
    for instruction in (each for block in blocks for each in block.instructions):
        if isinstance(instruction.type, ir.VectorType):
            return False
        if (
            isinstance(instruction, ir.CallInstr)
            and instruction.function.args[2] in instruction.args
        ):
            return False  # It is given the context.
    return True


def bounded(effort: Effort, main: ir.Function) -> Effort:
    """The state of very long code does not fit in registers, however hard LLVM tries."""
    is_long = _lines(main) > tuning().simplified_lines
    return Effort.TIDY if effort is Effort.SIMPLIFY and is_long else effort


def _lines(function: ir.Function) -> int:
    return sum(len(block.instructions) for block in function.blocks)


def spare_if_it_only_calls(main: ir.Function) -> None:
    """Calls of long kernels are not worth generating with care.

    It must not use vector registers: without its optimizer, LLVM 22 aborts at some `vpblendw`.
    """
    has_a_kernel = any(block.name.startswith("loop") for block in main.blocks)
    types = {type(each.type) for block in main.blocks for each in block.instructions}
    if not has_a_kernel and types.isdisjoint((ir.VectorType, ir.FloatType, ir.DoubleType)):
        main.attributes.add("noinline")
        main.attributes.add("optnone")
