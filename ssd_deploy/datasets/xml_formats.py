"""Pascal VOC, and CVAT's own XML."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring

from ssd_deploy.boxes import UNNAMED
from ssd_deploy.datasets.folder import Folder
from ssd_deploy.datasets.reading import Labels, around_ellipse, hull, reading, turned


def voc_files(folder: Folder) -> list[Path]:
    cvat = set(cvat_files(folder))
    return [path for path in folder.containing(".xml", b"<annotation") if path not in cvat]


def cvat_files(folder: Folder) -> list[Path]:
    return folder.containing(".xml", b"<annotations")


def read_voc(folder: Folder, paths: list[Path]) -> Iterator[Labels]:
    for path in paths:
        with reading(path, "Pascal VOC XML"):
            if (root := _root(path)).tag == "annotation":
                yield _voc(root, path, folder)


def read_cvat(folder: Folder, paths: list[Path]) -> Iterator[Labels]:
    """An image with no shapes may not have been labelled yet, and is left out."""
    for path in paths:
        with reading(path, "CVAT XML"):
            root = _root(path)
            if root.find("track") is not None:
                raise ValueError("it holds tracks. Export it as 'CVAT for images'")
            images = (_cvat(image, path, folder) for image in root.findall("image"))
            yield from (labels for labels in images if labels.boxes or labels.points)


def _root(path: Path) -> Element:
    root = fromstring(path.read_bytes().lstrip())
    for element in root.iter():
        element.tag = element.tag.lower()
    return root


def _voc(root: Element, path: Path, folder: Folder) -> Labels:
    # Files get renamed in pairs, which leaves <filename> stale.
    image = path.stem if folder.has_image(path.stem) else root.findtext("filename") or path.stem
    size = float(root.findtext("size/width") or 0), float(root.findtext("size/height") or 0)
    labels = Labels(image, path, size=size)
    for entry in root.findall("object"):
        name = (entry.findtext("name") or UNNAMED).strip()
        if entry.find("point") is not None and entry.find("bndbox") is None:
            labels.points[name].append([float(entry.findtext(f"point/{axis}", "")) for axis in "xy"])
        else:
            box = [float(entry.findtext(f"bndbox/{side}", f"no {side}")) for side in ("xmin", "ymin", "xmax", "ymax")]
            degrees = entry.findtext("attributes/attribute[name='rotation']/value")  # as CVAT exports it
            labels.boxes[name].append(turned(box, float(degrees or 0)))
    return labels


def _cvat(image: Element, path: Path, folder: Folder) -> Labels:
    size = float(image.get("width", 0)), float(image.get("height", 0))
    split = folder.splits.of([*folder.parts(path), image.get("subset", "")])
    labels = Labels(image.attrib["name"], path, size=size, split=split)
    for shape in image:
        name = shape.get("label", UNNAMED).strip()
        if shape.tag == "points":
            labels.points[name] += _corners(shape)
        elif shape.tag != "tag":
            labels.boxes[name].append(_cvat_box(shape, labels.image))
    return labels


def _cvat_box(shape: Element, image: str) -> list[float]:
    def values(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    degrees = float(shape.get("rotation") or 0)
    if shape.tag == "box":
        return turned(values("xtl", "ytl", "xbr", "ybr"), degrees)
    if shape.tag == "polygon":
        return hull(_corners(shape))
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = values("cx", "cy", "rx", "ry")
        return around_ellipse(x, y, radius_x, radius_y, degrees)
    if shape.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        return [left, top, left + width, top + height]
    raise ValueError(f"{image} has a <{shape.tag}>; only boxes, polygons, ellipses, masks and points are read")


def _corners(shape: Element) -> list[list[float]]:
    pairs = (pair.split(",") for pair in shape.attrib["points"].split(";") if pair.strip())
    return [[float(x), float(y)] for x, y in pairs]
