"""Reads a user's reference where it is, and computes straight into it, when nothing can tell."""

from __future__ import annotations

from collections import defaultdict

from slicewise.analysis.alias_db import AliasDb
from slicewise.buffers.program import BufferProgram, accessed, base_of, make_a_view, moves_of
from slicewise.buffers.share import may_overwrite
from slicewise.hlo.ir import Computation, Instruction
from slicewise.passes.tuning import tuning


def bypass_reference_copies(program: BufferProgram) -> None:
    for kind, bypass in (("read", _read_in_place), ("write", _write_in_place)):
        if program.reference_copies[kind]:
            database = AliasDb(program.module, parameters_may_overlap=False)
            found = [
                (computation, op, change)
                for computation in program.structure()
                for uses in [_uses(computation)]
                for op in computation.instructions
                if op in program.reference_copies[kind]
                and (change := bypass(program, database, computation, uses, op))
            ]
            dropped = {op for _, op, _ in found}
            for _, _, (cell, reference) in found:
                make_a_view(cell, reference)
            for computation in {computation for computation, _, _ in found}:
                computation.instructions = [
                    op for op in computation.instructions if op not in dropped
                ]


Uses = dict[Instruction, list[Instruction]]
Change = tuple[Instruction, Instruction] | None  # A cell, and the reference that it is a view of.


def _uses(computation: Computation) -> Uses:
    uses: Uses = defaultdict(list)
    for op in computation.instructions:
        for base in dict.fromkeys(map(base_of, accessed(op))):
            uses[base].append(op)
    return uses


def _read_in_place(
    program: BufferProgram, database: AliasDb, computation: Computation, uses: Uses, op: Instruction
) -> Change:
    """A value may be its reference if nothing writes to that until the value's last use."""
    ((value, reference),) = moves_of(op)
    last = uses[value][-1]
    between = computation.instructions[database.position(op) : database.position(last) + 1]
    if last is program.exit_copies.get(computation) or len(between) > tuning().copy_search:
        return None
    if any(database.writes_to_alias(each, reference) for each in between):
        return None
    return value, reference


def _write_in_place(
    program: BufferProgram, database: AliasDb, computation: Computation, uses: Uses, op: Instruction
) -> Change:
    """A kernel may write to the reference if nothing looks at that before the write is due."""
    ((reference, value),) = moves_of(op)
    if value.opcode != "allocate" or value.attrs["literal"] is not None:
        return None
    *copies, producer, last = uses[value] if len(uses[value]) > 1 else [op, op]
    if last is not op or producer.opcode != "launch" or producer.attrs["host"] or copies:
        return None
    start = database.position(producer)
    between = computation.instructions[start + 1 : database.position(op)]
    if (
        database.position(reference) > database.position(value)
        or len(between) > tuning().copy_search
    ):
        return None
    for each in between:
        if database.writes_to_alias(each, reference) or database.reads_alias(each, reference):
            return None
    if producer.operands.index(value) not in producer.attrs["writes"]:
        return None
    readers = [each for each in producer.operands if database.may_alias(each, reference)]
    is_same = [each is reference or each.operands == (reference,) for each in readers]
    if all(is_same) and may_overwrite(program, producer, readers, value):
        return value, reference
    return None
