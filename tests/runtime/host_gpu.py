"""Stand-ins for CUDA and for TensorRT's runtime, which hold the runner to their rules and compute on the CPU."""

import ctypes
from types import SimpleNamespace

import numpy as np


class HostCuda:
    """CUDA's memory calls, on host memory."""

    cudaMemcpyKind = SimpleNamespace(cudaMemcpyHostToDevice=1, cudaMemcpyDeviceToHost=2)

    def __init__(self):
        self.blocks, self.allocations, self.free = {}, 0, 7 << 30

    def cudaMalloc(self, size):
        self.allocations += 1
        block = np.zeros(size, np.uint8)
        self.blocks[block.ctypes.data] = block
        return 0, block.ctypes.data

    def cudaFree(self, address):
        del self.blocks[address]
        return (0,)

    def cudaMemcpyAsync(self, target, source, size, *_):
        assert size <= min(len(self.blocks[target]), len(self.blocks[source]))
        ctypes.memmove(target, source, size)
        return (0,)

    def cudaMemGetInfo(self):
        return 0, self.free, 8 << 30

    def cudaStreamCreate(self, *_):
        return 0, 7

    cudaMallocHost, cudaFreeHost = cudaMalloc, cudaFree
    cudaStreamSynchronize = cudaStreamDestroy = cudaStreamCreate


class HostContext:
    """A TensorRT context that holds the runner to the profiles, and computes with ONNX Runtime."""

    active_optimization_profile = 0

    def __init__(self, cuda, session, profiles):
        self.cuda, self.session, self.profiles, self.shapes, self.addresses = cuda, session, profiles, {}, {}
        self.profiles_run, self.spoil = set(), lambda name, value: value

    def set_optimization_profile_async(self, profile, _):
        self.active_optimization_profile = profile
        return True

    def set_input_shape(self, name, shape):
        self.shapes[name] = shape
        return bool(np.less_equal(shape, self.profiles[self.active_optimization_profile][name][2]).all())

    def get_tensor_shape(self, name):
        (_, height, width, _), classes = self.shapes["image"], self.shapes["groups"][0]
        encoded = (1, self.shapes["boxes"][1], self.shapes["exemplars"][1])
        return {
            "density": (1, classes, height // 2, width // 2),
            "count": (1, classes),
            "encoded": encoded,
            "centres": (1, classes, 5, height // 4, width // 4),
            "appearance": (1, 64, height // 8, width // 8),
        }[name]

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return True

    def update_device_memory_size_for_shapes(self):
        return int(np.prod(self.shapes["image"]))

    def set_device_memory(self, address, size):
        assert len(self.cuda.blocks[address]) >= size

    def execute_async_v3(self, _):
        def tensor(name, shape, dtype):
            return np.ndarray(shape, dtype, self.cuda.blocks[self.addresses[name]])

        self.profiles_run.add(self.active_optimization_profile)
        types = np.uint8, np.float32, np.float32, np.int32
        feed = {
            name: tensor(name, self.shapes[name], dtype)
            for name, dtype in zip(("image", "boxes", "exemplars", "groups"), types, strict=True)
        }
        for name, value in zip([o.name for o in self.session.get_outputs()], self.session.run(None, feed), strict=True):
            tensor(name, self.get_tensor_shape(name), np.float32)[:] = self.spoil(name, value)
        return True
