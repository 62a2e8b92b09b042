"""Exemplars from another photo: vetted and encoded once, and then used on many."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from ssd_deploy.exemplars import Exemplars, Patch
from ssd_deploy.runtime.counting.corrections import WRONG, Correction, Lessons, meant_by
from ssd_deploy.runtime.counting.found import joined
from ssd_deploy.runtime.counting.passes import shared_passes, shared_zoom, shot_of
from ssd_deploy.runtime.counting.readers import Encoded, ObjectReader, Shot
from ssd_deploy.runtime.counting.scaling import MAX_ENLARGEMENT, View, object_size, rule_zoom, view_at
from ssd_deploy.runtime.counting.scan import Scan, Scanner
from ssd_deploy.runtime.counting.schema import Reason
from ssd_deploy.runtime.counting.tiling import Rectangle
from ssd_deploy.runtime.counting.vetting import Vetting, is_blank

MOST_ZOOM = 1.5 * MAX_ENLARGEMENT
MOST_GROWTH = 4  # only a photo of a few pixels, stretched to the least canvas, would ask for more
STEPS_IN_AN_OCTAVE = 3  # exemplars are encoded anew only at these steps of size


class Loan:
    """The classes that share a pass."""

    def __init__(self, scanner: Scanner, patches: dict[str, list[Patch]], zoom: np.ndarray) -> None:
        self.scanner, self.patches, self.zoom = scanner, patches, zoom
        boxes = {name: np.array([patch.box for patch in some]) for name, some in patches.items()}
        self.sides = {name: (some[:, 2:] - some[:, :2]).mean(0) for name, some in boxes.items()}
        self.size = object_size(np.concatenate(list(boxes.values())))
        self.encoded = lru_cache(maxsize=3)(self._encode)

    def view(self, window: Rectangle, scale: float) -> View:
        """For a photo in which the objects are `scale` times as large as in the exemplars' own."""
        zoom = self.zoom / scale
        return view_at(
            self.scanner.reader.backend.config, window, zoom / max(1, zoom.max() / MOST_ZOOM), self.size * scale
        )

    def scan(
        self,
        pixels: np.ndarray,
        window: Rectangle,
        scale: float,
        region: np.ndarray | None = None,
        adopts: bool = False,
    ) -> Scan:
        view = self.view(window, scale)
        # Where the view's size is bounded, the exemplars must be seen at the size that the objects really get.
        growth = view.scale * scale / math.sqrt(self.zoom.prod())
        steps = round(STEPS_IN_AN_OCTAVE * math.log2(min(growth, MOST_GROWTH)))
        sides = {name: some * scale for name, some in self.sides.items()}
        return self.scanner.scan(pixels, view, sides, self.encoded(steps), region, adopts)

    def _encode(self, steps: int) -> list[Encoded]:
        zoom = self.zoom * 2 ** (steps / STEPS_IN_AN_OCTAVE)
        return [
            self.scanner.reader.encode([self._shot(patch, zoom) for patch in some]) for some in self.patches.values()
        ]

    def _shot(self, patch: Patch, zoom: np.ndarray) -> Shot:
        view = View.of(patch.frame, zoom * patch.extent / patch.frame[2:])
        return shot_of(self.scanner.reader, view.render(patch.pixels), view.to_canvas(patch.local_box))


@dataclass
class Borrowed:
    scanner: Scanner
    exemplars: Exemplars

    def __post_init__(self) -> None:
        self.reasons: list[Reason] = []
        self.loans = (
            self._vetted() if isinstance(self.scanner.reader, ObjectReader) else self._lend(self.exemplars.kinds)
        )

    def _lend(self, patches: dict[str, list[Patch]]) -> list[Loan]:
        config = self.scanner.reader.backend.config
        zooms = {name: rule_zoom(config, np.array([patch.box for patch in some])) for name, some in patches.items()}
        return [
            Loan(self.scanner, {name: patches[name] for name in names}, shared_zoom([zooms[name] for name in names]))
            for names in shared_passes(zooms, {name: len(some) for name, some in patches.items()})
        ]

    def _vetted(self) -> list[Loan]:
        kinds = self.exemplars.kinds
        vettings = {
            name: Vetting(np.array([p.box for p in some]), [is_blank(p.pixels, p.local_box) for p in some])
            for name, some in kinds.items()
        }

        def lend_those_kept() -> list[Loan]:
            return self._lend({name: [kinds[name][i] for i in vetting.kept] for name, vetting in vettings.items()})

        loans = lend_those_kept()
        encoded = {name: some for loan in loans for name, some in zip(loan.patches, loan.encoded(0), strict=True)}
        changed = [vetting.judge(encoded[name].described) for name, vetting in vettings.items()]
        self.reasons = [reason for vetting in vettings.values() for reason in vetting.reasons]
        return lend_those_kept() if any(changed) else loans

    @cached_property
    def lessons(self) -> Lessons | None:
        """Each saved correction is found again in its own pixels, so that it suits whichever model now counts."""
        numbers, rows, verdicts = {name: i for i, name in enumerate(self.exemplars.kinds)}, [], []
        for lesson in self.exemplars.lessons if isinstance(self.scanner.reader, ObjectReader) else ():
            patch, loan = lesson.patch, next(loan for loan in self.loans if lesson.name in loan.patches)
            found = loan.scan(patch.pixels, patch.frame, patch.frame[2] / patch.extent[0]).found
            verdict = numbers[lesson.name] if lesson.is_object else WRONG
            centre = (patch.local_box[:2] + patch.local_box[2:]) / 2
            (row,) = meant_by(found, [Correction(tuple(centre), verdict, (0, 0))], np.zeros(len(found), bool))
            if row is not None:
                rows.append(replace(found, classes=np.full(len(found), numbers[lesson.name]))[row : row + 1])
                verdicts.append(verdict)
        return Lessons(joined(rows), np.array(verdicts)) if rows else None
