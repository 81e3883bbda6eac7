import os
import resource
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest

import berth
from berth._codegen import forking, llvm
from berth._codegen.linker import link
from berth._compiler import client, process
from berth._compiler.messages import Describe
from berth._compiler.model_compiler import CompileOptions, ModelCompiler
from berth._driver import worker
from berth._sizes import Regime
from support.processes import in_forked_child, run_python
from support.small_models import adding, amount_added


def compile_adding(count, *, on_import=lambda: None):
    """Calls `on_import` once the worker has started on the compile."""
    options = CompileOptions(progress=lambda step: step == "import" and on_import())
    built = ModelCompiler(adding(1), "cpu", options).build(Regime({"x": (count, 4)}), {})
    assert built.variant.inputs[0].shape == (count, 4)


def busy_worker():
    (busy,) = client._workers._all - set(client._workers._idle)
    return busy.process


def test_a_killed_worker_and_ctrl_c_leave_the_compiler_working(empty_cache):
    interrupted = []

    def ctrl_c():
        interrupted.append(busy_worker())
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(berth.CompilerError, match=r"(?s)ended \(signal 9.*To reproduce") as caught:
        compile_adding(1, on_import=lambda: busy_worker().kill())
    with pytest.raises(KeyboardInterrupt):
        compile_adding(1, on_import=ctrl_c)
    assert interrupted[0].returncode is not None
    compile_adding(1)

    command = shlex.split(str(caught.value).rpartition("run: ")[2])
    assert "write-weights" in subprocess.check_output(command, text=True)


def test_another_thread_can_cancel_a_compile(empty_cache):
    cancelled, workers = threading.Event(), []

    def progress(step):
        if step == "import":
            workers.append(busy_worker())
            cancelled.set()

    compiler = ModelCompiler(adding(1), "cpu", CompileOptions(progress=progress))
    with pytest.raises(CancelledError):
        compiler.build(Regime({"x": (1, 4)}), {}, cancelled=cancelled)
    assert workers[0].returncode is not None


def test_a_worker_that_died_while_idle_is_replaced(empty_cache):
    compile_adding(1)
    os.kill(client._workers._idle[-1].process.pid, signal.SIGKILL)
    compile_adding(2)


def test_an_exception_in_the_worker_becomes_a_compiler_error():
    with pytest.raises(berth.CompilerError, match="the compiler failed: AttributeError") as caught:
        client.ask(Describe(None, "", b""))
    assert "Traceback" not in str(caught.value)
    assert "read_model" in caught.value.__notes__[0]


def test_slow_compiles_block_neither_another_session_nor_a_forked_child(empty_cache, monkeypatch):
    monkeypatch.setattr(client._workers, "_vacancies", threading.Semaphore(1))
    started, may_finish = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as threads:
        slow = threads.submit(
            compile_adding, 2, on_import=lambda: (started.set(), may_finish.wait(60))
        )
        try:
            assert started.wait(120)
            assert amount_added(berth.Session(adding(3))) == 3
            in_forked_child(lambda: compile_adding(4))
            assert not slow.done()
        finally:
            may_finish.set()
        slow.result()


def test_children_of_a_fork_without_pythons_hooks_get_workers_of_their_own(empty_cache):
    script = """
        import ctypes, os, sys
        from berth._compiler import client
        from berth._compiler.model_compiler import ModelCompiler
        from berth._sizes import Regime

        compiler = ModelCompiler(bytes.fromhex(sys.argv[1]), "cpu")
        (parents,) = client._workers._all
        for count in (3, 4):
            if ctypes.PyDLL(None).fork() == 0:
                built = compiler.build(Regime({"x": (count, 4)}), {})
                is_right = built.variant.inputs[0].shape[0] == count
                sys.exit(not is_right or parents in client._workers._all)
        print(os.wait()[1], os.wait()[1], parents.is_usable())"""
    assert run_python(script, adding(1).SerializeToString().hex()) == "0 0 True\n"


def test_an_answer_to_another_request_is_not_taken():
    started = process.Worker()
    started._connection.send((b"another process's", None))
    with pytest.raises(process.Crosstalk):
        started.ask(None, None)
    started.stop()


@pytest.mark.parametrize("limit", ["_IDLE_SECONDS = 0", "_MOST_COMPILES = 0"])
def test_a_worker_ends_when_it_is_idle_or_has_grown(monkeypatch, limit):
    setting = f"import berth._driver.worker as worker; worker.{limit}; serve("
    monkeypatch.setattr(process, "_START", process._START.replace("serve(", setting))
    started = process.Worker()
    assert started.process.wait(60) == 0 and not started.is_usable()
    started.stop()


def test_an_embedded_daemon_with_closed_streams(empty_cache):
    def compile_there():
        sys.executable = "/usr/bin/uwsgi"
        os.closerange(0, 3)
        compile_adding(1)

    in_forked_child(compile_there)


def test_a_limit_on_address_space_is_named(empty_cache):
    def compile_within_it():
        resource.setrlimit(resource.RLIMIT_AS, (300 << 20, resource.RLIM_INFINITY))
        with pytest.raises(berth.OutOfMemoryError, match="300 MiB of address space"):
            berth.compile(adding(1), dims={"n": 1})

    in_forked_child(compile_within_it)


def test_llvm_takes_no_more_processes_than_the_quota_nor_any_semaphore(monkeypatch):
    def two_modules():
        monkeypatch.setitem(sys.modules, "multiprocessing.synchronize", None)
        monkeypatch.setattr(llvm, "_compile_object", lambda text, target: (text[0], os.getpid()))
        target = llvm.LlvmTarget("x86_64-unknown-linux-gnu", "x86-64")
        for cores in (1, 2):
            monkeypatch.setattr(forking, "usable_cores", lambda cores=cores: cores)
            done = llvm.compile_objects([name * 10**5 for name in "abcde"], target)
            assert [name for name, _ in done] == list("abcde")
            assert len({pid for _, pid in done}) == cores
        monkeypatch.setattr(llvm, "_compile_object", lambda text, target: os._exit(1))
        with pytest.raises(berth.CompilerError, match="LLVM crashed"):
            llvm.compile_objects([name * 10**5 for name in "ab"], target)

    in_forked_child(two_modules)


def test_a_busy_worker_ends_with_its_parent():
    started = process.Worker()
    assert started.is_usable()
    started._lifeline.close()  # as the system does when the parent is killed
    assert started.process.wait(60) == -signal.SIGIO
    started.stop()


def test_linking_writes_no_file_that_an_interruption_would_leave(monkeypatch):
    target = llvm.LlvmTarget("x86_64-unknown-linux-gnu", "x86-64")
    objects = llvm.compile_objects(
        [f"define void @{name}() {{ ret void }}" for name in ("one", "three")], target
    )
    monkeypatch.setattr(tempfile, "tempdir", "/missing")
    library = link([each.data for each in objects])
    assert library.startswith(b"\x7fELF") and b"one\0" in library and b"three\0" in library


def test_a_strided_weight_is_written_in_pieces(monkeypatch):
    monkeypatch.setattr(worker, "_PIECE_BYTES", 64)
    weight = np.arange(3 * 50 * 7, dtype=np.int32).reshape(7, 50, 3).T
    pieces = list(worker._pieces(weight))
    assert b"".join(pieces) == weight.tobytes()
    assert max(map(len, pieces)) <= 64
