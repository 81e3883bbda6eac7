"""The process-wide environment behind `session.use_env_allocators`."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from .._errors import DeviceError
from .._runtime.allocators import ArenaAllocator
from .._runtime.environment import Environment

ENVIRONMENT = Environment()


class OrtAllocatorType(IntEnum):
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    DEFAULT = 0


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


class OrtArenaCfg:
    """Only `max_mem` counts, given first or in a dictionary; 0 means no limit."""

    def __init__(self, max_mem: int | Mapping[str, int] = 0, *growth: int) -> None:
        self.max_mem = max_mem.get("max_mem", 0) if isinstance(max_mem, Mapping) else max_mem


def create_and_register_allocator(
    memory_info: OrtMemoryInfo, config: OrtArenaCfg | None = None
) -> ArenaAllocator:
    """Unlike ONNX Runtime's, it holds the sessions' weights too, and is returned for its stats."""
    device = {"cpu": "cpu", "hip": f"hip:{memory_info.device_id}"}.get(memory_info.name.lower())
    if not device:
        raise DeviceError(f'Berth has no memory named {memory_info.name!r}; use "Cpu" or "Hip"')
    allocator = ArenaAllocator(device, (config.max_mem or None) if config else None)
    ENVIRONMENT.register_allocator(allocator)
    return allocator
