"""Whether ONNX Runtime can really use CUDA here."""

import io
from contextlib import redirect_stdout
from importlib import metadata

import numpy as np
import onnxruntime as ort

from ssd_deploy.errors import BackendError, install_command
from ssd_deploy.runtime.backends.gpu import driver_advice, extra_for_this_driver
from ssd_deploy.runtime.backends.onnx_runtime import CUDA, FATAL_ONLY, one_node_session


def require_cuda_provider() -> None:
    """Tried on one convolution: cuDNN loads only when the first runs, and the real graph is slow to prepare."""
    advice = driver_advice() or f"Install its libraries: {install_command(extra_for_this_driver('cuda'))}"
    if CUDA not in ort.get_available_providers():
        raise BackendError(f"this build of ONNX Runtime has no CUDA provider. {clashing_builds() or advice}")
    ort.set_default_logger_severity(FATAL_ONLY)
    with redirect_stdout(io.StringIO()):  # it prints what it misses, where our results go
        ort.preload_dlls()
    x, weights = np.ones((1, 8, 16, 16), np.float32), np.ones((8, 8, 3, 3), np.float32)
    try:
        session = one_node_session("Conv", x, weights, "cuda")
        session.run(None, {"x": x})
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise BackendError(f"ONNX Runtime could not run a convolution on CUDA ({error}). {advice}") from error
    # It lists CUDA even when that cannot load, and then runs on the CPU without a word.
    if CUDA not in session.get_providers():
        raise BackendError(f"ONNX Runtime could not start CUDA. {advice}")


def clashing_builds() -> str:
    """Empty unless both builds are installed. They share one folder, so the later replaces the earlier's files."""
    try:
        metadata.version("onnxruntime")
        version = metadata.version("onnxruntime-gpu")
    except metadata.PackageNotFoundError:
        return ""
    return (
        "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other. Keep the one that runs on both "
        f"devices: pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu=={version}"
    )
