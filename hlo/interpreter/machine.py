"""Runs computations one instruction at a time, in the order written.

A value is an ndarray, which nothing ever writes to, or a tuple, a Reference, a list, or None for
a token.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slicewise.hlo.arguments import named_sizes, shape_fits
from slicewise.hlo.errors import Error, ShapeError, UnsupportedError
from slicewise.hlo.externals import run_host_op
from slicewise.hlo.interpreter import (
    custom_calls,
    elementwise,
    indexing,
    linear,
    movement,
    normalization,
    random_bits,
    reductions,
    references,
)
from slicewise.hlo.interpreter.boundary import Boundary
from slicewise.hlo.interpreter.references import Reference
from slicewise.hlo.interpreter.step import Array, Rule, Step
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.ops import CALLS, IDENTITIES, STRUCTURE
from slicewise.hlo.types import ArrayType, RefType, Type, leaves
from slicewise.hlo.variables import RANDOM_STREAM, RANDOM_STREAM_TYPE, Variables

Observer = Callable[[Instruction, Any], None]

RULES: dict[str, Rule] = {
    **custom_calls.RULES,
    **elementwise.RULES,
    **indexing.RULES,
    **linear.RULES,
    **movement.RULES,
    **normalization.RULES,
    **random_bits.RULES,
    **reductions.RULES,
    **references.RULES,
}

# On scalars, these ops do the same to each position if they are given whole arrays instead.
_POINTWISE = {*elementwise.RULES, *CALLS, *IDENTITIES, *STRUCTURE, "constant"}


@dataclass
class Machine:
    variables: Variables
    externals: Mapping[str, Callable[..., Any]] | None = None
    observer: Observer | None = None
    sizes: dict[str, int] = field(default_factory=dict)
    caller_errstate: Mapping[str, Any] = field(default_factory=np.geterr)
    _plans: dict[Computation, _Plan] = field(default_factory=dict)

    def run(self, computation: Computation, arguments: Sequence[Any]) -> Any:
        plan = self._plan(computation)
        values: dict[Instruction, Any] = {}
        for instruction in computation.instructions:
            operands = [values[operand] for operand in instruction.operands]
            if instruction.opcode == "parameter":
                value = arguments[instruction.attrs["number"]]
            elif instruction in plan.open:
                value = self._evaluate_open(instruction, operands)
            else:
                value = self.evaluate(instruction, operands)
            values[instruction] = value
            if self.observer:
                self.observer(instruction, value)
            for dead in plan.last_read_by.get(instruction, ()):
                del values[dead]
        return values[computation.root]

    def evaluate(self, instruction: Instruction, operands: Sequence[Any]) -> Any:
        opcode = instruction.opcode
        if opcode in RULES:
            value = RULES[opcode](Step(instruction, self._apply, self.sizes), *operands)
            return np.asarray(value) if isinstance(value, np.generic) else value
        if opcode in MACHINE_RULES:
            return MACHINE_RULES[opcode](self, instruction, operands)
        raise UnsupportedError(f"the interpreter cannot run {opcode}")

    def _plan(self, computation: Computation) -> _Plan:
        if computation not in self._plans:
            self._plans[computation] = _Plan(computation)
        return self._plans[computation]

    def _apply(self, computation: Computation, arrays: list[Array]) -> list[Array]:
        shape = arrays[0].shape
        if self._plan(computation).pointwise:
            results = _as_tuple(self.run(computation, arrays))
            return [x if x.shape == shape else np.broadcast_to(x, shape) for x in results]
        outputs = [
            np.empty(shape, type_.element.dtype)
            for _, type_ in leaves(computation.root.type)
            if isinstance(type_, ArrayType)
        ]
        for index in np.ndindex(shape):
            results = _as_tuple(self.run(computation, [x[*index, ...] for x in arrays]))
            for output, result in zip(outputs, results, strict=True):
                output[index] = result
        return outputs

    def _evaluate_open(self, instruction: Instruction, operands: list[Any]) -> Any:
        """Checks on the actual arrays what the verifier could not check on open shapes."""
        try:
            _check_same_shapes(instruction, operands)
            value = self.evaluate(instruction, operands)
        except (ValueError, IndexError) as error:
            # What control flow or a host op raises is not about this op's shapes.
            if isinstance(error, Error) or instruction.opcode in MACHINE_RULES:
                raise
            shapes = ", ".join(str(list(x.shape)) for x in operands if hasattr(x, "shape"))
            raise ShapeError(
                f"{instruction.name}: {instruction.opcode} of {shapes}: {error}"
            ) from None
        self._check_result(instruction, value)
        return value

    def _check_result(self, instruction: Instruction, value: Any) -> None:
        for path, type_ in leaves(instruction.type):
            leaf = value
            for position in path:
                leaf = leaf[position]
            if (array := _array_in(type_)) and not shape_fits(array, leaf.shape):
                raise ShapeError(f"{instruction.name}: {list(leaf.shape)} does not fit {type_}")
        for dim, size, _ in named_sizes(instruction.type, value):
            if self.sizes.setdefault(dim, size) != size:
                message = f"dimension {dim} is {size} here, but {self.sizes[dim]} before"
                raise ShapeError(f"{instruction.name}: {message}")


class _Plan:
    """What is worth working out once for a computation that may run many times."""

    def __init__(self, computation: Computation) -> None:
        instructions = computation.instructions
        last_reader = {operand: user for user in instructions for operand in user.operands}
        last_reader.pop(computation.root, None)
        self.last_read_by: dict[Instruction, list[Instruction]] = {}
        for operand, user in last_reader.items():
            self.last_read_by.setdefault(user, []).append(operand)
        open_values = {each for each in instructions if _is_open(each.type)}
        self.open = open_values | {
            each for each in instructions if not open_values.isdisjoint(each.operands)
        }
        self.pointwise = _is_pointwise(computation)


def _array_in(type_: Type) -> ArrayType | None:
    if isinstance(type_, RefType):
        return type_.array
    return type_ if isinstance(type_, ArrayType) else None


def _is_open(type_: Type) -> bool:
    return any((array := _array_in(leaf)) and not array.is_static for _, leaf in leaves(type_))


def _is_pointwise(computation: Computation) -> bool:
    return all(
        instruction.opcode in _POINTWISE
        and all(_is_scalar(leaf) for _, leaf in leaves(instruction.type))
        and all(map(_is_pointwise, instruction.called))
        for instruction in computation.instructions
    )


def _is_scalar(type_: Type) -> bool:
    return isinstance(type_, ArrayType) and type_.dims == ()


def _check_same_shapes(instruction: Instruction, operands: list[Any]) -> None:
    """NumPy would broadcast a size of 1, where HLO requires equal shapes."""
    opcode = instruction.opcode
    if opcode in elementwise.RULES or opcode in ("map", "sort", "stochastic-convert"):
        may_be_scalar = {"select": (0,), "clamp": (0, 2)}.get(opcode, ())
        operands = [x for at, x in enumerate(operands) if x.ndim or at not in may_be_scalar]
    elif opcode in ("reduce", "reduce-window", "scatter"):
        operands = operands[: len(operands) // 2]
    else:
        return
    if len({x.shape for x in operands}) > 1:
        raise ValueError("the shapes must be equal")


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _call(machine: Machine, instruction: Instruction, operands: Sequence[Any]) -> Any:
    return machine.run(instruction.called[0], operands)


def _while(machine: Machine, instruction: Instruction, operands: Sequence[Any]) -> Any:
    [state] = operands
    while machine.run(instruction.attrs["condition"], [state]):
        state = machine.run(instruction.attrs["body"], [state])
    return state


def _conditional(machine: Machine, instruction: Instruction, operands: Sequence[Any]) -> Any:
    selector, *arguments = operands
    branches = instruction.attrs["branch_computations"]
    chosen = int(not selector) if selector.dtype == np.bool_ else int(selector)
    if not 0 <= chosen < len(branches):
        chosen = len(branches) - 1
    return machine.run(branches[chosen], [arguments[chosen]])


def _variable(machine: Machine, instruction: Instruction, operands: Sequence[Any]) -> Reference:
    name, container, device = (instruction.attrs[key] for key in ("name", "container", "device"))
    return Reference.to(machine.variables.cell(name, container, device, instruction.array))


def _random(machine: Machine, instruction: Instruction, operands: Sequence[Any]) -> Array:
    stream = machine.variables.cell(*RANDOM_STREAM, RANDOM_STREAM_TYPE)
    if instruction.opcode == "rng":
        return random_bits.draw(Step(instruction, machine._apply, machine.sizes), stream, *operands)
    return random_bits.advance(stream, instruction.attrs["delta"])


def _host_op(machine: Machine, instruction: Instruction, operands: Sequence[Any]) -> Any:
    boundary = Boundary()
    given = list(map(boundary.give, (operand.type for operand in instruction.operands), operands))
    try:
        with np.errstate(**machine.caller_errstate):
            result = run_host_op(
                instruction.opcode, instruction.attrs, instruction.type, given, machine.externals
            )
    finally:
        boundary.take_changes()
    return boundary.take(instruction.type, result)


MACHINE_RULES: dict[str, Callable[[Machine, Instruction, Sequence[Any]], Any]] = {
    **dict.fromkeys(CALLS, _call),
    "conditional": _conditional,
    "external": _host_op,
    "print": _host_op,
    "rng": _random,
    "rng-get-and-update-state": _random,
    "variable": _variable,
    "while": _while,
}
