"""One pass of the network, and the two ways to read it: as whole objects, or as a density whose sum is the count."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ssd_deploy.checkpoint import Weights
from ssd_deploy.export import objects
from ssd_deploy.files import cached, short_hash
from ssd_deploy.runtime.backends import graph_sources
from ssd_deploy.runtime.backends.base import Backend, Feed, frozen, make_feed
from ssd_deploy.runtime.backends.onnx_runtime import OnnxGraph
from ssd_deploy.runtime.counting.found import Found


@dataclass(frozen=True, eq=False)
class Encoded:
    """One class's exemplars, as the network and the object stage take them for any image."""

    rows: np.ndarray  # [K, D]
    described: np.ndarray  # [K, EXAMPLE_SIZE]

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def joined(cls, parts: Sequence["Encoded"]) -> "Encoded":
        return cls(frozen(np.concatenate([p.rows for p in parts])), np.concatenate([p.described for p in parts]))


Examples = Sequence[np.ndarray] | Sequence[Encoded]  # for each class, boxes on the image or encoded exemplars


@dataclass
class Reading:
    """Of one pass or of many tiles. It has `found` or `density`, as its reader does."""

    found: Found | None = None
    density: np.ndarray | None = None  # [classes, H, W]
    described: np.ndarray = field(default_factory=lambda: np.zeros((0, objects.EXAMPLE_SIZE), np.float32))


class DensityReader:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def read(self, image: np.ndarray, classes: Examples) -> Reading:
        return Reading(density=self.backend.maps(self._feed(image, classes), ["density"])["density"][0])

    def encode(self, image: np.ndarray, box: np.ndarray) -> Encoded:
        rows = self.backend.run(self._feed(image, [box[None]]), ["encoded"])["encoded"][0]
        return Encoded(rows, np.zeros((1, objects.EXAMPLE_SIZE), np.float32))

    def _feed(self, image: np.ndarray, classes: Examples) -> Feed:
        return make_feed(self.backend.config, image, [c.rows if isinstance(c, Encoded) else c for c in classes])


class ObjectReader(DensityReader):
    MAPS = ("density", "centres", "appearance")

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        # It is small, and so runs on the calling thread while the network takes the next photo.
        self.graph = OnnxGraph(_object_graph(backend.scorer), threads=1)

    def read(self, image: np.ndarray, classes: Examples) -> Reading:
        *columns, described = self.run(image, classes, [*objects.TABLE, "described"]).values()
        return Reading(found=Found(*columns), described=described)

    def encode(self, image: np.ndarray, box: np.ndarray) -> Encoded:
        outputs = self.run(image, [box[None]], ["encoded", "described"])
        return Encoded(outputs["encoded"][0], outputs["described"])

    def run(self, image: np.ndarray, classes: Examples, outputs: Sequence[str]) -> Feed:
        """The network and then the object graph. Of the network's own outputs, only `encoded` can be asked for."""
        known = self._feed(image, classes)
        known |= self.backend.maps(known, [*self.MAPS, *{"encoded"}.intersection(outputs)])
        given = [some.described for some in classes if isinstance(some, Encoded)]
        known["examples"] = np.concatenate(given) if given else np.zeros((1, objects.EXAMPLE_SIZE), np.float32)
        known |= self.graph.run({name: known[name] for name in objects.INPUTS}, [n for n in outputs if n not in known])
        return {name: known[name] for name in outputs}


def _object_graph(scorer: Weights) -> Path:
    def make(scratch: Path) -> None:
        from ssd_deploy.export.objects.graph import build_object_graph

        scratch.write_bytes(build_object_graph(scorer).SerializeToString())

    numbers = json.dumps({name: value.tolist() for name, value in scorer.items()})
    return cached(f"objects-{short_hash(numbers, graph_sources())}.onnx", make)
