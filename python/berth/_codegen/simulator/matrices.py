"""The rules for the matrix instructions, and for the conversion to fp8 that feeds them."""

import ml_dtypes
import numpy as np

from . import lanes
from .intrinsics import Intrinsics, immediate, rule
from .llvm_text import LlvmCall, constant_array, lanes_and_element, nbytes


@rule(r"(mfma|wmma)\.f32\.(16x16|32x32)x(\d+)\.?(f32|f16|bf16)(?:\.1k)?")
def _multiply(
    module: Intrinsics, call: LlvmCall, family: str, tile: str, depth: str, element: str
) -> str:
    inputs = lanes_and_element(call.arguments[0].type)[0]
    factors = (_as_floats(call, n, element) for n in (0, 1))
    product = _product(module, call, family, int(tile[:2]), depth, inputs, 2)
    return "\n".join(
        [
            *factors,
            f"%start = bitcast {call.result} %a2 to {call.result}",
            product,
            f"ret {call.result} %sum",
        ]
    )


@rule(r"(mfma|wmma)\.i32\.(16x16|32x32)x(\d+)\.?iu?8")
def _multiply_bytes(module: Intrinsics, call: LlvmCall, family: str, tile: str, depth: str) -> str:
    """The sums of one instruction are exact in f32. In a WMMA, each factor follows its sign."""
    *factors, total = (0, 1, 2) if family == "mfma" else (1, 3, 4)
    inputs, lines = nbytes(call.arguments[factors[0]].type), []
    for side, n in enumerate(factors):
        widen = "sitofp" if family == "mfma" or immediate(call, n - 1) else "uitofp"
        lines += [
            f"%bytes{side} = bitcast {call.arguments[n].type} %a{n} to <{inputs} x i8>",
            f"%floats{side} = {widen} <{inputs} x i8> %bytes{side} to <{inputs} x float>",
        ]
    own, floats = call.result, call.result.replace("i32", "float")
    lines += [
        f"%start = bitcast {own} zeroinitializer to {floats}",
        _product(module, call, family, int(tile[:2]), depth, inputs, total),
        f"%whole = fptosi {floats} %sum to {own}",
        f"%result = add {own} %whole, %a{total}",
        f"ret {own} %result",
    ]
    return "\n".join(lines)


def _product(
    module: Intrinsics, call: LlvmCall, family: str, size: int, depth: str, inputs: int, total: int
) -> str:
    """`%sum = %floats0 * %floats1 + %start`. Modifiers follow the argument number `total`."""
    wave_size, results = 64 if family == "mfma" else 32, lanes_and_element(call.result)[0]
    modifiers = [immediate(call, n) for n in range(total + 1, len(call.arguments))]
    if results * wave_size != size * size or any(modifiers):
        raise NotImplementedError(f"several blocks or a modifier in {call.callee}")
    layout = lanes.mfma_layout(size, inputs) if family == "mfma" else lanes.WMMA_LAYOUTS[inputs]
    ks, rows = (
        module.define(f"@@ = private constant {constant_array('i8', table)}")
        for table in (
            [layout.k(lane, item) for lane in range(wave_size) for item in range(inputs)],
            [layout.row(lane, item) for lane in range(wave_size) for item in range(results)],
        )
    )
    description = module.define(
        "@@ = private constant { i32, i32, i32, i32, ptr, ptr } "
        f"{{ i32 {size}, i32 {depth}, i32 {inputs}, i32 {results}, ptr {ks}, ptr {rows} }}"
    )
    return f"""%elements = alloca float, i32 {2 * inputs + results}
        %second = getelementptr float, ptr %elements, i32 {inputs}
        %third = getelementptr float, ptr %elements, i32 {2 * inputs}
        store <{inputs} x float> %floats0, ptr %elements, align 4
        store <{inputs} x float> %floats1, ptr %second, align 4
        store <{results} x float> %start, ptr %third, align 4
        call void @berth_sim_multiply(i32 %site, ptr {description}, ptr %elements)
        %sum = load <{results} x float>, ptr %third, align 4"""


def _as_floats(call: LlvmCall, n: int, element: str) -> str:
    own = call.arguments[n].type
    count = lanes_and_element(own)[0]
    floats, words = f"<{count} x float>", f"<{count} x i32>"
    return {
        "f32": f"%floats{n} = bitcast {own} %a{n} to {floats}",
        "f16": f"%floats{n} = fpext {own} %a{n} to {floats}",
        "bf16": f"""%bits{n} = bitcast {own} %a{n} to <{count} x i16>
            %low{n} = zext <{count} x i16> %bits{n} to {words}
            %high{n} = shl {words} %low{n}, splat (i32 16)
            %floats{n} = bitcast {words} %high{n} to {floats}""",
    }[element]


def _fp8_table(module: Intrinsics) -> tuple[str, int]:
    """What each byte stands for, and one that is NaN. CDNA 3 has a form of its own."""
    form = ml_dtypes.float8_e4m3fnuz if module.target == "gfx942" else ml_dtypes.float8_e4m3fn
    numbers = np.arange(256, dtype=np.uint8).view(form).astype(np.float32)
    bits = constant_array("i32", numbers.view(np.int32).tolist())
    return module.define(f"@@ = private constant {bits}"), int(np.isnan(numbers).argmax())


@rule(r"(mfma|wmma)\.f32\.(16x16|32x32)x(\d+)\.fp8\.fp8")
def _multiply_fp8(module: Intrinsics, call: LlvmCall, family: str, tile: str, depth: str) -> str:
    table, _ = _fp8_table(module)
    inputs, lines = nbytes(call.arguments[0].type), []
    floats, mask = f"<{inputs} x float>", f"<{inputs} x i1> splat (i1 true)"
    for n in (0, 1):
        lines += [
            f"%bytes{n} = bitcast {call.arguments[n].type} %a{n} to <{inputs} x i8>",
            f"%codes{n} = zext <{inputs} x i8> %bytes{n} to <{inputs} x i32>",
            f"%at{n} = getelementptr float, ptr {table}, <{inputs} x i32> %codes{n}",
            f"%floats{n} = call {floats} @llvm.masked.gather.v{inputs}f32.v{inputs}p0("
            f"<{inputs} x ptr> %at{n}, i32 4, {mask}, {floats} poison)",
        ]
    lines += [
        f"%start = bitcast {call.result} %a2 to {call.result}",
        _product(module, call, family, int(tile[:2]), depth, inputs, 2),
        f"ret {call.result} %sum",
    ]
    return "\n".join(lines)


@rule(r"cvt\.pk\.fp8\.f32")
def _convert_to_fp8(module: Intrinsics, call: LlvmCall) -> str:
    """Looks each number up, and gives NaN for one that would need rounding."""
    table, nan = _fp8_table(module)
    find = module.define(
        f"""define private i32 @@(float %x) noinline {{
        start:
        br label %next
        next:
        %code = phi i32 [0, %start], [%after, %next]
        %at = getelementptr float, ptr {table}, i32 %code
        %number = load float, ptr %at
        %is_found = fcmp oeq float %number, %x
        %after = add i32 %code, 1
        %is_last = icmp eq i32 %after, 256
        %is_done = or i1 %is_found, %is_last
        br i1 %is_done, label %done, label %next
        done:
        %result = select i1 %is_found, i32 %code, i32 {nan}
        ret i32 %result
        }}"""
    )
    shift = 16 * immediate(call, 3)
    return f"""%code0 = call i32 {find}(float %a0)
        %code1 = call i32 {find}(float %a1)
        %second = shl i32 %code1, 8
        %pair = or i32 %code0, %second
        %placed = shl i32 %pair, {shift}
        %kept = and i32 %a2, {0xFFFF if shift else -0x10000}
        %word = or i32 %kept, %placed
        ret i32 %word"""
