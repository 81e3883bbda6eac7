"""Reads instructions as LLVM prints them.

llvmlite's iterators don't serve: they can't change a module, so the result has to be text, and they
give no way to spell an operand that has no name, nor an access's alignment or ordering.
"""

import re
from dataclasses import dataclass

_TYPE = re.compile(r"<\d+ x [^<>]+>|ptr(?: addrspace\(\d+\))?|i\d+|half|bfloat|float|double|void")
_CALL = re.compile(r'(%\S+ = )?(?:\w+ )?call (.*?)@([\w.$-]+|"[^"]*")\((.*)\)$')
_ATTRIBUTE = re.compile(r"(?:align \d+|[a-z_]+(?:\((?:[^()]|\([^()]*\))*\))?) ")
_NOT_ATTRIBUTES = ("getelementptr", "inttoptr", "ptrtoint", "addrspacecast", "bitcast", "splat")
_SCALAR_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8}


@dataclass(frozen=True)
class Value:
    type: str
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    @classmethod
    def parse(cls, operand: str) -> "Value":
        """From `i32 noundef %x`. The attributes are dropped."""
        own_type = leading_type(operand)
        rest = operand[len(own_type) :].lstrip()
        while (attribute := _ATTRIBUTE.match(rest)) and not rest.startswith(_NOT_ATTRIBUTES):
            rest = rest[attribute.end() :]
        return cls(own_type, rest)


@dataclass(frozen=True)
class LlvmCall:
    assignment: str  # "%x = ", or nothing
    result: str
    callee: str
    arguments: tuple[Value, ...]


def callee(instruction: str) -> str:
    match = _CALL.match(instruction)
    return match[3] if match else ""


def parse_call(instruction: str) -> LlvmCall:
    match = _CALL.match(instruction)
    assert match is not None
    head = match[2].rstrip()
    result = head[head.index("{") :] if head.endswith("}") else _TYPE.findall(head)[-1]
    return LlvmCall(match[1] or "", result, match[3], tuple(map(Value.parse, split(match[4]))))


def leading_type(text: str) -> str:
    match = _TYPE.match(text)
    if match is None:
        raise NotImplementedError(f"the type of `{text}`")
    return match[0]


def split(operands: str) -> list[str]:
    """At the commas that are outside all brackets."""
    parts, depth, start = [], 0, 0
    for mark in re.finditer(r"[,(<\[{}\]>)]", operands):
        if mark[0] != ",":
            depth += 1 if mark[0] in "(<[{" else -1
        elif depth == 0:
            parts.append(operands[start : mark.start()].strip())
            start = mark.end()
    return [*parts, operands[start:].strip()] if operands else []


def lanes_and_element(own_type: str) -> tuple[int, str]:
    vector = re.fullmatch(r"<(\d+) x (.+)>", own_type)
    return (int(vector[1]), vector[2]) if vector else (1, own_type)


def nbytes(own_type: str) -> int:
    lanes, element = lanes_and_element(own_type)
    if element.startswith("i"):
        return -(-lanes * int(element[1:]) // 8)
    return lanes * _SCALAR_BYTES.get(element, 8)


def constant_array(element: str, values: list[int]) -> str:
    return f"[{len(values)} x {element}] [{', '.join(f'{element} {value}' for value in values)}]"
