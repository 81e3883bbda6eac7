"""A Python that has only what the runtime wheel installs, without building that wheel."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tomllib
from fnmatch import fnmatch
from pathlib import Path

import berth

_PROJECT = tomllib.loads((Path(__file__).parents[2] / "deploy/runtime/pyproject.toml").read_text())


class RuntimeOnly:
    def __init__(self, folder):
        self._folder, package = folder, Path(berth.__file__).parent
        patterns = _PROJECT["tool"]["scikit-build"]["wheel"]["exclude"]

        def excluded(parent, names):
            place = Path("/", Path(parent).relative_to(package.parent))
            return [n for n in names if any(p == n or fnmatch(place / n, p) for p in patterns)]

        shutil.copytree(package, folder / "berth", ignore=excluded)
        # An editable install keeps these two outside the checkout.
        library = berth._native.check_library("runtime")
        for built in (library, library.with_name("runtime.sources")):
            shutil.copy(built, folder / "berth/_native")
        for requirement in _PROJECT["project"]["dependencies"]:
            installed = importlib.metadata.distribution(re.match(r"\w+", requirement)[0])
            for top in {file.parts[0] for file in installed.files} - {".."}:
                (folder / top).symlink_to(installed.locate_file(top))

    def python(self, *arguments):
        """The exit status, and all that it printed."""
        command = [sys.executable, "-S", *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(self._folder)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    def berth(self, *arguments):
        return self.python("-m", "berth", *arguments)
