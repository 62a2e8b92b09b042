"""`build-engine`: an ONNX graph -> a strongly typed engine. One path serves `tensorrt` and `tensorrt_rtx`."""

import hashlib
from pathlib import Path
from types import ModuleType
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from tqdm import tqdm

from ssd_deploy.checkpoint import METADATA_KEY, Checkpoint, Weights, parse_header
from ssd_deploy.config import Config
from ssd_deploy.errors import InputError
from ssd_deploy.export import ONNX_FORMAT_VERSION
from ssd_deploy.export.graph import build_graph
from ssd_deploy.export.precision import to_fp16
from ssd_deploy.files import DEFAULT_MODEL, cache_dir, log, short_hash, write_atomically
from ssd_deploy.limits import MAX_EXEMPLARS, PASS_SIZES, SIDE_MULTIPLE
from ssd_deploy.runtime.backends.engine_file import Profile, Sidecar, checker, import_tensorrt
from ssd_deploy.runtime.backends.gpu import find_gpu, require_gpu
from ssd_deploy.version import __version__

USUAL_SIZE = (384, 576)
SMALL_SIZE = (768, 768)  # inputs up to here get a profile of their own, which also takes several classes
SMALL_CLASSES = 4
LEAST_MAX_SIDE = 384


def build_engine(source: Path, out: Path, precision: str = "fp16", max_size: tuple[int, int] | None = None) -> Sidecar:
    """`source` is an exported ONNX file or a checkpoint. `max_size` is a height and a width."""
    trt = import_tensorrt()
    check, gpu = checker(trt), find_gpu()
    if trt.__name__ == "tensorrt":
        require_gpu()  # it times kernels on the card; TensorRT-RTX compiles them when the engine is loaded
    model, config, scorer = _graph(source, precision)
    shapes = profiles(config, max_size)
    log.info("Building an %s engine with %s %s", precision, trt.__name__, trt.__version__)

    builder = check(trt.Builder(check), "start")
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(check(network, "create a network"), check)
    if not parser.parse(model.SerializeToString()):
        check(False, f"read the graph ({parser.get_error(0)})")
    settings = check(builder.create_builder_config(), "create its settings")
    if hasattr(trt.BuilderFlag, "TF32"):
        settings.clear_flag(trt.BuilderFlag.TF32)
    for profile in shapes:
        ranges = builder.create_optimization_profile()
        for name, (least, usual, largest) in profile.items():
            ranges.set_shape(name, least, usual, largest)
        check(settings.add_optimization_profile(ranges) >= 0, "add a profile")

    timing_file = cache_dir() / f"timing-{short_hash(trt.__version__, gpu)}.cache"
    if trt.__name__ == "tensorrt":
        timings = check(
            settings.create_timing_cache(timing_file.read_bytes() if timing_file.exists() else b""),
            "read its timing cache",
        )
        check(settings.set_timing_cache(timings, True), "use its timing cache")
    elif gpu:
        settings.num_compute_capabilities = 1
        check(settings.set_compute_capability(trt.ComputeCapability.CURRENT, 0), f"target {gpu.name}")

    with tqdm(desc="Building", unit=" steps", disable=None, leave=False) as bar:
        settings.progress_monitor = monitor = _monitor(trt, bar)
        plan = builder.build_serialized_network(network, settings)
    if monitor.interrupted:
        raise KeyboardInterrupt
    plan = bytes(check(plan, "build the engine", "If memory ran out, lower --max-size."))
    if trt.__name__ == "tensorrt":
        write_atomically(timing_file, bytes(settings.get_timing_cache().serialize()))

    sidecar = Sidecar(
        config=config,
        scorer=scorer,
        precision=precision,
        library=trt.__name__,
        library_version=trt.__version__,
        gpu=gpu.name if gpu else None,
        compute_capability=gpu.capability if gpu else None,
        profiles=shapes,
        sha256=hashlib.sha256(plan).hexdigest(),
        source="default" if source == DEFAULT_MODEL else source.name,
        ssd_deploy_version=__version__,
    )
    sidecar.save(out)
    write_atomically(out, plan)
    return sidecar


def profiles(config: Config, max_size: tuple[int, int] | None) -> list[Profile]:
    """Smallest first: a pass runs in the first that it fits."""
    if max_size and min(max_size) < LEAST_MAX_SIDE:
        raise InputError(f"--max-size must be at least {LEAST_MAX_SIDE}x{LEAST_MAX_SIDE}.")
    sizes = [
        tuple(side // SIDE_MULTIPLE * SIDE_MULTIPLE for side in size)
        for size in ([max_size] if max_size else PASS_SIZES)
    ]
    small = tuple(map(min, sizes[0], SMALL_SIZE))

    def profile(size: tuple[int, ...], usual: tuple[int, ...], classes: int) -> Profile:
        return {
            "image": [[1, SIDE_MULTIPLE, SIDE_MULTIPLE, 3], [1, *usual, 3], [1, *size, 3]],
            "boxes": [[1, count, 4] for count in (1, 3, MAX_EXEMPLARS)],
            "exemplars": [[count, config.exemplar_size] for count in (1, 1, MAX_EXEMPLARS)],
            "groups": [[1, 1], [1, 3], [classes, MAX_EXEMPLARS]],
        }

    # A card that needs `max_size` has no memory to spare for several classes.
    first = profile(small, tuple(map(min, small, USUAL_SIZE)), 1 if max_size else SMALL_CLASSES)
    halfway = [
        tuple((side + low) // 2 // SIDE_MULTIPLE * SIDE_MULTIPLE for side, low in zip(size, small, strict=True))
        for size in sizes
    ]
    return [first, *(profile(size, usual, 1) for size, usual in zip(sizes, halfway, strict=True) if size != small)]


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


def _monitor(trt: ModuleType, bar: tqdm) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[name-defined]
        interrupted = False

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            bar.set_postfix_str(phase[:50])

        def phase_finish(self, phase: str) -> None:
            bar.refresh()

        def step_complete(self, phase: str, step: int) -> bool:
            try:
                bar.update()
            except KeyboardInterrupt:  # TensorRT would swallow it; False asks it to stop
                self.interrupted = True
            return not self.interrupted

    return Monitor()
