"""Emits one kernel: inline, in a function of its own, or in one that equal kernels share."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial

from llvmlite import ir

from slicewise.emitter.across_lanes import emit_across_lanes
from slicewise.emitter.code import Buffer
from slicewise.emitter.effort import effort_for, effort_for_loops
from slicewise.emitter.frames import Address, Frame, Memory, Operand
from slicewise.emitter.interface import HOST, Effort, HostSite
from slicewise.emitter.loops import Buffers, LoopEmitter, tasks_of
from slicewise.emitter.registers import emit_straight_line
from slicewise.emitter.routines import ROUTINES
from slicewise.emitter.sharing import positions_of, slices_inside
from slicewise.emitter.values import INDEX, INT32, POINTER, index
from slicewise.emitter.work import code_size, kernel_op, work_of
from slicewise.hlo.types import U8, ArrayType, RefType
from slicewise.loops.kernels import Kernel
from slicewise.loops.tree import Kind, Loop, Scratch, loops_in, walk, work
from slicewise.passes.costs import KernelKind
from slicewise.passes.flat import outputs, updated_operands
from slicewise.passes.tuning import tuning

SHARED = "shared"  # How the names of the functions in `sharing` start.


@dataclass
class Launcher:
    memory: Memory
    main: Frame
    launches: Counter[Hashable]  # Of each form of kernel,
    is_large: bool  # and whether they are so much code that the time to compile counts.
    is_cold: bool  # They are many and long, so the main function should do nothing but call.
    host_sites: list[HostSite] = field(default_factory=list)
    inline_weight: Counter[bool] = field(default_factory=Counter)
    shared: dict[Hashable, Frame] = field(default_factory=dict)
    outlined_stack_bytes: int = 0  # The most that any other function uses,
    task_stack_bytes: int = 0  # and the most that one uses on each thread.

    def launch(self, kernel: Kernel, operands: Sequence[Operand], is_hot: bool) -> list[Address]:
        """Returns the references that a host op gives back.

        A hot kernel is in a loop with short trips, which notices a call or a value in memory.
        """
        if kernel.kind is KernelKind.HOST:
            return self._call_host(kernel, operands)
        unchanging = self.memory.annotator.unchanging
        read_only = frozenset(
            number
            for number, operand in enumerate(operands if kernel.line else ())
            if all(each.allocation in unchanging for each in operand.slices)
        )
        weight, effort = code_size(kernel), effort_for(kernel, self._forks(kernel))
        most = tuning().inline_weight_in_a_loop if is_hot else tuning().inline_weight_once
        fits = self.inline_weight[is_hot] + weight <= most or (weight < 16 and kernel.in_a_loop)
        fits = fits and not self.is_cold
        is_repeated = self.launches[kernel.form] > 1 and (self.is_large or self._forks(kernel))
        # A checked access compares with addresses that only the main function knows.
        if self.memory.is_checked:
            self.main.needs(Effort.SIMPLIFY)
            self._emit(self.main, kernel, operands, read_only)
        elif is_repeated and not (fits and _gains_inline(kernel, weight, is_hot)):
            self._call_shared(kernel, operands, read_only)
        elif self._forks(kernel) and (_only_forks(kernel) or not self.is_cold):
            self._emit(self.main, kernel, operands, read_only)
        elif fits and not self._is_best_alone(kernel, effort):
            self.inline_weight[is_hot] += weight
            if is_hot or not self.is_large:
                self.main.needs(Effort.SIMPLIFY)  # It keeps values in registers between kernels.
            self._emit(self.main, kernel, operands, read_only)
        else:
            frame, pointers = self._outlined(operands, [])
            self._emit(frame, kernel, operands, read_only)
            self._close(frame)
            self._call(frame, pointers)
        return []

    def _is_best_alone(self, kernel: Kernel, effort: Effort) -> bool:
        """A long kernel does not notice a call. Another thread can then compile it, with passes
        that its caller may not need. A large tile would be spilled if LLVM forwarded it."""
        least = tuning().outlined_from_work
        if effort is Effort.VECTORIZE:
            alone = tuning().vectorized_alone_from_work
            least = tuning().vectorized_from_work if self.is_large else alone
        if kernel.line is None and work_of(kernel) >= least:
            return True
        tiles = (each for each in walk(kernel.body) if isinstance(each, Scratch))
        return any(x.size > self.memory.target.vector_bytes and x.is_in_registers for x in tiles)

    def _forks(self, kernel: Kernel) -> bool:
        may_fork = not (self.memory.is_checked or self.memory.in_a_task)
        return may_fork and any(each.kind is Kind.PARALLEL for each in loops_in(kernel.body))

    def _emit(
        self, frame: Frame, kernel: Kernel, operands: Sequence[Operand], read_only: Collection[int]
    ) -> None:
        buffers = [operand.within(frame) for operand in operands]
        effort = effort_for(kernel, self._forks(kernel))
        is_slight = self.is_large and work_of(kernel) < tuning().vectorized_from_work
        frame.needs(Effort.TIDY if is_slight else effort)
        if kernel.kind is KernelKind.LOOPS:
            share = partial(self._fork, frame, kernel, operands) if self._forks(kernel) else None
            numbered: Buffers = dict(enumerate(buffers))
            LoopEmitter(frame.code, kernel.build, numbered, share, frame.is_checked).emit(
                kernel.body
            )
        elif kernel.line is not None and kernel.line.lane is not None:
            emit_across_lanes(frame.code, kernel.line, buffers)
        elif kernel.line is not None:
            emit_straight_line(frame.code, kernel.line, buffers, read_only, kernel.in_a_loop)
        else:
            _routine(frame, kernel, buffers)

    def _fork(
        self, caller: Frame, kernel: Kernel, arrays: Sequence[Operand], loop: Loop, buffers: Buffers
    ) -> None:
        operands = {
            key: arrays[key] if isinstance(key, int) else Operand(Address(b.base), b.type, b.slices)
            for key, b in buffers.items()
        }
        frame, pointers = self._outlined(list(operands.values()), [INDEX, INDEX])
        frame.needs(effort_for_loops(loop.body))
        inside = {key: operand.within(frame) for key, operand in operands.items()}
        LoopEmitter(frame.code, kernel.build, inside).emit_tasks(loop, *frame.extra[-2:])
        self._close(frame)
        count = math.prod(each.size for each in tasks_of(loop))
        caller.run_in_parallel(frame.function, pointers, count)
        self.task_stack_bytes = max(self.task_stack_bytes, frame.stack_bytes)

    def _call_shared(
        self, kernel: Kernel, operands: Sequence[Operand], read_only: frozenset[int]
    ) -> None:
        main, memory = self.main, self.memory
        positions, addresses = positions_of(operands, len(kernel.computation.parameters))
        key = kernel.form, positions, read_only, memory.in_a_task
        if key not in self.shared:
            frame = self.shared[key] = self.main.beside(SHARED, [POINTER] * len(addresses))
            slices = slices_inside(operands, positions)
            inside = [
                Operand(Address(frame.extra[pointer], offset), operand.type, (slices[group],))
                for operand, (pointer, offset, group) in zip(operands, positions, strict=True)
            ]
            with memory.annotator.apart(list(slices.values())):
                self._emit(frame, kernel, inside, read_only)
            self._close(frame)
        places = (Operand(address, ArrayType(U8), ()).within(main) for address in addresses)
        self._call(self.shared[key], [main.code.address(each) for each in places])

    def _call(self, frame: Frame, pointers: Sequence[ir.Value]) -> None:
        main = self.main
        frame.function.attributes.add("noinline")
        status = main.code.call(frame.function, [main.table, main.arena, main.context, *pointers])
        if frame.may_stop:
            main.stop_unless_zero(status)
        elif len(main.code.block.instructions) > tuning().longest_block:
            main.end_block()

    def _outlined(
        self, operands: Sequence[Operand], more: Sequence[ir.Type]
    ) -> tuple[Frame, list[ir.Value]]:
        """A new function, and the pointers of its caller that it has to be given."""
        bases = (operand.address.base for operand in operands)
        pointers = [b for b in dict.fromkeys(bases) if not isinstance(b, int | ir.GlobalValue)]
        frame = self.main.beside("kernel", [*[POINTER] * len(pointers), *more])
        frame.handed = dict(zip(pointers, frame.extra, strict=False))
        return frame, pointers

    def _close(self, frame: Frame) -> None:
        frame.finish()
        self.outlined_stack_bytes = max(self.outlined_stack_bytes, frame.stack_bytes)

    def _call_host(self, kernel: Kernel, operands: Sequence[Operand]) -> list[Address]:
        main, op = self.main, kernel_op(kernel)
        attrs = {key: value for key, value in op.attrs.items() if key != "result_type"}
        types = tuple(operand.type for operand in op.operands)
        self.host_sites.append(
            HostSite(op.name, op.opcode, attrs, types, op.attrs.get("result_type", op.type))
        )
        given = iter(main.code.address(operand.within(main)) for operand in operands)
        pointers = [next(given) for _ in types]
        returned = []
        for result in outputs(kernel.computation):
            if isinstance(result.type, RefType):
                returned.append(len(pointers))
            pointers.append(POINTER(None) if isinstance(result.type, RefType) else next(given))
        array = main.pointers(pointers)
        main.stop_unless_zero(
            main.service(HOST, INT32, index(len(self.host_sites) - 1), array.base)
        )
        return [Address(main.code.inttoptr(main.code.read(array, k), POINTER)) for k in returned]


def _only_forks(kernel: Kernel) -> bool:
    return all(isinstance(each, Loop) and each.kind is Kind.PARALLEL for each in kernel.body)


def _gains_inline(kernel: Kernel, weight: int, is_hot: bool) -> bool:
    """A call costs as much as tiny code does, and a loop keeps its small state in registers."""
    is_small = kernel.line is not None or 0 < work(kernel.body) < tuning().work_of_a_call
    return weight < tuning().shared_from_weight or (is_hot and is_small)


def _routine(frame: Frame, kernel: Kernel, buffers: list[Buffer]) -> None:
    op, count = kernel_op(kernel), len(kernel.computation.parameters)
    order = [result.attrs["index"] for result in outputs(kernel.computation)]
    results = [buffers[count + order.index(position)] for position in range(len(order))]
    operands = [buffers[operand.attrs["number"]] for operand in op.operands]
    for operand, result in updated_operands(op):
        operands[operand] = results[result].viewed(operands[operand].type)
    ROUTINES[op.attrs["name"]](frame.code, op, operands, results)
