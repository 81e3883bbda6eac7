"""The simulator, on kernels written in LLVM IR, many of them wrong on purpose."""

import re

import ml_dtypes
import numpy as np
import pytest

import berth
from berth._plan import Code, Entry, If, Kernel, KernelOperand, Launch, Region, Space, Variant
from berth._runtime.devices import find_device
from berth._runtime.devices.base import Bindings
from berth._runtime.devices.host import aligned_bytes
from berth._runtime.thread_pool import ThreadPool

MODULE = """
target triple = "amdgcn-amd-amdhsa"
@lds = internal addrspace(3) global [128 x i32] undef, align 16
define amdgpu_kernel void @probe(ptr addrspace(1) %in, ptr addrspace(1) %out) {{
  %thread = call i32 @llvm.amdgcn.workitem.id.x()
  %group = call i32 @llvm.amdgcn.workgroup.id.x()
  %first = mul i32 %group, {threads}
  %id = add i32 %first, %thread
  %source = getelementptr i32, ptr addrspace(1) %in, i32 %id
  %target = getelementptr i32, ptr addrspace(1) %out, i32 %id
  %own = getelementptr i32, ptr addrspace(3) @lds, i32 %thread
  %x = load i32, ptr addrspace(1) %source
  {body}
  ret void
}}
"""
STORE = "store i32 %y, ptr addrspace(1) %target"
BARRIER = "call void @llvm.amdgcn.s.barrier()"


def run(body, values=None, *, threads=64, groups=1, target="gfx942", check=True, wrap=None):
    """The output has the size of the input, which unless given numbers the threads."""
    values = np.arange(threads * groups, dtype=np.int32) if values is None else values
    source, result = aligned_bytes(values.nbytes), aligned_bytes(values.nbytes)
    source[:], result[:] = values.view(np.uint8).ravel(), 0
    operands = tuple(
        KernelOperand(Region(space, 0, 0, values.nbytes), space is Space.OUTPUT, "int8", (), ())
        for space in (Space.INPUT, Space.OUTPUT)
    )
    launch = Launch(0, 0, operands, ("the_node",))
    kernel = Kernel("the_kernel", "", (Entry("probe", (groups, 1, 1), (threads, 1, 1)),), 0, 0)
    variant = Variant((), (), {}, (kernel,), (wrap(launch) if wrap else launch,), (), (), 0, 0, 0)
    code = Code(b"", llvm_ir=(MODULE.format(threads=threads, body=body),))
    device = find_device("sim")
    executable = device.load(target, variant, code, pool=ThreadPool(2), check_memory=check)
    try:
        executable.run(Bindings([source.ctypes.data], [result.ctypes.data], [], 0, 0))
    finally:
        executable.close()
    return result.view(np.int32)


def through_lds(partner_mask, between):
    return f"""store i32 %x, ptr addrspace(3) %own
        {between}
        %partner = xor i32 %thread, {partner_mask}
        %other = getelementptr i32, ptr addrspace(3) @lds, i32 %partner
        %y = load i32, ptr addrspace(3) %other
        {STORE}"""


def only_if_below(limit, instruction):
    return f"""%is_below = icmp ult i32 %thread, {limit}
        br i1 %is_below, label %then, label %end
        then: {instruction}
        br label %end
        end:"""


@pytest.mark.parametrize("check", [False, True])
def test_each_workgroup_has_its_own_lds(check):
    result = run(through_lds(127, BARRIER), threads=128, groups=50, check=check)
    np.testing.assert_array_equal(result, np.arange(128 * 50) ^ 127)


def test_a_wave_barrier_orders_the_lanes_of_one_wave():
    result = run(through_lds(1, "call void @llvm.amdgcn.wave.barrier()"), threads=128)
    np.testing.assert_array_equal(result, np.arange(128) ^ 1)


def test_lds_starts_as_nan():
    assert np.isnan(run(f"%y = load i32, ptr addrspace(3) %own\n{STORE}").view(np.float32)).all()


def test_threads_may_write_one_value_to_one_place():
    body = f"store i32 7, ptr addrspace(3) @lds\n{BARRIER}\n%y = load i32, ptr addrspace(3) @lds"
    assert (run(f"{body}\n{STORE}", threads=128) == 7).all()


def test_atomics_from_all_host_threads_add_up():
    add = '%old = atomicrmw fadd ptr addrspace(1) %out, float 1.0 syncscope("agent") monotonic'
    assert run(add, groups=2000).view(np.float32)[0] == 64 * 2000


@pytest.mark.parametrize("condition", [0, 1])
def test_an_if_reads_its_condition(condition):
    def in_then_branch(launch):
        return If(Region(Space.INPUT, 0, 0, 1), (launch,), ())

    values = np.full(64, condition, np.int32)
    assert (run(f"%y = add i32 5, 0\n{STORE}", values, wrap=in_then_branch) == 5 * condition).all()


LANE = np.arange(64)
DPP = "update.dpp.i32(i32 -1, i32 %x, i32 {}, i32 {}, i32 15, i1 {})"


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("ds.bpermute(i32 20, i32 %x)", [5] * 64),
        ("readlane.i32(i32 %x, i32 40)", [40] * 64),
        ("readfirstlane.i32(i32 %x)", [0] * 64),
        ("mbcnt.lo(i32 -1, i32 0)", np.minimum(LANE, 32)),
        ("mbcnt.hi(i32 -1, i32 1)", np.maximum(LANE - 32, 0) + 1),
        ("ds.swizzle(i32 %x, i32 u0x401f)", LANE ^ 16),
        ("ds.swizzle(i32 %x, i32 u0x801b)", LANE ^ 3),
        ("permlanex16.i32(i32 0, i32 %x, i32 u0x76543210, i32 u0xfedcba98, i1 0, i1 0)", LANE ^ 16),
        (DPP.format(0xB1, 15, 1), LANE ^ 1),
        (DPP.format(0x141, 15, 1), LANE ^ 7),
        (DPP.format(0x111, 15, 0), np.where(LANE % 16, LANE - 1, -1)),
        (DPP.format(0x102, 15, 1), np.where(LANE % 16 < 14, LANE + 2, 0)),
        (DPP.format(0x142, 10, 0), np.repeat([-1, 15, -1, 47], 16)),
    ],
)
def test_lane_operations(call, expected):
    np.testing.assert_array_equal(run(f"%y = call i32 @llvm.amdgcn.{call}\n{STORE}"), expected)


# For lane `l` and element `e`: k, and the result's row. As AMD's instruction calculator has them.
MFMA_16 = (lambda n, e: 4 * (n // 16) + e, lambda n, e: 4 * (n // 16) + e)
MATRIX_INSTRUCTIONS = {
    "mfma.f32.16x16x4f32": ("float", 1, lambda n, e: n // 16, MFMA_16[1]),
    "mfma.f32.16x16x16f16": ("half", 4, *MFMA_16),
    "mfma.f32.16x16x16bf16.1k": ("i16", 4, *MFMA_16),
    "mfma.f32.16x16x32.bf16": ("bfloat", 8, lambda n, e: 8 * (n // 16) + e, MFMA_16[1]),
    "mfma.f32.32x32x8f16": (
        "half",
        4,
        lambda n, e: 4 * (n // 32) + e,
        lambda n, e: 8 * (e // 4) + 4 * (n // 32) + e % 4,
    ),
    "wmma.f32.16x16x16.f16": ("half", 16, lambda n, e: e + 0 * n, lambda n, e: 2 * e + n // 16),
    "wmma.f32.16x16x16.bf16": (
        "i16",
        8,
        lambda n, e: 8 * (e // 4) + 4 * (n // 16) + e % 4,
        lambda n, e: 8 * (n // 16) + e,
    ),
}


def multiply(name, a, b, c):
    """Each argument has a row for each lane."""
    element, inputs = MATRIX_INSTRUCTIONS[name][:2]
    dtype = {"float": np.float32, "half": np.float16}.get(element, ml_dtypes.bfloat16)
    factor = f"<{inputs} x {element}>" if inputs > 1 else element
    total, is_mfma = f"<{c.shape[1]} x float>", name.startswith("mfma")
    memory = np.zeros((len(a), 3, 64), np.uint8)
    for slot, part in enumerate([a.astype(dtype), b.astype(dtype), c.astype(np.float32)]):
        memory[:, slot, : part[0].nbytes] = part.view(np.uint8)
    loads = "".join(
        f"""%at{n} = getelementptr [3 x [64 x i8]], ptr addrspace(1) %in, i32 %id, i32 {n}
        %v{n} = load {own}, ptr addrspace(1) %at{n}\n"""
        for n, own in enumerate([factor, factor, total])
    )
    operands = f"{factor} %v0, {factor} %v1, {total} %v2" + ", i32 0" * 3 * is_mfma
    body = f"""{loads} %d = call {total} @llvm.amdgcn.{name}({operands})
        %to = getelementptr {total}, ptr addrspace(1) %out, i32 %id
        store {total} %d, ptr addrspace(1) %to"""
    result = run(body, memory, threads=len(a), target="gfx942" if is_mfma else "gfx1100")
    return result.view(np.float32)[: c.size].reshape(c.shape)


@pytest.mark.parametrize("name", MATRIX_INSTRUCTIONS)
def test_matrix_instructions(name):
    _, inputs, k_of, row_of = MATRIX_INSTRUCTIONS[name]
    size, _, depth = map(int, re.search(r"(\d+)x(\d+)x(\d+)", name).groups())
    lanes = np.arange(64 if name.startswith("mfma") else 32)[:, None]
    k, row = k_of(lanes, np.arange(inputs)), row_of(lanes, np.arange(size * size // len(lanes)))
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-9, 9, s) for s in [(size, depth), (depth, size), (size, size)])
    column = lanes % size
    result = multiply(name, a[column, k], b[k, column], c[row, column])
    np.testing.assert_array_equal(result, (a @ b + c)[row, column])


def test_rdna3_needs_its_half_waves_to_agree():
    distinct = np.arange(32 * 16).reshape(32, 16)
    with pytest.raises(berth.CompilerError, match="lane 16 does not repeat the inputs of lane 0"):
        multiply("wmma.f32.16x16x16.f16", distinct, distinct, np.zeros((32, 8)))


@pytest.mark.parametrize("wide", ["float", "double"])
def test_rounding_to_bfloat16(wide):
    values = np.array([1.00390625, 1.01171875, 1.003907, -3.4e38, np.inf, np.nan, 1e-40, 0], "f")
    body = f"""%float = bitcast i32 %x to float
        %wide = {"fpext" if wide == "double" else "bitcast"} float %float to {wide}
        %narrow = fptrunc {wide} %wide to bfloat
        store bfloat %narrow, ptr addrspace(1) %target"""
    result = run(body, values, threads=8).view(ml_dtypes.bfloat16)[::2]
    np.testing.assert_array_equal(result.astype("f"), values.astype(ml_dtypes.bfloat16).astype("f"))


SHUFFLE = "call i32 @llvm.amdgcn.ds.bpermute(i32 0, i32 %x)"
DIVERGENCE = {
    "thread 0 is at a shuffle, but thread 3 is at the kernel's end": only_if_below(3, SHUFFLE),
    "thread 0 is at a barrier, but thread 64 is at the kernel's end": only_if_below(64, BARRIER),
    "thread 64 is at a barrier elsewhere": f"{only_if_below(64, BARRIER)}\n{BARRIER}",
    "thread 9 is at a shuffle elsewhere": f"{only_if_below(9, SHUFFLE)}\n{SHUFFLE}",
}


@pytest.mark.parametrize("message", DIVERGENCE)
def test_divergence_is_always_reported(message):
    with pytest.raises(berth.CompilerError, match=f"the_kernel.*the_node.*divergent.*{message}"):
        run(DIVERGENCE[message], threads=128, check=False)


MEMORY_FAULTS = {
    "thread 127 reads 8 bytes outside .* at byte 508 of operand 0, which has 512": (
        "load i64, ptr addrspace(1) %source, align 4"
    ),
    "thread 0 writes 4 bytes outside .* at byte -4 of operand 1": (
        "%before = getelementptr i32, ptr addrspace(1) %out, i32 -1\n"
        "store i32 0, ptr addrspace(1) %before"
    ),
    "thread 127 writes 5 bytes outside": (
        "call void @llvm.memset.p1.i64(ptr addrspace(1) %target, i8 0, i64 5, i1 false)"
    ),
    "thread 0 writes operand 0, which is read-only": "store i32 0, ptr addrspace(1) %source",
    "thread 0 updates operand 0": "atomicrmw add ptr addrspace(1) %source, i32 1 monotonic",
    "thread 1 reads 16 bytes .* not the multiple of 16": "load <4 x i32>, ptr addrspace(1) %source",
    "thread 1 reads 8 bytes .* not the multiple of 8": "load <2 x i32>, ptr addrspace(3) %own",
    "thread 127 reads 8 bytes outside its LDS": "load i64, ptr addrspace(3) %own, align 4",
    "thread 64 writes LDS that thread 0 reads, with no barrier": through_lds(64, ""),
    "thread 1 writes LDS that thread 0 reads, with no barrier": through_lds(1, ""),
    "thread 69 writes LDS that thread 5 reads": through_lds(64, SHUFFLE).replace(
        "store i32 %x, ptr addrspace(3) %own",
        """%is_69 = icmp eq i32 %thread, 69
        br i1 %is_69, label %then, label %end
        then: store i32 %x, ptr addrspace(3) %own
        br label %end
        end:""",
    ),
    "thread 1 reads LDS that thread 0 writes": (
        only_if_below(1, "store i32 1, ptr addrspace(3) @lds") + "load i32, ptr addrspace(3) @lds"
    ),
    "thread 1 writes LDS that thread 0 writes": "store i32 %x, ptr addrspace(3) @lds",
}


@pytest.mark.parametrize("message", MEMORY_FAULTS)
def test_check_memory_reports(message):
    with pytest.raises(berth.CompilerError, match=f"the_kernel.*the_node.*{message}"):
        run(MEMORY_FAULTS[message], threads=128)


def test_an_unknown_intrinsic_is_named():
    with pytest.raises(berth.UnsupportedError, match=r"llvm\.amdgcn\.s\.memtime, in probe"):
        run("call i64 @llvm.amdgcn.s.memtime()")


def test_damaged_ir_is_an_artifact_error():
    with pytest.raises(berth.ArtifactError, match="damaged"):
        run("nonsense")


def test_an_abort_in_llvm_spares_the_caller():
    with pytest.raises(berth.CompilerError, match="failed to translate"):
        run(f"%y = call i32 @llvm.r600.read.tidig.x()\n{STORE}")
    np.testing.assert_array_equal(run(f"%y = add i32 %x, 0\n{STORE}"), np.arange(64))


def test_a_cpu_program_is_refused():
    with pytest.raises(berth.ArtifactError, match="use the cpu device"):
        run("", target="cpu")
