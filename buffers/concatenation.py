"""Writes the parts of a concatenation where they end up, if they have to be stored anyway.

Why it is sound. A part's cell becomes a run of the whole's cell only if nothing uses the whole
before the concatenation, and nothing uses the part after it, under any name.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from slicewise.analysis.alias_db import AliasDb
from slicewise.buffers.program import (
    BufferProgram,
    accessed,
    base_of,
    copy,
    is_small,
    make_a_view,
    view,
)
from slicewise.hlo.ir import Computation, Instruction
from slicewise.passes.flat import outputs

Users = Mapping[Instruction | None, Sequence[Instruction]]  # For the op that makes each cell.


def place_parts(program: BufferProgram) -> None:
    found = [
        (computation, joins)
        for computation in program.structure()
        if (joins := {op: parts for op in computation.instructions if (parts := _parts(op))})
    ]
    if found:
        database = AliasDb(program.module, parameters_may_overlap=False)
        users = [_users(database, computation) for computation, _ in found]
        for (computation, joins), used_by in zip(found, users, strict=True):
            for launch, parts in joins.items():
                if moved := _movable(program, database, used_by, launch, parts):
                    _rewrite(program, computation, launch, parts, moved)


def _parts(op: Instruction) -> list[Instruction]:
    """The references that a launch lays end to end, if that is all it does and one is large."""
    if op.opcode != "launch" or len(results := outputs(op.attrs["calls"])) != 1:
        return []
    (join,) = results
    if join.opcode != "concatenate" or math.prod(join.shape[: join.attrs["dimensions"][0]]) != 1:
        return []
    given = [each.operands[0] if each.opcode == "reshape" else each for each in join.operands]
    if any(each.opcode != "parameter" for each in given):
        return []
    parts = [op.operands[each.attrs["number"]] for each in given]
    return [] if all(map(is_small, parts)) else parts


def _users(database: AliasDb, computation: Computation) -> Users:
    users: dict[Instruction | None, list[Instruction]] = defaultdict(list)
    for op in computation.instructions:
        for reference in op.operands if op is computation.root else accessed(op):
            for cell in database.locations(reference):
                users[cell.origin].append(op)
    return users


def _movable(
    program: BufferProgram,
    database: AliasDb,
    users: Users,
    launch: Instruction,
    parts: Sequence[Instruction],
) -> set[Instruction]:
    whole = base_of(launch.operands[-1])
    is_result = whole in program.roles and program.roles[whole].kind == "result"
    is_ours = is_result or whole.opcode == "allocate"
    is_all_of_it = whole.array.bytes == launch.operands[-1].array.bytes
    if not (is_ours and is_all_of_it) or users[whole][0] is not launch:
        return set()
    moved: set[Instruction] = set()
    touching: set[Instruction] = set()
    for part in parts:
        cell = base_of(part)
        if cell.opcode != "allocate" or cell.attrs["literal"] is not None or is_small(part):
            continue
        *earlier, last = users[cell]
        is_alone = cell.array.bytes == part.array.bytes and parts.count(part) == 1
        ends_here = last is launch and launch not in earlier and not database.escapes_scope(cell)
        # Metadata could not tell two parts apart inside one loop, which would slow that loop.
        if is_alone and ends_here and touching.isdisjoint(earlier):
            moved.add(part)
            touching.update(earlier)
    return moved


def _rewrite(
    program: BufferProgram,
    computation: Computation,
    launch: Instruction,
    parts: Sequence[Instruction],
    moved: set[Instruction],
) -> None:
    whole, fresh = base_of(launch.operands[-1]), program.names.fresh
    ops, offset, copies = computation.instructions, 0, []
    first = min(ops.index(base_of(part)) for part in moved)
    if ops.index(whole) > first:
        ops.remove(whole)
        ops.insert(first, whole)
    for part in parts:
        if part in moved:
            cell = base_of(part)
            make_a_view(cell, whole, offset)
        elif part.array.size:
            run = view(fresh(whole.name), whole, part.array, offset)
            reason = f"{part.name} is a part of a concatenation, and cannot be computed there"
            copies += [run, copy(fresh("copy"), [(run, part)], reason)]
        offset += part.array.size
    position = ops.index(launch)
    ops[position : position + 1] = copies
    program.assembled.add(program.origins[launch])
