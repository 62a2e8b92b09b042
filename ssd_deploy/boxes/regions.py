"""Regions to count in, as people type them and pass them: boxes, circles and polygons, with or without names."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ssd_deploy.boxes.forms import without_repeats
from ssd_deploy.boxes.rows import ORDER, finite_array, is_number, tidy_name, words_in
from ssd_deploy.errors import InputError
from ssd_deploy.limits import MAX_REGION_CORNERS, MAX_REGIONS

Regions = dict[str, list[np.ndarray]]  # name -> the polygons [N, 2] that make it up

NAMELESS = ""
CIRCLE = "circle:"
CIRCLE_CORNERS = 256  # its sides then stay within a ten-thousandth of the radius
FORMS = f"A region is one box, {ORDER}, or three or more x,y corners, or {CIRCLE}X,Y,RADIUS."


def parse_region(region: Any) -> np.ndarray:
    """A box, a circle or the corners of a polygon, as numbers or text -> a polygon [N, 2]."""
    if isinstance(region, str) and (text := region.strip().lower()).startswith(CIRCLE):
        return circle(_numbers(text.removeprefix(CIRCLE)))
    values = finite_array(_numbers(region) if isinstance(region, str) else region).ravel()
    if len(values) == 4 and (values[2:] > values[:2]).all():
        return values[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)
    if len(values) < 6 or len(values) % 2:
        raise InputError(f"'{','.join(f'{value:g}' for value in values[:8])}' is no region. {FORMS}")
    return values.reshape(-1, 2)


def parse_regions(regions: Any) -> Regions:
    """One region, or several by name: as a mapping, or as text in which NAME= starts each. No text is a path."""
    if isinstance(regions, str):
        regions = _from_json(regions) if regions.lstrip().startswith("{") else _by_name(regions.split())
    elif isinstance(regions, list | tuple) and regions and all(isinstance(word, str) for word in regions):
        regions = _from_json(" ".join(regions)) if regions[0].lstrip().startswith("{") else _by_name(regions)
    elif not isinstance(regions, Mapping):
        regions = {NAMELESS: regions}
    return gathered((name, shape) for name, shapes in regions.items() for shape in _shapes(shapes))


def gathered(named_shapes: Iterable[tuple[Any, Any]]) -> Regions:
    """Shapes of one name make one region."""
    regions: Regions = {}
    for name, shape in named_shapes:
        regions.setdefault(tidy_name(str(name)), []).append(parse_region(shape))
        if len(regions) > MAX_REGIONS:
            raise InputError(f"there are more regions than the limit of {MAX_REGIONS}.")
    if not regions:
        raise InputError(f"no region was given. {FORMS}")
    if sum(map(len, polygons_of(regions))) > MAX_REGION_CORNERS:
        raise InputError(f"the regions have more corners than the limit of {MAX_REGION_CORNERS}.")
    return regions


def polygons_of(regions: Regions) -> list[np.ndarray]:
    return [polygon for polygons in regions.values() for polygon in polygons]


def circle(numbers: Any) -> np.ndarray:
    values = finite_array(numbers)
    if values.shape != (3,) or values[2] <= 0:
        raise InputError(f"a circle is {CIRCLE}X,Y,RADIUS, with a radius above 0.")
    angles = np.linspace(0, 2 * np.pi, CIRCLE_CORNERS, endpoint=False)
    return values[:2] + values[2] * np.column_stack([np.cos(angles), np.sin(angles)])


def with_holes(outline: np.ndarray, holes: Sequence[np.ndarray]) -> np.ndarray:
    """One polygon, which goes to each hole and returns along the same line, so that the two ways cancel."""
    rings = [np.vstack([ring, ring[:1], outline[:1]]) for ring in (outline, *holes)]
    return np.vstack(rings) if holes else outline


def _numbers(text: str) -> list[float]:
    words = words_in(text)
    if strange := [word for word in words if not is_number(word)]:
        raise InputError(f"'{strange[0][:80]}' is not a number. {FORMS} A file of regions goes with --regions.")
    return [float(word) for word in words]


def _shapes(value: Any) -> Sequence[Any]:
    """A list of polygons, or of texts, is one region in several parts."""
    is_list = isinstance(value, list | tuple) and len(value) > 0
    return value if is_list and all(map(_is_whole_shape, value)) else [value]


def _is_whole_shape(value: Any) -> bool:
    return not is_number(value) if isinstance(value, str) else finite_array(value).size > 2


def _by_name(words: Iterable[str]) -> dict[str, list[str]]:
    runs: list[tuple[str, list[str]]] = [(NAMELESS, [])]
    for word in words:
        if start := re.fullmatch(r"([^=]+)=(.*)", word, re.DOTALL):
            runs.append((start[1], [start[2]]))
        else:
            runs[-1][1].append(word)
    named: dict[str, list[str]] = {}
    for name, run in runs:
        if run:
            named.setdefault(name, []).append(" ".join(run))
    return named


def _from_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"the regions are not valid JSON ({error}).") from error
