import os
import shlex
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import berth
from berth._compiler import client, worker
from berth._compiler.messages import Describe
from berth._compiler.model_compiler import CompileOptions, ModelCompiler
from support.processes import in_forked_child
from support.small_models import adding, amount_added


def interrupted_session(*interruptions):
    """Its first compiles each call one of the functions, once the worker has started on them."""
    pending = list(interruptions)

    def progress(step):
        if step == "import" and pending:
            pending.pop(0)()

    return berth.Session(ModelCompiler(adding(1), "cpu", CompileOptions(progress=progress)))


def busy_worker():
    (busy,) = client._workers._all - set(client._workers._idle)
    return busy.process


def test_a_killed_worker_and_ctrl_c_leave_the_session_working(empty_cache):
    interrupted = []

    def ctrl_c():
        interrupted.append(busy_worker())
        signal.raise_signal(signal.SIGINT)

    session = interrupted_session(lambda: busy_worker().kill(), ctrl_c)
    with pytest.raises(berth.CompilerError, match=r"(?s)ended \(signal 9.*To reproduce") as caught:
        amount_added(session)
    with pytest.raises(KeyboardInterrupt):
        amount_added(session)
    assert interrupted[0].returncode is not None
    assert amount_added(session) == 1

    command = shlex.split(str(caught.value).rpartition("run: ")[2])
    assert "write-weights" in subprocess.check_output(command, text=True)


def test_a_worker_that_died_while_idle_is_replaced(empty_cache):
    session = berth.Session(adding(1))
    os.kill(client._workers._idle[-1].process.pid, signal.SIGKILL)
    assert amount_added(session) == 1


def test_an_exception_in_the_worker_becomes_a_compiler_error():
    with pytest.raises(berth.CompilerError, match="the compiler failed: AttributeError") as caught:
        client.ask(Describe(None, "", b""))
    assert "Traceback" not in str(caught.value)
    assert "load_model" in caught.value.__notes__[0]


def test_a_compile_blocks_neither_other_shapes_nor_a_forked_child(compiles):
    started, may_finish = threading.Event(), threading.Event()
    session = interrupted_session(lambda: None, lambda: (started.set(), may_finish.wait(120)))
    amount_added(session, 1)
    with ThreadPoolExecutor(2) as threads:
        slow = [threads.submit(amount_added, session, 2) for _ in range(2)]
        try:
            assert started.wait(120)
            assert amount_added(session, 1) == amount_added(session, 3) == 1
            in_forked_child(lambda: amount_added(session, 4))
            assert not any(future.done() for future in slow)
        finally:
            may_finish.set()
        assert [future.result() for future in slow] == [1, 1]
    assert [request.shapes["x"][0] for request in compiles] == [1, 2, 3]


def test_a_busy_worker_ends_with_its_parent():
    started = client._Worker()
    assert started.is_usable()
    started._lifeline.close()  # as the system does when the parent is killed
    assert started.process.wait(60) == -signal.SIGIO
    started.stop()


def test_a_strided_weight_is_written_in_pieces(monkeypatch):
    monkeypatch.setattr(worker, "_PIECE_BYTES", 64)
    weight = np.arange(3 * 50 * 7, dtype=np.int32).reshape(7, 50, 3).T
    pieces = list(worker._pieces(weight))
    assert b"".join(pieces) == weight.tobytes()
    assert max(map(len, pieces)) <= 64
