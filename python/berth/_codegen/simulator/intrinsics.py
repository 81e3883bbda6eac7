"""AMD's intrinsics, as host code that calls `native/simulator`.

Each rule returns the body of a function that takes `%site`, the number of the call, and then the
intrinsic's arguments as `%a0`, `%a1` and so on.
"""

import re
from collections.abc import Callable

from . import lanes
from .llvm_text import LlvmCall, constant_array, lanes_and_element, nbytes

PREFIX = "llvm.amdgcn."
BUFFER = "<2 x i64>"  # in place of a buffer's descriptor: its address and its number of bytes

DECLARATIONS = """
declare i32 @berth_sim_coordinate(i32)
declare void @berth_sim_barrier(i32)
declare void @berth_sim_wave_barrier(i32)
declare i32 @berth_sim_exchange(i32, i32, i32)
declare void @berth_sim_multiply(i32, ptr, ptr)
"""

_LANE = "%lane = call i32 @berth_sim_coordinate(i32 6)"


class Intrinsics:
    """Replaces the calls of one module, and collects the definitions that they need."""

    def __init__(self, target: str, check_memory: bool) -> None:
        self.target, self.check_memory = target, check_memory
        self._names: dict[str, str] = {}
        self._sites = 0

    def replace(self, call: LlvmCall) -> str:
        name = call.callee.removeprefix(PREFIX)
        for pattern, build in _RULES:
            if match := pattern.fullmatch(name):
                body = build(self, call, *match.groups())
                break
        else:
            raise NotImplementedError(f"the intrinsic {call.callee}")
        parameters = "".join(f", {value.type} %a{n}" for n, value in enumerate(call.arguments))
        function = self.define(
            f"define private {call.result} @@(i32 %site{parameters}) alwaysinline {{\n{body}\n}}"
        )
        self._sites += 1
        arguments = "".join(f", {value}" for value in call.arguments)
        return f"{call.assignment}call {call.result} {function}(i32 {self._sites}{arguments})"

    def define(self, text: str) -> str:
        """Names the function or constant that `text` calls `@@`. Equal ones are defined once."""
        return self._names.setdefault(text, f"@sim.{len(self._names)}")

    def definitions(self) -> list[str]:
        return [text.replace("@@", name) for text, name in self._names.items()]


_Rule = Callable[..., str]
_RULES: list[tuple[re.Pattern[str], _Rule]] = []


def rule(pattern: str) -> Callable[[_Rule], _Rule]:
    """The rule gets the pattern's groups. The suffix that names an overload's types is skipped."""

    def register(build: _Rule) -> _Rule:
        _RULES.append((re.compile(pattern + r"(?:\.(?:v\d+)?(?:[ifp]|bf)\d+)*"), build))
        return build

    return register


def immediate(call: LlvmCall, number: int) -> int:
    text = call.arguments[number].text
    return int({"true": "1", "false": "0"}.get(text, text))


@rule(r"work(item|group)\.id\.([xyz])")
def _coordinate(module: Intrinsics, call: LlvmCall, level: str, axis: str) -> str:
    which = "xyz".index(axis) + 3 * (level == "group")
    return f"%id = call i32 @berth_sim_coordinate(i32 {which})\nret i32 %id"


@rule(r"mbcnt\.(lo|hi)")
def _count_lower_lanes(module: Intrinsics, call: LlvmCall, half: str) -> str:
    return f"""{_LANE}
        %wide = zext i32 %lane to i64
        %own = shl i64 1, %wide
        %lower = sub i64 %own, 1
        %shifted = lshr i64 %lower, {32 * (half == "hi")}
        %half = trunc i64 %shifted to i32
        %masked = and i32 %half, %a0
        %count = call i32 @llvm.ctpop.i32(i32 %masked)
        %total = add i32 %count, %a1
        ret i32 %total"""


@rule(r"s\.barrier(?:\.wait)?")
def _barrier(module: Intrinsics, call: LlvmCall) -> str:
    return "call void @berth_sim_barrier(i32 %site)\nret void"


@rule(r"wave\.barrier")
def _wave_barrier(module: Intrinsics, call: LlvmCall) -> str:
    return "call void @berth_sim_wave_barrier(i32 %site)\nret void"


@rule(r"(?:s\.barrier\.signal|sched\.(?:group\.)?barrier|iglp\.opt|s\.(?:setprio|nop|wait.+))")
def _timing_only(module: Intrinsics, call: LlvmCall) -> str:
    return "ret void"


@rule(r"make\.buffer\.rsrc")
def _describe_buffer(module: Intrinsics, call: LlvmCall) -> str:
    if immediate(call, 1):
        raise NotImplementedError("a buffer with a stride")
    return f"""%address = ptrtoint {call.arguments[0].type} %a0 to i64
        %half = insertelement {BUFFER} poison, i64 %address, i32 0
        %both = insertelement {BUFFER} %half, i64 %a2, i32 1
        ret {BUFFER} %both"""


@rule(r"raw\.ptr\.buffer\.load")
def _load_from_buffer(module: Intrinsics, call: LlvmCall) -> str:
    if immediate(call, 2):
        raise NotImplementedError("a buffer load with a scalar offset")
    size = nbytes(call.result)
    check = f"call void @berth_sim_check_global(i64 %address, i64 {size}, i32 4, i32 0)"
    return f"""%offset = zext i32 %a1 to i64
        %range = extractelement {BUFFER} %a0, i32 1
        %is_inside = icmp ult i64 %offset, %range
        br i1 %is_inside, label %inside, label %outside
        inside:
        %start = extractelement {BUFFER} %a0, i32 0
        %address = add i64 %start, %offset
        {check if module.check_memory else ""}
        %pointer = inttoptr i64 %address to ptr
        %value = load {call.result}, ptr %pointer, align 1
        ret {call.result} %value
        outside:
        ret {call.result} zeroinitializer"""


@rule(r"(rcp|rsq|sqrt|exp2|log)")
def _float_function(module: Intrinsics, call: LlvmCall, name: str) -> str:
    own = call.result
    generic = {"rcp": "canonicalize", "rsq": "sqrt", "log": "log2"}.get(name, name)
    return f"""%plain = call {own} @llvm.{generic}.f{8 * nbytes(own)}({own} %a0)
        %inverse = fdiv {own} 1.0, %plain
        ret {own} {"%inverse" if name in ("rcp", "rsq") else "%plain"}"""


def _shuffle(call: LlvmCall, value: str, find_source: str, finish: str = "") -> str:
    """Moves a value of any width from the lane `%source`, 32 bits at a time, into `%moved`."""
    own, bits = call.result, 8 * nbytes(call.result)
    words = f"<{-(-bits // 32)} x i32>"
    padded = f"i{8 * nbytes(words)}"
    lines = [
        find_source,
        f"%bits = bitcast {own} {value} to i{bits}",
        f"%padded = {'zext' if bits % 32 else 'bitcast'} i{bits} %bits to {padded}",
        f"%words0 = bitcast {padded} %padded to {words}",
    ]
    count = lanes_and_element(words)[0]
    for n in range(count):
        lines += [
            f"%out{n} = extractelement {words} %words0, i32 {n}",
            f"%in{n} = call i32 @berth_sim_exchange(i32 %site, i32 %out{n}, i32 %source)",
            f"%words{n + 1} = insertelement {words} %words{n}, i32 %in{n}, i32 {n}",
        ]
    lines += [
        f"%joined = bitcast {words} %words{count} to {padded}",
        f"%cut = {'trunc' if bits % 32 else 'bitcast'} {padded} %joined to i{bits}",
        f"%moved = bitcast i{bits} %cut to {own}",
        finish or f"ret {own} %moved",
    ]
    return "\n".join(lines)


def _look_up(module: Intrinsics, name: str, by_lane: list[int]) -> str:
    table = module.define(f"@@ = private constant {constant_array('i32', by_lane)}")
    return (
        f"{name}.at = getelementptr i32, ptr {table}, i32 %lane\n{name} = load i32, ptr {name}.at"
    )


@rule(r"ds\.bpermute")
def _permute(module: Intrinsics, call: LlvmCall) -> str:
    return _shuffle(call, "%a1", "%source = lshr i32 %a0, 2")


@rule(r"read(first)?lane")
def _read_lane(module: Intrinsics, call: LlvmCall, first: str | None) -> str:
    return _shuffle(call, "%a0", f"%source = add i32 0, {0 if first else '%a1'}")


@rule(r"ds\.swizzle")
def _swizzle(module: Intrinsics, call: LlvmCall) -> str:
    sources = [lanes.swizzle_source(immediate(call, 1), lane) for lane in range(64)]
    return _shuffle(call, "%a0", f"{_LANE}\n{_look_up(module, '%source', sources)}")


@rule(r"update\.dpp")
def _dpp(module: Intrinsics, call: LlvmCall) -> str:
    control, row_mask, bank_mask, zero_if_missing = (immediate(call, n) for n in range(2, 6))
    keeps_old, gets_zero = -1, -2

    def source(lane: int) -> int:
        if not row_mask >> lane // 16 & bank_mask >> lane // 4 % 4 & 1:
            return keeps_old
        found = lanes.dpp_source(control, lane)
        return found if found is not None else gets_zero if zero_if_missing else keeps_old

    own = call.result
    choose = f"""%is_old = icmp eq i32 %source, {keeps_old}
        %is_zero = icmp eq i32 %source, {gets_zero}
        %new = select i1 %is_zero, {own} zeroinitializer, {own} %moved
        %chosen = select i1 %is_old, {own} %a0, {own} %new
        ret {own} %chosen"""
    table = _look_up(module, "%source", list(map(source, range(64))))
    return _shuffle(call, "%a1", f"{_LANE}\n{table}", choose)


@rule(r"permlane(x?)16")
def _permute_rows(module: Intrinsics, call: LlvmCall, across: str) -> str:
    find_source = f"""{_LANE}
        %is_upper = and i32 %lane, 8
        %is_lower = icmp eq i32 %is_upper, 0
        %selectors = select i1 %is_lower, i32 %a2, i32 %a3
        %number = and i32 %lane, 7
        %shift = shl i32 %number, 2
        %shifted = lshr i32 %selectors, %shift
        %column = and i32 %shifted, 15
        %own_row = and i32 %lane, 48
        %row = xor i32 %own_row, {16 if across else 0}
        %source = or i32 %row, %column"""
    return _shuffle(call, "%a1", find_source)


@rule(r"permlane(16|32)\.swap")
def _swap_rows(module: Intrinsics, call: LlvmCall, width: str) -> str:
    """Swaps the odd rows of the first operand with the even rows of the second."""
    return f"""{_LANE}
        %row = and i32 %lane, {width}
        %is_odd = icmp ne i32 %row, 0
        %source = xor i32 %lane, {width}
        %out = select i1 %is_odd, i32 %a0, i32 %a1
        %in = call i32 @berth_sim_exchange(i32 %site, i32 %out, i32 %source)
        %first = select i1 %is_odd, i32 %in, i32 %a0
        %second = select i1 %is_odd, i32 %a1, i32 %in
        %half = insertvalue {{ i32, i32 }} poison, i32 %first, 0
        %both = insertvalue {{ i32, i32 }} %half, i32 %second, 1
        ret {{ i32, i32 }} %both"""
