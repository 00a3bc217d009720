"""Keeps BLAS's own threads within what a call may use.

BLAS has one count of threads for the whole process. It is lowered while any call is inside a
kernel that uses BLAS, and the last to leave puts it back.
"""

from __future__ import annotations

from slicewise.emitter.interface import BlasThreads
from slicewise.runtime.native.assembler import Assembler, Word
from slicewise.runtime.native.memory import process_of
from slicewise.runtime.native.records import Context, ProgramRecord
from slicewise.runtime.native.services import usual_float_mode


def slicewise_blas_threads(code: Assembler, call: Word, wanted: Word) -> None:
    process, context = process_of(code), call.view(Context)
    limits = wanted != BlasThreads.UNTOUCHED
    code.leave_if((process.set_blas_threads == 0) | ((limits | context.limits_blas) == 0))
    lock = process.address_of("blas_lock")
    with code.repeat_while(lambda: lock.exchange(1)):
        code.call("sched_yield")
    current = code.call(process.get_blas_threads, result_size=4)
    with code.when(process.blas_users == 0):
        process.usual_blas_threads = current
    process.blas_users = code.maximum(process.blas_users + limits - context.limits_blas, 0)
    context.limits_blas = limits
    allowed = code.select(wanted == BlasThreads.ONE, 1, context.program.view(ProgramRecord).threads)
    count = code.select(limits, code.minimum(current, allowed), current)
    count = code.select(process.blas_users, count, process.usual_blas_threads)
    # After a fork, setting the count starts BLAS's threads again, and they inherit the mode.
    with code.when((count != current) | (count > 1)), usual_float_mode(code):
        code.call(process.set_blas_threads, count)
    lock.exchange(0)


DEFINITIONS = (slicewise_blas_threads,)
