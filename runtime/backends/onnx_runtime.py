"""ONNX Runtime, on the CPU or CUDA."""

import os
import platform
import threading
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime as ort
import psutil

from ssd_deploy.checkpoint import METADATA_KEY, parse_header
from ssd_deploy.errors import BackendError, InputError
from ssd_deploy.export import ONNX_FORMAT_VERSION
from ssd_deploy.files import cached, short_hash
from ssd_deploy.runtime.backends.base import Backend, Feed

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
PROVIDERS: dict[str, list] = {
    "cpu": [CPU],
    "cuda": [(CUDA, {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}), CPU],
}
FATAL_ONLY = 4  # errors reach us as exceptions; the log would print them twice


class OnnxGraph:
    """Any ONNX file."""

    def __init__(self, path: Path, device: str = "cpu", threads: int | None = None, optimised: bool = False) -> None:
        """`optimised` says that `path` came from `optimise_for_this_cpu`."""
        options = session_options(threads)
        if optimised:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self.session = ort.InferenceSession(path, options, PROVIDERS[device], enable_fallback=False)
        except Exception as error:  # ONNX Runtime's errors share no base class
            fault = InputError if device == "cpu" else BackendError
            raise fault(f"ONNX Runtime cannot load {path} on {device}: {error}") from error
        if device == "cuda" and CUDA not in self.session.get_providers():
            raise BackendError(f"ONNX Runtime could not put {path} on the GPU.")

    def run(self, feed: Feed, outputs: Sequence[str]) -> Feed:
        try:
            return dict(zip(outputs, self.session.run(outputs, feed), strict=True))
        except Exception as error:
            raise BackendError(f"ONNX Runtime failed: {error}") from error


class OnnxBackend(OnnxGraph, Backend):
    name = "onnx"

    def __init__(self, path: Path, device: str = "cpu", threads: int | None = None, optimised: bool = False) -> None:
        super().__init__(path, device, threads, optimised)
        self.device, self._lock = device, threading.Lock()
        description = self.session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        header = parse_header(description, ONNX_FORMAT_VERSION, path)
        self.config, self.scorer, self.precision = header["config"], header["scorer"], header["precision"]

    def run(self, feed: Feed, outputs: Sequence[str]) -> Feed:
        # One pass already uses every core, and a second at the same time would double the memory.
        with self._lock:
            return super().run(feed, outputs)


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def session_options(threads: int | None = None) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    options.intra_op_num_threads = threads or usable_cores()
    # A memory pattern is one more full set of buffers for every distinct input shape.
    options.enable_mem_pattern = False
    # Idle workers would spin on the cores that decode the next photo.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if int8_saturates():
        options.add_session_config_entry("session.x64quantprecision", "1")  # exact, through slower uint8 weights
    else:
        options.add_session_config_entry("session.qdqisint8allowed", "1")  # or signed tensors are made unsigned
    return options


@cache
def int8_saturates() -> bool:
    """On x86 without VNNI, sums of uint8 * int8 pass through 16 bits. One product of extreme values shows it."""
    x, weights = np.full((16, 64), 255, np.uint8), np.full((64, 16), 127, np.int8)
    (product,) = one_node_session("MatMulInteger", x, weights, "cpu").run(None, {"x": x})
    return bool(product[0, 0] != 64 * 255 * 127)


def one_node_session(operator: str, x: np.ndarray, weights: np.ndarray, device: str) -> ort.InferenceSession:
    """For probing: it applies `operator` to an input named "x", of this type and shape, and to `weights`."""

    def make(scratch: Path) -> None:
        from onnx import ValueInfoProto, helper, numpy_helper

        graph = helper.make_graph(
            [helper.make_node(operator, ["x", "w"], ["y"])],
            "probe",
            [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
            [ValueInfoProto(name="y")],
            [numpy_helper.from_array(weights, "w")],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
        scratch.write_bytes(model.SerializeToString())

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, FATAL_ONLY
    path = cached(f"probe-{short_hash(operator, x.shape, x.dtype.str, weights.tobytes())}.onnx", make)
    return ort.InferenceSession(path, options, PROVIDERS[device], enable_fallback=False)


def cpu_features() -> list[str]:
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    return [*extensions.get("baseline", []), *extensions.get("found", [])]


def optimise_for_this_cpu(key: str, portable: Callable[[], bytes]) -> Path:
    """ONNX Runtime's own rewrite of a graph, cached: it loads faster, but only suits this CPU and this release."""

    def make(scratch: Path) -> None:
        options = session_options()
        options.optimized_model_filepath = str(scratch)
        ort.InferenceSession(portable(), options, [CPU])

    cpu = short_hash(ort.__version__, platform.machine(), cpu_features(), int8_saturates())
    return cached(f"{key}-cpu-{cpu}.onnx", make)
