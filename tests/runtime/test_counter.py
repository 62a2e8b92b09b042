import json
from unittest import mock

import cv2
import numpy as np
import pytest

from ssd_deploy import Counter, Exemplars
from ssd_deploy.errors import InputError
from tests.support import STORED, discs


@pytest.fixture(scope="module")
def single(counter, coins, boxes):
    return counter.count(coins, boxes)


def test_the_example_has_24_coins(single, boxes):
    assert (single.count, type(single.count), single.check) == (24, int, [])
    assert single.range[0] <= 24 <= single.range[1]
    assert single.density.shape == (303, 384)
    assert single.density.sum() == pytest.approx(single.count, rel=1e-4)
    assert len(single.points) == len(single.objects) == 24
    for left, top, right, bottom in boxes.astype(int):
        assert ((single.points > (left, top)) & (single.points < (right, bottom))).all(1).sum() == 1
        assert single.density[top:bottom, left:right].sum() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("shots", [1, 16])
def test_one_to_sixteen_exemplars(counter, coins, single, shots):
    distinct = [entry["box"] for entry in single.objects[:shots]]
    with mock.patch.object(counter.backend, "run", wraps=counter.backend.run) as passes:
        assert counter.count(coins, distinct).count == 24
    assert len(np.unique(passes.call_args.args[0]["boxes"][0], axis=0)) == shots


def test_a_mosaic_is_tiled_and_nothing_is_counted_twice(counter, coins, boxes, single):
    with mock.patch.object(counter.backend, "run", wraps=counter.backend.run) as passes:
        result = counter.count(np.tile(coins, (6, 6, 1)), boxes)
    assert passes.call_count > 4
    assert result.count == 36 * 24


@pytest.mark.parametrize(("factor", "mirror"), [(1, -1), (0.6, 1), (1.6, 1)])
def test_saved_exemplars_count_other_copies(counter, coins, exemplars, single, factor, mirror, tmp_path):
    exemplars.save(tmp_path / "coins.json")
    copy = cv2.resize(coins[:, ::mirror], None, fx=factor, fy=factor)
    assert counter.count(copy, Exemplars.load(tmp_path / "coins.json")).count == 24


@pytest.mark.parametrize("factor", [0.45, 2.2])
def test_the_scale_is_found_when_the_photo_size_gives_no_hint(counter, coins, boxes, factor):
    def on_table(pixels):
        return cv2.copyMakeBorder(pixels, 0, 667 - pixels.shape[0], 0, 845 - pixels.shape[1], cv2.BORDER_CONSTANT)

    borrowed = Exemplars.from_image(on_table(coins), boxes)
    copy = on_table(cv2.resize(coins, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA))
    assert counter.count(copy, borrowed).count == 24
    assert counter.count(copy, borrowed, scale=factor).count == 24
    assert counter.count(copy, borrowed, scale=1 / factor).kinds["object"].sides == pytest.approx(
        (boxes[:, 2:] - boxes[:, :2]).mean(0) / factor
    )


def test_exemplars_are_encoded_once(coins, exemplars, counter):
    fresh = Counter(backend=counter.backend)
    with mock.patch.object(fresh.backend, "run", wraps=fresh.backend.run) as passes:
        for _ in range(2):
            fresh.count(coins, exemplars)
    assert passes.call_count == 2 * 3 + 2


def test_classes_share_one_pass(counter):
    pixels, round_ones = discs(1, 9, side=256)
    pixels = np.hstack([pixels, np.full((256, 64, 3), 40, np.uint8)])
    for top in range(10, 240, 50):
        cv2.line(pixels, (276, top), (300, top + 24), (60, 120, 255), 4)
        cv2.line(pixels, (300, top), (276, top + 24), (60, 120, 255), 4)
    with mock.patch.object(counter.backend, "run", wraps=counter.backend.run) as passes:
        result = counter.count(pixels, {"discs": round_ones[:3], "crosses": [274, 8, 302, 36]})
    assert passes.call_count == 1
    assert {name: round(part.count) for name, part in result.classes.items()} == {"discs": 9, "crosses": 5}


@pytest.mark.parametrize(("region", "expected"), [((0, 0, 384, 88), 6), ("0,88 384,88 384,303 0,303", 18)])
def test_a_region_limits_the_count(counter, coins, boxes, region, expected):
    result = counter.count(coins, boxes, region=region)
    assert result.count == expected
    assert ((result.points[:, 1] < 88) == (expected == 6)).all()


def test_a_region_skips_tiles(counter, coins, boxes):
    strip = np.tile(coins, (1, 12, 1))
    with mock.patch.object(counter.backend, "run", wraps=counter.backend.run) as passes:
        result = counter.count(strip, boxes, region=(11 * 384, 0, 12 * 384, 303))
    assert (passes.call_count, result.count) == (2 * len(boxes) + 1, 24)


def test_wide_empty_surroundings_change_nothing(counter, coins, boxes, single):
    framed = np.pad(coins, ((303, 303), (384, 384), (0, 0)), constant_values=120)
    result = counter.count(framed, boxes + np.array([384, 303, 384, 303]))
    assert result.count == 24
    assert np.abs(result.points.mean(0) - single.points.mean(0) - (384, 303)).max() < 2
    assert result.density[303:606, 384:768].sum() == pytest.approx(24, rel=0.01)


@pytest.mark.parametrize("size", [(300, 400), (1, 1), (3, 900)])
def test_a_blank_image_holds_nothing(counter, exemplars, size):
    result = counter.count(np.full((*size, 3), 128, np.uint8), exemplars)
    assert result.count == 0 and result.check
    assert result.points.shape == (0, 2)
    assert result.density.shape == size


def test_a_photo_of_one_pixel_takes_no_large_pass(counter, exemplars):
    with mock.patch.object(counter.backend, "run", wraps=counter.backend.run) as passes:
        Counter(backend=counter.backend).count(np.zeros((1, 1, 3), np.uint8), exemplars)
    assert max(max(call.args[0]["image"].shape) for call in passes.call_args_list) <= 512


def test_arguments_that_do_not_go_together(counter, coins, boxes, exemplars):
    for arguments in (
        {},
        {"boxes": boxes, "exemplars": exemplars},
        {"boxes": boxes, "scale": 2},
        {"boxes": boxes, "min_score": 2},
        {"exemplars": exemplars, "not_boxes": boxes},
        {"boxes": boxes, "region": "500,0,600,9"},
    ):
        with pytest.raises(InputError):
            counter.count(coins, **arguments)


def test_an_exemplar_file_of_format_1_opens(counter, coins):
    assert counter.count(coins, Exemplars.load(STORED / "format-1.exemplars.json")).count == 24


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 3}, "Upgrade"),
        ({"type": "other"}, "not an exemplar file"),
        ({"classes": {}}, "no boxes"),
        ({"photo": 3}, "damaged"),
    ],
)
def test_bad_exemplar_files(exemplars, change, cause):
    with pytest.raises(InputError, match=cause):
        Exemplars.from_bytes(json.dumps(json.loads(exemplars.to_bytes()) | change).encode())


def test_an_exemplar_file_past_the_limit():
    with pytest.raises(InputError, match="64 MB"):
        Exemplars.from_bytes(bytes(65 << 20))
