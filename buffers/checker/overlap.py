"""Decides whether a kernel may write over what it reads, by listing the addresses of its trips."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slicewise.hlo.ir import Instruction
from slicewise.loops.affine import Affine, Atom, Computed, Quotient
from slicewise.loops.expressions import Expr
from slicewise.loops.kernels import Kernel
from slicewise.loops.tree import Body, Loop, Store, When
from slicewise.passes.costs import KernelKind

LISTED_TRIPS = 1 << 16  # Of a larger nest, both ends of each loop and random trips between them.


def updated_inputs(kernel: Kernel) -> dict[int, int]:
    """The outputs that the kernel writes only in part, each with the input that it starts as."""
    count = len(kernel.computation.parameters)
    if kernel.line is not None:
        return {b.buffer - count: b.target for b in kernel.line.patches if b.target is not None}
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
    if kernel.kind is KernelKind.REGISTERS:
        return None  # Everything is loaded before anything is stored.
    parameters = kernel.computation.parameters
    if kernel.kind is not KernelKind.LOOPS:
        is_own = not shift and updated_inputs(kernel).get(output) == input_
        if is_own and _is_only_updated(kernel, parameters[input_]):
            return None
        return "the op does not work in place on it"
    sites = list(_sites(kernel.body, (), ()))
    if not any(_loads(site, input_) for site in sites):
        return None
    written = []
    for site in sites:
        loads = _loads(site, input_)
        writes = [each for each in site.store.writes if each.buffer == len(parameters) + output]
        if loads and not writes:
            return "it is read after a part of the output is written"
        for write in writes:
            trips, size = _Trips(site.loops), write.value.element.bytes
            written.append(trips.evaluate(write.offset) * size)
            places = [(trips.evaluate(at) * each + shift, each) for at, each in loads]
            if site.guards or any(n > size or (at != written[-1]).any() for at, n in places):
                return "one trip reads an element that another trip writes"
    every = np.concatenate(written)
    return "a trip runs twice" if np.unique(every).size < every.size else None


def _is_only_updated(kernel: Kernel, parameter: Instruction) -> bool:
    return all(
        position in dict(op.attrs.get("in_place", ()))
        for op in kernel.computation.instructions
        for position, operand in enumerate(op.operands)
        if operand is parameter
    )


class _Site(NamedTuple):
    store: Store
    loops: tuple[Loop, ...]
    guards: tuple[Expr, ...]


def _sites(body: Body, loops: tuple[Loop, ...], guards: tuple[Expr, ...]) -> Iterator[_Site]:
    for each in body:
        if isinstance(each, Store):
            yield _Site(each, loops, guards)
        elif isinstance(each, Loop):
            yield from _sites(each.body, (*loops, each), guards)
        else:
            more = (each.condition,) if isinstance(each, When) else ()
            yield from _sites(each.body, loops, guards + more)


def _loads(site: _Site, buffer: int) -> list[tuple[Affine, int]]:
    """The offset and the size of each load from the buffer."""
    pending: list[Expr | Affine | None] = [*site.guards]
    for write in site.store.writes:
        pending += [write.value, write.offset]
    seen, found = set(), []
    while pending:
        item = pending.pop()
        if isinstance(item, Affine):
            pending += [atom.value for atom in item.atoms() if isinstance(atom, Computed)]
        elif item is not None and item not in seen:
            seen.add(item)
            pending += [*item.args, item.index]
            if item.op == "load" and item.data == buffer and item.index is not None:
                found.append((item.index, item.element.bytes))
    return found


class _Trips:
    """The value of each atom on each trip. An index that comes from data gets a random one."""

    def __init__(self, loops: Sequence[Loop]) -> None:
        sizes = [loop.size for loop in loops]
        count, random = math.prod(sizes), np.random.default_rng(0)
        numbers = np.arange(min(count, LISTED_TRIPS))
        if count > LISTED_TRIPS:
            between = random.integers(count, size=LISTED_TRIPS)
            numbers = np.unique(np.concatenate([numbers, between, count - 1 - numbers]))
        self.runs = np.ones(numbers.size, bool)
        self.atoms: dict[Atom, np.ndarray | int] = {}
        positions = np.unravel_index(numbers, sizes) if loops else ()
        for loop, position in zip(loops, positions, strict=True):
            values = self.atoms[loop.variable] = self._of_all(loop.start) + position
            self.runs &= (loop.variable.low <= values) & (values <= loop.variable.high)

    def evaluate(self, index: Affine) -> np.ndarray:
        return self._of_all(index)[self.runs]

    def _of_all(self, index: Affine) -> np.ndarray:
        total = np.full(self.runs.size, index.offset, np.int64)
        for atom, factor in index.terms:
            if atom not in self.atoms:
                self.atoms[atom] = self._value(atom)
            total += self.atoms[atom] * factor
        return total

    def _value(self, atom: Atom) -> np.ndarray | int:
        if isinstance(atom, Quotient):
            return self._of_all(atom.dividend) // atom.divisor
        assert isinstance(atom, Computed)
        first = atom.value.args[0] if atom.value.op == "minimum" else atom.value
        if first.op == "index" and first.index is not None:  # The start of a tile that moves back.
            return np.minimum(self._of_all(first.index), atom.high)
        # Unclamped, so that it is never equal to another index by luck.
        return int(np.random.default_rng(atom.serial).integers(1, 1 << 20))
