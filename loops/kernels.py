"""The loop program: what every kernel of a clustered module computes.

The memory planner asks it what may be done in place, and the emitter renders it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.types import ArrayType, TupleType
from slicewise.loops.across_lanes import across_lanes
from slicewise.loops.expressions import Expressions
from slicewise.loops.nests import nests_of
from slicewise.loops.scalars import StraightLine, straight_line
from slicewise.loops.tree import Body, Storage, evaluated_for, may_repeat, stores
from slicewise.passes.costs import KernelKind
from slicewise.passes.flat import (
    CONTROL_FLOW,
    copy_of,
    element_of,
    outputs,
    producer_of,
    tuple_of,
    updated_operands,
)
from slicewise.passes.forms import form_of
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning

Pair = tuple[int, int]  # The position of an input, and that of an output.


@dataclass(frozen=True, eq=False)
class Kernel:
    kind: KernelKind
    computation: Computation
    in_a_loop: bool = False
    # Outputs that have to hold a copy of an input when the kernel starts, or be that input.
    updates: Sequence[Pair] = ()
    line: StraightLine | None = None  # For a kernel in registers.
    body: Body = ()  # For a kernel of loops,
    build: Expressions = field(default_factory=Expressions)  # with the maker of its expressions,
    reasons: Sequence[str] = ()  # and why it has this schedule.
    form: Hashable = field(default_factory=object)  # Shared by kernels that differ only in names.

    @property
    def arrays(self) -> list[ArrayType]:
        """The inputs, then the outputs."""
        return [op.array for op in (*self.computation.parameters, *outputs(self.computation))]

    def may_overwrite(self, input_: int, output: int) -> bool:
        """Whether the results are the same if the output is the very bytes of the input."""
        if self.kind is KernelKind.REGISTERS:
            return True
        if self.kind is KernelKind.LOOPS:
            allowed = self._overwriters.get(input_)
            return allowed is None or len(self.computation.parameters) + output in allowed
        # An operand that is passed twice is still read while its other copy is updated.
        ops = self.computation.instructions
        uses = Counter(each.attrs.get("number") for op in ops for each in op.operands)
        return (input_, output) in self.updates and uses[input_] == 1

    @cached_property
    def _overwriters(self) -> dict[Storage, set[Storage]]:
        """For each input that is read, the outputs that are written once, just where it is read."""
        found: dict[Storage, set[Storage]] = {}
        for store, around in stores(self.body):
            repeats = may_repeat(store, around)
            for expr in evaluated_for(store, around):
                if expr.op == "load":
                    here = {
                        buffer
                        for buffer, offset, value in (() if repeats else store.writes)
                        if (offset, value.element.bytes) == (expr.index, expr.element.bytes)
                    }
                    found[expr.data] = found.get(expr.data, here) & here
        return found


LoopProgram = dict[Instruction, Kernel]  # By the op of the clustered module that it stands for.


def build_loops(module: Module, target: Target) -> LoopProgram:
    """The loops are as the ops describe them, before any schedule."""
    program: LoopProgram = {}
    known: dict[Hashable, Kernel] = {}

    def visit(computation: Computation, in_a_loop: bool, lanes: int) -> None:
        for op in computation.instructions:
            if op.opcode in CONTROL_FLOW:
                for callee in op.called:
                    visit(callee, in_a_loop or op.opcode == "while", op.attrs.get("lanes", lanes))
            elif launched := _launched(op):
                kind, inside = launched
                key = kind, form_of(inside), in_a_loop, lanes
                if (first := known.get(key)) is None:
                    program[op] = known[key] = _kernel(kind, inside, in_a_loop, lanes, target)
                else:
                    program[op] = replace(first, computation=inside)

    visit(module.entry, False, 1)
    return program


def _kernel(
    kind: KernelKind, computation: Computation, in_a_loop: bool, lanes: int, target: Target
) -> Kernel:
    if kind is KernelKind.REGISTERS:
        line = across_lanes(computation, lanes) if lanes > 1 else straight_line(computation, target)
        count = len(computation.parameters)
        updates = [(p.target, p.buffer - count) for p in line.patches if p.target is not None]
        return Kernel(kind, computation, in_a_loop, updates, line)
    updates = [
        (op.operands[operand].attrs["number"], output)
        for output, result in enumerate(outputs(computation))
        for op in [producer_of(result)]
        for operand, position in updated_operands(op)
        if position == result.attrs.get("index", 0)
    ]
    build = Expressions()
    body = nests_of(build, computation) if kind is KernelKind.LOOPS else ()
    return Kernel(kind, computation, in_a_loop, updates, None, body, build)


def _launched(op: Instruction) -> tuple[KernelKind, Computation] | None:
    """What an op runs, unless it only names or copies memory."""
    if op.opcode == "fusion":
        return KernelKind(op.attrs["device"]), _with_every_result(op.attrs["calls"])
    if op.opcode in ("print", "external"):
        return KernelKind.HOST, _of_one_op(op, op.operands)
    if op.opcode == "read-ref" and op.shape != op.operands[0].shape:
        block = op.array
        access = Instruction(op.name, "dynamic-slice", block, (), {"dynamic_slice_sizes": op.shape})
    elif op.opcode == "write-ref" and op.operands[1].shape != op.operands[0].shape:
        block = op.operands[1].array
        access = Instruction(op.name, "dynamic-update-slice", op.operands[0].array)
    else:
        return None
    kind = KernelKind.REGISTERS if block.size <= tuning().register_elements else KernelKind.LOOPS
    return kind, _of_one_op(access, op.operands, as_arrays=True)


def _of_one_op(
    op: Instruction, operands: Sequence[Instruction], as_arrays: bool = False
) -> Computation:
    types = [each.array if as_arrays else each.type for each in operands]
    parameters = [
        Instruction(each.name, "parameter", types[k], (), {"number": k, "tag": None})
        for k, each in enumerate(operands)
    ]
    inside = copy_of(op, parameters)
    elements = []
    if isinstance(op.type, TupleType):
        elements = [element_of(op.name, inside, k) for k in range(len(op.type.elements))]
    root = tuple_of("results", [inside] if not isinstance(op.type, TupleType) else elements)
    return Computation(f"{op.name}.cluster", [*parameters, inside, *elements, root], root)


def _with_every_result(kernel: Computation) -> Computation:
    """An op that works in its results needs memory for all of them, used or not."""
    stored = {
        (each.operands[0], each.attrs["index"]) for each in outputs(kernel) if "index" in each.attrs
    }
    missing = [
        element_of(f"{op.name}.unused", op, k)
        for op in kernel.instructions[:-1]
        if isinstance(op.type, TupleType) and any(whole is op for whole, _ in stored)
        for k in range(len(op.type.elements))
        if (op, k) not in stored
    ]
    if not missing:
        return kernel
    root = tuple_of("results", [*outputs(kernel), *missing])
    return Computation(kernel.name, [*kernel.instructions[:-1], *missing, root], root)
