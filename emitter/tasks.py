"""Shares the trips of a loop over tiles among threads, which take the next as they come free.

The first thread to arrive works in the arena. Each other one allocates its own copy of the body's
cells, and leaves the work to the rest if there is no memory for that.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from llvmlite import ir

from slicewise.buffers.slices import Slice
from slicewise.emitter.code import Values
from slicewise.emitter.frames import Frame
from slicewise.emitter.interface import ARENA_ALIGNMENT
from slicewise.emitter.values import BYTE, INDEX, POINTER, VOID, index
from slicewise.hlo.types import S64, ArrayType
from slicewise.passes.tuning import tuning

# Takes a new function, which has the pointers and then that to the cells, and a trip's number.
Trip = Callable[[Frame, ir.Value], None]
_NEXT, _ARRIVED = range(2)


def share_trips(
    main: Frame, pointers: Sequence[ir.Value], cells: Slice, tasks: int, trips: int, trip: Trip
) -> Frame:
    """The trips after the first `tasks` go with the last of those. Returns the trips' function."""
    chunk = -(-tasks // tuning().tile_chunks)
    queue = main.scratch(main.code, "queue", ArrayType(S64, (2,)))
    for position in (_NEXT, _ARRIVED):
        main.code.write(queue, position, index(0))
    worker = _worker(main, len(pointers), tasks, trips, chunk, trip)
    joiner = _joiner(main, worker, len(pointers), cells, tasks)
    main.run_in_parallel(joiner.function, [*pointers, queue.base], -(-tasks // chunk))
    return worker


def _fetch_and_add(frame: Frame, queue: ir.Value, position: int, amount: int) -> ir.Value:
    pointer = frame.code.gep(queue, [index(position)], source_etype=INDEX)
    return frame.code.atomic_rmw("add", pointer, index(amount), "monotonic")


def _worker(main: Frame, count: int, tasks: int, trips: int, chunk: int, trip: Trip) -> Frame:
    """Runs chunks of trips until none is left."""
    frame = main.beside("tiles", [POINTER] * (count + 2))
    frame.function.attributes.add("noinline")
    code, (cells, queue) = frame.code, frame.extra[-2:]
    cells.attributes.align = ARENA_ALIGNMENT

    def run(first: ir.Value) -> Values:
        end = code.linear(first, chunk)
        end = code.select(code.icmp_signed("<", end, index(tasks)), end, index(trips))
        code.loop(first, end, lambda number: trip(frame, number))
        code.poll()
        return [_fetch_and_add(frame, queue, _NEXT, chunk)]

    first = _fetch_and_add(frame, queue, _NEXT, chunk)
    code.loop_while(lambda first: code.icmp_signed("<", first, index(tasks)), run, [first])
    frame.finish()
    return frame


def _joiner(main: Frame, worker: Frame, count: int, cells: Slice, tasks: int) -> Frame:
    """What a thread calls. It ignores the range that it is offered, and goes by the queue."""
    frame = main.beside("tiles", [*[POINTER] * (count + 1), INDEX, INDEX])
    code, module, (*pointers, queue) = frame.code, main.memory.module, frame.extra[:-2]

    def call_c(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(result, [each.type for each in arguments]), name)
        return code.call(module.globals[name], arguments)

    def work_in(memory: ir.Value) -> None:
        code.call(
            worker.function, [frame.table, frame.arena, frame.context, *pointers, memory, queue]
        )

    def in_the_arena() -> None:
        work_in(code.gep(frame.arena, [index(cells.offset)], source_etype=BYTE))

    def in_a_copy() -> None:
        size = cells.size + ARENA_ALIGNMENT - cells.size % ARENA_ALIGNMENT
        memory = call_c("aligned_alloc", POINTER, index(ARENA_ALIGNMENT), index(size))
        with code.if_then(code.icmp_unsigned("!=", code.ptrtoint(memory, INDEX), index(0))):
            work_in(memory)
            call_c("free", VOID, memory)

    with code.if_then(code.icmp_signed("<", _fetch_and_add(frame, queue, _NEXT, 0), index(tasks))):
        is_first = code.icmp_signed("==", _fetch_and_add(frame, queue, _ARRIVED, 1), index(0))
        code.choose(is_first, in_the_arena, in_a_copy)
    frame.finish()
    return frame
