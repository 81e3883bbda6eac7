"""Runs parts of a test in other processes."""

import multiprocessing
import os
import subprocess
import sys
import textwrap
import warnings


def in_forked_child(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # a fork among threads is the point
        child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


def run_python(script, *arguments, **environment):
    """What the script prints, in a fresh interpreter."""
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
