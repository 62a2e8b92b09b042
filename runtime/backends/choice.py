"""Choosing a backend. One that was asked for and cannot run is an error, never a fallback."""

from ssd_deploy.checkpoint import model_path
from ssd_deploy.errors import BackendError, InputError
from ssd_deploy.files import PathLike, log
from ssd_deploy.runtime.backends import gpu
from ssd_deploy.runtime.backends.base import Backend
from ssd_deploy.runtime.backends.opening import model_kind, open_runner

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
        if gpu.find_gpu():
            try:
                return open_runner(path, name, place, precision, threads)
            except (BackendError, InputError) as error:
                log.info("Not using %s on %s: %s", name, place, error)
    return open_runner(path, *candidates[-1], precision, threads)
