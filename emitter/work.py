"""How much a kernel costs to run, and to compile."""

from __future__ import annotations

from slicewise.buffers.program import BufferProgram, moves_of
from slicewise.emitter.routines import routine_work
from slicewise.hlo.ir import Computation, Instruction
from slicewise.loops.kernels import Kernel
from slicewise.loops.tree import expressions_in, loops_in, work
from slicewise.passes.costs import KernelKind
from slicewise.passes.tuning import tuning


def kernel_op(kernel: Kernel) -> Instruction:
    """The one op of a kernel that is a routine, or runs on the host."""
    return next(op for op in kernel.computation.instructions if op.opcode != "parameter")


def code_size(kernel: Kernel) -> int:
    if kernel.line is not None:
        return len(kernel.computation.instructions) + sum(s.size for s in kernel.line.steps) // 2
    if kernel.kind is KernelKind.LOOPS:
        return 10 * len(loops_in(kernel.body)) + 30 + 3 * len(expressions_in(kernel.body))
    return 200


def work_of(kernel: Kernel) -> int:
    if kernel.kind in (KernelKind.ROUTINE, KernelKind.LIBRARY):
        return routine_work(kernel_op(kernel))
    if kernel.kind is KernelKind.HOST:
        return 10_000
    lanes = kernel.line.lane.extent if kernel.line and kernel.line.lane else 1
    return work(kernel.body) or code_size(kernel) * lanes


class Work:
    """Roughly the arithmetic operations of a computation, and whether data can change that."""

    def __init__(self, program: BufferProgram) -> None:
        self.program = program
        self._known: dict[Computation, tuple[int, bool]] = {}

    def of(self, computation: Computation) -> tuple[int, bool]:
        if computation not in self._known:
            parts = [self.of_op(op) for op in computation.instructions]
            self._known[computation] = sum(n for n, _ in parts), all(fixed for _, fixed in parts)
        return self._known[computation]

    def of_trip(self, loop: Instruction) -> tuple[int, bool]:
        parts = [self.of(callee) for callee in loop.called]
        return 1 + sum(n for n, _ in parts), all(fixed for _, fixed in parts)

    def least_of_trip(self, loop: Instruction) -> int:
        """Without its branches, which it may seldom take."""
        ops = (op for callee in loop.called for op in callee.instructions)
        return sum(self.of_op(op)[0] for op in ops if op.opcode != "conditional")

    def is_in_long_steps(self) -> bool:
        """Whether the kernels of the program, and those of each loop, take long on average."""

        def are_long(work: int, *computations: Computation) -> bool:
            launches = sum(op.opcode == "launch" for c in computations for op in c.instructions)
            return work >= launches * tuning().work_per_cold_launch

        entry, structure = self.program.module.entry, self.program.structure()
        loops = (op for each in structure for op in each.instructions if op.opcode == "while")
        trips = (are_long(self.least_of_trip(loop), *loop.called) for loop in loops)
        return are_long(self.of(entry)[0], entry) and all(trips)

    def of_op(self, op: Instruction) -> tuple[int, bool]:
        if op.opcode == "while":
            trips, (each, is_fixed) = op.attrs.get("trip_count"), self.of_trip(op)
            return (each * trips, is_fixed) if isinstance(trips, int) else (each, False)
        if op.opcode == "conditional":
            parts = [self.of(arm) for arm in op.called]
            return max(n for n, _ in parts), all(fixed for _, fixed in parts)
        if op.opcode == "copy-ref":
            return sum(target.array.size for target, _ in moves_of(op)), True
        if op.opcode != "launch":
            return 0, True
        return work_of(self.program.kernel_of(op)), True
