"""The `sim` device: runs the LLVM IR of an AMD program on the CPU."""

from ..base import Device
from .device import SimDevice


def open_device(ordinal: int) -> Device:
    return SimDevice()
