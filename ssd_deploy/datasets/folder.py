"""The files of a data set, looked up by name in any letter case."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ssd_deploy.boxes import tidy_name
from ssd_deploy.datasets.reading import Labels
from ssd_deploy.datasets.splits import SplitNames
from ssd_deploy.files import files_under
from ssd_deploy.images import SUFFIXES

LABEL_SUFFIXES = {".json", ".xml", ".txt", ".yaml", ".yml", ".names"}


def folded(text: str) -> str:
    """Windows ignores case."""
    return tidy_name(text).casefold()


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    return [*map(str.__eq__, first, second), False].index(False)


def _has_all(path: Path, markers: Sequence[bytes]) -> bool:
    # Without its zero bytes UTF-16 matches too, and then gets the message that asks for UTF-8.
    content = path.read_bytes().replace(b"\0", b"").lower()
    return all(marker in content for marker in markers)


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = files_under(root, SUFFIXES | LABEL_SUFFIXES)
        self._images: defaultdict[str, list[Path]] = defaultdict(list)
        for path in self.with_suffix(*SUFFIXES):
            self._images[folded(path.stem)].append(path)
        folders = {part for path in self.files for part in self.parts(path)[:-1]}
        lists = {path.name for path in self.with_suffix(".json", ".xml") if not self.has_image(path.stem)}
        self.splits = SplitNames(folders | lists)

    def containing(self, suffix: str, *markers: bytes) -> list[Path]:
        """The files with all of these in their text. That tells a damaged label file from one of another kind."""
        return [path for path in self.with_suffix(suffix) if _has_all(path, markers)]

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
        split = labels.split or self.splits.of(home)

        def fit(path: Path) -> tuple[int, ...]:
            parts = self.parts(path)
            return (
                folded(path.name) == wanted.name,
                _shared_start(parts[-2::-1], wanted.parts[-2::-1]),
                _shared_start(parts[:-1], home[:-1]),
                len(set(parts[:-1]) & set(home[:-1])),
                self.splits.of(parts[:-1]) == split,
                "images" in "/".join(parts[:-1]),  # not the mask of the same name
            )

        fits = {path: fit(path) for path in self._images.get(stem, [])}
        best = max(fits.values(), default=None)
        return [path for path, score in fits.items() if score == best]
