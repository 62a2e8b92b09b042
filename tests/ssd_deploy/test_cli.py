import csv
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ssd_deploy.files import EXAMPLE_IMAGE
from tests.support import BOXES, ROOT, SWEETS, needs_no_gpu, run


@pytest.fixture
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copy(EXAMPLE_IMAGE, "coins.png")


def test_json_and_overlay(photo, coins):
    (row,) = run("count", photo, *BOXES, "--json", "--overlay", "seen.png").rows
    assert (row["image"], row["count"], len(row["points"])) == (photo, pytest.approx(24, abs=1), round(row["count"]))
    assert row["backend"] in ("onnx", "tensorrt")
    seen = np.array(Image.open("seen.png"))
    x, y = map(round, row["points"][0])
    assert seen.shape == coins.shape
    assert seen[y, x].tolist() == [255, 45, 85]
    assert seen[16, 330].tolist() == [50, 235, 90]


def test_doubt_reaches_the_terminal_and_the_csv(photo):
    Image.new("RGB", (384, 303), "grey").save("blank.png")
    outcome = run("count", photo, "blank.png", *BOXES, "--csv", "out.csv")
    assert outcome.out.splitlines()[1] == "blank.png: 0"
    assert "1 of 2 counts deserve a look" in outcome.err and "blank.png: 0, nothing-found" in outcome.err
    with Path("out.csv").open() as file:
        coins, blank = csv.DictReader(file)
    assert (coins["count"], coins["check"]) == ("24", "") and int(coins["low"]) <= 24 <= int(coins["high"])
    assert "nothing-found" in blank["check"]


def test_not_boxes():
    words = "count", SWEETS, "--boxes", "7,204,60,254", "--not", "351,55,404,108", "242,91,295,144", "--json"
    (row,) = run(*words, "--not", "179,184,232,238", "126,245,179,299").rows
    assert (row["count"], len(row["left_out"])) == (4, 10)
    assert "whole objects" in run(*words, "--raw", ok=False).err


def test_every_way_to_type_boxes_gives_one_count(photo, tmp_path):
    (tmp_path / "boxes.csv").write_text("x1;y1;x2;y2\n305;16;365;72\n132;28;179;74\n")
    ways = [
        [photo, "--boxes", "305,16,365,72", "132,28,179,74"],
        ["--boxes", "305,16,365,72", "132,28,179,74", photo],
        [photo, "--boxes=305,16,365,72", "--boxes", "132", "28", "179", "74"],
        [photo, "--boxes", "305,16,365,72;132,28,179,74"],
        [photo, "--boxes", "[[305,", "16,", "365,", "72],", "[132,", "28,", "179,", "74]]"],
        ["--boxes", "boxes.csv", photo],
    ]
    assert len({run("count", *words).out for words in ways}) == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["coins.png"], "--boxes"),
        (["coins.png", "--boxes", "365,72,305,16"], "384x303"),
        (["coins.png", "--boxes", "1,2,30,40", "1,2,3O,40"], "'3O'"),
        (["missing.png", *BOXES], "missing.png"),
        (["coins.png", *BOXES, "--overlay", "coins.png"], "overwrite the input"),
        (["coins.png", *BOXES, "--csv", "./coins.png", "--overwrite"], "overwrite the input"),
        (["coins.png", *BOXES, "--csv", "a.csv", "--jsonl", "a.csv"], "same path"),
        (["coins.png", *BOXES, "--overlay", "seen.xyz"], "must end in"),
        (["coins.png", *BOXES, "--model", "coins.png"], "not a safetensors"),
        (["coins.png", "--exemplars", "coins.png"], "not an exemplar file"),
        (["coins.png", "--exemplars", "missing.json"], "missing.json"),
        (["coins.png", *BOXES, "--backend", "torch", "--precision", "int8"], "no backend"),
    ],
)
def test_bad_input_gets_a_short_error(photo, words, cause, tmp_path):
    outcome = run("count", *words, ok=False)
    assert cause in outcome.err
    assert not outcome.out
    assert (tmp_path / photo).read_bytes() == EXAMPLE_IMAGE.read_bytes()


@needs_no_gpu
@pytest.mark.parametrize(
    "words", [["--device", "cuda"], ["--backend", "tensorrt"], ["--backend", "torch", "--device", "cuda"]]
)
def test_a_missing_gpu_is_an_error_and_not_a_fallback(words):
    assert "GPU" in run("count", "--example", *words, ok=False).err


@needs_no_gpu
def test_doctor_says_what_works_and_how_to_get_the_rest():
    found = {(f["backend"], f["device"]): f for f in run("doctor", "--json").rows[0]["backends"]}
    assert {key for key, finding in found.items() if finding["works"]} == {("onnx", "cpu"), ("torch", "cpu")}
    assert "[cuda]" in found["onnx", "cuda"]["install"]


def test_counting_imports_no_torch_and_works_from_the_checkout(tmp_path):
    code = "import runpy, sys; sys.modules['torch'] = None; runpy.run_path('examples/count_folder.py')"
    shutil.copy(EXAMPLE_IMAGE, tmp_path)
    done = subprocess.run([sys.executable, "-c", code, tmp_path], cwd=ROOT, capture_output=True, text=True, check=True)
    assert float(done.stdout.split()[-1]) == pytest.approx(24, abs=1.5)
