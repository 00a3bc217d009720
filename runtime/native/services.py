"""The services that a running program calls, as `emitter/interface.py` describes them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from slicewise.runtime import system
from slicewise.runtime.float_mode import SWAP
from slicewise.runtime.native.assembler import WORD, Assembler, Operand, Record, Word
from slicewise.runtime.native.memory import process_of
from slicewise.runtime.native.records import Context, Failure, ProgramRecord, Region, Time
from slicewise.runtime.native.stacks import move_to_stack

_POLL_NANOSECONDS = 100_000_000
_MOST_CREDIT, _LONGEST_PAUSE = 4_000_000, 200_000_000  # In nanoseconds.
_MOST_PENALTY = 16
_BATCH_NANOSECONDS = 10_000_000
_BATCH_GROWTH = 16  # The size of the first batch, and the most that each next one is larger by.
_SPIN_NANOSECONDS, _NAP_MICROSECONDS = 1_000_000, 50
_EXCEPTION_FIELDS = ("exception_type", "exception", "traceback")


def _now(code: Assembler) -> Word:
    clock = code.record(Time)
    code.call("clock_gettime", system.MONOTONIC_CLOCK, clock.address)
    return clock.seconds * 1_000_000_000 + clock.nanoseconds


@contextmanager
def float_mode(code: Assembler, mode: Word) -> Iterator[None]:
    before = code.call(SWAP, mode)
    yield
    code.call(SWAP, before)


def usual_float_mode(code: Assembler) -> AbstractContextManager[None]:
    return float_mode(code, process_of(code).usual_float_mode)


@contextmanager
def _in_python(code: Assembler) -> Iterator[None]:
    """With the GIL, and with the arithmetic that Python and NumPy expect."""
    gil = code.call("PyGILState_Ensure", result_size=4)
    with usual_float_mode(code):
        yield
    code.call("PyGILState_Release", gil)


def slicewise_parallel(code: Assembler, call: Word, task: Word, frame: Word, count: Word) -> None:
    """Share the tasks among the threads, unless that has lately been slower than one thread.

    On a busy machine a region waits a whole time slice for a worker that has no CPU. So each
    region's gain or loss goes into a balance. A deficit is sat out on one thread, the longer the
    more often it has happened since threads last paid.
    """
    context, process = call.view(Context), process_of(code)
    threads, start_team = context.program.view(ProgramRecord).threads, process.start_team
    region, start = code.record(Region), _now(code)
    region.call, region.task, region.frame, region.count = call, task, frame, count
    with code.when(
        (threads > 1) & (count > 1) & (start_team != 0) & (start >= process.alone_until)
    ):
        # New workers inherit this thread's mode, and other libraries use them too.
        with usual_float_mode(code):
            # Always the whole team: OpenMP ends the threads that a smaller one leaves out.
            code.call(start_team, code.address_of("run_share"), region.address, threads, 0)
        end = _now(code)
        gain = region.own_time * code.minimum(threads, count) - (end - start)
        balance = code.minimum(process.balance + gain, _MOST_CREDIT)
        process.balance = code.maximum(balance, 0)
        with code.when(balance == _MOST_CREDIT):
            process.penalty = 0
        with code.when(balance + process.forgiven < 0):
            process.alone_until = end + code.minimum(balance * process.penalty * -1, _LONGEST_PAUSE)
            process.penalty = code.minimum(process.penalty * 2 + 1, _MOST_PENALTY)
        code.leave(context.failure != 0)
    code.call("run_tasks", region.address, 0, count, start)
    code.leave(context.failure != 0)


def run_share(code: Assembler, address: Word) -> None:
    """A thread gets the same part of every region, so it finds that part in its own cache."""
    process, region = process_of(code), address.view(Region)
    member = code.call(process.team_member, result_size=4)
    members = code.call(process.team_size, result_size=4)
    share, extra = region.count // members, region.count % members
    begin = member * share + code.minimum(member, extra)
    end = begin + share + (member < extra)
    start = _now(code)
    with float_mode(code, region.call.view(Context).program.view(ProgramRecord).float_mode):
        with code.when(member == 0):
            own_end = code.call("run_tasks", address, begin, end, start)
            code.call("wait_for_workers", address, members - 1, own_end)
            region.own_time = own_end - start
        with code.when(member != 0):
            code.call("run_as_worker", address, begin, end, start)
            region.address_of("finished").increment()


def run_as_worker(code: Assembler, address: Word, begin: Word, end: Word, start: Word) -> None:
    top = code.call("own_stack")
    with code.when(top == 0):
        address.view(Region).call.view(Context).failure = Failure.NO_STACK
        code.leave()
    move_to_stack(code, top)
    code.call("run_tasks", address, begin, end, start)


def run_tasks(code: Assembler, address: Word, begin: Word, end: Word, start: Word) -> None:
    """Run tasks in batches of some milliseconds, until the call fails. Returns the time then.

    Tasks may take nanoseconds or milliseconds, so each batch is sized by the one before it.
    """
    region = address.view(Region)
    context = region.call.view(Context)
    first, batch, now = code.local(begin), code.local(_BATCH_GROWTH), code.local(start)
    with code.repeat_while(lambda: (first.value < end) & (context.failure == 0)):
        before, size = now.value, batch.value
        stop = code.minimum(first.value + size, end)
        code.call(region.task, region.frame, first.value, stop)
        first.value, now.value = stop, _now(code)
        fitting = size * _BATCH_NANOSECONDS // (now.value - before + 1)
        batch.value = code.minimum(fitting + 1, size * _BATCH_GROWTH)
        with code.when(now.value >= context.next_poll):
            code.call("slicewise_poll", context.address)
    code.leave(now.value)


def wait_for_workers(code: Assembler, address: Word, workers: Word, start: Word) -> None:
    """OpenMP would wait for them too, but the main thread would be deaf to signals meanwhile."""
    region = address.view(Region)
    code.leave_if(code.call("pthread_self") != process_of(code).main_thread)
    with (
        code.repeat_while(lambda: region.finished < workers),
        code.when(_now(code) - start > _SPIN_NANOSECONDS),
    ):
        code.call("usleep", _NAP_MICROSECONDS)
        code.call("slicewise_poll", region.call)


def slicewise_poll(code: Assembler, call: Word) -> None:
    """Run Python's signal handlers, ten times a second. Only the main thread has any."""
    context = call.view(Context)
    code.leave_if(context.failure != 0, 1)
    code.leave_if(code.call("pthread_self") != process_of(code).main_thread)
    now, due = _now(code), context.next_poll
    code.leave_if(now < due)
    context.next_poll = now + _POLL_NANOSECONDS
    code.leave_if(due == 0)
    with _in_python(code), code.when(code.call("PyErr_CheckSignals", result_size=4)):
        code.call("keep_exception", call)
    code.leave(context.failure != 0)


def slicewise_host(code: Assembler, call: Word, site: Word, pointers: Word) -> None:
    context = call.view(Context)
    code.leave_if(context.failure != 0, 1)
    arguments = (context.program.view(ProgramRecord).run_site, context.keepsakes, site, pointers)
    with _in_python(code), code.when(code.call("call_python", *arguments) == 0):
        code.call("keep_exception", call)
    code.leave(context.failure != 0)


def slicewise_violation(code: Assembler, call: Word, site: Word, offset: Word) -> None:
    context = call.view(Context)
    with code.when(context.address_of("is_reported").exchange(1) == 0):
        context.site, context.offset = site, offset
        with code.when(context.failure == 0):
            context.failure = Failure.VIOLATION


def call_python(code: Assembler, function: Word, item: Word, first: Word, second: Word) -> None:
    """Call `function(item, first, second)` with an object and two integers. 0 if it raised."""
    arguments = code.stack(3 * WORD)
    arguments[0] = item
    numbers = [code.call("PyLong_FromLongLong", each) for each in (first, second)]
    for position, number in enumerate(numbers, 1):
        arguments[position] = number
    result = code.local(0)
    with code.when((numbers[0] != 0) & (numbers[1] != 0)):
        result.value = code.call("PyObject_Vectorcall", function, arguments, 3, 0)
    for each in (*numbers, result.value):
        code.call("Py_DecRef", each)
    code.leave(result.value != 0)


def keep_exception(code: Assembler, call: Word) -> None:
    """Move the current exception into the context, where it waits for the program to return."""
    context = call.view(Context)
    code.call("PyErr_Fetch", *(context.address_of(name) for name in _EXCEPTION_FIELDS))
    context.failure = Failure.EXCEPTION


def raise_failure(code: Assembler, call: Word) -> None:
    """Set the Python exception for a call that failed. The GIL is held."""
    context = call.view(Context)
    with code.when(context.exception_type):
        code.call("PyErr_Restore", *(getattr(context, name) for name in _EXCEPTION_FIELDS))
        code.leave()
    function = context.program.view(ProgramRecord).raise_failure
    kind = code.call("PyLong_FromLongLong", context.failure)
    code.call("call_python", function, kind, context.site, context.offset)
    code.call("Py_DecRef", kind)


def new_context(code: Assembler, program: Word, keepsakes: Operand) -> Record:
    context = code.record(Context)
    context.program, context.keepsakes = program, keepsakes
    return context


DEFINITIONS = (
    slicewise_parallel,
    run_share,
    run_as_worker,
    run_tasks,
    wait_for_workers,
    slicewise_poll,
    slicewise_host,
    slicewise_violation,
    call_python,
    keep_exception,
    raise_failure,
)
