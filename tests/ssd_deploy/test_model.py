import itertools

import pytest
import torch
import torchvision
from safetensors.torch import load_file

from ssd_deploy.config import PIXEL_MEAN, PIXEL_STD, PRESETS
from ssd_deploy.model.backbone import Backbone, unit_rms
from ssd_deploy.model.conv4d import CenterPivotConv4d
from ssd_deploy.model.enhancement import CrossEnhancement
from ssd_deploy.model.network import Head
from ssd_deploy.model.roi_align import roi_align
from ssd_deploy.resnet import backbone_file
from tests.support import relative_error

# Each preset's combinations of kernel, exemplar stride and grid.
LAYERS = [(3, 2, 8), (3, 2, 4), (3, 2, 2), (3, 1, 1), (5, 4, 16), (5, 4, 4), (3, 2, 16), (3, 2, 1), (3, 1, 2)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.mark.parametrize(("kernel", "stride", "grid"), LAYERS)
def test_4d_layer_equals_its_definition(kernel, stride, grid):
    layer, x = CenterPivotConv4d(3, 8, kernel, stride, grid), torch.randn(2, 4, 5, grid, grid, 3)
    half = kernel // 2
    weights = torch.zeros(kernel, kernel, kernel, kernel, 3, 8)
    weights[:, :, half, half] += layer.image_side.weight.permute(2, 3, 1, 0)
    weights[half, half] += layer.exemplar_side.weight.permute(2, 3, 1, 0)
    padded = torch.nn.functional.pad(x, (0, 0, *[half] * 8))
    expected = layer.image_side.bias + sum(
        padded[:, a : a + 4, b : b + 5, c : c + grid : stride, d : d + grid : stride] @ weights[a, b, c, d]
        for a, b, c, d in itertools.product(range(kernel), repeat=4)
    )
    assert relative_error(layer.convolve(x), expected) < 1e-5
    assert relative_error(layer(x), layer.norm(expected.movedim(-1, 1)).relu().movedim(1, -1)) < 1e-5


@pytest.mark.parametrize("grid", [8, 16])
def test_roi_align_equals_torchvision_away_from_the_border(grid):
    features, corners = torch.randn(2, 20, 30, 5), torch.rand(2, 6, 2) * 9
    boxes = torch.cat([corners, corners + torch.rand(2, 6, 2) * 9], dim=2)
    expected = torchvision.ops.roi_align(features.permute(0, 3, 1, 2), list(boxes), grid, sampling_ratio=2)
    assert relative_error(roi_align(features, boxes, grid).flatten(0, 1).permute(0, 3, 1, 2), expected) < 1e-5


def test_backbone_equals_torchvision(coins):
    resnet, image = torchvision.models.resnet50().eval(), torch.tensor(coins[None, :96, :128])
    resnet.load_state_dict(load_file(backbone_file()))
    x = ((image - torch.tensor(PIXEL_MEAN)) / torch.tensor(PIXEL_STD)).permute(0, 3, 1, 2)
    x = torch.nn.Sequential(*list(resnet.children())[:7])(x)
    last = resnet.layer4[2]
    x = resnet.layer4[:2](x)
    expected = x + last.bn3(last.conv3(last.bn2(last.conv2(last.bn1(last.conv1(x)).relu())).relu()))
    pyramid = Backbone()(image).pyramid
    assert [len(stage) for stage in pyramid] == [4, 6, 3]
    assert relative_error(pyramid[2][2], unit_rms(expected.permute(0, 2, 3, 1))) < 1e-4


def test_enhancement_starts_as_the_identity():
    image, exemplars = torch.randn(1, 3, 4, 32), torch.randn(1, 2, 2, 2, 32)
    assert all(map(torch.equal, CrossEnhancement(32, 8)(image, exemplars), (image, exemplars)))


@pytest.mark.parametrize(("preset", "millions"), [("compact", 5.7), ("paper", 24.6)])
def test_presets_have_their_documented_size(preset, millions):
    assert round(sum(p.numel() for p in Head(PRESETS[preset]).parameters()) / 1e6, 1) == millions
