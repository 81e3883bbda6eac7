"""The `hip` device: an AMD GPU, through AMD's Python bindings for HIP."""

from ..base import Device
from .device import HipDevice


def open_device(ordinal: int) -> Device:
    return HipDevice(ordinal)
