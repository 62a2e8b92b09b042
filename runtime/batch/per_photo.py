"""Files that give each photo its own regions or corrections."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from ssd_deploy.boxes import Regions, parse_regions, tidy_name
from ssd_deploy.boxes.forms import without_repeats
from ssd_deploy.boxes.region_table import EVERY_PHOTO, parse_region_table
from ssd_deploy.boxes.rows import finite_array
from ssd_deploy.errors import InputError
from ssd_deploy.files import log, read_text
from ssd_deploy.limits import MAX_PHOTO_LIST_BYTES
from ssd_deploy.runtime.batch.sources import absolute
from ssd_deploy.runtime.counting.decisions import Decision, Review
from ssd_deploy.runtime.counting.schema import Object
from ssd_deploy.runtime.maps.areas import Areas

FORMAT_VERSION = 1


@dataclass(frozen=True)
class PerPhoto[T]:
    source: Path
    entries: dict[Path, T]  # by input
    every_entry: list[T]  # also those of photos that are not among the inputs

    @classmethod
    def matched(cls, source: Path, named: Mapping[str, T], inputs: Sequence[Path]) -> "PerPhoto[T]":
        """An input takes the entry that names the longest end of its path, with or without its suffix."""
        by_parts = {PurePosixPath(tidy_name(name).replace("\\", "/")).parts: name for name in named}
        entries, owners = dict[Path, T](), dict[str, Path]()
        for path in inputs:
            name = next((by_parts[end] for end in _ends(path) if end in by_parts), EVERY_PHOTO)
            if name != EVERY_PHOTO and owners.setdefault(name, path) != path:
                raise InputError(f"{source} names {name}: is that {owners[name]} or {path}? Write more of its path.")
            if name in named:
                entries[path] = named[name]
        if unused := [name for name in named if name not in owners and name != EVERY_PHOTO]:
            log.info("%s names %d images that are not being counted, such as %s.", source, len(unused), unused[0])
        return cls(source, entries, list(named.values()))

    def on(self, path: Path) -> T:
        if path not in self.entries:
            raise InputError(f"{self.source} has no entry for {path}, and no {EVERY_PHOTO} for the others.")
        return self.entries[path]


RegionFile = PerPhoto[Regions | None] | Areas


def read_regions(path: Path, inputs: Sequence[Path]) -> RegionFile:
    """A table, JSON or GeoJSON."""
    text = _text(path)
    with _explained(path, "regions"):
        named: Mapping[str, Regions | None]
        if not text.lstrip().startswith(("{", "[")):
            named = parse_region_table(text)
        elif "type" in (document := json.loads(text, object_pairs_hook=without_repeats)):
            return Areas.from_geojson(document)
        else:
            named = {name: None if some is None else parse_regions(some) for name, some in _images(document).items()}
    return PerPhoto.matched(path, named, inputs)


def region_names(regions: Regions | RegionFile | None) -> list[str]:
    if isinstance(regions, Areas):
        regions = regions.regions
    every = regions.every_entry if isinstance(regions, PerPhoto) else [regions]
    return list(dict.fromkeys(name for some in every for name in some or () if name))


def read_corrections(path: Path, inputs: Sequence[Path]) -> PerPhoto[Review]:
    """As the page writes them. A photo that the file does not name has none."""
    text = _text(path)
    with _explained(path, "corrections"):
        named = {
            name: _review(entry) for name, entry in _images(json.loads(text, object_pairs_hook=without_repeats)).items()
        }
    return PerPhoto.matched(path, {EVERY_PHOTO: Review(), **named}, inputs)


def _review(entry: dict[str, Any]) -> Review:
    if "checked" in entry:
        return Review(checked=tuple(map(_object, entry["checked"])))
    return Review(tuple(map(_decision, entry["decisions"])))


def _decision(entry: dict[str, Any]) -> Decision:
    x, y, reach = finite_array([entry["x"], entry["y"], entry["reach"]]).tolist()
    return Decision(x, y, None if entry["name"] is None else str(entry["name"]), reach)


def _object(entry: dict[str, Any]) -> Object:
    x, y, *box = finite_array([entry["x"], entry["y"], *entry["box"]]).reshape(6).tolist()
    return {"class": str(entry["class"]), "x": x, "y": y, "box": box, "score": 1}


def _images(document: dict[str, Any]) -> dict[str, Any]:
    if document.get("format", FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(f"its format {document['format']} is newer than this release. Upgrade ssd-deploy.")
    return document["images"]


def _ends(path: Path) -> Iterator[tuple[str, ...]]:
    *folders, name = map(tidy_name, PurePosixPath(absolute(path).as_posix()).parts)
    for start in range(len(folders) + 1):
        yield (*folders[start:], name)
        yield (*folders[start:], PurePosixPath(name).stem)


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_PHOTO_LIST_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_PHOTO_LIST_BYTES >> 20} MB.")
    return read_text(path)


@contextmanager
def _explained(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (LookupError, ValueError, TypeError, AttributeError, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a file of {kind}: {reason}.") from error
