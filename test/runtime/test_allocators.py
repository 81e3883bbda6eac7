import ctypes
import gc
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import berth
from support.processes import in_forked_child
from support.small_models import LAYERS_WEIGHT_BYTES, assert_runs_two_layers, rows, two_layers


class Recording:
    def __init__(self, device="cpu"):
        self.device, self.arena = device, berth.ArenaAllocator(device)
        self.requested, self.live = Counter(), {}

    def allocate(self, nbytes, purpose):
        address = self.arena.allocate(nbytes, purpose)
        self.requested[purpose] += nbytes
        self.live[address] = purpose, nbytes
        return address

    def free(self, address):
        del self.live[address]
        self.arena.free(address)


def environment(allocator):
    env = berth.Environment()
    env.register_allocator(allocator)
    return env


def mapped_files():
    return Path("/proc/self/maps").read_text()


def test_kernels_read_the_weights_that_the_allocator_holds(program, artifact):
    allocator = Recording()
    with berth.Session(artifact, env=environment(allocator)) as session:
        assert_runs_two_layers(session)
        assert allocator.requested["weight"] == program.report()["memory"]["weight_bytes"]
        assert allocator.requested["scratch"] >= program.report()["memory"]["arena_bytes"] > 0
        assert str(artifact) not in mapped_files()
        for address, (purpose, nbytes) in allocator.live.items():
            assert purpose == berth.Purpose.WEIGHT  # an idle session holds nothing else
            ctypes.memset(address, 0, nbytes)
        assert not session.run(None, {"x": rows(2)})[0].any()
    assert not allocator.live


def test_the_simulator_asks_for_staging_too():
    allocator = Recording("sim")
    env = environment(allocator)
    with berth.Session(two_layers(), target="gfx942", device="sim", env=env) as session:
        assert_runs_two_layers(session)
    assert allocator.requested["weight"] >= LAYERS_WEIGHT_BYTES
    assert allocator.requested["staging"] >= 2 * rows(2).nbytes
    assert not allocator.live


def test_without_an_allocator_an_artifact_is_mapped(artifact):
    with berth.Session(artifact) as session:
        assert str(artifact) in mapped_files()
        artifact.unlink()
        assert_runs_two_layers(session)
    assert str(artifact) not in mapped_files()


def test_sessions_share_weights_however_they_were_opened(program, artifact):
    arena = berth.ArenaAllocator()
    env = environment(arena)
    sessions, in_use = [], []
    for source in (two_layers(), program, artifact, two_layers().SerializeToString()):
        sessions.append(berth.Session(source, env=env))
        assert_runs_two_layers(sessions[-1])
        in_use.append(arena.stats().in_use_bytes)
    assert in_use == [arena.stats().weight_bytes] * 4
    assert in_use[0] >= LAYERS_WEIGHT_BYTES
    while sessions:
        assert_runs_two_layers(sessions[0])
        sessions.pop().close()
    stats = arena.stats()
    assert stats.in_use_bytes == stats.weight_bytes == 0 < stats.reserved_bytes
    assert stats.peak_bytes > in_use[0]
    arena.trim()
    assert arena.stats().reserved_bytes == 0


def test_a_session_that_is_dropped_gives_its_weights_back(program):
    arena = berth.ArenaAllocator()
    berth.Session(program, env=environment(arena))
    assert arena.stats().peak_bytes > arena.stats().in_use_bytes == 0


@pytest.mark.parametrize("ahead", [False, True])
def test_a_limit_below_the_weights_leaves_nothing_in_use(program, ahead):
    arena = berth.ArenaAllocator(limit_bytes=LAYERS_WEIGHT_BYTES * 3 // 4)
    with pytest.raises(berth.OutOfMemoryError, match="limit of 153,600"):
        session = berth.Session(program if ahead else two_layers(), env=environment(arena))
        assert_runs_two_layers(session)
    assert arena.stats().peak_bytes > arena.stats().in_use_bytes == 0


def test_a_session_works_again_once_there_is_room(program):
    arena = berth.ArenaAllocator(limit_bytes=1 << 22)
    with berth.Session(program, env=environment(arena), threads=1) as session:
        rest = arena.allocate((1 << 22) - arena.stats().reserved_bytes, berth.Purpose.WEIGHT)
        with pytest.raises(berth.OutOfMemoryError, match="scratch"):
            assert_runs_two_layers(session)
        arena.free(rest)
        assert_runs_two_layers(session)


def test_an_arena_reuses_blocks_and_does_not_hoard_them():
    arena = berth.ArenaAllocator(limit_bytes=400_000)
    first = arena.allocate(1000, "scratch")
    arena.free(first)
    assert arena.allocate(900, "staging") == first
    arena.free(first)
    for nbytes in range(1000, 100_000, 1000):
        arena.free(arena.allocate(nbytes, "scratch"))
    assert 99_000 <= arena.stats().reserved_bytes < 200_000
    arena.allocate(400_000, "weight")  # fits only once the idle blocks are gone
    with pytest.raises(berth.InputError, match="not in use"):
        arena.free(1)


@pytest.mark.parametrize(
    ("answer", "error"),
    [(None, berth.OutOfMemoryError), (65, berth.InputError), ("here", berth.InputError)],
)
def test_an_allocator_that_breaks_the_protocol(program, answer, error):
    allocator = Recording()
    allocator.allocate, allocator.free = lambda nbytes, purpose: answer, lambda address: None
    with pytest.raises(error):
        berth.Session(program, env=environment(allocator))


def test_what_can_be_registered():
    env = environment(berth.ArenaAllocator())
    with pytest.raises(berth.InputError, match="already has an allocator for cpu"):
        env.register_allocator(berth.ArenaAllocator())
    with pytest.raises(berth.InputError, match=r"not a berth\.Allocator"):
        env.register_allocator(object())
    with pytest.raises(berth.DeviceError, match="unknown device 'cuda'"):
        berth.ArenaAllocator("cuda")


@pytest.mark.parametrize("ahead", [False, True])
def test_fifty_rounds_do_not_grow_the_process(artifact, ahead):
    source = artifact if ahead else two_layers()

    def footprint(rounds):
        for _ in range(rounds):
            with berth.Session(source) as session:
                assert_runs_two_layers(session)
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        files, threads = (len(os.listdir(f"/proc/self/{name}")) for name in ("fd", "task"))
        return np.array([resident, mapped_files().count("\n"), files, threads])

    before = footprint(5)
    assert (footprint(50) - before <= [5 * LAYERS_WEIGHT_BYTES, 8, 0, 1]).all()


def test_four_threads_get_the_results_of_one(program):
    feeds = [{"x": rows(1 + seed % 2, seed)} for seed in range(200)]
    with berth.Session(program, threads=2) as session, ThreadPoolExecutor(4) as threads:
        expected = [session.run(None, feed) for feed in feeds]
        np.testing.assert_equal(list(threads.map(session.run, [None] * 200, feeds)), expected)


def test_closing_during_a_run_waits_for_it_to_free_the_weights(program):
    class Closing(Recording):
        def allocate(self, nbytes, purpose):
            if purpose == "scratch":
                session.close()
                assert self.live
            return super().allocate(nbytes, purpose)

    allocator = Closing()
    session = berth.Session(program, env=environment(allocator))
    assert_runs_two_layers(session)
    assert not allocator.live
    with pytest.raises(berth.InputError, match="closed"):
        assert_runs_two_layers(session)


def test_an_exception_at_any_point_of_a_run_leaks_nothing(program):
    """A signal handler runs where a function starts or a native call returns."""

    def interrupt_at(remaining):
        def profile(frame, event, argument):
            nonlocal remaining
            if event in ("call", "c_return") and (remaining := remaining - 1) == 0:
                raise KeyboardInterrupt

        try:
            sys.setprofile(profile)
            session.run(None, feed)
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        return False

    arena, feed, point = berth.ArenaAllocator(), {"x": rows(2)}, 1
    with berth.Session(program, env=environment(arena)) as session:
        assert_runs_two_layers(session)
        while interrupt_at(point):
            assert arena.stats().in_use_bytes == arena.stats().weight_bytes
            point += 1
        assert point > 20
        assert_runs_two_layers(session)
    assert arena.stats().in_use_bytes == 0


def test_a_child_forked_while_another_thread_holds_the_allocator(program):
    arena = berth.ArenaAllocator()
    with berth.Session(program, env=environment(arena)) as session, ThreadPoolExecutor(1) as other:
        other.submit(arena._lock.acquire).result()
        try:
            in_forked_child(lambda: assert_runs_two_layers(session))
        finally:
            other.submit(arena._lock.release).result()


def test_an_allocator_may_subclass_the_protocol_or_forward_to_another(program):
    arena = berth.ArenaAllocator()

    class Subclass(berth.Allocator):
        allocate, free = arena.allocate, arena.free

        def __init__(self):
            self.device = "cpu"

    class Forwarding:
        def __getattr__(self, name):
            return getattr(arena, name)

    for allocator in (Subclass(), Forwarding()):
        env = berth.Environment()
        env.register_allocator(allocator)
        with berth.Session(program, env=env):
            assert arena.stats().weight_bytes >= LAYERS_WEIGHT_BYTES
