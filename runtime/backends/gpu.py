"""Whether there is an NVIDIA GPU, asked of the driver alone, so that a machine without one imports nothing for it."""

import ctypes
import sys
from dataclasses import dataclass
from functools import cache

from ssd_deploy.errors import BackendError

COMPUTE_CAPABILITY_ATTRIBUTES = (75, 76)  # CUdevice_attribute: major, minor


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str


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
    return Gpu(name.value.decode(), ".".join(str(number.value) for number in numbers))


def require_gpu() -> Gpu:
    if gpu := find_gpu():
        return gpu
    raise BackendError("no NVIDIA GPU with a working driver was found, so CUDA cannot run here.")
