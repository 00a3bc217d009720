import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.handwritten import meeting, owners

pytestmark = pytest.mark.usefixtures("sharing")


def test_one_thread_does_the_work_after_threads_have_lost_time(sharing):
    sharing.alone_until = 1 << 62
    assert owners(8, 2, "call i32 @usleep(i32 5000)")() == [threading.get_ident()] * 8


@pytest.mark.parametrize(("count", "threads"), [(10, 1), (10, 3), (2, 3), (1, 2), (5000, 4)])
def test_each_task_runs_once(count, threads):
    team, run = {*meeting(4)(), *meeting(threads)()}, owners(count, threads)
    for _ in range(300):
        ran = set(run())
        assert ran <= team and len(ran) <= threads


def test_each_thread_starts_with_the_same_even_share():
    run = meeting(3, count=10)
    starts = [[ran[0], ran[4], ran[7]] for ran in (run() for _ in range(5))]
    assert starts == [starts[0]] * 5
    assert starts[0][0] == threading.get_ident() and len(set(starts[0])) == 3


def test_the_tasks_of_a_thread_that_is_held_up_are_taken_by_another():
    until_the_last_is_done = """%is_held = icmp eq i64 %begin, 20
    br i1 %is_held, label %hold, label %free
    hold:
    %last_at = getelementptr i64, ptr %frame, i64 39
    %last = load atomic i64, ptr %last_at seq_cst, align 8
    %is_done = icmp ne i64 %last, 0
    br i1 %is_done, label %free, label %hold
    free:"""
    ran = meeting(2, count=40, then=until_the_last_is_done)()
    assert ran[39] == ran[0] != ran[20]


def test_workers_wake_from_their_sleep():
    run = meeting(3)
    first = run()
    time.sleep(0.05)
    assert run() == first


def test_a_task_has_room_for_its_tiles_on_a_worker():
    fill = """%tile = alloca [2000000 x i8]
    call void @llvm.memset.p0.i64(ptr %tile, i8 1, i64 2000000, i1 true)"""
    assert len(set(meeting(2, then=fill)())) == 2


def test_calls_from_several_threads_each_get_a_team():
    run = meeting(2)
    with ThreadPoolExecutor(3) as pool:
        pairs = {tuple(each) for each in pool.map(lambda _: run(), range(12))}
    assert len({thread for pair in pairs for thread in pair}) == 2 * len(pairs)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_workers_end_with_their_caller():
    run, started = meeting(4), set()
    before = set(os.listdir("/proc/self/task"))

    def call():
        run()
        started.update(set(os.listdir("/proc/self/task")) - before)

    caller = threading.Thread(target=call)
    caller.start()
    caller.join()
    deadline = time.monotonic() + 60
    while started & set(os.listdir("/proc/self/task")):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert len(started) >= 4


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_work_in_parent_and_child_after_fork():
    run, context = meeting(2), multiprocessing.get_context("fork")
    assert len(set(run())) == 2
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(run()))
    child.start()
    try:
        assert ours.poll(60)
        assert len(set(ours.recv())) == len(set(run())) == 2
    finally:
        child.kill()
        child.join()
