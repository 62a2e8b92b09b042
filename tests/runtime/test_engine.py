import json
import os
import re
import shutil
import signal
from contextlib import suppress
from dataclasses import replace
from unittest import mock

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssd_deploy import Counter
from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.config import PRESETS
from ssd_deploy.errors import BackendError
from ssd_deploy.export.graph import build_graph
from ssd_deploy.files import DEFAULT_MODEL
from ssd_deploy.limits import MAX_PASS_PIXELS, PASS_SIZES, USUAL_MAPS
from ssd_deploy.runtime.backends import checked_engine, cuda_memory, engine_builder, engine_cache, engine_file, gpu
from ssd_deploy.runtime.backends.build_progress import build_monitor
from ssd_deploy.runtime.backends.engine_builder import GIB, BuildError
from ssd_deploy.runtime.backends.gpu import Gpu
from ssd_deploy.runtime.backends.opening import open_reference
from ssd_deploy.runtime.backends.profiles import Bound, least_shapes, make_profiles, plan_bounds, scratch_bytes
from ssd_deploy.runtime.backends.tensorrt_engine import TensorRTBackend
from ssd_deploy.runtime.backends.tensorrt_library import checker, import_tensorrt
from ssd_deploy.runtime.counting.tiling import plan_tiles
from tests.runtime.host_gpu import HostContext, HostCuda
from tests.support import needs_gpu, needs_no_gpu, run

SMALL_BOUNDS = [Bound(256, 256, 1, 2), Bound(256, 288, 1, 2)]


@pytest.fixture(scope="module")
def trt():
    try:
        return import_tensorrt()
    except BackendError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def graph():
    return build_graph(Checkpoint.load(DEFAULT_MODEL))


@pytest.fixture(scope="module")
def built(trt, graph, tmp_path_factory):
    """The one real build: fp16 from an fp32 file. 4 GiB is the default with no GPU."""
    onnx.save(graph, source := tmp_path_factory.mktemp("engine") / "model.onnx")
    return source.with_suffix(".engine"), run("build-engine", source, *(["--memory", 4] if gpu.find_gpu() else [])).err


@pytest.fixture(scope="module")
def engine(built):
    return built[0]


@pytest.fixture(scope="module")
def reference():
    return open_reference(DEFAULT_MODEL)


@pytest.fixture
def cuda(monkeypatch):
    """A machine with a GPU, as far as the driver and CUDA's memory calls tell."""
    host = HostCuda()
    monkeypatch.setattr(gpu, "find_gpu", lambda: Gpu("a stand-in", "8.6"))
    monkeypatch.setattr(cuda_memory, "require", lambda *_: host)
    return host


@pytest.fixture
def context(engine, trt, cuda, reference, monkeypatch):
    """Any engine that is opened runs in this."""
    runtime, host = mock.Mock(), HostContext(cuda, reference.session, engine_file.Sidecar.load(engine).profiles)
    loaded = runtime().deserialize_cuda_engine()
    names = [tensor.name for tensor in reference.session.get_outputs()]
    loaded.num_io_tensors, loaded.get_tensor_name = len(names), names.__getitem__
    loaded.get_tensor_mode.return_value, loaded.get_tensor_dtype.return_value = trt.TensorIOMode.OUTPUT, trt.float32
    loaded.create_execution_context.return_value = host
    loaded.create_runtime_config().create_runtime_cache().serialize.return_value = b""
    monkeypatch.setattr(trt, "Runtime", runtime)
    return host


@pytest.fixture
def copy_with_small_profiles(engine, context):
    """In place of a build. Small profiles are quick to run."""
    context.profiles = make_profiles(PRESETS["compact"], SMALL_BOUNDS)

    def copy(_, out, *__):
        shutil.copy(engine, out)
        sidecar = replace(engine_file.Sidecar.load(engine), profiles=context.profiles)
        sidecar.save(out)
        return sidecar

    return copy


def test_the_default_engine_builds_within_4_gib_at_the_first_try(built, trt):
    engine, messages = built
    sidecar = engine_file.Sidecar.load(engine)
    assert engine.stat().st_size > 50e6
    assert (sidecar.precision, sidecar.library_version, sidecar.config) == ("fp16", trt.__version__, PRESETS["compact"])
    assert "for 4.0 GiB" in messages and "needs more memory" not in messages
    assert {Bound.of(profile)[:2] for profile in sidecar.profiles} >= set(PASS_SIZES)


def test_only_a_cast_reads_the_uint8_input(graph):
    assert {node.op_type for node in graph.graph.node if "image" in node.input} == {"Cast"}


@given(st.floats(0.11, 4), st.none() | st.tuples(st.integers(384, 2000), st.integers(384, 2000)), st.integers(1, 16))
def test_profiles_fit_the_memory_hold_every_tile_and_can_each_be_reached(gib, max_size, shots):
    bounds = plan_bounds(gib * GIB, max_size)
    assert max(map(scratch_bytes, bounds)) <= gib * GIB
    assert not max_size or all(Bound(*max_size, 4, 16).holds(bound) for bound in bounds)
    sizes = [bound[:2] for bound in bounds if shots <= bound.shots]
    for left, top, right, bottom in (tile.window for tile in plan_tiles((2048, 1504), sizes, shots, 60)):
        assert any(bound.holds(Bound(bottom - top, right - left, 1, shots)) for bound in bounds)
    chosen = [next(bound for bound in bounds if bound.holds(shape)) for shape in least_shapes(bounds)]
    assert chosen == bounds
    for profile in make_profiles(PRESETS["compact"], bounds):
        assert all((np.diff(shapes, axis=0) >= 0).all() for shapes in profile.values())


def test_a_large_card_gets_every_pass_size_and_little_more_than_the_tiler_sends():
    bounds = plan_bounds(60 * GIB)
    assert {bound[:2] for bound in bounds} >= set(PASS_SIZES)
    assert max(map(np.prod, bounds)) < 1.5 * MAX_PASS_PIXELS * USUAL_MAPS


@pytest.fixture
def compiler(trt, cuda, graph, monkeypatch):
    """In place of TensorRT's own work."""
    monkeypatch.setattr(engine_builder, "_graph", lambda *_: (mock.Mock(), PRESETS["compact"], {}))
    monkeypatch.setattr(trt, "Builder", mock.Mock())
    monkeypatch.setattr(engine_builder, "_compile", compile_ := mock.Mock(return_value=b"plan"))
    return compile_


def test_profiles_follow_the_free_memory_and_shrink_if_they_do_not_fit(compiler, cuda, tmp_path):
    def largest_side():
        profiles = engine_builder.build_engine(DEFAULT_MODEL, tmp_path / "a.engine").profiles
        assert compiler.call_args.args[-1] < cuda.free
        return max(Bound.of(profile).height for profile in profiles)

    cuda.free = GIB // 2
    on_a_busy_card = largest_side()
    cuda.free = 4 * GIB
    on_a_free_card = largest_side()
    compiler.side_effect = [BackendError("Error Code 2: OutOfMemory"), b"plan"]
    assert on_a_busy_card < largest_side() < on_a_free_card


def test_the_builder_is_given_the_cap(trt):
    builder = mock.Mock()
    builder.build_serialized_network.return_value = b"plan"
    builder.create_builder_config().get_timing_cache().serialize.return_value = b""
    with mock.patch.object(trt, "OnnxParser"):
        engine_builder._compile(trt, builder, b"", [], 4 * GIB)
    builder.create_builder_config().set_memory_pool_limit.assert_called_once_with(trt.MemoryPoolType.WORKSPACE, 4 * GIB)


@pytest.fixture
def first_use(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("SSD_DEPLOY_CACHE", str(tmp_path))
    monkeypatch.setattr(checked_engine, "TensorRTBackend", lambda _: mock.Mock(bounds=[]))
    monkeypatch.setattr(checked_engine, "open_reference", mock.Mock())
    return lambda: engine_cache.cached_engine(DEFAULT_MODEL, "fp16")


def test_a_full_card_or_a_missing_package_is_not_held_against_the_next_count(first_use, cuda):
    cuda.free = GIB // 10
    with pytest.raises(BackendError, match="too little"):
        first_use()
    cuda.free = 7 * GIB
    missing = mock.patch.object(cuda_memory, "require", side_effect=BackendError("cannot be imported"))
    with missing, pytest.raises(BackendError, match="imported"):
        first_use()
    assert first_use().exists()


@pytest.mark.parametrize("change", ["a day passes", "memory is freed"])
def test_a_failed_build_is_not_repeated_until_something_changes(first_use, compiler, cuda, change, tmp_path):
    compiler.side_effect = [BackendError("no kernel"), b"plan"]
    for _ in range(2):
        with pytest.raises(BackendError, match=r"no kernel.*build-engine"):
            first_use()
    if change == "a day passes":
        os.utime(next(tmp_path.glob("*.failed")), (0, 0))
    else:
        cuda.free *= 2
    assert first_use().exists()


def test_ctrl_c_stops_a_build_although_tensorrt_swallows_exceptions(trt, request):
    # A process that a script starts in the background inherits an ignored Ctrl-C.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    answers = []
    with pytest.raises(KeyboardInterrupt), build_monitor(trt) as monitor:
        answers.append(monitor.step_complete("phase", 0))
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        answers.append(monitor.step_complete("phase", 1))
        raise BuildError("stopped")
    assert answers == [True, False]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_the_first_error_is_reported_and_then_forgotten(trt):
    check = checker(trt)
    check(True, "start afresh")
    for message in ("the cause", "a consequence"):
        check.log(trt.ILogger.ERROR, message)
    with pytest.raises(BackendError, match=r"the cause$"):
        check(None, "build")
    with pytest.raises(BackendError, match="no reason"):
        check(None, "build")


@needs_no_gpu
def test_an_old_driver_is_explained_and_auto_falls_back(engine, trt, cuda, monkeypatch):
    monkeypatch.setattr(gpu, "find_gpu", lambda: Gpu("a stand-in", "8.6", (12, 4)))
    for name in ("Builder", "Runtime"):
        monkeypatch.setattr(trt, name, mock.Mock(side_effect=TypeError("factory function returned nullptr")))
    counted = run("count", "--example", "--json")
    assert counted.rows[0]["device"] == "cpu"
    assert re.search(r"Not using tensorrt.*driver 580.*tensorrt-cu12", counted.err)
    assert "driver 580" in run("count", "--example", "--model", engine, ok=False).err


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


def test_a_sidecar_of_format_2_opens(engine, tmp_path):
    header = json.loads(engine_file.Sidecar.path_for(engine).read_text()) | {"format": 2}
    del header["config"]["adaptation_rank"]
    engine_file.Sidecar.path_for(old := tmp_path / "old.engine").write_text(json.dumps(header))
    sidecar = engine_file.Sidecar.load(old)
    assert sidecar.config == PRESETS["compact"] and sidecar.scorer


def test_benchmark_does_not_run_an_engine_when_kept_to_the_cpu(engine):
    assert "only on a GPU" in run("benchmark", "--model", engine, "--device", "cpu", ok=False).err


def test_an_engine_for_another_gpu(engine, trt):
    sidecar = engine_file.Sidecar.load(engine)
    sidecar.gpu, sidecar.compute_capability = "one card", "8.6"
    with pytest.raises(BackendError, match=r"one card.*another card.*build-engine"):
        sidecar.check(engine, engine.read_bytes(), trt, Gpu("another card", "9.0"))


def test_the_runner_binds_switches_profiles_and_reuses_its_buffers(
    engine, context, cuda, reference, coins, boxes, exemplars
):
    on_engine, on_cpu = Counter(engine), Counter(backend=reference)
    five = np.vstack([boxes, boxes[:2] + 1])
    jobs = [(coins, boxes), (coins, five), (coins, {"a": boxes[1:], "b": boxes[:1]}), (coins, exemplars)]
    for photo, examples in jobs:
        options = {"scale": 1} if examples is exemplars else {}
        expected = on_cpu.count(photo, examples, **options).points
        assert on_engine.count(photo, examples, **options).points == pytest.approx(expected, abs=0.05)
    assert context.profiles_run == {0, 2, 3}
    allocations = cuda.allocations
    on_engine.count(*jobs[0])
    assert cuda.allocations == allocations


def test_a_class_of_many_exemplars_is_tiled_to_fit_its_own_profile(engine, context, coins, boxes):
    counter, photo = Counter(engine), np.tile(coins[:200], (1, 3, 1))
    with mock.patch.object(counter.backend, "run", wraps=counter.backend.run) as passes:
        assert counter.count(photo, np.vstack([boxes[:2], boxes[:2] + 1, boxes[:1] + 2])).count > 0
    widths = [feed["image"].shape[2] for (feed, _), _ in passes.call_args_list if feed["groups"].shape[1] > 4]
    assert len(widths) > 1 and max(widths) <= 800


@pytest.mark.parametrize(
    ("call", "fault", "action"),
    [
        ("set_optimization_profile_async", RuntimeError("Error in set optimization profile async."), "switch profiles"),
        ("update_device_memory_size_for_shapes", [0], "memory it needs"),
    ],
)
def test_a_failing_call_is_an_error_and_the_next_pass_works(engine, context, coins, boxes, call, fault, action):
    backend, job = TensorRTBackend(engine), (coins[:96, :96], [np.tile(boxes[1] / 2, (5, 1))])
    with mock.patch.object(context, call, side_effect=fault), pytest.raises(BackendError, match=action):
        backend.density(*job)
    assert backend.density(*job).shape == (1, 48, 48)


@pytest.mark.parametrize(("output", "factor"), [("appearance", np.nan), ("density", 1.2)])
def test_an_engine_that_is_wrong_in_its_last_profile_is_not_kept(
    copy_with_small_profiles, context, output, factor, tmp_path, monkeypatch
):
    monkeypatch.setattr(checked_engine, "build_engine", copy_with_small_profiles)
    context.spoil = lambda name, value: (
        value * (factor if name == output and context.active_optimization_profile else 1)
    )
    assert "at 256x288" in run("build-engine", "--out", tmp_path / "a.engine", ok=False).err
    assert not list(tmp_path.iterdir())


def test_check_runs_each_profile_and_fails_only_the_wrong_one(copy_with_small_profiles, context, tmp_path):
    context.profiles[0] = make_profiles(PRESETS["compact"], [Bound(128, 160, 1, 3)])[0]
    copy_with_small_profiles(None, small := tmp_path / "small.engine")
    context.spoil = lambda _, value: value * (1 + context.active_optimization_profile)
    report = run("check", "--engine", small, "--runs", 3, "--json", ok=False).rows[0]
    *right, wrong = report["rows"]
    assert right and all(row["error"] < 1e-3 and row["median_ms"] > 0 for row in right)
    assert wrong["shape"].startswith("256x288") and "differs" in wrong["fault"]


@needs_gpu
def test_every_backend_passes_its_check_on_this_gpu():
    assert run("check", "--json").rows[0]["rows"]
