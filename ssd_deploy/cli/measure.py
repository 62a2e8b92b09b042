"""`ssd-deploy evaluate`, `benchmark`, `doctor` and `check`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from ssd_deploy.cli import printing
from ssd_deploy.cli.options import (
    BackendName,
    Device,
    Json,
    LabelSources,
    Model,
    Overwrite,
    Precision,
    Raw,
    Split,
    parse_size,
)
from ssd_deploy.errors import InputError
from ssd_deploy.files import log
from ssd_deploy.limits import MAX_EXEMPLARS, PASS_SIZES, SIDE_MULTIPLE
from ssd_deploy.outputs import is_our_picture, refuse_foreign, refuse_overwriting

WORST_CASES = 9


def evaluate(
    data: Annotated[
        list[Path], Argument(help="Folders of labelled photos, in any known format. Each weighs the same.")
    ],
    split: Split = None,
    labels: LabelSources = None,
    shots: Annotated[
        int | None, Option(min=1, max=MAX_EXEMPLARS, help="Exemplars. Default: 3, or 12 if shared.")
    ] = None,
    protocol: Annotated[
        Literal["own", "carpk"] | None,
        Option(help="own: each image's exemplars. carpk: one draw for all images, the default for CARPK."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="For drawing exemplars.")] = 0,
    half: Annotated[Literal["a", "b"] | None, Option(help="Only every second image by name.")] = None,
    borrowed: Annotated[bool, Option("--borrowed", help="Also count with the next image's exemplars.")] = False,
    absent: Annotated[bool, Option("--absent", help="Also count with another class's exemplars.")] = False,
    drift: Annotated[bool, Option("--drift", help="Also count each photo amid another.")] = False,
    backgrounds: Annotated[
        Path | None, Option(help="A folder of photos for --drift. Default: the set's own photos.")
    ] = None,
    corrections: Annotated[
        int, Option(min=0, max=100, help="Also score each count after this many simulated corrections.")
    ] = 0,
    worst: Annotated[Path | None, Option(help="Draw the worst cases into this picture.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
    model: Model = None,
    backend: BackendName = "auto",
    device: Device = "auto",
    precision: Precision = "auto",
    raw: Raw = False,
) -> None:
    """Score a model on labelled photos."""
    from ssd_deploy.datasets import read_datasets
    from ssd_deploy.images import image_files
    from ssd_deploy.runtime.counting import overlay
    from ssd_deploy.runtime.counting.counter import Counter
    from ssd_deploy.runtime.measure.report import Plan, report_on

    datasets = read_datasets(data, labels or ())
    if backgrounds and not (backgrounds.is_dir() and image_files(backgrounds)):
        raise InputError(f"{backgrounds} is not a folder of images.")
    if worst:
        overlay.check_picture_path(worst)
        refuse_overwriting([worst], [sample.image for dataset in datasets for sample in dataset.samples])
        refuse_foreign(worst, is_our_picture, overwrite)
    surroundings = image_files(backgrounds) if backgrounds else []
    plan = Plan(split, half, shots, protocol, seed, borrowed, absent, drift, surroundings, corrections)
    report, outcome = report_on(Counter(model, backend, device, precision, raw=raw), datasets, plan)
    if worst:
        overlay.save_picture(overlay.contact_sheet([case.picture() for case in outcome.worst(WORST_CASES)]), worst)
    print(json.dumps(report) if as_json else printing.evaluation(report))


def benchmark(
    data: Annotated[Path | None, Argument(help="Labelled photos for parity. Default: the example photo.")] = None,
    split: Split = None,
    labels: LabelSources = None,
    images: Annotated[int | None, Option(min=1, help="Use only this many of them.")] = None,
    model: Model = None,
    reference: Annotated[
        Path | None, Option(help="The checkpoint that an ONNX file or engine came from. Default: the bundled one.")
    ] = None,
    size: Annotated[list[str] | None, Option(metavar="HxW", help="Default: 384x576, 768x1152 and 1152x1728.")] = None,
    seconds: Annotated[float, Option(min=0, help="The least time to spend on each latency.")] = 3,
    baseline: Annotated[bool, Option(help="Measure the paper network too.")] = True,
    device: Annotated[Literal["auto", "cpu", "cuda"], Option(help="auto: the CPU, and the GPU if any.")] = "auto",
    as_json: Json = False,
) -> None:
    """Check every backend against PyTorch, and time it. Fails if one breaks its tolerance."""
    from ssd_deploy.checkpoint import model_path
    from ssd_deploy.datasets import read_dataset
    from ssd_deploy.runtime.backends import model_kind
    from ssd_deploy.runtime.measure.benchmark import SIZES, benchmark

    path, sizes = model_path(model), [parse_size(text) for text in size or []] or list(SIZES)
    if any(side % SIDE_MULTIPLE or not 384 <= side <= PASS_SIZES[0][0] for sides in sizes for side in sides):
        raise InputError(f"each side of --size must be a multiple of {SIDE_MULTIPLE} from 384 to {PASS_SIZES[0][0]}.")
    origin = model_path(reference or (path if model_kind(path) == "checkpoint" else None))
    samples = read_dataset(data, labels or ()).split(split)[:images] if data else []
    report = benchmark(path, origin, samples, sizes, seconds, baseline, device)
    print(json.dumps(report) if as_json else printing.benchmark(report))
    if not report["passed"]:
        log.error("error: a row breaks its parity tolerance.")
        raise Exit(1)


def doctor(as_json: Json = False) -> None:
    """Say which backends work here, why the others do not, and how to install them."""
    from ssd_deploy.files import cache_dir
    from ssd_deploy.runtime.measure.doctor import environment, examine, warnings

    findings = examine()
    report = environment() | {"cache": str(cache_dir()), "backends": [asdict(finding) for finding in findings]}
    report["warnings"] = warnings()
    print(json.dumps(report) if as_json else printing.doctor(report))
    if not any(finding.works for finding in findings):
        raise Exit(1)


def check(
    model: Annotated[Path | None, Option(help="A checkpoint or an ONNX file. Default: the bundled model.")] = None,
    engine: Annotated[Path | None, Option(help="Check only this engine, which was built from that model.")] = None,
    device: Annotated[Literal["auto", "cpu", "cuda"], Option(help="auto: the GPU if there is one.")] = "auto",
    runs: Annotated[int, Option(min=3, help="Timed passes for each row.")] = 10,
    as_json: Json = False,
) -> None:
    """Check and time every backend, precision and engine profile, with no data. Fails if one is wrong."""
    from ssd_deploy.checkpoint import model_path
    from ssd_deploy.runtime.measure.doctor import environment
    from ssd_deploy.runtime.measure.self_check import check_backends

    report = environment() | check_backends(model_path(model), engine and model_path(engine), device, runs)
    print(json.dumps(report) if as_json else printing.check(report))
    if not report["passed"]:
        log.error("error: a backend failed its check.")
        raise Exit(1)
