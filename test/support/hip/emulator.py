"""Runs machine code in tinygrad's ISA emulator, from the checkout that TINYGRAD_SRC names.

It needs clang. Addresses are this process's and are not checked, so use it in a child process.
"""

import os
import struct
import sys
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from . import emulator_repairs
from .code_object import load_kernels, spacious

HAS_EMULATOR = Path(os.environ.get("TINYGRAD_SRC", "/"), "test/mockgpu/amd/emu.py").exists()
NEEDS = "needs TINYGRAD_SRC to name a checkout of tinygrad (known to work: a9069c177a), and clang"

_FAMILIES = {"gfx9": "cdna", "gfx11": "rdna3", "gfx12": "rdna4"}
_LDS_FIELD, _LDS_UNIT = 15, 512  # in RSRC2, where the command processor puts the size
_FIRST_WORKGROUP_ID = 10  # among the arguments of `_init_wave`


@cache
def _emu():
    assert HAS_EMULATOR, NEEDS
    os.environ.setdefault("DEV", "CPU")  # or tinygrad looks for real devices
    # Its package `test` must hide the standard library's.
    sys.path.insert(0, os.environ["TINYGRAD_SRC"])
    from test.mockgpu.amd import emu

    emulator_repairs.give_lds_room(emu)
    return emu


@cache
def _decode(kernel_registers, address, family):
    return emulator_repairs.decode(_emu(), _stock_decode(), kernel_registers, address, family)


@cache
def _stock_decode():
    return _emu()._decode_at


def emulate(binary, symbol, architecture, grid, block, addresses, *, backwards=False, trace=None):
    """`trace` gets the name and bytes of each instruction that the first wave executes."""
    emu, kernel = _emu(), load_kernels(binary)[symbol]
    (family,) = (name for prefix, name in _FAMILIES.items() if architecture.startswith(prefix))
    assert not kernel.preload and not kernel.scratch_bytes, "the emulator has neither"
    arguments = _arguments(kernel, grid, block, addresses)
    packet = spacious(64)  # hsa_kernel_dispatch_packet_t, whose grid counts threads
    threads = (count * size for count, size in zip(grid, block, strict=True))
    fields = (*block, *threads, 0, kernel.lds_bytes, kernel.descriptor, arguments.ctypes.data)
    struct.pack_into("<HH3H2x3IIIQQ", packet, 0, 2, 3, *fields)
    lds_units = -(-kernel.lds_bytes // _LDS_UNIT)
    rsrc2 = kernel.rsrc2 & ~(0x1FF << _LDS_FIELD) | lds_units << _LDS_FIELD
    _stock_decode()
    first_wave, stock_start = [], emu._init_wave

    def start_wave(*given):
        given = list(given)
        for place, count in enumerate(grid if backwards else (), _FIRST_WORKGROUP_ID):
            given[place] = count - 1 - given[place]
        state = emulator_repairs.repaired_wave(emu, stock_start(*given))
        first_wave[:] = first_wave or [state]
        return state

    decode = partial(_decode, kernel.metadata[".vgpr_count"])
    decode = partial(_traced, decode, first_wave, trace) if trace else decode
    registers = _user_registers(kernel, packet.ctypes.data, arguments.ctypes.data)
    with mock.patch.multiple(emu, _decode_at=decode, _init_wave=start_wave):
        emu.run_asm(
            kernel.entry, 0, *grid, *block, arguments.ctypes.data, rsrc2, 0, family, registers
        )


def _arguments(kernel, grid, block, addresses):
    hidden = {"hidden_grid_dims": 3}
    for axis, count, size in zip("xyz", grid, block, strict=True):
        hidden |= {f"hidden_block_count_{axis}": count, f"hidden_group_size_{axis}": size}
    memory, explicit = spacious(kernel.argument_bytes), iter(addresses)
    for slot in kernel.metadata[".args"]:
        kind, size = slot[".value_kind"], slot[".size"]
        value = hidden.get(kind, 0) if kind.startswith("hidden_") else next(explicit)
        memory[slot[".offset"] :][:size] = list(value.to_bytes(size, "little"))
    return memory


def _user_registers(kernel, packet, arguments):
    """Of these the kernel asks for some: a descriptor of scratch, the packet, the queue, ..."""
    offered = [(4, 0), (2, packet), (2, 0), (2, arguments), (2, 0), (2, 0), (1, 0)]
    wanted = (pair for bit, pair in enumerate(offered) if kernel.properties >> bit & 1)
    return [value >> 32 * n & 0xFFFFFFFF for count, value in wanted for n in range(count)]


def _traced(decode, first_wave, trace, address, family):
    (program, runtime), instruction = decode(address, family)
    name = _emu()._op_name(instruction) if instruction else ""

    def run(*buffers):
        # Every instruction takes the scalar registers first, since they hold its address.
        if buffers[0].value == first_wave[0].sgpr_buf._buf.va_addr:
            trace(name, emulator_repairs.words_at(address))
        runtime.fxn(*buffers)

    return (program, SimpleNamespace(fxn=run)), instruction
