"""TensorRT, driven directly: ONNX Runtime's own TensorRT provider links only TensorRT 10."""

import math
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from ssd_deploy.errors import BackendError
from ssd_deploy.files import cache_dir, write_atomically
from ssd_deploy.runtime.backends.base import INPUTS, Backend, Feed
from ssd_deploy.runtime.backends.cuda_memory import CudaMemory
from ssd_deploy.runtime.backends.engine_file import LIBRARIES, Sidecar, checker, import_tensorrt, rebuild_advice
from ssd_deploy.runtime.backends.gpu import find_gpu, require_gpu

OUTPUTS = ("density", "count", "encoded")


class TensorRTBackend(Backend):
    name = "tensorrt"
    device = "cuda"

    def __init__(self, path: Path) -> None:
        sidecar, plan = Sidecar.load(path), path.read_bytes()
        trt = import_tensorrt(tuple(sorted(LIBRARIES, key=lambda library: library != sidecar.library)))
        sidecar.check(path, plan, trt, find_gpu())
        require_gpu()
        self.config, self.precision, self._profiles = sidecar.config, sidecar.precision, sidecar.profiles
        self.max_sizes = [(height, width) for _, height, width, _ in (p["image"][2] for p in self._profiles)]
        self._check, self._memory, self._lock = checker(trt), CudaMemory(), threading.Lock()
        self._runtime = trt.Runtime(self._check)
        advice = rebuild_advice(path, sidecar.source)
        self._engine = self._check(self._runtime.deserialize_cuda_engine(plan), f"load {path}", advice)

        # A default context would reserve memory for the largest shape of every profile.
        settings: Any = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if hasattr(trt, "IRuntimeCache"):
            settings = self._settings = self._with_kernel_cache(
                settings, cache_dir() / f"kernels-{sidecar.sha256[:16]}.cache"
            )
        self._context = self._check(self._engine.create_execution_context(settings), "create a context", advice)
        self._shapes: list[tuple[int, ...]] = []
        self._uploaded_exemplars: np.ndarray | None = None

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

    def run(self, feed: Feed, output: str) -> np.ndarray:
        profile = self._profile_for(feed)
        if profile is None and len(feed["groups"]) > 1:
            return np.concatenate(
                [self.run(feed | {"groups": group[None]}, output) for group in feed["groups"]], axis=1
            )
        if profile is None:
            raise BackendError(f"an image of shape {feed['image'].shape} is outside this engine's profiles.")
        with self._lock:
            if [feed[name].shape for name in INPUTS] != self._shapes:
                self._reshape(feed, profile)
            for name in INPUTS:
                if feed[name] is not self._uploaded_exemplars:
                    self._bind(name, self._memory.upload(name, feed[name]))
            self._uploaded_exemplars = feed["exemplars"]
            self._check(self._context.execute_async_v3(self._memory.stream), "run")
            return self._memory.download(output, tuple(self._context.get_tensor_shape(output)))

    def _profile_for(self, feed: Feed) -> int | None:
        for index, profile in enumerate(self._profiles):
            if all(
                size <= most for name in INPUTS for size, most in zip(feed[name].shape, profile[name][2], strict=True)
            ):
                return index
        return None

    def _reshape(self, feed: Feed, profile: int) -> None:
        context, self._shapes, self._uploaded_exemplars = self._context, [], None
        if profile != context.active_optimization_profile:
            self._check(context.set_optimization_profile_async(profile, self._memory.stream), "switch profiles")
        for name in INPUTS:
            self._check(context.set_input_shape(name, feed[name].shape), f"set the shape of {name}")
        for name in OUTPUTS:
            self._bind(name, self._memory.device(name, 4 * math.prod(context.get_tensor_shape(name))))
        scratch = context.update_device_memory_size_for_shapes()
        context.set_device_memory(self._memory.device("scratch", scratch), scratch)
        self._shapes = [feed[name].shape for name in INPUTS]

    def _bind(self, name: str, address: int) -> None:
        self._check(self._context.set_tensor_address(name, address), f"bind {name}")
