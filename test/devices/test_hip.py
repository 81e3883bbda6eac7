"""The hip device, through AMD's real bindings, against a stand-in for the HIP runtime."""

import gc
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import berth
from berth._api import hooks
from berth._runtime import devices
from berth._runtime.devices.hip import executable
from berth._runtime.devices.hip.library import installed_library
from berth._runtime.thread_pool import ThreadPool
from support.graphs import assert_close, normal, parse_model, run_onnxruntime
from support.hip.child import Child
from support.hip.kernels import simulator_for
from support.hip.runtime import LAUNCH_FAILURE, OUT_OF_MEMORY, StandIn, build_library

pytest.importorskip("rocm.bindings")

MODEL = parse_model(
    """
    g (int64[3] ids, bool flag) => (float[3, 8] y) {
        rows = Gather (table, ids)
        weights = Softmax (rows)
        picked = If (flag) <
            then_branch = a () => (float[3, 8] dense) { dense = MatMul (weights, w) },
            else_branch = b () => (float[3, 8] negated) { negated = Neg (weights) }
        >
        y = Add (picked, rows)
    }""",
    table=normal(50, 8),
    w=normal(8, 8),
)


def feeds(flag=True, first=0):
    return {"ids": np.array([first, 7, -1]), "flag": np.array(flag)}


@cache
def program():
    return berth.compile(MODEL, target="gfx942")


def check_run(session, **options):
    assert_close(
        session.run(None, feeds(**options))[0], run_onnxruntime(MODEL, feeds(**options))[0]
    )


@contextmanager
def machine(*architectures):
    """At the end, no call may have broken HIP's rules, and all must have been freed."""
    devices._open.cache_clear()
    hip = StandIn(architectures, simulator_for(program()))
    yield hip
    gc.collect()
    assert not hip.misuses, hip.misuses[0]
    assert not hip.live, [kind for kind, _, _ in hip.live.values()]


def detects_the_target_and_takes_both_branches():
    with machine("gfx942") as hip, berth.Session(MODEL, device="hip") as session:
        check_run(session, flag=True)
        check_run(session, flag=False)
        assert hip.calls["hipGraphInstantiateWithFlags"] == 4
        assert hip.calls["hipGraphLaunch"] == 6
    assert "mlir" not in sys.modules and "llvmlite" not in sys.modules


def a_long_chain_is_cut():
    with machine("gfx942") as hip, pytest.MonkeyPatch.context() as patch:
        patch.setattr(executable, "_LONGEST_CHAIN", 2)
        layers = parse_model(
            """
            g (float[3, 8] x) => (float[3, 8] y) {
                a = MatMul (x, w) b = MatMul (a, w) y = MatMul (b, w)
            }""",
            w=normal(8, 8),
        )
        hip.run_kernel = simulator_for(compiled := berth.compile(layers, target="gfx942"))
        with berth.Session(compiled) as session:
            feed = {"x": normal(3, 8)}
            assert_close(session.run(None, feed)[0], run_onnxruntime(layers, feed)[0])
        assert (hip.calls["hipGraphLaunch"], hip.calls["hipGraphAddKernelNode"]) == (2, 3)


def launches_are_timed_by_events():
    seconds = []
    with machine("gfx942") as hip, berth.Session(program()) as session:
        hip.duration = lambda *launch: 250.0
        hooks.run_observed(session, feeds(), lambda launch, bindings, run: seconds.append(run()))
    assert set(seconds) == {0.25}


def an_allocator_of_pinned_memory_is_refused():
    class Pinned(berth.ArenaAllocator):
        def allocate(self, nbytes, purpose):
            return super().allocate(nbytes, purpose) if purpose == "weight" else pinned

        def free(self, address):
            return None if address == pinned else super().free(address)

    environment = berth.Environment()
    with machine("gfx942"):
        environment.register_allocator(Pinned("hip"))
        with (
            berth.Session(program(), env=environment) as session,
            devices.find_device("hip")._gpu.pinned(4096) as pinned,
            pytest.raises(berth.InputError, match=r"pinned or managed.*hipMalloc"),
        ):
            session.run(None, feeds())


def an_old_rocm():
    with machine("gfx942") as hip, pytest.raises(berth.DeviceError, match=r"HIP 6\.1.*ROCm 6\.2"):
        hip.version = 60140093
        berth.Session(program())


def new_addresses_get_new_graphs_and_old_graphs_go():
    environment = berth.Environment()
    with machine("gfx942") as hip, pytest.MonkeyPatch.context() as patch:
        patch.setattr(executable, "_MAX_RECORDINGS", 2)
        environment.register_allocator(arena := berth.ArenaAllocator(device="hip"))
        with berth.Session(program(), env=environment) as session:
            held = []
            for _ in range(4):
                check_run(session)
                # Someone else takes the blocks that the run gave back.
                idle = [block for block in arena._blocks if not block.user.is_active]
                held += [arena.allocate(b.capacity, "scratch") for b in idle]
            kinds = [kind for kind, _, _ in hip.live.values()]
            assert hip.calls["hipGraphInstantiateWithFlags"] == 4 * 3
            assert kinds.count("executable graph") == 2 * 3
        for address in held:
            arena.free(address)
        arena.trim()


def threads_share_a_session_on_the_second_gpu():
    with machine("gfx1100", "gfx942") as hip, berth.Session(program(), device="hip:1") as session:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda n: check_run(session, flag=n % 3 > 0, first=n), range(24)))
        assert hip.device == 0


def check_memory_launches_one_kernel_at_a_time():
    with machine("gfx942") as hip, berth.Session(program(), check_memory=True) as session:
        check_run(session)
        assert hip.calls["hipModuleLaunchKernel"] >= 3 and not hip.calls["hipGraphLaunch"]


def an_index_out_of_range_is_an_input_error():
    with machine("gfx942"), berth.Session(program()) as session:
        with pytest.raises(berth.InputError, match="Gather_0"):
            session.run(None, feeds(first=50))
        check_run(session)


def no_gpu():
    with machine(), pytest.raises(berth.DeviceError, match=r"no AMD GPU.*NoDevice.*sim.*cpu"):
        berth.Session(program())


def no_such_gpu():
    message = "no device hip:2; this machine has hip:0 to hip:1"
    with machine("gfx942", "gfx942"), pytest.raises(berth.DeviceError, match=message):
        berth.Session(program(), device="hip:2")


def a_gpu_that_is_no_target():
    with machine("gfx906"), pytest.raises(berth.DeviceError, match=r"is a gfx906.*gfx90a.*sim"):
        berth.Session(MODEL, device="hip")


def a_program_for_another_gpu():
    with machine("gfx1201") as hip:
        with pytest.raises(berth.ArtifactError, match=r"for gfx942.*--target gfx1201.*sim"):
            berth.Session(program())
        assert not hip.calls["hipModuleLoadData"] and not hip.calls["hipMalloc"]


def a_code_object_that_lacks_a_kernel():
    ((variant, code),) = program()._bundle.variants
    kernel = variant.kernels[0]
    kernel = replace(kernel, entries=(replace(kernel.entries[0], symbol="absent"),))
    variant = replace(variant, kernels=(kernel,))
    with machine("gfx942"), pytest.raises(berth.DeviceError, match=r"absent: hipErrorNotFound"):
        device = devices.find_device("hip")
        device.load("gfx942", variant, code, pool=ThreadPool(1), check_memory=False)


def a_full_gpu():
    with machine("gfx942") as hip, pytest.raises(berth.OutOfMemoryError, match=r"\d+ bytes"):
        hip.failures["hipMalloc"] = OUT_OF_MEMORY
        devices.find_device("hip").allocate(1 << 40)


def a_failure_of_any_call_is_reported_and_leaks_nothing():
    def open_and_run():
        with berth.Session(program()) as session:
            check_run(session)

    with machine("gfx942") as hip:
        open_and_run()
    releasing = ("Free", "Destroy", "Unload")
    names = [name for name in hip.calls if not name.endswith(releasing)]
    assert len(names) > 12
    for name in names:
        with machine("gfx942") as hip:
            hip.failures[name] = LAUNCH_FAILURE
            with pytest.raises(berth.DeviceError, match="hipErrorLaunchFailure"):
                open_and_run()


def a_forked_child_is_refused():
    with machine("gfx942"), berth.Session(program()) as session:
        check_run(session)
        if not (child := os.fork()):
            try:
                session.run(None, feeds())
            except berth.DeviceError as error:
                session.close()
                os._exit(0 if "forked" in str(error) else 1)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        check_run(session)


@pytest.mark.parametrize(
    "scenario",
    [
        detects_the_target_and_takes_both_branches,
        a_long_chain_is_cut,
        launches_are_timed_by_events,
        an_allocator_of_pinned_memory_is_refused,
        an_old_rocm,
        new_addresses_get_new_graphs_and_old_graphs_go,
        threads_share_a_session_on_the_second_gpu,
        check_memory_launches_one_kernel_at_a_time,
        an_index_out_of_range_is_an_input_error,
        no_gpu,
        no_such_gpu,
        a_gpu_that_is_no_target,
        a_program_for_another_gpu,
        a_code_object_that_lacks_a_kernel,
        a_full_gpu,
        a_failure_of_any_call_is_reported_and_leaks_nothing,
        a_forked_child_is_refused,
    ],
)
def test_hip(stand_in, scenario):
    stand_in.call(scenario)


def open_hip():
    devices.find_device("hip")


def open_hip_without_bindings():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "rocm.bindings.hip", None)
        open_hip()


def open_hip_beside_mlir():
    import mlir.ir  # noqa: F401

    open_hip()


def library_in_use(other_rocm=None):
    if other_rocm:
        StandIn(["gfx942"], None)  # loads the library
        os.environ["ROCM_PATH"] = other_rocm
    return installed_library()


def test_a_versioned_library_is_found_and_a_loaded_one_is_preferred(tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    build_library(tmp_path / "first", "libamdhip64.so.6")
    shutil.copytree(tmp_path / "first/lib", tmp_path / "second/lib")
    with Child(tmp_path / "first") as child:
        assert child.call(library_in_use) == str(tmp_path / "first/lib/libamdhip64.so.6")
        assert "first" in child.call(library_in_use, str(tmp_path / "second"))
        child.call(no_such_gpu_under, str(tmp_path / "first"))


def no_such_gpu_under(rocm):
    os.environ["ROCM_PATH"] = rocm
    no_such_gpu()


def test_a_hip_that_is_missing_or_aborts(tmp_path):
    (library := tmp_path / "lib" / "libamdhip64.so").parent.mkdir()
    library.touch()
    with Child(tmp_path) as child:
        with pytest.raises(berth.DeviceError, match="pip install rocm-bindings-hip"):
            child.call(open_hip_without_bindings)
        with pytest.raises(berth.DeviceError, match=r"install ROCm.*ROCM_PATH.*sim.*cpu"):
            child.call(open_hip)
        # With no handler, the stand-in crashes at the first call.
        build_library(tmp_path)
        with pytest.raises(berth.DeviceError, match="can't share a process with MLIR"):
            child.call(open_hip_beside_mlir)
