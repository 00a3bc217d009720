"""A signal's handler runs in the middle of long work, and its exception ends the call."""

import ctypes
import signal
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from support.handwritten import handwritten
from support.kernels import built

import slicewise
from slicewise.emitter import code
from slicewise.hlo.types import UNIT
from slicewise.runtime import llvm
from slicewise.runtime.native.library import library
from slicewise.runtime.native.records import Context, Failure


class Stop(Exception):
    pass


@contextmanager
def stopped_by_a_signal():
    def stop(*_):
        raise Stop

    previous = signal.signal(signal.SIGINT, stop)
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    try:
        with pytest.raises(Stop):
            timer.start()
            yield
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)


def parallel(task_body, count, threads):
    task = f"""declare i32 @usleep(i32)
    define void @task(ptr %context, i64 %begin, i64 %end) {{\nentry:\n{task_body}\n}}"""
    body = f"""%s = call i32 @slicewise_parallel(ptr %context, ptr @task, ptr %context, i64 {count})
    ret i32 %s"""
    return handwritten(body, [], UNIT, [], functions=task, threads=threads, is_parallel=True)


@pytest.mark.parametrize("threads", [1, 2])
def test_tasks_that_would_take_years_stop_between_batches(sharing, threads):
    sleep = """%tasks = sub i64 %end, %begin
    %few = trunc i64 %tasks to i32
    %time = mul i32 %few, 100
    call i32 @usleep(i32 %time)
    ret void"""
    exe = parallel(sleep, 10**12, threads)
    with stopped_by_a_signal():
        exe()


def test_a_worker_stops_though_the_main_thread_has_finished_its_share(sharing):
    endless_in_the_worker = """%is_first = icmp eq i64 %begin, 0
    br i1 %is_first, label %let_the_worker_start, label %again
    let_the_worker_start:
    call i32 @usleep(i32 20000)
    br label %done
    again:
    %status = call i32 @slicewise_poll(ptr %context)
    %stop = icmp ne i32 %status, 0
    br i1 %stop, label %done, label %again
    done:
    ret void"""
    exe = parallel(endless_in_the_worker, 2, 2)
    with stopped_by_a_signal():
        exe()


ENDLESS_KERNEL = """
add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = add(a, b) }
main {
  x = f32[500000] parameter(0)
  done = ref<f32[]> parameter(1)
  rows = f32[500000,500000] broadcast(x), dimensions={0}
  columns = f32[500000,500000] broadcast(x), dimensions={1}
  product = multiply(rows, columns)
  sine = sine(product)
  zero = f32[] constant(0)
  sums = f32[500000] reduce(sine, zero), dimensions={1}, to_apply=add
  ROOT total = f32[] reduce(sums, zero), dimensions={0}, to_apply=add
  written = () write-ref(done, total)
}"""


@pytest.mark.parametrize("threads", [1, 2])
def test_a_kernel_that_would_take_minutes_stops_and_nothing_after_it_runs(threads):
    exe, done = slicewise.compile(ENDLESS_KERNEL, threads=threads), np.float32([7]).reshape(())
    with stopped_by_a_signal():
        exe(np.ones(500_000, np.float32), done)
    assert done == 7


@pytest.mark.parametrize("threads", [1, 2])
def test_an_ensemble_stops_though_one_member_never_finishes(threads):
    b = slicewise.Builder()
    start = b.parameter("x", "f32[100000]")
    module = b.build(
        b.while_loop(lambda x: (x > 1).any(), lambda x: b.where(x > 1, x / 2, x), start)
    )
    exe, x = slicewise.compile(module, threads=threads), np.full(100_000, 8, np.float32)
    assert exe.assignment.private
    with stopped_by_a_signal():
        exe(np.where(np.arange(len(x)) == 70_000, np.inf, x).astype(np.float32))
    assert (exe(x) == 1).all()


ROUTINES = {
    "merge sort": lambda jax, x: jax.numpy.lexsort((x, -x)),
    "sorts": lambda jax, x: jax.numpy.sort(x.reshape(-1, 30)),
    "scan": lambda jax, x: jax.lax.cummax(x, reverse=True),
    "scans": lambda jax, x: jax.lax.cummax(x.reshape(-1, 10), axis=0),
    "fft": lambda jax, x: jax.numpy.fft.fft(x),
    "ffts": lambda jax, x: jax.numpy.fft.fft(x.reshape(-1, 30)),
    "top_k": lambda jax, x: jax.lax.top_k(x, 5)[0],
    "lu": lambda jax, x: jax.lax.linalg.lu(x.reshape(-1, 10, 10))[0],
    "qr": lambda jax, x: jax.numpy.linalg.qr(x.reshape(-1, 10, 10))[1],
}
# As the real one, it records in the context that the call has failed.
COUNTING_POLL = f"""
@left = global i64 0
define i32 @poll(ptr %context) {{
  %before = atomicrmw sub ptr @left, i64 1 monotonic
  %is_over = icmp sle i64 %before, 1
  %status = zext i1 %is_over to i32
  %failure = getelementptr i8, ptr %context, i64 {Context.failure.offset}
  %kind = select i1 %is_over, i64 {Failure.STATUS}, i64 0
  store i64 %kind, ptr %failure
  ret i32 %status
}}"""


@pytest.fixture
def left(monkeypatch):
    """How many more polls programs get that are compiled from here on."""
    target = llvm.host_target()
    binary = llvm.object_code(llvm.parse_ir(COUNTING_POLL, target), target)
    counting = llvm.load(binary, {}, ["poll", "left"])
    monkeypatch.setitem(library().services, "slicewise_poll", counting["poll"])
    yield ctypes.c_int64.from_address(counting["left"])


@pytest.mark.parametrize(("outer", "inner"), [(3_000_000, 2), (3000, 2000), (1, 6_000_000)])
def test_nested_loops_poll_by_their_work_however_their_trips_divide(left, outer, inner):
    def function(b, outer, inner, x):
        return b.for_loop(0, outer, lambda _, x: b.for_loop(0, inner, lambda i, x: x * x + i, x), x)

    arguments = np.int32(outer), np.int32(inner), np.int32(1)
    left.value = 10**9
    slicewise.compile(built(function, *arguments))(*arguments)
    assert 5 <= 10**9 - left.value <= 500


@pytest.mark.parametrize("routine", ROUTINES.values(), ids=ROUTINES)
def test_a_routine_polls_gives_the_same_result_and_stops_when_told(monkeypatch, left, routine):
    jax = pytest.importorskip("jax")
    x = np.random.default_rng(0).normal(size=9000).astype(np.float32)
    text = jax.jit(lambda x: routine(jax, x)).lower(x).as_text()
    left.value = 10**9
    want = slicewise.compile(text, threads=1)(x)
    monkeypatch.setattr(code, "WORK_BETWEEN_POLLS", 256)
    exe = slicewise.compile(text, threads=1)

    left.value = 10**9
    np.testing.assert_array_equal(exe(x), want)
    assert 10**9 - left.value >= 5
    left.value = 3
    with pytest.raises(slicewise.Error, match="stopped"):
        exe(x)
    assert left.value == 0


@pytest.mark.parametrize(
    ("rows", "columns"), [(4, 40_000_000), (30_000, 40_000), (10_000_000, 120)]
)
def test_a_long_kernel_polls_whichever_of_its_loops_is_long(left, rows, columns):
    def function(b, x, y):
        return b.op("sine", x[:, None] * y[None, :]).sum(axis=1)

    arguments = np.ones(rows, np.float32), np.ones(columns, np.float32)
    executable = slicewise.compile(built(function, *arguments), threads=1, checked=True)
    left.value = 3
    with pytest.raises(slicewise.Error, match="stopped"):
        executable(*arguments)
    assert left.value == 0
