"""Label Studio's JSON and JSON-MIN exports. Coordinates are percentages of the image."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np

from ssd_deploy.boxes import UNNAMED
from ssd_deploy.datasets.folder import Folder
from ssd_deploy.datasets.reading import Labels, around_ellipse, hull, read_json, reading, turned
from ssd_deploy.images import SUFFIXES

FORM = "Label Studio JSON"
UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-")

Region = dict[str, Any]  # a shape's values, with its labels and the image's size


def label_studio_files(folder: Folder) -> list[Path]:
    return folder.containing(".json", b'"original_width"')


def read_label_studio(folder: Folder, paths: list[Path]) -> Iterator[Labels]:
    for path in paths:
        with reading(path, FORM):
            tasks = read_json(path, FORM)
            for task in tasks if isinstance(tasks, list) else [tasks]:
                image = _image_name(task.get("data", task), folder)
                for regions in _submissions(task):
                    labels = Labels(image, path, split=folder.splits.of(folder.parts(path)))
                    for region in regions:
                        _add(labels, region)
                    yield labels


def _image_name(data: dict[str, Any], folder: Folder) -> str:
    addresses = [urlsplit(value) for value in data.values() if isinstance(value, str)]
    # Local storage names a file as /data/local-files/?d=PATH.
    names = [PurePosixPath(parse_qs(url.query).get("d", [unquote(url.path)])[0]) for url in addresses]
    name = next((name for name in names if name.suffix.lower() in SUFFIXES), None)
    if not name:
        raise ValueError("a task names no image")
    if not folder.has_image(name.stem) and UPLOAD_PREFIX.match(name.name):
        name = name.with_name(UPLOAD_PREFIX.sub("", name.name, 1))
    if not folder.has_image(name.stem):  # an upload's spaces become underscores
        spaced = name.with_name(name.name.replace("_", " "))
        name = spaced if folder.has_image(spaced.stem) else name
    return str(name)


def _submissions(task: dict[str, Any]) -> list[list[Region]]:
    """The regions of each submitted annotation. Predictions, drafts and skipped tasks are no labels."""
    if "data" not in task:  # JSON-MIN
        lists = [value for value in task.values() if isinstance(value, list)]
        regions = [item for items in lists for item in items if isinstance(item, dict) and "original_width" in item]
        return [regions] if regions else []
    submitted = [entry for entry in task.get("annotations") or [] if not entry.get("was_cancelled")]
    trusted = [entry for entry in submitted if entry.get("ground_truth")] or submitted
    return [_regions(entry["result"]) for entry in trusted]


def _regions(results: list[dict[str, Any]]) -> list[Region]:
    """A shape and its label may be two results with one id."""
    regions: dict[object, Region] = {}
    for number, result in enumerate(results):
        if "original_width" in result:
            size = {key: result[key] for key in ("original_width", "original_height")}
            regions.setdefault(result.get("id", number), {}).update(result["value"] | size)
    return list(regions.values())


def _add(labels: Labels, region: Region) -> None:
    names = [value[0] for key, value in region.items() if key.endswith("labels") and value]
    name = str(names[0]).strip() if names else UNNAMED
    labels.size = float(region["original_width"]), float(region["original_height"])
    to_pixels, degrees = np.divide(labels.size, 100), float(region.get("rotation") or 0)

    def pair(first: str, second: str) -> list[float]:
        return (np.array([region[first], region[second]], float) * to_pixels).tolist()

    if "points" in region:
        labels.boxes[name].append(hull(np.array(region["points"], float) * to_pixels))
    elif "x" not in region:
        raise ValueError(
            f"{labels.image} has a brush or other shape; only boxes, polygons, ellipses and points are read"
        )
    elif "radiusX" in region:
        (x, y), (radius_x, radius_y) = pair("x", "y"), pair("radiusX", "radiusY")
        labels.boxes[name].append(around_ellipse(x, y, radius_x, radius_y, degrees))
    elif "height" in region:
        (x, y), (width, height) = pair("x", "y"), pair("width", "height")
        labels.boxes[name].append(turned([x, y, x + width, y + height], degrees, pivot=(x, y)))
    else:
        labels.points[name].append(pair("x", "y"))
