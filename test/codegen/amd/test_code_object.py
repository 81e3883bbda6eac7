"""The linked code objects, and what the report says of their kernels."""

import io
import shutil
import subprocess
from functools import cache

import msgpack
import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import berth
from berth._codegen.amd.targets import TARGETS
from berth._targets import AMD_TARGETS
from support.amd import FAMILIES, compile_here
from support.graphs import assert_matches_onnxruntime, normal, parse_model

OBJDUMP = next(filter(None, map(shutil.which, ["llvm-objdump-22", "llvm-objdump"])), None)
INSTRUCTIONS = {
    "gfx908": "v_mfma_f32_16x16x16f16",
    "gfx942": "v_mfma_f32_16x16x16_f16",
    "gfx950": "v_mfma_f32_16x16x32_f16",
    "gfx1030": "v_fmac_f32",
    "gfx1100": "v_wmma_f32_16x16x16_f16",
    "gfx1201": "v_wmma_f32_16x16x16_f16",
}

each_target = pytest.mark.parametrize("target", FAMILIES)


@cache
def large_layer(target):
    """Large enough for the largest tiles, with library math and a sum that is split."""
    model = parse_model(
        """
        g (float16[8191, 520] x, float16[8191, 2048] skip, float[2, 400000] long)
          => (float16[8191, 2048] y, float[2] sum) {
            dense = MatMul (x, w)
            residual = Add (dense, skip)
            y = Gelu (residual)
            sum = ReduceSum <keepdims = 0> (long, last)
        }""",
        w=normal(520, 2048, dtype=np.float16),
        last=[1],
    )
    return compile_here(model, target)


@pytest.mark.parametrize("target", AMD_TARGETS)
def test_it_defines_every_entry_and_needs_no_other_symbol(target):
    compiled = large_layer(target)
    table = ELFFile(io.BytesIO(compiled.code.binary)).get_section_by_name(".dynsym")
    sections = {symbol.name: symbol["st_shndx"] for symbol in table.iter_symbols() if symbol.name}
    assert "SHN_UNDEF" not in sections.values()
    assert {f"{kernel.entries[0].symbol}.kd" for kernel in compiled.variant.kernels} <= {*sections}


def test_one_note_describes_all_kernels():
    compiled = large_layer("gfx942")
    elf = ELFFile(io.BytesIO(compiled.code.binary))
    for holder in (elf.get_section_by_name(".note"), *elf.iter_segments("PT_NOTE")):
        (note,) = holder.iter_notes()
        names = [
            kernel[".name"] for kernel in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]
        ]
        assert names == [kernel.entries[0].symbol for kernel in compiled.variant.kernels]


def test_a_model_without_kernels_needs_no_code():
    model = parse_model("g (float[0, 3] x) => (float[0, 3] y) { y = Relu (x) }")
    assert_matches_onnxruntime(model, target="gfx942")


@each_target
def test_nothing_spills(target):
    statistics = [kernel.statistics for kernel in large_layer(target).variant.kernels]
    # On gfx908 two waves of a SIMD share half as many registers.
    assert max(facts["vgprs"] for facts in statistics) > (32 if target == "gfx908" else 100)
    assert not any(facts["spills"] or facts["scratch_bytes"] for facts in statistics)


def test_long_math_in_a_fused_kernel_needs_no_scratch_memory():
    """A few of its many 64-bit constants do move from scalar registers to a vector one."""
    model = parse_model(
        """
        g (float16[512, 4096] x) => (float16[512, 4096] y) {
            sine = Sin (x)
            power = Pow (sine, x)
            y = LayerNormalization (power, scale)
        }""",
        scale=normal(4096, dtype=np.float16),
    )
    kernels = compile_here(model, "gfx1100").variant.kernels
    assert not any(kernel.statistics["scratch_bytes"] for kernel in kernels)


@each_target
def test_it_uses_matrix_instructions_and_native_atomics(target, tmp_path):
    path = tmp_path / "code.hsaco"
    path.write_bytes(large_layer(target).code.binary)
    listing = subprocess.run(
        [OBJDUMP or "false", "-d", path], capture_output=True, text=True
    ).stdout
    if "s_endpgm" not in listing:
        pytest.skip(f"needs an llvm-objdump that knows {target}")
    assert INSTRUCTIONS[target] in listing
    has_instruction = target != "gfx1030"
    assert ("global_atomic_add_f32" in listing) == has_instruction
    assert ("cmpswap" in listing) != has_instruction
    assert "flat_" not in listing


@pytest.mark.parametrize("target", ["gfx942", "gfx1100"])
@pytest.mark.parametrize(("m", "k", "n"), [(128, 384, 1536), (196, 2304, 256), (128, 3072, 768)])
def test_a_small_batch_still_occupies_most_units(target, m, k, n):
    graph = f"g (float16[{m}, {k}] x) => (float16[{m}, {n}] y) {{ y = MatMul (x, w) }}"
    model = parse_model(graph, w=np.tri(k, n, dtype=np.float16))
    (kernel,) = compile_here(model, target).variant.kernels
    assert kernel.entries[0].grid[0] > TARGETS[target].card.units / 2


def test_the_report_has_resources_and_a_roofline():
    model = parse_model(
        "g (float[512, 512] x) => (float[512, 512] y) { y = MatMul (x, w) }", w=normal(512, 512)
    )
    (kernel,) = berth.compile(model, target="gfx942").report()["kernels"]
    assert kernel["flops"] == 2 * 512**3
    assert kernel["roofline_estimate_us"] == pytest.approx(2 * 512**3 / 163.4e6, rel=1e-3)
    assert min(kernel[name] for name in ("vgprs", "sgprs", "lds_bytes", "occupancy")) > 0


@pytest.mark.parametrize(
    ("target", "threads", "registers", "lds_bytes", "resident"),
    [
        ("gfx942", 256, 64, 0, 8),
        ("gfx942", 256, 129, 0, 3),
        ("gfx942", 256, 64, 24 << 10, 2),
        ("gfx1100", 128, 97, 0, 12),
        ("gfx1100", 128, 32, 64 << 10, 2),
    ],
)
def test_registers_and_lds_limit_the_workgroups_of_a_unit(
    target, threads, registers, lds_bytes, resident
):
    assert TARGETS[target].resident_workgroups(threads, registers, lds_bytes) == resident
