"""One CUDA stream, and device and pinned buffers that only ever grow."""

import ctypes
import math
import weakref
from typing import Any

import numpy as np

from ssd_deploy.errors import BackendError, require
from ssd_deploy.runtime.backends.gpu import driver_advice, extra_for_this_driver

Layout = tuple[tuple[int, ...], np.dtype]  # a shape and a type


class CudaMemory:
    def __init__(self) -> None:
        self._cuda = require("cuda.bindings.runtime", extra_for_this_driver("tensorrt"))
        self.stream = int(self._call("cudaStreamCreate"))
        self._device: dict[str, tuple[int, int]] = {}  # name -> address, bytes
        self._pinned: dict[str, tuple[int, int]] = {}
        weakref.finalize(self, _release, self._cuda, self.stream, self._device, self._pinned).atexit = False

    def free_bytes(self) -> int:
        return int(self._call("cudaMemGetInfo"))

    def device(self, name: str, size: int) -> int:
        """The address of a device buffer of at least `size` bytes."""
        return self._grown(self._device, name, size, "cudaMalloc", "cudaFree")

    def upload(self, name: str, array: np.ndarray) -> int:
        staged = self._staging(name, array.shape, array.dtype)
        staged[...] = array
        address = self.device(name, staged.nbytes)
        direction = self._cuda.cudaMemcpyKind.cudaMemcpyHostToDevice
        self._call("cudaMemcpyAsync", address, staged.ctypes.data, staged.nbytes, direction, self.stream)
        return address

    def download(self, layouts: dict[str, Layout]) -> dict[str, np.ndarray]:
        """The device buffers of these names. Waits for the stream."""
        staged = {name: self._staging(name, *layout) for name, layout in layouts.items()}
        direction = self._cuda.cudaMemcpyKind.cudaMemcpyDeviceToHost
        for name, host in staged.items():
            self._call("cudaMemcpyAsync", host.ctypes.data, self._device[name][0], host.nbytes, direction, self.stream)
        self._call("cudaStreamSynchronize", self.stream)
        return {name: host.copy() for name, host in staged.items()}

    def _staging(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        address = self._grown(self._pinned, name, size, "cudaMallocHost", "cudaFreeHost")
        return np.ndarray(shape, dtype, memoryview((ctypes.c_byte * size).from_address(address)))

    def _grown(self, buffers: dict[str, tuple[int, int]], name: str, size: int, allocate: str, free: str) -> int:
        if name in buffers and buffers[name][1] < size:
            self._call(free, buffers.pop(name)[0])
        if name not in buffers:
            buffers[name] = int(self._call(allocate, max(size, 1))), size
        return buffers[name][0]

    def _call(self, function: str, *arguments: object) -> Any:
        try:
            status, *results = getattr(self._cuda, function)(*arguments)
        except RuntimeError as error:  # the bindings load CUDA's libraries at the first call
            raise BackendError(f"{function} failed: {error} {driver_advice()}".strip()) from error
        if int(status):
            raise BackendError(f"{function} failed with {status!r}. {driver_advice()}".strip())
        return results[0] if results else None


def _release(cuda: Any, stream: int, device: dict[str, tuple[int, int]], pinned: dict[str, tuple[int, int]]) -> None:
    for address, _ in device.values():
        cuda.cudaFree(address)
    for address, _ in pinned.values():
        cuda.cudaFreeHost(address)
    cuda.cudaStreamDestroy(stream)
