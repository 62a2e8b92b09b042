"""TensorRT, driven directly: ONNX Runtime's own TensorRT provider links only TensorRT 10."""

import math
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssd_deploy.errors import BackendError
from ssd_deploy.files import cache_dir, write_atomically
from ssd_deploy.runtime.backends import gpu
from ssd_deploy.runtime.backends.base import Backend, Feed
from ssd_deploy.runtime.backends.cuda_memory import CudaMemory
from ssd_deploy.runtime.backends.engine_file import Sidecar, rebuild_advice
from ssd_deploy.runtime.backends.profiles import Bound
from ssd_deploy.runtime.backends.tensorrt_library import LIBRARIES, checker, import_tensorrt


class TensorRTBackend(Backend):
    name = "tensorrt"
    device = "cuda"

    def __init__(self, path: Path) -> None:
        sidecar, plan = Sidecar.load(path), path.read_bytes()
        trt = import_tensorrt(tuple(sorted(LIBRARIES, key=lambda library: library != sidecar.library)))
        sidecar.check(path, plan, trt, gpu.find_gpu())
        gpu.require_gpu()
        self.config, self.precision, self._profiles = sidecar.config, sidecar.precision, sidecar.profiles
        self.scorer = sidecar.scorer
        self.bounds = [Bound.of(profile) for profile in self._profiles]
        self.max_sizes = self.sizes_for(1)
        self._check, self._memory, self._lock = checker(trt), CudaMemory(), threading.Lock()
        self._runtime = self._check.start(trt.Runtime)
        advice = rebuild_advice(path, sidecar.source)
        self._engine = self._check(self._runtime.deserialize_cuda_engine(plan), f"load {path}", advice)
        names = map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        self._outputs = {
            name: np.dtype(trt.nptype(self._engine.get_tensor_dtype(name)))
            for name in names
            if self._engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT
        }

        # A default context would reserve memory for the largest shape of every profile.
        settings: Any = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if hasattr(trt, "IRuntimeCache"):
            settings = self._settings = self._with_kernel_cache(
                settings, cache_dir() / f"kernels-{sidecar.sha256[:16]}.cache"
            )
        self._context = self._check(self._engine.create_execution_context(settings), "create a context", advice)
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._uploaded: Feed = {}

    def _with_kernel_cache(self, strategy: object, file: Path) -> Any:
        """TensorRT-RTX compiles kernels for each new shape, which takes seconds. They are kept for the next process."""
        settings = self._check(self._engine.create_runtime_config(), "create its runtime settings")
        settings.set_execution_context_allocation_strategy(strategy)
        kernels = self._check(settings.create_runtime_cache(), "create a kernel cache")
        if file.exists() and not kernels.deserialize(file.read_bytes()):
            kernels.reset()
        self._check(settings.set_runtime_cache(kernels), "use its kernel cache")
        weakref.finalize(
            self, lambda _: write_atomically(file, bytes(kernels.serialize())), (settings, self._engine, self._runtime)
        )
        return settings

    def sizes_for(self, shots: int) -> Sequence[tuple[int, int]]:
        return [(bound.height, bound.width) for bound in self.bounds if shots <= bound.shots]

    def accepts(self, feed: Feed) -> bool:
        return self._profile_for(feed) is not None

    def run(self, feed: Feed, outputs: Sequence[str]) -> Feed:
        if (profile := self._profile_for(feed)) is None:
            shapes = ", ".join(f"{name} {array.shape}" for name, array in feed.items())
            raise BackendError(f"{shapes} is outside this engine's profiles.")
        with self._lock:
            if {name: array.shape for name, array in feed.items()} != self._shapes:
                self._reshape(feed, profile)
            for name, array in feed.items():
                # An array that cannot have changed since the last pass is still on the device.
                if array.flags.writeable or array is not self._uploaded.get(name):
                    self._bind(name, self._memory.upload(name, array))
            self._uploaded = feed
            self._check(self._context.execute_async_v3(self._memory.stream), "run")
            shape_of = self._context.get_tensor_shape
            return self._memory.download({name: (tuple(shape_of(name)), self._outputs[name]) for name in outputs})

    def _profile_for(self, feed: Feed) -> int | None:
        for index, profile in enumerate(self._profiles):
            if all(np.less_equal(array.shape, profile[name][2]).all() for name, array in feed.items()):
                return index
        return None

    def _reshape(self, feed: Feed, profile: int) -> None:
        context, self._shapes, self._uploaded = self._context, {}, {}
        if profile != context.active_optimization_profile:
            self._check.call(context.set_optimization_profile_async, "switch profiles", profile, self._memory.stream)
        for name, array in feed.items():
            self._check(context.set_input_shape(name, array.shape), f"set the shape of {name}")
        for name, dtype in self._outputs.items():
            self._bind(name, self._memory.device(name, dtype.itemsize * math.prod(context.get_tensor_shape(name))))
        # This network always needs some, so 0 can only be the sign of an error.
        scratch = self._check(context.update_device_memory_size_for_shapes() or None, "work out the memory it needs")
        context.set_device_memory(self._memory.device("scratch", scratch), scratch)
        self._shapes = {name: array.shape for name, array in feed.items()}

    def _bind(self, name: str, address: int) -> None:
        self._check(self._context.set_tensor_address(name, address), f"bind {name}")
