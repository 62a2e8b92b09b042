import subprocess
import sys
from dataclasses import replace
from unittest import mock

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.export.graph import build_graph
from ssd_deploy.files import DEFAULT_MODEL, EXAMPLE_IMAGE
from ssd_deploy.model.fused import FusedHead
from ssd_deploy.model.network import SSD, Head
from ssd_deploy.runtime.backends.base import make_feed
from ssd_deploy.runtime.backends.onnx_runtime import OnnxBackend
from ssd_deploy.runtime.backends.probe import probe_error
from ssd_deploy.runtime.backends.pytorch import TorchBackend
from ssd_deploy.runtime.measure import checked_export
from ssd_deploy.runtime.measure.metrics import match_points
from tests.support import BOXES, ROOT, SWEETS, relative_error, run, write_discs


def onnx_backend(checkpoint, folder, precision="fp32"):
    onnx.save(build_graph(checkpoint, precision), path := folder / f"{precision}.onnx")
    return OnnxBackend(path)


def map_names(backend):
    return ["density", *(["centres", "appearance"] if backend.config.locator else [])]


@pytest.fixture(scope="module")
def plain(checkpoint):
    return TorchBackend(SSD(Head.from_checkpoint(checkpoint)))


@pytest.fixture(scope="module", params=["fused", "onnx"])
def rewritten(request, checkpoint, tmp_path_factory):
    if request.param == "fused":
        return TorchBackend(SSD(FusedHead.from_checkpoint(checkpoint)))
    return onnx_backend(checkpoint, tmp_path_factory.mktemp("graph"))


@pytest.mark.parametrize(("height", "width", "shots"), [(160, 224, 1), (192, 128, 3), (64, 96, 16)])
def test_the_rewrite_equals_the_plain_network(rewritten, plain, coins, boxes, height, width, shots):
    image = cv2.resize(coins, (width, height))
    jitter = np.random.default_rng(0).uniform(-3, 3, (shots, 4))
    drawn = (np.resize(boxes, (shots, 4)) + jitter) * np.tile([width / 384, height / 303], 2)
    feed, outputs = make_feed(plain.config, image, [drawn]), map_names(plain)
    actual, expected = rewritten.run(feed, outputs), plain.run(feed, outputs)
    assert max(relative_error(actual[name], expected[name]) for name in outputs) < 1e-4


def test_batches_classes_and_encoded_exemplars_equal_separate_passes(rewritten, plain, coins):
    images = np.stack([coins[10:106, 10:138], coins[160:256, 10:138]])
    boxes = np.float32([[[10, 20, 58, 66], [68, 26, 112, 68]], [[8, 13, 60, 60], [70, 14, 114, 56]]])
    given = plain.run(make_feed(plain.config, images[1], [boxes[1, :1]]), ["encoded"])["encoded"][0]
    feed = {"image": images, "boxes": boxes, "exemplars": given, "groups": np.int32([[0, 1], [2, -1]])}
    together = rewritten.run(feed, [*map_names(plain), "encoded"])
    for number, (image, own) in enumerate(zip(images, boxes, strict=True)):
        for group, exemplars in enumerate((own, given)):
            alone = plain.run(make_feed(plain.config, image, [exemplars]), map_names(plain)[:2])
            assert max(relative_error(together[name][number, group], alone[name][0, 0]) for name in alone) < 1e-4
    assert relative_error(together["encoded"][1, :1], given) < 1e-4


def test_the_fused_head_has_the_plain_gradients(checkpoint, plain, coins):
    features = plain.model.features(torch.tensor(coins[None, 10:74, 10:106]))
    gradients = []
    for head in (Head.from_checkpoint(checkpoint), FusedHead.from_checkpoint(checkpoint)):
        head(features, head.pool(features, torch.tensor([[[10.0, 20, 58, 60]]]))).logits.square().mean().backward()
        gradients.append(
            torch.cat([parameter.grad.ravel() for parameter in (*head.learn.parameters(), *head.enhance.parameters())])
        )
    assert relative_error(*gradients) < 1e-3


def test_the_graph_has_standard_operators_and_no_6d_tensor(checkpoint, coins, boxes):
    model = build_graph(checkpoint)
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {""}
    assert max(len(tensor.dims) for tensor in model.graph.initializer) == 4
    # Ranks are read from a real run, since shape inference gives up on some tensors.
    names, outputs = [node.output[0] for node in model.graph.node], {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    assert (
        max(value.ndim for value in session.run(names, make_feed(checkpoint.config, coins[:32, :32], [boxes[:1] / 12])))
        == 5
    )


def test_a_network_without_enhancement(tmp_path):
    whole = Checkpoint.load(DEFAULT_MODEL)
    weights = {name: value for name, value in whole.weights.items() if not name.startswith("enhance")}
    ablated = Checkpoint(replace(whole.config, enhancement=False), weights)
    assert probe_error(onnx_backend(ablated, tmp_path), TorchBackend(SSD(Head.from_checkpoint(ablated)))) < 1e-4


@pytest.mark.parametrize(("precision", "slack"), [("fp32", 0.11), ("fp16", 0.5), ("int8", 4)])
def test_export_then_count(precision, slack, tmp_path):
    run("export", "--onnx", "--precision", precision, "--out", path := tmp_path / "model.onnx")
    (row,) = run("count", "--example", "--json", "--model", path, "--device", "cpu").rows
    (expected,) = run("count", "--example", "--json", "--backend", "torch").rows
    assert (row["precision"], row["count"]) == (precision, 24)
    assert len(match_points(np.array(row["points"]), np.array(expected["points"]), 1.5 * slack)[0]) == 24
    if precision == "fp32":
        # The second has boxes that agree, so the object graph must also leave other kinds out.
        for photo, boxes in ((EXAMPLE_IMAGE, BOXES[1:]), (SWEETS, ["7,204,60,254", "192,278,247,334"])):
            printed = subprocess.check_output([sys.executable, ROOT / "examples/run_onnx.py", path, photo, *boxes])
            assert int(printed) == run("count", photo, "--boxes", *boxes, "--model", path, "--json").rows[0]["count"]


def test_export_writes_nothing_if_the_graph_differs(tmp_path):
    def miswired(checkpoint, precision):
        name = "learn.mix.0.0.exemplar_side.weight"
        return build_graph(replace(checkpoint, weights=checkpoint.weights | {name: 0 * checkpoint.weights[name]}))

    with mock.patch.object(checked_export, "build_graph", miswired):
        assert "differs from PyTorch" in run("export", "--out", tmp_path / "model.onnx", ok=False).err
    assert not list(tmp_path.iterdir())


def test_export_refuses_a_flat_output(tmp_path):
    dead = Checkpoint.load(DEFAULT_MODEL)
    dead.weights["decoder.density.bias"] -= 1e4
    dead.save(path := tmp_path / "dead.safetensors")
    assert "flat" in run("export", path, ok=False).err


def test_calibration_makes_a_checkpoint_that_runs_in_int8(tmp_path):
    replace(Checkpoint.load(DEFAULT_MODEL), int8_ranges={}).save(plain := tmp_path / "plain.safetensors")
    data = write_discs(tmp_path / "discs", images=3)
    run("calibrate", plain, data, "--out", fast := tmp_path / "fast.safetensors")
    assert Checkpoint.load(fast).int8_ranges.keys() == Checkpoint.load(DEFAULT_MODEL).int8_ranges.keys()
    assert "fp32" in run("evaluate", data, "--model", plain, "--device", "cpu").err
    assert run("evaluate", data, "--model", fast, "--precision", "int8", "--json").rows[0]["mae"] < 1
