"""The metadata that the AMD back end writes into a code object about each kernel."""

import io
import struct
from typing import Any

import msgpack
from elftools.elf.elffile import ELFFile

from .targets import SIMDS, Target

_OWNER, _METADATA_NOTE, _KERNELS = "AMDGPU", 32, "amdhsa.kernels"
_NOTE_HEADER = struct.Struct("<III8s")
_SIZE = 32  # where a section's header holds its size, and a segment's its two sizes


def kernel_statistics(binary: bytes, target: Target) -> dict[str, dict[str, int | float]]:
    """By entry symbol. Occupancy is the waves per SIMD that registers and LDS leave room for."""
    statistics: dict[str, dict[str, int | float]] = {}
    (metadata,) = _metadata(ELFFile(io.BytesIO(binary)))
    for kernel in metadata[_KERNELS]:
        threads, lds = kernel[".max_flat_workgroup_size"], kernel[".group_segment_fixed_size"]
        # The count of VGPRs includes the AGPRs, where they come from the same file.
        registers, agprs = kernel[".vgpr_count"], kernel.get(".agpr_count", 0)
        resident = target.resident_workgroups(threads, registers, lds)
        statistics[kernel[".name"]] = {
            "vgprs": registers if target.has_own_agprs else registers - agprs,
            "agprs": agprs,
            "sgprs": kernel[".sgpr_count"],
            "lds_bytes": lds,
            "spills": kernel[".vgpr_spill_count"] + kernel[".sgpr_spill_count"],
            "scratch_bytes": kernel[".private_segment_fixed_size"],
            "occupancy": resident * -(-threads // target.wave_size) / SIMDS,
        }
    return statistics


def merge_metadata(binary: bytes) -> bytes:
    """Linking leaves a note from each object. ROCm reads them all, but other tools only the first.

    One note with every kernel is shorter than those, so it takes their place.
    """
    elf = ELFFile(io.BytesIO(binary))
    first, *others = _metadata(elf)
    for other in others:
        first[_KERNELS] += other[_KERNELS]
    content = msgpack.packb(first)
    note = _NOTE_HEADER.pack(len(_OWNER) + 1, len(content), _METADATA_NOTE, _OWNER.encode())
    note += content + bytes(-len(content) % 4)

    image, number = bytearray(binary), elf.get_section_index(".note")
    start, size = (elf.get_section(number)[field] for field in ("sh_offset", "sh_size"))
    assert len(note) <= size
    image[start : start + size] = note.ljust(size, b"\0")
    struct.pack_into("<Q", image, elf["e_shoff"] + number * elf["e_shentsize"] + _SIZE, len(note))
    for number, segment in enumerate(elf.iter_segments()):
        if segment["p_type"] == "PT_NOTE":
            header = elf["e_phoff"] + number * elf["e_phentsize"]
            struct.pack_into("<QQ", image, header + _SIZE, len(note), len(note))
    return bytes(image)


def _metadata(elf: ELFFile) -> list[dict[str, Any]]:
    notes = (note for section in elf.iter_sections("SHT_NOTE") for note in section.iter_notes())
    return [msgpack.unpackb(note["n_descdata"]) for note in notes if note["n_name"] == _OWNER]
