"""One row of the benchmark, measured in a process of its own so that its memory and start-up are its own."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.config import PRESETS
from ssd_deploy.errors import require
from ssd_deploy.images import load_image
from ssd_deploy.runtime.backends.base import make_feed
from ssd_deploy.runtime.batch.prefetch import map_ahead
from ssd_deploy.runtime.counting.counter import Counter

Photo = tuple[Path, np.ndarray]  # a file and its boxes
SLOW_SECONDS = 4  # a pass that takes longer is timed once: warming up changes it by little
LEAST_RUNS = 5


@dataclass(frozen=True)
class Subject:
    name: str
    model: Path
    backend: str
    device: str
    precision: str
    plain: bool = False  # the unfused PyTorch network

    def open(self) -> Counter:
        if not self.plain:
            return Counter(self.model, self.backend, self.device, self.precision)
        from ssd_deploy.model.network import SSD, Head
        from ssd_deploy.runtime.backends.pytorch import TorchBackend

        checkpoint = Checkpoint.load(self.model)
        return Counter(backend=TorchBackend(SSD(Head.from_checkpoint(checkpoint)), self.device, checkpoint.scorer))


def write_untrained_paper_model(path: Path) -> None:
    """Speed does not depend on the weights. They are all made non-zero, so that parity tests every part."""
    torch = require("torch", "train")
    from ssd_deploy.model.network import Head

    torch.manual_seed(0)
    head = Head(PRESETS["paper"])
    for parameter in head.parameters():
        if not parameter.any():
            torch.nn.init.normal_(parameter, std=0.02)
    head.to_checkpoint().save(path)


def prepare(subject: Subject) -> str:
    """Fill the caches, and return the precision that it runs in."""
    return subject.open().backend.precision


def measure(
    subject: Subject, sized: Sequence[Photo], stream: Sequence[Photo], seconds: float, launched: float
) -> dict[str, Any]:
    counter = subject.open()
    counter.count(*sized[0]).to_dict()
    row: dict[str, Any] = {"first_result_ms": 1000 * (time.time() - launched), "sizes": {}}
    for path, boxes in sized:
        pixels = load_image(path)
        times: dict[str, dict[str, float]] = {"network": {}}
        row["sizes"]["{}x{}".format(*pixels.shape)] = times
        if counter.backend.accepts(make_feed(counter.config, pixels, [boxes])):  # a small card's engine needs tiles
            times["network"] = _latency(partial(counter.backend.density, pixels, [boxes]), seconds)
        times["file_to_count"] = _latency(partial(counter.count, path, boxes), seconds)
        row.setdefault("peak_memory_mb", _peak_memory() / 2**20)

    counts, latencies = [], []
    for photo in stream:
        started = time.perf_counter()
        counts.append(counter.count(*photo).count)
        latencies.append(time.perf_counter() - started)
    started = time.perf_counter()
    for _ in map_ahead(lambda photo: counter.count(*photo).to_dict(), stream, counter.backend.useful_threads):
        pass
    row["stream"] = _summary(latencies) | {"images_per_second": len(stream) / (time.perf_counter() - started)}
    raw = Counter(backend=counter.backend, raw=True)
    densities = [kind.density.cells for photo in stream for kind in raw.count(*photo).kinds.values() if kind.density]
    return row | {"counts": counts, "densities": densities}


def _latency(work: Callable[[], object], seconds: float) -> dict[str, float]:
    def timed() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    if (warm_up := timed()) > SLOW_SECONDS:
        return _summary([warm_up])
    times = [timed() for _ in range(LEAST_RUNS)]
    while sum(times) < seconds:
        times.append(timed())
    return _summary(times)


def _summary(times: Sequence[float]) -> dict[str, float]:
    median, p95 = 1000 * np.quantile(times, [0.5, 0.95])
    summary = {"median_ms": float(median), "runs": len(times)}
    return summary | {"p95_ms": float(p95)} if len(times) >= LEAST_RUNS else summary


def _peak_memory() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # where ru_maxrss starts at the parent's
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
