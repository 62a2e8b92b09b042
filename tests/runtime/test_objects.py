"""Whole objects: classes, kinds, bad boxes, doubt, regions and corrections."""

import json
from unittest import mock

import cv2
import numpy as np
import pytest

from ssd_deploy import Counter, Exemplars
from ssd_deploy.errors import InputError
from ssd_deploy.runtime.counting import adoption, readers, scale_search, scaling
from ssd_deploy.runtime.measure.metrics import match_points, overlaps
from tests.drawing import BLUE, ORANGE, RED, WHITE, centres, marbles, places, scattered, table
from tests.support import SWEETS

SWEET_BOXES = {
    "red": [[7, 204, 60, 254], [192, 278, 247, 334]],
    "blue": [[351, 55, 404, 108]],
    "green": [[242, 91, 295, 144]],
    "orange": [[179, 184, 232, 238]],
    "brown": [[126, 245, 179, 299]],
}


def murky_heap(blur=4.5, grain=13):
    """Faint marbles in a deep, blurred and grainy pile, and boxes on the top three."""
    random, heap = np.random.default_rng(0), table()
    boxes = marbles(heap, [*random.uniform(0, (384, 288), (500, 2)), (60, 60), (200, 150), (320, 90)], 13, RED)
    grainy = cv2.GaussianBlur(heap, (0, 0), blur) + random.normal(0, grain, heap.shape)
    return grainy.clip(0, 255).astype(np.uint8), boxes[-3:]


def counts(result):
    return {name: part.count for name, part in result.classes.items()}


def codes(result):
    return [reason["code"] for reason in result.check]


def test_a_real_photo_of_sweets_is_counted_by_colour(counter):
    result = counter.count(SWEETS, SWEET_BOXES)
    assert counts(result) == {"red": 4, "blue": 3, "green": 3, "orange": 2, "brown": 2}
    assert result.count == len(result.objects) == 14


def test_boxes_that_agree_leave_other_kinds_out_and_varied_boxes_count_them(counter):
    pixels, red, white = scattered((12, 14, RED), (20, 14, WHITE))
    result = counter.count(pixels, red[:3])
    assert (result.count, len(result.left_out), codes(result)) == (12, 20, ["left-out"])
    assert counter.count(pixels, [red[0], red[1], white[0]]).count == 32
    assert counter.count(pixels, red[:1]).count == 32, "one box cannot show that colour matters"


def test_classes_of_two_sizes_compete_across_passes(counter):
    pixels, small, large = scattered((9, 7, BLUE), (14, 20, BLUE))
    result = counter.count(pixels, {"small": small[:3], "large": large[:3]})
    assert result.kinds["small"].scale > 1.4 * result.kinds["large"].scale
    assert counts(result) == {"small": 9, "large": 14}


def test_a_class_of_one_box_does_not_take_half_of_its_look_alikes(counter):
    pixels, boxes = scattered((24, 14, RED))
    assert counts(counter.count(pixels, {"common": boxes[:3], "rare": boxes[3:4]}))["rare"] <= 2


def test_not_boxes_compete_and_are_not_counted(counter):
    pixels, red, orange = scattered((9, 15, RED), (16, 15, ORANGE))
    for result in (
        counter.count(pixels, red[:1], not_boxes=orange[:1]),
        counter.count(
            pixels, Exemplars.from_bytes(Exemplars.from_image(pixels, red[:1], not_boxes=orange[:1]).to_bytes())
        ),
    ):
        assert (counts(result), len(result.left_out), result.check) == ({"object": 9}, 16, [])


def test_each_object_has_its_own_box(counter):
    pixels, *sizes = scattered((6, 11, RED), (6, 16, RED), (6, 23, RED), size=(448, 352))
    result, true = counter.count(pixels, sizes[1][:3]), np.concatenate(sizes)
    rows, columns = match_points(result.points, centres(true), 6)
    assert result.count == len(rows) == 18
    assert overlaps(np.array([entry["box"] for entry in result.objects])[rows], true[columns]).mean() > 0.75


@pytest.mark.parametrize(("length", "upright"), [(400, False), (150, True)])
def test_long_bars_are_counted_once(counter, length, upright):
    pixels = table((448, 256), (210, 205, 200))
    boxes = np.array([[x, y, x + length, y + 10] for y in range(12, 240, 26) for x in range(20, 440 - length, 190)])
    for left, top, right, bottom in boxes:
        pixels[top:bottom, left:right] = 70
    turned = (pixels.swapaxes(0, 1), boxes[:3, [1, 0, 3, 2]]) if upright else (pixels, boxes[:3])
    assert counter.count(*turned).count == len(boxes)


@pytest.mark.parametrize("side", [3, 30])
def test_a_stray_box_is_set_aside_and_changes_nothing(counter, side):
    pixels, boxes = scattered((12, 15, RED))
    free = places(pixels, 45)[-1]
    pixels = (pixels + np.random.default_rng(0).normal(0, 12, pixels.shape)).clip(0, 255).astype(np.uint8)
    drawn = [*boxes[:3], np.concatenate([free - side / 2, free + side / 2])]
    for given, clean in (
        (drawn, boxes[:3]),
        (Exemplars.from_image(pixels, drawn), Exemplars.from_image(pixels, boxes[:3])),
    ):
        result = counter.count(pixels, given)
        assert codes(result) == ["box-set-aside"]
        assert result.objects == counter.count(pixels, clean).objects
        assert result.count == 12


def test_boxes_that_all_miss_say_so(counter):
    pixels, boxes = scattered((12, 15, RED))
    pixels = (pixels + np.random.default_rng(0).normal(0, 12, pixels.shape)).clip(0, 255).astype(np.uint8)
    free = places(pixels, 45)[-2:]
    result = counter.count(pixels, np.hstack([free - 15, free + 15]))
    assert "boxes-miss" in codes(result) and "x1,y1,x2,y2" in result.check[0]["message"]
    on_marbles, _ = match_points(result.points, centres(boxes), 15)
    assert result.count - len(on_marbles) <= len(free), "no more of the ground is counted than was boxed"


def test_boxes_on_a_blank_photo_are_refused(counter):
    with pytest.raises(InputError, match="blank"):
        counter.count(np.full((200, 200, 3), 90, np.uint8), [20, 20, 60, 60])


def test_a_clear_photo_is_sure_and_a_murky_one_says_that_it_is_not(counter):
    pixels, boxes = scattered((30, 12, RED))
    clear = counter.count(pixels, boxes[:3])
    assert (clear.count, clear.check) == (30, []) and np.ptp(clear.range) <= 1
    heap, boxes = murky_heap()
    murky = counter.count(heap, boxes)
    assert "unsure" in codes(murky)
    assert murky.range[0] < 0.9 * murky.count and murky.range[1] > 1.1 * murky.count

    by_score = [counter.count(heap, boxes, min_score=least) for least in (0.2, 0.8)]
    assert by_score[0].count > by_score[1].count
    assert min(entry["score"] for entry in by_score[1].objects) >= 0.8


def test_a_large_photo_of_faint_objects_counts_about_as_its_parts_do(counter):
    heap, boxes = murky_heap()
    part, whole = (counter.count(np.tile(heap, (side, side, 1)), boxes).count for side in (1, 3))
    assert whole == pytest.approx(9 * part, rel=0.2)


def test_tiles_count_each_object_once_and_regions_add_up(counter):
    pixels, boxes = scattered((400, 13, RED), size=(1024, 768))
    with mock.patch.object(counter.backend, "max_sizes", [(384, 384)]):
        whole = counter.count(pixels, boxes[:3])
        cut = whole.points[0, 0]
        left, right = (counter.count(pixels, boxes[:3], region=box) for box in ((0, 0, cut, 768), (cut, 0, 1024, 768)))
    assert whole.count == len(match_points(whole.points, centres(boxes), 5)[0]) == 400
    assert left.count + right.count == 400 and 0 < left.count < 400


def test_borrowed_exemplars_ignore_a_grain_of_specks(counter):
    reference, boxes = scattered((10, 13, WHITE))
    pixels = table((512, 384), seed=1)
    marbles(pixels, np.random.default_rng(0).uniform(0, (512, 384), (500, 2)), 3, WHITE)
    pixels[80:304, 112:400], _ = scattered((14, 13, WHITE), size=(288, 224), seed=2)
    assert counter.count(pixels, Exemplars.from_image(reference, boxes[:3])).count == 14


def test_a_clear_photo_like_the_reference_is_read_once(counter):
    reference, boxes = scattered((10, 13, RED))
    exemplars = Exemplars.from_image(reference, boxes[:3])
    counter.count(reference, exemplars)
    with mock.patch.object(counter.backend, "run", wraps=counter.backend.run) as passes:
        counter.count(scattered((20, 13, RED), seed=1)[0], exemplars)
    assert passes.call_count == 1


def test_a_faded_photo_adopts_its_own_objects_with_no_further_pass(counter, monkeypatch):
    reference, boxes = scattered((10, 13, RED))
    exemplars = Exemplars.from_image(reference, boxes[:3])
    faded = cv2.GaussianBlur(0.33 * scattered((40, 13, RED))[0] + 0.67 * table(), (0, 0), 2)
    faded = (faded + np.random.default_rng(0).normal(0, 7, faded.shape)).clip(0, 255).astype(np.uint8)
    counter.count(faded, exemplars)

    def count_and_passes():
        with mock.patch.object(counter.backend, "run", wraps=counter.backend.run) as passes:
            return counter.count(faded, exemplars).count, passes.call_count

    adopted, passes = count_and_passes()
    monkeypatch.setattr(adoption, "DOUBTFUL_FROM", 99)
    unaided, passes_unaided = count_and_passes()
    assert unaided < adopted == 40
    assert passes == passes_unaided


@pytest.mark.parametrize(("finds", "adopts"), [(2, False), (3, True)])
def test_a_stray_find_or_two_is_not_adopted(counter, monkeypatch, finds, adopts):
    monkeypatch.setattr(adoption, "DOUBTFUL_FROM", 0)
    reference, boxes = scattered((10, 13, RED))
    with mock.patch.object(readers, "leaving_nothing_out", wraps=adoption.leaving_nothing_out) as adoptions:
        result = counter.count(scattered((finds, 13, RED))[0], Exemplars.from_image(reference, boxes[:3]))
    assert (result.count, adoptions.called) == (finds, adopts)


def test_tiles_that_each_adopt_their_own_objects_count_each_once(counter, monkeypatch):
    monkeypatch.setattr(adoption, "DOUBTFUL_FROM", 0)
    monkeypatch.setattr(counter.backend, "max_sizes", [(320, 320)])
    (reference, boxes), (pixels, true) = (scattered((90, 13, RED), size=(512, 384), seed=seed) for seed in (0, 1))
    with mock.patch.object(readers, "leaving_nothing_out", wraps=adoption.leaving_nothing_out) as adoptions:
        result = counter.count(pixels, Exemplars.from_image(reference, boxes[:3]))
    assert adoptions.call_count > 1
    assert result.count == len(match_points(result.points, centres(true), 5)[0]) == 90


def test_a_large_photo_is_sampled_first_and_then_read_whole_only_once(counter, monkeypatch):
    monkeypatch.setattr(scale_search, "PROBE_SIDE", 256)
    monkeypatch.setattr(scale_search, "SAMPLED_FROM_PIXELS", 2 * 256**2)
    (reference, boxes), (pixels, _) = (scattered((60, 13, RED), size=(512, 384), seed=seed) for seed in (0, 1))
    with mock.patch.object(counter.backend, "run", wraps=counter.backend.run) as passes:
        assert counter.count(pixels, Exemplars.from_image(reference, boxes[:3])).count == 60
    widths = [feed["image"].shape[2] for (feed, _), _ in passes.call_args_list]
    assert widths[-2:] == [256, 512] and widths.count(512) == 1


def test_a_class_in_a_pass_of_its_own_adopts_nothing(counter):
    reference, small, large = scattered((6, 13, RED), (2, 44, BLUE), size=(560, 420))
    exemplars = Exemplars.from_image(reference, {"small": small[:3], "large": large[:1]})
    with mock.patch.object(readers, "adoptable_boxes") as adopting:
        result = counter.count(reference[:, ::-1], exemplars)
    assert result.kinds["small"].scale > 1.5 * result.kinds["large"].scale
    assert counts(result) == {"small": 6, "large": 2} and not adopting.called


def test_borrowed_exemplars_are_seen_at_the_size_that_a_bounded_view_gives(counter):
    pixels, boxes = scattered((96, 6, RED))
    with (
        mock.patch.object(scaling, "MAX_ENLARGED_PIXELS", 384 * 288),
        mock.patch.object(counter._scanner.reader, "encode", wraps=counter._scanner.reader.encode) as encode,
    ):
        result = counter.count(pixels, Exemplars.from_image(pixels, boxes[:3]), scale=1)
    _, box = encode.call_args.args[0][0]
    assert (result.kinds["object"].scale, box[2] - box[0]) == (1, pytest.approx(12, abs=2.5))
    assert result.count == pytest.approx(96, abs=3)


@pytest.fixture(scope="module")
def mixed(counter):
    pixels, red, blue = scattered((10, 14, RED), (15, 14, BLUE))
    return pixels, red, blue, counter.count(pixels, red[:1])


def test_a_correction_spreads_to_its_likes_without_the_network(counter, mixed):
    _, red, blue, result = mixed
    with mock.patch.object(counter.backend, "run", side_effect=AssertionError):
        fixed = result.corrected(wrong=centres(blue[:2]))
        assert (result.count, fixed.count) == (25, 10)
    assert len(match_points(fixed.points, centres(red), 5)[0]) == 10


def test_what_a_person_decided_stands(mixed):
    pixels, _, blue, result = mixed
    fixed = result.corrected(missed=centres(blue[:1])).corrected(wrong=centres(blue[1:6]))
    assert np.hypot(*(fixed.points - centres(blue[0])).T).min() < 4
    assert not len(match_points(fixed.points, centres(blue[1:6]), 5)[0])
    bare = places(pixels, 42)[-1]
    added = result.corrected(missed=[bare])
    assert (added.count, added.corrected(wrong=[bare]).count) == (26, 25)
    for arguments, cause in (
        ({"wrong": [(900, 1)]}, "outside"),
        ({"wrong": ["a"]}, "points"),
        ({"missed": {"x": []}}, "no class"),
    ):
        with pytest.raises(InputError, match=cause):
            result.corrected(**arguments)


def test_what_was_left_out_can_be_reclaimed_or_reclassed(counter, mixed):
    pixels, red, blue, _ = mixed
    result = counter.count(pixels, red[:3])
    assert (result.count, result.corrected(missed=result.left_out[:2]).count) == (10, 25)
    misnamed = counter.count(pixels, {"first": red[:1], "second": red[1:2]})
    moved = misnamed.corrected(missed={"second": centres(blue[:1])})
    assert len(match_points(moved.classes["second"].points, centres(blue), 5)[0]) == 15


def test_saved_corrections_teach_the_next_photo(counter, mixed):
    pixels, red, blue, result = mixed
    exemplars = Exemplars.from_image(pixels, red[:1])
    taught = Exemplars.from_bytes(exemplars.taught(pixels, result.corrected(wrong=centres(blue[:3]))).to_bytes())
    following, *_ = scattered((7, 14, RED), (12, 14, BLUE), seed=5)
    assert [counter.count(following, some).count for some in (exemplars, taught)] == [19, 7]
    assert taught.fingerprint != exemplars.fingerprint


def test_exemplars_from_several_photos(counter):
    first, red = scattered((5, 14, RED))
    second, more_red, blue = scattered((3, 28, RED), (3, 28, BLUE), size=(512, 384))
    both = Exemplars.from_image(first, {"red": red[:2]}) + Exemplars.from_image(
        second, {"red": more_red[:1], "blue": blue[:2]}
    )
    both = Exemplars.from_bytes(both.to_bytes())
    assert both.boxes["blue"][0, 2] - both.boxes["blue"][0, 0] == pytest.approx(28)
    assert counts(counter.count(scattered((6, 14, RED), (11, 14, BLUE), seed=3)[0], both)) == {"red": 6, "blue": 11}


def test_raw_gives_the_densitys_sum_which_is_near_the_number_of_clear_objects(counter):
    pixels, boxes = scattered((40, 13, RED))
    result = Counter(backend=counter.backend, raw=True).count(pixels, boxes[:3])
    assert isinstance(result.count, float) and result.count == pytest.approx(40, rel=0.05)
    assert result.density.sum() == pytest.approx(result.count, rel=1e-4)
    assert json.loads(json.dumps(result.to_dict()))["range"] is None
    with pytest.raises(InputError, match="whole objects"):
        result.corrected(wrong=[(1, 1)])
