"""Candidates: every peak of the centre maps, with its box, its look, and what the maps show around it."""

from dataclasses import dataclass

import numpy as np

from ssd_deploy.config import LOCATOR_STRIDE, SIZE_UNIT
from ssd_deploy.export.tensor import Tensor, columns, concat

FAINTEST_PEAK = -4.0  # logit
MASS_WINDOWS = (0.4, 0.7, 1.0, 2.0)  # in box sides
OVERLAPS = (0.15, 0.35, 0.6)  # IoU
# RGB in 0..255 -> red against green, yellow against blue, and brightness
OPPONENTS = np.array([[1, 0.5, 0.3], [-1, 0.5, 0.59], [0, -1, 0.11]]) / 255


def _grid(side: int, reach: float) -> np.ndarray:
    """[side * side, 2] offsets, in box sides."""
    steps = np.linspace(-reach, reach, side)
    return np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)


def _ring(radius: float) -> np.ndarray:
    angles = np.arange(8) * np.pi / 4
    return radius * np.column_stack([np.cos(angles), np.sin(angles)])


@dataclass
class Candidates:
    """The first M rows are the drawn boxes, each moved to the likeliest centre within it. The peaks follow."""

    is_peak: Tensor  # [N]
    centres: Tensor  # [N, 2] of the boxes, in pixels
    sides: Tensor  # [N, 2]
    strength: Tensor  # [N]: the logit of a centre
    evidence: Tensor  # [N, C]: that logit in each class's own map
    mass: Tensor  # [N]: the density in the box
    looks: Tensor  # [N, LOOK_SIZE]
    measures: Tensor  # [N, F]: the scorer's features that need no example


class Maps:
    """One image and the network's maps of it. At each place the likeliest class stands for all."""

    def __init__(self, image: Tensor, density: Tensor, centres: Tensor, appearance: Tensor) -> None:
        self.size = concat([image.size(2), image.size(1)]).to_float()
        self.pixels, self.appearance, self.class_logits = image.reshape(-1, 3), appearance, centres[:, :, 0]
        likeliest = self.class_logits.argmax(1)[None].like(centres[:, 0])
        self.objects = centres[0].op("GatherElements", likeliest, axis=0)
        logits = self.objects[:, :1]
        highest = logits.op("MaxPool", kernel_shape=[3, 3], pads=[1] * 4)
        self.peaks = (logits >= highest) & (logits > FAINTEST_PEAK)
        mass = 4.0 * density.max(1, keepdims=True).op("AveragePool", kernel_shape=[2, 2], strides=[2, 2])
        claims = self.peaks.to_float() * logits.sigmoid()
        self.integrals = concat([mass, claims], 1).op("CumSum", 2).op("CumSum", 3).op("Pad", [0, 0, 1, 1, 0, 0, 0, 0])

    def sample(self, planes: Tensor, points: Tensor, on_corners: bool = False) -> Tensor:
        """[1, channels, h, w] at [N, P, 2] -> [N, P, channels]."""
        grid = (points * (2.0 / self.size) - 1.0)[None]
        return planes.op("GridSample", grid, padding_mode="border", align_corners=int(on_corners))[0].transpose(1, 2, 0)

    def boxes_at(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[N, P, 2] -> the logit [N, P], and the centre and the log sides [N, P, 2] of the box seen from there."""
        values = self.sample(self.objects, points)
        log_sides = values[:, :, 3:].op("Clip", -3.0, 3.0) + float(np.log(SIZE_UNIT))
        return values[:, :, 0], points + values[:, :, 1:3] * log_sides.exp(), log_sides

    def totals(self, centres: Tensor, sides: Tensor) -> Tensor:
        """[N, 2]: the density in each window, and the chances of the peaks in it."""
        sums = self.sample(self.integrals, centres[:, None] + sides[:, None] * _grid(2, 0.5), on_corners=True)
        return (sums[:, 0] - sums[:, 1] - sums[:, 2] + sums[:, 3]).relu()

    def colours(self, points: Tensor) -> Tensor:
        """[N, P, 2] -> opponent colours [N, P, 3]."""
        pixel = points.relu().minimum(self.size - 1.0).to_int()
        return self.pixels[pixel[:, :, 1] * self.size[:1].to_int() + pixel[:, :, 0]].to_float() @ OPPONENTS


def find_candidates(maps: Maps, drawn: Tensor) -> Candidates:
    """`drawn` is [M, 4]."""
    tries = ((drawn[:, :2] + drawn[:, 2:]) / 2.0)[:, None] + (drawn[:, 2:] - drawn[:, :2])[:, None] * _grid(5, 0.25)
    in_boxes = tries.pick(maps.boxes_at(tries)[0].argmax(1))
    cells = maps.peaks[0, 0].op("NonZero").transpose(1, 0)[:, [1, 0]]
    points = concat([in_boxes, (cells.to_float() + 0.5) * float(LOCATOR_STRIDE)])
    is_peak = points.positions() >= drawn.size(0)
    strength, centres, log_sides = (value[:, 0] for value in maps.boxes_at(points[:, None]))
    sides = log_sides.exp()

    def around(offsets: np.ndarray) -> Tensor:
        return centres[:, None] + sides[:, None] * offsets

    inner, outer = maps.colours(around(_grid(5, 0.27))), maps.colours(around(_ring(0.65)))
    colour = inner.mean(1)
    # The network sees the edges of its input as outlines, even where all is of one colour.
    is_peak = is_peak & ((concat([inner, outer], 1) - colour[:, None]).norm(2).max(1) > 1 / 255)
    appearance = maps.sample(maps.appearance, points[:, None])[:, 0]
    looks = columns(
        appearance / (appearance.norm(1, keepdims=True) + 1e-6),
        colour,
        (inner - colour[:, None]).norm(2).mean(1),
        sides.norm(1).log(),  # the diagonal changes least when a long object turns
        (log_sides[:, 0] - log_sides[:, 1]).abs(),
    )

    totals = [maps.totals(centres, sides * window) for window in MASS_WINDOWS]
    to_edge = centres.minimum(maps.size - centres) / sides
    measures = [strength, strength.sigmoid(), log_sides.mean(1), ((centres - points) / sides).norm(1)]
    measures += [(total + 0.1).log() for total in totals]
    measures += [to_edge.min(1).minimum(1.0), (colour - outer.mean(1)).norm(1)]
    for radius in (0.25, 0.5):
        # The cells of one whole object agree on its box. Those of a part, or of a gap, point elsewhere.
        logits, votes, vote_sides = maps.boxes_at(around(_ring(radius)))
        misses = ((votes - centres[:, None]) / sides[:, None]).norm(2)
        growth = (vote_sides - log_sides[:, None]).mean(2)
        measures += [logits.max(1), logits.mean(1), misses.mean(1), misses.max(1), growth.mean(1), growth.max(1)]
    corners = columns(centres - sides / 2.0, centres + sides / 2.0)
    measures += [_is_unrivalled(corners, is_peak.where(strength, -99.0), overlap) for overlap in OVERLAPS]

    evidence = maps.sample(maps.class_logits, around(_grid(3, 0.12))).max(1)
    mass = totals[MASS_WINDOWS.index(1.0)][:, 0]
    return Candidates(is_peak, centres, sides, strength, evidence, mass, looks, columns(*measures))


def _is_unrivalled(corners: Tensor, strength: Tensor, overlap: float) -> Tensor:
    """1 where no stronger box overlaps this much."""
    kept = corners[None].op("NonMaxSuppression", strength[None, None], corners.size(0), np.array([overlap]))[:, 2]
    return (0.0 * strength).op("ScatterElements", kept, 0.0 * kept.to_float() + 1.0)
