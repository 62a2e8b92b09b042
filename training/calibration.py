"""INT8 calibration: the range of each quantized tensor, measured on photos."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from tqdm import tqdm

from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.datasets import Sample
from ssd_deploy.errors import SSDError
from ssd_deploy.export.graph import build_graph, trace
from ssd_deploy.export.graph_backbone import is_backbone
from ssd_deploy.files import log
from ssd_deploy.images import load_image
from ssd_deploy.runtime.backends.base import make_feed
from ssd_deploy.runtime.backends.onnx_runtime import CPU, OnnxBackend, session_options
from ssd_deploy.runtime.counting.counter import Counter
from ssd_deploy.runtime.counting.scaling import choose_view
from ssd_deploy.runtime.counting.tiling import window_around
from ssd_deploy.runtime.measure.evaluation import evaluate
from ssd_deploy.runtime.measure.metrics import count_errors

PHOTOS = 48
WINDOW_SIDE = 640
MOST_MEAN_CHANGE = 0.02


def spread_over(sets: Sequence[Sequence[Sample]]) -> list[Sample]:
    """About `PHOTOS` samples, evenly from each data set."""
    each = max(1, round(PHOTOS / len(sets)))
    return [samples[i] for samples in sets for i in np.unique(np.linspace(0, len(samples) - 1, each).astype(int))]


def calibrate_and_check(checkpoint: Checkpoint, samples: Sequence[Sample], out: Path) -> None:
    """A calibrated checkpoint runs in INT8 by default, so it is written only if INT8 keeps its counts."""
    checkpoint = calibrated(checkpoint, samples)
    counts = []
    with tempfile.TemporaryDirectory() as scratch:
        for precision in ("fp32", "int8"):
            onnx.save(build_graph(checkpoint, precision), graph := Path(scratch) / f"{precision}.onnx")
            predictions = evaluate(Counter(backend=OnnxBackend(graph)), samples).predictions
            counts.append([prediction.count for prediction in predictions])
    change = count_errors(counts[1], counts[0])["nae"]
    if change > MOST_MEAN_CHANGE:
        raise SSDError(
            f"INT8 moves this model's counts by {change:.1%} on average; the limit is {MOST_MEAN_CHANGE:.0%}."
        )
    log.info("INT8 moves the counts of %d photos by %.2f%% on average", len(samples), 100 * change)
    checkpoint.save(out)


def calibrated(checkpoint: Checkpoint, samples: Sequence[Sample]) -> Checkpoint:
    model, tensors = trace(checkpoint, {})
    outputs = []
    for name, tensor in tensors.items():
        for reduction in ("ReduceMin", "ReduceMax"):
            outputs.append(f"{name}/{reduction}")
            model.graph.node.append(onnx.helper.make_node(reduction, [tensor], outputs[-1:], keepdims=0))
            model.graph.output.append(onnx.helper.make_tensor_value_info(outputs[-1], onnx.TensorProto.FLOAT, []))
    session = ort.InferenceSession(model.SerializeToString(), session_options(), [CPU])

    measured = []
    for sample in tqdm(samples, "Calibrating", disable=None, leave=False):
        view = choose_view(checkpoint.config, (0, 0, sample.size[0], sample.size[1]), sample.exemplars(3))
        image, boxes = view.render(load_image(sample.image)), view.to_canvas(sample.exemplars(3))
        left, top, right, bottom = window_around(boxes[0, :2], (WINDOW_SIDE, WINDOW_SIDE), view.canvas)
        boxes = boxes - (left, top, left, top)
        boxes = boxes[: 1 + np.argmin([*((boxes[1:] >= 0) & (boxes[1:] <= WINDOW_SIDE)).all(1), False])]
        measured.append(session.run(outputs, make_feed(checkpoint.config, image[top:bottom, left:right], [boxes])))
    spans = dict(zip(tensors, np.reshape(measured, (len(samples), -1, 2)).swapaxes(0, 1), strict=True))

    # The backbone loses less to a clipped outlier than to coarse steps. In the head, the outliers are the objects.
    ranges = {
        name: span.mean(0) if is_backbone(name) else (span[:, 0].min(), span[:, 1].max())
        for name, span in spans.items()
    }
    return replace(checkpoint, int8_ranges={name: (float(low), float(high)) for name, (low, high) in ranges.items()})
