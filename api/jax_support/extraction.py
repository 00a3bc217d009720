"""One function of a StableHLO module, as a program of its own in HLO text."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import bfloat16

from slicewise.hlo.errors import UnsupportedError
from slicewise.jax_support import callbacks, modules, private
from slicewise.jax_support.modules import MAIN
from slicewise.jax_support.private import ir
from slicewise.runtime.program import aligned_bytes

_LARGEST_CONSTANT_IN_TEXT = 4096  # In elements. As text, a model's weights would take seconds.
_UNLENT_TYPES = {"bf16": bfloat16, "complex<f32>": np.complex64, "complex<f64>": np.complex128}
_DONATION = ("tf.aliasing_output", "jax.buffer_donor")
_IDENTITIES_ON_ONE_DEVICE = frozenset(
    f"stablehlo.{name}" for name in ("all_reduce", "all_gather", "all_to_all", "reduce_scatter")
)
_DEVICE_NUMBERS = frozenset(("stablehlo.partition_id", "stablehlo.replica_id"))


@dataclass(frozen=True)
class Extract:
    """The text takes the function's own parameters, and then `constants`."""

    text: str
    donates: bool
    has_callbacks: bool
    callbacks: Sequence[Callable[..., Any]] = ()
    constants: Sequence[np.ndarray] = ()


def extract(
    module: Any, name: str, host_callbacks: Sequence[Callable[..., Any]], device_count: int = 1
) -> Extract:
    with modules.edited_copy(module) as copy:
        entry = _make_entry(copy, name)
        ops = {key: modules.operations(each) for key, each in modules.functions(copy).items()}
        everything = [op for each in ops.values() for op in each]
        used = callbacks.prepare(everything, host_callbacks) if host_callbacks else []
        collectives = _collectives(everything, device_count)
        hoisted = _Hoister(modules.functions(copy), ops).constants_of(MAIN)
        for op in collectives:
            for result, operand in zip(op.results, op.operands, strict=True):
                result.replace_all_uses_with(operand)
            op.erase()
        donates = "arg_attrs" in entry.attributes and any(map(len, entry.arg_attrs))
        text = private.hlo_text(private.to_bytecode(copy))
    return Extract(text, donates, bool(used), used, list(hoisted.values()))


def _make_entry(module: Any, name: str) -> Any:
    """Layouts and shardings of the arguments and results are left to XLA, around the call."""
    functions = modules.functions(module)
    entry = functions[name]
    if name != MAIN:
        functions[MAIN].operation.erase()
        entry.attributes["sym_name"] = ir.StringAttr.get(MAIN)
        entry.attributes["sym_visibility"] = ir.StringAttr.get("public")
        module.operation.attributes["sym_name"] = ir.StringAttr.get(name)
    if "res_attrs" in entry.attributes:
        del entry.attributes["res_attrs"]
    if "arg_attrs" in entry.attributes:
        entry.arg_attrs = [
            ir.DictAttr.get({key: each[key] for key in _DONATION if key in each})
            for each in entry.arg_attrs
        ]
    modules.drop_unused_functions(module)
    return entry


def _collectives(ops: Sequence[Any], device_count: int) -> list[Any]:
    """The ops that do nothing here. With several devices they stay, and the parser refuses them."""
    if device_count == 1:
        return [op for op in ops if op.name in _IDENTITIES_ON_ONE_DEVICE]
    if any(op.name in _DEVICE_NUMBERS for op in ops):
        raise UnsupportedError("not supported: the index of a device among several")
    return []


class _Constant(NamedTuple):
    identity: object
    type: Any


def _constant_of(op: Any) -> _Constant:
    try:
        return _Constant(op.attributes["value"], op.result.type)
    except TypeError:  # Python cannot hold an attribute of complex numbers.
        return _Constant(object(), op.result.type)


class _Hoister:
    """Turns large constants into parameters, of their function and of all that call it."""

    def __init__(self, functions: dict[str, Any], ops: dict[str, list[Any]]) -> None:
        self._functions, self._ops = functions, ops
        self._found: dict[str, dict[Any, np.ndarray]] = {}

    def constants_of(self, name: str) -> dict[Any, np.ndarray]:
        """The constant and the value behind each new parameter of this function."""
        if name in self._found:
            return self._found[name]
        function, parameters = self._functions[name], {}
        self._found[name] = found = {}

        def parameter(constant: _Constant, value: np.ndarray) -> Any:
            if constant not in found:
                found[constant] = value
                parameters[constant] = function.entry_block.add_argument(
                    constant.type, ir.Location.unknown()
                )
            return parameters[constant]

        for op in self._ops[name]:
            if op.name == "stablehlo.constant":
                if (value := _large_value(op)) is not None:
                    op.result.replace_all_uses_with(parameter(_constant_of(op), value))
                    op.erase()
            elif op.name == "func.call" and (
                needed := self.constants_of(op.attributes["callee"].value)
            ):
                _add_operands(op, [parameter(*each) for each in needed.items()])
        if found:
            types = [each.type for each in function.entry_block.arguments]
            signature = ir.FunctionType.get(types, function.type.results)
            function.attributes["function_type"] = ir.TypeAttr.get(signature)
            if "arg_attrs" in function.attributes:
                function.arg_attrs = [*function.arg_attrs, *[ir.DictAttr.get({})] * len(found)]
        return found


def _large_value(op: Any) -> np.ndarray | None:
    if math.prod(op.result.type.shape) <= _LARGEST_CONSTANT_IN_TEXT:
        return None
    try:
        if (constant := op.attributes["value"]).is_splat:
            return None
        view = np.asarray(memoryview(constant))
    except (TypeError, BufferError):  # MLIR lends out only the types that Python's buffers know.
        if (view := _from_bytecode(op)) is None:  # type: ignore[assignment]
            return None
    value = aligned_bytes(view.nbytes).view(view.dtype).reshape(view.shape)
    value[...] = view
    return value


def _from_bytecode(op: Any) -> np.ndarray | None:
    """MLIR writes the elements of a constant as they lie in memory, in one piece."""
    shape, dtype = op.result.type.shape, _UNLENT_TYPES.get(str(op.result.type.element_type))
    if dtype is None:
        return None
    pieces: list[bytes] = []
    op.write_bytecode(SimpleNamespace(write=pieces.append))
    size = math.prod(shape) * np.dtype(dtype).itemsize
    found = [piece for piece in pieces if len(piece) == size]
    return np.frombuffer(found[0], dtype).reshape(shape) if len(found) == 1 else None


def _add_operands(call: Any, operands: Sequence[Any]) -> None:
    longer = ir.Operation.create(
        call.name,
        [each.type for each in call.results],
        [*call.operands, *operands],
        {name: call.attributes[name] for name in call.attributes},
        loc=call.location,
        ip=ir.InsertionPoint(call),
    )
    for old, new in zip(call.results, longer.results, strict=True):
        old.replace_all_uses_with(new)
    call.erase()
