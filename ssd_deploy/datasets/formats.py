"""One reader for each label format. Each yields nothing from a folder that holds another format."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import yaml

from ssd_deploy.boxes import UNNAMED
from ssd_deploy.datasets.folder import Folder, Labels, split_named
from ssd_deploy.errors import InputError
from ssd_deploy.files import read_text

CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "labels.txt")


@contextmanager
def _reading(where: object, form: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (KeyError, ValueError, TypeError, IndexError, AttributeError, SyntaxError, yaml.YAMLError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{where} is not {form}: {reason}") from error


def _hull(coordinates: object) -> list[float]:
    corners = np.array(coordinates, float).reshape(-1, 2)
    return [*corners.min(0), *corners.max(0)]


def _number_rows(path: Path, form: str, fits: Callable[[int], bool]) -> Iterator[list[float]]:
    for number, line in enumerate(read_text(path).splitlines(), 1):
        # Where spaces or semicolons separate the values, a comma inside one is its decimal mark.
        words = re.findall(r"[^\s;\"]+", line.partition("#")[0].replace('","', " "))
        words = words[0].split(",") if len(words) == 1 else [word.strip(",").replace(",", ".") for word in words]
        if words := list(filter(None, words)):
            with _reading(f"{path}, line {number},", form):
                if not fits(len(words)):
                    raise ValueError(f"it has {len(words)} values")
                row = [float(word) for word in words]
            yield row


def fsc147(folder: Folder) -> Iterator[Labels]:
    for path in folder.named("annotation_fsc147_384.json")[:1]:
        classes, splits = {}, {}
        for listing in folder.named("imageclasses_fsc147.txt"):
            rows = re.findall(r"^\s*(.+?\.\w+)[ \t]+(.*\S)", read_text(listing), re.MULTILINE)
            classes = dict(rows)
        for listing in folder.named("train_test_val_fsc_147.json"):
            with _reading(listing, "FSC-147's list of splits"):
                lists = json.loads(read_text(listing))
                splits = {image: split for split in ("train", "val", "test") for image in lists.get(split, [])}
        with _reading(path, "an FSC-147 annotation file"):
            for image, entry in json.loads(read_text(path)).items():
                if image in splits or not splits:
                    labels = Labels(image, path, chosen_exemplars=True, split=splits.get(image))
                    name = classes.get(image, UNNAMED)
                    labels.boxes[name] = [_hull(corners) for corners in entry["box_examples_coordinates"]]
                    labels.points[name] = [[float(x), float(y)] for x, y in entry["points"]]
                    yield labels


def carpk(folder: Folder) -> Iterator[Labels]:
    for path in folder.with_suffix(".txt") if any("imagesets" in folder.parts(file) for file in folder.files) else ():
        if path.parent.name.lower() == "annotations":
            labels = Labels(path.stem, path)
            labels.boxes["car"] = [row[:4] for row in _number_rows(path, "'x1 y1 x2 y2 class'", lambda n: n in (4, 5))]
            yield labels


def coco(folder: Folder) -> Iterator[Labels]:
    paths = folder.with_suffix(".json")
    # COCO's own download labels each image three times.
    instances = [path for path in paths if path.name.lower().startswith("instances")]
    for path in instances or paths:
        text = read_text(path)
        if '"images"' not in text:
            continue
        with _reading(path, "COCO JSON"):
            document = json.loads(text)
            names = {str(entry["id"]): str(entry["name"]).strip() for entry in document.get("categories", [])}
            split = split_named(folder.parts(path))
            images = {}
            for image in document["images"]:
                size = float(image.get("width") or 0), float(image.get("height") or 0)
                images[str(image["id"])] = Labels(image["file_name"], path, size=size, split=split)
            for entry in document.get("annotations", []):
                if str(entry["image_id"]) not in images:
                    raise ValueError(f"an annotation names image {entry['image_id']}, which it does not list")
                labels, category = images[str(entry["image_id"])], str(entry.get("category_id", UNNAMED))
                name = names.get(category, category)
                x, y, width, height = map(float, entry.get("bbox") or (0, 0, 0, 0))
                if len(keypoints := entry.get("keypoints") or []) == 3:
                    labels.points[name].append([float(keypoints[0]), float(keypoints[1])])
                if (width or height) and not entry.get("iscrowd"):
                    labels.boxes[name].append([x, y, x + width, y + height])
                elif not keypoints and not entry.get("bbox"):
                    raise ValueError(f"annotation {entry.get('id')} has neither a bbox nor one keypoint")
            yield from images.values()


def voc_or_cvat(folder: Folder) -> Iterator[Labels]:
    for path in folder.with_suffix(".xml"):
        with _reading(path, "Pascal VOC or CVAT XML"):
            root = ElementTree.fromstring(path.read_bytes().lstrip())
            for element in root.iter():
                element.tag = element.tag.lower()
            if root.tag == "annotation":
                yield _voc(root, path, folder)
            elif root.tag == "annotations":
                yield from (_cvat(image, path, folder) for image in root.findall("image"))


def _voc(root: ElementTree.Element, path: Path, folder: Folder) -> Labels:
    # Files get renamed in pairs, which leaves <filename> stale.
    image = path.stem if folder.has_image(path.stem) else root.findtext("filename") or path.stem
    size = float(root.findtext("size/width") or 0), float(root.findtext("size/height") or 0)
    labels = Labels(image, path, size=size)
    for entry in root.findall("object"):
        name = (entry.findtext("name") or UNNAMED).strip()
        if entry.find("point") is not None and entry.find("bndbox") is None:
            labels.points[name].append([float(entry.findtext(f"point/{axis}", "")) for axis in "xy"])
        else:
            sides = ("xmin", "ymin", "xmax", "ymax")
            labels.boxes[name].append([float(entry.findtext(f"bndbox/{side}", f"no {side}")) for side in sides])
    return labels


def _cvat(image: ElementTree.Element, path: Path, folder: Folder) -> Labels:
    size = float(image.get("width", 0)), float(image.get("height", 0))
    labels = Labels(
        image.attrib["name"], path, size=size, split=split_named([*folder.parts(path), image.get("subset", "")])
    )
    for shape in image:
        name = shape.get("label", UNNAMED).strip()
        corners = [[float(value) for value in pair.split(",")] for pair in shape.get("points", "").split(";") if pair]
        if shape.tag == "box":
            labels.boxes[name].append([float(shape.attrib[side]) for side in ("xtl", "ytl", "xbr", "ybr")])
        elif shape.tag == "polygon":
            labels.boxes[name].append(_hull(corners))
        elif shape.tag == "points":
            labels.points[name] += [[x, y] for x, y in corners]
        elif shape.tag != "tag":
            raise ValueError(f"{labels.image} has a <{shape.tag}>; only boxes, polygons and points are read")
    return labels


def yolo(folder: Folder) -> Iterator[Labels]:
    names = _yolo_names(folder)
    for path in folder.with_suffix(".txt"):
        in_labels = "labels" in folder.parts(path)[:-1] and path.name.lower() not in CLASS_LISTS
        if not (in_labels or folder.has_image(path.stem)):
            continue
        labels = Labels(path.stem, path, normalised=True)
        form = "YOLO's 'class x y width height' or a polygon"
        for index, *values in _number_rows(path, form, lambda n: n in (5, 6) or (n > 6 and n % 2 == 1)):
            x, y, width, height = values[:4]
            box = _hull(values) if len(values) > 5 else [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
            labels.boxes[names.get(f"{index:g}", f"class {index:g}")].append(box)
        yield labels


def _yolo_names(folder: Folder) -> dict[str, str]:
    names: list | dict = []
    for path in folder.named(*CLASS_LISTS):
        names = [line for line in read_text(path).splitlines() if line.strip()]
    for path in folder.with_suffix(".yaml", ".yml"):
        with _reading(path, "a YOLO data file"):
            names = (yaml.safe_load(read_text(path)) or {}).get("names") or names
    return {
        str(index): str(name).strip()
        for index, name in (names.items() if isinstance(names, dict) else enumerate(names))
    }


READERS = {"FSC-147": fsc147, "CARPK": carpk, "COCO": coco, "VOC or CVAT": voc_or_cvat, "YOLO": yolo}
