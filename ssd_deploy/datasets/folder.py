"""The files of a data set, looked up by name in any letter case, and the splits that their paths imply."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ssd_deploy.files import files_under
from ssd_deploy.images import SUFFIXES

LABEL_SUFFIXES = {".json", ".xml", ".txt", ".yaml", ".yml", ".names"}
SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


@dataclass
class Labels:
    """What a label file says of one image. Classes map to lists of x1, y1, x2, y2 or of x, y."""

    image: str  # as the label file spells it
    source: Path
    boxes: defaultdict[str, list] = field(default_factory=lambda: defaultdict(list))
    points: defaultdict[str, list] = field(default_factory=lambda: defaultdict(list))
    size: tuple[float, float] | None = None  # the width and height that the labels assume, if stated
    normalised: bool = False  # coordinates are fractions of the image
    chosen_exemplars: bool = False  # the boxes are the benchmark's exemplars, in its order
    split: str | None = None


def folded(text: str) -> str:
    """macOS stores accents decomposed, and Windows ignores case."""
    return unicodedata.normalize("NFC", text).casefold()


def split_named(parts: Iterable[str]) -> str | None:
    """The split that a folder or file name such as `valid` or `instances_train2017` stands for."""
    words = [word for part in parts for word in re.findall("[a-z]+", part.lower())]
    return next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    return [*map(str.__eq__, first, second), False].index(False)


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = files_under(root, SUFFIXES | LABEL_SUFFIXES)
        self._images: defaultdict[str, list[Path]] = defaultdict(list)
        for path in self.with_suffix(*SUFFIXES):
            self._images[folded(path.stem)].append(path)

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def named(self, *names: str) -> list[Path]:
        return [path for path in self.files if path.name.lower() in names]

    def parts(self, path: Path) -> list[str]:
        return [folded(part) for part in path.relative_to(self.root).parts]

    def has_image(self, stem: str) -> bool:
        return folded(stem) in self._images

    def find_image(self, labels: Labels) -> list[Path]:
        """The images that fit the name best: one, unless it is missing or the name is ambiguous."""
        wanted = PurePosixPath(folded(labels.image.strip()).replace("\\", "/"))
        stem = wanted.stem if wanted.suffix in SUFFIXES else wanted.name
        home = self.parts(labels.source)
        split = labels.split or split_named(home)

        def fit(path: Path) -> tuple[int, ...]:
            parts = self.parts(path)
            return (
                folded(path.name) == wanted.name,
                _shared_start(parts[-2::-1], wanted.parts[-2::-1]),
                _shared_start(parts[:-1], home[:-1]),
                len(set(parts[:-1]) & set(home[:-1])),
                split_named(parts[:-1]) == split,
                "images" in "/".join(parts[:-1]),  # not the mask of the same name
            )

        fits = {path: fit(path) for path in self._images.get(stem, [])}
        return [path for path, score in fits.items() if score == max(fits.values())]
