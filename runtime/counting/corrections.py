"""Corrections that teach: what a person says of a few objects is passed on to their likes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ssd_deploy.runtime.counting.found import Found, joined

WRONG = -1  # in place of a class
REACH = 0.6  # object sizes from a point to the centre of the object that it means
LIKE_WITHIN = 0.9  # the unlikeness at which a lesson has lost most of its force
REACH_SHARE = 0.35
SHARED_BY_ALL = 0.1  # of a lesson's force; a photo's doubtful candidates tend to be wrong in one direction
LOGIT_WEIGHT = 0.6  # a faint candidate teaches about faint ones, and a sure one about sure ones
SURE_LOGIT, TAUGHT_LOGIT = 4.0, 2.5
NOISE = 0.15
TRUSTED = 3  # of each class's objects, the likest to its examples resist what lessons say


@dataclass(frozen=True)
class Correction:
    point: tuple[float, float]
    verdict: int  # the object's class, or `WRONG`
    sides: tuple[float, float]  # of its box, if the network saw nothing there


@dataclass(frozen=True)
class Lessons:
    """Candidates, from this photo or from others, and what each really is."""

    found: Found
    verdicts: np.ndarray


def meant_by(found: Found, corrections: Sequence[Correction], marked: np.ndarray) -> list[int | None]:
    """The row that each correction points at. `marked` are the rows that the person saw as objects."""
    rows: list[int | None] = []
    for correction in corrections:
        distances = np.hypot(*(found.points - correction.point).T) / found.sizes.clip(1)
        if correction.verdict == WRONG:
            distances[~marked] += REACH / 2
        else:
            # A missed object often lies beside one that was found. A click on a mark's centre means that mark.
            distances[marked & (found.classes == correction.verdict)] *= 3
        rows.append(int(distances.argmin()) if len(found) and distances.min() < REACH else None)
    return rows


def taught(found: Found, lessons: Lessons) -> Found:
    """Kernel regression of the verdicts moves the logits.

    A class also spreads, to what is more like the lesson than like any example.
    """
    if not len(lessons.verdicts) or not len(found):
        return found
    is_real = lessons.verdicts != WRONG
    trusted = _trusted(found, lessons)
    known = joined([lessons.found, trusted])
    said = np.pad(np.where(is_real, 1.0, -1.0), (0, len(trusted)))
    pulls = _kernel(found, known) @ np.linalg.solve(_kernel(known, known) + NOISE * np.eye(len(known)), said)
    # Each candidate moves that share of its way towards the verdict, unless it is past it already.
    margins = _margins(found)
    shifts = pulls.clip(-1, 1) * (TAUGHT_LOGIT - np.sign(pulls) * margins).clip(0)
    counted = margins + shifts > 0
    chances = np.where(found.left_out, found.chances, 1 / (1 + np.exp(-_logits(found.chances) - shifts)))
    found = replace(found, chances=chances, counted=counted, left_out=found.left_out & ~counted)
    if not is_real.any():
        return found
    distances = np.sqrt(_square_distances(found.looks, lessons.found.looks[is_real]))
    classes = lessons.verdicts[is_real][distances.argmin(1)]
    lead = found.unlikeness - distances.min(1)  # the log odds of the lesson's class against the examples'
    shares = 1 / (1 + np.exp(-np.abs(lead)))
    shares = np.where(classes == found.classes, np.maximum(shares, found.shares), shares)
    follows = lead > 0
    return replace(
        found, classes=np.where(follows, classes, found.classes), shares=np.where(follows, shares, found.shares)
    )


def decided(found: Found, corrections: Sequence[tuple[Correction, int | None]]) -> Found:
    """What a person said of an object stands, whatever its likes teach. Of two corrections, the later stands."""
    unseen = [c for c, row in corrections if row is None and c.verdict != WRONG]
    found = joined([found, *(_unseen_object(correction, found.looks.shape[1]) for correction in unseen)])
    for correction, row in corrections:
        if row is not None:
            is_real = correction.verdict != WRONG
            found.counted[row], found.chances[row], found.left_out[row], found.shares[row] = is_real, is_real, False, 1
            found.classes[row] = correction.verdict if is_real else found.classes[row]
    return found


def _unseen_object(correction: Correction, look_size: int) -> Found:
    half = np.divide(correction.sides, 2)
    box = np.concatenate([correction.point - half, correction.point + half])
    return Found(
        *(np.array([cell]) for cell in (box, correction.verdict, 1.0, 1.0, True, False, np.zeros(look_size), 0.0))
    )


def _trusted(found: Found, lessons: Lessons) -> Found:
    doubted = lessons.found.looks[lessons.verdicts == WRONG]
    is_doubted = (_square_distances(found.looks, doubted) < 1e-3).any(1)
    sure = found[found.counted & ~is_doubted]
    sure = sure[np.argsort(sure.unlikeness, kind="stable")]
    return joined([sure[:0], *(sure[sure.classes == number][:TRUSTED] for number in np.unique(sure.classes))])


def _logits(chances: np.ndarray) -> np.ndarray:
    chances = chances.astype(float).clip(1e-6, 1 - 1e-6)
    return np.log(chances / (1 - chances))


def _margins(found: Found) -> np.ndarray:
    """How far each candidate is from being counted, or from not being."""
    return np.abs(_logits(found.chances)).clip(0.1, SURE_LOGIT) * np.where(found.counted, 1, -1)


def _traits(found: Found) -> np.ndarray:
    return np.column_stack([found.looks, LOGIT_WEIGHT * _logits(found.chances).clip(-SURE_LOGIT, SURE_LOGIT)])


def _kernel(these: Found, those: Found) -> np.ndarray:
    """A lesson reaches further the less it is like the examples: there it cannot be mistaken for them."""
    own, theirs = (np.maximum(LIKE_WITHIN, REACH_SHARE * some.unlikeness) for some in (these, those))
    spans = np.square(own)[:, None] + np.square(theirs)
    # Gibbs's kernel, which stays positive definite though its width varies.
    likeness = 2 * np.outer(own, theirs) / spans * np.exp(-_square_distances(_traits(these), _traits(those)) / spans)
    return SHARED_BY_ALL + (1 - SHARED_BY_ALL) * likeness


def _square_distances(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    these, those = these.astype(float), those.astype(float)
    return (np.square(these).sum(1)[:, None] + np.square(those).sum(1) - 2 * these @ those.T).clip(0)
