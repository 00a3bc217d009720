"""A program in which every array is a reference, and the ops that such a program is made of.

allocate   A cell. With a `literal` it is a constant.
view-ref   Another name for a cell, or for a run of it.
launch     A kernel. Its operands are the kernel's inputs, then its outputs.
copy-ref   Targets, then sources. All are read before any is written.

Loops and branches are as in the flat form, and pass references.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from slicewise.hlo.ir import Computation, Instruction, Module
from slicewise.hlo.types import UNIT, ArrayType, RefType
from slicewise.loops.kernels import Kernel, LoopProgram
from slicewise.passes.names import Names
from slicewise.passes.tuning import tuning


class Role(NamedTuple):
    """What a parameter of the entry computation is for."""

    kind: str  # "argument", "donated", "reference", "variable" or "result".
    origin: Instruction | None = None  # The flat module's parameter or variable.
    result: int | None = None  # Which of the flat module's results ends up in it.


@dataclass
class BufferProgram:
    module: Module
    names: Names
    roles: dict[Instruction, Role]
    loops: LoopProgram
    kernels: dict[Computation, Kernel]  # The same kernels, by what a launch calls.
    # For the checker: the clustered module's op that each launch, loop and conditional stands for.
    # In a body that is written twice, the loop also is the origin of the conditional around the
    # second trip, and of an empty tuple that marks the end of the first.
    origins: dict[Instruction, Instruction] = field(default_factory=dict)
    # The module's concatenations that have no launch, as their parts are put in place one by one.
    assembled: set[Instruction] = field(default_factory=set)
    # The copies that give an op its own version of what it updates.
    entry_copies: dict[Instruction, list[Instruction]] = field(default_factory=dict)
    # The copy that puts a computation's results where its caller wants them.
    exit_copies: dict[Computation, Instruction] = field(default_factory=dict)
    # For a conditional, positions in its tuple: an input, and a result that often is that input.
    offers: dict[Instruction, list[tuple[int, int]]] = field(default_factory=dict)
    # The copies that stand for a whole read-ref, and for a whole write-ref.
    reference_copies: dict[str, set[Instruction]] = field(
        default_factory=lambda: {"read": set(), "write": set()}
    )

    def structure(self) -> list[Computation]:
        """The entry, and the computations of loops and branches, each before those inside it."""
        found = [self.module.entry]
        for computation in found:
            ops = (op for op in computation.instructions if op.opcode in ("while", "conditional"))
            found += [callee for op in ops for callee in op.called]
        return found

    def kernel_of(self, launch: Instruction) -> Kernel:
        return self.kernels[launch.attrs["calls"]]


def allocate(name: str, array: ArrayType, like: Instruction | None = None) -> Instruction:
    metadata = like.metadata if like else {}
    return Instruction(name, "allocate", RefType(array), (), {"literal": None}, metadata)


def view(name: str, base: Instruction, array: ArrayType, offset: int = 0) -> Instruction:
    op = Instruction(name, "view-ref", RefType(array))
    make_a_view(op, base, offset)
    return op


def make_a_view(reference: Instruction, base: Instruction, offset: int = 0) -> None:
    """Turn the op into a name for memory of `base`, whose elements must be as wide as its own."""
    reference.opcode, reference.operands, reference.attrs = "view-ref", (base,), {"offset": offset}
    if reference.array.element is not base.array.element:
        reference.attrs["casts"] = True


Move = tuple[Instruction, Instruction]  # A target and its source.


def copy(name: str, moves: Sequence[Move], reason: str) -> Instruction:
    op = Instruction(name, "copy-ref", UNIT, (), {"reason": reason})
    set_moves(op, moves)
    return op


def moves_of(op: Instruction) -> list[Move]:
    count = len(op.operands) // 2
    return list(zip(op.operands[:count], op.operands[count:], strict=True))


def set_moves(op: Instruction, moves: Sequence[Move]) -> None:
    op.operands = (*(target for target, _ in moves), *(source for _, source in moves))


def base_of(reference: Instruction) -> Instruction:
    while reference.opcode == "view-ref":
        reference = reference.operands[0]
    return reference


def is_small(reference: Instruction) -> bool:
    """Whether a copy of it goes through registers, and so often costs nothing."""
    return reference.array.size <= tuning().register_elements


def accessed(op: Instruction) -> Sequence[Instruction]:
    """The references that the op, or what it runs, may go through."""
    if op.opcode in ("launch", "copy-ref", "read-ref"):
        return op.operands
    return op.operands[-1].operands if op.opcode in ("while", "conditional") else ()
