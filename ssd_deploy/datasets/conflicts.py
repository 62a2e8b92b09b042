"""Photos that more than one label file speaks of. Copies count once, and a disagreement is the user's to settle."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ssd_deploy.datasets.formats import Format, LabelFiles
from ssd_deploy.datasets.reading import Labels
from ssd_deploy.datasets.samples import Sample
from ssd_deploy.errors import InputError

ROUNDING = 1.5  # pixels by which two exports of the same labels may differ


@dataclass
class Entry:
    """One file's checked labels for one image."""

    format: Format
    labels: Labels
    image: Path
    size: tuple[int, int]
    split: str | None
    samples: list[Sample]


def settled(entries: list[Entry], files: LabelFiles, root: Path) -> list[Entry]:
    by_model = [entry for entry in entries if entry.labels.model_labelled]
    by_others = [entry for entry in entries if not entry.labels.model_labelled]
    if by_model and by_others and not files.used_choices:
        raise _refusal("holds both the output of `count` and other labels", by_model[0], by_others[0], root)
    kept: dict[Path, list[Entry]] = {}
    for entry in entries:
        earlier = kept.setdefault(entry.image, [])
        for other in earlier:
            if not _agree(other, entry) and not _are_chosen_together(other, entry, files):
                raise _refusal(f"has different labels for {entry.image.name}", other, entry, root)
        # A full export may lie beside its parts, which say the splits.
        copy = next((other for other in earlier if _agree(other, entry) and _fit_one_split(other, entry)), None)
        if copy:
            copy.split = copy.split or entry.split
        else:
            earlier.append(entry)
    return [entry for some in kept.values() for entry in some]


def _fit_one_split(first: Entry, second: Entry) -> bool:
    return first.split == second.split or not (first.split and second.split)


def _agree(first: Entry, second: Entry) -> bool:
    ours, theirs = ({sample.label: sample.points for sample in entry.samples} for entry in (first, second))
    return ours.keys() == theirs.keys() and all(_same_points(ours[label], theirs[label]) for label in ours)


def _same_points(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape:
        return False
    return bool(np.abs(np.sort(first, axis=0) - np.sort(second, axis=0)).max(initial=0) <= ROUNDING)


def _are_chosen_together(first: Entry, second: Entry, files: LabelFiles) -> bool:
    """Files that were each named, and that each hold other classes."""
    sources = {first.labels.source, second.labels.source}
    ours, theirs = ({sample.label for sample in entry.samples} for entry in (first, second))
    return len(sources) == 2 and sources <= files.named_singly and bool(ours and theirs) and not ours & theirs


def _refusal(fault: str, first: Entry, second: Entry, root: Path) -> InputError:
    names = [entry.labels.source.relative_to(root).as_posix() for entry in (first, second)]
    if names[0] == names[1]:
        return InputError(f"{root} {fault}, both in {names[0]}. Keep one of them there.")
    choices = [f"--labels {shlex.quote(_choice(*pair, root))}" for pair in ((first, second), (second, first))]
    return InputError(
        f"{root} {fault}: {names[0]} ({first.format.name}) and {names[1]} ({second.format.name}). "
        f"Choose with {choices[0]} or {choices[1]}."
    )


def _choice(wanted: Entry, other: Entry, root: Path) -> str:
    source = wanted.labels.source.relative_to(root)
    if wanted.format.file_for_each_image:
        return wanted.format.name.lower() if wanted.format != other.format else source.parent.as_posix()
    return source.as_posix()
