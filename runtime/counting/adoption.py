"""Where borrowed exemplars leave a pass in doubt, the object stage reads its maps again, by its own surest objects."""

from dataclasses import replace

import numpy as np

from ssd_deploy.runtime.counting.doubt import doubts
from ssd_deploy.runtime.counting.found import Found

DOUBTFUL_FROM = 0.1  # expected wrong or missing marks for each object
SURE_FROM = 0.4  # resemblance; from less, a class that is absent would adopt a look-alike
ADOPTED = 3


def adoptable_boxes(found: Found, classes: int) -> list[np.ndarray] | None:
    """For every class, sure objects of middling size. None if the first reading should stand."""
    # What the borrowed exemplars left out, the adopted ones might let in.
    if sum(doubts(found)) < DOUBTFUL_FROM * found.counted.sum() or (found.is_object & found.left_out).any():
        return None
    adopted = []
    for number in range(classes):
        own = found[found.counted & (found.classes == number)]
        surer = own[np.argsort(-own.resemblance * own.shares, kind="stable")[: max(ADOPTED, len(own) // 2)]]
        if not len(surer := surer[surer.resemblance >= SURE_FROM]):
            return None
        from_middling = np.abs(np.log(surer.sizes / np.median(own.sizes)))
        adopted.append(surer.boxes[np.argsort(from_middling, kind="stable")[:ADOPTED]])
    # A stray find or two, in a tile that holds no objects, would bring in the clutter around them.
    return adopted if sum(map(len, adopted)) >= ADOPTED else None


def leaving_nothing_out(found: Found) -> Found:
    """Adopted boxes may happen to agree, but only a person's boxes say that other kinds are unwanted."""
    return replace(found, counted=found.is_object, left_out=np.zeros(len(found), bool))
