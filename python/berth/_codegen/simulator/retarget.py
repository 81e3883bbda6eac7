"""Rewrites a module that was meant for AMD's back end into one for the host.

The computation stays as it is. The intrinsics become calls, an LDS pointer becomes an offset into
the workgroup's memory, and each kernel gets a description that `native/simulator` can run.
"""

import re
from collections.abc import Mapping

from ..._runtime.devices.sim.translator import DESCRIPTION_SUFFIX
from . import intrinsics, matrices  # noqa: F401 (it adds its rules)
from .llvm_text import Value, callee, constant_array, leading_type, nbytes, parse_call, split

_LDS = "ptr addrspace(3)"
_LDS_BYTES = 1 << 20  # as in launch.h
_LDS_GAP = 4096  # around each array, so that an overrun doesn't land in the next one
_UNCHECKED = ("ptr addrspace(4)", "ptr addrspace(5)")  # the module's constants, and the stack
_READ, _WRITE, _ATOMIC = range(3)

_DECLARATIONS = """
declare ptr @berth_sim_lds()
declare void @berth_sim_check_global(i64, i64, i32, i32)
declare void @berth_sim_check_lds(i64, i64, i32, i32)
"""

_FUNCTION = re.compile(
    r'^define (.*?)@([\w.$-]+|"[^"]*")\((.*?)\)[^()\n]*\{\n(.*?)^\}', re.M | re.S
)
_GLOBAL = re.compile(r'@([\w.$-]+|"[^"]*")')
_ACCESS = re.compile(
    r"((?:%\S+ = )?(load|store|atomicrmw|cmpxchg)(?: atomic| weak)?(?: volatile)?"
    r"(?:(?<=atomicrmw) \w+|(?<=atomicrmw volatile) \w+)?) (.*)"
)
_POINTER_OPERAND = {"load": 1, "store": 1, "atomicrmw": 0, "cmpxchg": 0}
# Metadata and attributes only inform the optimiser, and some of them are about the GPU.
_HINTS = re.compile(r",? ![\w.-]+ !\d+| #\d+| section \"[^\"]*\"")


def retarget(module: str, lds_sizes: Mapping[str, int], target: str, check_memory: bool) -> str:
    """`module` is as LLVM prints it, and `lds_sizes` gives the bytes of each global in LDS.

    Raises NotImplementedError with what it can't translate.
    """
    module = _HINTS.sub("", module).replace("ptr addrspace(8)", intrinsics.BUFFER)
    replacements = intrinsics.Intrinsics(target, check_memory)
    parts = [_DECLARATIONS, intrinsics.DECLARATIONS]
    for line in _FUNCTION.sub("", module).splitlines():
        # The parser declares LLVM's intrinsics by itself.
        named = _GLOBAL.search(line)
        is_dropped = named and (named[1] in lds_sizes or named[1].startswith("llvm."))
        if line.startswith(("@", "%", "declare ")) and not is_dropped:
            parts.append(line)
    for function in _FUNCTION.finditer(module):
        head, name, parameters, body = function.groups()
        arrays = _place_arrays(body, lds_sizes)
        rewriter = _Rewriter(replacements, check_memory)
        host_head = head.replace("amdgpu_kernel ", "")
        parts.append(
            f"define {host_head}@{name}({parameters}) {{\n{rewriter.body(body, arrays)}\n}}"
        )
        if head != host_head:
            parts.append(_describe(name, split(parameters), arrays, lds_sizes, replacements))
        elif arrays:
            raise NotImplementedError(f"LDS in {name}, which is not a kernel")
    return "\n".join(parts + replacements.definitions())


def _place_arrays(body: str, lds_sizes: Mapping[str, int]) -> dict[str, int]:
    offsets, end = {}, 0
    for name in dict.fromkeys(_GLOBAL.findall(body)):
        if name in lds_sizes:
            offsets[name] = (end // _LDS_GAP + 2) * _LDS_GAP
            end = offsets[name] + lds_sizes[name]
    if end > _LDS_BYTES:
        raise NotImplementedError(f"{end} bytes of LDS")
    return offsets


def _describe(
    name: str,
    parameters: list[str],
    arrays: dict[str, int],
    lds_sizes: Mapping[str, int],
    replacements: intrinsics.Intrinsics,
) -> str:
    types = list(map(leading_type, parameters))
    loads = "".join(
        f"%at{n} = getelementptr ptr, ptr %pointers, i32 {n}\n%p{n} = load {own}, ptr %at{n}\n"
        for n, own in enumerate(types)
    )
    arguments = ", ".join(f"{own} %p{n}" for n, own in enumerate(types))
    run = replacements.define(
        f"define private void @@(ptr %pointers) {{\n{loads}"
        f"call void @{name}({arguments})\nret void\n}}"
    )
    places = [number for array, offset in arrays.items() for number in (offset, lds_sizes[array])]
    table = replacements.define(f"@@ = private constant {constant_array('i32', places)}")
    return (
        f"@{name}{DESCRIPTION_SUFFIX} = constant {{ ptr, ptr, i32 }} "
        f"{{ ptr {run}, ptr {table}, i32 {len(arrays)} }}"
    )


class _Rewriter:
    """For one function. It adds only named values, so the numbered ones keep their numbers."""

    def __init__(self, replacements: intrinsics.Intrinsics, check_memory: bool) -> None:
        self._replacements, self._check_memory = replacements, check_memory
        self._lines: list[str] = []

    def body(self, text: str, arrays: dict[str, int]) -> str:
        def as_offset(name: re.Match[str]) -> str:
            return f"inttoptr (i64 {arrays[name[1]]} to {_LDS})" if name[1] in arrays else name[0]

        lines = _GLOBAL.sub(as_offset, text).splitlines()
        if not lines[0].startswith(" "):
            self._lines.append(lines.pop(0))  # the entry block's label
        if _LDS in text:
            self._lines.append("%sim.lds = call ptr @berth_sim_lds()")
        for line in lines:
            self._lines.append(self._instruction(line.strip()))
        return "\n".join(self._lines)

    def _instruction(self, text: str) -> str:
        if access := _ACCESS.match(text):
            return self._access(*access.groups())
        if "addrspacecast" in text and _LDS in text:
            raise NotImplementedError("a flat pointer to LDS")
        if "call " not in text:
            return text
        if " asm " in text:
            raise NotImplementedError(f"the inline assembly `{text}`")
        name = callee(text)
        if name.startswith(intrinsics.PREFIX):
            return self._replacements.replace(parse_call(text))
        if name.startswith(("llvm.memset.", "llvm.memcpy.", "llvm.memmove.")):
            return self._block_access(text)
        if name.startswith("llvm.masked."):
            raise NotImplementedError(f"the intrinsic {name}")
        return "" if name.startswith(("llvm.experimental.noalias.", "llvm.assume")) else text

    def _access(self, head: str, opcode: str, rest: str) -> str:
        operands, number = split(rest), _POINTER_OPERAND[opcode]
        # In an atomic load or store the ordering follows the pointer.
        pointer, ordering = _split_ordering(operands[number])
        size = Value("i64", str(nbytes(leading_type(operands[1 - number]))))
        is_atomic = ordering or opcode in ("atomicrmw", "cmpxchg")
        kind = _ATOMIC if is_atomic else _READ if opcode == "load" else _WRITE
        alignment = int(operands[-1].removeprefix("align "))
        operands[number] = f"{self._pointer(Value.parse(pointer), size, alignment, kind)}{ordering}"
        return f"{head} {', '.join(operands)}"

    def _block_access(self, text: str) -> str:
        call = parse_call(text)
        destination, source, size, is_volatile = call.arguments
        if size.type != "i64":
            size = self._emit("i64", f"zext {size} to i64")
        if source.type != "i8":
            source = self._flat(self._pointer(source, size, 1, _READ))
        destination = self._flat(self._pointer(destination, size, 1, _WRITE))
        name = call.callee.split(".")[1] + (".p0" if source.type == "i8" else ".p0.p0")
        return f"call void @llvm.{name}.i64({destination}, {source}, {size}, {is_volatile})"

    def _flat(self, pointer: Value) -> Value:
        if pointer.type == "ptr":
            return pointer
        return self._emit("ptr", f"addrspacecast {pointer} to ptr")

    def _pointer(self, pointer: Value, size: Value, alignment: int, kind: int) -> Value:
        """Checks an access, and returns the host's pointer for it."""
        is_lds = pointer.type == _LDS
        is_checked = self._check_memory and pointer.type not in _UNCHECKED
        if not is_lds and not is_checked:
            return pointer
        address = self._emit("i64", f"ptrtoint {pointer} to i64")
        if is_checked:
            check = f"berth_sim_check_{'lds' if is_lds else 'global'}"
            self._lines.append(
                f"call void @{check}({address}, {size}, i32 {alignment}, i32 {kind})"
            )
        if not is_lds:
            return pointer
        # As on the hardware, a stray LDS access harms nothing outside the workgroup.
        offset = self._emit("i64", f"and {address}, {_LDS_BYTES - 1}")
        return self._emit("ptr", f"getelementptr i8, ptr %sim.lds, {offset}")

    def _emit(self, own_type: str, instruction: str) -> Value:
        name = f"%sim.{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return Value(own_type, name)


def _split_ordering(operand: str) -> tuple[str, str]:
    orderings = r'( syncscope\(".*"\))? (unordered|monotonic|acquire|release|seq_cst)$'
    match = re.search(orderings, operand)
    return (operand[: match.start()], match[0]) if match else (operand, "")
