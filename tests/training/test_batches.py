from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image

from ssd_deploy.config import PRESETS
from ssd_deploy.datasets import read_dataset
from ssd_deploy.training.batches import Batches
from ssd_deploy.training.rearranging import crowded, turned, warped
from ssd_deploy.training.recipe import COMPACT, FINE_TUNE, PAPER
from ssd_deploy.training.scenes.compose import compose
from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.materials import Materials
from ssd_deploy.training.scenes.scene import Scene
from ssd_deploy.training.scenes.species import SPECIMEN, Look, Species, invent
from tests.support import write_discs


@pytest.mark.parametrize("with_materials", [False, True])
def test_composed_batches_are_sound_varied_and_repeatable(with_materials, coins, tmp_path):
    Image.fromarray(coins[16:72, 305:365]).convert("RGBA").save(tmp_path / "coin.png")
    materials = Materials.load([tmp_path], [tmp_path]) if with_materials else Materials()
    batches = Batches([], materials, PRESETS["compact"], replace(COMPACT, batch_size=7, crops=(128, 160)))
    borrowed = absent = 0
    for step in range(25):
        batch = batches[step]
        side, used = (128, 160)[step % 2], batch.boxes[batch.lenders]
        assert batch.images.shape == (7, side, side, 3)
        assert ((batch.dots >= 0) & (batch.dots <= side)).all()
        assert (used[..., 2:] > used[..., :2]).all()
        borrowed += (batch.lenders != np.arange(7)).sum()
        absent += (np.bincount(batch.dot_images, minlength=7) == 0).sum()
    assert borrowed > absent > 0
    assert all(map(np.array_equal, batch, batches[24]))
    assert not np.array_equal(batch.images, replace(batches, rank=1)[24].images)


def test_scene_labels_lie_on_their_objects():
    magenta = Species("test", [Look(np.full((20, 20, 4), (255, 0, 255, 255), np.uint8), kind=1, unit=20)])
    hits = []
    for seed in range(12):
        scene = compose(Dice(seed), Materials(), magenta, 160, 24)
        hits += [scene.pixels[int(y), int(x), 1] < 30 for x, y in scene.points]
        assert ((scene.extents[:, :2] <= scene.points) & (scene.points <= scene.extents[:, 2:])).all()
    assert len(hits) > 100 and np.mean(hits) > 0.95


@pytest.mark.parametrize("seed", range(6))
def test_a_warp_moves_boxes_with_their_pixels(seed):
    pixels, box = np.zeros((160, 224, 3), np.uint8), np.array([[40.0, 90, 80, 120]])
    pixels[90:120, 40:80] = 255
    scene = warped(Dice(seed), Scene(pixels, np.array([[60.0, 105]]), box, box))
    rows, columns = np.nonzero(scene.pixels[..., 0] > 127)
    assert scene.extents[0] == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=0.6)
    assert np.abs(scene.extents - box).max() > 2


def one_ellipse():
    pixels, box = np.zeros((160, 224, 3), np.uint8), np.array([[70.0, 60, 131, 85]])
    cv2.ellipse(pixels, (100, 72), (30, 12), 0, 0, 360, (255, 255, 255), -1)
    return Scene(pixels, np.array([[100.5, 72.5]]), box, box)


@pytest.mark.parametrize("degrees", [0, 30, 90, 200, 315])
def test_a_turned_object_keeps_a_tight_box(degrees):
    scene = turned(one_ellipse(), degrees)
    rows, columns = np.nonzero(scene.pixels[..., 0] > 127)
    assert scene.extents[0] == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1)
    assert scene.points[0] == pytest.approx([columns.mean() + 0.5, rows.mean() + 0.5], abs=0.2)


def test_a_turn_never_takes_the_last_exemplar_out_of_view():
    box = np.array([[0.0, 0, 20, 20]])
    scene = replace(one_ellipse(), points=box[:, 2:] / 2, extents=box, boxes=box)
    assert turned(scene, 45) is scene


@pytest.mark.parametrize("seed", range(6))
def test_every_pasted_copy_is_labelled_and_leaves_the_others_in_sight(seed):
    before = one_ellipse()
    scene = crowded(Dice(seed), before)
    labelled = np.zeros((160, 224), bool)
    for left, top, right, bottom in scene.extents.astype(int):
        labelled[top:bottom, left:right] = True
    x, y = scene.points.astype(int).T
    assert len(scene.points) > 1 and (scene.pixels[y, x] > 250).all() and not scene.pixels[~labelled].any()
    assert np.array_equal(before.pixels, one_ellipse().pixels)


def test_only_a_specialists_photos_are_rearranged(tmp_path):
    samples = read_dataset(write_discs(tmp_path / "discs", images=1)).samples

    def most_objects(recipe, may_rearrange=True):
        batches = Batches([samples], Materials(), PRESETS["compact"], recipe, may_rearrange=may_rearrange)
        return max(len(e.scene.points) for step in range(8) for e in batches.examples(step) if not e.is_composed)

    assert most_objects(FINE_TUNE) > len(samples[0].points)
    assert most_objects(FINE_TUNE, may_rearrange=False) <= len(samples[0].points)
    assert most_objects(replace(FINE_TUNE, real_share=0.9)) <= len(samples[0].points)


def test_takes_show_one_scene_in_several_ways():
    batch = Batches([], Materials(), PRESETS["compact"], replace(COMPACT, batch_size=12, crops=(128,), takes=3))[0]
    kinds = [frozenset(some[some >= 0]) for some in batch.kinds[::2]]
    assert kinds[0] & kinds[1] & kinds[2] and not kinds[2] & kinds[3]
    assert len({image.tobytes() for image in batch.images}) == 12


def test_scenes_use_the_objects_of_labelled_photos(tmp_path):
    materials = Materials.load([], [], [read_dataset(write_discs(tmp_path / "discs", images=2)).samples])
    assert len(materials.specimens) == 2
    for cutout in materials.specimens[0]:
        assert cutout[0, 0, 3] == 0 and cutout[len(cutout) // 2, cutout.shape[1] // 2, 3] == 255
    assert SPECIMEN in {invent(Dice(seed), materials).family for seed in range(30)}


@pytest.mark.parametrize(
    ("preset", "recipe", "shape"), [("compact", FINE_TUNE, (192, 192)), ("paper", PAPER, (640, 960))]
)
def test_labels_follow_real_photos_through_scaling_and_flips(preset, recipe, shape, tmp_path):
    batches = Batches([read_dataset(write_discs(tmp_path / "discs")).samples], Materials(), PRESETS[preset], recipe)
    for step in range(4):
        batch = batches[step]
        assert batch.images.shape[1:3] == shape  # 24-pixel boxes: the paper enlarges by 5/3
        x, y = batch.dots.astype(int).T
        assert (batch.images[batch.dot_images, y, x, 0] > 150).all()
        assert batch.extents.reshape(-1, 2, 2).mean(1) == pytest.approx(batch.dots, abs=0.01)
        x, y = batch.boxes.reshape(4, -1, 2, 2).mean(2).astype(int).transpose(2, 0, 1)
        assert (batch.images[batch.lenders[:, None], y, x, 0] > 150).all()


def test_a_photo_that_holds_nothing_is_trained_on_with_anothers_boxes(tmp_path):
    samples = read_dataset(write_discs(tmp_path / "discs", images=1)).samples
    Image.new("RGB", (128, 128), "blue").save(empty := tmp_path / "empty.png")
    batches = Batches([samples], Materials(), PRESETS["compact"], FINE_TUNE, empty_photos=[empty])
    blue = [e for step in range(6) for e in batches.examples(step) if e.scene.pixels[..., 2].mean() > 80]
    assert blue and all(example.borrows and not len(example.scene.points) for example in blue)
