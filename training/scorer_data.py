"""What the object stage's scorer is fitted on: the network's candidates in training images, and what each really is."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ssd_deploy.export.objects import EXAMPLE_SIZE, INPUTS, TRAITS
from ssd_deploy.export.objects.graph import build_feature_graph
from ssd_deploy.export.objects.likeness import LEAST_TALLY, TALLY_COLUMNS
from ssd_deploy.runtime.backends.base import Backend, Feed, make_feed
from ssd_deploy.runtime.backends.onnx_runtime import OnnxGraph
from ssd_deploy.runtime.counting.readers import ObjectReader
from ssd_deploy.runtime.counting.scaling import object_size
from ssd_deploy.runtime.measure.metrics import cheapest_pairs
from ssd_deploy.training.batches import Batches
from ssd_deploy.training.pairs import Example
from ssd_deploy.training.scenes.scene import Scene

OUTPUTS = ("features", "peak_boxes", "peak_looks", "described")
READINGS = 2  # of each image
DOUBT = 0.5, 0.8  # the mean and the deviation of what is taken off its logits
MOST_CROPS_IN_A_PHOTO = 50
MATCH_WITHIN, PILE_WITHIN = 0.55, 1.0  # box sides
STRENGTH_WORTH = 0.06  # box sides, for each unit of a peak's logit: of two near peaks, the stronger is the object
FIRST_STEP = 1 << 40  # far from the batches that the network was trained on
LOOKS_COMPARED = 16  # in each image


@dataclass
class Lesson:
    """One image's peaks."""

    features: np.ndarray  # [N, F]
    objects: np.ndarray  # [N]: how many labelled objects each stands for
    differences: np.ndarray  # [pairs, traits]: between the looks of two objects
    differ: np.ndarray  # [pairs]: whether they are of different kinds
    is_composed: bool = False


def gather_lessons(backend: Backend, batches: Batches, images: int) -> list[Lesson]:
    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch) / "features.onnx").write_bytes(build_feature_graph().SerializeToString())
        graph = OnnxGraph(path, threads=1)
    lessons, random = [], np.random.default_rng(0)
    for example in tqdm(_examples(batches, images), "Finding candidates", total=images, disable=None, leave=False):
        if not example.borrows:
            rows, doubts = example.boxes, random.normal(*DOUBT, READINGS)
            described = [np.zeros((1, EXAMPLE_SIZE), np.float32)] * READINGS
        known = make_feed(backend.config, example.scene.pixels, [rows])
        known |= backend.maps(known, [*ObjectReader.MAPS, "encoded"])
        for reading, doubt in enumerate(doubts):
            inputs = known | _less_sure(known, float(doubt)) | {"examples": described[reading]}
            peaks = graph.run({name: inputs[name] for name in INPUTS}, OUTPUTS)
            peaks["features"] = as_in_a_larger_photo(peaks["features"], MOST_CROPS_IN_A_PHOTO ** random.random())
            lesson = label_peaks(peaks, example.scene, object_size(example.boxes))
            lessons.append(replace(lesson, is_composed=example.is_composed))
            described[reading] = peaks["described"]
        rows = known["encoded"][0]  # for the next example, if it borrows
    return lessons


def _less_sure(maps: Feed, doubt: float) -> Feed:
    """On photos unlike its training, the network is less sure of everything, the examples too.

    Lowering its maps by a random amount teaches the scorer to judge a peak by the examples' own.
    """
    centres = maps["centres"].copy()
    centres[:, :, 0] -= doubt
    return {"centres": centres, "density": maps["density"] * math.exp(-doubt / 3)}


def as_in_a_larger_photo(features: np.ndarray, crops: float) -> np.ndarray:
    """As if the photo were this many such crops, so that each peak had that many times the peers.

    From crops alone, the scorer learns that many faint look-alikes are clutter, and drops the whole of a large flock.
    """
    features = features.copy()
    tallies = (np.exp(features[:, TALLY_COLUMNS]) - LEAST_TALLY).clip(0)
    features[:, TALLY_COLUMNS] = np.log(crops * tallies + LEAST_TALLY)
    return features


def _examples(batches: Batches, images: int) -> Iterator[Example]:
    """Photos keep their arrangement, since the scorer learns from them how often a faint peak is an object."""
    batches, size = replace(batches, may_rearrange=False), batches.recipe.batch_size
    for step, start in enumerate(range(0, images, size), FIRST_STEP):
        yield from batches.examples(step)[: images - start]


def label_peaks(peaks: Feed, scene: Scene, usual_size: float) -> Lesson:
    boxes, strengths = peaks["peak_boxes"], peaks["features"][:, 0]
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    true_sides = (scene.extents[:, 2:] - scene.extents[:, :2]).clip(1)
    reach = np.fmax(true_sides, usual_size * np.where(np.isnan(true_sides), 1, 0.5))
    distances = np.linalg.norm((centres[:, None] - scene.points) / reach, axis=2)
    rows, columns = np.nonzero(distances < MATCH_WITHIN)
    costs = distances[rows, columns] - STRENGTH_WORTH * strengths[rows]
    rows, columns = cheapest_pairs(rows, columns, costs, distances.shape)

    objects = np.zeros(len(boxes), int)
    objects[rows] = 1
    if len(rows):
        # An object with no peak of its own hides behind the nearest that has one.
        to_matched = np.delete(distances[rows], columns, axis=1)
        np.add.at(objects, rows[to_matched.argmin(0)[to_matched.min(0) < PILE_WITHIN]], 1)
    compared = _compared_looks(peaks["peak_looks"], centres, sides, strengths, scene)
    return Lesson(peaks["features"], objects, *compared)


def _compared_looks(
    looks: np.ndarray, centres: np.ndarray, sides: np.ndarray, strengths: np.ndarray, scene: Scene
) -> tuple[np.ndarray, np.ndarray]:
    distances = np.linalg.norm((centres[:, None] - scene.things) / sides[:, None], axis=2)
    rows, columns = np.nonzero((distances < MATCH_WITHIN / 2) & (strengths > -2)[:, None])
    some = np.random.default_rng(0).permutation(len(rows))[:LOOKS_COMPARED]
    looks, kinds = looks[rows[some]], scene.kinds[columns[some]]
    one, other = np.triu_indices(len(looks), 1)
    differences = [np.linalg.norm((looks[one] - looks[other])[:, trait], axis=1) for trait in TRAITS.values()]
    return np.column_stack(differences), kinds[one] != kinds[other]
