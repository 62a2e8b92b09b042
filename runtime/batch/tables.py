"""Rows of results as CSV, JSON lines and COCO JSON."""

import csv
import io
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ssd_deploy.boxes import UNNAMED
from ssd_deploy.runtime.batch.job import Row


class JsonLines:
    header = b""

    def line(self, row: Row) -> bytes:
        return json.dumps(row).encode() + b"\n"


class Csv:
    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = [] if list(classes) == [UNNAMED] else classes
        self.header = _csv_line(["image", "frame", "count", *(f"count {name}" for name in self.classes)])

    def line(self, row: Row) -> bytes:
        # A spreadsheet runs a cell that starts with =, +, - or @. With "./" before it, it is text and the same path.
        image = row["image"] if row["image"][0].isalnum() or row["image"][0] in "./\\_" else f"./{row['image']}"
        counts = [row["count"], *(row["classes"][name]["count"] for name in self.classes)]
        return _csv_line([image, row.get("frame", ""), *counts])


def _csv_line(cells: list[Any]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return text.getvalue().encode(errors="surrogateescape")


def coco_document(rows: Iterable[Row], classes: Sequence[str], path: Path) -> bytes:
    """Each point is one keypoint, in a box of the exemplars' size. File names are relative to the document."""
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, row in enumerate(rows, 1):
        name = Path(os.path.relpath(row["image"], path.parent)).as_posix()
        images.append(
            {"id": image_id, "file_name": name} | {key: row[key] for key in ("width", "height", "frame") if key in row}
        )
        for category_id, label in enumerate(classes, 1):
            width, height = row["classes"][label]["object_size"]
            for x, y in row["classes"][label]["points"]:
                left, top = max(0, x - width / 2), max(0, y - height / 2)
                sides = min(row["width"], x + width / 2) - left, min(row["height"], y + height / 2) - top
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": image_id,
                        "category_id": category_id,
                        "bbox": [round(value, 1) for value in (left, top, *sides)],
                        "area": round(sides[0] * sides[1], 1),
                        "iscrowd": 0,
                        "keypoints": [x, y, 2],
                        "num_keypoints": 1,
                    }
                )
    categories = [{"id": i, "name": name, "keypoints": ["centre"], "skeleton": []} for i, name in enumerate(classes, 1)]
    info = {"description": "Model-labelled by ssd-deploy"}
    return json.dumps({"info": info, "images": images, "annotations": annotations, "categories": categories}).encode()
