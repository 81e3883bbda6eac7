"""A parallel map over forked processes.

The standard library's pools need POSIX semaphores, which a host without /dev/shm lacks.
"""

import multiprocessing
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from .._runtime.machine import usable_cores

_MOST_PROCESSES = 16

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def forked_map(
    function: Callable[[_Item], _Result], items: Sequence[_Item], worthwhile: int
) -> list[_Result]:
    """Starts the items in order, in as many processes as there are cores and the work is worth.

    Raises what `function` does, or ChildProcessError for a crash.
    """
    if (processes := min(usable_cores(), len(items), worthwhile, _MOST_PROCESSES)) < 2:
        return list(map(function, items))
    waiting, results = list(reversed(range(len(items)))), {}
    running: dict[Any, int] = {}  # the number of each connection's item
    with ExitStack() as cleanup:
        idle = [_start(function, items, cleanup) for _ in range(processes)]
        try:
            while waiting or running:
                while idle and waiting:
                    running[idle[-1]] = waiting[-1]
                    idle.pop().send(waiting.pop())
                ready: list[Any] = wait(running)
                for connection in ready:
                    result, error = connection.recv()
                    if error:
                        raise error
                    results[running.pop(connection)] = result
                idle += ready
        except (EOFError, ConnectionError):
            raise ChildProcessError from None
    return [results[number] for number in range(len(items))]


def _start(function: Callable[[Any], Any], items: Sequence[Any], cleanup: ExitStack) -> Connection:
    def serve() -> None:
        ours.close()
        while True:
            item = items[theirs.recv()]
            try:
                theirs.send((function(item), None))
            except Exception as error:
                theirs.send((None, error))

    ours, theirs = multiprocessing.Pipe()
    with theirs:
        child = multiprocessing.get_context("fork").Process(target=serve)
        child.start()
    for step in (ours.close, child.join, child.kill):
        cleanup.callback(step)
    return ours
