"""`ssd-deploy calibrate`, `export`, `build-engine` and `serve`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from ssd_deploy.cli.options import BackendName, Device, LabelSources, Model, Overwrite, Precision, Raw, parse_size
from ssd_deploy.errors import InputError, require
from ssd_deploy.files import cache_dir, log
from ssd_deploy.outputs import is_checkpoint, is_engine_of, is_our_graph, is_sidecar, refuse_foreign, refuse_overwriting


def calibrate(
    checkpoint: Annotated[Path, Argument(help="A checkpoint.")],
    data: Annotated[list[Path], Argument(help="Folders of labelled photos; their train splits are used.")],
    out: Annotated[Path, Option(help="The calibrated checkpoint.")],
    halve: Annotated[
        bool, Option("--halve", help="Round the weights to float16, for a file of half the size.")
    ] = False,
    labels: LabelSources = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure a checkpoint's INT8 ranges, so that it counts faster on a CPU."""
    from ssd_deploy.checkpoint import Checkpoint, model_path
    from ssd_deploy.datasets import read_datasets
    from ssd_deploy.training.calibration import calibrate_and_check, spread_over

    refuse_overwriting([out], [source := model_path(checkpoint)])
    refuse_foreign(out, is_checkpoint, overwrite)
    samples = spread_over([dataset.split("train") for dataset in read_datasets(data, labels or ())])
    loaded = Checkpoint.load(source)
    if halve:
        loaded.weights = {name: value.astype("float16").astype("float32") for name, value in loaded.weights.items()}
    calibrate_and_check(loaded, samples, out)
    print(out)


def export(
    checkpoint: Annotated[Path | None, Argument(help="Default: the bundled model.")] = None,
    onnx: Annotated[bool, Option("--onnx", help="Write ONNX, which is the default.")] = True,
    triton: Annotated[
        Path | None, Option(metavar="DIR", help="Write a Triton model repository that serves whole counts.")
    ] = None,
    out: Annotated[Path | None, Option(help="Default: the checkpoint's name, or model.onnx here.")] = None,
    precision: Annotated[
        Literal["fp32", "fp16", "int8"] | None,
        Option(help="Default: fp32, which also makes fp16 engines. For Triton, what `count` would choose there."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the fused network as ONNX, checked against PyTorch, and the object stage beside it."""
    from ssd_deploy.checkpoint import Checkpoint, model_path
    from ssd_deploy.files import DEFAULT_MODEL
    from ssd_deploy.runtime.measure.checked_export import export_onnx, object_graph_path

    source = model_path(checkpoint)
    if triton:
        from ssd_deploy.runtime.triton.repository import write_repository

        if out:
            raise InputError("give either --triton or --out.")
        write_repository(source, triton, precision or "auto", overwrite)
        print(triton)
        return
    out = out or (Path("model.onnx") if source == DEFAULT_MODEL else source.with_suffix(".onnx"))
    refuse_overwriting([out], [source])
    if out.suffix.lower() != ".onnx":
        raise InputError(f"{out} must end in .onnx.")
    for path in (out, object_graph_path(out)):
        refuse_foreign(path, is_our_graph, overwrite)
    export_onnx(Checkpoint.load(source), out, precision or "fp32")
    print(out)


def build_engine(
    model: Annotated[Path | None, Argument(help="An ONNX file or a checkpoint. Default: the bundled model.")] = None,
    out: Annotated[Path | None, Option(help="Default: beside the model; for the bundled one, in the cache.")] = None,
    precision: Annotated[Literal["fp16", "fp32"], Option()] = "fp16",
    max_size: Annotated[
        str | None, Option(metavar="HxW", help="The largest pass. Default: what memory allows.")
    ] = None,
    memory: Annotated[
        float | None,
        Option(min=1, max=1024, metavar="GIB", help="For one pass. Default: most of what is free, or 4 with no GPU."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Build a TensorRT engine with dynamic shapes."""
    from ssd_deploy.checkpoint import model_path
    from ssd_deploy.files import DEFAULT_MODEL
    from ssd_deploy.runtime.backends.checked_engine import build_checked_engine
    from ssd_deploy.runtime.backends.engine_cache import cached_engine_path
    from ssd_deploy.runtime.backends.engine_file import SUFFIXES, Sidecar
    from ssd_deploy.runtime.backends.gpu import find_gpu

    source = model_path(model)
    out = out or (cached_engine_path(source, precision) if source == DEFAULT_MODEL else source.with_suffix(".engine"))
    refuse_overwriting([out], [source])
    if out.suffix.lower() not in SUFFIXES:
        raise InputError(f"{out} must end in one of {', '.join(SUFFIXES)}.")
    may_replace = overwrite or out.parent == cache_dir()
    refuse_foreign(out, is_engine_of(Sidecar.path_for(out)), may_replace)
    refuse_foreign(Sidecar.path_for(out), is_sidecar, may_replace)
    size, memory_bytes = parse_size(max_size) if max_size else None, int(memory * 2**30) if memory else None
    build_checked_engine(source, out, precision, size, memory_bytes)
    if not find_gpu():
        log.info("With no GPU here, the engine has not run. Check it on one: ssd-deploy check --engine ENGINE")
    print(out)


def serve(
    host: Annotated[
        str, Option(help="The address to listen on. There is no login: think before opening it.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0: any free port.")] = 8000,
    allow_host: Annotated[list[str] | None, Option(help="A host name by which clients reach the server.")] = None,
    max_upload: Annotated[int, Option(min=1, metavar="MB", help="The largest request.")] = 100,
    queue: Annotated[int, Option(min=1, help="Requests held at a time; others are told that the server is busy.")] = 16,
    log_requests: Annotated[bool, Option("--access-log/--no-access-log", help="Print a line for each request.")] = True,
    model: Model = None,
    backend: BackendName = "auto",
    device: Device = "auto",
    precision: Precision = "auto",
    raw: Raw = False,
) -> None:
    """Run the page for counting and checking photos, and the HTTP API."""
    import socket

    uvicorn = require("uvicorn", "serve")
    require("fastapi", "serve")
    require("prometheus_client", "serve")
    from ssd_deploy.runtime.counting.counter import Counter
    from ssd_deploy.runtime.server.app import create_app
    from ssd_deploy.runtime.server.watch import access_log

    access_log.setLevel("INFO" if log_requests else "WARNING")
    # The page's command runs in another folder.
    options = {
        "--model": model and (model.absolute() if model.exists() else model),
        "--backend": backend,
        "--device": device,
        "--precision": precision,
    }
    words = [str(word) for flag, value in options.items() if value not in (None, "auto") for word in (flag, value)]
    counter = Counter(model, backend, device, precision, raw=raw)
    app = create_app(counter, [host, *(allow_host or [])], max_upload << 20, queue, words + ["--raw"] * raw)
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for an ACK
    log.info(
        "Counting with %s at http://%s:%d",
        counter.backend,
        f"[{host}]" if ":" in host else host,
        listener.getsockname()[1],
    )
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
