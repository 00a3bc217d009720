"""Emits one kernel: inline, in a function of its own, or shared among threads."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from llvmlite import ir

from slicewise.buffers.slices import Slice
from slicewise.emitter.code import Buffer
from slicewise.emitter.frames import Address, Frame, Memory
from slicewise.emitter.interface import HOST, PARALLEL, HostSite
from slicewise.emitter.loops import Buffers, LoopEmitter, tasks_of
from slicewise.emitter.registers import emit_straight_line
from slicewise.emitter.routines import ROUTINES
from slicewise.emitter.values import INDEX, INT32, POINTER, VOID, index
from slicewise.emitter.work import code_size, kernel_op
from slicewise.hlo.types import ArrayType, RefType
from slicewise.loops.kernels import Kernel
from slicewise.loops.tree import Kind, Loop, Scratch, walk
from slicewise.passes.costs import KernelKind
from slicewise.passes.flat import outputs, updated_operands
from slicewise.passes.tuning import tuning

Emit = Callable[[Frame, list[Buffer]], None]


class Operand(NamedTuple):
    address: Address
    type: ArrayType
    slices: tuple[Slice, ...]

    def within(self, frame: Frame) -> Buffer:
        return Buffer(frame.base(self.address.base), self.address.offset, self.type, self.slices)


@dataclass
class Launcher:
    memory: Memory
    main: Frame
    host_sites: list[HostSite] = field(default_factory=list)
    is_parallel: bool = False
    inline_weight: Counter[bool] = field(default_factory=Counter)
    outlined_stack_bytes: int = 0  # The most that any other function uses,
    task_stack_bytes: int = 0  # and the most that one uses on each thread.

    def launch(self, kernel: Kernel, operands: Sequence[Operand]) -> list[Address]:
        """Returns the references that a host op gives back."""
        if kernel.kind is KernelKind.HOST:
            return self._call_host(kernel, operands)
        if kernel.kind is KernelKind.LOOPS:
            self._loops(kernel, operands)
        elif kernel.line is not None:
            line, unchanging = kernel.line, self.memory.annotator.unchanging
            read_only = {
                number
                for number, operand in enumerate(operands)
                if all(each.allocation in unchanging for each in operand.slices)
            }
            self._place(
                lambda frame, buffers: emit_straight_line(
                    frame.code, line, buffers, read_only, kernel.in_a_loop
                ),
                kernel,
                operands,
            )
        else:
            self._place(lambda frame, buffers: _routine(frame, kernel, buffers), kernel, operands)
        return []

    def _loops(self, kernel: Kernel, operands: Sequence[Operand]) -> None:
        is_checked, statements = self.memory.is_checked, list(walk(kernel.body))

        def emit(frame: Frame, buffers: list[Buffer]) -> None:
            share = None if is_checked else partial(self._share, kernel, operands)
            emitter = LoopEmitter(
                frame.code, kernel.build, dict(enumerate(buffers)), share, is_checked
            )
            emitter.emit(kernel.body)

        vectors = (
            each.size for each in statements if isinstance(each, Scratch) and each.is_in_registers
        )
        if is_checked or any(isinstance(s, Loop) and s.kind is Kind.PARALLEL for s in statements):
            emit(self.main, [operand.within(self.main) for operand in operands])
        elif max(vectors, default=0) > self.memory.target.vector_bytes:
            # Such a tile fills the registers. Forwarded to the next kernel, it would be spilled.
            self._call(emit, operands)
        else:
            self._place(emit, kernel, operands)

    def _share(
        self, kernel: Kernel, arrays: Sequence[Operand], loop: Loop, buffers: Buffers
    ) -> None:
        main = self.main
        operands = {
            key: arrays[key] if isinstance(key, int) else Operand(Address(b.base), b.type, b.slices)
            for key, b in buffers.items()
        }
        frame, pointers = self._outlined(list(operands.values()), [INDEX, INDEX])
        inside = {key: operand.within(frame) for key, operand in operands.items()}
        LoopEmitter(frame.code, kernel.build, inside).emit_tasks(loop, *frame.extra[-2:])
        self._close(frame)
        frame.function.attributes.add("alwaysinline")
        shared = main.pointers([main.table, main.arena, main.context, *pointers])
        task = self._task(frame.function, shared)
        count = math.prod(each.size for each in tasks_of(loop))
        status = main.service(PARALLEL, INT32, task, shared.base, index(count))
        main.stop_unless_zero(status)
        self.is_parallel = True
        self.task_stack_bytes = max(self.task_stack_bytes, frame.stack_bytes)

    def _place(self, emit: Emit, kernel: Kernel, operands: Sequence[Operand]) -> None:
        weight, in_a_loop = code_size(kernel), kernel.in_a_loop
        most = tuning().inline_weight_in_a_loop if in_a_loop else tuning().inline_weight_once
        fits = self.inline_weight[in_a_loop] + weight <= most
        # A checked access compares with addresses that only the main function knows.
        if fits or (weight < 16 and in_a_loop) or self.memory.is_checked:
            self.inline_weight[in_a_loop] += weight
            emit(self.main, [operand.within(self.main) for operand in operands])
        else:
            self._call(emit, operands)

    def _call(self, emit: Emit, operands: Sequence[Operand]) -> None:
        main = self.main
        frame, pointers = self._outlined(operands, [])
        emit(frame, [operand.within(frame) for operand in operands])
        self._close(frame)
        frame.function.attributes.add("noinline")
        status = main.code.call(frame.function, [main.table, main.arena, main.context, *pointers])
        if frame.may_stop:
            main.stop_unless_zero(status)

    def _outlined(
        self, operands: Sequence[Operand], more: Sequence[ir.Type]
    ) -> tuple[Frame, list[ir.Value]]:
        """A new function, and the pointers of the main function that it has to be given."""
        bases = (operand.address.base for operand in operands)
        pointers = [b for b in dict.fromkeys(bases) if not isinstance(b, int | ir.GlobalValue)]
        name = self.memory.module.get_unique_name("kernel")
        frame = Frame(self.memory, name, [*[POINTER] * len(pointers), *more])
        frame.function.linkage = "internal"
        frame.handed = dict(zip(pointers, frame.extra, strict=False))
        return frame, pointers

    def _close(self, frame: Frame) -> None:
        frame.finish()
        self.outlined_stack_bytes = max(self.outlined_stack_bytes, frame.stack_bytes)

    def _task(self, kernel: ir.Function, shared: Buffer) -> ir.Value:
        """The kernel in the form that the threads call."""
        type_ = ir.FunctionType(VOID, [POINTER, INDEX, INDEX])
        task = ir.Function(self.memory.module, type_, f"{kernel.name}.task")
        task.linkage, task.attributes.alignstack = "internal", kernel.attributes.alignstack
        builder = ir.IRBuilder(task.append_basic_block())
        pointers = []
        for position in range(shared.type.size):
            slot = builder.gep(task.args[0], [index(position)], source_etype=POINTER)
            pointers.append(builder.load(slot, typ=POINTER, align=8))
            self.memory.annotator.annotate(pointers[-1], shared.slices)
        builder.call(kernel, [*pointers, *task.args[1:]])
        builder.ret_void()
        task.type = POINTER
        return task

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


def _routine(frame: Frame, kernel: Kernel, buffers: list[Buffer]) -> None:
    op, count = kernel_op(kernel), len(kernel.computation.parameters)
    order = [result.attrs["index"] for result in outputs(kernel.computation)]
    results = [buffers[count + order.index(position)] for position in range(len(order))]
    operands = [buffers[operand.attrs["number"]] for operand in op.operands]
    for operand, result in updated_operands(op):
        operands[operand] = results[result].viewed(operands[operand].type)
    ROUTINES[op.attrs["name"]](frame.code, op, operands, results)
