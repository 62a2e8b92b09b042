import csv
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.datasets import read_dataset
from ssd_deploy.files import DEFAULT_MODEL
from ssd_deploy.model.fused import FusedHead
from ssd_deploy.training import losses
from ssd_deploy.training.batches import Batches
from ssd_deploy.training.learner import Learner
from ssd_deploy.training.run_folder import RunFolder
from ssd_deploy.training.scenes.materials import Materials
from tests.support import run, start, wait_until, write_discs

SMALL = "--batch-size", "2", "--crop", "96", "--device", "cpu"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_discs(tmp_path / "discs/train")
    write_discs(tmp_path / "discs/val", images=3, seed=50)


def log(folder):
    with Path(folder, "log.csv").open() as file:
        return [{key: float(value) for key, value in row.items() if value} for row in csv.DictReader(file)]


def weights(folder):
    return np.concatenate(
        [value.ravel() for value in Checkpoint.load(Path(folder, "last.safetensors")).weights.values()]
    )


def test_from_scratch_the_error_falls_and_the_export_counts():
    run("train", "discs", "--out", "start", "--steps", "1", "--real-share", "1", "--batch-size", "2", "--device", "cpu")
    run("train", "discs", "--out", "run", "--steps", "100", "--real-share", "1", "--batch-size", "2", "--device", "cpu")
    scores = [row["val_mae"] for row in log("run") if "val_mae" in row]
    assert min(scores) < log("start")[-1]["val_mae"] / 3
    assert Checkpoint.load(Path("run/model.safetensors")).notes["val_mae"] == pytest.approx(min(scores), rel=1e-4)
    assert Path("run/curves.png").stat().st_size > 5000
    run("export", "run/model.safetensors", "--onnx")
    assert run("evaluate", "discs", "--model", "run/model.onnx", "--json").rows[0]["mae"] == pytest.approx(
        min(scores), abs=0.05
    )


def test_the_paper_preset_trains_exports_and_counts():
    words = "--preset", "paper", "--steps", "1", "--batch-size", "1", "--no-dynamic-scale", "--device", "cpu"
    run("train", "discs/train", "--out", "run", *words)
    assert Checkpoint.load(Path("run/model.safetensors"), weights=False).notes["recipe"]["loss"] == "generalized"
    run("export", "run", "--onnx")
    exported, plain = (
        run("count", "--example", "--json", "--model", *words).rows[0]["count"]
        for words in (["run/model.onnx"], ["run", "--backend", "torch"])
    )
    assert exported == pytest.approx(plain, rel=1e-3) and plain > 1


def test_ablations_a_time_budget_and_scenes_alone():
    run("train", "--out", "run", "--minutes", "0.02", "--no-enhancement", "--loss", "mse", *SMALL)
    checkpoint = Checkpoint.load(Path("run/model.safetensors"))
    assert not checkpoint.config.enhancement and not any(name.startswith("enhance") for name in checkpoint.weights)
    assert [row["seconds"] >= 1.2 for row in log("run")][-2:] in ([True], [False, True])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_resumes_to_the_same_weights(how):
    words = "train", "discs/train", "--init", "default", "--steps", "12", "--average", "0.9", *SMALL
    process = start(
        *words,
        "--out",
        "stopped",
        "--save-every",
        "3",
        "--workers",
        "1",
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    wait_until(Path("stopped/log.csv").exists, process)
    os.killpg(process.pid, how)  # the loader gets it too, as from a terminal or a scheduler
    said = process.communicate()[1]
    assert "Traceback" not in said and ("Saved at step" in said) == (how != signal.SIGKILL)
    assert process.returncode and log("stopped")[-1]["step"] < 12
    assert "--resume" in run(*words, "--out", "stopped", ok=False).err
    run("train", "discs/train", "--out", "stopped", "--resume", "--device", "cpu")
    run(*words, "--out", "whole")
    assert [row["step"] for row in log("stopped")] == list(range(1, 13))
    assert np.allclose(weights("stopped"), weights("whole"), atol=1e-6)


def test_a_step_that_is_not_finite_is_skipped_and_reported(monkeypatch):
    monkeypatch.setitem(losses.LOSSES, "combined", lambda density, *_: density.sum((1, 2)) * torch.nan)
    assert (
        "Step 2 was skipped"
        in run("train", "discs/train", "--out", "run", "--init", "default", "--steps", "2", *SMALL).err
    )
    assert log("run")[-1]["skipped"] == 2
    kept, default = Checkpoint.load(Path("run/model.safetensors")), Checkpoint.load(DEFAULT_MODEL)
    assert all(np.array_equal(value, default.weights[name]) for name, value in kept.weights.items())


def test_two_processes_average_their_gradients():
    words = (
        "train",
        "discs",
        "--init",
        "default",
        "--steps",
        "1",
        "--crop",
        "96",
        "--device",
        "cpu",
        "--batch-size",
        "4",
    )
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"
    local = "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"
    subprocess.run([*torchrun, *local, "-m", "ssd_deploy", *words, "--out", "two"], check=True, timeout=240)
    state = RunFolder(Path("two")).load_state()
    assert "val_mae" in log("two")[-1]

    head, gradients = FusedHead.from_checkpoint(Checkpoint.load(DEFAULT_MODEL)), []
    learner, sets = Learner(head, state.recipe, torch.device("cpu"), False), [read_dataset("discs").split("train")]
    for rank in range(2):
        loss, _ = learner.loss(Batches(sets, Materials(), head.config, state.recipe, rank, 2)[0])
        gradients.append(torch.cat([g.ravel() for g in torch.autograd.grad(loss, list(head.parameters()))]))
    # After one step, Adam's first moment points the way of the gradient that it was given.
    applied = torch.cat([state.tensors[f"{name}/exp_avg"].ravel() for name, _ in head.named_parameters()])
    first, second, mean = (torch.cosine_similarity(applied, g, 0) for g in (*gradients, sum(gradients)))
    assert mean > 0.995 and 1 - mean < (1 - max(first, second)) / 4


def test_faults_are_named_before_training_starts():
    assert "classes are class 0" in run("train", "discs", "--out", "run", "--exclude", "cars", ok=False).err
    assert (
        "compact preset"
        in run("train", "discs", "--out", "run", "--init", "default", "--preset", "paper", ok=False).err
    )
    image = Path("discs/train/2.png")
    image.write_bytes(image.read_bytes()[:500])
    assert "2.png" in run("train", "discs", "--out", "run", ok=False).err
    assert not Path("run").exists()
