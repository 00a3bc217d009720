"""Calls of BLAS and LAPACK, written as the Fortran argument list."""

from __future__ import annotations

import math
from dataclasses import dataclass

from slicewise.hlo.errors import LimitError
from slicewise.hlo.types import C64, C128, F32, F64, ArrayType, ElementType
from slicewise.passes.costs import routine_tasks
from slicewise.passes.expand.arrays import Array
from slicewise.passes.tuning import tuning

PREFIXES = {F32: "s", F64: "d", C64: "c", C128: "z"}
LARGEST_INTEGER = 2**31 - 1
NOT_FINITE = -4  # The `info` that jaxlib gives for a matrix that it does not pass on.
CALL_WORK = 2000  # What even a call on a tiny matrix costs.


@dataclass(frozen=True)
class Read:
    """An array whose first axis is the batch, and which the library leaves alone."""

    array: Array


@dataclass(frozen=True)
class Updated:
    """An array whose first axis is the batch, overwritten from its element `start` on."""

    array: Array
    start: int = 0


class Written:
    """A result, with this shape for each member of the batch."""

    def __init__(self, element: ElementType, *shape: int) -> None:
        self.element, self.shape = element, shape


@dataclass(frozen=True)
class Workspace:
    element: ElementType
    size: int


# A string is a one-letter option, and a float is a scalar of the matrices' element type.
Argument = Read | Updated | Written | Workspace | str | int | float


def call(name: str, *arguments: Argument, needs_finite: bool = False) -> list[Array]:
    """Call the routine once for each member of the batch. Returns what is updated or written.

    With `needs_finite`, a member whose first array holds a NaN or an infinity is not passed to the
    library: its results are NaN, and its last argument, `info`, is -4.
    """
    first = next(each.array for each in arguments if isinstance(each, Read | Updated))
    graph, batch = first.graph, first.shape[0]
    symbol = f"{PREFIXES[first.element]}{name}_"
    arrays = [each.array for each in arguments if isinstance(each, Read | Updated)]
    passes = min(first.shape[1:]) if first.rank == 3 else 4
    work = CALL_WORK + passes * max(math.prod(each.shape[1:]) for each in arrays)
    is_threaded = work >= tuning().threaded_library_work and batch < tuning().threaded_library_batch
    tasks = 1 if is_threaded else routine_tasks(batch, work * tuning().library_slowness)
    operands: list[Array] = []
    results: list[ArrayType] = []
    in_place, returned, described = [], [], []
    for each in arguments:
        if isinstance(each, int) and each > LARGEST_INTEGER:
            raise LimitError(
                f"{graph.original.name} needs the size {each} in a call of {symbol[:-1]},"
                f" and the limit of BLAS and LAPACK is {LARGEST_INTEGER}"
            )
        described.append(_describe(each, len(operands), len(results)))
        if isinstance(each, Updated | Written):
            returned.append(len(results))
        if isinstance(each, Updated):
            in_place.append((len(operands), len(results)))
            results.append(each.array.type)
        elif isinstance(each, Written):
            results.append(ArrayType(each.element, (batch, *each.shape)))
        elif isinstance(each, Workspace):
            results.append(ArrayType(each.element, (tasks, each.size)))
        if isinstance(each, Read | Updated):
            operands.append(each.array)
    values = graph.routine(
        "library-call",
        operands,
        results,
        in_place=in_place,
        library=True,
        symbol=symbol,
        arguments=tuple(described),
        needs_finite=needs_finite,
        work=work,
        tasks=tasks,
        is_threaded=is_threaded,
    )
    return [values[position] for position in returned]


def _describe(argument: Argument, operand: int, result: int) -> object:
    """An array is (where it is, its position there, its step along the batch, its start).

    A workspace has one part for each task, and not for each member.
    """
    match argument:
        case Read(array):
            return "operand", operand, math.prod(array.shape[1:]), 0
        case Updated(array, start):
            return "result", result, math.prod(array.shape[1:]), start
        case Written():
            return "result", result, math.prod(argument.shape), 0
        case Workspace():
            return "workspace", result, argument.size, 0
    return argument
