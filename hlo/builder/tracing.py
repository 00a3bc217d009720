"""The builder's core: single ops, and control flow traced from Python functions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from slicewise.hlo import limits
from slicewise.hlo.builder.scopes import Scope
from slicewise.hlo.builder.values import Value, element_type
from slicewise.hlo.errors import ShapeError, UnsupportedError
from slicewise.hlo.ir import Computation, Instruction
from slicewise.hlo.ops import OPS, make
from slicewise.hlo.parser import parse_type
from slicewise.hlo.types import C64, F32, PRED, S32, ArrayType, TupleType, Type

if TYPE_CHECKING:
    from slicewise.hlo.builder.builder import Builder

Function = Callable[..., Any]

# For each Python number: its type when nothing suggests one, and the kinds that can hold it.
_NUMBERS = {
    bool: (PRED, ("pred", "signed", "unsigned", "float", "complex")),
    int: (S32, ("signed", "unsigned", "float", "complex")),
    float: (F32, ("float", "complex")),
    complex: (C64, ("complex",)),
}


def as_type(spelled: Type | str) -> Type:
    if isinstance(spelled, str):
        return parse_type(spelled)
    if not isinstance(spelled, Type):
        raise ShapeError(f"expected a type such as 'f32[4,3]', not {spelled!r:.60}")
    return spelled


def make_op(
    opcode: str,
    /,
    *operands: Instruction,
    type: Type | str | None = None,
    name: str | None = None,
    **attrs: Any,
) -> Instruction:
    """A checked instruction that is in no module yet, for a pass to insert."""
    _require_public(opcode)
    return make(opcode, operands, None if type is None else as_type(type), name=name, attrs=attrs)


def _require_public(opcode: str) -> None:
    if opcode == "parameter" or (opcode in OPS and OPS[opcode].internal):
        raise UnsupportedError(f"not supported: op {opcode}")


def is_python_number(given: Any) -> bool:
    return type(given) in _NUMBERS


class Tracer:
    def __init__(self, name: str) -> None:
        self._entry = self._scope = Scope(name, None)
        self._depth = 0
        self._name_counts: Counter[str] = Counter()
        self._type_limits = limits.TypeLimits()

    def op(
        self, opcode: str, /, *operands: Any, type: Type | str | None = None, **attrs: Any
    ) -> Any:
        """Any op of the table, as it is: nothing is broadcast. A tuple comes back unpacked."""
        _require_public(opcode)
        declared = None if type is None else as_type(type)
        instructions = [self._pack(operand) for operand in operands]
        return self._unpack(self._add(opcode, instructions, declared, **attrs))

    def constant(self, value: Any, dtype: Any = None) -> Value:
        """A copy of a number or an array. Python's numbers are 32 bits wide unless told."""
        if dtype is None and is_python_number(value):
            dtype = _NUMBERS[type(value)][0]
        try:
            array = np.array(value, None if dtype is None else element_type(dtype).dtype, order="C")
        except (OverflowError, TypeError, ValueError) as error:
            raise ShapeError(f"{value!r:.60} cannot be a constant: {error}") from None
        if array.dtype == object:
            raise ShapeError(f"{value!r:.60} is not a constant; several values go in a tuple")
        element_type(array.dtype)
        array.flags.writeable = False
        return self.op("constant", literal=array)

    def value(self, given: Any, dtype: Any = None) -> Value:
        """A value as it is, or a constant. Only a Python number takes on the suggested dtype."""
        if isinstance(given, Value):
            return given
        if dtype is None or not is_python_number(given):
            return self.constant(given)
        if element_type(dtype).kind not in _NUMBERS[type(given)][1]:
            raise ShapeError(f"{given} is not a {element_type(dtype)}; convert with astype first")
        return self.constant(given, dtype)

    def _add(
        self,
        opcode: str,
        operands: Sequence[Instruction],
        type_: Type | None = None,
        /,
        **attrs: Any,
    ) -> Instruction:
        instruction = make(opcode, operands, type_, name=self._fresh(opcode), attrs=attrs)
        self._type_limits.check(instruction.type)
        return self._scope.add(instruction)

    def _fresh(self, name: str) -> str:
        self._name_counts[name] += 1
        return f"{name}.{self._name_counts[name]}"

    def _pack(self, given: Any, like: Type | None = None) -> Instruction:
        """The instruction for a value or nested tuples of them. None is the empty tuple."""
        if given is None or isinstance(given, tuple):
            items = given or ()
            fits = isinstance(like, TupleType) and len(like.elements) == len(items)
            hints = cast(TupleType, like).elements if fits else [None] * len(items)
            return self._add("tuple", list(map(self._pack, items, hints)))
        value = self.value(given, like.element if isinstance(like, ArrayType) else None)
        if value.builder is not self:
            raise ShapeError(f"{value.instruction.name} belongs to another builder")
        return self._scope.local(value.instruction, value.scope)

    def _unpack(self, instruction: Instruction) -> Any:
        if not isinstance(instruction.type, TupleType):
            return Value(cast("Builder", self), self._scope, instruction)
        positions = range(len(instruction.type.elements))
        return tuple(self._unpack(self._element(instruction, index)) for index in positions)

    def _element(self, instruction: Instruction, index: int) -> Instruction:
        return self._add("get-tuple-element", [instruction], index=index)

    @contextmanager
    def _inside(self, scope: Scope) -> Iterator[None]:
        limits.check_nesting(self._depth + 1, "calls")
        outer, self._scope = self._scope, scope
        self._depth += 1
        try:
            yield
        finally:
            self._scope = outer
            self._depth -= 1

    def _trace(
        self, name: str, function: Function, types: Sequence[Type], like: Type | None = None
    ) -> tuple[Scope, Instruction]:
        scope = Scope(self._fresh(name), self._scope)
        with self._inside(scope):
            arguments = [self._unpack(scope.argument(type_)) for type_ in types]
            return scope, self._pack(function(*arguments), like)

    def computation(self, function: Function, *types: Type | str) -> Computation:
        """A function of arguments of these types, for an attribute such as `to_apply`."""
        scope, root = self._trace("function", function, list(map(as_type, types)))
        if scope.captures:
            outer = next(iter(scope.captures)).name
            raise ShapeError(f"this function can use its arguments and constants, but not {outer}")
        return scope.close(root)

    def call(self, function: Function, *arguments: Any) -> Any:
        """`function(*arguments)`, as a computation of its own."""
        operands = [self._pack(argument) for argument in arguments]
        name = getattr(function, "__name__", "function").strip("<>")
        scope, root = self._trace(name, function, [operand.type for operand in operands])
        operands += scope.captures
        return self._unpack(self._add("call", operands, to_apply=scope.close(root)))

    def while_loop(self, condition: Function, body: Function, state: Any) -> Any:
        """`while condition(state): state = body(state)`, and the last state."""
        initial = self._pack(state)
        test, verdict = self._trace("condition", condition, [initial.type])
        step, following = self._trace("body", body, [initial.type], initial.type)
        captured = list(test.captures | step.captures)
        with self._inside(step):
            root = self._add("tuple", [following, *map(step.capture, captured)])
        loop = self._add(
            "while",
            [self._add("tuple", [initial, *captured])],
            condition=test.close_on_tuple(verdict, captured),
            body=step.close_on_tuple(root, captured),
        )
        return self._unpack(self._element(loop, 0))

    def for_loop(self, start: Any, stop: Any, body: Function, state: Any = None) -> Any:
        """`for i in range(start, stop): state = body(i, state)`, or `body(i)` with no state."""
        dtype = next((bound.dtype for bound in (start, stop) if hasattr(bound, "dtype")), S32)

        def step(carried: Any) -> Any:
            counter, current = carried
            if state is None:
                body(counter)
                return counter + 1, ()
            following = body(counter, current)
            return counter + 1, following

        initial = self.value(start, dtype), state
        _, final = self.while_loop(lambda carried: carried[0] < stop, step, initial)
        return None if state is None else final

    def cond(
        self, predicate: Any, if_true: Function, if_false: Function | None = None, *operands: Any
    ) -> Any:
        """`if_true(*operands) if predicate else if_false(*operands)`."""
        selector = self.value(predicate).astype(PRED)
        return self._branch(selector, [if_true, if_false or _nothing], operands)

    def switch(self, index: Any, branches: Sequence[Function], *operands: Any) -> Any:
        """`branches[index](*operands)`. An index out of range selects the last branch."""
        selector = self.value(index, S32)
        if selector.array.element is PRED:  # HLO would take the first branch for true.
            selector = selector.astype(S32)
        return self._branch(selector, branches, operands)

    def _branch(self, selector: Value, functions: Sequence[Function], given: Sequence[Any]) -> Any:
        operands = [self._pack(operand) for operand in given]
        types = [operand.type for operand in operands]
        branches: list[Computation] = []
        inputs = [self._pack(selector)]
        for function in functions:
            like = branches[0].root.type if branches else None
            scope, root = self._trace("branch", function, types, like)
            inputs.append(self._add("tuple", [*operands, *scope.captures]))
            branches.append(scope.close_on_tuple(root, list(scope.captures)))
        return self._unpack(self._add("conditional", inputs, branch_computations=branches))


def _nothing(*operands: Any) -> None:
    """The branch that does nothing."""
