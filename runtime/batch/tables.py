"""Rows of results as CSV, JSON lines and COCO JSON."""

import csv
import io
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssd_deploy.boxes import UNNAMED
from ssd_deploy.outputs import MODEL_LABELLED
from ssd_deploy.runtime.batch.job import Row

COCO_FORMAT_VERSION = 2


class Table(ABC):
    """A file that grows by a line for each row."""

    header = b""

    @abstractmethod
    def line(self, row: Row) -> bytes: ...

    def whole(self, rows: Iterable[Row]) -> Iterator[bytes]:
        yield self.header
        yield from map(self.line, rows)


class JsonLines(Table):
    def line(self, row: Row) -> bytes:
        return json.dumps(row).encode() + b"\n"


class Csv(Table):
    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = [] if list(classes) == [UNNAMED] else classes
        counts = ["count", *(f"count {name}" for name in self.classes)]
        ranges = [f"{end} {name}" for name in self.classes for end in ("low", "high")]
        self.header = _csv_line(["image", "frame", *counts, "time", "low", "high", "check", *ranges])

    def line(self, row: Row) -> bytes:
        # A spreadsheet runs a cell that starts with =, +, - or @. With "./" before it, it is text and the same path.
        image = row["image"] if row["image"][0].isalnum() or row["image"][0] in "./\\_" else f"./{row['image']}"
        parts = [row, *(row["classes"][name] for name in self.classes)]
        low, high, *ranges = (end for part in parts for end in part["range"] or ("", ""))
        codes = " ".join(dict.fromkeys(reason["code"] for reason in row["check"]))
        counts = (part["count"] for part in parts)
        return _csv_line([image, row.get("frame", ""), *counts, row.get("time", ""), low, high, codes, *ranges])


def _csv_line(cells: list[Any]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return text.getvalue().encode(errors="surrogateescape")


@dataclass
class Coco:
    """Each object is a box with one keypoint. File names are relative to the document's `folder`."""

    classes: Sequence[str]
    folder: Path

    def whole(self, rows: Iterable[Row]) -> Iterator[bytes]:
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for image_id, row in enumerate(rows, 1):
            name = Path(os.path.relpath(row["image"], self.folder)).as_posix()
            stated: dict[str, Any] = {key: row[key] for key in ("width", "height", "frame", "time") if key in row}
            images.append({"id": image_id, "file_name": name, "license": 0, **stated})
            for entry in row["objects"]:
                category = self.classes.index(entry["class"]) + 1
                ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": category}
                annotations.append(
                    ids | _annotation((entry["x"], entry["y"]), entry["box"]) | {"score": entry["score"]}
                )
        categories = [
            {"id": number, "name": name, "supercategory": "", "keypoints": ["centre"], "skeleton": []}
            for number, name in enumerate(self.classes, 1)
        ]
        document = {
            "info": {"description": MODEL_LABELLED, "version": str(COCO_FORMAT_VERSION)},
            "licenses": [{"id": 0, "name": "", "url": ""}],
            "categories": categories,
            "images": images,
            "annotations": annotations,
        }
        yield json.dumps(document).encode()


def _annotation(point: Sequence[float], box: Sequence[float]) -> dict[str, Any]:
    left, top, right, bottom = box
    return {
        "bbox": [round(value, 1) for value in (left, top, right - left, bottom - top)],
        "area": round((right - left) * (bottom - top), 1),
        "segmentation": [],
        "iscrowd": 0,
        "keypoints": [*point, 2],
        "num_keypoints": 1,
    }
