"""What a run on the hip device copies and waits for, as the stand-in counts it."""

import gc
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

import berth
from berth._runtime import devices
from support.graphs import assert_close, normal, parse_model
from support.hip.kernels import simulator_for
from support.hip.runtime import StandIn
from support.hip.tensors import GpuTensor

pytest.importorskip("rocm.bindings")

TABLE = normal(50, 8)
MODEL = parse_model(
    """
    g (int64[n] ids, float[n, 8] x) => (float[n, 8] sum, float[8] peak) {
        rows = Gather (table, ids)
        sum = Add (rows, x)
        peak = ReduceMax <keepdims = 0> (sum, zero)
    }""",
    table=TABLE,
    zero=[0],
)
WAITS = ("hipStreamSynchronize", "hipEventSynchronize")


@cache
def program():
    return berth.compile(MODEL, target="gfx942", dims={"n": berth.Dim(min=2)})


@contextmanager
def opened(**options):
    """Gives the stand-in, a session, and a stream of the caller's. Nothing may leak."""
    devices._open.cache_clear()
    hip = StandIn(["gfx942"], simulator_for(program()))
    gpu = devices.find_device("hip")._gpu
    stream = int(gpu.call("hipStreamCreateWithFlags", 0))
    with berth.Session(program(), **options) as session:
        yield hip, session, stream
    gpu.call("hipStreamDestroy", stream)
    gc.collect()
    assert not hip.misuses, hip.misuses[0]
    assert not hip.live, [kind for kind, _, _ in hip.live.values()]


def feeds(count, first=0):
    return {"ids": np.arange(count) + first, "x": normal(count, 8)}


def assert_right(outputs, feed):
    total = TABLE[feed["ids"]] + feed["x"]
    for actual, expected in zip(outputs, (total, total.max(0)), strict=True):
        assert_close(getattr(actual, "array", actual), expected)


def on_gpu(feed, misaligned_by=0):
    inputs = {name: GpuTensor(array, misaligned_by) for name, array in feed.items()}
    shapes = {"sum": feed["x"].shape, "peak": (8,)}
    return inputs, {n: GpuTensor(np.zeros(s, np.float32), misaligned_by) for n, s in shapes.items()}


def synchronize(stream):
    devices.find_device("hip")._gpu.call("hipStreamSynchronize", stream)


def counted(hip, run):
    """The waits, copies, and launches of graphs of the third of three runs."""
    for _ in range(3):
        hip.calls.clear()
        hip.copies.clear()
        run()
    assert not any("Malloc" in name or "Memset" in name for name in hip.calls)
    return sum(hip.calls[name] for name in WAITS), dict(hip.copies), hip.calls["hipGraphLaunch"]


def host_arrays_take_one_wait_and_one_pinned_copy_each_way():
    with opened() as (hip, session, stream):
        for own in (None, stream):

            def run(own=own):
                assert_right(session.run(None, feeds(5), stream=own), feeds(5))

            assert counted(hip, run) == (1, {"up": 1, "down": 1}, 1)


def new_sizes_record_no_graph():
    with opened() as (hip, session, _):
        for count in (9, 2, 30):
            assert_right(session.run(None, feeds(count)), feeds(count))
        assert hip.calls["hipModuleLaunchKernel"] and not hip.calls["hipGraphCreate"]


def device_tensors_and_a_stream_take_neither():
    with opened() as (hip, session, stream):
        inputs, out = on_gpu(feeds(5))
        assert counted(hip, lambda: session.run(None, inputs, out=out, stream=stream)) == (0, {}, 1)
        assert not out["sum"].array.any(), "the work still waits in the stream"
        assert set(inputs["x"].streams + out["sum"].streams) == {stream}
        synchronize(stream)
        assert_right(out.values(), feeds(5))
        assert session.run(["peak"], inputs, out=out, stream=stream) == [out["peak"]]
        session.close()
        inputs = out = None


def runs_of_other_sizes_follow_one_another_in_a_stream():
    with opened() as (_, session, stream):
        cases = [(feed, *on_gpu(feed, 8)) for feed in (feeds(4), feeds(40), feeds(3, 7))]
        for _feed, inputs, out in cases:
            session.run(None, inputs, out=out, stream=stream)
        session.close()  # which waits
        for feed, _inputs, out in cases:
            assert_right(out.values(), feed)
        cases = inputs = _inputs = out = None


def without_a_stream_the_results_are_there_on_return():
    for check_memory in (False, True):
        with opened(check_memory=check_memory) as (_, session, _):
            inputs, out = on_gpu(feeds(6))
            assert_right(session.run(None, inputs, out={"sum": out["sum"]}), feeds(6))
            assert set(inputs["x"].streams) == {0}
            inputs = out = None


def a_bad_index_in_a_stream_is_reported_by_the_next_run():
    with opened() as (_, session, stream):
        inputs, out = on_gpu(feeds(3, first=49))
        session.run(None, inputs, out=out, stream=stream)
        synchronize(stream)
        inputs["ids"].array[:] = feeds(3)["ids"]
        with pytest.raises(berth.InputError, match=r"earlier run.*Gather_0"):
            session.run(None, inputs, out=out, stream=stream)
        session.run(None, inputs, out=out, stream=stream)
        session.close()
        assert_right(out.values(), feeds(3))
        inputs = out = None


def tensors_that_kernels_cannot_use_are_refused():
    def refused(session, message, feed, **options):
        with pytest.raises(berth.InputError, match=message):
            session.run(None, feed, **options)

    with opened() as (_, session, _):
        inputs, _out = on_gpu(feeds(8))
        refused(session, "shares memory with input 'x'", inputs, out={"sum": inputs["x"]})
        refused(session, "'ids' is float32.*int64", inputs | {"ids": inputs["x"]})
        refused(session, "handle of a HIP stream", inputs, stream="default")
        with berth.Session(program(), device="sim") as simulated:
            refused(simulated, "'ids' is on hip:0.*runs on sim", inputs)
            refused(simulated, "needs a hip device", feeds(8), stream=0)
        inputs["x"].array = inputs["x"].array.T
        refused(session, "'x'.*contiguous", inputs)
        inputs["x"].ordinal = 1
        refused(session, "'x' is on hip:1", inputs)
        inputs = _out = None


@pytest.mark.parametrize(
    "scenario",
    [
        host_arrays_take_one_wait_and_one_pinned_copy_each_way,
        new_sizes_record_no_graph,
        device_tensors_and_a_stream_take_neither,
        runs_of_other_sizes_follow_one_another_in_a_stream,
        without_a_stream_the_results_are_there_on_return,
        a_bad_index_in_a_stream_is_reported_by_the_next_run,
        tensors_that_kernels_cannot_use_are_refused,
    ],
)
def test_transfers(stand_in, scenario):
    stand_in.call(scenario)
