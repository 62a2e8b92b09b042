"""What becomes of rows over several runs. No model is needed: a photo here is a text file that holds its count."""

import csv
import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from ssd_deploy.errors import InputError
from ssd_deploy.runtime.batch.result_files import open_result_files
from tests.support import STORED


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    home = tmp_path.resolve() / "project"
    for day, number in (("day1", 12), ("day2", 25)):
        (home / day / "photos").mkdir(parents=True)
        (home / day / "photos/a.jpg").write_text(str(number))
    monkeypatch.chdir(home)
    return home


def opened(csv="out.csv", jsonl=None, coco=None, overwrite=False):
    return open_result_files("job", ["object"], overwrite, *(name and Path(name) for name in (csv, jsonl, coco)))


def row_of(path):
    objects = [{"class": "object", "x": 5, "y": 20, "box": [0, 15, 15, 25], "score": 1}]
    found = {"count": int(path.read_text()), "range": None, "check": [], "objects": objects}
    return {"image": str(path), "width": 99, "height": 50, "classes": {"object": found}, **found}


def count(*names, **outputs):
    """Returns how many photos had to be counted."""
    with opened(**outputs) as results:
        paths = [Path(name) for name in names]
        kept = {row["image"] for row in results.kept_rows(paths)}
        fresh = [path for path in paths if str(path) not in kept]
        for path in fresh:
            results.add(row_of(path))
    return len(fresh)


def table(name="out.csv"):
    return [(row["image"], int(row["count"])) for row in csv.DictReader(Path(name).read_text().splitlines())]


ONE, TWO = "day1/photos/a.jpg", "day2/photos/a.jpg"


def test_one_name_in_two_folders_is_two_photos(home):
    for day in ("day1", "day2"):
        os.chdir(home / day)
        count("photos/a.jpg", csv="../out.csv", coco="../out.json")
    assert table("../out.csv") == [("photos/a.jpg", 12), (str(home / TWO), 25)]
    assert [image["file_name"] for image in json.loads((home / "out.json").read_text())["images"]] == [ONE, TWO]


def test_one_name_through_a_link_that_moved_on_is_two_photos(home):
    for day in ("day1", "day2"):
        Path("latest").unlink(missing_ok=True)
        Path("latest").symlink_to(f"{day}/photos")
        count("latest/a.jpg")
    assert table() == [("latest/a.jpg", 12), (str(home / TWO), 25)]


def test_a_rerun_from_another_folder_counts_nothing():
    count(ONE)
    os.chdir("day1")
    assert count("photos/a.jpg", csv="../out.csv") == 0
    assert table("../out.csv") == [(ONE, 12)]


@pytest.mark.parametrize("change", [lambda p: os.utime(p, (1, 1)), lambda p: p.write_text("7"), Path.unlink])
def test_a_photo_that_is_not_counted_again_keeps_its_row(change):
    count(ONE)
    change(Path(ONE))
    count(TWO)
    assert table() == [(ONE, 12), (TWO, 25)]


def test_a_changed_photo_keeps_its_row_until_it_has_a_new_one():
    count(ONE, TWO)
    Path(ONE).write_text("no number")
    with pytest.raises(ValueError, match="no number"):
        count(ONE, TWO)
    assert table() == [(ONE, 12), (TWO, 25)]
    Path(ONE).write_text("13")
    os.utime(ONE, (1, 1))
    os.utime(TWO, (1, 1))
    assert count(ONE, TWO) == 1
    assert table() == [(TWO, 25), (ONE, 13)]


def test_a_moved_photo_keeps_one_row_and_a_copy_gets_its_own():
    count(ONE)
    Path("day1").rename("monday")
    shutil.copy("monday/photos/a.jpg", "copy.jpg")
    assert count("monday/photos/a.jpg", "copy.jpg") == 1
    assert table() == [("monday/photos/a.jpg", 12), ("copy.jpg", 12)]


@pytest.mark.parametrize("carry", [shutil.copytree, shutil.move])
def test_a_project_folder_resumes_in_another_place(carry, home):
    count(ONE)
    os.chdir(carry(home, home.with_name("elsewhere")))
    assert count(ONE, TWO) == 1
    assert table() == [(ONE, 12), (TWO, 25)]


def test_outputs_may_come_and_go_between_runs():
    count(ONE, csv=None, jsonl="out.jsonl")
    assert count(ONE, TWO, jsonl="out.jsonl") == 1
    assert table() == [(ONE, 12), (TWO, 25)]


def test_a_second_run_is_kept_out_whatever_its_cache(monkeypatch, tmp_path):
    with opened(jsonl="out.jsonl"):
        monkeypatch.setenv("SSD_DEPLOY_CACHE", str(tmp_path / "another"))
        for outputs in ({"overwrite": True}, {"csv": "other.csv", "jsonl": "out.jsonl"}):
            with pytest.raises(InputError, match="another run"):
                count(ONE, **outputs)


def test_an_edit_during_the_run_is_kept():
    with pytest.raises(InputError, match="was changed"), opened():
        Path("out.csv").write_text("my notes")
    assert Path("out.csv").read_text() == "my notes"


def test_results_of_the_first_release_are_left_whole():
    stored = {"out.csv": STORED / "format-1.results.csv", ".out.csv.journal": STORED / "format-1.results.journal"}
    for name, sample in stored.items():
        shutil.copy(sample, name)
    with pytest.raises(InputError, match=r"out.csv is from ssd-deploy 0.1.0.*another file"):
        count(ONE)
    assert all(Path(name).read_bytes() == sample.read_bytes() for name, sample in stored.items())
    count(ONE, overwrite=True)
    assert table() == [(ONE, 12)]


def make_newer(journal):
    with closing(sqlite3.connect(journal)) as database:
        database.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (make_newer, "Upgrade"),
        (lambda path: path.write_bytes(b"junk" * 999), "cannot be used"),
        (Path.unlink, "no journal"),
    ],
)
def test_a_newer_damaged_or_lost_journal_leaves_the_results(spoil, cause):
    count(ONE)
    spoil(Path(".out.csv.sqlite"))
    with pytest.raises(InputError, match=cause):
        count(TWO)
    assert table() == [(ONE, 12)]


def test_coco_has_what_importers_require():
    count(ONE, coco="out.json")
    document = json.loads(Path("out.json").read_text())
    assert set(document) == {"info", "licenses", "categories", "images", "annotations"}
    (found,) = document["annotations"]
    assert (found["bbox"], found["area"], found["segmentation"], found["iscrowd"]) == ([0, 15, 15, 10], 150, [], 0)
