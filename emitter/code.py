"""The builder that all kernels write through: annotated accesses and structured control flow.

Nothing else emits a load, a store or a memory intrinsic, so none can miss its metadata or its
run-time check. State that changes from trip to trip is carried in phi nodes, not in memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeAlias

from llvmlite import ir

from slicewise.buffers.slices import Slice
from slicewise.emitter.lines import LineBuilder
from slicewise.emitter.math.terms import mangled
from slicewise.emitter.values import (
    BIT,
    BYTE,
    INDEX,
    INT32,
    POINTER,
    VOID,
    index,
    is_pair,
    lanes_of,
    register_type,
    splat,
    zeros,
)
from slicewise.hlo.types import PRED, ArrayType
from slicewise.passes.target import Target

Values = Sequence[ir.Value]
Offset: TypeAlias = int | ir.Value
Task: TypeAlias = Callable[["Code", Sequence["Buffer"], ir.Value], None]

WORK_BETWEEN_POLLS = 1 << 22  # Arithmetic operations: about a millisecond, against 30 ns a poll.
MOST_UNPOLLED_WORK = 16 * WORK_BETWEEN_POLLS  # A loop that does less is not worth the code to poll.


@dataclass(frozen=True)
class Buffer:
    """A row-major array that starts `offset` bytes after `base` and lies in one of `slices`."""

    base: ir.Value
    offset: int
    type: ArrayType
    slices: tuple[Slice, ...]

    def viewed(self, type_: ArrayType, byte_offset: int = 0) -> Buffer:
        return Buffer(self.base, self.offset + byte_offset, type_, self.slices)


class Observer(Protocol):
    """Knows all memory, and sees every access: to check it beforehand, and to annotate it."""

    target: Target
    is_checked: bool

    def check(self, code: Code, buffer: Buffer, pointer: ir.Value, size: Offset) -> None: ...

    def annotate(self, access: ir.Instruction, *buffers: Buffer) -> None: ...

    def scratch(self, code: Code, name: str, type_: ArrayType) -> Buffer: ...

    def poll(self) -> None: ...

    def service(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value: ...

    def share(self, count: Offset, buffers: Sequence[Buffer], task: Task) -> None: ...


class Code(LineBuilder):
    """An IRBuilder that knows buffers. Offsets and counts are in elements, and are i64."""

    def __init__(self, block: ir.Block, observer: Observer) -> None:
        super().__init__(block)
        self.observer, self.target = observer, observer.target
        self.hides_counters = False
        self.work_between_polls = WORK_BETWEEN_POLLS

    def address(self, buffer: Buffer, offset: Offset = 0) -> ir.Value:
        element = buffer.type.element
        start = buffer.offset + (offset * element.bytes if isinstance(offset, int) else 0)
        pointer = buffer.base
        if start:
            pointer = self.element_pointer(pointer, BYTE, index(start))
        if not isinstance(offset, int):
            stored = BYTE if element is PRED else register_type(element)
            pointer = self.element_pointer(pointer, stored, offset)
        return pointer

    def read(self, buffer: Buffer, offset: Offset = 0, lanes: int = 1) -> ir.Value:
        element = buffer.type.element
        if element.kind == "complex":
            numbers = _numbers_at(self.address(buffer, offset), buffer)
            if lanes == 1:
                return self.pair(self.read(numbers, 0), self.read(numbers, 1))
            return self._taken_apart(self.read(numbers, 0, 2 * lanes))
        pointer = self.address(buffer, offset)
        self.observer.check(self, buffer, pointer, lanes * element.bytes)
        stored = _bytes(lanes) if element is PRED else register_type(element, lanes)
        value = self.load_from(pointer, stored, element.bytes)
        self.observer.annotate(value, buffer)
        return self.icmp_unsigned("!=", value, stored(None)) if element is PRED else value

    def write(self, buffer: Buffer, offset: Offset, value: ir.Value) -> None:
        element, lanes = buffer.type.element, lanes_of(value)
        if element.kind == "complex":
            numbers = _numbers_at(self.address(buffer, offset), buffer)
            parts = [self.part(value, k) for k in range(2)]
            for position, part in enumerate(parts if lanes == 1 else [self._interleaved(*parts)]):
                self.write(numbers, position, part)
            return
        pointer = self.address(buffer, offset)
        self.observer.check(self, buffer, pointer, lanes * element.bytes)
        stored = self.zext(value, _bytes(lanes)) if element is PRED else value
        if self.hides_counters and buffer.type.size == 1 and element.is_integer:
            stored = self.opaque(stored)
        self.observer.annotate(self.store_to(pointer, stored, element.bytes), buffer)

    def read_masked(self, buffer: Buffer, offset: Offset, mask: ir.Value) -> ir.Value:
        """A vector with zeros where the mask is false. Some lane of it has to be true."""
        element, lanes = buffer.type.element, lanes_of(mask)
        if element.kind == "complex":
            numbers, both = self._numbers(buffer, offset), self._interleaved(mask, mask)
            return self._taken_apart(self.read_masked(numbers, 0, both))
        stored = _bytes(lanes) if element is PRED else register_type(element, lanes)
        value = self._masked("load", buffer, offset, mask, stored(None))
        return self.icmp_unsigned("!=", value, stored(None)) if element is PRED else value

    def gather(self, buffer: Buffer, offsets: ir.Value) -> ir.Value:
        """A vector with the element at each of a vector of offsets."""
        element, lanes = buffer.type.element, lanes_of(offsets)
        if self.observer.is_checked or element is PRED:
            vector = zeros(register_type(element), lanes)
            for k in range(lanes):
                vector = self.insert_lane(
                    vector, self.read(buffer, self.extract_lane(offsets, k)), k
                )
            return vector
        if buffer.type.size < 1 << 31:  # Narrow offsets fill a gather instruction.
            offsets = self.trunc(offsets, ir.VectorType(INT32, lanes))
        pointers = self.element_pointer(self.address(buffer), register_type(element), offsets)
        pointers.type, type_ = ir.VectorType(POINTER, lanes), register_type(element, lanes)
        operands = [pointers, splat(BIT(1), lanes), type_(None)]
        name = f"llvm.masked.gather.{mangled(type_)}.v{lanes}p0"
        signature = ir.FunctionType(type_, [each.type for each in operands])
        call = self.call(self.module.declare_intrinsic(name, (), signature), operands)
        self.observer.annotate(call, buffer)
        return call

    def write_masked(self, buffer: Buffer, offset: Offset, value: ir.Value, mask: ir.Value) -> None:
        if is_pair(value):
            numbers = self._interleaved(self.part(value, 0), self.part(value, 1))
            self.write_masked(
                self._numbers(buffer, offset), 0, numbers, self._interleaved(mask, mask)
            )
            return
        is_pred = buffer.type.element is PRED
        stored = self.zext(value, _bytes(lanes_of(value))) if is_pred else value
        self._masked("store", buffer, offset, mask, stored)

    def _masked(
        self, access: str, buffer: Buffer, offset: Offset, mask: ir.Value, vector: ir.Value
    ) -> ir.Value:
        size = buffer.type.element.bytes
        stored = BYTE if size == 1 else vector.type.element
        # The lanes that are left out may lie outside the buffer, and so may the first.
        pointer = self.gep(self.address(buffer), [index(offset)], source_etype=stored)
        if self.observer.is_checked:
            bits = self.zext(self.bitcast(mask, ir.IntType(lanes_of(mask))), INDEX)
            before, after = self.cttz(bits, BIT(0)), self.ctlz(bits, BIT(0))
            first = self.gep(pointer, [before], source_etype=stored)
            span = self.linear(INDEX.width * size, (before, -size), (after, -size))
            self.observer.check(self, buffer, first, span)
        is_load = access == "load"
        operands = [pointer, mask, vector] if is_load else [vector, pointer, mask]
        type_ = ir.FunctionType(vector.type if is_load else VOID, [x.type for x in operands])
        name = f"llvm.masked.{access}.{mangled(vector.type)}.p0"
        call = self.call(self.module.declare_intrinsic(name, (), type_), operands)
        self.observer.annotate(call, buffer)
        return call

    def _numbers(self, buffer: Buffer, offset: Offset) -> Buffer:
        """For a masked access, whose first complex number may lie outside the buffer."""
        pair = register_type(buffer.type.element)
        return _numbers_at(
            self.gep(self.address(buffer), [index(offset)], source_etype=pair), buffer
        )

    def _taken_apart(self, numbers: ir.Value) -> ir.Value:
        count = lanes_of(numbers)
        return self.pair(*(self.shuffle(numbers, numbers, range(k, count, 2)) for k in range(2)))

    def _interleaved(self, first: ir.Value, second: ir.Value) -> ir.Value:
        lanes = lanes_of(first)
        return self.shuffle(first, second, [k // 2 + k % 2 * lanes for k in range(2 * lanes)])

    def copy(self, target: Buffer, at: Offset, source: Buffer, start: Offset, count: int) -> None:
        """Copy `count` elements between ranges that do not overlap."""
        size = count * source.type.element.bytes
        pointers = [self.address(target, at), self.address(source, start)]
        for buffer, pointer in zip((target, source), pointers, strict=True):
            self.observer.check(self, buffer, pointer, size)
        memcpy = self.module.declare_intrinsic("llvm.memcpy", [POINTER, POINTER, INDEX])
        self.observer.annotate(self.call(memcpy, [*pointers, index(size), BIT(0)]), target, source)

    def fill(self, target: Buffer, byte: int) -> None:
        """Set every byte of the buffer."""
        pointer, size = self.address(target), target.type.bytes
        self.observer.check(self, target, pointer, size)
        memset = self.module.declare_intrinsic("llvm.memset", [POINTER, INDEX])
        self.observer.annotate(
            self.call(memset, [pointer, BYTE(byte), index(size), BIT(0)]), target
        )

    def prefetch(self, buffer: Buffer, offset: Offset, byte_offsets: Sequence[int]) -> None:
        """Start to fetch the lines at so many bytes after an element. That is no access."""
        signature = ir.FunctionType(VOID, [POINTER, INT32, INT32, INT32])
        function = self.module.declare_intrinsic("llvm.prefetch.p0", (), signature)
        first = self.address(buffer, offset)
        for each in byte_offsets:
            pointer = self.gep(first, [index(each)], source_etype=BYTE)
            self.call(function, [pointer, INT32(0), INT32(3), INT32(1)])  # To read, and to keep.

    def scratch(self, name: str, type_: ArrayType) -> Buffer:
        """An array on the stack. Kernels of one function share it, so it holds nothing for long."""
        return self.observer.scratch(self, name, type_)

    def broadcast(self, scalar: ir.Value, lanes: int) -> ir.Value:
        if is_pair(scalar) and lanes > 1:
            return self.on_parts(partial(self.broadcast, lanes=lanes), scalar)
        if isinstance(scalar, ir.Constant) or lanes == 1:
            return splat(scalar, lanes)
        one = self.insert_lane(zeros(scalar.type, lanes), scalar, 0)
        return self.shuffle(one, one, [0] * lanes)

    def linear(self, *terms: Offset | tuple[Offset, int]) -> ir.Value:
        """The sum of the terms, each a value or a pair of a value and its factor."""
        fixed, total = 0, None
        for term in terms:
            value, factor = term if isinstance(term, tuple) else (term, 1)
            if isinstance(value, int):
                fixed += value * factor
            elif factor:
                scaled = value if factor == 1 else self.mul(value, index(factor), flags=["nsw"])
                total = scaled if total is None else self.add(total, scaled, flags=["nsw"])
        if total is None:
            return index(fixed)
        return self.add(total, index(fixed), flags=["nsw"]) if fixed else total

    def smaller(self, first: Offset, second: Offset) -> ir.Value:
        return self._first_if("<", index(first), index(second))

    def larger(self, first: Offset, second: Offset) -> ir.Value:
        return self._first_if(">", index(first), index(second))

    def _first_if(self, relation: str, first: ir.Value, second: ir.Value) -> ir.Value:
        return self.select(self.icmp_signed(relation, first, second), first, second)

    def loop_while(
        self, condition: Callable[..., ir.Value], body: Callable[..., Values], carried: Values
    ) -> list[ir.Value]:
        """While `condition(*carried)`, set `carried = body(*carried)`. Returns the last ones."""
        head, inside, after = (self.append_basic_block(n) for n in ("while", "do", "done"))
        phis = self._enter(head, carried)
        self.cbranch(condition(*phis), inside, after)
        self.position_at_end(inside)
        self._feed(phis, body(*phis))
        self.branch(head)
        self.position_at_end(after)
        return phis

    def loop(
        self,
        start: Offset,
        stop: Offset,
        body: Callable[..., Values | None],
        carried: Values = (),
        step: int = 1,
        hints: ir.MDValue | None = None,
    ) -> list[ir.Value]:
        """For `i` in `range(start, stop, step)`, set `carried = body(i, *carried)`."""
        if isinstance(start, int) and isinstance(stop, int):
            trips = len(range(start, stop, step))
            if trips <= 1:
                return list((body(index(start), *carried) or ()) if trips else carried)
            return self._counted(start, stop, body, carried, step, hints)
        runs = self.icmp_signed("<" if step > 0 else ">", index(start), index(stop))
        return self.choose(
            runs, lambda: self._counted(start, stop, body, carried, step, hints), lambda: carried
        )

    def poll(self) -> None:
        """Let Ctrl-C stop the program here. It may be used in any kernel, and in a task."""
        self.observer.poll()

    def share(self, count: Offset, buffers: Sequence[Buffer], task: Task) -> None:
        """Run `task(code, buffers, number)` for each number below `count`, on the call's threads.

        A task is in a function of its own, so it may use only the code and buffers it is given.
        """
        self.observer.share(count, buffers, task)

    def long_loop(
        self,
        start: Offset,
        stop: Offset,
        body: Callable[..., Values | None],
        carried: Values = (),
        step: int = 1,
        hints: ir.MDValue | None = None,
        *,
        work: int,
    ) -> list[ir.Value]:
        """As `loop`, with a poll after each full block of trips. A trip is `work` operations."""
        stride = step * max(1, self.work_between_polls // max(1, work))
        is_known = isinstance(start, int) and isinstance(stop, int)
        if is_known and len(range(start, stop, step)) * work <= self.work_between_polls:
            return self.loop(start, stop, body, carried, step, hints)

        def block(first: ir.Value, *values: ir.Value) -> Values:
            end = (self.smaller if step > 0 else self.larger)(self.linear(first, stride), stop)
            results = self._counted(first, end, body, values, step, hints)
            self.choose(self.icmp_signed("==", end, self.linear(first, stride)), self.poll)
            return results

        return self.loop(start, stop, block, carried, stride)

    def _counted(
        self,
        start: Offset,
        stop: Offset,
        body: Callable[..., Values | None],
        carried: Values,
        step: int,
        hints: ir.MDValue | None,
    ) -> list[ir.Value]:
        head = self.append_basic_block("loop")
        counter, *phis = self._enter(head, [index(start), *carried])
        results = list(body(counter, *phis) or ())
        following = self.add(counter, index(step), flags=["nsw"])
        self._feed([counter, *phis], [following, *results])
        after = self.append_basic_block("done")
        more = self.icmp_signed("<" if step > 0 else ">", following, index(stop))
        latch = self.cbranch(more, head, after)
        if hints is not None:
            latch.set_metadata("llvm.loop", hints)
        self.position_at_end(after)
        return results

    def choose(
        self,
        condition: ir.Value,
        then: Callable[[], Values | None],
        otherwise: Callable[[], Values | None] = lambda: None,
    ) -> list[ir.Value]:
        """Run one of two arms, and return the values of the one that ran."""
        arms = [self.append_basic_block(name) for name in ("then", "else")]
        self.cbranch(condition, *arms)
        return self.join(list(zip(arms, (then, otherwise), strict=True)))

    def join(self, arms: Sequence[tuple[ir.Block, Callable[[], Values | None]]]) -> list[ir.Value]:
        """Fill in each block, and continue where they all meet."""
        ends = []
        for block, emit in arms:
            self.position_at_end(block)
            values = emit() or ()
            ends.append((self.block, values))
        after = self.append_basic_block("joined")
        self.position_at_end(after)
        phis = [self.phi(value.type) for value in ends[0][1]]
        for block, values in ends:
            self.position_at_end(block)
            self._feed(phis, values)
            self.branch(after)
        self.position_at_end(after)
        return phis

    def _enter(self, head: ir.Block, values: Values) -> list[ir.Value]:
        before = self.block
        self.branch(head)
        self.position_at_end(head)
        phis = [self.phi(value.type) for value in values]
        for phi, value in zip(phis, values, strict=True):
            phi.add_incoming(value, before)
        return phis

    def _feed(self, phis: Values, values: Values) -> None:
        for phi, value in zip(phis, values, strict=True):
            phi.add_incoming(value, self.block)


def _numbers_at(pointer: ir.Value, buffer: Buffer) -> Buffer:
    """The parts of the complex numbers that start there."""
    return Buffer(pointer, 0, ArrayType(buffer.type.element.real, (2,)), buffer.slices)


def _bytes(lanes: int) -> ir.Type:
    return BYTE if lanes == 1 else ir.VectorType(BYTE, lanes)
