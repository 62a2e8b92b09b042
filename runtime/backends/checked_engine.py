"""Building an engine, and keeping it only if each of its profiles agrees with ONNX Runtime on the CPU."""

from pathlib import Path

from ssd_deploy.files import atomic
from ssd_deploy.runtime.backends import gpu
from ssd_deploy.runtime.backends.engine_builder import build_engine
from ssd_deploy.runtime.backends.engine_file import Sidecar
from ssd_deploy.runtime.backends.opening import open_reference
from ssd_deploy.runtime.backends.probe import require_parity
from ssd_deploy.runtime.backends.profiles import least_shapes
from ssd_deploy.runtime.backends.tensorrt_engine import TensorRTBackend


def build_checked_engine(
    model: Path, engine: Path, precision: str, max_size: tuple[int, int] | None = None, memory: int | None = None
) -> None:
    """With no GPU at hand, it is kept unchecked."""
    with atomic(engine) as scratch:
        try:
            sidecar = build_engine(model, scratch, precision, max_size, memory)
            if gpu.find_gpu():
                built, reference = TensorRTBackend(scratch), open_reference(model)
                for shape in least_shapes(built.bounds):
                    require_parity(built, reference, shape)
        finally:
            Sidecar.path_for(scratch).unlink(missing_ok=True)
        sidecar.save(engine)
