"""INT8 calibration: the range of each quantized tensor, measured on photos."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from tqdm import tqdm

from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.config import Config
from ssd_deploy.datasets import Sample
from ssd_deploy.errors import SSDError
from ssd_deploy.export.graph import build_graph, trace
from ssd_deploy.export.graph_backbone import is_backbone
from ssd_deploy.files import log
from ssd_deploy.images import load_image
from ssd_deploy.runtime.backends.base import Feed, make_feed
from ssd_deploy.runtime.backends.onnx_runtime import CPU, OnnxBackend, session_options
from ssd_deploy.runtime.counting.counter import Counter
from ssd_deploy.runtime.counting.scaling import choose_view
from ssd_deploy.runtime.counting.tiling import cut, window_around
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
    """A calibrated checkpoint runs in INT8 by default, so it is written only if INT8 keeps its counts.

    They are sums of the density: whole counts of a few objects move in steps too coarse to judge by.
    """
    checkpoint = calibrated(checkpoint, samples)
    counts = []
    with tempfile.TemporaryDirectory() as scratch:
        for precision in ("fp32", "int8"):
            onnx.save(build_graph(checkpoint, precision), graph := Path(scratch) / f"{precision}.onnx")
            predictions = evaluate(Counter(backend=OnnxBackend(graph), raw=True), samples).predictions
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
    outputs = _add_extremes(model, tensors.values())
    session = ort.InferenceSession(model.SerializeToString(), session_options(), [CPU])
    feeds = (_window_feed(checkpoint.config, sample) for sample in samples)
    measured = [
        session.run(outputs, feed) for feed in tqdm(feeds, "Calibrating", len(samples), disable=None, leave=False)
    ]
    by_tensor = np.reshape(measured, (len(samples), len(tensors), 2)).swapaxes(0, 1)
    return replace(
        checkpoint, int8_ranges={name: _range(name, *spans.T) for name, spans in zip(tensors, by_tensor, strict=True)}
    )


def _add_extremes(model: onnx.ModelProto, tensors: Iterable[str]) -> list[str]:
    """Make the lowest and the highest value of each tensor outputs of the model, and return their names."""
    outputs: list[str] = []
    for tensor, reduction in product(tensors, ("ReduceMin", "ReduceMax")):
        outputs.append(name := f"extreme_{len(outputs)}")
        model.graph.node.append(onnx.helper.make_node(reduction, [tensor], [name], keepdims=0))
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, []))
    return outputs


def _window_feed(config: Config, sample: Sample) -> Feed:
    """The photo as a count sees it, cut to a window around the first exemplar, with the others that lie in it."""
    view = choose_view(config, sample.size, sample.exemplars(3))
    boxes = view.to_canvas(sample.exemplars(3))
    window = window_around(boxes[0, :2], (WINDOW_SIDE, WINDOW_SIDE), view.canvas)
    first, *others = boxes - np.tile(window[:2], 2)
    inside = [box for box in others if box.min() >= 0 and box.max() <= WINDOW_SIDE]
    return make_feed(config, cut(view.render(load_image(sample.image)), window), [np.array([first, *inside])])


def _range(name: str, lows: np.ndarray, highs: np.ndarray) -> tuple[float, float]:
    """From a tensor's extremes in each photo."""
    if is_backbone(name):
        return float(lows.mean()), float(highs.mean())  # it loses less to a clipped outlier than to coarse steps
    return float(lows.min()), float(highs.max())  # in the head, the outliers are the objects
