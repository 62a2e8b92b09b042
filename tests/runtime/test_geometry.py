import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssd_deploy.config import PRESETS
from ssd_deploy.errors import InputError
from ssd_deploy.limits import MAX_ENLARGED_PIXELS, MAX_PASS_PIXELS, PASS_SIZES
from ssd_deploy.runtime.counting import density, scaling
from ssd_deploy.runtime.counting.found import Found, merged
from ssd_deploy.runtime.counting.passes import shared_passes
from ssd_deploy.runtime.counting.regions import contains
from ssd_deploy.runtime.counting.tiling import cut, plan_tiles
from ssd_deploy.runtime.measure.metrics import count_errors, point_f1

sides = st.integers(1, 250).map(lambda n: 32 * n)


def square(side):
    return np.array([[0.0, 0, side, side]])


@given(
    sides,
    sides,
    st.sampled_from([PASS_SIZES, [(384, 384)], [(384, 640), (512, 640)]]),
    st.integers(1, 16),
    st.floats(2, 2000),
)
def test_tile_cores_cover_the_canvas_once_and_windows_fit_a_pass(width, height, max_sizes, maps, longest):
    covered = np.zeros((height // 16, width // 16), int)
    for tile in plan_tiles((width, height), max_sizes, maps, longest):
        cut(covered, tile.core, 16)[:] += 1
        left, top, right, bottom = tile.window
        assert all(side % 32 == 0 for side in tile.window)
        assert min(left, top) >= 0 and right <= width and bottom <= height
        assert (right - left) * (bottom - top) <= MAX_PASS_PIXELS
        assert any(bottom - top <= high and right - left <= wide for high, wide in max_sizes)
        for edge, inner, border in zip(tile.window, tile.core, (0, 0, width, height), strict=True):
            assert abs(edge - inner) >= 64 or inner == border
    assert (covered == 1).all()


@given(st.integers(8, 9000), st.integers(8, 9000), st.floats(2, 500), st.sampled_from(list(PRESETS)))
def test_views_are_multiples_of_32_and_map_points_back(width, height, side, preset):
    view = scaling.choose_view(PRESETS[preset], (width, height), square(side))
    assert view.canvas[0] % 32 == view.canvas[1] % 32 == 0
    assert math.prod(view.canvas) <= 1.1 * max(MAX_ENLARGED_PIXELS, width * height)
    point = np.array([[width / 3, height / 7]])
    assert view.to_photo(view.to_canvas(point)) == pytest.approx(point)


@pytest.mark.parametrize(
    ("side", "compact", "paper"), [(4, 3, 3), (12, 2, 8 / 3), (20, 1.2, 2), (40, 1, 1), (96, 0.5, 1)]
)
def test_the_two_scale_rules(side, compact, paper):
    assert [scaling.rule_zoom(PRESETS[name], square(side))[0] for name in ("compact", "paper")] == pytest.approx(
        [compact, paper]
    )


def test_only_boxes_that_all_lie_one_way_are_squeezed():
    lying, standing = [0, 0, 530, 12], [0, 0, 12, 530]
    assert scaling.compact_zoom(np.array([lying])) * (530, 12) == pytest.approx([72, 24])
    assert scaling.compact_zoom(np.array([lying, standing])) == pytest.approx([48 / (530 * 12) ** 0.5] * 2)


def test_the_papers_canvas_centres_narrow_photos_and_squashes_wide_ones():
    narrow, wide = scaling.paper_view((408, 384)), scaling.paper_view((900, 384))
    assert (narrow.content, narrow.origin, wide.content) == ((416, 384), (80, 0), (576, 384))
    assert narrow.render(np.full((384, 408, 3), 9, np.uint8))[0, [79, 80, 495, 496], 0].tolist() == [0, 9, 9, 0]


def test_a_stray_box_cannot_multiply_the_work_on_a_large_photo():
    assert scaling.choose_view(PRESETS["compact"], (8000, 6016), square(2)).canvas == (8000, 6016)
    with pytest.raises(InputError, match="too thin"):
        scaling.view_at(PRESETS["compact"], (0, 0, 50_000_000, 1), np.ones(2), 30)


@given(st.dictionaries(st.text("abc", min_size=1), st.tuples(st.floats(0.1, 3), st.integers(1, 16)), min_size=1))
def test_each_class_is_in_one_pass_of_bounded_size(classes):
    scales, shots = ({name: pair[i] for name, pair in classes.items()} for i in (0, 1))
    groups = shared_passes({name: np.full(2, scale) for name, scale in scales.items()}, shots)
    assert sorted(name for group in groups for name in group) == sorted(classes)
    for group in groups:
        assert len(group) * max(shots[name] for name in group) <= 16
        assert max(map(scales.get, group)) <= 1.5001 * min(map(scales.get, group))


@given(st.integers(0, 999))
def test_regions_that_share_edges_share_no_point(seed):
    random = np.random.default_rng(seed)
    corners, middle = np.array([[0, 0], [9, 0], [9, 9], [0, 9]], float), random.integers(1, 9, 2)
    points = np.vstack([random.integers(0, 9, (200, 2)), random.uniform(0, 9, (200, 2))])
    triangles = [np.array([corners[i - 1], corners[i], middle]) for i in range(4)]
    assert (sum(contains(triangle, points).astype(int) for triangle in triangles) == 1).all()


def objects_at(points, number):
    ones = np.ones(len(points))
    boxes = np.hstack([points - 10, points + 10])
    return Found(boxes, number * ones.astype(int), ones, ones, ones > 0, ones < 0, boxes[:, :0], number * ones)


@given(st.integers(0, 999), st.integers(2, 4))
def test_merging_keeps_each_object_once_however_close_its_neighbour(seed, sources):
    random = np.random.default_rng(seed)
    apart = 40.0 * np.column_stack(np.divmod(random.permutation(100)[:30], 10))
    points = np.vstack([apart, apart[:10] + 4])
    kept = merged([objects_at(points + random.uniform(-0.5, 0.5, points.shape), number) for number in range(sources)])
    assert len(kept) == len(points) and not kept.classes.any()


@given(st.integers(0, 999), st.integers(0, 300))
def test_there_are_as_many_points_as_objects(seed, count):
    cells = np.random.default_rng(seed).random((12, 20), np.float32) ** 8
    points = density.find_points(cells, count, 8)
    assert points.shape == (count, 2)
    assert ((points > 0) & (points < (20, 12))).all()


def test_haze_goes_and_objects_stay():
    cells = np.full((100, 100), 2e-4, np.float32)
    cells[20:23, 20:23] = 1 / 9
    assert cells.sum() > 2.9
    assert density.Density(
        scaling.View(*[(100, 100)] * 3), cells, np.full(2, 12)
    ).without_haze().total == pytest.approx(1, abs=0.1)


def test_scores():
    assert count_errors([10, 21, 70], [10, 20, 20]) == pytest.approx(
        {"mae": 17, "rmse": (2501 / 3) ** 0.5, "nae": 0.85, "error": 0.35, "within_5": 2 / 3, "exact": 1 / 3}
    )
    assert point_f1(np.array([[0, 0], [1, 0], [50, 0]]), np.array([[0, 1], [90, 0]]), radius=5) == pytest.approx(0.4)
    assert point_f1(np.array([[4, 0], [9, 0]]), np.array([[0, 0], [5, 0]]), radius=4.5) == 1, "nearest first finds one"
