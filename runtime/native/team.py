"""The workers of one calling thread, and how it shares a parallel loop with them.

Each member is dealt the same part of every loop, so that it finds that part in its own cache. One
that runs out of tasks takes some from the others. The caller withdraws an offer that has not been
taken up by then, so it never waits for a worker that is asleep or has no CPU.
"""

from __future__ import annotations

import ctypes

from slicewise.runtime import system
from slicewise.runtime.native.assembler import Assembler, Record, Word
from slicewise.runtime.native.memory import process_of
from slicewise.runtime.native.records import Context, Member, ProgramRecord, State, Team
from slicewise.runtime.native.services import float_mode, now

# Kernels keep tiles on the stack. Pages that are never touched cost nothing.
_STACK_BYTES, _GUARD_BYTES = 16 << 20, 1 << 20
_ATTRIBUTE_BYTES = 128  # More than any system's `pthread_attr_t`.
_MOST_CREDIT, _LONGEST_PAUSE = 4_000_000, 200_000_000  # In nanoseconds.
_MOST_PENALTY = 16
_SPINS = 64
# Taking less work from a member that is running gains less than moving its data between caches.
_STOLEN_FROM_NANOSECONDS = 3_000
_BATCH_NANOSECONDS = 10_000_000
_BATCH_GROWTH = 16  # The size of the first batch, and the most that each next one is larger by.
_YIELD_NANOSECONDS, _SLEEP_NANOSECONDS, _NAP_MICROSECONDS = 100_000, 1_000_000, 50


def _member(team: Record, number: Word | int) -> Record:
    return (team.address + ctypes.sizeof(Team)).view(Member, number)


def slicewise_parallel(code: Assembler, call: Word, task: Word, frame: Word, count: Word) -> None:
    """Share the tasks among the threads, unless that has lately been slower than one thread."""
    context, start = call.view(Context), now(code)
    threads = context.program.view(ProgramRecord).threads
    with code.when((threads > 1) & (count > 1) & (start >= process_of(code).alone_until)):
        team = code.call("own_team", threads).view(Team)
        with code.when(team.address):
            members = code.minimum(code.minimum(threads, count), team.size)
            with code.each(members) as number:
                share, extra = count // members, count % members
                first = number * share + code.minimum(number, extra)
                _deal(_member(team, number), call, task, frame, first, share + (number < extra))
            code.call("lead", team.address, members, start)
            code.leave(context.failure != 0)
    alone = code.record(Member)
    _deal(alone, call, task, frame, 0, count)
    code.call("run_tasks", alone.address, start, 1)
    code.leave(context.failure != 0)


def _deal(
    member: Record, call: Word, task: Word, frame: Word, first: Word | int, count: Word
) -> None:
    member.call, member.task, member.frame = call, task, frame
    member.next, member.end = first, count + first


def lead(code: Assembler, address: Word, members: Word, start: Word) -> None:
    """The caller's part of a loop that has been dealt out."""
    team = address.view(Team)
    team.is_leading = 1
    with code.each(members - 1) as number:
        worker = _member(team, number + 1)
        worker.members = members
        worker.address_of("state").publish(State.OFFERED)
    code.fence()
    with code.when(team.address_of("has_sleepers").observe()):
        code.call("wake_workers", address)
    own_end, helpers = code.call("take_part", address, 0, members, start), code.local(0)
    with code.each(members - 1) as number:
        state = _member(team, number + 1).address_of("state")
        with code.when(state.replace(State.OFFERED, State.IDLE) == 0):
            helpers.value += 1
            # It sleeps in short naps, so that the main thread still hears signals.
            with (
                code.repeat_while(lambda: code.call("spin", state, State.WORKING) != State.IDLE),
                code.when(now(code) - own_end > _SLEEP_NANOSECONDS),
            ):
                code.call("usleep", _NAP_MICROSECONDS)
                code.call("slicewise_poll", _member(team, 0).call)
    team.is_leading, end = 0, now(code)
    _keep_balance(code, (own_end - start) * helpers.value - (end - own_end), end)


def spin(code: Assembler, state: Word, old: Word) -> None:
    """Wait a microsecond or so for the state to change, and return it."""
    count = code.local(_SPINS)
    with code.repeat_while(lambda: (count.value > 0) & (state.observe() == old)):
        code.pause()
        count.value -= 1
    code.leave(state.observe())


def _keep_balance(code: Assembler, gain: Word, end: Word) -> None:
    """A worker that loses its CPU in the middle of a task keeps the caller waiting a time slice.

    A deficit is sat out on one thread, the longer the more often it has happened since threads
    last paid.
    """
    process = process_of(code)
    balance = code.minimum(process.balance + gain, _MOST_CREDIT)
    process.balance = code.maximum(balance, 0)
    with code.when(balance == _MOST_CREDIT):
        process.penalty = 0
    with code.when(balance + process.forgiven < 0):
        process.alone_until = end + code.minimum(balance * process.penalty * -1, _LONGEST_PAUSE)
        process.penalty = code.minimum(process.penalty * 2 + 1, _MOST_PENALTY)


def take_part(code: Assembler, team: Word, own: Word, members: Word, start: Word) -> None:
    """Run a member's own tasks, and then what is left of the others'. Returns the time then."""
    mine = _member(team.view(Team), own)
    count = mine.end - mine.address_of("next").observe()
    own_end = code.call("run_tasks", mine.address, start, 2)
    time = code.local(own_end)
    with code.each(members - 1) as step:
        other = _member(team.view(Team), (own + step + 1) % members)
        left = other.end - other.address_of("next").observe()
        is_far_behind = left * (own_end - start) > count * _STOLEN_FROM_NANOSECONDS
        with code.when(is_far_behind | (other.address_of("state").observe() == State.OFFERED)):
            time.value = code.call("run_tasks", other.address, time.value, 2)
    code.leave(time.value)


def run_tasks(code: Assembler, address: Word, start: Word, parts: Word) -> None:
    """Run a member's tasks in batches, until the call fails. Returns the time then.

    A batch is at most one of so many `parts` of what is left. Tasks may take nanoseconds or
    milliseconds, so it is also sized by how long the one before it took.
    """
    member = address.view(Member)
    context, cursor, end = member.call.view(Context), member.address_of("next"), member.end
    batch, time = code.local(_BATCH_GROWTH), code.local(start)
    with code.repeat_while(lambda: context.failure == 0):
        left, before = end - cursor.observe(), time.value
        code.leave_if(left <= 0, before)
        size = code.minimum(batch.value, (left + parts - 1) // parts)
        first = cursor.fetch_and_add(size)
        code.leave_if(first >= end, before)
        code.call(member.task, member.frame, first, code.minimum(first + size, end))
        time.value = now(code)
        fitting = size * _BATCH_NANOSECONDS // (time.value - before + 1)
        batch.value = code.minimum(fitting + 1, size * _BATCH_GROWTH)
        with code.when(time.value >= context.next_poll):
            code.call("slicewise_poll", context.address)
    code.leave(time.value)


def work(code: Assembler, address: Word) -> None:
    """A worker's life. Between loops it spins, then lets others have its CPU, and then sleeps."""
    process, member = process_of(code), address.view(Member)
    team, state, idle_since = member.team.view(Team), member.address_of("state"), code.local(0)
    number = (address - _member(team, 0).address) // ctypes.sizeof(Member)
    if system.HAS_AFFINITY:
        with code.when(process.worker_cpus_bytes):
            code.call("sched_setaffinity", 0, process.worker_cpus_bytes, process.worker_cpus)
    idle_since.value = now(code)
    with code.repeat_while(lambda: state.observe() != State.DISMISSED):
        time = now(code)
        with (
            code.when(code.call("spin", state, State.IDLE) == State.OFFERED),
            code.when(state.replace(State.OFFERED, State.WORKING)),
        ):
            program = member.call.view(Context).program.view(ProgramRecord)
            with float_mode(code, program.float_mode):
                idle_since.value = code.call(
                    "take_part", team.address, number, member.members, time
                )
            state.publish(State.IDLE)
        with code.when(time - idle_since.value > _YIELD_NANOSECONDS):
            code.call("sched_yield")
        with code.when(time - idle_since.value > _SLEEP_NANOSECONDS):
            code.call("pthread_mutex_lock", team.address_of("mutex"))
            team.address_of("has_sleepers").publish(1)
            code.fence()
            with code.when(state.observe() == State.IDLE):
                code.call("pthread_cond_wait", team.address_of("alarm"), team.address_of("mutex"))
            code.call("pthread_mutex_unlock", team.address_of("mutex"))
            idle_since.value = now(code)


def wake_workers(code: Assembler, address: Word) -> None:
    team = address.view(Team)
    code.call("pthread_mutex_lock", team.address_of("mutex"))
    team.address_of("has_sleepers").publish(0)
    code.call("pthread_mutex_unlock", team.address_of("mutex"))
    code.call("pthread_cond_broadcast", team.address_of("alarm"))


def prepare_teams(code: Assembler) -> None:
    """Called once. A thread's team is then found by a key, and ends when the thread does."""
    key = process_of(code).address_of("team_key")
    code.leave(code.call("pthread_key_create", key, code.address_of("end_team"), result_size=4))


def own_team(code: Assembler, threads: Word) -> None:
    """This thread's team, or 0 if it is at work: a signal handler may call a program too."""
    key = process_of(code).team_key
    known = code.call("pthread_getspecific", key).view(Team)
    with code.when(known.address):
        code.leave_if(known.is_leading)
        code.leave_if(known.wanted >= threads, known.address)
        code.call("end_own_team")
    size = threads * ctypes.sizeof(Member) + ctypes.sizeof(Team)
    team = code.call("aligned_alloc", ctypes.sizeof(Member), size).view(Team)
    code.leave_if(team.address == 0)
    code.call("memset", team.address, 0, size)
    code.call("pthread_mutex_init", team.address_of("mutex"), 0)
    code.call("pthread_cond_init", team.address_of("alarm"), 0)
    code.call("pthread_setspecific", key, team.address)
    team.wanted, team.size, attributes = threads, 1, code.stack(_ATTRIBUTE_BYTES)
    code.call("pthread_attr_init", attributes)
    code.call("pthread_attr_setstacksize", attributes, _STACK_BYTES)
    code.call("pthread_attr_setguardsize", attributes, _GUARD_BYTES)
    with code.each(threads - 1):  # If the system refuses some threads, the others do the work.
        worker = _member(team, team.size)
        worker.team = team.address
        arguments = worker.address_of("thread"), attributes, code.address_of("work"), worker.address
        team.size += code.call("pthread_create", *arguments, result_size=4) == 0
    code.call("pthread_attr_destroy", attributes)
    code.leave(team.address)


def end_own_team(code: Assembler) -> None:
    key = process_of(code).team_key
    team = code.call("pthread_getspecific", key).view(Team)
    with code.when(team.address), code.when(team.is_leading == 0):
        code.call("pthread_setspecific", key, 0)
        code.call("end_team", team.address)


def end_team(code: Assembler, address: Word) -> None:
    team = address.view(Team)
    with code.each(team.size - 1) as number:
        _member(team, number + 1).address_of("state").publish(State.DISMISSED)
    code.call("wake_workers", address)
    with code.each(team.size - 1) as number:
        code.call("pthread_join", _member(team, number + 1).thread, 0)
    code.call("pthread_cond_destroy", team.address_of("alarm"))
    code.call("pthread_mutex_destroy", team.address_of("mutex"))
    code.call("free", address)


DEFINITIONS = (
    slicewise_parallel,
    lead,
    spin,
    take_part,
    run_tasks,
    work,
    wake_workers,
    prepare_teams,
    own_team,
    end_own_team,
    end_team,
)
