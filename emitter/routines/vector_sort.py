"""Sorts rows of signed integers with NumPy's sort, which uses vectors and needs no GIL.

That sort is not stable, so it is given only integers of which equal ones are interchangeable.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from llvmlite import ir

from slicewise.emitter.code import Buffer, Code, Offset, Values
from slicewise.emitter.interface import NUMPY_SORTS
from slicewise.emitter.math.terms import Term, any_lane
from slicewise.emitter.routines.loops import as_written, below, each_member, row_of
from slicewise.emitter.values import BIT, INDEX, INT32, POINTER, index, register_type
from slicewise.hlo.ir import Instruction


def vector_sort(
    code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]
) -> None:
    """Keys of [rows, length] in order.

    If there are further operands, the second has the values, and the others are scalars. A key is
    its value or one of those scalars, and the result is the values in the order of the keys.
    """
    rows, length = results[0].type.shape

    def sort_row(code: Code, buffers: Sequence[Buffer], _: ir.Value, row: ir.Value) -> None:
        result, keys, *values = (row_of(code, each, row) for each in buffers[:3])
        code.copy(result, 0, keys, 0, length)
        _sort(code, result, 0, length)
        if values:
            _restore(code, result, keys, values[0], [code.read(each) for each in buffers[3:]])

    each_member(code, rows, op.attrs["options"]["work"], [*results, *operands], sort_row)


def _restore(code: Code, result: Buffer, keys: Buffer, values: Buffer, stand_ins: Values) -> None:
    """Over each run of a stand-in, write the values that it stands for, in their first order."""
    length = keys.type.size

    lanes = _lanes(code, keys)

    def differs(at: ir.Value, found: ir.Value) -> Values:
        return [code.or_(found, code.xor(*(code.read(each, at, lanes) for each in (keys, values))))]

    def restore_run(stand_in: ir.Value) -> None:
        def count_before(at: ir.Value, count: ir.Value) -> Values:
            is_before = code.icmp_signed("<", code.read(keys, at), stand_in)
            return [code.add(count, code.zext(is_before, INDEX))]

        def move(at: ir.Value, to: ir.Value) -> Values:
            belongs = code.icmp_signed("==", code.read(keys, at), stand_in)
            code.choose(belongs, lambda: code.write(result, to, code.read(values, at)))
            return [code.add(to, code.zext(belongs, INDEX))]

        start = code.loop(0, length, count_before, [index(0)], hints=as_written(code))
        code.loop(0, length, move, start, hints=as_written(code))

    def restore_runs() -> None:
        for each in stand_ins:
            restore_run(each)

    zero = register_type(keys.type.element, lanes)(None)
    (differences,) = _each_vector(code, length, lanes, differs, [zero])
    code.choose(any_lane(~Term(code, differences).equals(0)).value, restore_runs)


def _lanes(code: Code, row: Buffer) -> int:
    return min(code.target.lanes(row.type.element), 1 << row.type.size.bit_length() - 1)


def _each_vector(
    code: Code, length: int, lanes: int, body: Callable[..., Values | None], carried: Values = ()
) -> Values:
    """The last vector overlaps the one before it."""

    def trip(at: ir.Value, *values: ir.Value) -> Values | None:
        return body(code.smaller(at, length - lanes), *values)

    return code.loop(0, length, trip, carried, lanes, as_written(code))


def vector_order(
    code: Code, op: Instruction, operands: Sequence[Buffer], results: Sequence[Buffer]
) -> None:
    """Keys of [rows, length] to integers whose low `bits` are the positions, in stable order.

    A position travels below its key, and breaks ties. A key of 64 bits gives up its low bits for
    that, and keys that agree in all the others are then sorted again by those.
    """
    (rows, length), bits = results[0].type.shape, op.attrs["options"]["bits"]
    is_cut, mask = operands[0].type.element.bytes == 8, (1 << bits) - 1

    def sort_row(code: Code, buffers: Sequence[Buffer], _: ir.Value, row: ir.Value) -> None:
        packed, keys = (row_of(code, each, row) for each in buffers)
        lanes = _lanes(code, packed)
        wide = register_type(packed.type.element, lanes)
        steps = ir.Constant(wide, list(range(lanes)) if lanes > 1 else 0)

        def pack(at: ir.Value) -> None:
            key = Term(code, code.sext(code.read(keys, at, lanes), wide))
            first = code.broadcast(code.trunc(at, register_type(packed.type.element)), lanes)
            high = key & ~mask if is_cut else key << bits
            code.write(packed, at, code.or_(high.value, code.add(first, steps)))

        _each_vector(code, length, lanes, pack)
        _sort(code, packed, 0, length)
        if is_cut:
            _sort_ties(code, packed, keys, bits)

    each_member(code, rows, op.attrs["options"]["work"], [*results, *operands], sort_row)


def _sort_ties(code: Code, packed: Buffer, keys: Buffer, bits: int) -> None:
    length, mask = keys.type.size, (1 << bits) - 1

    def read(buffer: Buffer, at: Offset) -> Term:
        return Term(code, code.read(buffer, at))

    def repack(at: ir.Value) -> None:
        position = read(packed, at) & mask
        code.write(packed, at, ((read(keys, position.value) & mask) << bits | position).value)

    def extend_run(end: ir.Value, start: ir.Value) -> Values:
        def sort_run() -> None:
            code.loop(start, end, repack, hints=as_written(code))
            _sort(code, packed, start, end)

        def end_run() -> Values:
            code.choose(below(code, code.linear(start, 1), end), sort_run)
            return [end]

        agree = (
            (read(packed, start) ^ read(packed, code.smaller(end, length - 1))) >> bits
        ).equals(0)
        return code.choose(
            code.and_(agree.value, below(code, end, length)), lambda: [start], end_run
        )

    code.loop(1, length + 1, extend_run, [index(0)], hints=as_written(code))


def _sort(code: Code, keys: Buffer, start: Offset, stop: Offset) -> None:
    """Sort a range that is not empty, unless it is in order already."""
    element, last = keys.type.element, code.linear(stop, -1)

    def step(at: ir.Value, _: ir.Value) -> Values:
        following = code.linear(at, 1)
        return following, code.icmp_signed("<=", code.read(keys, at), code.read(keys, following))

    def call() -> None:
        name, count = NUMPY_SORTS[element.name], code.linear(stop, (start, -1))
        if name not in code.module.globals:
            signature = ir.FunctionType(INT32, [POINTER, INDEX, POINTER])
            ir.Function(code.module, signature, name).attributes.add("nounwind")
        pointer = code.address(keys, start)
        code.observer.check(code, keys, pointer, code.linear((count, element.bytes)))
        code.call(code.module.globals[name], [pointer, count, POINTER(None)])

    _, is_sorted = code.loop_while(
        lambda at, so_far: code.and_(so_far, below(code, at, last)), step, [index(start), BIT(1)]
    )
    code.choose(code.not_(is_sorted), call)
