"""One pass of the network, and the two ways to read it: as whole objects, or as a density whose sum is the count."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ssd_deploy.checkpoint import Weights
from ssd_deploy.export import objects
from ssd_deploy.files import short_hash
from ssd_deploy.runtime.backends import graph_sources
from ssd_deploy.runtime.backends.base import Backend, Feed, frozen, make_feed
from ssd_deploy.runtime.backends.onnx_runtime import OnnxGraph, optimise_for_this_cpu
from ssd_deploy.runtime.counting.adoption import adoptable_boxes, leaving_nothing_out
from ssd_deploy.runtime.counting.found import Found


@dataclass(frozen=True, eq=False)
class Encoded:
    """One class's exemplars, as the network and the object stage take them for any image."""

    rows: np.ndarray  # [K, D]
    described: np.ndarray  # [K, EXAMPLE_SIZE]

    def __len__(self) -> int:
        return len(self.rows)


Shot = tuple[np.ndarray, np.ndarray]  # an image, and one box on it
Examples = Sequence[np.ndarray] | Sequence[Encoded]  # for each class, boxes on the image or encoded exemplars


@dataclass
class Reading:
    """Of one pass or of many tiles. It has `found` or `density`, as its reader does."""

    found: Found | None = None
    density: np.ndarray | None = None  # [classes, H, W]
    described: np.ndarray = field(default_factory=lambda: np.zeros((0, objects.EXAMPLE_SIZE), np.float32))
    adopted: Found | None = None  # where adoption was asked for: `found`, or what the second reading made of it


class DensityReader:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def read(self, image: np.ndarray, classes: Examples, adopts: bool = False) -> Reading:
        return Reading(density=self.backend.maps(self._feed(image, classes), ["density"])["density"][0])

    def encode(self, shots: Sequence[Shot]) -> Encoded:
        """One class's exemplars."""
        feeds = (self._feed(image, [box[None]]) for image, box in shots)
        rows = np.concatenate([self.backend.run(feed, ["encoded"])["encoded"][0] for feed in feeds])
        return Encoded(frozen(rows), np.zeros((len(rows), objects.EXAMPLE_SIZE), np.float32))

    def _feed(self, image: np.ndarray, classes: Examples) -> Feed:
        return make_feed(self.backend.config, image, [c.rows if isinstance(c, Encoded) else c for c in classes])


class ObjectReader(DensityReader):
    MAPS = ("density", "centres", "appearance")

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        # It is small, and so runs on the calling thread while the network takes the next photo.
        self.graph = OnnxGraph(_object_graph(backend.scorer), threads=1, optimised=True)

    def read(self, image: np.ndarray, classes: Examples, adopts: bool = False) -> Reading:
        inputs = self._stage_inputs(self._feed(image, classes), classes)
        *columns, described = self.graph.run(inputs, [*objects.TABLE, "described"]).values()
        found = Found(*columns)
        return Reading(found, described=described, adopted=self._adopted(inputs, found) if adopts else None)

    def encode(self, shots: Sequence[Shot]) -> Encoded:
        """Each box is described as all the exemplars see it. Alone, even a box on bare ground would find itself."""
        encoded = super().encode(shots)
        feeds = (self._feed(image, [encoded]) | {"boxes": box.astype(np.float32)[None, None]} for image, box in shots)
        described = [self.graph.run(self._stage_inputs(feed, [encoded]), ["described"])["described"] for feed in feeds]
        return Encoded(encoded.rows, np.concatenate(described))

    def _adopted(self, inputs: Feed, found: Found) -> Found:
        if not (boxes := adoptable_boxes(found, len(inputs["groups"]))):
            return found
        own = self._feed(inputs["image"][0], boxes)
        again = self.graph.run(inputs | {name: own[name] for name in ("boxes", "groups")}, objects.TABLE)
        return leaving_nothing_out(Found(*again.values()))

    def _stage_inputs(self, feed: Feed, classes: Examples) -> Feed:
        """Runs the network."""
        given = [some.described for some in classes if isinstance(some, Encoded)]
        examples = np.concatenate(given) if given else np.zeros((1, objects.EXAMPLE_SIZE), np.float32)
        known = feed | self.backend.maps(feed, self.MAPS) | {"examples": examples}
        return {name: known[name] for name in objects.INPUTS}


def _object_graph(scorer: Weights) -> Path:
    def portable() -> bytes:
        from ssd_deploy.export.objects.graph import build_object_graph

        return build_object_graph(scorer).SerializeToString()

    numbers = json.dumps({name: value.tolist() for name, value in scorer.items()})
    return optimise_for_this_cpu(f"objects-{short_hash(numbers, graph_sources())}", portable)
