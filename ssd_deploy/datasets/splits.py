"""The splits that the names of folders and label files stand for."""

import re
from collections import defaultdict
from collections.abc import Iterable

SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
# Words that say nothing of what the photos show.
FILLER = frozenset(
    """set sets split data dataset image images img imgs photos label labels annotation annotations ann anns gt
    instances person keypoints obj dev coco voc yolo json xml txt v""".split()  # noqa: SIM905
)


class SplitNames:
    """`valid` and `instances_train2017` are splits. So is `pigs_test` beside `pigs_train`, but not `test tubes`."""

    def __init__(self, names: Iterable[str]) -> None:
        self._splits_by_subject: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
        for split, subject in map(_split_and_subject, set(names)):
            if split:
                self._splits_by_subject[subject].add(split)

    def of(self, parts: Iterable[str]) -> str | None:
        """The split that the innermost such part of a path names."""
        for split, subject in map(_split_and_subject, reversed(list(parts))):
            if split and (not subject or len(self._splits_by_subject[subject]) > 1):
                return split
        return None


def _split_and_subject(name: str) -> tuple[str | None, tuple[str, ...]]:
    words = re.findall(r"[^\W\d_]+", name.lower())
    split = next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)
    return split, tuple(word for word in words if word not in SPLIT_WORDS and word not in FILLER)
