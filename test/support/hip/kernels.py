"""Lets the stand-in run a kernel from its LLVM IR, in the simulator."""

from functools import cache

from berth._plan import Entry, KernelOperand, Region, Space
from berth._runtime.devices.shared_library import SharedLibrary
from berth._runtime.devices.sim import core
from berth._runtime.devices.sim.translator import DESCRIPTION_SUFFIX, Request, Translator

_translator = Translator()


def simulator_for(program):
    modules = {code.binary: code.llvm_ir for _, code in program._bundle.variants}

    def simulate(binary, symbol, architecture, grid, block, addresses):
        fault = core.launch(
            _translated(modules[binary], architecture).address(symbol + DESCRIPTION_SUFFIX),
            Entry(symbol, grid, block),
            [KernelOperand(Region(Space.ARENA, 0, 0, 0), False, "", (), ())] * len(addresses),
            addresses,
            wave_size=core.wave_size(architecture),
            threads=1,
            check_memory=False,
        )
        assert fault is None, fault

    return simulate


@cache
def _translated(modules, target):
    return SharedLibrary(
        _translator.translate(Request(modules, target, False, False, core.library()._name))
    )
