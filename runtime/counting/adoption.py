"""Where borrowed exemplars leave a photo in doubt, its own surest objects serve better as exemplars."""

from dataclasses import replace

import numpy as np

from ssd_deploy.boxes import Classes
from ssd_deploy.runtime.counting.doubt import doubts
from ssd_deploy.runtime.counting.scan import Scan

DOUBTFUL_FROM = 0.1  # expected wrong or missing marks for each object; a clearer photo is not worth a second pass
SURE_FROM = 0.4  # resemblance; from less, a class that is absent would adopt a look-alike
ADOPTED = 3


def adoptable_boxes(scan: Scan) -> Classes | None:
    """For every class of the scan, sure objects of middling size. None if the scan should stand."""
    found = scan.found
    # What the borrowed exemplars left out, the adopted ones might let in.
    if sum(doubts(found)) < DOUBTFUL_FROM * found.counted.sum() or (found.is_object & found.left_out).any():
        return None
    adopted = {}
    for number, name in enumerate(scan.sides):
        own = found[found.counted & (found.classes == number)]
        surer = own[np.argsort(-own.resemblance * own.shares, kind="stable")[: max(ADOPTED, len(own) // 2)]]
        if not len(surer := surer[surer.resemblance >= SURE_FROM]):
            return None
        from_middling = np.abs(np.log(surer.sizes / np.median(own.sizes)))
        adopted[name] = surer.boxes[np.argsort(from_middling, kind="stable")[:ADOPTED]]
    return adopted


def leaving_nothing_out(scan: Scan) -> Scan:
    """Adopted boxes may happen to agree, but only a person's boxes say that other kinds are unwanted."""
    found = scan.found
    return replace(scan, found=replace(found, counted=found.is_object, left_out=np.zeros(len(found), bool)))
