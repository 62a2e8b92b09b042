import csv
import json
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tifffile
from PIL import Image

from ssd_deploy import Counter
from ssd_deploy.datasets import read_dataset
from tests.runtime.videos import write_video
from tests.support import discs, run, start, wait_until

COUNTS = {"a/one.png": 3, "a/two.PNG": 7, "b/one.png": 5}


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, count in COUNTS.items():
        write(f"photos/{name}", count)
    write("reference.png", 6)
    run(
        "count",
        "reference.png",
        "--boxes",
        json.dumps(discs(6, 6, 192)[1][:2].tolist()),
        "--save-exemplars",
        "discs.json",
    )


def write(name, count):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(discs(count, count, 192)[0]).save(name)


def count(*words, ok=True):
    return run("count", "--exemplars", "discs.json", *words, ok=ok)


def table(name="out.csv"):
    with Path(name).open(encoding="utf-8", newline="") as file:
        return [(row["image"], round(float(row["count"]))) for row in csv.DictReader(file)]


EXPECTED = [(f"photos/{name}", number) for name, number in COUNTS.items()]


def test_a_folder_goes_to_every_kind_of_output():
    rows = count(
        "photos",
        "photos/*/one.*",
        "--json",
        "--csv",
        "out.csv",
        "--jsonl",
        "out.jsonl",
        "--coco",
        "photos/points.json",
        "--overlay",
        "photos/seen",
    ).rows
    assert table() == [(row["image"], round(row["count"])) for row in rows] == EXPECTED
    assert [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()] == rows
    assert len(list(Path("photos/seen").rglob("*.overlay.jpg"))) == 3
    assert [len(sample.points) for sample in read_dataset("photos").samples] == list(COUNTS.values())
    assert len(count("photos", "--json").rows) == 3, "overlays are not inputs"


def test_the_first_images_boxes_serve_for_all():
    boxes = ["--boxes", json.dumps(discs(6, 6, 192)[1][:2].tolist()), "--json"]
    first, *others = run("count", "reference.png", "photos", *boxes).rows
    assert first == run("count", "reference.png", *boxes).rows[0]
    assert (
        others
        == run("count", "photos", "--exemplar-image", "reference.png", *boxes).rows
        == count("photos", "--json").rows
    )


def test_a_bad_file_is_reported_and_the_rest_go_on():
    Path("photos/a/bad.jpg").write_text("no")
    Path("photos/a/bad.mp4").write_text("no")
    outcome = count("photos", "gone.png", "--csv", "out.csv", ok=False)
    assert all(name in outcome.err for name in ("bad.jpg", "bad.mp4", "gone.png", "3 of 6"))
    assert table() == EXPECTED


def test_file_names_stay_text_in_a_spreadsheet():
    names = ["=1+1.png", '@é, "x".png', "+1.png"]
    for name in names:
        write(name, 3)
    count(*names, "--csv", "out.csv")
    assert table() == [(f"./{name}", 3) for name in names]


def test_every_nth_frame_of_a_video():
    write_video("clip.AVI", "mjpeg", [discs(number, number, 192)[0] for number in range(2, 9)])
    rows = count("clip.AVI", "--every", "3", "--json", "--csv", "out.csv").rows
    assert [(row["frame"], row["time"], round(row["count"])) for row in rows] == [(0, 0, 2), (3, 0.12, 5), (6, 0.24, 8)]
    assert [row["time"] for row in csv.DictReader(Path("out.csv").read_text().splitlines())] == ["0.0", "0.12", "0.24"]


def test_every_page_of_a_stack_in_the_chosen_channel(counter):
    stack = np.array([[discs(number, number, 192)[0][..., 0] for number in page] for page in ((9, 6), (9, 3))])
    tifffile.imwrite("stack.tif", stack.astype("u2") * 9, imagej=True, metadata={"axes": "TCYX"})
    boxes = json.dumps(discs(6, 6, 192)[1][:2].tolist())
    rows = run("count", "stack.tif", "--boxes", boxes, "--channel", "2", "--json").rows
    assert [(row["frame"], round(row["count"])) for row in rows] == [(0, 6), (1, 3)]
    assert round(counter.count("stack.tif", boxes, channel=2, frame=0).count) == 6


def test_an_overlay_that_cannot_be_written_costs_no_row():
    long_name = "n" * 245 + ".png"
    Path("photos/b/one.png").rename(f"photos/b/{long_name}")
    Path("seen/a/one.png.overlay.jpg").mkdir(parents=True)
    Path("seen/a/two.PNG.overlay.jpg").write_text("mine")
    outcome = count("photos", "--overlay", "seen", "--csv", "out.csv", ok=False)
    assert outcome.err.count("overlay was not written") == 2
    assert table() == [*EXPECTED[:2], (f"photos/b/{long_name}", 5)]
    assert Path("seen/a/two.PNG.overlay.jpg").read_text() == "mine"
    assert len(list(Path("seen/b").glob("nnn*.overlay.jpg"))) == 1


@pytest.mark.parametrize("option", ["--overlay", "--save-exemplars"])
def test_only_our_own_output_is_replaced_without_asking(option):
    photo, words = Path("photos/a/one.png"), ("photos/b/one.png", option, "photos/a/one.png")
    before = photo.read_bytes()
    assert "--overwrite" in count(*words, ok=False).err
    assert photo.read_bytes() == before
    count(*words, "--overwrite")
    assert photo.read_bytes() != before
    count(*words)


def test_a_killed_run_resumes_without_redoing_or_doubling_rows():
    for i in range(25):
        shutil.copy("photos/b/one.png", f"photos/b/z{i:02}.png")
    process = start("count", "photos", "--exemplars", "discs.json", "--csv", "out.csv", stdout=subprocess.DEVNULL)
    wait_until(lambda: Path("out.csv").exists() and Path("out.csv").read_text().count("\n") > 3, process)
    process.kill()
    process.wait()
    kept = len(table())
    Path("out.csv").write_bytes(Path("out.csv").read_bytes()[:-9])
    with mock.patch.object(Counter, "count", autospec=True, side_effect=Counter.count) as counted:
        count("photos", "--csv", "out.csv")
    assert 3 <= kept < 28 and 28 - kept - 1 <= counted.call_count <= 28 - kept
    assert table() == EXPECTED + [(f"photos/b/z{i:02}.png", 5) for i in range(25)]


def test_a_second_run_counts_only_what_changed():
    count("photos", "--csv", "out.csv")
    write("photos/a/one.png", 9)
    assert "Kept 2 rows" in count(Path("photos").absolute(), "--csv", "out.csv").err
    assert sorted(number for _, number in table()) == [5, 7, 9]


def test_results_that_cannot_be_made_again_are_not_replaced():
    count("photos", "--csv", "out.csv")
    assert "--overwrite" in count("photos", "--csv", "out.csv", "--scale", "2", ok=False).err
    with Path("out.csv").open("a") as file:
        file.write("my note,,1\n")
    assert "was changed" in count("photos", "--csv", "out.csv", ok=False).err
    assert table() == [*EXPECTED, ("my note", 1)]
    count("photos", "--csv", "out.csv", "--overwrite")
    assert table() == EXPECTED


def test_ray_workers_that_share_gpus_give_the_local_rows(monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    # Ray's GPUs are only numbers. INT8 keeps the counts on the CPU even where there is a real one.
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 2}')
    Path("photos/a/bad.jpg").write_text("no")
    words = "count", "photos", "--exemplars", "discs.json", "--json", "--precision", "int8"
    process = start(*words, "--ray", "3", "--csv", "out.csv", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    out, err = process.communicate(timeout=180)
    assert (process.returncode, out) == (1, run(*words, ok=False).out), err
    assert "bad.jpg" in err
    assert table() == EXPECTED
