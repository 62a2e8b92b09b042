import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ssd_deploy.datasets import read_dataset, read_datasets
from ssd_deploy.errors import InputError

BOXES = [[10, 20, 30, 40], [50, 10, 90, 30]]
IMAGE = "été 1"


def coco(boxes=BOXES, name=f"{IMAGE}.jpg", width=100, label="café", last=(), **more):
    """`last` is added to the last annotation, and `more` to the document."""
    annotations = [{"image_id": 7, "category_id": 2, "bbox": [x, y, r - x, b - y]} for x, y, r, b in boxes]
    for annotation in annotations[-1:]:
        annotation.update(last)
    images = [{"id": 7, "file_name": name, "width": width, "height": 50}]
    return json.dumps(
        {"images": images, "annotations": annotations, "categories": [{"id": 2, "name": label}], **more},
        indent=1,
        ensure_ascii=False,
    )


def cvat(shapes):
    image = f'<image name="{IMAGE}.jpg" subset="Validation" width="100" height="50">{shapes}</image>'
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n{image}</annotations>'


def labelme(*shapes):
    keys = "shape_type", "points", "group_id"
    shapes = [{"label": "café", **dict(zip(keys, shape, strict=False))} for shape in shapes]
    return json.dumps({"shapes": shapes, "imagePath": "..\\old.jpg", "imageWidth": 100, "imageHeight": 50}, indent=1)


STUDIO_SIZE = {"original_width": 100, "original_height": 50}
STUDIO_BOXES = [
    {"x": x, "y": 2 * y, "width": r - x, "height": 2 * (b - y), "rectanglelabels": ["café"]} for x, y, r, b in BOXES
]


def submission(values, **flags):
    return {
        "result": [{"id": value.get("id", n), "value": value, **STUDIO_SIZE} for n, value in enumerate(values)],
        **flags,
    }


def studio(*submissions, image="/data/upload/3/8f2a1b3c-%C3%A9t%C3%A9_1.jpg"):
    predictions = [submission(STUDIO_BOXES[:1])]
    return json.dumps([{"data": {"image": image}, "annotations": submissions, "predictions": predictions}], indent=1)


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
        {"annotations/instances_val2017.json": coco(), "annotations/person_keypoints_val2017.json": coco(BOXES[:1])},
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
    "labelme": (
        "val",
        {f"val/{IMAGE}.json": labelme(("circle", [[20, 30], [26, 38]]), ("rectangle", [[90, 30], [50, 10]]))},
    ),
    "label studio": ("val", {"project-3.json": studio(submission(STUDIO_BOXES), submission([], was_cancelled=True))}),
    "label studio, short": (
        "val",
        {
            "min.json": json.dumps(
                [{"image": f"/data/local-files/?d=val/{IMAGE}.jpg", "label": [b | STUDIO_SIZE for b in STUDIO_BOXES]}]
            )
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
        ({f"{IMAGE}.txt": ".5 .5 .1 .1 .9"}, "not a whole number"),
        ({f"{IMAGE}.txt": "0 .7 .4 .1 .1 .71 .42 .68 .39"}, "'task: pose' or 'task: segment'"),
        ({f"{IMAGE}.json": labelme(("line", [[1, 2], [3, 4]]))}, "it has a line"),
        ({"a.json": studio(submission([{"rle": [1], "brushlabels": ["a"]}]))}, "brush"),
        ({"a.json": studio(submission(STUDIO_BOXES), submission(STUDIO_BOXES[:1]))}, "both in a.json"),
        ({"a.json": coco(name=None)}, "None, which is missing"),
        ({f"{IMAGE}.txt": "0 .5 .5 inf .1"}, "outside the image"),
        ({}, "no labels in a known format"),
    ],
)
def test_faults_are_named(files, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_dataset(write(tmp_path, ".", files))


def test_an_empty_split_is_named(tmp_path):
    with pytest.raises(InputError, match=r"'train' split .* is empty"):
        read_dataset(write(tmp_path, *LAYOUTS["fsc147"])).split("train")


def boxes_of(root, files, labels=()):
    (sample,) = read_dataset(write(root, ".", files), labels).samples
    return sample.boxes.round(6).tolist()


def yolo(tail="", rows=("0 .2 .6 .2 .4", "0 .7 .4 .4 .4")):
    return {f"{IMAGE}.txt": "".join(f"{row} {tail}\n" for row in rows), "classes.txt": "café"}


POLYGONS = ("0 .1 .4 .3 .4 .3 .8 .1 .8", "0 .5 .2 .9 .2 .9 .6 .5 .6")
FIRST_BOX = CVAT_BOX.format(*BOXES[0])
STANDING = [60, 0, 80, 40]  # the second box, a quarter turn before
TURN = "</bndbox><attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
RLE = {"iscrowd": 1, "segmentation": {"counts": [510, 20], "size": [50, 100]}}
SHAPES = {
    "YOLO with scores": yolo(".93"),
    "YOLO with tracks": yolo("17"),
    "YOLO with scores and tracks": yolo(".93 1"),
    "YOLO pose": yolo(".5 .5 2 0 0 0"),
    "YOLO pose, with one keypoint": yolo(".5 .5 2"),
    "YOLO pose, stated": yolo(".5 .5 .9 .9") | {"data.yaml": "kpt_shape: [2, 2]"},
    "YOLO polygons with scores": yolo(".99", POLYGONS),
    "YOLO polygons with scores and tracks": yolo(".99 2", POLYGONS),
    "CVAT mask in COCO": {"a.json": coco(last=RLE | {"attributes": {"occluded": False}})},
    "COCO crowd": {"a.json": coco([*BOXES, [0, 0, 99, 49]], last=RLE)},
    "COCO polygon": {
        "a.json": coco(last={"bbox": [], "segmentation": [[50, 10, 60, 10, 60, 20], [80, 20, 90, 30, 80, 30]]})
    },
    "turned box in COCO": {"a.json": coco([BOXES[0], STANDING], last={"attributes": {"rotation": 90.0}})},
    "turned box in VOC": {
        f"{IMAGE}.xml": f"<annotation>{VOC_BOX.format(*BOXES[0])}{VOC_BOX.format(*STANDING).replace('</bndbox>', TURN)}"
        "</annotation>"
    },
    "turned box in CVAT": {"a.xml": cvat(FIRST_BOX + CVAT_BOX.format(*STANDING).replace("/>", ' rotation="90"/>'))},
    "CVAT mask": {
        "a.xml": cvat(FIRST_BOX + '<mask label="café" rle="0, 800" left="50" top="10" width="40" height="20"/>')
    },
    "CVAT ellipse": {
        "a.xml": cvat(FIRST_BOX + '<ellipse label="café" cx="70" cy="20" rx="10" ry="20" rotation="90"/>')
    },
    "LabelMe object in two parts": {
        f"{IMAGE}.json": labelme(
            ("mask", [[10, 20], [30, 40]]),
            ("polygon", [[50, 10], [60, 10], [60, 20]], 0),
            ("polygon", [[80, 20], [90, 30], [80, 30]], 0),
        )
    },
    "Label Studio ellipse and turned box": {
        "a.json": studio(
            submission(
                [
                    {"x": 20, "y": 60, "radiusX": 10, "radiusY": 20, "ellipselabels": ["café"]},
                    {"id": "b", "x": 90, "y": 20, "width": 20, "height": 80, "rotation": 90},
                    {"id": "b", "labels": ["café"]},
                ],
                ground_truth=True,
            ),
            submission(STUDIO_BOXES[:1]),
        )
    },
    "the same labels twice": yolo() | {"a.json": coco(), "b.json": coco(BOXES[::-1])},
    "captions beside the photos": {"a.json": coco(), f"{IMAGE}.txt": "2 cups of coffee"},
}


@pytest.mark.parametrize("form", SHAPES)
def test_each_kind_of_shape_gives_its_box(form, tmp_path):
    assert boxes_of(tmp_path, SHAPES[form]) == BOXES


def test_masks_alone_are_objects(tmp_path):
    assert boxes_of(tmp_path, {"a.json": coco(BOXES[:1], last=RLE)}) == BOXES[:1]


@given(
    st.lists(st.tuples(*[st.floats(0.3, 0.7)] * 2, *[st.floats(0.1, 0.2)] * 2), min_size=1, max_size=5),
    st.sampled_from(["", ".5", ".5 3", "{x} {y} 2", "{x} {y} 2 0 0 0 {x} {y} 1"]),
    st.sampled_from([" ", "\t", ",", ", ", ";"]),
)
def test_any_yolo_boxes_survive_what_follows_them(tmp_path_factory, rows, tail, separator):
    lines = (separator.join(f"0 {x} {y} {w} {h} {tail.format(x=x, y=y)}".split()) for x, y, w, h in rows)
    root = write(tmp_path_factory.getbasetemp() / "yolo-rows", ".", {f"{IMAGE}.txt": "\n".join(lines)})
    (sample,) = read_dataset(root).samples
    assert sample.points.ravel() == pytest.approx([value for x, y, _, _ in rows for value in (100 * x, 50 * y)])


@pytest.mark.parametrize(
    ("own", "choice"),
    [(yolo(), "yolo"), ({"z.json": coco()}, "z.json"), ({"instances_default.json": coco()}, "instances_default.json")],
)
def test_labels_that_disagree_call_for_a_choice(own, choice, tmp_path):
    files = own | {"auto.json": coco(BOXES[:1])}
    with pytest.raises(InputError, match=rf"auto.json.*{next(iter(own))}.*--labels auto.json or --labels {choice}"):
        boxes_of(tmp_path, files)
    assert boxes_of(tmp_path, files, [choice]) == BOXES
    assert boxes_of(tmp_path, files, [str(tmp_path / "auto.json")]) == BOXES[:1]
    with pytest.raises(InputError, match="--labels voc fits no label file"):
        boxes_of(tmp_path, files, ["voc"])


def test_a_models_labels_for_other_photos_are_not_mixed_in_unasked(tmp_path):
    Image.new("RGB", (100, 50)).save(tmp_path / "new.jpg")
    write(
        tmp_path,
        ".",
        yolo() | {"auto.json": coco(name="new.jpg", info={"description": "Model-labelled by ssd-deploy"})},
    )
    with pytest.raises(InputError, match="output of `count`"):
        read_dataset(tmp_path)
    assert len(read_dataset(tmp_path, ["yolo", "auto.json"]).samples) == 2


def test_a_choice_applies_where_it_fits(tmp_path):
    both = write(tmp_path / "both", ".", {"tea.json": coco(BOXES[:1], label="tea"), "coffee.json": coco()})
    plain = write(tmp_path / "plain", ".", yolo())
    datasets = read_datasets([both, plain], ["tea.json", "coffee.json"])
    assert [[sample.label for sample in some.samples] for some in datasets] == [["café", "tea"], ["café"]]


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (["flasks", "test tubes"], [None, None]),
        (["blood_test", "toy trains", "train wheels"], [None, None, None]),
        (["Test Set", "train_images/test tubes"], ["test", "train"]),
        (["pigs_train", "pigs_val"], ["train", "val"]),
    ],
)
def test_only_a_splits_name_makes_a_split(folders, splits, tmp_path):
    for folder in folders:
        write(tmp_path, folder, {f"{folder}/{IMAGE}.txt": "0 .2 .6 .2 .4"})
    assert [sample.split for sample in read_dataset(tmp_path).samples] == splits


@pytest.mark.parametrize(
    "files",
    [
        {f"val/{IMAGE}.txt": "\n"},
        {f"val/{IMAGE}.xml": "<annotation></annotation>"},
        {f"val/{IMAGE}.json": labelme()},
    ],
)
def test_an_empty_label_file_means_that_the_photo_holds_none(files, tmp_path):
    write(tmp_path, "train", {"train/a.json": coco()})
    Image.new("RGB", (9, 9)).save(tmp_path / "train/unlabelled.jpg")
    dataset = read_dataset(write(tmp_path, "val", files))
    (photo,) = dataset.empty_photos
    assert (photo.path, photo.size, photo.split) == (tmp_path / f"val/{IMAGE}.jpg", (100, 50), "val")
    assert (len(dataset.samples), dataset.empty_photos_in("train"), dataset.empty_photos_in("val")) == (1, [], [photo])
