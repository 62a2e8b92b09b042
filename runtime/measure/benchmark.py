"""`benchmark`: is each backend still right, and how fast is it?"""

import multiprocessing
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.datasets import Sample
from ssd_deploy.errors import BackendError, InputError, SSDError
from ssd_deploy.files import EXAMPLE_BOXES, EXAMPLE_COUNT, EXAMPLE_IMAGE, log
from ssd_deploy.images import load_image
from ssd_deploy.runtime.backends import RUNNERS, model_kind
from ssd_deploy.runtime.backends.gpu import find_gpu, require_gpu
from ssd_deploy.runtime.measure import parity, timing
from ssd_deploy.runtime.measure.doctor import environment
from ssd_deploy.runtime.measure.timing import Photo, Subject

SIZES = ((384, 576), (768, 1152), (1152, 1728))
PAPER_PHOTOS = 3  # the paper rows take seconds a photo on a CPU


def benchmark(
    model: Path,
    reference: Path,
    samples: Sequence[Sample] = (),
    sizes: Sequence[tuple[int, int]] = SIZES,
    seconds: float = 3,
    baseline: bool = True,
    device: str = "auto",
) -> dict[str, Any]:
    """`reference` is the checkpoint that `model` came from, or `model` itself. The device "auto" is each there is."""
    if device == "cuda":
        require_gpu()
    if device == "cpu" and model_kind(model) == "engine":
        raise InputError(f"{model} is an engine, which runs only on a GPU. Leave out --device cpu.")
    devices = [device] if device != "auto" else ["cuda", "cpu"] if find_gpu() else ["cpu"]
    stream = [(sample.image, sample.exemplars(3)) for sample in samples] or [
        (EXAMPLE_IMAGE, np.array(EXAMPLE_BOXES, float))
    ]
    labels = [len(sample.points) for sample in samples] or [EXAMPLE_COUNT]
    has_torch = find_spec("torch") is not None
    skipped: list[str] = []
    with tempfile.TemporaryDirectory() as scratch:
        sized = [_photo_of_size(Path(scratch), *size) for size in sizes]
        rows = []
        if baseline and has_torch:
            paper = Path(scratch) / "paper.safetensors"
            _in_new_process(timing.write_untrained_paper_model, paper)
            plain = Subject("baseline: paper, plain", paper, "torch", devices[0], "fp32", plain=True)
            fused = [subject for subject in _subjects("paper, fused", paper, devices) if subject.precision != "int8"]
            rows += _family([plain, *fused], sized, stream[:PAPER_PHOTOS], None, seconds, skipped)
        elif baseline:
            skipped.append("the baseline and the paper rows need PyTorch, and parity is against ONNX Runtime fp32")
        name = f"{Checkpoint.load(reference, weights=False).config.preset}, fused"
        first = Subject(name, reference, *(("torch", devices[0]) if has_torch else ("onnx", "cpu")), "fp32")
        subjects = _subjects(name if model == reference else model.name, model, devices)
        others = [subject for subject in subjects if subject != first]
        rows += _family([first, *others], sized, stream, labels, seconds, skipped)

    for row in rows if baseline and has_torch else ():
        for size, times in row["sizes"].items():
            if times["network"]:
                times["speedup"] = rows[0]["sizes"][size]["network"]["median_ms"] / times["network"]["median_ms"]
    passed = all(row["parity"]["passed"] for row in rows)
    return {"environment": environment(), "photos": len(stream), "rows": rows, "skipped": skipped, "passed": passed}


def _subjects(name: str, model: Path, devices: Sequence[str]) -> list[Subject]:
    if model_kind(model) == "engine":
        return [Subject(name, model, "tensorrt", "cuda", "auto")]
    return [
        Subject(name, model, backend, device, precision)
        for (backend, device), precisions in reversed(RUNNERS.items())
        for precision in (precisions[::-1] if model_kind(model) == "checkpoint" else ["auto"])
        # A CPU only emulates fp16.
        if backend != "torch" and device in devices and (device, precision) != ("cpu", "fp16")
    ]


def _family(
    subjects: Sequence[Subject],
    sized: Sequence[Photo],
    stream: Sequence[Photo],
    labels: Sequence[int] | None,
    seconds: float,
    skipped: list[str],
) -> list[dict[str, Any]]:
    """Rows that share weights. The first is the reference for the others."""
    rows: list[dict[str, Any]] = []
    for subject in subjects:
        title = f"{subject.name}: {subject.backend} on {subject.device} ({subject.precision})"
        log.info("Measuring %s", title)
        try:
            precision = _in_new_process(timing.prepare, subject)
        except SSDError as error:
            if not rows or (subject == subjects[-1] and len(rows) == 1):
                raise  # there would be nothing to compare
            skipped.append(f"{title}: {error}")
            continue
        row = _in_new_process(timing.measure, subject, sized, stream, seconds, time.time())
        outcome = parity.Outcome(row.pop("counts"), row.pop("densities"))
        if not rows:
            expected = outcome
        row["parity"] = parity.compare(outcome, expected, labels, precision)
        rows.append(
            {"model": subject.name, "backend": subject.backend, "device": subject.device, "precision": precision, **row}
        )
    return rows


def _photo_of_size(folder: Path, height: int, width: int) -> Photo:
    """The example photo, repeated to fill a JPEG, with boxes of a size that no scaling rule resamples."""
    example = load_image(EXAMPLE_IMAGE)
    filled = np.pad(example, ((0, height), (0, width), (0, 0)), mode="wrap")[:height, :width]
    Image.fromarray(filled).save(path := folder / f"{height}x{width}.jpg", quality=90)
    centres = np.reshape(EXAMPLE_BOXES, (-1, 2, 2)).mean(1)
    return path, np.hstack([centres - 23, centres + 23])


def _in_new_process[T](function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except BrokenProcessPool as error:
            raise BackendError("a measurement was killed, perhaps for want of memory. Try a smaller --size.") from error
