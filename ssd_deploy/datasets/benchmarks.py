"""The counting benchmarks FSC-147 and CARPK."""

import re
from collections.abc import Iterator
from pathlib import Path

from ssd_deploy.boxes import UNNAMED
from ssd_deploy.datasets.folder import Folder
from ssd_deploy.datasets.reading import Labels, hull, number_rows, read_json, reading
from ssd_deploy.errors import InputError
from ssd_deploy.files import read_text


def fsc147_files(folder: Folder) -> list[Path]:
    return folder.named("annotation_fsc147_384.json")


def read_fsc147(folder: Folder, paths: list[Path]) -> Iterator[Labels]:
    classes, splits = {}, {}
    for listing in folder.named("imageclasses_fsc147.txt"):
        classes = dict(re.findall(r"^\s*(.+?\.\w+)[ \t]+(.*\S)", read_text(listing), re.MULTILINE))
    for listing in folder.named("train_test_val_fsc_147.json"):
        with reading(listing, form := "FSC-147's list of splits"):
            lists = read_json(listing, form)
            splits = {image: split for split in ("train", "val", "test") for image in lists.get(split, [])}
    for path in paths:
        with reading(path, form := "an FSC-147 annotation file"):
            for image, entry in read_json(path, form).items():
                if image in splits or not splits:
                    labels = Labels(image, path, chosen_exemplars=True, split=splits.get(image))
                    name = classes.get(image, UNNAMED)
                    labels.boxes[name] = [hull(corners) for corners in entry["box_examples_coordinates"]]
                    labels.points[name] = [[float(x), float(y)] for x, y in entry["points"]]
                    yield labels


def carpk_files(folder: Folder) -> list[Path]:
    texts = folder.with_suffix(".txt")
    has_lists = any("imagesets" in folder.parts(path) for path in texts)
    return [path for path in texts if has_lists and path.parent.name.lower() == "annotations"]


def read_carpk(folder: Folder, paths: list[Path]) -> Iterator[Labels]:
    form = "'x1 y1 x2 y2 class'"
    for path in paths:
        labels = Labels(path.stem, path)
        for number, row in number_rows(path, form, least=4):
            if len(row) > 5:
                raise InputError(f"{path}, line {number}, is not {form}: it has {len(row)} values")
            labels.boxes["car"].append(row[:4])
        yield labels
