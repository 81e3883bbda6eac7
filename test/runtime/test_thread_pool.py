import ctypes
import os
import platform
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import berth
from berth._plan import If, Region, Space
from berth._runtime.devices.shared_library import SharedLibrary
from support import handmade
from support.handmade import ints, launch
from support.processes import in_forked_child

SOURCE = """
KERNEL(copy) { EACH_TASK p[1][i] = p[0][i]; }
KERNEL(increment) { EACH_TASK p[0][i] += 1; }
KERNEL(thread_ids) { EACH_TASK { usleep(200); p[0][i] = gettid(); } }
KERNEL(nap) { EACH_TASK { usleep(20000); p[0][i] += 1; } }
// Says in p[1] that the task has begun, and waits for p[0][0] to be set.
KERNEL(await_flag) {
  EACH_TASK {
    p[1][i] = 1;
    while (!__atomic_load_n(p[0], __ATOMIC_ACQUIRE)) usleep(200);
  }
}
// The first word counts the thread's tasks in this launch, and the second says whose it is.
KERNEL(count_in_scratch) {
  EACH_TASK {
    if (scratch[0]++ == 0) scratch[1] = gettid();
    usleep(50);
    p[0][i] = scratch[1] == gettid() ? scratch[0] : -1;
  }
}
"""


def program_of(commands, count, **options):
    tasks = dict.fromkeys(re.findall(r"KERNEL\((\w+)\)", SOURCE), count)
    return handmade.program(SOURCE, tasks, commands, count=count, **options)


def output(count):
    return ints(Space.OUTPUT, count, written=True)


def adding(amount, count):
    commands = [launch(0, 0, ints(Space.INPUT, count), output(count))]
    commands += [launch(step + 1, 1, output(count)) for step in range(amount)]
    return program_of(commands, count)


def run(session):
    (count,) = session.get_inputs()[0].shape
    return session.run(None, {"x": np.zeros(count, np.int32)})[0]


def worker_tasks():
    tasks = Path("/proc/self/task").iterdir()
    return {task for task in tasks if (task / "comm").read_text() == "berth-worker\n"}


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("count", [1, 2, 3, 1000])
def test_each_task_runs_once_and_after_the_launch_before(threads, count):
    with berth.Session(adding(300, count), threads=threads) as session:
        for _ in range(5):
            assert (run(session) == 300).all()


def test_runs_of_different_widths_share_a_pool():
    env, program = berth.Environment(threads=4), adding(50, 97)
    sessions = [berth.Session(program, env=env, threads=threads) for threads in (1, 2, 3, 4)]
    with ThreadPoolExecutor(4) as callers:
        assert all((y == 50).all() for y in callers.map(run, sessions * 50))


def test_a_session_uses_no_more_threads_than_it_asked_for():
    env, program = berth.Environment(threads=4), program_of([launch(0, 2, output(200))], 200)
    wide, narrow = berth.Session(program, env=env), berth.Session(program, env=env, threads=2)
    all_threads = set(run(wide)) | set(run(wide))
    assert 2 < len(all_threads) <= 4
    assert len(set(run(narrow))) <= 2
    assert len(all_threads | set(run(narrow))) <= 4


def test_narrow_runs_at_once_get_workers_until_the_pool_has_none_to_spare():
    program = program_of([launch(0, 4, ints(Space.INPUT, 2), output(2))], 2)
    session = berth.Session(program, env=berth.Environment(threads=3), threads=2)
    flag, begun = np.zeros(2, np.int32), np.zeros((3, 2), np.int32)
    deadline = time.monotonic() + 20
    with ThreadPoolExecutor(3) as callers:
        for y, tasks in zip(begun, (2, 2, 1), strict=True):
            callers.submit(session.run, None, {"x": flag}, out={"y": y})
            while y.sum() < tasks and time.monotonic() < deadline:
                time.sleep(0.001)
        at_once = begun.sum(axis=1).tolist()
        flag[0] = 1
    assert at_once == [2, 2, 1]


def test_ctrl_c_stops_a_long_run_which_otherwise_goes_on_where_it_paused():
    session = berth.Session(program_of([launch(step, 3, output(1)) for step in range(60)], 1))
    y = np.zeros(1, np.int32)

    def interrupt():
        while not y[0]:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(None, {"x": [0]}, out={"y": y})
    assert y[0] < 60
    y[0] = 0
    assert session.run(None, {"x": [0]}, out={"y": y})[0] == 60


def test_each_thread_has_its_own_scratch_whose_first_word_starts_at_zero():
    scratch = Region(Space.ARENA, 0, 0, 16)
    commands = [launch(step, 5, output(60), scratch=scratch) for step in range(3)]
    with berth.Session(program_of(commands, 60, arena_bytes=64), threads=3) as session:
        counts = run(session)
    assert counts.min() == 1
    assert counts.max() <= 60


@pytest.mark.parametrize("check_memory", [False, True])
def test_nested_ifs(check_memory):
    def add(first_step, amount):
        return tuple(launch(first_step + step, 1, output(2)) for step in range(amount))

    first, second = (Region(Space.INPUT, 0, offset, 1) for offset in (0, 4))
    copy = launch(0, 0, ints(Space.INPUT, 2), output(2))
    branches = If(first, (If(second, add(1, 2), add(3, 4)),), (If(second, (), add(7, 8)),))
    program = program_of([copy, branches, *add(15, 1)], 2)
    with berth.Session(program, check_memory=check_memory) as session:
        for x, added in {(1, 1): 3, (1, 0): 5, (0, 1): 1, (0, 0): 9}.items():
            assert list(session.run(None, {"x": x})[0] - x) == [added, added]


def test_workers_sleep_when_idle_and_end_with_the_session():
    others = worker_tasks()
    with berth.Session(program_of([launch(0, 2, output(300))], 300), threads=3) as session:
        run(session)
        workers = worker_tasks() - others
        assert len(workers) == 2
        deadline = time.monotonic() + 20
        while any("(sleeping)" not in (task / "status").read_text() for task in workers):
            assert time.monotonic() < deadline
            time.sleep(0.01)
    while any(task.exists() for task in workers):
        assert time.monotonic() < deadline


def test_a_forked_child_starts_its_own_workers():
    session = berth.Session(program_of([launch(0, 2, output(200))], 200), threads=2)
    run(session)

    def child():
        assert len(set(run(session)) | set(run(session))) == 2
        session.close()

    in_forked_child(child)


def test_a_child_whose_fork_skips_pythons_hooks_starts_its_own_too():
    session = berth.Session(program_of([launch(0, 2, output(200))], 200), threads=2)
    parents = set(run(session))
    if not (child := ctypes.PyDLL(None).fork()):
        try:
            os._exit(len((set(run(session)) | set(run(session))) - parents))
        finally:
            os._exit(99)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


def test_terminate_stops_a_run():
    session = berth.Session(program_of([launch(step, 3, output(1)) for step in range(60)], 1))
    y = np.zeros(1, np.int32)

    class Options:
        terminate = property(lambda self: y[0] > 0)

    with pytest.raises(berth.InputError, match="terminate"):
        session.run(None, {"x": [0]}, Options(), out={"y": y})
    assert 0 < y[0] < 60


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets MXCSR")
def test_a_callers_flush_to_zero_changes_no_result_and_is_kept():
    source = """
    KERNEL(twice) { EACH_TASK { usleep(50); ((float *)p[1])[i] = ((float *)p[0])[i] * 2; } }
    extern "C" unsigned swap_mode(unsigned mode) {
      unsigned old = __builtin_ia32_stmxcsr();
      __builtin_ia32_ldmxcsr(mode);
      return old;
    }"""
    commands = [launch(0, 0, ints(Space.INPUT, 100), output(100))]
    session = berth.Session(
        handmade.program(source, {"twice": 100}, commands, count=100), threads=2
    )
    address = SharedLibrary(handmade.build(source)).address("swap_mode")
    swap_mode, flushing = ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_uint)(address), 0x9FC0
    usual = swap_mode(flushing)
    try:
        (y,) = session.run(None, {"x": np.full(100, 7, np.int32)})  # the bits of a subnormal
    finally:
        after = swap_mode(usual)
    assert (y == 14).all()
    assert after & ~0x3F == flushing
