from itertools import chain

import numpy as np
import pytest
import torch

from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.config import SIZE_UNIT
from ssd_deploy.files import DEFAULT_MODEL
from ssd_deploy.model.network import SSD, Head
from ssd_deploy.training.int8_backbone import Int8Backbone
from ssd_deploy.training.locator_losses import appearance_loss, box_loss, centre_loss
from ssd_deploy.training.scenes.scene import Scene
from ssd_deploy.training.scorer_data import Lesson, label_peaks
from ssd_deploy.training.scorer_fit import fit_scorer
from ssd_deploy.training.targets import GROUND, centre_targets
from tests.drawing import centres
from tests.support import run, write_discs

EXTENTS = np.array([[4.0, 6, 24, 46], [36, 30, 64, 46], [np.nan] * 4])
SCENE = Scene(np.zeros((64, 96, 3)), np.array([*centres(EXTENTS[:2]), [78, 14]]), EXTENTS, EXTENTS[:2])


def test_descent_gives_each_object_one_peak_and_its_box_and_points_teach_no_box():
    closeness, owners = map(torch.tensor, centre_targets([SCENE], [20]))
    maps = (0.01 * torch.randn(1, 5, 16, 24, generator=torch.manual_seed(0))).requires_grad_()
    optimiser = torch.optim.Adam([maps])
    for step in range(200):
        optimiser.param_groups[0]["lr"] = 0.2 * (1 - step / 200)
        optimiser.zero_grad()
        loss = centre_loss(maps[:, 0], closeness, owners, 3) + box_loss(
            maps[:, 1:], closeness, owners, torch.tensor(EXTENTS).float()
        )
        loss.backward()
        optimiser.step()
    logits = maps[0, 0].detach()
    y, x = torch.nonzero((logits == torch.nn.functional.max_pool2d(logits[None], 3, 1, 1)[0]) & (logits > 0)).T
    order = x.argsort()
    y, x = y[order], x[order]
    assert (4 * torch.stack([x, y], 1) + 2).numpy() == pytest.approx(SCENE.points, abs=4.1)
    sides = SIZE_UNIT * maps[0, 3:, y, x].detach().exp().T.numpy()
    assert sides == pytest.approx(np.array([[20, 40], [28, 16], [SIZE_UNIT] * 2]), rel=0.05)


def test_appearance_is_rewarded_for_telling_kinds_apart():
    things, kinds = torch.tensor([[[4.0, 4], [12, 4], [20, 4], [28, 4], [36, 4]]]), torch.tensor([[7, 7, 8, 8, GROUND]])
    sorted_out, mixed_up = (torch.eye(3)[order].T[None, :, None] for order in ([0, 0, 1, 1, 2], [0, 1, 0, 1, 2]))
    good, bad = (appearance_loss(maps, things, kinds, torch.tensor([40.0, 8])) for maps in (sorted_out, mixed_up))
    assert good < 0.01 and bad > 5


def test_peaks_are_labelled_one_to_one_and_a_hidden_object_goes_to_its_neighbour():
    extents = np.array([[0.0, 0, 20, 20], [50, 0, 70, 20], [62, 0, 82, 20]])
    boxes = np.array([[2.0, 0, 22, 20], [0, 1, 20, 21], [49, 0, 69, 20], [0, 60, 20, 80]])
    peaks = {
        "peak_boxes": boxes,
        "features": np.array([[3.0], [-2], [1], [2]]),
        "peak_looks": np.zeros((4, 70)),
    }
    assert label_peaks(
        peaks, Scene(np.zeros((96, 96, 3)), centres(extents), extents, extents), 20
    ).objects.tolist() == [1, 0, 2, 0]


def test_fit_objects_gives_a_checkpoint_its_stage(tmp_path):
    bare = Checkpoint.load(DEFAULT_MODEL)
    bare.scorer = {}
    bare.save(source := tmp_path / "bare.safetensors")
    data = write_discs(tmp_path / "discs")
    run("fit-objects", source, data, "--out", fitted := tmp_path / "fitted.safetensors", "--images", "48")
    (report,) = run("evaluate", data, "--model", fitted, "--backend", "torch", "--json").rows
    assert report["exact"] == 1 and "in_range" in report


def test_the_int8_backbone_gives_nearly_the_features_of_the_plain_one(coins):
    images, bundled = torch.tensor(np.stack([coins[:96, :128], coins[96:192, :128]])), Checkpoint.load(DEFAULT_MODEL)
    quick, plain = Int8Backbone(bundled, torch.float32)(images), SSD(Head.from_checkpoint(bundled)).features(images)
    pairs = zip([quick.fine, *chain(*quick.pyramid)], [plain.fine, *chain(*plain.pyramid)], strict=True)
    assert max((ours - theirs).norm() / theirs.norm() for ours, theirs in pairs) < 0.25


def test_where_photos_and_scenes_disagree_the_scorer_sides_with_the_scenes():
    random = np.random.default_rng(0)

    def lesson(is_composed):
        no_pairs = np.zeros((0, 6)), np.zeros(0)
        return Lesson(random.normal(size=(1000, 4)), np.full(1000, int(is_composed)), *no_pairs, is_composed)

    photos = [lesson(False) for _ in range(10)]
    for one in photos:
        one.objects[0] = 1000  # as crowded as the scenes, so that only the source tells them apart
    scorer = fit_scorer([*photos, *(lesson(True) for _ in range(10))])
    x = random.normal(size=(200, 4))
    for layer in range(3):
        x = (x.clip(0) if layer else x) @ scorer[f"{layer}.weight"].T + scorer[f"{layer}.bias"]
    assert np.mean(1 / (1 + np.exp(-x[:, 0]))) == pytest.approx(0.75, abs=0.05)
