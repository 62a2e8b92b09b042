"""Which form the boxes came in: a mapping, a file, command-line words, JSON or bare numbers."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssd_deploy.boxes.rows import (
    ORDER,
    UNNAMED,
    Classes,
    box_columns,
    class_named_in,
    from_numbers,
    from_record,
    is_number,
    merged,
    numbers_in,
    plain_title,
    words_in,
)
from ssd_deploy.boxes.table import parse_table
from ssd_deploy.errors import InputError
from ssd_deploy.files import read_text
from ssd_deploy.limits import MAX_CLASSES, MAX_EXEMPLARS, MAX_TEXT_BYTES

FILE_SUFFIXES = (".txt", ".csv", ".tsv", ".json")
CLASS_START = re.compile(r"([^=\[{]+)=(.*)", re.DOTALL)
# Keys beside "boxes" that are no classes.
NAME_LISTS = ("labels", "classes")
DESCRIPTIONS = ("image", "file", "filename", "path", "size", "imagesize", "shape", "scores", "meta", "metadata", "info")


def parse_boxes(boxes: Any) -> Classes:
    """From numbers, text, a file's path, a list of texts and paths, or a mapping of class names to any of these."""
    return _within_limits(_parse(_with_paths(boxes), UNNAMED))


def parse_box_text(text: str) -> Classes:
    """For text from a client: nothing in it is taken for a path."""
    return _within_limits(_parse(text, UNNAMED))


def _within_limits(classes: Classes) -> Classes:
    if not classes:
        raise InputError(f"no boxes were given. A box is {ORDER}.")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"there are {len(classes)} classes; the limit is {MAX_CLASSES}.")
    for name, rows in classes.items():
        if len(rows) > MAX_EXEMPLARS:
            raise InputError(f"'{name}' has {len(rows)} boxes; the limit is {MAX_EXEMPLARS}, and 3 is usually enough.")
    return classes


def _with_paths(value: Any) -> Any:
    """Words that name files become paths. Only here is text ever taken for a path."""
    if isinstance(value, dict):
        return value if _record_columns(value) else {name: _with_paths(item) for name, item in value.items()}
    words = [value] if isinstance(value, str) else value
    if isinstance(words, list | tuple) and all(isinstance(word, str) for word in words):
        return [part for word in words for part in _word_with_path(word)]
    return value


def _word_with_path(word: str) -> list[str | Path]:
    name, _, rest = word.partition("=")
    if os.path.isfile(word):  # noqa: PTH113 (Path.is_file raises on text too long to be a name)
        return [Path(word)]
    return [f"{name}=", Path(rest)] if os.path.isfile(rest) else [word]  # noqa: PTH113


def _parse(value: Any, name: str) -> Classes:
    """`name` is the class of the boxes that name none themselves."""
    if isinstance(value, dict):
        return _parse_mapping(value, name)
    if isinstance(value, os.PathLike):
        return _parse_file(Path(value), name)
    if isinstance(value, str):
        return _parse_words([value], name)
    if isinstance(value, list | tuple) and all(isinstance(item, str | Path) for item in value):
        return _parse_words(value, name)
    if isinstance(value, list | tuple) and any(isinstance(item, dict | os.PathLike) for item in value):
        return merged(_parse(item, name) for item in value)
    return {} if value is None else from_numbers(value, name)


def _parse_mapping(mapping: dict[Any, Any], name: str) -> Classes:
    """One box with named numbers, a wrapper such as {"image": ..., "boxes": ...}, or else classes by name."""
    record = {plain_title(key): item for key, item in mapping.items()}
    if columns := _record_columns(mapping):
        return from_record(record, columns, name)
    if len(record) == len(mapping) and _is_wrapper(record):
        return _parse_wrapper(record, name)
    return merged(_parse(item, str(key)) for key, item in mapping.items())


def _record_columns(mapping: dict[Any, Any]) -> tuple[str, ...] | None:
    """None also for classes that happen to be called left, top, right and bottom."""
    record = {plain_title(key): item for key, item in mapping.items()}
    columns = box_columns(record)
    return None if columns and all(_is_nested(record[column]) for column in columns) else columns


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray) and any(not np.isscalar(item) for item in value)


def _is_wrapper(record: dict[str, Any]) -> bool:
    """Beside any other class, "boxes" is a class too. So is an array, which is what parsing gives."""
    if "boxes" not in record or (len(record) == 1 and isinstance(record["boxes"], np.ndarray)):
        return False
    return not any(_is_class(key, item) for key, item in record.items() if key != "boxes")


def _is_class(key: str, value: Any) -> bool:
    """Whether this entry is meant as boxes, be they well formed or not."""
    if key in DESCRIPTIONS or key in NAME_LISTS:
        return _is_nested(value)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        value = value[0]
    if isinstance(value, str):
        return sum(map(is_number, words_in(value))) > 2 or value.lower().endswith(FILE_SUFFIXES)
    return value is not None and not np.isscalar(value)


def _parse_wrapper(record: dict[str, Any], name: str) -> Classes:
    names = next((record[key] for key in NAME_LISTS if key in record), None)
    if names is None:
        single = {key: item[0] if isinstance(item, list) and item else item for key, item in record.items()}
        return _parse(record["boxes"], class_named_in(single, name))
    boxes = _parse(record["boxes"], name).get(name, np.empty((0, 4)))
    if np.shape(names) != (len(boxes),):
        raise InputError("a list of labels beside 'boxes' needs one label for each box.")
    return merged({str(label): box[None]} for label, box in zip(names, boxes, strict=True))


def _parse_words(words: Sequence[str | Path], name: str) -> Classes:
    """Command-line words. A box may be split over several, and `NAME=` starts a class."""
    runs: list[tuple[str, list[str]]] = [(name, [])]
    from_files = []
    for word in words:
        current_name, current_words = runs[-1]
        if isinstance(word, Path):
            from_files.append(_parse_file(word, current_name))
        elif start := CLASS_START.fullmatch(word):
            runs.append((start[1].strip(), [start[2]]))
        else:
            current_words.append(word)
    return merged([*from_files, *(_parse_text(" ".join(run), run_name) for run_name, run in runs)])


def _parse_text(text: str, name: str) -> Classes:
    if "{" in text:
        return _parse_json(text, name)
    _refuse_odd_groups(text)
    return from_numbers(numbers_in(text), name)


def _refuse_odd_groups(text: str) -> None:
    """Commas bind tighter than the other separators, so "1,2,3 4,5,6,7,8" is a slip and not two boxes."""
    tight = ",".join(part.strip() for part in text.split(","))
    for group in re.split(r"[\s;|()\[\]]+", tight):
        if (size := len(numbers_in(group))) > 1 and size % 2:
            raise InputError(f"'{group[:80]}' has {size} numbers. A box is {ORDER}.")


def _parse_json(text: str, name: str) -> Classes:
    try:
        return _parse(json.loads(text, object_pairs_hook=without_repeats), name)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"the boxes are not valid JSON ({error}).") from error


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON itself would keep only the last."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise InputError(f"'{key}' is given twice. Put all that belongs to it in one list.")
        mapping[key] = value
    return mapping


def _parse_file(path: Path, name: str) -> Classes:
    if not path.is_file():
        raise InputError(f"there is no file at {path}.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_TEXT_BYTES >> 20} MB for a file of boxes.")
    text = read_text(path)
    is_json = text.lstrip().startswith("[") or any(line.lstrip().startswith("{") for line in text.splitlines())
    try:
        return _parse_text(text, name) if is_json else parse_table(text, name)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
