"""Opening a model file on one named backend and device."""

from pathlib import Path

from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.errors import InputError, require
from ssd_deploy.files import cached, log
from ssd_deploy.runtime.backends import engine_file, gpu
from ssd_deploy.runtime.backends.base import Backend
from ssd_deploy.runtime.backends.cache_keys import cache_key


def model_kind(path: Path) -> str:
    suffix = path.suffix.lower()
    return "engine" if suffix in engine_file.SUFFIXES else "onnx" if suffix == ".onnx" else "checkpoint"


def open_runner(path: Path, name: str, device: str, precision: str, threads: int | None) -> Backend:
    if device == "cuda" and model_kind(path) != "engine":
        gpu.require_gpu()
    opened = {"onnx": _open_onnx, "tensorrt": _open_tensorrt, "torch": _open_torch}[name](
        path, device, precision, threads
    )
    if precision not in ("auto", opened.precision):
        raise InputError(
            f"{path} is {opened.precision}, not {precision}. Export or build it anew, or use its checkpoint."
        )
    return opened


def _open_onnx(path: Path, device: str, precision: str, threads: int | None) -> Backend:
    from ssd_deploy.runtime.backends.cuda_provider import require_cuda_provider
    from ssd_deploy.runtime.backends.onnx_runtime import OnnxBackend, int8_saturates, optimise_for_this_cpu

    if device == "cuda":
        require_cuda_provider()
    if model_kind(path) == "onnx":
        return OnnxBackend(path, device, threads)
    if precision == "auto":
        suits_int8 = device == "cpu" and Checkpoint.load(path, weights=False).int8_ranges and not int8_saturates()
        precision = "int8" if suits_int8 else "fp32"

    def portable() -> bytes:
        from ssd_deploy.export.graph import build_graph

        log.info("Preparing the %s graph of %s (once)", precision, path.name)
        return build_graph(Checkpoint.load(path), precision).SerializeToString()

    key = cache_key(path, precision)
    if device == "cpu":
        return OnnxBackend(optimise_for_this_cpu(key, portable), device, threads, optimised=True)
    return OnnxBackend(cached(f"{key}.onnx", lambda scratch: scratch.write_bytes(portable())), device, threads)


def open_reference(path: Path) -> Backend:
    """What other backends are held to: ONNX Runtime on the CPU, in fp32 or in an ONNX file's own precision."""
    return _open_onnx(path, "cpu", "fp32", None)


def _open_tensorrt(path: Path, device: str, precision: str, threads: int | None) -> Backend:
    from ssd_deploy.runtime.backends.engine_cache import cached_engine
    from ssd_deploy.runtime.backends.tensorrt_engine import TensorRTBackend

    if model_kind(path) == "engine":
        return TensorRTBackend(path)
    return TensorRTBackend(cached_engine(path, "fp16" if precision == "auto" else precision))


def _open_torch(path: Path, device: str, precision: str, threads: int | None) -> Backend:
    torch = require("torch", "train")
    from ssd_deploy.model.fused import FusedHead
    from ssd_deploy.model.network import SSD
    from ssd_deploy.runtime.backends.pytorch import TorchBackend

    if threads:
        torch.set_num_threads(threads)
    checkpoint = Checkpoint.load(path)
    return TorchBackend(SSD(FusedHead.from_checkpoint(checkpoint)), device, checkpoint.scorer)
