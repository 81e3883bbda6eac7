"""Tensors in the stand-in's memory, as PyTorch would offer them."""

import ctypes

import numpy as np

from berth._runtime.devices import find_device
from berth._runtime.dlpack import tensor_address

_ROCM, _DEVICE_OFFSET = 10, 8


class GpuTensor:
    """The stand-in's memory is the host's, so `array` shows what the tensor holds."""

    def __init__(self, contents, misaligned_by=0):
        self._device = find_device("hip")
        self._address = self._device.allocate(contents.nbytes + misaligned_by)
        memory = (ctypes.c_char * contents.nbytes).from_address(self._address + misaligned_by)
        self.array = np.frombuffer(memory, contents.dtype).reshape(contents.shape)
        self.array[...] = contents
        self.ordinal, self.streams = 0, []

    def __dlpack_device__(self):
        return _ROCM, self.ordinal

    def __dlpack__(self, *, stream=None, **options):
        self.streams.append(stream)
        capsule = self.array.__dlpack__(**options)
        ctypes.c_int32.from_address(tensor_address(capsule) + _DEVICE_OFFSET).value = _ROCM
        return capsule

    def __del__(self):
        self._device.free(self._address)
