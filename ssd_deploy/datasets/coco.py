"""COCO JSON."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ssd_deploy.boxes import UNNAMED
from ssd_deploy.datasets.folder import Folder
from ssd_deploy.datasets.reading import Labels, hull, read_json, reading, turned
from ssd_deploy.outputs import MODEL_LABELLED

FORM = "COCO JSON"
OTHER_TASKS = re.compile(r"(captions|person_keypoints|stuff|panoptic|image_info)_", re.IGNORECASE)


def coco_files(folder: Folder) -> list[Path]:
    paths = folder.containing(".json", b'"images"', b'"file_name"')
    # COCO's own download labels each image for several tasks.
    return [path for path in paths if not _is_other_task(path, paths)]


def _is_other_task(path: Path, paths: list[Path]) -> bool:
    return bool(OTHER_TASKS.match(path.name)) and any(
        other.name.lower() == OTHER_TASKS.sub("instances_", path.name, 1).lower() for other in paths
    )


def read_coco(folder: Folder, paths: list[Path]) -> Iterator[Labels]:
    for path in paths:
        with reading(path, FORM):
            yield from _labelled_images(read_json(path, FORM), path, folder.splits.of(folder.parts(path)))


def _labelled_images(document: dict[str, Any], path: Path, split: str | None) -> list[Labels]:
    """An image that is only listed may not have been labelled yet, and is left out."""
    names = {str(entry["id"]): str(entry["name"]).strip() for entry in document.get("categories", [])}
    by_model = isinstance(info := document.get("info"), dict) and info.get("description") == MODEL_LABELLED
    images = {}
    for image in document["images"]:
        size = float(image.get("width") or 0), float(image.get("height") or 0)
        images[str(image["id"])] = Labels(
            str(image["file_name"]), path, size=size, split=split, model_labelled=by_model
        )
    annotations = document.get("annotations") or []
    has_single_objects = not all(map(_is_flagged_crowd, annotations))
    for entry in annotations:
        if str(entry["image_id"]) not in images:
            raise ValueError(f"an annotation names image {entry['image_id']}, which it does not list")
        # Labelling tools flag every mask as a crowd. CVAT's have attributes, which COCO's own crowds lack.
        if _is_flagged_crowd(entry) and has_single_objects and "attributes" not in entry:
            continue
        category = str(entry.get("category_id", UNNAMED))
        _add(images[str(entry["image_id"])], names.get(category, category), entry)
    return [labels for labels in images.values() if labels.boxes or labels.points]


def _is_flagged_crowd(entry: dict[str, Any]) -> bool:
    return bool(int(entry.get("iscrowd") or 0))


def _add(labels: Labels, name: str, entry: dict[str, Any]) -> None:
    keypoints, outlines = entry.get("keypoints") or [], entry.get("segmentation")
    x, y, width, height = map(float, entry.get("bbox") or (0, 0, 0, 0))
    has_dot = len(keypoints) == 3 and any(map(float, keypoints))  # 0, 0, 0 is a keypoint that was not placed
    if has_dot:
        labels.points[name].append([float(keypoints[0]), float(keypoints[1])])
    if width or height:
        attributes = entry.get("attributes")
        degrees = float(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0
        labels.boxes[name].append(turned([x, y, x + width, y + height], degrees))
    elif outlines and isinstance(outlines, list):
        labels.boxes[name].append(hull([value for outline in outlines for value in outline]))
    elif not has_dot and (outlines or not entry.get("bbox")):  # a box with no size is a stray click
        raise ValueError(f"annotation {entry.get('id')} has no bbox, polygon or single keypoint")
