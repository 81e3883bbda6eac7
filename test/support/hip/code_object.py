"""Loads an AMD code object into this process's memory, as a driver would into the GPU's."""

import io
import struct
from dataclasses import dataclass
from functools import cache

import msgpack
import numpy as np
from elftools.elf.elffile import ELFFile

# The LDS and scratch bytes, the arguments' bytes, the entry, RSRC2, the properties and the preload.
_DESCRIPTOR = struct.Struct("<III4xq28xIHH")
_SLACK = 512  # decoders and scalar loads read ahead


def spacious(nbytes):
    """Zeros at a multiple of 256, with room after them."""
    raw = np.zeros(nbytes + 256 + _SLACK, np.uint8)
    return raw[-raw.ctypes.data % 256 :]


@dataclass(frozen=True)
class LoadedKernel:
    metadata: dict
    image: np.ndarray
    descriptor: int  # its address, as is the next
    entry: int
    lds_bytes: int
    scratch_bytes: int
    argument_bytes: int
    rsrc2: int
    properties: int
    preload: int


def read_metadata(binary):
    """By the kernels' names."""
    sections = ELFFile(io.BytesIO(binary)).iter_sections("SHT_NOTE")
    notes = (msgpack.unpackb(note["n_descdata"]) for s in sections for note in s.iter_notes())
    return {kernel[".name"]: kernel for note in notes for kernel in note["amdhsa.kernels"]}


@cache
def load_kernels(binary):
    elf = ELFFile(io.BytesIO(binary))
    assert (elf["e_machine"], elf["e_type"]) == ("EM_AMDGPU", "ET_DYN")
    relocations = (s for s in elf.iter_sections() if s["sh_type"] in ("SHT_RELA", "SHT_REL"))
    assert not any(section["sh_size"] for section in relocations)
    symbols = {s.name: s for s in elf.get_section_by_name(".dynsym").iter_symbols() if s.name}
    assert all(symbol["st_shndx"] != "SHN_UNDEF" for symbol in symbols.values())

    segments = list(elf.iter_segments("PT_LOAD"))
    image = spacious(max(segment["p_vaddr"] + segment["p_memsz"] for segment in segments))
    for segment in segments:
        image[segment["p_vaddr"] :][: segment["p_filesz"]] = np.frombuffer(segment.data(), np.uint8)

    def load(metadata):
        offset = symbols[metadata[".symbol"]]["st_value"]
        lds, scratch, arguments, entry, *rest = _DESCRIPTOR.unpack_from(image, offset)
        address = image.ctypes.data + offset
        return LoadedKernel(
            metadata, image, address, address + entry, lds, scratch, arguments, *rest
        )

    return {name: load(metadata) for name, metadata in read_metadata(binary).items()}
