"""The commonest instructions, spelled out when they are built.

llvmlite validates, names and formats each instruction in several passes, which for straight-line
kernels costs more than LLVM's own optimizer. LLVM's verifier still sees all of them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial

from llvmlite import ir

from slicewise.emitter.llvmlite_private import SpelledInstruction, append_instruction
from slicewise.emitter.values import BIT, VOID, is_pair

_vector_of = cache(ir.VectorType)
_RELATIONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


def _binary(opname: str) -> Callable[..., ir.Value]:
    def build(
        self: LineBuilder, lhs: ir.Value, rhs: ir.Value, name: str = "", flags: Sequence[str] = ()
    ) -> ir.Value:
        text = f"{' '.join([*flags, str(lhs.type)])} {lhs.get_reference()}, {rhs.get_reference()}"
        return self.line(lhs.type, opname, text, lhs, rhs)

    return build


def _comparison(opname: str, prefix: str) -> Callable[..., ir.Value]:
    def build(self: LineBuilder, relation: str, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
        name = _RELATIONS.get(relation)
        has_prefix = name is not None and (opname == "fcmp" or name not in ("eq", "ne"))
        text = f"{prefix * has_prefix}{name or relation} {_typed(lhs)}, {rhs.get_reference()}"
        is_vector = isinstance(lhs.type, ir.VectorType)
        type_ = _vector_of(BIT, lhs.type.count) if is_vector else BIT
        return self.line(type_, opname, text, lhs, rhs)

    return build


def _cast(opname: str) -> Callable[..., ir.Value]:
    def build(self: LineBuilder, value: ir.Value, type_: ir.Type) -> ir.Value:
        if value.type == type_:
            return value
        return self.line(type_, opname, f"{_typed(value)} to {type_}", value)

    return build


def _typed(value: ir.Value) -> str:
    return f"{value.type} {value.get_reference()}"


@lru_cache(maxsize=1024)
def _mask(lanes: tuple[int, ...]) -> str:
    return f"<{len(lanes)} x i32> <i32 {', i32 '.join(map(str, lanes))}>"


class LineBuilder(ir.IRBuilder):
    add, sub, mul = _binary("add"), _binary("sub"), _binary("mul")
    fadd, fsub, fmul, fdiv = _binary("fadd"), _binary("fsub"), _binary("fmul"), _binary("fdiv")
    and_, or_, xor = _binary("and"), _binary("or"), _binary("xor")
    icmp_signed, icmp_unsigned = _comparison("icmp", "s"), _comparison("icmp", "u")
    fcmp_ordered, fcmp_unordered = _comparison("fcmp", "o"), _comparison("fcmp", "u")
    bitcast, ptrtoint = _cast("bitcast"), _cast("ptrtoint")

    def line(self, type_: ir.Type, opname: str, text: str, *operands: ir.Value) -> ir.Value:
        """An instruction that has a result."""
        function = self.block.parent
        function.line_count = number = getattr(function, "line_count", 0) + 1
        name = f"v{number}"
        line = SpelledInstruction(self.block, type_, opname, name, f"%{name} = {opname} {text}")
        line.operands = operands
        append_instruction(self, line)
        return line

    def select(self, condition: ir.Value, then: ir.Value, otherwise: ir.Value) -> ir.Value:
        operands = condition, then, otherwise
        return self.line(then.type, "select", ", ".join(map(_typed, operands)), *operands)

    def fneg(self, value: ir.Value, flags: Sequence[str] = ()) -> ir.Value:
        return self.line(value.type, "fneg", " ".join([*flags, _typed(value)]), value)

    def element_pointer(self, base: ir.Value, element: ir.Type, offset: ir.Value) -> ir.Value:
        text = f"inbounds {element}, {_typed(base)}, {_typed(offset)}"
        return self.line(base.type, "getelementptr", text, base, offset)

    def load_from(self, pointer: ir.Value, type_: ir.Type, align: int) -> ir.Instruction:
        return self.line(type_, "load", f"{type_}, {_typed(pointer)}, align {align}", pointer)

    def store_to(self, pointer: ir.Value, value: ir.Value, align: int) -> ir.Instruction:
        text = f"store {_typed(value)}, {_typed(pointer)}, align {align}"
        line = SpelledInstruction(self.block, VOID, "store", "", text)
        line.operands = value, pointer
        append_instruction(self, line)
        return line

    def call_plainly(self, function: ir.Function, operands: Sequence[ir.Value]) -> ir.Value:
        """A call that has a result, and no attributes or flags."""
        result = function.ftype.return_type
        text = f"{result} {function.get_reference()}({', '.join(map(_typed, operands))})"
        return self.line(result, "call", text, function, *operands)

    def opaque(self, integer: ir.Value) -> ir.Value:
        """The same number at no cost, of which LLVM knows nothing."""
        call = f'{integer.type} asm "", "=r,0"({_typed(integer)})'
        return self.line(integer.type, "call", f"{call} nounwind willreturn memory(none)", integer)

    def pair(self, first: ir.Value, second: ir.Value) -> ir.Value:
        empty = ir.Constant(ir.LiteralStructType([first.type] * 2), None)
        return self.insert_value(self.insert_value(empty, first, 0), second, 1)

    def part(self, pair: ir.Value, position: int) -> ir.Value:
        """Of a pair that was just put together, it takes no instruction."""
        while isinstance(pair, ir.InsertValue):
            if pair.indices == [position]:
                return pair.value
            pair = pair.aggregate
        return self.extract_value(pair, position)

    def on_parts(self, build: Callable[..., ir.Value], *pairs: ir.Value) -> ir.Value:
        return self.pair(*(build(*(self.part(each, k) for each in pairs)) for k in range(2)))

    def shuffle(self, first: ir.Value, second: ir.Value, lanes: Sequence[int]) -> ir.Value:
        if is_pair(first):
            return self.on_parts(partial(self.shuffle, lanes=lanes), first, second)
        type_ = _vector_of(first.type.element, len(lanes))
        text = f"{_typed(first)}, {_typed(second)}, {_mask(tuple(lanes))}"
        return self.line(type_, "shufflevector", text, first, second)

    def extract_lane(self, vector: ir.Value, lane: int) -> ir.Value:
        if is_pair(vector):
            return self.on_parts(partial(self.extract_lane, lane=lane), vector)
        return self.line(
            vector.type.element, "extractelement", f"{_typed(vector)}, i32 {lane}", vector
        )

    def insert_lane(self, vector: ir.Value, scalar: ir.Value, lane: int) -> ir.Value:
        if is_pair(vector):
            return self.on_parts(partial(self.insert_lane, lane=lane), vector, scalar)
        text = f"{_typed(vector)}, {_typed(scalar)}, i32 {lane}"
        return self.line(vector.type, "insertelement", text, vector, scalar)
