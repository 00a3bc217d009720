"""The handle on an instruction's result, with NumPy's operators and methods."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from slicewise.hlo.builder import shaping
from slicewise.hlo.builder.indexing import At, Selection
from slicewise.hlo.builder.scopes import Scope
from slicewise.hlo.errors import ShapeError, UnsupportedError
from slicewise.hlo.ir import Instruction
from slicewise.hlo.types import (
    ELEMENT_OF_DTYPE,
    ELEMENT_TYPES,
    PRED,
    ArrayType,
    Dim,
    ElementType,
    ListType,
    RefType,
    Type,
)

if TYPE_CHECKING:
    from slicewise.hlo.builder.builder import Builder

Axes = int | Sequence[int] | None


def element_type(spelled: Any) -> ElementType:
    """The element type that `"f32"`, `np.float32` or the like stands for."""
    if isinstance(spelled, ElementType):
        return spelled
    if isinstance(spelled, str) and spelled in ELEMENT_TYPES:
        return ELEMENT_TYPES[spelled]
    try:
        # To NumPy, "u4" and "f8" count bytes, and None is float64: neither is what was meant.
        if spelled is not None and not (isinstance(spelled, str) and len(spelled) < 4):
            return ELEMENT_OF_DTYPE[np.dtype(spelled)]
    except (TypeError, KeyError):
        pass
    raise UnsupportedError(f"not supported: element type {spelled}")


def _operator(opcode: str, **attrs: Any) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        return self.builder.elementwise(opcode, self, other, **attrs)

    return apply


def _reflected(method: Callable[[Value, Any], Value]) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        return method(self.builder.value(other, self.dtype), self)

    return apply


class Value:
    """An array, a reference, a list or a token. A tuple is a Python tuple of these."""

    __array_ufunc__ = None  # Makes `array + value` come to __radd__.

    def __init__(self, builder: Builder, scope: Scope, instruction: Instruction) -> None:
        self.builder = builder
        self.scope = scope
        self.instruction = instruction
        self.dimension: Dim = "?"  # For a size: what a type calls it.

    def __repr__(self) -> str:
        return f"<value {self.instruction.name}: {self.type}>"

    def named(self, name: str) -> Value:
        """Give the instruction a name, by which the module and its reports know it."""
        self.instruction.name = name
        return self

    @property
    def type(self) -> Type:
        return self.instruction.type

    @property
    def array(self) -> ArrayType:
        if not isinstance(self.type, ArrayType | RefType):
            raise ShapeError(f"expected an array, not {self.type}")
        return self.instruction.array

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.element.dtype

    @property
    def ndim(self) -> int:
        if self.array.dims is None:
            raise ShapeError(f"this needs the rank of {self.type}, which is unknown")
        return self.array.rank

    @property
    def shape(self) -> tuple[Any, ...]:
        """An integer for each static size, and an s32 scalar for each open one."""
        dims = zip(range(self.ndim), self.array.dims or (), strict=True)
        return tuple(dim if isinstance(dim, int) else self.size(axis) for axis, dim in dims)

    def size(self, axis: int) -> Value:
        """The size of an axis, as an s32 scalar."""
        dims = self.array.dims
        axis = axis if dims is None else shaping.axis_of(axis, len(dims))
        array = self.read() if isinstance(self.type, RefType) else self
        size = self.builder.op("get-dimension-size", array, dimensions=[axis])
        size.dimension = "?" if dims is None else dims[axis]
        return size

    def __bool__(self) -> bool:
        raise ShapeError("a value is not known while building; use cond or where instead of `if`")

    def __iter__(self) -> Iterator[Value]:
        dims = self.array.dims
        if not dims or not isinstance(dims[0], int):
            raise ShapeError(f"{self.type} has no static length to iterate over")
        return (self[position] for position in range(dims[0]))

    __hash__ = object.__hash__
    __eq__ = _operator("compare", direction="EQ")  # type: ignore[assignment]
    __ne__ = _operator("compare", direction="NE")  # type: ignore[assignment]
    __lt__ = _operator("compare", direction="LT")
    __le__ = _operator("compare", direction="LE")
    __gt__ = _operator("compare", direction="GT")
    __ge__ = _operator("compare", direction="GE")
    __add__ = _operator("add")
    __sub__ = _operator("subtract")
    __mul__ = _operator("multiply")
    __pow__ = _operator("power")
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shift-left")

    def __rshift__(self, other: Any) -> Value:
        kind = "arithmetic" if self.array.element.kind == "signed" else "logical"
        return self.builder.elementwise(f"shift-right-{kind}", self, other)

    def __truediv__(self, other: Any) -> Value:
        if self.array.element.is_integer:
            raise ShapeError("/ is not defined for integers; use //, or astype first")
        return self.builder.elementwise("divide", self, other)

    def _truncated_remainder(self, divisor: Value) -> tuple[Value, Value]:
        """HLO's remainder, and where rounding down differs from its rounding towards zero."""
        remainder = self.builder.elementwise("remainder", self, divisor)
        return remainder, (remainder != 0) & ((remainder < 0) != (divisor < 0))

    def __mod__(self, other: Any) -> Value:
        divisor = self.builder.value(other, self.dtype)
        remainder, differs = self._truncated_remainder(divisor)
        remainder = self.builder.where(differs, remainder + divisor, remainder)
        if self.array.element.is_integer:
            return self.builder.where(divisor == 0, 0, remainder)
        return abs(remainder) * self.builder.sign(divisor)  # Even a zero has the divisor's sign.

    def __floordiv__(self, other: Any) -> Value:
        divisor = self.builder.value(other, self.dtype)
        remainder, differs = self._truncated_remainder(divisor)
        where, ratio = self.builder.where, self.builder.elementwise("divide", self, divisor)
        if self.array.element.is_integer:
            return where(divisor == 0, 0, ratio - differs.astype(self.dtype))
        # Not the floor of the ratio, which may have been rounded up to an integer.
        quotient = self.builder.round((self - remainder) / divisor) - differs.astype(self.dtype)
        return where(divisor == 0, ratio, where(quotient == 0, ratio * 0, quotient))

    def __matmul__(self, other: Any) -> Value:
        return shaping.matmul(self, self.builder.value(other, self.dtype))

    __radd__ = _reflected(__add__)
    __rsub__ = _reflected(__sub__)
    __rmul__ = _reflected(__mul__)
    __rpow__ = _reflected(__pow__)
    __rand__ = _reflected(__and__)
    __ror__ = _reflected(__or__)
    __rxor__ = _reflected(__xor__)
    __rlshift__ = _reflected(__lshift__)
    __rrshift__ = _reflected(__rshift__)
    __rtruediv__ = _reflected(__truediv__)
    __rmod__ = _reflected(__mod__)
    __rfloordiv__ = _reflected(__floordiv__)
    __rmatmul__ = _reflected(__matmul__)

    def __neg__(self) -> Value:
        return self.builder.op("negate", self)

    def __invert__(self) -> Value:
        return self.builder.op("not", self)

    def __abs__(self) -> Value:
        return self if self.array.element.kind == "unsigned" else self.builder.op("abs", self)

    def astype(self, dtype: Any) -> Value:
        type_ = ArrayType(element_type(dtype), self.array.dims)
        if type_.element is PRED and self.array.element.kind == "complex":
            return self != 0  # HLO's convert looks only at the real part.
        return self if type_ == self.type else self.builder.op("convert", self, type=type_)

    def reshape(self, *shape: Any) -> Value:
        """Sizes are integers, names or scalars, and one may be -1. Or pass one array of sizes."""
        if len(shape) == 1 and isinstance(shape[0], Value) and shape[0].array.dims != ():
            return self.builder.op("dynamic-reshape", self, shape[0])
        return shaping.reshape(self, shaping.as_sizes(shape[0] if len(shape) == 1 else shape))

    def broadcast_to(self, shape: Any) -> Value:
        sizes = shaping.as_sizes(shape)
        result = shaping.broadcast_to(self, sizes)
        if result is not self or self.array.is_static:
            return result
        # Nothing stretches, but an op has to confirm the open sizes once they are known.
        element, axes = self.array.element, range(len(sizes))
        return shaping.sized(self.builder, "broadcast", [self], element, sizes, dimensions=axes)

    def transpose(self, *axes: Any) -> Value:
        order = shaping.as_sizes(axes[0] if len(axes) == 1 else axes)
        dimensions = self._axes(order) if axes else range(self.ndim)[::-1]
        return self.builder.op("transpose", self, dimensions=dimensions)

    @property
    def T(self) -> Value:
        return self.transpose()

    def _axes(self, axis: Any) -> list[int]:
        axes = range(self.ndim) if axis is None else np.atleast_1d(axis).tolist()
        return [shaping.axis_of(each, self.ndim) for each in axes]

    def reduce(
        self, combine: Callable[..., Any], initial: Any, axis: Axes = None, keepdims: bool = False
    ) -> Value:
        """Fold with an associative function of two scalars, for which `initial` is neutral."""
        if self.array.dims is None and axis is None and not keepdims:
            return self.reshape(-1).reduce(combine, initial)
        builder, scalar, axes = self.builder, ArrayType(self.array.element), self._axes(axis)
        result = builder.op(
            "reduce",
            self,
            builder.value(initial, self.dtype),
            dimensions=sorted(axes),
            to_apply=builder.computation(combine, scalar, scalar),
        )
        if not keepdims:
            return result
        sizes = enumerate(shaping.sizes_of(self))
        return result.reshape([1 if position in axes else size for position, size in sizes])

    def _numeric(self) -> Value:
        return self.astype("s32") if self.array.element.kind == "pred" else self

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Value:
        return self._numeric().reduce(Value.__add__, 0, axis, keepdims)

    def prod(self, axis: Axes = None, keepdims: bool = False) -> Value:
        return self._numeric().reduce(Value.__mul__, 1, axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Value:
        return self.reduce(self.builder.maximum, self._extremes()[0], axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Value:
        return self.reduce(self.builder.minimum, self._extremes()[1], axis, keepdims)

    def any(self, axis: Axes = None, keepdims: bool = False) -> Value:
        return self.astype("pred").reduce(Value.__or__, False, axis, keepdims)

    def all(self, axis: Axes = None, keepdims: bool = False) -> Value:
        return self.astype("pred").reduce(Value.__and__, True, axis, keepdims)

    def _extremes(self) -> tuple[Any, Any]:
        element = self.array.element
        if element.is_integer:
            return int(np.iinfo(element.dtype).min), int(np.iinfo(element.dtype).max)
        return (False, True) if element.kind == "pred" else (-np.inf, np.inf)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.type, ListType):
            return self.builder.op("list-get", self, index)
        if index is ...:
            return self.read() if isinstance(self.type, RefType) else self
        return Selection(self, index).read()

    def __setitem__(self, index: Any, update: Any) -> None:
        if not isinstance(self.type, RefType):
            raise ShapeError(f"{self.type} is immutable; use x.at[index].set(y), or a reference")
        if index is ...:
            self.write(update)
        else:
            Selection(self, index).write(update)

    @property
    def at(self) -> At:
        return At(self)

    def read(self) -> Value:
        return self.builder.op("read-ref", self)

    def write(self, update: Any) -> None:
        value = self.builder.value(update, self.dtype)
        cell, dims = self.array, value.array.dims
        if dims is not None and dims != cell.dims:
            if cell.dims is None:
                value, _ = shaping.broadcast_together([value, self.read()])
            else:
                value = shaping.broadcast_to(value, shaping.sizes_of(self))
        self.builder.op("write-ref", self, value)

    def view(self, shape: Any, offset: int = 0) -> Value:
        """A reference to the run of this one's elements that starts at a flat offset."""
        dims: Any = tuple(shaping.as_sizes(shape))
        if not all(isinstance(dim, str) or (isinstance(dim, int) and dim >= 0) for dim in dims):
            raise ShapeError(f"a view's sizes must be counts or names, not {list(dims)}")
        type_ = RefType(ArrayType(self.array.element, dims))
        return self.builder.op("view-ref", self, type=type_, offset=offset)

    def append(self, item: Any) -> None:
        self.builder.op("list-append", self, item)
