import json
from dataclasses import replace
from itertools import chain

import numpy as np
import onnx
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.export.graph import build_graph
from ssd_deploy.files import DEFAULT_MODEL
from ssd_deploy.model.adaptation import Adaptation
from ssd_deploy.model.backbone import Backbone
from ssd_deploy.model.network import SSD, Head
from ssd_deploy.resnet import ADAPTATION
from ssd_deploy.runtime.backends.onnx_runtime import OnnxBackend
from ssd_deploy.runtime.backends.probe import probe_error
from ssd_deploy.runtime.backends.pytorch import TorchBackend
from tests.support import run, write_discs

TINY = "--steps", "2", "--batch-size", "2", "--crop", "96", "--device", "cpu", "--fit-images", "0"


@pytest.fixture(scope="module")
def unadapted():
    return Checkpoint.load(DEFAULT_MODEL)


def adaptation_of(run_folder):
    weights = Checkpoint.load(run_folder / "model.safetensors").weights
    return {name: value for name, value in weights.items() if name.startswith(ADAPTATION)}


def test_a_new_adaptation_changes_nothing(unadapted, coins):
    config, image, backbone = (
        replace(unadapted.config, adaptation_rank=4),
        torch.tensor(coins[None, :64, :64]),
        Backbone(),
    )
    adapted, plain = (backbone(image, config.levels, some).pyramid for some in (Adaptation(config), None))
    assert all(map(torch.equal, chain(*adapted), chain(*plain)))


def test_the_graph_holds_the_adapted_backbone(unadapted, tmp_path):
    config, random = replace(unadapted.config, adaptation_rank=4), np.random.default_rng(0)
    changes = {
        ADAPTATION + name: random.normal(0, 0.03, value.shape).astype(np.float32)
        for name, value in Adaptation(config).items()
    }
    adapted = replace(unadapted, config=config, weights=unadapted.weights | changes)
    onnx.save(build_graph(adapted), path := tmp_path / "adapted.onnx")
    with_it, without = (TorchBackend(SSD(Head.from_checkpoint(some))) for some in (adapted, unadapted))
    assert probe_error(OnnxBackend(path), with_it) < 1e-4 and probe_error(without, with_it) > 1e-2


def test_the_backbone_learns_only_when_it_has_a_rate(tmp_path):
    data, first, second = write_discs(tmp_path / "discs"), tmp_path / "first", tmp_path / "second"
    run("train", data, "--init", "default", "--out", first, "--backbone-rate", "1", *TINY)
    run("train", data, "--init", first, "--out", second, *TINY)
    learned, kept = adaptation_of(first), adaptation_of(second)
    assert learned and all(value.any() for value in learned.values())
    assert all(np.array_equal(kept[name], value) for name, value in learned.items())


def test_a_run_of_state_format_3_resumes_but_cannot_gain_an_adaptation(tmp_path):
    data, out = write_discs(tmp_path / "discs"), tmp_path / "run"
    run("train", data, "--init", "default", "--out", out, *TINY)
    with safe_open(out / "resume.state", "numpy") as file:
        header = json.loads(file.metadata()["ssd_deploy"]) | {"format": 3}
    del header["config"]["adaptation_rank"], header["recipe"]["backbone_rate"]
    save_file(load_file(out / "resume.state"), out / "resume.state", {"ssd_deploy": json.dumps(header)})

    resume = "train", data, "--out", out, "--resume", *TINY, "--steps", "3"
    assert "cannot change the network" in run(*resume, "--backbone-rate", "1", ok=False).err
    run(*resume)
    assert Checkpoint.load(out / "model.safetensors", weights=False).notes["step"] == 3


def test_a_checkpoint_and_an_onnx_file_of_format_2_count(unadapted, tmp_path):
    """The bundled checkpoint is of that format."""
    with safe_open(DEFAULT_MODEL, "numpy") as file:
        header = json.loads(file.metadata()["ssd_deploy"])
    assert header["format"] == 2 and "adaptation_rank" not in header["config"]
    model = build_graph(unadapted)
    model.metadata_props[0].value = json.dumps(header | {"precision": "fp32"})
    onnx.save(model, path := tmp_path / "old.onnx")
    assert run("count", "--example", "--json", "--model", path, "--device", "cpu").rows[0]["count"] == 24
