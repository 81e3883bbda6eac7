"""Reads what the AMD back end wrote about each kernel into a code object."""

import io
from typing import Any

import msgpack
from elftools.elf.elffile import ELFFile

from .targets import SIMDS, Target


def kernel_statistics(binary: bytes, target: Target) -> dict[str, dict[str, int | float]]:
    """By entry symbol. Occupancy is the waves per SIMD that registers and LDS leave room for."""
    statistics: dict[str, dict[str, int | float]] = {}
    for kernel in _kernels(binary):
        threads, lds = kernel[".max_flat_workgroup_size"], kernel[".group_segment_fixed_size"]
        # The count of VGPRs includes the AGPRs, which come from the same file.
        registers, agprs = kernel[".vgpr_count"], kernel.get(".agpr_count", 0)
        resident = target.resident_workgroups(threads, registers, lds)
        statistics[kernel[".name"]] = {
            "vgprs": registers - agprs,
            "agprs": agprs,
            "sgprs": kernel[".sgpr_count"],
            "lds_bytes": lds,
            "spills": kernel[".vgpr_spill_count"] + kernel[".sgpr_spill_count"],
            "scratch_bytes": kernel[".private_segment_fixed_size"],
            "occupancy": resident * -(-threads // target.wave_size) / SIMDS,
        }
    return statistics


def _kernels(binary: bytes) -> list[dict[str, Any]]:
    """A code object that was linked from several objects has a note from each."""
    sections = ELFFile(io.BytesIO(binary)).iter_sections("SHT_NOTE")
    notes = (note for section in sections for note in section.iter_notes())
    return [
        kernel
        for note in notes
        if note["n_name"] == "AMDGPU"
        for kernel in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]
    ]
