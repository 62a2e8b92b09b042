"""Choosing and opening a backend. One that was asked for and cannot run is an error, never a fallback."""

from pathlib import Path

import ssd_deploy.checkpoint
import ssd_deploy.config
import ssd_deploy.export
import ssd_deploy.model.fold
import ssd_deploy.resnet
from ssd_deploy.checkpoint import Checkpoint, model_path
from ssd_deploy.errors import BackendError, InputError, require
from ssd_deploy.files import PathLike, atomic, cache_dir, cache_lock, cached, log, sha256, short_hash
from ssd_deploy.outputs import is_engine_of, is_recognised
from ssd_deploy.runtime.backends import engine_file
from ssd_deploy.runtime.backends.base import Backend
from ssd_deploy.runtime.backends.gpu import find_gpu, require_gpu

CHOICES = {
    "backend": ("auto", "onnx", "tensorrt", "torch"),
    "device": ("auto", "cpu", "cuda"),
    "precision": ("auto", "fp32", "fp16", "int8"),
}
# What runs where, fastest first. `auto` leaves PyTorch out, since importing it takes longer than a count.
RUNNERS = {
    ("tensorrt", "cuda"): ("fp16", "fp32"),
    ("onnx", "cuda"): ("fp32", "fp16"),
    ("onnx", "cpu"): ("int8", "fp32", "fp16"),
    ("torch", "cuda"): ("fp32",),
    ("torch", "cpu"): ("fp32",),
}


def open_backend(
    model: PathLike | None = None,
    backend: str = "auto",
    device: str = "auto",
    precision: str = "auto",
    threads: int | None = None,
) -> Backend:
    for (option, choices), value in zip(CHOICES.items(), (backend, device, precision), strict=True):
        if value not in choices:
            raise InputError(f"the {option} must be one of {', '.join(choices)}, not {value!r}.")
    path = model_path(model)
    readers = {"engine": ("tensorrt",), "onnx": ("tensorrt", "onnx"), "checkpoint": CHOICES["backend"]}[
        model_kind(path)
    ]
    if backend not in ("auto", *readers):
        raise InputError(f"the {backend} backend cannot run {path}. Give it a checkpoint, or leave --backend out.")
    candidates = [
        (name, place)
        for (name, place), precisions in RUNNERS.items()
        if name in readers
        and (name == backend or (backend == "auto" and name != "torch"))
        and device in ("auto", place)
        and precision in ("auto", *precisions)
    ]
    if not candidates:
        raise BackendError(
            f"no backend runs {path.name} with backend {backend}, device {device}, precision {precision}."
        )
    for name, place in candidates[:-1]:
        if find_gpu():
            try:
                return _open(path, name, place, precision, threads)
            except (BackendError, InputError) as error:
                log.info("Not using %s on %s: %s", name, place, error)
    return _open(path, *candidates[-1], precision, threads)


def model_kind(path: Path) -> str:
    suffix = path.suffix.lower()
    return "engine" if suffix in engine_file.SUFFIXES else "onnx" if suffix == ".onnx" else "checkpoint"


def _open(path: Path, name: str, device: str, precision: str, threads: int | None) -> Backend:
    if device == "cuda" and model_kind(path) != "engine":
        require_gpu()
    opened = {"onnx": _open_onnx, "tensorrt": _open_tensorrt, "torch": _open_torch}[name](
        path, device, precision, threads
    )
    if precision not in ("auto", opened.precision):
        raise InputError(
            f"{path} is {opened.precision}, not {precision}. Export or build it anew, or use its checkpoint."
        )
    return opened


def _open_onnx(path: Path, device: str, precision: str, threads: int | None) -> Backend:
    from ssd_deploy.runtime.backends.onnx_runtime import (
        OnnxBackend,
        int8_saturates,
        optimise_for_this_cpu,
        require_cuda_provider,
    )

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

    key = _cache_key(path, precision)
    if device == "cpu":
        return OnnxBackend(optimise_for_this_cpu(key, portable), device, threads, optimised=True)
    return OnnxBackend(cached(f"{key}.onnx", lambda scratch: scratch.write_bytes(portable())), device, threads)


def _open_tensorrt(path: Path, device: str, precision: str, threads: int | None) -> Backend:
    from ssd_deploy.runtime.backends.tensorrt_engine import TensorRTBackend

    if model_kind(path) == "engine":
        return TensorRTBackend(path)
    precision = "fp16" if precision == "auto" else precision
    engine = cached_engine_path(path, precision)
    with cache_lock(engine):
        if not is_recognised(engine, is_engine_of(engine_file.Sidecar.path_for(engine))):
            engine.unlink(missing_ok=True)
        # A build takes a minute or more, so one that failed is not tried again on every count.
        failure = engine.with_suffix(".failed")
        if not engine.exists() and not failure.exists():
            try:
                build_checked_engine(path, engine, precision)
            except BackendError as error:
                failure.write_text(str(error), "utf-8")
    if not engine.exists():
        raise BackendError(f"{failure.read_text('utf-8')} {engine_file.rebuild_advice(engine, str(path))}")
    return TensorRTBackend(engine)


def _open_torch(path: Path, device: str, precision: str, threads: int | None) -> Backend:
    torch = require("torch", "train")
    from ssd_deploy.model.fused import FusedHead
    from ssd_deploy.model.network import SSD
    from ssd_deploy.runtime.backends.pytorch import TorchBackend

    if threads:
        torch.set_num_threads(threads)
    checkpoint = Checkpoint.load(path)
    return TorchBackend(SSD(FusedHead.from_checkpoint(checkpoint)), device, checkpoint.scorer)


def cached_engine_path(model: Path, precision: str) -> Path:
    """Where `build-engine` leaves an engine by default, and where `auto` looks for it."""
    trt = engine_file.import_tensorrt()
    return (
        cache_dir() / f"{_cache_key(model, precision)}-{short_hash(trt.__name__, trt.__version__, find_gpu())}.engine"
    )


def build_checked_engine(model: Path, engine: Path, precision: str, max_size: tuple[int, int] | None = None) -> None:
    """With a GPU at hand, an engine is kept only if it agrees with ONNX Runtime on the CPU."""
    from ssd_deploy.runtime.backends.engine_builder import build_engine
    from ssd_deploy.runtime.backends.probe import DENSITY_TOLERANCE, probe_error
    from ssd_deploy.runtime.backends.tensorrt_engine import TensorRTBackend

    with atomic(engine) as scratch:
        try:
            sidecar = build_engine(model, scratch, precision, max_size)
            if find_gpu():
                reference = _open_onnx(model, "cpu", "auto" if model_kind(model) == "onnx" else "fp32", None)
                if (error := probe_error(TensorRTBackend(scratch), reference)) > DENSITY_TOLERANCE[precision]:
                    raise BackendError(f"the new engine's density differs from ONNX Runtime's by {error:.2g}.")
        finally:
            engine_file.Sidecar.path_for(scratch).unlink(missing_ok=True)
        sidecar.save(engine)


def _cache_key(model: Path, precision: str) -> str:
    return f"{precision}-{short_hash(sha256(model), graph_sources())}"


def graph_sources() -> str:
    """Changes with any code that writes a graph."""
    sources = sorted(Path(ssd_deploy.export.__file__).parent.rglob("*.py"))
    modules = ssd_deploy.checkpoint, ssd_deploy.config, ssd_deploy.resnet, ssd_deploy.model.fold
    return short_hash(*map(sha256, [*sources, *(Path(module.__file__ or "") for module in modules)]))
