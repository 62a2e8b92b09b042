"""`export`: write the ONNX files, but only once the network agrees with the plain PyTorch network."""

import json
from pathlib import Path

import numpy as np
import onnx

from ssd_deploy.checkpoint import METADATA_KEY, Checkpoint
from ssd_deploy.errors import SSDError, require
from ssd_deploy.export import ONNX_FORMAT_VERSION
from ssd_deploy.export.graph import build_graph
from ssd_deploy.export.objects.graph import build_object_graph
from ssd_deploy.files import atomic, log, write_atomically
from ssd_deploy.runtime.backends.onnx_runtime import OnnxBackend
from ssd_deploy.runtime.backends.probe import DENSITY_TOLERANCE, probe_error


def object_graph_path(network: Path) -> Path:
    return network.with_suffix(".objects.onnx")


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
            raise SSDError(
                "this checkpoint's output is flat or NaN, so its export cannot be checked. Train it further."
            )
        if error > DENSITY_TOLERANCE[precision]:
            raise SSDError(
                f"the {precision} export differs from PyTorch by {error:.2g} of the density; "
                f"the tolerance is {DENSITY_TOLERANCE[precision]:g}. Nothing was written."
            )
    if checkpoint.scorer:
        stage = build_object_graph(checkpoint.scorer)
        onnx.helper.set_model_props(
            stage, {METADATA_KEY: json.dumps({"format": ONNX_FORMAT_VERSION, "stage": "objects"})}
        )
        write_atomically(object_graph_path(path), stage.SerializeToString())
    log.info("Checked against PyTorch at three shapes: its maps differ by at most %.1e", error)
    return error
