"""Works out, at compile time, only those values that a size depends on."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slicewise.analysis.demands import FORWARDING, forwarded_from
from slicewise.analysis.forwarding import Forwarding
from slicewise.hlo.effects import has_effects
from slicewise.hlo.errors import ConstraintError
from slicewise.hlo.interpreter import evaluate
from slicewise.hlo.ir import Instruction
from slicewise.hlo.ops import CALLS, CONTROL_FLOW
from slicewise.hlo.types import Path, TupleType, Type
from slicewise.passes.tuning import tuning


@dataclass(frozen=True, repr=False)
class Missing(TupleType):
    """The type of a value that could not be given a shape: an empty tuple that remembers why.

    That is an error only if the value turns out to be used.
    """

    error: type[Exception] = ConstraintError
    reason: str = ""
    dims: tuple[int | str, ...] | None = None  # As far as they are known all the same.

    def exception(self) -> Exception:
        return self.error(self.reason)


def require_present(type_: Type) -> None:
    if isinstance(type_, Missing):
        raise type_.exception()
    if isinstance(type_, TupleType):
        for element in type_.elements:
            require_present(element)


@dataclass(eq=False)
class Frame:
    """One run of a computation, with what has been worked out about it."""

    caller: Frame | None = None  # None if the arguments exist only at run time.
    arguments: Sequence[Instruction] = ()  # In the caller's frame.
    varying: frozenset[Path] = frozenset()  # Parts of a loop's state that change between trips.
    consulted: list[Path] = field(default_factory=list)  # Parts of arguments that were asked for.
    values: dict[tuple[Instruction, Path], Any] = field(default_factory=dict)
    entered: dict[Instruction, tuple[Frame, Instruction]] = field(default_factory=dict)
    forwarding: Forwarding = field(init=False)

    def __post_init__(self) -> None:
        self.forwarding = self.caller.forwarding if self.caller else Forwarding()


Request = tuple[Frame, Instruction, Path]
Steps = Generator[Request, Any, Any]


def known_value(frame: Frame, op: Instruction, path: Path = ()) -> np.ndarray:
    """The array at this path of the op's value. Raises ConstraintError if it cannot be known."""
    # Each step yields what it needs, so a long chain of operands takes no deep recursion.
    pending = [((frame, op, path), _steps(frame, op, path))]
    value: Any = None
    while pending:
        (frame, op, path), steps = pending[-1]
        try:
            request = steps.send(value)
        except StopIteration as finished:
            value = frame.values[op, path] = finished.value
            pending.pop()
            continue
        value = request[0].values.get(request[1:])
        if value is None:
            pending.append((request, _steps(*request)))
    return value


def chosen_branch(conditional: Instruction, selector: np.ndarray) -> int:
    if selector.dtype == np.bool_:
        return 0 if selector else 1
    last = len(conditional.called) - 1
    return int(selector) if 0 <= selector <= last else last


def _steps(frame: Frame, op: Instruction, path: Path) -> Steps:
    part = op.type
    for position in path:
        if isinstance(part, TupleType) and not isinstance(part, Missing):
            part = part.elements[position]
    require_present(part)
    if isinstance(part, TupleType):
        elements = []
        for position in range(len(part.elements)):
            elements.append((yield frame, op, (*path, position)))
        return tuple(elements)
    if op.opcode == "parameter":
        if frame.caller is None:
            raise ConstraintError(f"it depends on the run-time value of {op.name}")
        if path in frame.varying:
            raise ConstraintError(f"it depends on {label(op, path)}, which changes between trips")
        frame.consulted.append(path)
        return (yield frame.caller, frame.arguments[op.attrs["number"]], path)
    if op.opcode in FORWARDING:
        return (yield frame, *forwarded_from(op, path))
    if op.opcode == "while" and path in frame.forwarding.unchanged(op):
        return (yield frame, op.operands[0], path)
    if op.opcode in CALLS or op.opcode in CONTROL_FLOW:
        if op not in frame.entered:
            frame.entered[op] = yield from _enter(frame, op)
        return (yield *frame.entered[op], path)
    if has_effects(op):
        raise ConstraintError(f"it depends on the run-time value of {op.name} ({op.opcode})")
    operands = []
    for operand in op.operands:
        operands.append((yield frame, operand, ()))
    value = evaluate(op, operands)
    for position in path:
        value = value[position]
    return value


def _enter(frame: Frame, op: Instruction) -> Steps:
    """The frame and the instruction that hold the result of a call, a branch or a loop."""
    if op.opcode in CALLS:
        return Frame(frame, op.operands), op.called[0].root
    if op.opcode == "conditional":
        branch = chosen_branch(op, (yield frame, op.operands[0], ()))
        return Frame(frame, [op.operands[1 + branch]]), op.called[branch].root
    state = op.operands[0]
    for _ in range(tuning().counted_trips):
        if not (yield Frame(frame, [state]), op.attrs["condition"].root, ()):
            return frame, state
        frame, state = Frame(frame, [state]), op.attrs["body"].root
    raise ConstraintError(
        f"it depends on {op.name}, which runs for over {tuning().counted_trips:,} trips"
    )


def label(op: Instruction, path: Path) -> str:
    return op.name + "".join(f"[{position}]" for position in path)
