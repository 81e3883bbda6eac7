"""Runs test code in another process, which loads HIP and never MLIR."""

import importlib.util
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from pathlib import Path


class Child:
    """The bindings load HIP once for a process, from the ROCM_PATH that it has then."""

    def __init__(self, rocm_path=None):
        environment = {"ROCM_PATH": str(rocm_path)} if rocm_path else {}
        context = multiprocessing.get_context("spawn")
        self._start = partial(ProcessPoolExecutor, 1, context, _set_environment, (environment,))
        self._executor = self._start()

    def call(self, function, *arguments):
        """The function stands at the top level of a file that doesn't import MLIR."""
        place = function.__code__.co_filename, function.__name__
        try:
            return self._executor.submit(_call, *place, arguments).result()
        except BrokenProcessPool:
            self._executor = self._start()  # a crash fails only the test that caused it
            raise

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._executor.shutdown()


def _set_environment(environment):
    os.environ.update(environment)


def _call(path, name, arguments):
    # pytest imports test files under names that no other process can import.
    module = f"child_{Path(path).stem}"
    if module not in sys.modules:
        spec = importlib.util.spec_from_file_location(module, path)
        sys.modules[module] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[module])
    return getattr(sys.modules[module], name)(*arguments)
