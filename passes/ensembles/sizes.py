"""Whether tiles pay for an ensemble, and how many members each should have."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from slicewise.hlo.ir import Instruction
from slicewise.hlo.ops import ELEMENTWISE
from slicewise.hlo.types import ArrayType
from slicewise.passes.ensembles.ensemble import Ensemble
from slicewise.passes.ensembles.independence import Obstacle, inside
from slicewise.passes.ensembles.ties import View
from slicewise.passes.ensembles.tile import shrunk
from slicewise.passes.ensembles.work import work_of
from slicewise.passes.flat import inputs, outputs, passed, result_arrays
from slicewise.passes.target import Target
from slicewise.passes.tuning import tuning

_MOST_LANES = 64  # A mask has one bit for each in an integer register.
Views = Mapping[Instruction, View]


class Choice(NamedTuple):
    size: int
    is_parallel: bool


def require_small(ops: Iterable[Instruction], views: Views, members: int, target: Target) -> None:
    """Raises an Obstacle for an op that runs better on the whole batch."""
    for op in _all(ops):
        if op.opcode == "routine" and op.attrs["library"]:
            raise Obstacle(op, "calls BLAS or LAPACK")
        if _shared_matrix_size(op, views) > tuning().register_elements:
            raise Obstacle(op, "is faster as one product of the whole batch")
        if _computes(op) and _part(op, views, members).bytes > target.second_cache_bytes:
            raise Obstacle(op, "is too large for the cache, even for one member")


def choices(ensemble: Ensemble, target: Target) -> list[Choice]:
    """The best first. Raises an Obstacle if tiles would be slower. Threads play no part."""
    members, views = ensemble.meaning.members, ensemble.meaning.views
    require_small(ensemble.ops, views, members, target)
    work = sum(map(work_of, ensemble.ops)) * (members if ensemble.is_map else 1)
    if work < tuning().tiled_from_work:
        raise Obstacle(ensemble.loop, "is too short to repay tiles")
    is_parallel = work >= tuning().parallel_work_once
    if ensemble.holds_batches:
        return [Choice(1, is_parallel)]
    ops = [op for op in inside(ensemble.loop) if ensemble.is_map or op in views]
    if not ensemble.is_map:
        _require_a_gain(ensemble, [op for op in ops if _computes(op)], work, target)
    size = _lanes(ensemble, ops, target)
    found = [Choice(size, is_parallel and members // size > 1)] * (size > 1)
    if is_parallel and not any(_shared_matrix_size(op, views) for op in ops):
        found.append(Choice(1, True))
    if not found:
        raise Obstacle(ensemble.loop, "has members that suit neither lanes nor a thread each")
    return found


def _require_a_gain(ensemble: Ensemble, ops: list[Instruction], work: int, target: Target) -> None:
    members, arrays = ensemble.meaning.members, [result_arrays(op)[0] for op in ops]
    is_small = all(each.size <= tuning().register_elements for each in arrays)
    if is_small and members < tuning().inner_members:
        raise Obstacle(ensemble.loop, "already keeps its whole batch in registers")
    # With short rows, or with members that wait for others, the whole batch wastes its vectors.
    is_wasteful = ensemble.loop in ensemble.meaning.ragged or any(
        _row(each) * each.element.bytes < target.vector_bytes // 2 for each in arrays
    )
    is_cached = (
        sum(each.array.bytes for each in passed(ensemble.loop)) <= tuning().whole_state_bytes
    )
    if is_cached and not is_wasteful and work < tuning().parallel_work_once:
        raise Obstacle(ensemble.loop, "already fills its vectors from the first cache")
    least = tuning().work_per_moved_element * (1 if is_wasteful else tuning().streaming_advantage)
    borders = (*ensemble.inputs, *ensemble.results)
    moved = sum(each.value.array.size for each in borders if each.axis)
    if moved > members * tuning().long_row and work < least * moved:
        raise Obstacle(ensemble.loop, "does too little with each element to repay rearranging them")


def _lanes(ensemble: Ensemble, ops: list[Instruction], target: Target) -> int:
    members, views = ensemble.meaning.members, ensemble.meaning.views
    arrays = {op: _part(op, views, members) for op in ops if _computes(op)}
    if not arrays or any(each.element.kind == "complex" for each in arrays.values()):
        return 1
    # Members with long rows fill vectors by themselves.
    in_long_rows = sum(
        work_of(op) for op, each in arrays.items() if _row(each) >= tuning().long_row
    )
    if 2 * in_long_rows > sum(map(work_of, arrays)) or (ensemble.is_map and _diverges(ops[1:])):
        return 1
    if max(each.size for each in arrays.values()) > tuning().lane_elements:
        return 1
    floats = [each for each in arrays.values() if each.element.kind == "float"]
    widest = max(each.element.bytes for each in floats or arrays.values())
    lanes = target.vector_bytes // max(4, widest)
    # Several vectors hide each other's latency, as long as their state has registers.
    state = max(sum(_state_sizes(op, views, members)) for op in ops if op.opcode == "while")
    vectors = max(1, min(tuning().interleaved_vectors, target.vector_registers // max(state, 1)))
    wanted = min(lanes * vectors, max(lanes, members // tuning().fewest_tiles))
    return 1 << (min(wanted, members, _MOST_LANES).bit_length() - 1)


def _diverges(ops: Iterable[Instruction]) -> bool:
    """Whether lanes that go different ways would have to choose between large arrays."""
    return any(
        array.size > tuning().register_elements
        for op in ops
        if op.opcode == "conditional" or (op.opcode == "while" and "trip_count" not in op.attrs)
        for array in _changed(op)
    )


def _changed(op: Instruction) -> list[ArrayType]:
    if op.opcode == "conditional":
        return result_arrays(op)
    pairs = zip(inputs(op.attrs["body"]), outputs(op.attrs["body"]), strict=True)
    return [old.array for old, new in pairs if old is not new]


def _state_sizes(loop: Instruction, views: Views, members: int) -> Iterator[int]:
    """Without the arrays of which a trip only writes a row."""
    body = loop.attrs["body"]
    for slot, (old, new) in enumerate(zip(inputs(body), outputs(body), strict=True)):
        if old is not new and new.opcode != "dynamic-update-slice":
            yield shrunk(passed(loop)[slot].array, views.get(loop, {}).get(slot), members).size


def _shared_matrix_size(op: Instruction, views: Views) -> int:
    """The elements of the matrix that a dot multiplies every member by, or else 0."""
    view = views.get(op, {}) if op.opcode == "dot" else {}
    return sum(x.array.size for port, x in enumerate(op.operands) if view and port not in view)


def _all(ops: Iterable[Instruction]) -> Iterator[Instruction]:
    return (each for op in ops for each in inside(op))


def _computes(op: Instruction) -> bool:
    return op.opcode in ELEMENTWISE or op.opcode in ("dot", "reduce", "routine")


def _row(array: ArrayType) -> int:
    return next((size for size in reversed(array.shape) if size > 1), 1)


def _part(op: Instruction, views: Views, members: int) -> ArrayType:
    """One member's part of the largest array that the op works on."""
    view = views.get(op, {})
    arrays = {len(op.operands): result_arrays(op)[0]}
    if op.opcode in ("dot", "reduce"):
        arrays |= {k: each.array for k, each in enumerate(op.operands) if k in view or not view}
    parts = (shrunk(array, view.get(port), members) for port, array in arrays.items())
    return max(parts, key=lambda each: each.size)
