"""The label formats, and the user's choice among the label files in a folder."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ssd_deploy.datasets import benchmarks, coco, label_studio, labelme, xml_formats, yolo
from ssd_deploy.datasets.folder import Folder
from ssd_deploy.datasets.reading import Labels


@dataclass(frozen=True)
class Format:
    name: str
    files: Callable[[Folder], list[Path]]
    read: Callable[[Folder, list[Path]], Iterator[Labels]]
    file_for_each_image: bool = False


FORMATS = (
    Format("FSC-147", benchmarks.fsc147_files, benchmarks.read_fsc147),
    Format("CARPK", benchmarks.carpk_files, benchmarks.read_carpk, file_for_each_image=True),
    Format("COCO", coco.coco_files, coco.read_coco),
    Format("VOC", xml_formats.voc_files, xml_formats.read_voc, file_for_each_image=True),
    Format("CVAT", xml_formats.cvat_files, xml_formats.read_cvat),
    Format("LabelMe", labelme.labelme_files, labelme.read_labelme, file_for_each_image=True),
    Format("Label Studio", label_studio.label_studio_files, label_studio.read_label_studio),
    Format("YOLO", yolo.yolo_files, yolo.read_yolo, file_for_each_image=True),
)


class LabelFiles:
    """A folder's label files, narrowed to the `choices` that fit any: formats' names, files and folders."""

    def __init__(self, folder: Folder, choices: Sequence[str]) -> None:
        found = [(form, path) for form in FORMATS for path in form.files(folder)]
        matches = {choice: _matching(choice, found, folder.root) for choice in choices}
        self.used_choices = {choice for choice, files in matches.items() if files}
        self.named_singly = {files[0][1] for files in matches.values() if len(files) == 1}
        chosen = {file for files in matches.values() for file in files}
        self.by_format: dict[Format, list[Path]] = {}
        for form, path in found:
            if not chosen or (form, path) in chosen:
                self.by_format.setdefault(form, []).append(path)


def _matching(choice: str, found: list[tuple[Format, Path]], root: Path) -> list[tuple[Format, Path]]:
    if of_format := [(form, path) for form, path in found if _plain(form.name) == _plain(choice)]:
        return of_format
    for place in (root / choice, Path(choice)):
        if inside := [(form, path) for form, path in found if _lies_in(path, place)]:
            return inside
    return []


def _plain(name: str) -> str:
    return re.sub("[-_ ]", "", name.lower())


def _lies_in(path: Path, place: Path) -> bool:
    return Path(os.path.abspath(path)).is_relative_to(os.path.abspath(place))  # noqa: PTH100 (links keep their names)
