"""What the readers of all label formats share."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ssd_deploy.errors import InputError
from ssd_deploy.files import read_text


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
    model_labelled: bool = False  # `count --coco` wrote it


@contextmanager
def reading(where: object, form: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (LookupError, ValueError, TypeError, AttributeError, SyntaxError, RecursionError, yaml.YAMLError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{where} is not {form}: {reason}") from error


def read_json(path: Path, form: str) -> Any:
    with reading(path, form):
        return json.loads(read_text(path))


def number_rows(path: Path, form: str, least: int) -> Iterator[tuple[int, list[float]]]:
    """Each line's number, and its `least` or more values."""
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if words := _words(line):
            with reading(f"{path}, line {number},", form):
                if len(words) < least:
                    raise ValueError(f"it has {len(words)} values")
                row = [float(word) for word in words]
            yield number, row


def _words(line: str) -> list[str]:
    words = re.findall(r"[^\s;\"]+", line.partition("#")[0].replace('","', " "))
    # Where spaces or semicolons separate the values, a comma inside one is its decimal mark.
    words = words[0].split(",") if len(words) == 1 else [word.strip(",").replace(",", ".") for word in words]
    return list(filter(None, words))


def hull(coordinates: object) -> list[float]:
    corners = np.array(coordinates, float).reshape(-1, 2)
    return [*corners.min(0), *corners.max(0)]


def turned(box: Sequence[float], degrees: float, pivot: Sequence[float] | None = None) -> list[float]:
    """The upright box around one that is turned clockwise about `pivot`, or else about its centre."""
    if not degrees:
        return list(box)
    left, top, right, bottom = box
    corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
    centre = corners.mean(0) if pivot is None else np.array(pivot)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return hull((corners - centre) @ [[cos, sin], [-sin, cos]] + centre)


def around_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> list[float]:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    half_width, half_height = np.hypot(radius_x * cos, radius_y * sin), np.hypot(radius_x * sin, radius_y * cos)
    return [x - half_width, y - half_height, x + half_width, y + half_height]
