import json
import unicodedata

import pytest
from PIL import Image

from ssd_deploy.datasets import read_dataset
from ssd_deploy.errors import InputError

BOXES = [[10, 20, 30, 40], [50, 10, 90, 30]]
IMAGE = "été 1"


def coco(boxes=BOXES, name=f"{IMAGE}.jpg", width=100):
    annotations = [{"image_id": 7, "category_id": 2, "bbox": [x, y, r - x, b - y]} for x, y, r, b in boxes]
    images = [{"id": 7, "file_name": name, "width": width, "height": 50}]
    return json.dumps(
        {"images": images, "annotations": annotations, "categories": [{"id": 2, "name": "café"}]},
        indent=1,
        ensure_ascii=False,
    )


def cvat(shapes):
    image = f'<image name="{IMAGE}.jpg" subset="Validation" width="100" height="50">{shapes}</image>'
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n{image}</annotations>'


CVAT_BOX = '<box label="café" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'
VOC_BOX = (
    "<object><name>café</name>\n<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
)
VOC_BOXES = "".join(VOC_BOX.format(*box) for box in BOXES)
FSC_ENTRY = {
    "points": [[20, 30], [70, 20]],
    "box_examples_coordinates": [[[x, y], [x, b], [r, b], [r, y]] for x, y, r, b in BOXES],
}
# Each layout: where the image lies, and the label files.
LAYOUTS = {
    "fsc147": (
        "images_384_VarV2",
        {
            "annotation_FSC147_384.json": json.dumps({f"{IMAGE}.jpg": FSC_ENTRY}),
            "Train_Test_Val_FSC_147.json": json.dumps({"val": [f"{IMAGE}.jpg"], "val_coco": [], "train": []}),
            "ImageClasses_FSC147.txt": f"{IMAGE}.jpg\tcafé\n",
        },
    ),
    "carpk": (
        "data/Images",
        {f"data/Annotations/{IMAGE}.txt": "10 20 30 40 1\n50 10 90 30 1\n", "data/ImageSets/val.txt": f"{IMAGE}\n"},
    ),
    "coco": (
        "val2017",
        {"annotations/instances_val2017.json": coco(), "annotations/captions_val2017.json": '{"images": 1}'},
    ),
    "roboflow": (
        "valid",
        {"valid/_annotations.coco.json": coco(name=f"C:\\photos\\{IMAGE}.jpg"), "README.txt": "An export"},
    ),
    "yolo": (
        "images/val",
        {
            f"labels/val/{IMAGE}.txt": "1 0.2 0.6 0.2 0.4\n1 0.5 0.2 0.9 0.2 0.9 0.6\n",
            "data.yaml": "names:\n  0: tea\n  1: café\n",
        },
    ),
    "darknet": (
        "obj",
        {
            f"obj/{IMAGE}.txt": "0 0.2 0.6 0.2 0.4\n0 0,7 0,4 0,4 0,4\n",
            "obj.names": "café\n",
            "valid.txt": f"data/obj/{IMAGE}.jpg\n",
        },
    ),
    "voc": (
        "JPEGImages",
        {
            f"Annotations/{IMAGE}.xml": f"<annotation><filename>old.jpg</filename>{VOC_BOXES}</annotation>",
            "ImageSets/Main/val.txt": f"{IMAGE}\n",
        },
    ),
    "cvat": ("images", {"annotations.xml": cvat("".join(CVAT_BOX.format(*box) for box in BOXES))}),
}


def write(root, folder, files, untidy=False):
    image = f"{folder}/{IMAGE}.jpg"
    for name, text in {image: None, **files}.items():
        path = root / (unicodedata.normalize("NFD", name.upper()) if untidy else name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.new("RGB", (100, 50)).save(path)
        else:
            path.write_bytes(("\ufeff" + text.replace("\n", " \r\n\r\n") if untidy else text).encode())
            path.with_name(f"._{path.name}").write_bytes(b"\xff macOS")
    return root


@pytest.mark.parametrize("untidy", [False, True], ids=["clean", "BOM, CRLF, empty lines, other case and accents"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_format(layout, untidy, tmp_path):
    dataset = read_dataset(write(tmp_path, *LAYOUTS[layout], untidy))
    (sample,) = dataset.split("val")
    assert (dataset.splits, sample.label) == (["val"], "car" if layout == "carpk" else "café")
    assert sample.boxes.round(6).tolist() == BOXES
    assert sample.points.round(6).tolist() == [[20, 30], [70, 20]]


def test_points_take_their_exemplar_from_a_box(tmp_path):
    points = '<points label="Café" points="21,31;60,5"/><points label="café" points="80,40"/>'
    (sample,) = read_dataset(write(tmp_path, ".", {"a.xml": cvat(points + CVAT_BOX.format(*BOXES[0]))})).samples
    assert (sample.points.tolist(), sample.exemplars(3).tolist()) == ([[21, 31], [60, 5], [80, 40]], BOXES[:1])


def test_classes_are_separate_samples_and_equal_names_stay_apart(tmp_path):
    for split in ("train", "valid"):
        write(
            tmp_path, f"{split}/images", {f"{split}/labels/{IMAGE}.txt": "0 .2 .6 .2 .4\n1 .7 .4 .4 .4\n1 .5 .5 .1 .1"}
        )
    samples = read_dataset(tmp_path).split("val")
    assert [(s.name, len(s.points)) for s in samples] == [
        (f"valid/images/{IMAGE}.jpg [class {i}]", i + 1) for i in (0, 1)
    ]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.json": coco(name="gone.jpg")}, "gone.jpg, which is missing"),
        ({"a.json": coco([[200, 10, 230, 40]])}, "outside the image, at 200,10,230,40"),
        ({"a.json": coco(width=200)}, "labelled at 200x50"),
        ({"a.json": coco()[:-9]}, "a.json is not COCO"),
        ({"a.json": coco([])}, "no labelled objects"),
        ({"a.xml": cvat('<points label="seed" points="5,5"/>')}, "at least one box"),
        ({"a.xml": cvat("<box>")}, "a.xml is not"),
        ({f"{IMAGE}.txt": "0 20 30 20 20"}, "outside the image"),
        ({f"{IMAGE}.txt": "0 nan .5 .1 .1"}, "outside the image"),
        ({f"{IMAGE}.txt": "0 .5 .5 .1 .1\n0 .5 .5"}, "line 2"),
        ({}, "no labels in a known format"),
    ],
)
def test_faults_are_named(files, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_dataset(write(tmp_path, ".", files))


def test_an_empty_split_is_named(tmp_path):
    with pytest.raises(InputError, match=r"'train' split .* is empty"):
        read_dataset(write(tmp_path, *LAYOUTS["fsc147"])).split("train")
