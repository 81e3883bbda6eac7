"""What `enable_profiling` records: each run as a whole, in the trace format of ONNX Runtime."""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._errors import InputError


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._path = Path(f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json")
        self._events: list[dict[str, object]] = []

    @contextmanager
    def timing_a_run(self) -> Iterator[None]:
        start = time.time_ns()
        yield
        times = {"ts": (start - self.start_ns) // 1000, "dur": (time.time_ns() - start) // 1000}
        owner = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append(
            {"cat": "Session", "name": "model_run", "ph": "X", "args": {}, **times, **owner}
        )

    def write(self) -> str:
        try:
            self._path.write_text(json.dumps(self._events))
        except OSError as error:
            raise InputError(f"can't write the profile {self._path}: {error.strerror}") from None
        return str(self._path)
