"""Moves a run's inputs and outputs through pinned memory, with one copy each way."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..base import Transfer
from .gpu import Gpu


def _span(transfers: Sequence[Transfer]) -> range:
    """The device addresses from the first to the last byte that come from the host, or go there."""
    own = [each for each in transfers if not each.is_on_device]
    first = min((each.staged for each in own), default=0)
    return range(first, max((each.staged + each.nbytes for each in own), default=0))


@contextmanager
def transferring(
    gpu: Gpu, sent: Sequence[Transfer], received: Sequence[Transfer], stream: int | None
) -> Iterator[int]:
    going, coming = _span(sent), _span(received)
    with gpu.pinned(len(going) + len(coming)) as outward:
        inward = outward + len(going)
        with gpu.stream("running the program", stream) as handle:
            for each in sent:
                if not each.is_on_device:
                    ctypes.memmove(outward + each.staged - going.start, each.own, each.nbytes)
            gpu.copy(going.start, outward, len(going), "HostToDevice", handle)
            with copying_on_device(gpu, sent, received, handle):
                yield handle
            gpu.copy(inward, coming.start, len(coming), "DeviceToHost", handle)
        for each in received:
            if not each.is_on_device:
                ctypes.memmove(each.own, inward + each.staged - coming.start, each.nbytes)


@contextmanager
def copying_on_device(
    gpu: Gpu, sent: Sequence[Transfer], received: Sequence[Transfer], stream: int
) -> Iterator[None]:
    """For the caller's tensors that are less aligned than the kernels need."""
    for each in sent:
        if each.is_on_device:
            gpu.copy(each.staged, each.own, each.nbytes, "DeviceToDevice", stream)
    yield
    for each in received:
        if each.is_on_device:
            gpu.copy(each.own, each.staged, each.nbytes, "DeviceToDevice", stream)
