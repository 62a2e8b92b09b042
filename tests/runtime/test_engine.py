import ctypes
import json
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnx
import pytest

from ssd_deploy import Counter
from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.config import PRESETS
from ssd_deploy.datasets import read_dataset
from ssd_deploy.errors import BackendError
from ssd_deploy.export.graph import build_graph
from ssd_deploy.files import DEFAULT_MODEL
from ssd_deploy.limits import PASS_SIZES
from ssd_deploy.runtime import backends
from ssd_deploy.runtime.backends import cuda_memory, engine_file, tensorrt_engine
from ssd_deploy.runtime.backends.engine_builder import profiles
from ssd_deploy.runtime.backends.gpu import Gpu
from tests.support import SHARED, needs_data, needs_gpu, needs_no_gpu, run


@pytest.fixture(scope="module")
def trt():
    try:
        return engine_file.import_tensorrt()
    except BackendError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def engine(trt, tmp_path_factory):
    """An fp16 engine from an fp32 file, as the defaults of `export` and `build-engine` make it."""
    onnx.save(build_graph(Checkpoint.load(DEFAULT_MODEL)), source := tmp_path_factory.mktemp("engine") / "model.onnx")
    run("build-engine", source)
    return source.with_suffix(".engine")


def test_a_real_dynamic_engine_is_built(engine, trt):
    sidecar = engine_file.Sidecar.load(engine)
    assert engine.stat().st_size > 50e6
    assert (sidecar.precision, sidecar.library_version, sidecar.config) == ("fp16", trt.__version__, PRESETS["compact"])
    assert {tuple(profile["image"][2][1:3]) for profile in sidecar.profiles} >= set(PASS_SIZES)
    assert all(profile["image"][0] == [1, 32, 32, 3] and profile["groups"][2][1] == 16 for profile in sidecar.profiles)


def test_max_size_lowers_every_profile():
    assert [p["image"][2][1:3] for p in profiles(PRESETS["paper"], (520, 1000))] == [[512, 768], [512, 992]]


@pytest.mark.parametrize(
    ("change", "cause"), [({"library_version": "0.1"}, "built with"), ({"sha256": ""}, "damaged"), (None, "beside it")]
)
def test_a_stale_or_foreign_engine_says_how_to_rebuild_it(engine, change, cause, tmp_path):
    (copy := tmp_path / "old.engine").symlink_to(engine)
    if change:
        sidecar = json.loads(engine_file.Sidecar.path_for(engine).read_text())
        engine_file.Sidecar.path_for(copy).write_text(json.dumps(sidecar | change))
    error = run("count", "--example", "--model", copy, ok=False).err
    assert cause in error and "ssd-deploy build-engine" in error


def test_an_engine_for_another_gpu(engine, trt):
    sidecar = engine_file.Sidecar.load(engine)
    sidecar.gpu, sidecar.compute_capability = "one card", "8.6"
    with pytest.raises(BackendError, match=r"one card.*another card.*build-engine"):
        sidecar.check(engine, engine.read_bytes(), trt, Gpu("another card", "9.0"))


@needs_no_gpu
def test_auto_passes_over_gpu_backends_that_do_not_really_work(monkeypatch):
    for name in ("find_gpu", "require_gpu"):
        monkeypatch.setattr(backends, name, lambda: Gpu("a card without its libraries", "9.0"))
    monkeypatch.setattr(engine_file, "import_tensorrt", mock.Mock(side_effect=BackendError("not installed")))
    assert Counter().backend.device == "cpu"
    with pytest.raises(BackendError, match="CUDA"):
        Counter(device="cuda")


class HostCuda:
    """CUDA's memory calls, on host memory."""

    cudaMemcpyKind = SimpleNamespace(cudaMemcpyHostToDevice=1, cudaMemcpyDeviceToHost=2)

    def __init__(self):
        self.blocks, self.allocations = {}, 0

    def cudaMalloc(self, size):
        self.allocations += 1
        block = np.zeros(size, np.uint8)
        self.blocks[block.ctypes.data] = block
        return 0, block.ctypes.data

    def cudaFree(self, address):
        del self.blocks[address]
        return (0,)

    def cudaMemcpyAsync(self, target, source, size, *_):
        assert size <= min(len(self.blocks[target]), len(self.blocks[source]))
        ctypes.memmove(target, source, size)
        return (0,)

    def cudaStreamCreate(self, *_):
        return 0, 7

    cudaMallocHost, cudaFreeHost = cudaMalloc, cudaFree
    cudaStreamSynchronize = cudaStreamDestroy = cudaStreamCreate


class HostContext:
    """A TensorRT context that holds the runner to the profiles, and computes with ONNX Runtime."""

    active_optimization_profile = 0

    def __init__(self, cuda, session, profiles):
        self.cuda, self.session, self.profiles, self.shapes, self.addresses = cuda, session, profiles, {}, {}

    def set_optimization_profile_async(self, profile, _):
        self.active_optimization_profile = profile
        return True

    def set_input_shape(self, name, shape):
        self.shapes[name] = shape
        return bool(np.less_equal(shape, self.profiles[self.active_optimization_profile][name][2]).all())

    def get_tensor_shape(self, name):
        (_, height, width, _), classes = self.shapes["image"], self.shapes["groups"][0]
        encoded = (1, self.shapes["boxes"][1], self.shapes["exemplars"][1])
        return {
            "density": (1, classes, height // 2, width // 2),
            "count": (1, classes),
            "encoded": encoded,
            "centres": (1, classes, 5, height // 4, width // 4),
            "appearance": (1, 64, height // 8, width // 8),
        }[name]

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return True

    def update_device_memory_size_for_shapes(self):
        return int(np.prod(self.shapes["image"]))

    def set_device_memory(self, address, size):
        assert len(self.cuda.blocks[address]) >= size

    def execute_async_v3(self, _):
        def tensor(name, shape, dtype):
            return np.ndarray(shape, dtype, self.cuda.blocks[self.addresses[name]])

        types = np.uint8, np.float32, np.float32, np.int32
        feed = {
            name: tensor(name, self.shapes[name], dtype)
            for name, dtype in zip(("image", "boxes", "exemplars", "groups"), types, strict=True)
        }
        for name, value in zip([o.name for o in self.session.get_outputs()], self.session.run(None, feed), strict=True):
            tensor(name, self.get_tensor_shape(name), np.float32)[:] = value
        return True


@needs_no_gpu
def test_the_runner_binds_switches_profiles_and_reuses_its_buffers(
    engine, trt, counter, coins, boxes, exemplars, monkeypatch
):
    cuda = HostCuda()
    runtime = mock.Mock()
    loaded = runtime().deserialize_cuda_engine()
    names = [tensor.name for tensor in counter.backend.session.get_outputs()]
    loaded.num_io_tensors, loaded.get_tensor_name = len(names), names.__getitem__
    loaded.get_tensor_mode.return_value, loaded.get_tensor_dtype.return_value = trt.TensorIOMode.OUTPUT, trt.float32
    loaded.create_execution_context.return_value = HostContext(
        cuda, counter.backend.session, engine_file.Sidecar.load(engine).profiles
    )
    loaded.create_runtime_config().create_runtime_cache().serialize.return_value = b""
    monkeypatch.setattr(trt, "Runtime", runtime)
    monkeypatch.setattr(cuda_memory, "require", lambda *_: cuda)
    monkeypatch.setattr(tensorrt_engine, "require_gpu", lambda: None)
    on_engine = Counter(engine)

    wide, classes = np.tile(coins, (1, 3, 1)), {"a": boxes[1:], "b": boxes[:1]}
    jobs = [(coins, boxes), (coins, exemplars), (wide, classes), (coins, classes), (coins[::-1], boxes), (coins, boxes)]
    for job in jobs:
        assert on_engine.count(*job).points == pytest.approx(counter.count(*job).points, abs=0.01)
    allocations = cuda.allocations
    for job in jobs[:3]:
        on_engine.count(*job)
    assert cuda.allocations == allocations


@needs_gpu
@needs_data
@pytest.mark.parametrize("runner", ["tensorrt", "onnx"])
@pytest.mark.parametrize("name", ["fsc147-lowres", "unseen-domains"])
def test_fp16_on_the_gpu_keeps_pytorchs_counts(runner, name, request):
    fast = Counter(request.getfixturevalue("engine")) if runner == "tensorrt" else Counter(None, "onnx", "cuda", "fp16")
    fast, reference = Counter(backend=fast.backend, raw=True), Counter(backend="torch", raw=True)
    for sample in read_dataset(SHARED / "data/eval" / name).samples:
        expected = reference.count(sample.image, sample.exemplars(3)).count
        assert fast.count(sample.image, sample.exemplars(3)).count == pytest.approx(expected, rel=0.005, abs=0.3)
