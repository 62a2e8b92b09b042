"""`build-engine`: an ONNX graph -> a strongly typed engine. One path serves `tensorrt` and `tensorrt_rtx`."""

import hashlib
import re
from pathlib import Path
from types import ModuleType
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ssd_deploy.checkpoint import METADATA_KEY, Checkpoint, Weights, parse_header
from ssd_deploy.config import Config
from ssd_deploy.errors import BackendError, InputError
from ssd_deploy.export import ONNX_FORMAT_VERSION
from ssd_deploy.export.graph import build_graph
from ssd_deploy.export.precision import to_fp16
from ssd_deploy.files import DEFAULT_MODEL, cache_dir, log, short_hash, write_atomically
from ssd_deploy.runtime.backends import gpu
from ssd_deploy.runtime.backends.build_progress import build_monitor
from ssd_deploy.runtime.backends.cuda_memory import CudaMemory
from ssd_deploy.runtime.backends.engine_file import Sidecar
from ssd_deploy.runtime.backends.profiles import Profile, Size, make_profiles, plan_bounds, weight
from ssd_deploy.runtime.backends.tensorrt_library import checker, import_tensorrt
from ssd_deploy.version import __version__

GIB = 1 << 30
MEMORY_WITHOUT_GPU = 4 * GIB
SHARE_OF_FREE = 0.75  # the rest is for the weights, the buffers and other programs
# A plan that does not fit is tried again much smaller: a graph of format 1 needs up to 14 times the estimate.
SHARES_TO_PLAN_FOR = (1, 0.4, 0.15, 0.05)


class BuildError(BackendError):
    """TensorRT took the job and failed at it, as it would again."""


def usable_memory() -> int:
    return int(SHARE_OF_FREE * CudaMemory().free_bytes())


def build_engine(
    source: Path, out: Path, precision: str = "fp16", max_size: Size | None = None, memory: int | None = None
) -> Sidecar:
    """`source` is an exported ONNX file or a checkpoint. `memory` is the bytes that a pass may take on the GPU."""
    trt = import_tensorrt()
    # TensorRT times kernels on the card; TensorRT-RTX compiles them when the engine is loaded.
    card = gpu.require_gpu() if trt.__name__ == "tensorrt" else gpu.find_gpu()
    builder = checker(trt).start(trt.Builder)
    model, config, scorer = _graph(source, precision)
    memory = memory or (usable_memory() if card else MEMORY_WITHOUT_GPU)
    log.info("Building an %s engine for %.1f GiB with %s %s", precision, memory / GIB, trt.__name__, trt.__version__)
    plan, shapes = _largest_that_fits(trt, builder, model.SerializeToString(), config, precision, max_size, memory)
    sidecar = Sidecar(
        config=config,
        scorer=scorer,
        precision=precision,
        library=trt.__name__,
        library_version=trt.__version__,
        gpu=card.name if card else None,
        compute_capability=card.capability if card else None,
        profiles=shapes,
        sha256=hashlib.sha256(plan).hexdigest(),
        source="default" if source == DEFAULT_MODEL else source.name,
        ssd_deploy_version=__version__,
    )
    sidecar.save(out)
    write_atomically(out, plan)
    return sidecar


def _largest_that_fits(
    trt: ModuleType, builder: Any, graph: bytes, config: Config, precision: str, max_size: Size | None, memory: int
) -> tuple[bytes, list[Profile]]:
    plans = [plan_bounds(share * memory / weight(config, precision), max_size) for share in SHARES_TO_PLAN_FOR]
    attempts = list(dict.fromkeys(tuple(bounds) for bounds in plans if bounds))
    if not attempts:
        raise BackendError(
            f"{memory / GIB:.1f} GiB of GPU memory is too little for an {precision} engine of this model."
        )
    for bounds in attempts:
        log.info("Its profiles go up to: %s", "; ".join(map(str, bounds)))
        shapes = make_profiles(config, bounds)
        try:
            return _compile(trt, builder, graph, shapes, memory), shapes
        except BackendError as error:
            fault = error
            if not re.search("memory|workspace", str(error), re.IGNORECASE):
                break
            log.info("That needs more memory.")
    raise BuildError(str(fault)) from fault


def _compile(trt: ModuleType, builder: Any, graph: bytes, shapes: list[Profile], memory: int) -> bytes:
    check, card = checker(trt), gpu.find_gpu()
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(check(network, "create a network"), check)
    if not parser.parse(graph):
        check(False, f"read the graph ({parser.get_error(0)})")
    settings = check(builder.create_builder_config(), "create its settings")
    settings.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, memory)
    if hasattr(trt.BuilderFlag, "TF32"):
        settings.clear_flag(trt.BuilderFlag.TF32)
    for profile in shapes:
        ranges = builder.create_optimization_profile()
        for name, (least, usual, largest) in profile.items():
            ranges.set_shape(name, least, usual, largest)
        check(settings.add_optimization_profile(ranges) >= 0, "add a profile")

    timing_file = cache_dir() / f"timing-{short_hash(trt.__version__, card)}.cache"
    if trt.__name__ == "tensorrt":
        timings = check(
            settings.create_timing_cache(timing_file.read_bytes() if timing_file.exists() else b""),
            "read its timing cache",
        )
        check(settings.set_timing_cache(timings, True), "use its timing cache")
    elif card:
        settings.num_compute_capabilities = 1
        check(settings.set_compute_capability(trt.ComputeCapability.CURRENT, 0), f"target {card.name}")

    with build_monitor(trt) as monitor:
        settings.progress_monitor = monitor
        plan = check.call(builder.build_serialized_network, "build the engine", network, settings)
    if trt.__name__ == "tensorrt":
        write_atomically(timing_file, bytes(settings.get_timing_cache().serialize()))
    return bytes(plan)


def _graph(source: Path, precision: str) -> tuple[onnx.ModelProto, Config, Weights]:
    if source.suffix.lower() != ".onnx":
        checkpoint = Checkpoint.load(source)
        return build_graph(checkpoint, precision), checkpoint.config, checkpoint.scorer
    try:
        model = onnx.load(source, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InputError(f"{source} is not an ONNX file, or is truncated.") from error
    description = {entry.key: entry.value for entry in model.metadata_props}.get(METADATA_KEY)
    header = parse_header(description, ONNX_FORMAT_VERSION, source)
    if header["precision"] not in ("fp32", precision):
        raise InputError(
            f"{source} is {header['precision']}, so it cannot make an {precision} engine. Export it as fp32."
        )
    return to_fp16(model) if header["precision"] != precision else model, header["config"], header["scorer"]
