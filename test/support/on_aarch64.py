"""A pytest plugin that compiles for AArch64 what the tests would compile for this machine.

Each run then goes to `test/c/run_files.c`, under qemu-user. So it tests the C library too.
"""

from unittest.mock import Mock
from weakref import WeakKeyDictionary

import pytest

import berth
from berth._api import hooks
from berth._api.loader import Loader
from berth._codegen.cpu import machine
from berth._codegen.cpu.machine import machine_for
from berth._compiler.model_compiler import ModelCompiler
from berth._runtime.bundle import Bundle
from berth._runtime.devices.cpu import CpuDevice
from support.c_runs import run_in_c

TARGET = "cpu:aarch64"


def pytest_addoption(parser):
    parser.addoption("--runner", help="the command that starts run_files, built for AArch64")


def pytest_configure(config):
    start, add, load, run = ModelCompiler.__init__, Loader._add, CpuDevice.load, berth.Session._run
    programs = WeakKeyDictionary()

    def start_compiler(self, model, target, options=None):
        if target.startswith("cpu:x86"):
            pytest.skip("its code is for x86-64")
        start(self, model, TARGET if target == "cpu" else target, options)

    def add_variant(self, plan, code, weights, **options):
        if "asimd" in code.cpu_features:
            bundle = Bundle(TARGET, self.inputs, self.outputs, ((plan.variant, code),), weights)
            programs[plan] = berth.Program(bundle)
        add(self, plan, code, weights, **options)

    def load_code(self, target, variant, code, **options):
        return (
            Mock() if "asimd" in code.cpu_features else load(self, target, variant, code, **options)
        )

    def run_session(self, feed, *arguments):
        if not (program := programs.get(hooks.sizes_for(self, feed).plan)):
            return run(self, feed, *arguments)
        if any(arguments):
            pytest.skip("it looks inside a run, or gives it more than a feed")
        return run_in_c(config.getoption("--runner").split(), program, self._feeds.read(feed)[0])

    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    # Tests ask these what the target "cpu" can do.
    patch.setattr(machine, "machine_for", lambda t: machine_for(TARGET if t == "cpu" else t))
    patch.setattr("support.cases.VECTORS", "cpu")
    patch.setattr(ModelCompiler, "__init__", start_compiler)
    patch.setattr(Loader, "_add", add_variant)
    patch.setattr(CpuDevice, "load", load_code)
    patch.setattr(berth.Session, "_run", run_session)
    patch.setattr(berth.Session, "new_state", lambda *_, **__: pytest.skip("it needs a state"))
