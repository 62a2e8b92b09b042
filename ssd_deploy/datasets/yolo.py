"""YOLO text files. A row is a class and then a box or a polygon, perhaps with keypoints, a score and a track."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ssd_deploy.datasets.benchmarks import carpk_files
from ssd_deploy.datasets.folder import Folder
from ssd_deploy.datasets.reading import Labels, hull, number_rows, reading
from ssd_deploy.errors import InputError
from ssd_deploy.files import read_text

FORM = "YOLO's 'class x y width height' or a polygon"
CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "labels.txt")
BOX_VALUES = 4
MOST_EXTRAS = 2  # a score and a track's number

Values = list[float]  # a row without its class


def yolo_files(folder: Folder) -> list[Path]:
    others = {*carpk_files(folder), *folder.named(*CLASS_LISTS)}
    texts = [path for path in folder.with_suffix(".txt") if path not in others]
    in_labels = {path for path in texts if "labels" in folder.parts(path)[:-1]}
    paths = [path for path in texts if path in in_labels or folder.has_image(path.stem)]
    if in_labels or any(map(_is_mostly_numbers, paths)):
        return paths
    # Captions lie beside images in the same way.
    return [path for path in paths if not path.read_bytes().strip()]


def _is_mostly_numbers(path: Path) -> bool:
    content = path.read_bytes().replace(b"\0", b"")  # so that UTF-16 gets the message that asks for UTF-8
    return len(re.findall(rb"\d+", content)) > len(re.findall(rb"[A-Za-z]+", content))


def read_yolo(folder: Folder, paths: list[Path]) -> Iterator[Labels]:
    settings = _settings(folder)
    names = _names(folder, settings)
    files = {path: list(number_rows(path, FORM, least=1 + BOX_VALUES)) for path in paths}
    long_rows = [row[1:] for rows in files.values() for _, row in rows if len(row) > 2 + BOX_VALUES]
    are_boxes = _start_with_boxes(long_rows, settings, folder.root)
    are_tracked = len(long_rows) > 3 and all(_is_track_number(values[-1]) for values in long_rows)
    for path, rows in files.items():
        labels = Labels(path.stem, path, normalised=True)
        for number, (index, *values) in rows:
            if not index.is_integer():
                raise InputError(f"{path}, line {number}, is not {FORM}: its class {index:g} is not a whole number")
            is_box = are_boxes or len(values) <= BOX_VALUES + 1
            box = _corners(values) if is_box else hull(_outline(values, are_tracked))
            labels.boxes[names.get(f"{index:g}", f"class {index:g}")].append(box)
        yield labels


def _start_with_boxes(rows: list[Values], settings: dict[str, Any], root: Path) -> bool:
    """Whether the long rows are boxes with more behind them, and not polygons. One row alone could be either."""
    if settings.get("task") in ("segment", "obb"):
        return False
    if not rows or settings.get("kpt_shape") or settings.get("task") in ("pose", "detect"):
        return True
    if all(len(values) == BOX_VALUES + MOST_EXTRAS and _is_track_number(values[-1]) for values in rows):
        return True
    if _have_visibility_flags(rows):
        return True
    if any(_look_like_poses(rows, dimensions) for dimensions in (2, 3)):
        raise InputError(
            f"the YOLO rows in {root} may be boxes with keypoints, or polygons. "
            "Say which in a data.yaml there, with the line 'task: pose' or 'task: segment'."
        )
    return False


def _is_track_number(value: float) -> bool:
    return value >= 1 and value.is_integer()


def _keypoints(values: Values, dimensions: int) -> np.ndarray:
    count = (len(values) - BOX_VALUES) // dimensions
    return np.reshape(values[BOX_VALUES : BOX_VALUES + count * dimensions], (count, dimensions))


def _have_visibility_flags(rows: list[Values]) -> bool:
    flags = {flag for values in rows for flag in _keypoints(values, 3)[:, 2]}
    return 2 in flags and flags <= {0, 1, 2} and len({len(values) for values in rows}) == 1


def _look_like_poses(rows: list[Values], dimensions: int) -> bool:
    """Keypoints lie in their box, and its width and height, taken for a point, mostly do not.

    A polygon's second corner, which stands where these do, lies among its others.
    """

    def inside(points: np.ndarray, values: Values) -> np.ndarray:
        return (np.abs(points - values[:2]) <= 0.75 * np.array(values[2:4])).all(1)

    if max(map(len, rows)) - min(map(len, rows)) > MOST_EXTRAS:
        return False
    placed = [points[points.any(1)] for points in (_keypoints(values, dimensions)[:, :2] for values in rows)]
    keypoints_inside = np.concatenate(list(map(inside, placed, rows)))
    sides_inside = np.concatenate([inside(np.array([values[2:4]]), values) for values in rows])
    return bool(keypoints_inside.size and keypoints_inside.mean() >= 0.5 and sides_inside.mean() < 0.5)


def _corners(values: Values) -> list[float]:
    x, y, width, height = values[:BOX_VALUES]
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def _outline(values: Values, are_tracked: bool) -> Values:
    """A polygon's coordinates, without a score or a track's number."""
    if are_tracked or (values[-1] > 1 and _is_track_number(values[-1])):
        values = values[:-1]
    return values[: len(values) // 2 * 2]


def _settings(folder: Folder) -> dict[str, Any]:
    """Of the data files: YAML with a key that such files have."""
    settings: dict[str, Any] = {}
    for path in folder.with_suffix(".yaml", ".yml"):
        with reading(path, "a YOLO data file"):
            document = yaml.safe_load(read_text(path))
        if isinstance(document, dict):
            settings |= {key: document[key] for key in ("names", "kpt_shape", "task") if document.get(key)}
    return settings


def _names(folder: Folder, settings: dict[str, Any]) -> dict[str, str]:
    names = settings.get("names")
    if not isinstance(names, list | dict):
        listings = folder.named(*CLASS_LISTS)
        names = [line for path in listings[-1:] for line in read_text(path).splitlines() if line.strip()]
    numbered = names.items() if isinstance(names, dict) else enumerate(names)
    return {str(index): str(name).strip() for index, name in numbered}
