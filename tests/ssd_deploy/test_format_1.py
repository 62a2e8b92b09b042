"""What 0.1.0 stored. Its checkpoints had neither a locator nor a scorer."""

import json
import re
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import save_file

from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.files import DEFAULT_MODEL
from tests.support import STORED, run, write_discs

TINY = "--batch-size", "2", "--crop", "96", "--device", "cpu", "--fit-images", "0"


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The header and the tensor names of a real one, with the bundled values, and 0 for the levels that those lack."""
    stored, bundled = json.loads((STORED / "format-1.checkpoint.json").read_text()), Checkpoint.load(DEFAULT_MODEL)
    tensors = {name: np.zeros(shape, np.float32) for name, shape in stored["shapes"].items()}
    for name, tensor in tensors.items():
        if first_layer := re.fullmatch(r"learn\.encode\.(\d)\.0\.\w+_side\.weight", name):
            tensor[:, bundled.config.levels[int(first_layer[1])]] = bundled.weights[name]
        else:
            tensor[:] = bundled.weights[name]
    path = tmp_path_factory.mktemp("old") / "old.safetensors"
    save_file(tensors, path, {"ssd_deploy": json.dumps(stored["header"])})
    return path


def test_a_checkpoint_and_an_onnx_file_count_by_their_density(old):
    run("export", old)
    model = onnx.load(exported := old.with_suffix(".onnx"))
    assert [output.name for output in model.graph.output] == ["density", "count", "encoded"]
    header = json.loads((STORED / "format-1.checkpoint.json").read_text())["header"]
    model.metadata_props[0].value = json.dumps({"format": 1, "config": header["config"], "precision": "fp32"})
    onnx.save(model, exported)
    rows = [
        run("count", "--example", "--json", "--model", *words).rows[0]
        for words in ([exported], [old, "--backend", "torch"])
    ]
    assert rows[0]["count"] == pytest.approx(rows[1]["count"], abs=0.01) == pytest.approx(24, abs=1.5)
    assert len(rows[0]["objects"]) == round(rows[0]["count"])


def test_the_int8_ranges_of_a_stages_levels_become_one(old):
    ranges = {"enhance.1.0.image": (-3, 9), "enhance.1.5.image": (-7, 4), "layers.1.0.out": (0, 2)}
    replace(Checkpoint.load(old), int8_ranges=ranges).save(path := old.with_stem("calibrated"))
    assert Checkpoint.load(path).int8_ranges == {"enhance.1.image": (-7, 9), "layers.1.0.out": (0, 2)}


def test_a_checkpoint_fine_tunes_into_one_that_finds_whole_objects(old, tmp_path):
    run("train", write_discs(tmp_path / "discs"), "--init", old, "--out", tmp_path / "run", "--steps", "1", *TINY)
    (row,) = run("count", "--example", "--json", "--model", tmp_path / "run", "--backend", "torch").rows
    assert (row["count"], type(row["count"]), len(row["range"])) == (24, int, 2)


def test_a_run_resumes(old, tmp_path):
    data, weights = write_discs(tmp_path / "discs"), Checkpoint.load(old).weights
    recipe = {
        "steps": 4,
        "batch_size": 2,
        "learning_rate": 1e-4,
        "weight_decay": 0.05,
        "clip": 1,
        "loss": "combined",
        "crops": [96],
    }
    config = json.loads((STORED / "format-1.checkpoint.json").read_text())["header"]["config"]
    tensors = {}
    for name, value in weights.items():
        parts = {"value": value, "step": np.float32(3), "exp_avg": 0 * value, "exp_avg_sq": 1 + 0 * value}
        tensors |= {f"{name}/{part}": np.array(tensor) for part, tensor in parts.items()}
    (tmp_path / "run").mkdir()
    header = {"format": 1, "config": config, "recipe": recipe, "progress": {"step": 3, "seconds": 1.0}}
    save_file(tensors, state := tmp_path / "run/resume.state", {"ssd_deploy": json.dumps(header)})
    run("train", data, "--out", tmp_path / "run", "--resume", "--device", "cpu")
    with safe_open(state, "pt") as file:
        assert file.get_tensor("decoder.density.bias/step") == 4
        assert torch.allclose(file.get_tensor("decoder.density.weight/exp_avg_sq"), torch.tensor(0.999), atol=2e-3)
