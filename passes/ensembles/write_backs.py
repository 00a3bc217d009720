"""Recognizes a scatter that only writes back what a gather has read from the same places.

That is what a loop under `vmap` does for a finished member, where it updates one row of a buffer.
"""

from __future__ import annotations

from slicewise.hlo.ir import Instruction
from slicewise.passes.simplify.literals import integer_of
from slicewise.passes.updates import scatter_window, without_reshapes


def writes_back(scatter: Instruction) -> bool:
    """Only for one block in each row of the first axis, at one index along the second."""
    if len(scatter.operands) != 3:
        return False
    (target, places, updates), combiner = scatter.operands, scatter.attrs["to_apply"]
    gather = without_reshapes(updates)
    if gather.opcode != "gather" or gather.operands[0] is not target:
        return False
    block, starts = (1, 1, *target.shape[2:]), gather.operands[1]
    facts = [
        combiner.root is combiner.parameters[1],
        places.shape == (target.shape[0], 1),
        starts.shape[:-1] == target.shape[:1],
        scatter.attrs["index_vector_dim"] == gather.attrs["index_vector_dim"] == 1,
        scatter.attrs["input_batching_dims"] == gather.attrs["operand_batching_dims"] == (0,),
        scatter.attrs["scatter_dims_to_operand_dims"]
        == gather.attrs["start_index_map"][:1]
        == (1,),
        0 not in (*scatter.attrs["update_window_dims"], *gather.attrs["offset_dims"]),
        tuple(scatter_window(scatter)) == gather.attrs["slice_sizes"] == block,
    ]
    if not all(facts):
        return False
    # Along the further axes the block is whole, so any index is clamped to zero.
    if starts.opcode == "concatenate" and starts.attrs["dimensions"] == (1,):
        starts = starts.operands[0]
    written, read = without_reshapes(places), without_reshapes(starts)
    return starts.shape == places.shape and _agree(written, read, target.shape[1])


def _agree(written: Instruction, read: Instruction, length: int) -> bool:
    """Whether the two are equal wherever the first is in range. Elsewhere nothing is written.

    JAX adds the length to a negative index, before narrowing it for a write and after for a read.
    With `t` the narrowed index, the first is `t` or `t + length`. If that is in range, `t` is not
    negative in the one case and negative in the other, so the second is the same.
    """
    if written is read:
        return True
    narrowed = _before_wrapping(read, length)
    if narrowed is None or narrowed.opcode != "convert" or written.opcode != "convert":
        return False
    is_signed = written.array.element.kind == narrowed.operands[0].array.element.kind == "signed"
    is_same = _before_wrapping(written.operands[0], length) is narrowed.operands[0]
    return is_same and is_signed and written.type == read.type


def _before_wrapping(index: Instruction, length: int) -> Instruction | None:
    """The `i` of `i + length if i < 0 else i`."""
    if index.opcode != "select":
        return None
    test, wrapped, plain = index.operands
    is_test = test.opcode == "compare" and test.attrs["direction"] == "LT"
    if not is_test or wrapped.opcode != "add":
        return None
    sides = [(each.operands[0], integer_of(each.operands[1])) for each in (test, wrapped)]
    return plain if sides == [(plain, 0), (plain, length)] else None
