"""Modules, computations and instructions: plain values that compare by identity."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from slicewise.hlo.types import ArrayType, Path, RefType, Type


class WindowDim(NamedTuple):
    """One dimension of a `window` attribute."""

    size: int
    stride: int = 1
    low: int = 0
    high: int = 0
    base_dilation: int = 1
    window_dilation: int = 1
    reversed: bool = False


class DimLabels(NamedTuple):
    """A convolution's `dim_labels`: which axis of each array plays which role."""

    input: tuple[int, ...]  # batch, feature, then the spatial axes
    kernel: tuple[int, ...]  # output feature, input feature, then the spatial axes
    output: tuple[int, ...]  # batch, feature, then the spatial axes


@dataclass(eq=False, repr=False, slots=True)
class Instruction:
    """One op and the value that it defines."""

    name: str
    opcode: str
    type: Type
    operands: tuple[Instruction, ...] = ()
    attrs: dict[str, Any] = field(default_factory=dict)
    # Never changes the meaning: op_name, and the call stack of `stacks`.
    metadata: dict[str, str | int] = field(default_factory=dict)

    @property
    def array(self) -> ArrayType:
        """The array that this value is, or that this reference names."""
        type_ = self.type.array if isinstance(self.type, RefType) else self.type
        assert isinstance(type_, ArrayType), f"{self.name} is a {type_}, not an array"
        return type_

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def called(self) -> list[Computation]:
        """The computations that this op runs."""
        if "branch_computations" in self.attrs:
            return list(self.attrs["branch_computations"])
        return [value for value in self.attrs.values() if isinstance(value, Computation)]

    def __repr__(self) -> str:
        return f"<{self.name} = {self.type} {self.opcode}>"


@dataclass(eq=False, repr=False)
class Computation:
    """Instructions, each after its operands. Effects happen in this order."""

    name: str
    instructions: list[Instruction]
    root: Instruction

    @property
    def parameters(self) -> list[Instruction]:
        found = [each for each in self.instructions if each.opcode == "parameter"]
        return sorted(found, key=lambda parameter: parameter.attrs["number"])

    def users(self) -> dict[Instruction, list[Instruction]]:
        """The distinct users of every instruction, in order."""
        users: dict[Instruction, list[Instruction]] = {each: [] for each in self.instructions}
        for instruction in self.instructions:
            for operand in dict.fromkeys(instruction.operands):
                users[operand].append(instruction)
        return users

    def reachable(self) -> list[Computation]:
        """This computation and all that it runs, each once and after its callees."""
        ordered: dict[Computation, None] = {}
        self._add_to(ordered)
        return list(ordered)

    def _add_to(self, ordered: dict[Computation, None]) -> None:
        # A nested function would refer to itself, and keep old graphs until the collector runs.
        for instruction in self.instructions:
            for callee in instruction.called if instruction.attrs else ():
                if callee not in ordered:
                    callee._add_to(ordered)
        ordered[self] = None

    def __getitem__(self, name: str) -> Instruction:
        for instruction in self.instructions:
            if instruction.name == name:
                return instruction
        raise KeyError(name)

    def __repr__(self) -> str:
        return f"<computation {self.name}>"


Leaf = tuple[int, Path]  # A parameter's number, and the path to one array in it.


@dataclass(eq=False, repr=False)
class Module:
    """A program: its entry computation, and the parameters that it may consume."""

    name: str
    entry: Computation
    input_output_alias: dict[Path, Leaf] = field(default_factory=dict)
    buffer_donors: tuple[Leaf, ...] = ()

    @property
    def computations(self) -> list[Computation]:
        return self.entry.reachable()

    def instructions(self) -> Iterator[Instruction]:
        for computation in self.computations:
            yield from computation.instructions

    def __getitem__(self, name: str) -> Instruction:
        """The instruction with this name, looking in the entry computation first."""
        for computation in reversed(self.computations):
            for instruction in computation.instructions:
                if instruction.name == name:
                    return instruction
        raise KeyError(name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Module:
        """Without this, a deep copy would go through text, as a pickle does."""
        return copy_module(self)

    def __str__(self) -> str:
        from slicewise.hlo.printer import print_module  # The printer needs these classes.

        return print_module(self)

    def __repr__(self) -> str:
        return f"<module {self.name}>"


def copy_module(module: Module) -> Module:
    """A module that shares nothing mutable with this one."""
    computations: dict[Computation, Computation] = {}

    def copied(value: Any) -> Any:
        if isinstance(value, Computation):
            return computations[value]
        if isinstance(value, np.ndarray | dict):
            return value.copy()
        if type(value) is tuple and value and isinstance(value[0], Computation):
            return tuple(computations[each] for each in value)
        return value

    for computation in module.computations:
        new: dict[Instruction, Instruction] = {}
        for old in computation.instructions:
            operands = tuple(new[operand] for operand in old.operands)
            attrs = {key: copied(value) for key, value in old.attrs.items()}
            new[old] = Instruction(
                old.name, old.opcode, old.type, operands, attrs, dict(old.metadata)
            )
        root = new[computation.root]
        computations[computation] = Computation(computation.name, list(new.values()), root)
    aliases = dict(module.input_output_alias)
    return replace(module, entry=computations[module.entry], input_output_alias=aliases)
