"""How the time of each analysis grows from 5,000 ops to 50,000. Linear growth is a ratio of 10.

Each time covers building the analysis and asking it about every op, and is the least CPU time of
several runs. The script fails if a ratio is above 15.
"""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slicewise.analysis import AliasDb, ResourceAliases, SideEffects
from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.ops import make
from slicewise.hlo.types import F32, PRED, UNIT, ArrayType, RefType, Type

SMALL, LARGE, WORST_RATIO, RUNS = 5_000, 50_000, 15, 5
ARRAY = ArrayType(F32, (4,))
REF = RefType(ARRAY)


class OpList:
    def __init__(self) -> None:
        self.ops: list[Instruction] = []

    def op(self, opcode: str, *operands: Instruction, **attrs: Any) -> Instruction:
        self.ops.append(make(opcode, operands, attrs.pop("type", None), attrs=attrs))
        return self.ops[-1]

    def parameters(self, types: Sequence[Type]) -> list[Instruction]:
        return [self.op("parameter", type=each, number=k) for k, each in enumerate(types)]

    def flag(self) -> Instruction:
        return self.op("constant", type=ArrayType(PRED), literal=np.array(False))

    def unpack(self, state: Instruction, count: int) -> list[Instruction]:
        return [self.op("get-tuple-element", state, index=k) for k in range(count)]

    def move(self, source: Instruction, target: Instruction) -> None:
        self.op("write-ref", target, self.op("read-ref", source))

    def rotate(self, references: list[Instruction]) -> list[Instruction]:
        """A loop that writes each reference from the one before, and shifts them by one."""
        state = self.op("tuple", *references)
        test, body = OpList(), OpList()
        test.parameters([state.type]), test.flag()
        carried = body.unpack(body.parameters([state.type])[0], len(references))
        shifted = [*carried[1:], carried[0]]
        for source, target in zip(carried, shifted, strict=True):
            body.move(source, target)
        body.op("tuple", *shifted)
        loop = self.op("while", state, condition=test.finish(), body=body.finish())
        return self.unpack(loop, len(references))

    def finish(self) -> Computation:
        return Computation("block", self.ops, self.ops[-1])


def cells(block: OpList, count: int) -> list[Instruction]:
    value = block.op("iota", type=ARRAY, iota_dimension=0)
    return [block.op("new-ref", value) for _ in range(count)]


def arithmetic(block: OpList, size: int) -> None:
    [value] = block.parameters([ARRAY])
    for _ in range(size):
        value = block.op("add", value, value)


def many_cells(block: OpList, size: int) -> None:
    references = cells(block, size // 3)
    for number, target in enumerate(references):
        block.move(references[number // 2], target)


def many_parameters(block: OpList, size: int) -> None:
    references = block.parameters([REF] * (size // 3))
    for number, target in enumerate(references):
        block.move(references[number // 2], target)


def chain_of_loops(block: OpList, size: int) -> None:
    references = cells(block, 3)
    for _ in range(size // 18):
        references = block.rotate(references)


def one_wide_loop(block: OpList, size: int) -> None:
    block.rotate(cells(block, size // 5))


def shared_function(block: OpList, size: int) -> None:
    callee = OpList()
    source, target = callee.parameters([REF, REF])
    for _ in range(size // 4):
        callee.move(source, target)
    function = callee.finish()
    references = cells(block, size // 4)
    for number, each in enumerate(references):
        block.op("call", references[number // 2], each, to_apply=function)


def unknown_effects(block: OpList, size: int) -> None:
    unknown = block.op("external", type=REF, target="source")
    for number, reference in enumerate(cells(block, size // 3)):
        block.move(unknown, reference)
        if number % 50 == 0:
            block.op("external", reference, type=UNIT, target="sink")


def resource_aliasing(module: Module, ops: list[Instruction]) -> None:
    aliases = ResourceAliases(module)
    for op in ops:
        aliases.cells(op)


def side_effects(module: Module, ops: list[Instruction]) -> None:
    effects = SideEffects(module)
    for op in ops:
        effects.predecessors(op)


def alias_database(module: Module, ops: list[Instruction]) -> None:
    database = AliasDb(module)
    for op in ops:
        database.has_writers(op)
    entry = module.entry.instructions
    for position in range(8, len(entry), 8):
        database.move_before(entry[position], entry[position - 8])


SHAPES = (
    arithmetic,
    many_cells,
    many_parameters,
    chain_of_loops,
    one_wide_loop,
    shared_function,
    unknown_effects,
)
ANALYSES = (resource_aliasing, side_effects, alias_database)


def build(shape: Callable[[OpList, int], None], size: int) -> Module:
    block = OpList()
    shape(block, size)
    return Module(shape.__name__, block.finish())


def seconds(analysis: Callable[[Module, list[Instruction]], None], module: Module) -> float:
    ops = list(module.instructions())
    gc.collect()
    start = time.process_time()
    analysis(module, ops)
    return time.process_time() - start


def main() -> int:
    print(f"{'program':<18}{'analysis':<20}{SMALL:>11,}{LARGE:>11,}{'ratio':>8}")
    ratios = []
    for shape in SHAPES:
        modules = build(shape, SMALL), build(shape, LARGE)
        for analysis in ANALYSES:
            runs = [[seconds(analysis, module) for module in modules] for _ in range(RUNS)]
            small, large = map(min, zip(*runs, strict=True))
            ratios.append(large / small)
            times = f"{small * 1e3:>8.1f} ms{large * 1e3:>8.1f} ms"
            print(
                f"{shape.__name__:<18}{analysis.__name__:<20}{times}{ratios[-1]:>8.1f}", flush=True
            )
    return int(max(ratios) > WORST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
