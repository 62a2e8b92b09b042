"""Circles, named regions, and files that give each photo its own."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ssd_deploy import Counter
from ssd_deploy.boxes import parse_region, parse_regions
from ssd_deploy.boxes.regions import with_holes
from ssd_deploy.errors import InputError
from ssd_deploy.runtime.batch.per_photo import read_regions
from ssd_deploy.runtime.counting.decisions import Decision, Review
from ssd_deploy.runtime.counting.regions import contains, in_any
from ssd_deploy.runtime.counting.tiling import overlapping_tiles
from tests.drawing import BLUE, RED, centres, marbles, table
from tests.support import run

PLACES = [(x, y) for y in (40, 96, 152) for x in (40, 96, 160, 216)]
PHOTOS = [Path("day 1/a.png"), Path("day 1/b.png"), Path("day 2/b.png")]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def tray():
    """Two rows of red marbles above a row of blue ones."""
    pixels = table((256, 192))
    return pixels, marbles(pixels, PLACES[:8], 14, RED), marbles(pixels, PLACES[8:], 14, BLUE)


def regions_in(text):
    Path("regions").write_text(text, "utf-8")
    entries = read_regions(Path("regions"), PHOTOS).entries
    return {
        path: some and {name: np.vstack(parts).tolist() for name, parts in some.items()}
        for path, some in entries.items()
    }


@given(st.integers(0, 1000))
def test_a_ring_holds_the_points_between_its_radii(seed):
    random = np.random.default_rng(seed)
    (x, y), inner, outer = random.uniform(-50, 50, 2), *np.sort(random.uniform(1, 80, 2))
    ring = with_holes(parse_region(f"circle:{x},{y},{outer}"), [parse_region(f"circle:{x},{y},{inner}")])
    points = random.uniform(-130, 130, (300, 2))
    radii = np.hypot(*(points - (x, y)).T)
    clear = np.minimum(abs(radii - inner), abs(radii - outer)) > 0.01
    assert (in_any([ring], points) == ((inner < radii) & (radii < outer)))[clear].all()


@given(st.integers(1, 9000), st.integers(1, 9000), st.integers(400, 4096), st.floats(2, 900))
def test_the_cores_of_windows_cover_any_size_once(width, height, side, longest):
    tiles = overlapping_tiles((width, height), side, longest)
    windows, cores = (np.array([getattr(tile, part) for tile in tiles]) for part in ("window", "core"))
    assert (cores[:, 2:] - cores[:, :2]).prod(1).sum() == width * height
    assert (windows[:, :2] <= cores[:, :2]).all() and (cores[:, 2:] <= windows[:, 2:]).all()
    assert (windows[:, 2:] <= (width, height)).all() and (windows[:, 2:] - windows[:, :2]).max() <= side


def test_every_spelling_of_named_regions_means_the_same():
    forms = (
        "left=0,0,5,9 dish=circle:4,4,2 left=0,9 5,9 0,12",
        ["left=0,0,5,9", "dish=", "circle:4,4,2", "left=0,9", "5,9", "0,12"],
        '{"left": [[0, 0, 5, 9], [[0, 9], [5, 9], [0, 12]]], "dish": "Circle: 4, 4, 2"}',
    )
    for regions in map(parse_regions, forms):
        assert {name: list(map(len, parts)) for name, parts in regions.items()} == {"left": [4, 3], "dish": [256]}
        assert contains(regions["dish"][0], np.array([[5.9, 4], [5.5, 5.5]])).tolist() == [True, False]
    for text, cause in (("1,2,3", "circle:X"), ("circle:1,2,0", "radius"), ("a=", "no region"), ("{", "JSON")):
        with pytest.raises(InputError, match=cause):
            parse_regions(text)


def test_tables_and_json_give_each_photo_its_regions():
    well, rest = parse_region("circle:5,6,2.5").tolist(), parse_region("0,0,9,9").tolist()
    expected = {PHOTOS[0]: {"well": well}, PHOTOS[1]: {"": rest}, PHOTOS[2]: {"well": well}}
    for text in (
        'image,name,shape\na.png,well,"circle:5,6,2.5"\nday 2/b.png,well,circle:5 6 2.5\n*,,0 0 9 9\n',
        "\ufeffPlates\r\n\r\nFile;Name;X;Y;Radius;x1;y1;x2;y2\r\n"
        "a;well;5;6;2,5\r\nday 2\\b.png;well;5;6;2,5\r\n*;;;;;0;0;9;9",
        json.dumps({"images": {"a.png": "well=circle:5,6,2.5", "day 2/b": {"well": well}, "*": ["0", "0", "9", "9"]}}),
    ):
        assert regions_in(text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,shape\nb.png,0 0 9 9", "is that day 1"),
        ("image,shape\na.png,0,0,9,9", "line 2 .* quotes"),
        ("image,shape\n,0 0 9 9", "names no image"),
        ("plate,name,shape\na.png,x,0 0 9 9", "'plate' is unknown"),
        ("x;y;radius\n1.268;40;9,5", "thousands"),
        ("x,y,radius\n12,n/a,9", "its y is 'n/a'"),
        ('{"images": {"a": "0 0 9 9", "a": "0 0 5 5"}}', "twice"),
        ("a.png,0,0,9,9", "needs a header"),
        ('{"a.png": [0, 0, 9, 9]}', "'images' is missing"),
        ('{"format": 2, "images": {}}', "Upgrade"),
    ],
)
def test_a_doubtful_file_of_regions_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        regions_in(text)


def test_each_named_region_has_its_count_and_an_overlap_counts_once(counter, tray):
    pixels, red, blue = tray
    regions = {"left": (0, 0, 128, 192), "dish": "circle:128,96,75"}
    result = counter.count(pixels, {"red": red[:2], "blue": blue[:2]}, region=regions)
    by_class = {name: part["classes"] for name, part in result.regions.items()}
    assert by_class == {"left": {"red": 4, "blue": 2}, "dish": {"red": 4, "blue": 2}}
    assert result.count == 9
    raw = Counter(backend=counter.backend, raw=True)
    halves = raw.count(pixels, red[:2], region="left=0,0,128,192 right=128,0,256,192 top=0,0,256,68")
    assert halves.regions["left"]["count"] + halves.regions["right"]["count"] == pytest.approx(halves.count, abs=0.01)
    assert 1 < halves.regions["top"]["count"] < halves.count


def test_the_command_counts_each_photo_in_its_own_regions(tray):
    pixels, red, blue = tray
    for name in "abc":
        Image.fromarray(pixels).save(f"{name}.png")
    Path("wells.csv").write_text("image,name,x,y,radius\na.png,one,40,40,20\nb.png,one,68,40,50\nb.png,two,216,152,9")
    boxes = "--boxes", *red[0], *blue[0]
    outcome = run("count", ".", *boxes, "--regions", "wells.csv", "--csv", "n.csv", "--overlay", "seen", ok=False)
    assert "no entry for c.png" in outcome.err and "\n  two: 1" in outcome.out
    rows = csv.DictReader(Path("n.csv").read_text().splitlines())
    assert [(row["count"], row["count in one"], row["count in two"]) for row in rows] == [
        ("1", "1", ""),
        ("3", "2", "1"),
    ]
    assert (
        "overwrite the input" in run("count", ".", *boxes, "--regions", "wells.csv", "--csv", "wells.csv", ok=False).err
    )
    (row,) = run(
        "count", "--region", "a dish=circle:40,40,20", "b=0,0", "256,0", "256,90", "a.png", *boxes, "--json"
    ).rows
    assert {name: part["count"] for name, part in row["regions"].items()} == {"a dish": 1, "b": 2}


def test_decisions_hold_on_a_count_in_which_the_marks_have_changed(counter, tray):
    pixels, red, blue = tray
    result = counter.count(pixels, [red[0], blue[0]])
    (x, y), edge = centres(blue)[1], centres(red)[2] + (9, 0)
    assert Decision(*edge, "object", 16).applied_to(result).count == 12, "it was found since, and is not added twice"
    fixed = Review((Decision(x, y, None, 16),) * 2).applied_to(result)
    assert np.hypot(*(fixed.points - (x, y)).T).min() > 28 and fixed.count >= 8
    approved = Review(checked=tuple(result.objects[:3])).applied_to(result)
    assert (approved.count, approved.range) == (3, [3, 3])
    assert approved.points == pytest.approx(result.points[:3], abs=0.06)
