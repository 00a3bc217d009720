"""One LLVM function of a program, and how it reaches the program's memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from llvmlite import ir

from slicewise.buffers.slices import Allocation, Slice
from slicewise.emitter.code import Buffer, Code, Offset, Task
from slicewise.emitter.interface import ARENA_ALIGNMENT, PARALLEL, POLL, VIOLATION, Effort
from slicewise.emitter.llvmlite_private import add_attribute
from slicewise.emitter.metadata import Annotator
from slicewise.emitter.values import BYTE, INDEX, INT32, POINTER, VOID, index
from slicewise.hlo.types import U8, U64, ArrayType
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning

ARENA = -1  # As a base; the other numbers are entries of the table.
Base: TypeAlias = int | ir.Value


class Address(NamedTuple):
    """A pointer in a form that any function of the program can rebuild cheaply."""

    base: Base
    offset: int = 0


class Operand(NamedTuple):
    address: Address
    type: ArrayType
    slices: tuple[Slice, ...]

    def within(self, frame: Frame) -> Buffer:
        return Buffer(frame.base(self.address.base), self.address.offset, self.type, self.slices)


@dataclass
class Memory:
    """What all functions of one program share."""

    module: ir.Module
    target: Target
    annotator: Annotator
    table: Slice
    table_sizes: Sequence[int]
    arena_size: int
    is_checked: bool
    # Where an allocation starts. Parameters that may overlap are one allocation with several.
    starts: dict[Allocation, list[tuple[Base, int]]] = field(default_factory=dict)
    check_sites: dict[str, int] = field(default_factory=dict)
    current_op: str = ""
    routine_stack_bytes: int = 0  # The most that a task of a routine uses.
    in_a_task: bool = False  # Whether threads already share the code that is being written.


class Frame:
    """A function `i32 (table, arena, context, ...)` that is being written."""

    def __init__(self, memory: Memory, name: str, extra: Sequence[ir.Type] = ()) -> None:
        self.memory, self.target, self.is_checked = memory, memory.target, memory.is_checked
        type_ = ir.FunctionType(INT32, [POINTER, POINTER, POINTER, *extra])
        self.function = ir.Function(memory.module, type_, name)
        self.function.attributes.add("nounwind")
        self.function.attributes.alignstack = ARENA_ALIGNMENT  # Or spilled vectors straddle lines.
        self.table, self.arena, self.context, *self.extra = self.function.args
        self.table.name, self.arena.name, self.context.name = "table", "arena", "context"
        if memory.arena_size:
            self.arena.attributes.align = ARENA_ALIGNMENT
            self.arena.attributes.dereferenceable = memory.arena_size
        self.prologue = Code(self.function.append_basic_block("entry"), self)
        self.code = Code(self.function.append_basic_block("start"), self)
        self.stack_bytes = 0
        self.may_stop = False  # If so, its caller has to stop too when it does not return 0.
        self.effort = Effort.TIDY
        self.handed: dict[ir.Value, ir.Value] = {}  # The caller's pointers, by their names here.
        self._entries: dict[int, ir.Value] = {}
        self._scratch: dict[tuple[str, int], Buffer] = {}

    def beside(self, name: str, extra: Sequence[ir.Type]) -> Frame:
        """Another function of the same program, which only the program can call."""
        frame = Frame(self.memory, self.memory.module.get_unique_name(name), extra)
        frame.function.linkage = "internal"
        return frame

    def finish(self) -> None:
        self.prologue.branch(self.function.blocks[1])
        self.code.ret(INT32(0))
        add_attribute(self.function.attributes, self.effort.attribute)

    def needs(self, effort: Effort) -> None:
        self.effort = max(self.effort, effort)

    def base(self, base: Base) -> ir.Value:
        if not isinstance(base, int):
            return self.handed.get(base, base)
        if base == ARENA:
            return self.arena
        if base not in self._entries:
            memory, code = self.memory, self.prologue
            slot = code.gep(self.table, [index(base)], inbounds=True, source_etype=POINTER)
            pointer = self._entries[base] = code.load(slot, typ=POINTER, align=8)
            memory.annotator.annotate(pointer, [memory.table])
            if size := memory.table_sizes[base]:
                pointer.set_metadata("dereferenceable", memory.module.add_metadata([index(size)]))
        return self._entries[base]

    def stack_array(self, size: int) -> ir.Value:
        pointer = self.prologue.alloca(ir.ArrayType(BYTE, size))
        pointer.type, pointer.align = POINTER, ARENA_ALIGNMENT if size >= ARENA_ALIGNMENT else 16
        self.stack_bytes += size
        return pointer

    def pointers(self, values: Sequence[ir.Value]) -> Buffer:
        """An array on the stack that holds these pointers, for a service to read."""
        array = self.scratch(self.code, "pointers", ArrayType(U64, (len(values),)))
        for position, value in enumerate(values):
            self.code.write(array, position, self.code.ptrtoint(value, INDEX))
        return array

    def scratch(self, code: Code, name: str, type_: ArrayType) -> Buffer:
        size = max(type_.bytes, 1)
        if self.stack_bytes > tuning().exact_stack_bytes and (name, size) not in self._scratch:
            size = 1 << (size - 1).bit_length()
        if (name, size) not in self._scratch:
            place = Slice(Allocation(f"stack {name}", size), 0, size)
            pointer = self.stack_array(size)
            self.memory.starts[place.allocation] = [(pointer, size)]
            self._scratch[name, size] = Buffer(pointer, 0, ArrayType(U8, (size,)), (place,))
        return self._scratch[name, size].viewed(type_)

    def service(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        module = self.memory.module
        if name not in module.globals:
            type_ = ir.FunctionType(result, [POINTER, *(each.type for each in arguments)])
            attributes = ir.Function(module, type_, name).attributes
            attributes.add("nounwind")
            if name == POLL:  # Or no state could stay in a register across the loop that calls it.
                attributes.add("inaccessiblememonly")
        return self.code.call(module.globals[name], [self.context, *arguments])

    def share(self, count: Offset, buffers: Sequence[Buffer], task: Task) -> None:
        memory = self.memory
        # A checked access compares with addresses that only the main function knows.
        if count in (0, 1) or memory.is_checked or memory.in_a_task:
            self.code.loop(0, count, lambda number: task(self.code, buffers, number))
            return
        bases = list(dict.fromkeys(each.base for each in buffers))
        frame = self.beside("kernel", [*[POINTER] * len(bases), INDEX, INDEX])
        frame.effort = self.effort
        handed = [replace(each, base=frame.extra[bases.index(each.base)]) for each in buffers]
        begin, end = frame.extra[-2:]
        frame.code.loop(begin, end, lambda number: task(frame.code, handed, number))
        frame.finish()
        memory.routine_stack_bytes = max(memory.routine_stack_bytes, frame.stack_bytes)
        self.run_in_parallel(frame.function, bases, count)

    def run_in_parallel(
        self, kernel: ir.Function, pointers: Sequence[ir.Value], count: Offset
    ) -> None:
        """The kernel is a frame's function that also takes the pointers and a range of tasks."""
        shared = self.pointers([self.table, self.arena, self.context, *pointers])
        kernel.attributes.add("alwaysinline")
        type_ = ir.FunctionType(VOID, [POINTER, INDEX, INDEX])
        task = ir.Function(self.memory.module, type_, f"{kernel.name}.task")
        task.linkage, task.attributes.alignstack = "internal", kernel.attributes.alignstack
        add_attribute(task.attributes, Effort.named_in(" ".join(kernel.attributes)).attribute)
        builder, loaded = ir.IRBuilder(task.append_basic_block()), []
        for position in range(shared.type.size):
            slot = builder.gep(task.args[0], [index(position)], source_etype=POINTER)
            loaded.append(builder.load(slot, typ=POINTER, align=8))
            self.annotate(loaded[-1], shared)
        builder.call(kernel, [*loaded, *task.args[1:]])
        builder.ret_void()
        task.type = POINTER
        self.stop_unless_zero(self.service(PARALLEL, INT32, task, shared.base, index(count)))

    def poll(self) -> None:
        """Look for Ctrl-C here, and return from the function if the call is to stop."""
        self.stop_unless_zero(self.service(POLL, INT32))

    def stop_unless_zero(self, status: ir.Value) -> None:
        self.may_stop = True
        with self.code.if_then(self.code.icmp_signed("!=", status, INT32(0)), likely=False):
            self.code.ret(status)

    def end_block(self) -> None:
        """With a branch that is never taken, and that LLVM cannot remove or merge with another."""
        number = INT32(len(self.function.blocks))
        self.stop_unless_zero(self.code.sub(self.code.opaque(number), number))

    def annotate(self, access: ir.Instruction, *buffers: Buffer) -> None:
        self.memory.annotator.annotate(access, [s for buffer in buffers for s in buffer.slices])

    def check(self, code: Code, buffer: Buffer, pointer: ir.Value, size: Offset) -> None:
        """In a checked run, stop unless the access lies in one of the slices that it claims."""
        memory = self.memory
        if not memory.is_checked or any(s.allocation not in memory.starts for s in buffer.slices):
            return  # Memory of the host's has no known bounds.
        at, offsets, inside = code.ptrtoint(pointer, INDEX), [], []
        for place in buffer.slices:
            for base, available in memory.starts[place.allocation]:
                start = code.add(code.ptrtoint(self.base(base), INDEX), index(place.offset))
                offsets.append(code.sub(at, start))
                last = code.sub(index(min(place.size, available)), index(size))
                fits = code.icmp_signed(">=", last, index(0))
                inside.append(code.and_(fits, code.icmp_unsigned("<=", offsets[-1], last)))
        allowed = inside[0]
        for each in inside[1:]:
            allowed = code.or_(allowed, each)
        where = f"{memory.current_op} in {' or '.join(map(str, buffer.slices))}"
        site = memory.check_sites.setdefault(where, len(memory.check_sites))
        with code.if_then(code.not_(allowed), likely=False):
            self.service(VIOLATION, VOID, index(site), offsets[0])
            code.ret(INT32(1))
