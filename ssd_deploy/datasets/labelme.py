"""LabelMe: a JSON file for each image."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ssd_deploy.boxes import UNNAMED
from ssd_deploy.datasets.folder import Folder
from ssd_deploy.datasets.reading import Labels, around_ellipse, hull, read_json, reading

FORM = "LabelMe JSON"
OUTLINES = ("polygon", "rectangle", "mask", "rotation", "oriented_rectangle")  # their points span the object


def labelme_files(folder: Folder) -> list[Path]:
    return folder.containing(".json", b'"shapes"', b'"imagepath"')


def read_labelme(folder: Folder, paths: list[Path]) -> Iterator[Labels]:
    for path in paths:
        with reading(path, FORM):
            document = read_json(path, FORM)
            # Files get renamed in pairs, which leaves imagePath stale.
            image = path.stem if folder.has_image(path.stem) else document["imagePath"]
            size = float(document.get("imageWidth") or 0), float(document.get("imageHeight") or 0)
            labels = Labels(image, path, size=size)
            _add_shapes(labels, document["shapes"])
            yield labels


def _add_shapes(labels: Labels, shapes: list[dict[str, Any]]) -> None:
    """Shapes with one label and one group are the parts of one object."""
    objects: dict[tuple[str, object], list[list[float]]] = {}
    for number, shape in enumerate(shapes):
        name, kind = str(shape.get("label") or UNNAMED).strip(), shape.get("shape_type") or "polygon"
        if kind in ("point", "points"):
            labels.points[name] += [[float(x), float(y)] for x, y in shape["points"]]
        else:
            group = ("alone", number) if shape.get("group_id") is None else shape["group_id"]
            objects.setdefault((name, group), []).append(_box(kind, shape["points"]))
    for (name, _), parts in objects.items():
        labels.boxes[name].append(hull(parts))


def _box(kind: str, points: list[list[float]]) -> list[float]:
    if kind in OUTLINES:
        return hull(points)
    if kind == "circle":
        (x, y), on_rim = points
        radius = math.dist((x, y), on_rim)
        return around_ellipse(x, y, radius, radius)
    raise ValueError(f"it has a {kind}; only rectangles, polygons, circles, masks and points are read")
