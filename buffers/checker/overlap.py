"""Decides whether a kernel may write over what it reads, by listing the addresses of its trips."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from slicewise.hlo.ir import Instruction
from slicewise.passes.costs import KernelKind
from slicewise.passes.kernels import Kernel
from slicewise.passes.kernels.affine import Affine, Atom, Computed, Quotient
from slicewise.passes.kernels.expressions import Expr
from slicewise.passes.kernels.nests import Nest, Statement

LISTED_TRIPS = 1 << 16  # Of a larger nest, both ends of each loop and random trips between them.


def updated_inputs(kernel: Kernel) -> dict[int, int]:
    """The outputs that the kernel writes only in part, each with the input that it starts as."""
    count = len(kernel.computation.parameters)
    if kernel.line is not None:
        return {b.buffer - count: b.target for b in kernel.line.blocks if b.target is not None}
    found = {}
    for output, result in enumerate(kernel.computation.root.operands):
        op = result.operands[0] if result.opcode == "get-tuple-element" else result
        position = result.attrs.get("index", 0)
        if op.opcode in ("dynamic-update-slice", "scatter"):
            found[output] = op.operands[position].attrs["number"]
        for operand, made in op.attrs.get("in_place", ()):
            if made == position:
                found[output] = op.operands[operand].attrs["number"]
    return found


def hazard(kernel: Kernel, input_: int, output: int, shift: int) -> str | None:
    """What goes wrong if the input starts `shift` bytes after the output, and they overlap."""
    if kernel.device is KernelKind.REGISTERS:
        return None  # Everything is loaded before anything is stored.
    parameters = kernel.computation.parameters
    if kernel.device is not KernelKind.LOOPS:
        is_own = not shift and updated_inputs(kernel).get(output) == input_
        if is_own and _is_only_updated(kernel, parameters[input_]):
            return None
        return "the op does not work in place on it"
    stores = [
        (nest, statement)
        for nest in kernel.nests
        for statement in nest.statements
        if statement.buffer == len(parameters) + output
    ]
    for reader in kernel.nests:
        loads = [expr for expr in _loads(reader) if expr.data == input_]
        for nest, statement in stores if loads else ():
            if nest is not reader or nest.summed or statement.initial is not None:
                return "it is read after a part of the output is written"
            if not _stays_in_its_trip(nest, statement, loads, shift):
                return "one trip reads an element that another trip writes"
    return None


def _is_only_updated(kernel: Kernel, parameter: Instruction) -> bool:
    return all(
        position in dict(op.attrs.get("in_place", ()))
        for op in kernel.computation.instructions
        for position, operand in enumerate(op.operands)
        if operand is parameter
    )


def _loads(nest: Nest) -> Iterator[Expr]:
    pending: list[Expr | Affine | None] = [nest.guard]
    for statement in nest.statements:
        pending += [statement.value, statement.offset, statement.initial]
    seen = set()
    while pending:
        item = pending.pop()
        if isinstance(item, Affine):
            pending += [atom.value for atom in item.atoms() if isinstance(atom, Computed)]
        elif item is not None and item not in seen:
            seen.add(item)
            pending += [*item.args, item.index]
            if item.op == "load":
                yield item


def _stays_in_its_trip(nest: Nest, statement: Statement, loads: list[Expr], shift: int) -> bool:
    trips, size = _Trips(nest), statement.value.element.bytes
    written = trips.evaluate(statement.offset) * size
    if nest.guard is not None or np.unique(written).size < trips.count:
        return False
    return all(
        load.index is not None
        and load.element.bytes <= size
        and np.array_equal(trips.evaluate(load.index) * load.element.bytes + shift, written)
        for load in loads
    )


class _Trips:
    """The value of each atom on each trip. An index that comes from data gets a random one."""

    def __init__(self, nest: Nest) -> None:
        self.random = np.random.default_rng(0)
        extents = [variable.extent for variable in nest.variables]
        numbers = np.arange(min(nest.trips, LISTED_TRIPS))
        if nest.trips > LISTED_TRIPS:
            between = self.random.integers(nest.trips, size=LISTED_TRIPS)
            numbers = np.unique(np.concatenate([numbers, between, nest.trips - 1 - numbers]))
        self.count = numbers.size
        counters = np.unravel_index(numbers, extents) if extents and self.count else ()
        self.atoms: dict[Atom, np.ndarray | int] = {
            variable: variable.low + counter
            for variable, counter in zip(nest.variables, counters, strict=False)
        }

    def evaluate(self, index: Affine) -> np.ndarray:
        total = np.full(self.count, index.offset, np.int64)
        for atom, factor in index.terms:
            if atom not in self.atoms:
                self.atoms[atom] = (
                    self.evaluate(atom.dividend) // atom.divisor
                    if isinstance(atom, Quotient)
                    else int(self.random.integers(1, 1 << 20))  # Unclamped, so never equal by luck.
                )
            total += self.atoms[atom] * factor
        return total
