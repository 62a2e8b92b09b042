"""`doctor`: try every backend on the example photo."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from ssd_deploy.errors import SSDError, install_command
from ssd_deploy.files import EXAMPLE_BOXES, EXAMPLE_COUNT, EXAMPLE_IMAGE
from ssd_deploy.runtime.backends import RUNNERS
from ssd_deploy.runtime.backends import gpu as driver
from ssd_deploy.runtime.backends.cuda_provider import clashing_builds
from ssd_deploy.runtime.backends.onnx_runtime import cpu_features, usable_cores
from ssd_deploy.runtime.counting.counter import Counter
from ssd_deploy.version import __version__

PACKAGES = (
    *("onnxruntime-gpu", "onnxruntime", "tensorrt", "tensorrt-cu12", "tensorrt-rtx", "tensorrt-rtx-cu12"),
    *("cuda-bindings", "torch", "numpy"),
)
EXTRAS = {
    ("tensorrt", "cuda"): "tensorrt",
    ("onnx", "cuda"): "cuda",
    ("torch", "cuda"): "train",
    ("torch", "cpu"): "train",
}


@dataclass
class Finding:
    backend: str
    device: str
    works: bool
    detail: str
    install: str | None = None


def environment() -> dict[str, object]:
    versions = {"ssd-deploy": __version__, "python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    gpu = driver.find_gpu()
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": f"{_cpu_name()}, {usable_cores()} cores, {' '.join(cpu_features()[-2:])}",
        "gpu": gpu and f"{gpu.name} (compute capability {gpu.capability}, CUDA {gpu.cuda[0]}.{gpu.cuda[1]})",
        "versions": versions,
    }


def warnings() -> list[str]:
    """Faults of the installation that a working backend would hide."""
    return [warning for warning in (driver.driver_advice(), clashing_builds()) if warning]


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.processor())


def examine() -> list[Finding]:
    findings = []
    for backend, device in RUNNERS:
        try:
            result = Counter(backend=backend, device=device).count(EXAMPLE_IMAGE, EXAMPLE_BOXES)
            detail = f"counts {result.count} of the example's {EXAMPLE_COUNT} coins in {result.precision}"
            findings.append(Finding(backend, device, abs(result.count - EXAMPLE_COUNT) <= 1.5, detail))
        except SSDError as error:
            extra = EXTRAS.get((backend, device))
            if extra in ("cuda", "tensorrt"):
                extra = driver.extra_for_this_driver(extra)
            install = install_command(extra) if extra and "pip install" not in str(error) else None
            findings.append(Finding(backend, device, False, str(error), install))
    return findings
