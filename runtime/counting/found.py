"""The table of what was found in a photo: the objects, and the fainter candidates that a correction may call on."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from ssd_deploy.export.objects import SAME_AT

SAME_PLACE = 0.4  # object sizes between two centres
NEIGHBOURS = 8


@dataclass(frozen=True)
class Found:
    boxes: np.ndarray  # [N, 4]
    classes: np.ndarray  # [N], numbered as the count's classes are
    chances: np.ndarray  # [N]: that it is a real object
    shares: np.ndarray  # [N]: that, if real, it is of this class and not of another
    counted: np.ndarray  # [N] bool
    left_out: np.ndarray  # [N] bool: of another kind than the examples
    looks: np.ndarray  # [N, D]: the distance between two rows is their unlikeness
    unlikeness: np.ndarray  # [N]: to the nearest example of its class

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: np.ndarray | slice) -> "Found":
        return Found(*(getattr(self, column.name)[rows] for column in fields(self)))

    @property
    def points(self) -> np.ndarray:
        return (self.boxes[:, :2] + self.boxes[:, 2:]) / 2

    @property
    def sizes(self) -> np.ndarray:
        return np.sqrt((self.boxes[:, 2:] - self.boxes[:, :2]).prod(1))

    @property
    def scores(self) -> np.ndarray:
        return self.chances * self.shares

    @property
    def resemblance(self) -> np.ndarray:
        """0..1: that it is real and like the examples. It is lenient, since light differs from photo to photo."""
        return self.chances / (1 + np.exp((self.unlikeness - 1.5 * SAME_AT) / 2))

    @property
    def is_object(self) -> np.ndarray:
        """Whether counted or of another kind."""
        return self.counted | (self.left_out & (self.chances > 0.5))

    def moved(self, boxes: np.ndarray) -> "Found":
        return replace(self, boxes=boxes)


def joined(parts: Sequence[Found]) -> Found:
    return Found(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(Found)))


def merged(parts: Sequence[Found]) -> Found:
    """From several tiles or passes. Of two finds of one object, the one more like its own examples stays."""
    everything = joined(parts)
    if len(parts) == 1 or len(everything) < 2:
        return everything
    sources = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    is_object = everything.is_object
    ranks = np.lexsort((everything.unlikeness, ~everything.counted, ~is_object)).argsort()
    kept, matched = np.ones(len(everything), bool), set[tuple[int, int]]()
    for one, other in _pairs_at_one_place(everything, sources):
        if is_object[one] and is_object[other]:
            # Two objects in one source are two objects, however close: only one can be the other source's.
            claims = {(one, int(sources[other])), (other, int(sources[one]))}
            if claims & matched:
                continue
            matched |= claims
        kept[one if ranks[one] > ranks[other] else other] = False
    return everything[kept]


def _pairs_at_one_place(found: Found, sources: np.ndarray) -> list[list[int]]:
    """Rows from different sources, the closest pairs first."""
    from scipy.spatial import KDTree

    distances, others = KDTree(found.points).query(found.points, min(NEIGHBOURS, len(found)))
    ones = np.broadcast_to(np.arange(len(found))[:, None], others.shape)
    near = distances < SAME_PLACE * np.sqrt(found.sizes[ones] * found.sizes[others])
    wanted = near & (sources[ones] != sources[others])
    return np.column_stack([ones[wanted], others[wanted]])[np.argsort(distances[wanted], kind="stable")].tolist()
