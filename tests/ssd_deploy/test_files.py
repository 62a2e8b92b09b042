import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from ssd_deploy import config, resnet
from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.config import PRESETS
from ssd_deploy.errors import InputError
from ssd_deploy.files import DEFAULT_MODEL, atomic, cached
from ssd_deploy.outputs import is_checkpoint, is_our_graph
from ssd_deploy.runtime.backends.cache_keys import cache_key
from tests.support import run, start, write_discs


def test_a_checkpoint_keeps_its_config_and_weights(checkpoint, tmp_path):
    checkpoint.save(tmp_path / "copy.safetensors")
    copy = Checkpoint.load(tmp_path / "copy.safetensors")
    assert copy.config == PRESETS[checkpoint.config.preset]
    assert all(np.array_equal(copy.weights[name], value) for name, value in checkpoint.weights.items())
    assert all(np.allclose(copy.scorer[name], value, atol=1e-5) for name, value in checkpoint.scorer.items())


def test_foreign_and_newer_files_are_refused(tmp_path):
    torch.save({"weights": torch.ones(1)}, pickled := tmp_path / "model.pt")
    save_file({"a": np.ones(1)}, foreign := tmp_path / "foreign.safetensors")
    save_file({"a": np.ones(1)}, newer := tmp_path / "newer.safetensors", {"ssd_deploy": '{"format": 99}'})
    for path, cause in ((pickled, "not a safetensors"), (foreign, "not made by"), (newer, "Upgrade")):
        with pytest.raises(InputError, match=cause):
            Checkpoint.load(path)


def test_the_bundled_head_is_small():
    assert DEFAULT_MODEL.stat().st_size <= 12e6


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "kept.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_two_first_runs_at_once_prepare_one_graph(tmp_path):
    def count(_):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return start("count", "--example", env=os.environ | {"SSD_DEPLOY_CACHE": str(tmp_path)}, **pipes).communicate()

    with ThreadPoolExecutor(2) as pool:
        (first, first_log), (second, second_log) = pool.map(count, range(2))
    assert first == second != ""
    assert (first_log + second_log).count("Preparing") == 1


@pytest.mark.parametrize("content", [b"", b"gra", b"grape", b"graph"])
def test_a_cached_file_is_made_again_only_if_damaged(content, tmp_path, monkeypatch):
    monkeypatch.setenv("SSD_DEPLOY_CACHE", str(tmp_path))
    make = mock.Mock(side_effect=lambda scratch: scratch.write_bytes(b"graph"))
    cached("a.onnx", make).write_bytes(content)
    os.utime(tmp_path / "a.onnx", (1, 1))
    assert cached("a.onnx", make).read_bytes() == b"graph"
    assert make.call_count == (1 if content == b"graph" else 2)


def test_an_unusable_cache_names_its_setting(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SSD_DEPLOY_CACHE", str(tmp_path / "file/cache"))
    assert "SSD_DEPLOY_CACHE" in run("count", "--example", ok=False).err


@pytest.mark.parametrize("module", [config, resnet])
def test_the_cache_key_follows_the_code_behind_the_graph(module, tmp_path, monkeypatch):
    before = cache_key(DEFAULT_MODEL, "fp32")
    (edited := tmp_path / "edited.py").write_bytes(Path(module.__file__).read_bytes() + b"CHANGED = 1")
    monkeypatch.setattr(module, "__file__", str(edited))
    assert cache_key(DEFAULT_MODEL, "fp32") != before


@pytest.mark.parametrize(
    ("words", "mine"),
    [
        (["export"], "model.onnx"),
        (["calibrate", DEFAULT_MODEL, "data", "--out", "mine.safetensors"], "mine.safetensors"),
        (["build-engine", "--out", "mine.engine"], "mine.engine"),
        (["build-engine", "--out", "mine.engine"], "mine.engine.json"),
        (["evaluate", "data", "--worst", "mine.png"], "mine.png"),
    ],
)
def test_no_command_replaces_a_foreign_file(words, mine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_discs(tmp_path / "data", 1)
    Path(mine).write_text("mine")
    assert "--overwrite" in run(*words, ok=False).err
    assert Path(mine).read_text() == "mine"


@pytest.mark.parametrize(
    "words", [["evaluate"], ["benchmark"], ["train", "--out", "run"], ["calibrate", "--out", "new", DEFAULT_MODEL]]
)
def test_every_reader_of_labels_takes_a_choice(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "fits no label file" in run(*words, write_discs(tmp_path / "data", 1), "--labels", "voc", ok=False).err


def test_our_own_outputs_are_recognised(counter, cache):
    assert is_checkpoint(DEFAULT_MODEL)
    assert is_our_graph(next(cache.glob(f"{counter.backend.precision}-*-cpu-*.onnx")))


def test_a_wrong_backbone_is_refused(tmp_path, monkeypatch):
    (wrong := tmp_path / "model.safetensors").write_bytes(b"other weights")
    monkeypatch.setenv("SSD_DEPLOY_BACKBONE", str(wrong))
    with pytest.raises(InputError, match="SHA-256"):
        resnet.backbone_file()


def test_without_a_network_the_error_says_how_to_supply_the_backbone(monkeypatch):
    monkeypatch.setattr(resnet, "local_backbone", lambda: None)
    with (
        mock.patch("huggingface_hub.hf_hub_download", side_effect=ConnectionError),
        pytest.raises(InputError, match="SSD_DEPLOY_BACKBONE"),
    ):
        resnet.backbone_file()
