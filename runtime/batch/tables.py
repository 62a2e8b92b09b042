"""Rows of results as CSV, JSON lines, COCO JSON and GeoJSON."""

import csv
import io
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ssd_deploy.boxes import UNNAMED
from ssd_deploy.outputs import MODEL_LABELLED
from ssd_deploy.runtime.batch.job import Row
from ssd_deploy.runtime.maps.georeference import Georeference

COCO_FORMAT_VERSION = 2
GEOJSON_FORMAT_VERSION = 1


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
    def __init__(self, classes: Sequence[str], regions: Sequence[str] = ()) -> None:
        self.regions = regions
        self.classes = [] if list(classes) == [UNNAMED] else classes
        counts = ["count", *(f"count {name}" for name in self.classes)]
        ranges = [f"{end} {name}" for name in self.classes for end in ("low", "high")]
        by_region = [f"{title} in {region}" for region in regions for title in counts]
        self.header = _csv_line(["image", "frame", *counts, "time", "low", "high", "check", *ranges, *by_region])

    def line(self, row: Row) -> bytes:
        # A spreadsheet runs a cell that starts with =, +, - or @. With "./" before it, it is text and the same path.
        image = row["image"] if row["image"][0].isalnum() or row["image"][0] in "./\\_" else f"./{row['image']}"
        parts = [row, *(row["classes"][name] for name in self.classes)]
        low, high, *ranges = (end for part in parts for end in part["range"] or ("", ""))
        codes = " ".join(dict.fromkeys(reason["code"] for reason in row["check"]))
        counts = (part["count"] for part in parts)
        frame, time = row.get("frame", ""), row.get("time", "")
        return _csv_line([image, frame, *counts, time, low, high, codes, *ranges, *self._by_region(row)])

    def _by_region(self, row: Row) -> Iterator[Any]:
        """A region that this photo lacks has empty cells."""
        for name in self.regions:
            part = row["regions"].get(name)
            yield part["count"] if part else ""
            yield from (part["classes"][kind] if part else "" for kind in self.classes)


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


class GeoJson:
    """A point for each object, in the first raster's coordinate system."""

    def whole(self, rows: Iterable[Row]) -> Iterator[bytes]:
        about = f'"description": "{MODEL_LABELLED}", "format": {GEOJSON_FORMAT_VERSION}'
        yield f'{{"type": "FeatureCollection", {about}, '.encode()
        crs, separator = None, "\n"
        for row in rows:
            if crs is None:
                crs = row["map"]["crs"]
                yield f'"crs": {json.dumps({"type": "name", "properties": {"name": crs}})}, "features": ['.encode()
            for feature in _features(row, crs):
                yield (separator + json.dumps(feature)).encode()
                separator = ",\n"
        yield b"\n]}\n" if crs else b'"features": []}\n'


def _features(row: Row, crs: str) -> Iterator[dict[str, Any]]:
    points = np.reshape([(entry["x"], entry["y"]) for entry in row["objects"]], (-1, 2))
    source: Row = {key: row[key] for key in ("image", "frame") if key in row}
    for entry, place in zip(row["objects"], Georeference(**row["map"]).to_map(points, crs).tolist(), strict=True):
        properties = {
            "class": entry["class"],
            "score": entry["score"],
            **source,
            "column": entry["x"],
            "row": entry["y"],
        }
        yield {"type": "Feature", "properties": properties, "geometry": {"type": "Point", "coordinates": place}}


Form = Table | Coco | GeoJson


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
