"""How large the objects are in a photo, compared with the exemplars that it borrows."""

import math
from dataclasses import dataclass

import numpy as np

from ssd_deploy.runtime.counting.borrowing import Loan
from ssd_deploy.runtime.counting.scan import Scan
from ssd_deploy.runtime.counting.tiling import Rectangle, window_around

CONVINCING = 0.55  # evidence at which no other scale is tried
WITNESS_WEIGHTS = np.array([8, 4, 2, 1, 1]) / 16  # only the best few finds count, so a grain of thousands gains nothing
DEPARTURE_COST = 0.15  # evidence, for each factor of e away from an expected scale
SIZE_TOLERANCE = 0.7  # the logarithm of a size ratio at which a find has lost most of its weight
NEAR_ENOUGH = 0.4  # the network copes with objects this far, as a logarithm, from the exemplars' size
STEPS = (2.2, 1 / 2.2)
WHOLE_PROBE_PIXELS = 640 * 640  # a larger view is tried on a window only
PROBE_SIDE = 512
SAMPLED_FROM_PIXELS = 5 * PROBE_SIDE**2  # from this size, a first look at the middle costs little beside the whole
LEAST_SAMPLE = 6  # objects in a window that is to speak for the photo


@dataclass
class Attempt:
    scale: float
    scan: Scan
    is_whole: bool

    def __post_init__(self) -> None:
        found = self.scan.found
        expected = np.sqrt(np.array(list(self.scan.sides.values())).prod(1))[found.classes]
        self._size_errors = np.log(found.sizes.clip(1e-3) / expected)
        self._weights = found.resemblance * np.exp(-np.square(self._size_errors / SIZE_TOLERANCE))

    @property
    def evidence(self) -> float:
        """Near 1 if there are whole objects that look like the exemplars and have the size that this scale expects."""
        best = np.sort(self._weights)[::-1][: len(WITNESS_WEIGHTS)]
        return float(best @ WITNESS_WEIGHTS[: len(best)])

    @property
    def speaks_for_the_photo(self) -> bool:
        return self.is_whole or (self.evidence >= CONVINCING and self.scan.found.counted.sum() >= LEAST_SAMPLE)

    @property
    def size_error(self) -> float:
        """The logarithm of the counted objects' size over the expected one."""
        weights = self.scan.found.resemblance * self.scan.found.counted
        return float(weights @ self._size_errors / weights.sum()) if weights.any() else 0.0

    @property
    def focus(self) -> np.ndarray:
        found, view = self.scan.found, self.scan.view
        return found.points[self._weights.argmax()] if len(found) else view.corner + np.divide(view.photo, 2)


class ScaleSearch:
    """`expected` are the scales to favour, the likeliest first. With `adopts`, whole scans get a second reading."""

    def __init__(self, loan: Loan, pixels: np.ndarray, expected: tuple[float, ...], adopts: bool) -> None:
        self.loan, self.pixels, self.expected, self.adopts = loan, pixels, expected, adopts
        self.whole: Rectangle = (0, 0, pixels.shape[1], pixels.shape[0])
        self.attempts: list[Attempt] = []

    def best(self) -> Attempt:
        """Over the whole photo, or over a window that speaks for it."""
        self._sample_the_middle()
        for scale in (*self.expected, *(self.expected[0] * step for step in STEPS)):
            self._try(scale)
            # The finds' own boxes say which way the scale is off.
            self._try(self._leader.scale * math.exp(self._leader.size_error))
            if self._leader.evidence >= CONVINCING:
                break
        return self._leader if self._leader.speaks_for_the_photo else self.completed(self._leader)

    def completed(self, attempt: Attempt) -> Attempt:
        return attempt if attempt.is_whole else self._attempt(attempt.scale, self.whole)

    def _sample_the_middle(self) -> None:
        scale = self.expected[0]
        if math.prod(self.loan.view(self.whole, scale).canvas) >= SAMPLED_FROM_PIXELS:
            sample = self._attempt(scale, self._window(np.divide(self.whole[2:], 2), scale))
            self.attempts += [sample] if sample.speaks_for_the_photo else []

    @property
    def _leader(self) -> Attempt:
        def merit(attempt: Attempt) -> float:
            departure = min(abs(math.log(attempt.scale / scale)) for scale in self.expected)
            return attempt.evidence - DEPARTURE_COST * departure

        return max(self.attempts, key=merit)

    def _try(self, scale: float) -> None:
        if all(abs(math.log(scale / attempt.scale)) > NEAR_ENOUGH for attempt in self.attempts):
            self.attempts.append(self._attempt(scale, self._probe_window(scale)))

    def _probe_window(self, scale: float) -> Rectangle:
        """With no attempt so far, nothing says where the objects are."""
        if not self.attempts or math.prod(self.loan.view(self.whole, scale).canvas) <= WHOLE_PROBE_PIXELS:
            return self.whole
        return self._window(self._leader.focus, scale)

    def _window(self, centre: np.ndarray, scale: float) -> Rectangle:
        view = self.loan.view(self.whole, scale)
        width, height = np.ceil(PROBE_SIDE / view.factors).astype(int)
        return window_around(centre, (width, height), view.photo)

    def _attempt(self, scale: float, window: Rectangle) -> Attempt:
        is_whole = window == self.whole
        return Attempt(scale, self.loan.scan(self.pixels, window, scale, adopts=self.adopts and is_whole), is_whole)
