import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from PIL import Image
from safetensors.numpy import load_file

from ssd_deploy import Counter
from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.config import EVERY_LEVEL, PRESETS
from ssd_deploy.datasets import read_dataset
from ssd_deploy.export.graph import build_graph
from ssd_deploy.files import DEFAULT_MODEL
from ssd_deploy.runtime.measure import evaluation, parity
from tests.drawing import BLUE, RED, centres, scattered, table
from tests.support import SHARED, STORED, discs, needs_data, needs_no_gpu, run, write_discs


def test_evaluate_reports_scores_predictions_and_worst_cases(tmp_path):
    data = write_discs(tmp_path / "discs", images=4)
    (data / "0.txt").write_text((data / "0.txt").read_text().split("\n", 1)[1])  # one disc goes unlabelled
    (report,) = run(
        "evaluate", data, "--json", "--shots", "1", "--borrowed", "--drift", "--worst", tmp_path / "worst.jpg"
    ).rows
    assert report["predictions"] == {"0.png": 3, "1.png": 5, "2.png": 7, "3.png": 9}
    errors = [abs(report["predictions"][name] - count) for name, count in report["labels"].items()]
    assert report["mae"] == report["classes"]["class 0"]["mae"] == pytest.approx(np.mean(errors), abs=1e-3)
    assert 0.85 < report["point_f1"] < 1
    assert report["borrowed"]["mae"] < 1
    assert report["context_drift"]["median"] < 0.03
    assert Image.open(tmp_path / "worst.jpg").width > 1000


def test_sets_weigh_the_same_and_classes_are_counted_together(tmp_path):
    exact, off = write_discs(tmp_path / "exact", images=3), tmp_path / "off"
    pixels, red, blue = scattered((8, 14, RED), (10, 14, BLUE))
    off.mkdir()
    for name, picture in (("a", pixels), ("empty", table())):
        Image.fromarray(picture).save(off / f"{name}.png")
    # Two blue ones go unlabelled, and so are a simulated person's to remove.
    labelled = enumerate((red, blue[:8]))
    rows = [
        f"{number} {x / 384} {y / 288} {28 / 384} {28 / 288}\n" for number, some in labelled for x, y in centres(some)
    ]
    (off / "a.txt").write_text("".join(rows))
    (off / "empty.txt").touch()
    (report,) = run("evaluate", exact, off, "--corrections", "9", "--json").rows
    assert report["sets"][str(off)]["predictions"] == {"a.png [class 0]": 8, "a.png [class 1]": 10}
    assert (report["images"], report["exact"], report["error"]) == (5, 0.75, 0.0625)
    assert report["corrected"]["error"] < report["error"] and report["empty"]["mean_count"] == 0
    assert "After 1 corrections" in run("evaluate", exact, off, "--corrections", "1").out


def test_carpk_is_scored_with_one_draw_of_twelve_exemplars(tmp_path):
    for folder in ("Images", "Annotations", "ImageSets"):
        (tmp_path / folder).mkdir()
    for i in range(3):
        pixels, boxes = discs(i, 8 + i, 192)
        Image.fromarray(pixels).save(tmp_path / f"Images/{i}.png")
        np.savetxt(tmp_path / f"Annotations/{i}.txt", np.column_stack([boxes, np.ones(len(boxes))]), "%d")
    (tmp_path / "ImageSets/train.txt").write_text("0\n")
    (tmp_path / "ImageSets/test.txt").write_text("1\n2\n")
    (report,) = run("evaluate", tmp_path, "--json").rows
    assert (report["shots"], report["predictions"]) == (12, pytest.approx({"1.png": 9, "2.png": 10}, abs=1))
    draws = [evaluation.shared_exemplars(read_dataset(tmp_path).split("test"), 12, seed) for seed in (0, 0, 1)]
    assert draws[0].fingerprint == draws[1].fingerprint != draws[2].fingerprint
    assert len(draws[0].boxes["object"]) == 12


@needs_data
@pytest.mark.parametrize("name", ["fsc147-lowres", "unseen-domains"])
def test_the_starter_gives_the_counts_of_the_study_that_trained_it(name, tmp_path):
    """An implementation that shares no code with this one made these counts."""
    weights = {}
    for key, value in load_file(SHARED / "starter/compact-head.safetensors").items():
        key = key.replace("decode.", "decoder.convs.").replace("density.", "decoder.density.")
        weights[f"learn.{key}" if key.startswith(("encode", "mix")) else key] = value
    config = replace(PRESETS["compact"], locator=False, levels=EVERY_LEVEL, pools_early=False)
    Checkpoint(config, weights).save(starter := tmp_path / "starter.safetensors")
    expected = json.loads((SHARED / "starter/expected-counts.json").read_text())[name]
    samples = read_dataset(SHARED / "data/eval" / name).split("val")[::8]
    counts = evaluation.evaluate(Counter(starter, precision="fp32", raw=True), samples).to_dict()["predictions"]
    assert counts == pytest.approx({image: expected[image] for image in counts}, rel=0.01, abs=0.3)


@needs_data
@pytest.mark.parametrize("name", ["fsc147-lowres", "unseen-domains"])
def test_the_default_model_keeps_its_counts(name):
    expected = json.loads((STORED / "expected-counts.json").read_text())[name]
    samples = [sample for sample in read_dataset(SHARED / "data/eval" / name).samples if sample.name in expected]
    counts = evaluation.evaluate(Counter(precision="fp32"), samples).to_dict()["predictions"]
    assert counts == pytest.approx(expected, rel=0.01, abs=1)


QUICK = "--size", "384x384", "--seconds", "0", "--no-baseline"


def test_benchmark_passes_on_the_default_model():
    (report,) = run("benchmark", *QUICK, "--json").rows
    rows = {(row["backend"], row["precision"]): row for row in report["rows"]}
    assert {("torch", "fp32"), ("onnx", "fp32"), ("onnx", "int8")} <= set(rows)
    assert 0 < rows["onnx", "fp32"]["parity"]["density_error"] < 1e-4 < rows["onnx", "int8"]["parity"]["density_error"]
    assert all(row["sizes"]["384x384"]["network"]["runs"] and row["peak_memory_mb"] > 50 for row in rows.values())


@needs_no_gpu
def test_benchmark_refuses_a_device_that_is_not_there():
    assert "no NVIDIA GPU" in run("benchmark", "--device", "cuda", ok=False).err


def test_benchmark_fails_on_disturbed_weights(tmp_path):
    checkpoint, random = Checkpoint.load(DEFAULT_MODEL), np.random.default_rng(0)
    weights = {name: value * random.normal(1, 0.02, value.shape) for name, value in checkpoint.weights.items()}
    onnx.save(build_graph(replace(checkpoint, weights=weights)), disturbed := tmp_path / "disturbed.onnx")
    assert "FAILED" in run("benchmark", "--model", disturbed, *QUICK, ok=False).out


def test_int8_may_not_cost_more_than_3_percent_of_mae():
    def outcome(count):
        return parity.Outcome([count] * 20, [np.full((2, 2), count / 4)] * 20)

    passed = [parity.compare(outcome(count), outcome(100), [110] * 20, "int8")["passed"] for count in (99.8, 99)]
    assert passed == [True, False]


def test_int8_does_not_fail_for_one_unsteady_pile():
    densities = [np.full((2, 2), 25)] * 20
    reference = parity.Outcome([100] * 20, densities)
    outcomes = [parity.Outcome([88] * piles + [100] * (20 - piles), densities) for piles in (1, 8)]
    assert [parity.compare(some, reference, [110] * 20, "int8")["passed"] for some in outcomes] == [True, False]
