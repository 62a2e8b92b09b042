"""`export`: write the ONNX file, but only once it agrees with the plain PyTorch network."""

from pathlib import Path

import numpy as np
import onnx

from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.errors import SSDError, require
from ssd_deploy.export.graph import build_graph
from ssd_deploy.files import atomic, log
from ssd_deploy.runtime.backends.onnx_runtime import OnnxBackend
from ssd_deploy.runtime.backends.probe import DENSITY_TOLERANCE, probe_error


def export_onnx(checkpoint: Checkpoint, path: Path, precision: str = "fp32") -> float:
    """Returns the largest relative density error that the check found."""
    require("torch", "train")
    from ssd_deploy.model.network import SSD, Head
    from ssd_deploy.runtime.backends.pytorch import TorchBackend

    reference = TorchBackend(SSD(Head.from_checkpoint(checkpoint)))
    model = build_graph(checkpoint, precision)
    with atomic(path) as scratch:
        onnx.save(model, scratch, format="protobuf")
        onnx.checker.check_model(scratch)
        error = probe_error(OnnxBackend(scratch), reference)
        if np.isnan(error):
            raise SSDError("this checkpoint's output is flat, so its export cannot be checked. Train it further.")
        if error > DENSITY_TOLERANCE[precision]:
            raise SSDError(
                f"the {precision} export differs from PyTorch by {error:.2g} of the density; "
                f"the tolerance is {DENSITY_TOLERANCE[precision]:g}. Nothing was written."
            )
    log.info("Checked against PyTorch at three shapes: the density differs by at most %.1e", error)
    return error
