"""How far a count may be off, and when that deserves a look."""

import math

import numpy as np

from ssd_deploy.runtime.counting.found import Found
from ssd_deploy.runtime.counting.schema import Reason

# Errors in one photo go together, so the range grows with the doubt itself and not only with its root.
# Objects that left no candidate at all make it reach further up than down.
ROOT_WEIGHT, WRONG_WEIGHT, MISSING_WEIGHT = 1.5, 1.3, 3.0
UNSURE_FROM = 0.4  # of the count: the part of the range's width that grows with the doubt itself
CONFUSED_FROM = 0.17  # the share of the marks that is expected to have the wrong class


def doubts(found: Found, of_class: int | None = None) -> tuple[float, float]:
    """How many marks are expected to be wrong, and how many objects to lack one. None means all classes together."""
    real = found.chances * ~found.left_out
    if of_class is None:
        chances, marked = real, found.counted
    else:
        own, rivals = found.classes == of_class, max(1, len(np.unique(found.classes)) - 1)
        chances, marked = real * np.where(own, found.shares, (1 - found.shares) / rivals), found.counted & own
    return float((1 - chances[marked]).sum()), float(chances[~marked].sum())


def count_range(found: Found, of_class: int | None = None) -> list[int]:
    count = int((found.counted if of_class is None else found.counted & (found.classes == of_class)).sum())
    wrong, missing = doubts(found, of_class)
    slack = ROOT_WEIGHT * math.sqrt(wrong + missing)
    below, above = math.floor(slack + WRONG_WEIGHT * wrong), math.floor(slack + MISSING_WEIGHT * missing)
    return [max(0, count - below), count + above]


def reasons_to_look(found: Found, classes: dict[str, int]) -> list[Reason]:
    """`classes` maps the names of the counted classes to their numbers."""
    count, reasons = int(found.counted.sum()), []
    wrong, missing = doubts(found)
    if not count:
        reasons.append(Reason(code="nothing-found", message="Nothing like the examples was found."))
    elif WRONG_WEIGHT * wrong + MISSING_WEIGHT * missing > UNSURE_FROM * count:
        message = "Many objects are doubtful: the count may be {} to {}.".format(*count_range(found))
        reasons.append(Reason(code="unsure", message=message))
    elif (confused := float((1 - found.shares[found.counted]).sum())) > CONFUSED_FROM * count:
        message = f"The classes look alike: about {math.ceil(confused)} of the objects may be in the wrong one."
        reasons.append(Reason(code="classes-alike", message=message))
    if strangers := int((found.is_object & found.left_out & np.isin(found.classes, list(classes.values()))).sum()):
        message = f"Left out as unlike the examples: {strangers}. To count them too, add a box on one."
        reasons.append(Reason(code="left-out", message=message))
    return reasons
