"""JAX's host callbacks as `external` ops, in the order in which the function made them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from jax.experimental.buffer_callback import ExecutionStage
from jax.interpreters.mlir import dtype_to_ir_type

from slicewise.hlo.custom_calls import CALLBACK_TARGET
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.ops import make
from slicewise.hlo.types import ELEMENT_TYPES, TokenType, TupleType
from slicewise.hlo.verifier import dependency_order
from slicewise.jax_support.private import ir, stablehlo

_PARTITIONED_TARGET = "xla_ffi_partitioned_python_cpu_callback"
_BUFFER_TARGET = "xla_buffer_python_cpu_callback"
_OPS_THAT_MAY_CALL_BACK = frozenset(
    ("stablehlo.custom_call", "stablehlo.while", "stablehlo.case", "stablehlo.if", "func.call")
)
_TURN_KEY = "slicewise_turn"
_TURN = re.compile(rf'{_TURN_KEY}="(\d+)"')
_NAME = re.compile(r"\s*(?:ROOT )?(\S+)")


def prepare(
    ops: Sequence[Any], callbacks: Sequence[Callable[..., Any]]
) -> list[Callable[..., Any]]:
    """Make all callbacks among these StableHLO ops one kind, and give the functions that they use.

    The ops are also numbered in program order, which printing as HLO loses.
    """
    used: list[Callable[..., Any]] = []
    for turn, op in enumerate(ops):
        if op.name not in _OPS_THAT_MAY_CALL_BACK:
            continue
        attributes = op.attributes
        number = ir.StringAttr.get(str(turn))
        attributes["mhlo.frontend_attributes"] = ir.DictAttr.get({_TURN_KEY: number})
        target = op.name == "stablehlo.custom_call" and attributes["call_target_name"].value
        if target in (CALLBACK_TARGET, _PARTITIONED_TARGET, _BUFFER_TARGET):
            key = "mhlo.backend_config" if "mhlo.backend_config" in attributes else "backend_config"
            index = attributes[key]["index"]
            callback = callbacks[index.value]
            attributes["call_target_name"] = ir.StringAttr.get(CALLBACK_TARGET)
            attributes[key] = ir.DictAttr.get({"index": ir.IntegerAttr.get(index.type, len(used))})
            used.append(_returning(callback, op) if target == _BUFFER_TARGET else callback)
    return used


class _Buffer(np.ndarray):
    """An array with the one attribute of XLA's buffers that NumPy spells differently."""

    @property
    def writeable(self) -> bool:
        return self.flags.writeable


def _returning(callback: Callable[..., Any], op: Any) -> Callable[..., Any]:
    """A callback that returns its results, from one that writes them into buffers."""
    types = [(each.type.shape, _dtype(each.type.element_type)) for each in op.results]
    aliases = op.opview.output_operand_aliases or ()
    sources = {
        sum(alias.output_tuple_indices): alias.operand_index
        for alias in map(stablehlo.OutputOperandAlias, aliases)
    }
    context = SimpleNamespace(stage=ExecutionStage.EXECUTE)

    def call(*operands: np.ndarray) -> list[np.ndarray]:
        results = [
            operands[sources[at]].copy() if at in sources else np.zeros(shape, dtype)
            for at, (shape, dtype) in enumerate(types)
        ]
        callback(context, *(each.view(_Buffer) for each in (*operands, *results)))
        return results

    return call


def _dtype(element: Any) -> np.dtype[Any]:
    known = (each.dtype for each in ELEMENT_TYPES.values())
    # Any other type is refused when the program is parsed.
    return next((each for each in known if dtype_to_ir_type(each) == element), np.dtype(np.void))


def externals(callbacks: Sequence[Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    """The function behind each target that `replace_callbacks` can name."""
    functions: dict[str, Callable[..., Any]] = {}
    for index, callback in enumerate(callbacks):
        functions[_target(index, has_token=False)] = callback
        functions[_target(index, has_token=True)] = partial(_call_with_token, callback)
    return functions


def _target(index: int, has_token: bool) -> str:
    return f"{'ordered_' if has_token else ''}callback_{index}"


def _call_with_token(callback: Callable[..., Any], *operands: Any) -> Any:
    return callback(None, *operands)[1:]


def replace_callbacks(module: Module, text: str) -> None:
    """Edit the module that was parsed from this text."""
    turns = _turns(text)
    calling_back: set[Computation] = set()
    for computation in module.computations:
        effects = [
            op
            for op in computation.instructions
            if op.name in turns and (_is_callback(op) or not calling_back.isdisjoint(op.called))
        ]
        if effects:
            calling_back.add(computation)
            effects.sort(key=lambda op: turns[op.name])
            computation.instructions = [
                step
                for op in _with_effects_in_order(computation.instructions, effects)
                for step in (_as_external(op) if _is_callback(op) else [op])
            ]


def _turns(text: str) -> dict[str, int]:
    turns = {}
    for mark in _TURN.finditer(text):
        name = _NAME.match(text, text.rfind("\n", 0, mark.start()))
        assert name is not None
        turns[name[1]] = int(mark[1])
    return turns


def _is_callback(op: Instruction) -> bool:
    return op.opcode == "custom-call" and op.attrs["custom_call_target"] == CALLBACK_TARGET


def _with_effects_in_order(
    instructions: Sequence[Instruction], effects: Sequence[Instruction]
) -> list[Instruction]:
    needs = {op: op.operands for op in instructions}
    for earlier, later in itertools.pairwise(effects):
        needs[later] = (earlier, *later.operands)
    return dependency_order(needs, needs.__getitem__, "")


def _as_external(call: Instruction) -> list[Instruction]:
    """The steps that stand for the custom call. It becomes the last, so that it keeps its users."""
    tokens = [each for each in call.operands if isinstance(each.type, TokenType)]
    arrays = call.operands[len(tokens) :]
    types = call.type.elements if isinstance(call.type, TupleType) else (call.type,)
    results = types[len(tokens) :]
    external = make(
        "external",
        arrays,
        TupleType(results),
        name=f"{call.name}.host",
        metadata=call.metadata,
        target=_target(call.attrs["backend_config"]["index"], bool(tokens)),
        signature=f"({', '.join('_' * len(arrays))}) -> ({', '.join('_' * len(results))})",
    )
    parts = [
        make("get-tuple-element", [external], name=f"{call.name}.result{index}", index=index)
        for index in range(len(results))
    ]
    whole = make("tuple" if isinstance(call.type, TupleType) else "copy", [*tokens, *parts])
    call.opcode, call.operands, call.attrs = whole.opcode, whole.operands, whole.attrs
    return [external, *parts, call]
