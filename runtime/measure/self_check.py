"""`check`: every backend, precision and engine profile against ONNX Runtime on the CPU, with timings."""

import statistics
import timeit
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ssd_deploy.errors import InputError, SSDError
from ssd_deploy.files import log
from ssd_deploy.runtime.backends import RUNNERS, gpu, model_kind, open_backend
from ssd_deploy.runtime.backends.base import Backend
from ssd_deploy.runtime.backends.opening import open_reference
from ssd_deploy.runtime.backends.probe import example_feed, require_parity
from ssd_deploy.runtime.backends.profiles import USUAL_PASS, Bound
from ssd_deploy.runtime.backends.tensorrt_engine import TensorRTBackend
from ssd_deploy.runtime.backends.tensorrt_library import LIBRARIES

MODULES = {"tensorrt": LIBRARIES, "onnx": ("onnxruntime",), "torch": ("torch",)}
Runner = tuple[str, str, str]  # backend, device, precision


@dataclass
class Row:
    backend: str
    shape: str = ""
    error: float | None = None
    median_ms: float | None = None
    fault: str | None = None


def check_backends(model: Path, engine: Path | None, device: str, runs: int) -> dict[str, Any]:
    """A backend that is installed and cannot run has failed. One that is not installed is skipped."""
    if model_kind(model) == "engine" or (engine and model_kind(engine) != "engine"):
        raise InputError(
            "an engine goes with --engine, and the checkpoint or ONNX file that it came from with --model."
        )
    if device == "auto":
        device = "cuda" if engine or gpu.find_gpu() else "cpu"
    if device == "cuda":
        gpu.require_gpu()
    reference = open_reference(model)
    runners = [("tensorrt", device, "auto")] if engine else _runners(model, device, reference.precision)
    skipped = {name for name, _, _ in runners if not any(map(find_spec, MODULES[name]))} if not engine else set()
    rows = [
        row for runner in runners if runner[0] not in skipped for row in _rows(engine or model, runner, reference, runs)
    ]
    return {"rows": list(map(asdict, rows)), "skipped": sorted(skipped), "passed": not any(row.fault for row in rows)}


def _runners(model: Path, device: str, stored_precision: str) -> list[Runner]:
    runners = [(name, place, each) for (name, place), some in RUNNERS.items() if place == device for each in some]
    if model_kind(model) == "checkpoint":
        return runners
    converted = ("tensorrt", "fp16", "fp32")  # an fp32 file also makes an fp16 engine
    return [
        (name, place, precision)
        for name, place, precision in runners
        if name != "torch" and (precision == stored_precision or (name, precision, stored_precision) == converted)
    ]


def _rows(model: Path, runner: Runner, reference: Backend, runs: int) -> Iterator[Row]:
    name = "{} ({}, {})".format(*runner)
    log.info("Checking %s", name)
    try:
        backend = open_backend(model, *runner)
    except SSDError as error:
        yield Row(name, fault=str(error))
        return
    if backend.config != reference.config:
        raise InputError(f"{model} was built from another network. Name that one with --model.")
    # Each profile at its largest, which is also where memory would run out.
    largest = backend.bounds if isinstance(backend, TensorRTBackend) else []
    for shape in (USUAL_PASS, *largest):
        yield _row(backend, reference, shape.within(backend.sizes_for(shape.shots)), runs)


def _row(backend: Backend, reference: Backend, shape: Bound, runs: int) -> Row:
    feed = example_feed(backend.config, shape)
    try:
        error = require_parity(backend, reference, shape)
        backend.run(feed, ["density"])  # to warm up
        seconds = timeit.repeat(lambda: backend.run(feed, ["density"]), repeat=runs, number=1)
    except SSDError as fault:
        return Row(str(backend), str(shape), fault=str(fault))
    return Row(str(backend), str(shape), error, 1000 * statistics.median(seconds))
