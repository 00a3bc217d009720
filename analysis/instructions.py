"""What llvmlite's instructions do not say themselves: sizes, control flow and bytes touched."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from llvmlite import binding, ir

_USUAL_LAYOUT = "e-i64:64-i128:128"  # That of x86-64 and 64-bit Arm, for a module that names none.


class Touch(NamedTuple):
    """`size` bytes at `pointer`. With a `mask`, that is for each lane that is switched on."""

    pointer: ir.Value
    size: int | ir.Value
    reads: bool
    writes: bool
    mask: ir.Value | None = None


class Layout:
    """The sizes of a module's types."""

    def __init__(self, module: ir.Module) -> None:
        self.module = module
        self._data = binding.create_target_data(module.data_layout or _USUAL_LAYOUT)
        self._known: dict[str, tuple[int, int]] = {}
        self.word = self.size(ir.PointerType())

    def size(self, type_: ir.Type) -> int:
        """The distance from one element of an array to the next."""
        return self._measure(type_)[0]

    def bytes_touched(self, type_: ir.Type) -> int:
        """Unlike `size`, without the padding of odd integers and vectors."""
        count, lane = (type_.count, type_.element) if is_vector(type_) else (1, type_)
        bits = lane.width if isinstance(lane, ir.IntType) else 8 * self.size(lane)
        return (count * bits + 7) // 8

    def offsets(self, aggregate: ir.Aggregate) -> Iterator[int]:
        end = 0
        for element in aggregate.elements:
            size, alignment = self._measure(element)
            start = end if getattr(aggregate, "packed", False) else end + -end % alignment
            yield start
            end = start + size

    def offset(self, gep: ir.Instruction) -> int | None:
        """The bytes that a `getelementptr` adds, if that is a constant."""
        total, type_ = 0, ir.ArrayType(gep.source_etype, 0)
        for operand in gep.operands[1:]:
            index = integer(operand)
            if index is None:
                return None
            if isinstance(type_, ir.BaseStructType):
                total, type_ = total + list(self.offsets(type_))[index], type_.elements[index]
            else:
                total, type_ = total + index * self.size(type_.element), type_.element
        return total

    def _measure(self, type_: ir.Type) -> tuple[int, int]:
        key, where = str(type_), (self._data, self.module.context)
        if key not in self._known:
            self._known[key] = type_.get_abi_size(*where), type_.get_abi_alignment(*where)
        return self._known[key]


def integer(value: ir.Value) -> int | None:
    """The signed value of an integer constant."""
    if not isinstance(value, ir.Constant) or not isinstance(value.type, ir.IntType):
        return None
    if value.constant is not None and not isinstance(value.constant, int):
        return None
    half = 1 << value.type.width - 1
    return ((value.constant or 0) + half) % (2 * half) - half


def is_vector(type_: ir.Type) -> bool:
    return isinstance(type_, ir.VectorType)


def is_pointer(type_: ir.Type) -> bool:
    """Also true of a vector or an aggregate with a pointer in it."""
    if isinstance(type_, ir.VectorType | ir.ArrayType):
        return is_pointer(type_.element)
    if isinstance(type_, ir.BaseStructType):
        return any(map(is_pointer, type_.elements))
    return isinstance(type_, ir.PointerType)


def callee_name(call: ir.Instruction) -> str:
    return call.callee.name if isinstance(call.callee, ir.GlobalValue) else "an indirect call"


def touches(op: ir.Instruction, layout: Layout) -> list[Touch]:
    """What a load, a store, an atomic or a memory intrinsic touches. A write comes first."""
    name, operands = op.opname, op.operands
    if name in ("load", "load atomic"):
        return [Touch(operands[0], layout.bytes_touched(op.type), True, False)]
    if name in ("store", "store atomic"):
        return [Touch(operands[1], layout.bytes_touched(operands[0].type), False, True)]
    if name in ("atomicrmw", "cmpxchg"):
        return [Touch(operands[0], layout.bytes_touched(operands[1].type), True, True)]
    if name != "call":
        return []
    callee, args = callee_name(op), op.args
    if callee.startswith(("llvm.memcpy.", "llvm.memmove.", "llvm.memset.")):
        size = args[2] if (count := integer(args[2])) is None or count < 0 else count
        target = Touch(args[0], size, False, True)
        return [target] if "memset" in callee else [target, Touch(args[1], size, True, False)]
    if callee.startswith(("llvm.masked.load.", "llvm.masked.gather.")):
        return [Touch(args[0], layout.size(op.type.element), True, False, args[-2])]
    if callee.startswith(("llvm.masked.store.", "llvm.masked.scatter.")):
        return [Touch(args[1], layout.size(args[0].type.element), False, True, args[-1])]
    return []


def successors(block: ir.Block) -> list[ir.Block]:
    last = block.terminator
    named = [getattr(last, name, None) for name in ("default", "normal_to", "unwind_to")]
    listed = [*getattr(last, "destinations", ()), *(to for _, to in getattr(last, "cases", ()))]
    return [each for each in (*last.operands, *named, *listed) if isinstance(each, ir.Block)]


def predecessors(function: ir.Function) -> dict[ir.Block, list[ir.Block]]:
    """For the blocks that can run, in an order in which a value is defined before it is used."""
    found: dict[ir.Block, list[ir.Block]] = {function.blocks[0]: []}
    pending = [function.blocks[0]]
    for block in pending:
        for each in successors(block):
            if each not in found:
                pending.append(each)
            found.setdefault(each, []).append(block)
    return found
