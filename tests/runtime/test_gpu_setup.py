"""Machines with a GPU and a faulty installation, and GPUs shared among Ray's workers."""

import math
from importlib import metadata
from unittest import mock

import onnxruntime as ort
import pytest

from ssd_deploy import Counter
from ssd_deploy.errors import BackendError
from ssd_deploy.runtime.backends import cuda_provider, gpu, tensorrt_library
from ssd_deploy.runtime.backends.gpu import Gpu
from ssd_deploy.runtime.backends.onnx_runtime import CUDA
from ssd_deploy.runtime.backends.profiles import Bound
from ssd_deploy.runtime.batch.on_ray import gpu_share
from ssd_deploy.runtime.measure import doctor, self_check
from tests.support import needs_no_gpu, run


@pytest.fixture
def card(monkeypatch):
    """With no TensorRT."""
    monkeypatch.setattr(gpu, "find_gpu", found := mock.Mock(return_value=Gpu("a stand-in", "8.6")))
    monkeypatch.setattr(tensorrt_library, "import_module", mock.Mock(side_effect=ImportError("not installed")))
    return found


@needs_no_gpu
def test_auto_passes_over_gpu_backends_that_do_not_really_work(card):
    assert Counter().backend.device == "cpu"
    with pytest.raises(BackendError, match="CUDA"):
        Counter(device="cuda")


def test_a_provider_that_loads_but_has_no_cudnn_is_passed_over(card, monkeypatch):
    session = mock.Mock(**{"get_providers.return_value": [CUDA], "run.side_effect": RuntimeError("no libcudnn.so.9")})
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CUDA])
    monkeypatch.setattr(cuda_provider, "one_node_session", opened := mock.Mock(return_value=session))
    with pytest.raises(BackendError, match=r"libcudnn.*\[cuda\]"):
        Counter(device="cuda")
    assert opened.call_args.args[0] == "Conv"
    assert Counter().backend.device == "cpu"


@pytest.mark.parametrize(
    ("capability", "cuda", "jetson", "advice"),
    [
        ("8.6", (12, 4), False, "[cuda-cu12,tensorrt-cu12]"),
        ("6.1", (13, 0), False, "[cuda-cu12,tensorrt-cu12]"),
        ("8.7", (12, 6), True, "JetPack 7"),
        ("8.6", (11, 8), False, "Update the driver"),
    ],
)
def test_doctor_names_the_install_for_an_old_driver(card, capability, cuda, jetson, advice, monkeypatch):
    card.return_value = Gpu("a stand-in", capability, cuda)
    monkeypatch.setattr(gpu, "JETSON_RELEASE", mock.Mock(exists=lambda: jetson))
    monkeypatch.setattr(doctor, "RUNNERS", [("tensorrt", "cuda")])
    warning = run("doctor", ok=False).out.partition("Warning: ")[2]
    assert "driver 580" in warning and advice in warning


def test_a_jetson_is_pointed_to_its_own_extra(card, monkeypatch):
    card.return_value = Gpu("a stand-in", "8.7", (13, 2))
    monkeypatch.setattr(gpu, "JETSON_RELEASE", mock.Mock(exists=lambda: True))
    assert (gpu.extra_for_this_driver("tensorrt"), gpu.driver_advice()) == ("jetson", "")


def test_doctor_notices_one_onnxruntime_installed_over_the_other(card, monkeypatch):
    installed = {"onnxruntime-gpu": "1.30.0"}
    monkeypatch.setattr(metadata, "version", lambda name: installed.get(name) or metadata.distribution("not there"))
    assert doctor.warnings() == []
    installed["onnxruntime"] = "1.29.0"
    assert "pip install onnxruntime-gpu==1.30.0" in doctor.warnings()[0]


def test_check_fails_on_a_gpu_where_an_installed_backend_cannot_run(card, monkeypatch):
    monkeypatch.setattr(self_check, "RUNNERS", {("tensorrt", "cuda"): ("fp16",), ("onnx", "cuda"): ("fp32",)})
    monkeypatch.setitem(self_check.MODULES, "tensorrt", ("not_there",))
    monkeypatch.setattr(ort, "get_available_providers", list)
    printed = run("check", ok=False).out
    assert "FAILED" in printed and "no CUDA provider" in printed and "not checked: tensorrt" in printed


def test_check_prints_timings_on_the_cpu(monkeypatch):
    monkeypatch.setattr(self_check, "RUNNERS", {("onnx", "cpu"): ("int8",)})
    monkeypatch.setattr(self_check, "USUAL_PASS", Bound(192, 256, 1, 3))
    row = run("check", "--device", "cpu", "--runs", 3).out.splitlines()[-1]
    backend, _, error, milliseconds, result = (cell.strip() for cell in row.strip("|").split("|"))
    assert (backend, result) == ("onnx (cpu, int8)", "ok") and float(error) > 0 and float(milliseconds) > 0


@pytest.mark.parametrize("gpus", [1, 2, 3, 8])
def test_every_ray_worker_finds_room_on_one_gpu(gpus):
    for workers in range(1, 40):
        fit_on_each = math.floor(1 / gpu_share(gpus, workers))
        assert (fit_on_each - 1) * gpus < workers <= fit_on_each * gpus
