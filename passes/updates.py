"""Facts about ops that change a part of an array."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from slicewise.hlo.ir import Instruction
from slicewise.hlo.ops import ELEMENTWISE
from slicewise.passes.costs import is_unrolled
from slicewise.passes.flat import STRUCTURE, updated_operands
from slicewise.passes.tuning import tuning


def static_starts(
    starts: Sequence[Instruction], whole: tuple[int, ...], block: tuple[int, ...]
) -> list[int] | None:
    """Where a block lies after clamping, if that is known."""
    clamped = []
    for start, outer, inner in zip(starts, whole, block, strict=True):
        if outer != inner and start.opcode != "constant":
            return None
        clamped.append(
            0 if outer == inner else min(max(int(start.attrs["literal"]), 0), outer - inner)
        )
    return clamped


def scatter_window(op: Instruction) -> list[int]:
    """The size of the block that one index updates, along each axis of the target."""
    sizes = iter(op.operands[-1].shape[axis] for axis in op.attrs["update_window_dims"])
    single = {*op.attrs["inserted_window_dims"], *op.attrs["input_batching_dims"]}
    return [1 if axis in single else next(sizes) for axis in range(len(op.operands[0].shape))]


def without_reshapes(value: Instruction) -> Instruction:
    return value.operands[0] if value.opcode == "reshape" else value


def reads_its_target_elsewhere(
    update: Instruction, may_fuse: Callable[[Instruction], bool] = lambda _: True
) -> bool:
    """Whether, fused with its producers, an update would read elements that it overwrites.

    This only steers fusion. Whether a kernel really works in place is decided from its accesses.
    """
    count = len(updated_operands(update))
    targets = {without_reshapes(target) for target in update.operands[:count]}
    pending = [(operand, update.opcode != "scatter") for operand in update.operands[count:]]
    seen = set(pending)
    while pending and len(seen) < tuning().hazard_search:
        op, is_aligned = pending.pop()
        if op in targets:
            return True
        if (is_aligned and _is_the_block(op, update)) or not may_fuse(op) or _is_stored(op):
            continue
        found = [(operand, is_aligned and op.opcode in ELEMENTWISE) for operand in op.operands]
        pending += [each for each in found if each not in seen]
        seen.update(found)
    return False


def _is_stored(op: Instruction) -> bool:
    if op.opcode == "reduce":
        return not is_unrolled(op)
    return op.opcode in (*STRUCTURE, "read-ref", "external") or bool(updated_operands(op))


def _is_the_block(op: Instruction, update: Instruction) -> bool:
    target, block, *starts = update.operands
    if op.opcode == "dynamic-slice":
        return op.operands == (target, *starts)
    if op.opcode != "slice" or op.operands[0] is not target:
        return False
    known = static_starts(starts, target.shape, block.shape)
    ranges = op.attrs["slice"]
    return known == [start for start, _, _ in ranges] and all(step == 1 for *_, step in ranges)
