"""Run-time checks of what is claimed of a function's accesses.

Each call keeps a table of where its slices lie. Before an access, it confirms that the bytes are
in the access's own slices, and in none that it is separated from while either is written. The
second test finds the commonest mistake, one array under two names, which the first cannot see.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence

from llvmlite import ir

from slicewise.analysis.instructions import Touch, is_vector
from slicewise.analysis.pointers import Pointers
from slicewise.buffers.slices import Allocation, Slice
from slicewise.emitter.claims import STACK, Claims
from slicewise.hlo.errors import ArgumentError

_WORD, _BYTE, _INT, _POINTER = ir.IntType(64), ir.IntType(8), ir.IntType(32), ir.PointerType()
_VOID = ir.VoidType()
_ROW = ir.LiteralStructType([_POINTER, _WORD, _WORD, _WORD])  # Next row, start, end, slice.
_NEXT, _START, _END, _SLICE = range(4)
_UNRELATED, _OWN, _SEPARATED = range(3)
_METADATA = re.compile(r"\s*, !.*")


def addresses_of_slices(
    claims: Claims, roots: Mapping[ir.Value, Sequence[Slice]], bases: Mapping[Allocation, ir.Value]
) -> list[tuple[ir.Value, int, Slice]]:
    """For each slice in use, a pointer and the distance from it to the slice's start.

    Without a base, a root that has just one slice is taken to point at its start.
    """
    single = {pointer: each[0] for pointer, each in roots.items() if len(set(each)) == 1}
    found = []
    for slice_ in dict.fromkeys(each for slices in claims.slices.values() for each in slices):
        siblings = [each for each in single if single[each].allocation is slice_.allocation]
        known = [each for each in siblings if single[each] == slice_] or siblings
        if slice_.allocation in bases:
            found.append((bases[slice_.allocation], slice_.offset, slice_))
        elif known:
            # An instruction may not run, so any of them has to do. The first to run decides.
            always = [each for each in known if not isinstance(each, ir.Instruction)]
            found += [(x, slice_.offset - single[x].offset, slice_) for x in always[:1] or known]
        elif slice_ != STACK:
            raise ArgumentError(
                f"no root points at {slice_} alone: say where {slice_.allocation.name} starts,"
                " with bases={allocation: pointer}"
            )
    return found


def _as_written(op: ir.Instruction, touch: Touch) -> str:
    return f"`{_METADATA.sub('', str(op))}` in {op.function.name}"


class Checks:
    """Puts a check before each claimed access. The caller then has to `place` every slice."""

    def __init__(
        self,
        function: ir.Function,
        pointers: Pointers,
        claims: Claims,
        on_failure: ir.Function | None,
        describe: Callable[[ir.Instruction, Touch], str] = _as_written,
        label: Callable[[Slice], str] = str,
    ) -> None:
        self.module = module = function.module
        if pointers.layout.word != 8:
            raise ArgumentError("checked=True needs a target with 64-bit pointers")
        takes = list(on_failure.ftype.args) if isinstance(on_failure, ir.Function) else []
        if on_failure is not None and takes != [_POINTER]:
            raise ArgumentError("on_failure must be an llvmlite function that takes one pointer")
        used = dict.fromkeys(each for slices in claims.slices.values() for each in slices)
        self._numbers = {each: number for number, each in enumerate(used)}
        self._place, check = _define_place(module), _define_check(module, on_failure)
        builder = ir.IRBuilder()
        builder.position_at_start(function.blocks[0])
        self._table = builder.alloca(_POINTER)
        self._opened = builder.store(_POINTER(None), self._table)
        written = {each for _, touch, slices in claims.touches if touch.writes for each in slices}
        verdicts: dict[bytes, ir.Value] = {}
        for op, touch, own in claims.touches:
            row = bytes(_verdict(each, own, touch.writes or each in written) for each in used)
            if row not in verdicts:
                verdicts[row] = _constant(module, row)
            start = f"{describe(op, touch)} is claimed to stay in {', '.join(map(label, own))}"
            endings = "but lies outside", "but touches a slice that it is separated from"
            messages = [_constant(module, f"{start}, {each}\0".encode()) for each in endings]
            builder.position_before(op)
            for address, size in _ranges(builder, touch):
                builder.call(check, [self._table, address, size, verdicts[row], *messages])
        for region, slot in pointers.slots.items():
            if region in pointers.escaped:
                continue
            after = self.after(slot)
            size = _WORD(pointers.layout.size(slot.allocated_type))
            for count in slot.operands:
                size = after.mul(size, _as_word(after, count))
            self.place(after, STACK, slot, size)
        release = _define_release(module)
        for block in function.blocks:
            if block.terminator.opname.startswith("ret"):
                last = block.instructions[-2:]
                is_tail_call = getattr(last[0], "tail", "") == "musttail"
                builder.position_before(last[0] if is_tail_call else last[-1])
                builder.call(release, [self._table])

    def after(self, value: ir.Value) -> ir.IRBuilder:
        """A builder at the first place where both the value and the table exist."""
        builder, op = ir.IRBuilder(), value if isinstance(value, ir.Instruction) else self._opened
        if op.opname == "invoke":
            raise ArgumentError(f"checked=True cannot place a slice at {op.get_reference()}")
        phis = [each for each in op.parent.instructions if each.opname == "phi"]
        builder.position_after(phis[-1] if op in phis else op)
        return builder

    def place(
        self,
        builder: ir.IRBuilder,
        slice_: Slice,
        pointer: ir.Value,
        size: int | ir.Value,
        offset: int = 0,
        *,
        is_new: bool = False,
    ) -> None:
        """Record where the slice lies. New memory takes the place of what was there before."""
        start = builder.add(_as_word(builder, pointer), _WORD(int(offset)))
        end = builder.add(start, _as_word(builder, size))
        number = _WORD(self._numbers.get(slice_, -1))
        many = _BYTE(int(is_new or slice_ is STACK))
        if slice_ in self._numbers or is_new:
            builder.call(self._place, [self._table, start, end, number, many])


def _verdict(other: Slice, own: Sequence[Slice], is_written: bool) -> int:
    if other in own:
        return _OWN
    return _SEPARATED if is_written and not any(map(other.overlaps, own)) else _UNRELATED


def _ranges(builder: ir.IRBuilder, touch: Touch) -> list[tuple[ir.Value, ir.Value]]:
    size = _as_word(builder, touch.size)
    if touch.mask is None:
        return [(_as_word(builder, touch.pointer), size)]
    ranges = []
    for lane in range(touch.mask.type.count):
        if is_vector(touch.pointer.type):
            address = _as_word(builder, builder.extract_element(touch.pointer, _INT(lane)))
        else:
            address = builder.add(_as_word(builder, touch.pointer), builder.mul(size, _WORD(lane)))
        is_on = builder.extract_element(touch.mask, _INT(lane))
        ranges.append((address, builder.select(is_on, size, _WORD(0))))
    return ranges


def _as_word(builder: ir.IRBuilder, value: int | ir.Value) -> ir.Value:
    if not isinstance(value, ir.Value):
        return _WORD(int(value))
    is_pointer = isinstance(value.type, ir.PointerType)
    return builder.ptrtoint(value, _WORD) if is_pointer else builder.zext(value, _WORD)


def _constant(module: ir.Module, data: bytes) -> ir.Value:
    type_ = ir.ArrayType(_BYTE, len(data))
    variable = ir.GlobalVariable(module, type_, module.get_unique_name("slicewise.checks.data"))
    variable.initializer, variable.global_constant = type_(bytearray(data)), True
    variable.linkage = "private"
    return variable


def _define(module: ir.Module, name: str, *args: ir.Type) -> tuple[ir.Function, ir.IRBuilder]:
    name = module.get_unique_name(f"slicewise.checks.{name}")
    function = ir.Function(module, ir.FunctionType(_VOID, args), name)
    function.linkage = "private"
    function.attributes.add("noinline")
    return function, ir.IRBuilder(function.append_basic_block())


def _call_c(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    """The user's module may have declared the function already, with other types."""
    type_ = ir.FunctionType(result, [each.type for each in args])
    function = builder.module.globals.get(name) or ir.Function(builder.module, type_, name)
    return builder.call(builder.bitcast(function, type_.as_pointer()), args)


def _field(builder: ir.IRBuilder, row: ir.Value, field: int) -> ir.Value:
    return builder.gep(row, [_INT(0), _INT(field)], source_etype=_ROW)


def _for_each_row(
    builder: ir.IRBuilder, table: ir.Value, body: Callable[[ir.Value, list[ir.Value]], None]
) -> None:
    first, before = builder.load(table, typ=_POINTER), builder.block
    head, inside, done = (builder.append_basic_block() for _ in range(3))
    builder.branch(head)
    builder.position_at_end(head)
    row = builder.phi(_POINTER)
    builder.cbranch(builder.icmp_unsigned("==", row, _POINTER(None)), done, inside)
    builder.position_at_end(inside)
    fields = [builder.load(_field(builder, row, n), typ=t) for n, t in enumerate(_ROW.elements)]
    body(row, fields)
    row.add_incoming(first, before)
    row.add_incoming(fields[_NEXT], builder.block)
    builder.branch(head)
    builder.position_at_end(done)


def _meets(builder: ir.IRBuilder, row: list[ir.Value], start: ir.Value, end: ir.Value) -> ir.Value:
    low = builder.select(builder.icmp_unsigned("<", start, row[_START]), row[_START], start)
    high = builder.select(builder.icmp_unsigned("<", end, row[_END]), end, row[_END])
    return builder.icmp_unsigned("<", low, high)


def _define_place(module: ir.Module) -> ir.Function:
    """A slice stays where it was first placed, unless it has `many` places."""
    function, builder = _define(module, "place", _POINTER, _WORD, _WORD, _WORD, _BYTE)
    table, start, end, number, many = function.args
    has_many, spare = builder.trunc(many, ir.IntType(1)), builder.alloca(_POINTER)
    builder.store(_POINTER(None), spare)

    def visit(row: ir.Value, fields: list[ir.Value]) -> None:
        is_same = builder.icmp_unsigned("==", fields[_SLICE], number)
        with builder.if_then(builder.and_(is_same, builder.not_(has_many))):
            builder.ret_void()
        is_empty = builder.icmp_unsigned("==", fields[_START], fields[_END])
        is_within = builder.and_(
            builder.icmp_unsigned("<=", start, fields[_START]),
            builder.icmp_unsigned("<=", fields[_END], end),
        )
        is_replaced = builder.select(is_same, is_within, _meets(builder, fields, start, end))
        is_stale = builder.or_(is_empty, is_replaced)
        with builder.if_then(builder.and_(has_many, is_stale)):
            builder.store(fields[_START], _field(builder, row, _END))
            builder.store(row, spare)

    _for_each_row(builder, table, visit)
    has_no_spare = builder.icmp_unsigned("==", builder.load(spare, typ=_POINTER), _POINTER(None))
    with builder.if_then(has_no_spare):
        row = _call_c(builder, "malloc", _POINTER, _WORD(8 * len(_ROW.elements)))
        builder.store(builder.load(table, typ=_POINTER), _field(builder, row, _NEXT))
        builder.store(row, table)
        builder.store(row, spare)
    row = builder.load(spare, typ=_POINTER)
    for field, value in ((_START, start), (_END, end), (_SLICE, number)):
        builder.store(value, _field(builder, row, field))
    builder.ret_void()
    return function


def _define_release(module: ir.Module) -> ir.Function:
    function, builder = _define(module, "release", _POINTER)
    _for_each_row(builder, function.args[0], lambda row, _: _call_c(builder, "free", _VOID, row))
    builder.ret_void()
    return function


def _define_check(module: ir.Module, on_failure: ir.Function | None) -> ir.Function:
    function, builder = _define(module, "check", _POINTER, _WORD, _WORD, *[_POINTER] * 3)
    table, start, size, verdicts, outside, separated = function.args
    on_failure = on_failure or _define_abort(module)
    end, reached = builder.add(start, size), builder.alloca(_WORD)
    builder.store(start, reached)

    def fail_if(condition: ir.Value, message: ir.Value) -> None:
        with builder.if_then(condition, likely=False):
            builder.call(on_failure, [message])
            builder.ret_void()

    def visit(_: ir.Value, fields: list[ir.Value]) -> None:
        is_in_use = builder.icmp_signed(">=", fields[_SLICE], _WORD(0))
        with builder.if_then(builder.and_(is_in_use, _meets(builder, fields, start, end))):
            place = builder.gep(verdicts, [fields[_SLICE]], source_etype=_BYTE)
            verdict = builder.load(place, typ=_BYTE)
            fail_if(builder.icmp_unsigned("==", verdict, _BYTE(_SEPARATED)), separated)
            here = builder.load(reached)
            holds_next = _meets(builder, fields, here, builder.add(here, _WORD(1)))
            is_own = builder.icmp_unsigned("==", verdict, _BYTE(_OWN))
            builder.store(
                builder.select(builder.and_(is_own, holds_next), fields[_END], here), reached
            )

    # An access may span several of its slices, so passes go on while they cover more of it.
    again = builder.append_basic_block()
    builder.branch(again)
    builder.position_at_end(again)
    before = builder.load(reached)
    _for_each_row(builder, table, visit)
    with builder.if_then(
        builder.icmp_unsigned(">=", builder.sub(builder.load(reached), start), size)
    ):
        builder.ret_void()
    fail_if(builder.icmp_unsigned("==", builder.load(reached), before), outside)
    builder.branch(again)
    return function


def _define_abort(module: ir.Module) -> ir.Function:
    function, builder = _define(module, "abort", _POINTER)
    (message,) = function.args
    length = _call_c(builder, "strlen", _WORD, message)
    for text, size in ((message, length), (_constant(module, b"\n"), _WORD(1))):
        _call_c(builder, "write", _WORD, _INT(2), text, size)
    _call_c(builder, "abort", _VOID)
    builder.unreachable()
    return function
