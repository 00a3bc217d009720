"""The services that a running program calls, as `emitter/interface.py` describes them.

Parallel loops are in `team.py`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from slicewise.runtime import system
from slicewise.runtime.float_mode import SWAP
from slicewise.runtime.native.assembler import WORD, Assembler, Operand, Record, Word
from slicewise.runtime.native.memory import process_of
from slicewise.runtime.native.records import Context, Failure, ProgramRecord, Time

_POLL_NANOSECONDS = 100_000_000
_EXCEPTION_FIELDS = ("exception_type", "exception", "traceback")


def now(code: Assembler) -> Word:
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


def slicewise_poll(code: Assembler, call: Word) -> None:
    """Run Python's signal handlers, ten times a second. Only the main thread has any."""
    context = call.view(Context)
    code.leave_if(context.failure != 0, 1)
    code.leave_if(code.call("pthread_self") != process_of(code).main_thread)
    time, due = now(code), context.next_poll
    code.leave_if(time < due)
    context.next_poll = time + _POLL_NANOSECONDS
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
    slicewise_poll,
    slicewise_host,
    slicewise_violation,
    call_python,
    keep_exception,
    raise_failure,
)
