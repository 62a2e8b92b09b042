"""Whether there is an NVIDIA GPU, asked of the driver alone, so that a machine without one imports nothing for it."""

import ctypes
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ssd_deploy.errors import BackendError, install_command

COMPUTE_CAPABILITY_ATTRIBUTES = (75, 76)  # CUdevice_attribute: major, minor
JETSON_RELEASE = Path("/etc/nv_tegra_release")


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str
    cuda: tuple[int, int] = (13, 0)  # the newest CUDA that the driver runs

    @property
    def runs_cuda_13(self) -> bool:
        """CUDA 13 wants driver 580, and drops the cards before Turing."""
        return self.cuda[0] >= 13 and float(self.capability) >= 7.5


@cache
def find_gpu() -> Gpu | None:
    """The first visible GPU; CUDA_VISIBLE_DEVICES chooses it."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    device, name, numbers = ctypes.c_int(), ctypes.create_string_buffer(256), (ctypes.c_int(), ctypes.c_int())
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0) or driver.cuDeviceGetName(name, 256, device):
        return None
    for number, attribute in zip(numbers, COMPUTE_CAPABILITY_ATTRIBUTES, strict=True):
        driver.cuDeviceGetAttribute(ctypes.byref(number), attribute, device)
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    cuda = version.value // 1000, version.value % 1000 // 10
    return Gpu(name.value.decode(), ".".join(str(number.value) for number in numbers), cuda)


def require_gpu() -> Gpu:
    if gpu := find_gpu():
        return gpu
    raise BackendError("no NVIDIA GPU with a working driver was found, so CUDA cannot run here.")


def extra_for_this_driver(extra: str) -> str:
    """The extra that does here what `cuda`, `tensorrt` or `tensorrt-rtx` does with CUDA 13."""
    if JETSON_RELEASE.exists():
        return "jetson"
    gpu = find_gpu()
    return extra if gpu is None or gpu.runs_cuda_13 else f"{extra}-cu12"


def driver_advice() -> str:
    """Empty unless this GPU or its driver is too old for the default extras."""
    gpu = find_gpu()
    if gpu is None or gpu.runs_cuda_13:
        return ""
    need = (
        "The cuda, tensorrt and tensorrt-rtx extras need CUDA 13: driver 580 or later, and compute capability 7.5. "
        f"This driver runs CUDA {gpu.cuda[0]}.{gpu.cuda[1]}, and the card has {gpu.capability}."
    )
    if JETSON_RELEASE.exists():
        return f"{need} Update to JetPack 7."
    if gpu.cuda[0] < 12:
        return f"{need} Update the driver."
    return f"{need} For CUDA 12, use a new environment and {install_command('cuda-cu12,tensorrt-cu12')}."
