"""One module per kind of device, each with a function `open_device(ordinal)`."""

import importlib
import re
from functools import cache

from ..._errors import DeviceError
from .base import Device


def device_name(name: str) -> str:
    """The one spelling of a device's name."""
    usual = name.strip().lower() if isinstance(name, str) else ""
    match = re.fullmatch(r"cpu|sim|hip(?::(\d{1,4}))?", usual)
    if not match:
        raise DeviceError(f"unknown device {name!r}; the devices are cpu, hip, hip:N and sim")
    return f"hip:{int(match[1] or 0)}" if usual.startswith("hip") else usual


def find_device(name: str) -> Device:
    return _open(device_name(name))


@cache
def _open(name: str) -> Device:
    kind, _, ordinal = name.partition(":")
    return importlib.import_module(f".{kind}", __name__).open_device(int(ordinal or 0))
