"""What tinygrad's emulator lacks or gets wrong.

The instructions that are supplied here are not independently checked. Those that it is known to
get wrong are refused, but for three that depend on their operands: DPP in place,
`ds_load_u16_d16_hi`, and a store of a word at an address that is not aligned. It also
flushes subnormal numbers of fp8, and of f16 in a matrix instruction.
"""

import ctypes
import mmap
import struct
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np

_NO_RESERVE = 0x4000  # pages that are never touched cost nothing
_LDS_ROOM = 1 << 35
_CACHE_CONTROL = ("GLOBAL_INV", "GLOBAL_WB", "BUFFER_INV", "BUFFER_WB")
_RDNA3_INVALIDATIONS = (0xE0AC0000, 0xE0B00000)
_EXEC, _INVERSE_TWO_PI = 126, 248  # scalar registers


def words_at(address):
    return struct.unpack("<II", ctypes.string_at(address, 8))


def give_lds_room(emu):
    """It reads LDS for inactive lanes too, at whatever address they hold, and would crash."""
    room = mmap.mmap(-1, _LDS_ROOM, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    stock = emu.Buffer

    def buffer(device, size, dtype, options=None):
        is_lds = sys._getframe(1).f_code.co_name == "run_asm" and options is None
        if is_lds and dtype == emu.dtypes.uint32:
            middle = ctypes.addressof(ctypes.c_char.from_buffer(room, _LDS_ROOM // 2))
            ctypes.memset(middle, 0, 4 * size)
            options = emu.BufferSpec(external_ptr=middle)
        return stock(device, size, dtype, options=options)

    emu.Buffer = buffer


def repaired_wave(emu, state):
    """It overwrites this constant with the wave's hardware id."""
    state._write_sgpr(_INVERSE_TWO_PI, emu.F32_INLINE[_INVERSE_TWO_PI])
    return state


def decode(emu, stock, kernel_registers, address, family):
    first, second = words_at(address)
    if family == "rdna3" and first in _RDNA3_INVALIDATIONS:
        return _supplied(emu, address + 8), None
    instruction = emu.decode_inst(ctypes.string_at(address, 16), family)
    name, following = emu._op_name(instruction), address + instruction.size()
    if name.startswith(_CACHE_CONTROL):
        return _supplied(emu, following), None
    if family == "cdna" and name == "DS_SWIZZLE_B32" and not first & 0x8000:
        lane = np.arange(64)
        source = lane & 32 | ((lane & first & 31 | first >> 5 & 31) ^ first >> 10 & 31)

        def swizzle(registers):
            registers[second >> 24] = registers[second & 255][source]

        return _supplied(emu, following, swizzle), instruction
    if name in ("V_PERMLANE16_SWAP_B32_E32", "V_PERMLANE32_SWAP_B32_E32"):

        def swap(registers):
            numbers, width = (first & 255, first >> 17 & 255), int(name[10:12])
            a, b = (registers[number].reshape(-1, 2, width) for number in numbers)
            a[:, 0], b[:, 1] = b[:, 1].copy(), a[:, 0].copy()

        return _supplied(emu, following, swap), instruction
    if _is_wrong(instruction, name, first, second, kernel_registers):
        raise NotImplementedError(f"the emulator can't be trusted with {instruction!r}")
    if "MFMA_I32" in name:  # it stores signed numbers in an unsigned array, which clang refuses
        store, types = emu.UOp.store, emu.dtypes

        def as_unsigned(place, value, *rest):
            is_signed = value.dtype == types.int32
            return store(place, value.cast(types.uint32) if is_signed else value, *rest)

        with mock.patch.object(emu.UOp, "store", as_unsigned):
            return stock(address, family)
    return stock(address, family)


def _is_wrong(instruction, name, first, second, kernel_registers):
    if "MFMA" in name:  # the order of rows; inputs in AGPRs; modifiers
        return "32X32" in name or second >> 27 or first >> 8 & 127
    if "WMMA" in name:  # a constant total is read as a register
        total = second >> 18 & 511
        return total < 256 and (total != 128 or kernel_registers > 128)
    if "ATOMIC" in name:  # the old value is not returned
        return getattr(instruction, "sc0", 0) or getattr(instruction, "th", 0) & 1
    return name.startswith("FLAT_")


def _supplied(emu, following, effect=None):
    """An instruction that applies `effect` to the vector registers of a whole wave of 64."""

    def run(scalars, vectors):
        own = (ctypes.c_uint32 * emu.SGPR_COUNT).from_address(scalars.value)
        if effect:
            assert own[_EXEC] & own[_EXEC + 1] == 0xFFFFFFFF, "some lanes are inactive"
            memory = (ctypes.c_uint32 * (256 * 64)).from_address(vectors.value)
            effect(np.frombuffer(memory, np.uint32).reshape(256, 64))
        own[emu.PC_LO_IDX], own[emu.PC_HI_IDX] = following & 0xFFFFFFFF, following >> 32

    return SimpleNamespace(arg=SimpleNamespace(globals=[0, 1])), SimpleNamespace(fxn=run)
