"""`train`: read and check everything, set up the processes, then hand over to the loop."""

import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as distributed

from ssd_deploy.checkpoint import Checkpoint, Weights, model_path
from ssd_deploy.config import PRESETS, Config
from ssd_deploy.datasets import Sample, read_datasets
from ssd_deploy.datasets.folder import folded
from ssd_deploy.errors import InputError, require
from ssd_deploy.files import DEFAULT_MODEL, log
from ssd_deploy.images import load_image
from ssd_deploy.limits import SIDE_MULTIPLE
from ssd_deploy.model.fused import FusedHead
from ssd_deploy.resnet import ADAPTATION
from ssd_deploy.runtime.backends.onnx_runtime import usable_cores
from ssd_deploy.runtime.backends.pytorch import require_cuda
from ssd_deploy.training.batches import Batches
from ssd_deploy.training.fit_objects import refit_objects
from ssd_deploy.training.learner import Learner
from ssd_deploy.training.loop import Loop
from ssd_deploy.training.recipe import Recipe, default_recipe
from ssd_deploy.training.run_folder import Progress, RunFolder
from ssd_deploy.training.scenes.materials import Materials

COMPILE_FROM_STEPS, COMPILE_FROM_MINUTES = 2000, 15  # compiling takes minutes
ADAPTATION_RANK = 32
FIT_EVERY, MOST_FIT_IMAGES = 8, 2000  # the object stage is fitted on one image for every eight of the run


@dataclass
class Run:
    data: Sequence[Path]
    out: Path
    preset: str | None = None
    init: str | None = None
    resume: bool = False
    recipe: dict[str, Any] = field(default_factory=dict)  # fields of `Recipe` that differ from the preset's
    ablations: dict[str, Any] = field(default_factory=dict)  # fields of `Config`
    val: Sequence[Path] = ()
    labels: Sequence[str] = ()  # which label files to read, where a folder has several
    exclude: Sequence[str] = ()
    cutouts: Sequence[Path] = ()
    backgrounds: Sequence[Path] = ()
    device: str = "auto"
    workers: int | None = None
    save_every: int | None = None
    fit_images: int | None = None  # for the object stage; 0 leaves it as it starts


def train(run: Run) -> Path:
    """Returns the path of the best checkpoint."""
    require("matplotlib", "train")
    folder = RunFolder(run.out)
    saved = folder.load_state() if run.resume and folder.state.exists() else None
    if folder.in_use and not run.resume:
        raise InputError(f"{run.out} already holds a model. Add --resume to go on with its run, or name another --out.")
    if folder.in_use and not saved:
        raise InputError(f"{run.out} holds a model but no {folder.state.name}. Use it as --init, with another --out.")
    start = Checkpoint.load(model_path(run.init)) if run.init and not saved else None
    config = _config(run, saved.config if saved else _upgraded(start.config) if start else None)
    recipe = _recipe(run, saved.recipe if saved else default_recipe(config.preset, fine_tuning=bool(start)))
    if recipe.backbone_rate and not config.adaptation_rank:
        config = replace(config, adaptation_rank=ADAPTATION_RANK)
    if saved and config != saved.config:
        raise InputError("--resume cannot change the network of a run.")
    sets, empty, validation = _read(run)
    if not sets and (recipe.epochs or start) and recipe.real_share == 1:
        raise InputError("name a folder of labelled photos, or train on composed scenes alone with --real-share 0.")
    materials = Materials.load(run.cutouts, run.backgrounds, sets if recipe.real_share < 1 else ())

    with _processes(run.device) as (device, rank, processes):
        if recipe.batch_size % processes:
            raise InputError(f"--batch-size {recipe.batch_size} cannot be shared among {processes} processes.")
        torch.manual_seed(recipe.seed)
        on_gpu = device.type == "cuda"
        head = _started_from(start, config) if start else FusedHead(config)
        compiled = _worth_compiling(recipe, device)
        torch.backends.cudnn.benchmark = compiled
        learner = Learner(head, recipe, device, compiled)
        if saved:
            learner.restore(saved.tensors)
        local_processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        workers = run.workers if run.workers is not None else (usable_cores() // local_processes - 1) * on_gpu
        if rank == 0:
            log.info(
                "Training %s on %s (%s) from step %d: %d samples, %d for validation",
                *(config.preset, device, "bfloat16" if learner.mixed_precision else "float32"),
                *(saved.progress.step if saved else 0, sum(map(len, sets)), len(validation)),
            )
        batches = Batches(sets, materials, config, recipe, rank, processes, empty)
        notes: dict[str, object] = {
            "data": [path.resolve().name for path in run.data],
            "init": run.init and Path(run.init).name,
        }
        progress = saved.progress if saved else Progress()
        scorer = _first_scorer(config, Checkpoint.load(folder.last) if saved and folder.last.exists() else start)
        Loop(learner, batches, validation, folder, progress, notes, scorer, max(0, workers), run.save_every).run()
    if rank == 0 and config.locator and run.fit_images != 0:
        seen = progress.step * recipe.batch_size
        batches = Batches(sets, materials, config, recipe, empty_photos=empty)
        refit_objects(
            folder.model, batches, validation, run.fit_images or min(MOST_FIT_IMAGES, seen // FIT_EVERY), device
        )
    return folder.model


def _upgraded(config: Config) -> Config:
    return replace(config, locator=config.preset == "compact")


def _started_from(start: Checkpoint, config: Config) -> FusedHead:
    """A part that `start` lacks, as format 1 lacks the locator, comes from the bundled model if that has it."""
    fresh = FusedHead(config).to_checkpoint().weights
    bundled = Checkpoint.load(DEFAULT_MODEL).weights if config != start.config else {}
    added = {name: bundled.get(name, value) for name, value in fresh.items() if name.startswith("locator")}
    added |= {name: value for name, value in fresh.items() if name.startswith(ADAPTATION)}
    kept = {
        name: value for name, value in start.weights.items() if config.enhancement or not name.startswith("enhance")
    }
    return FusedHead.from_checkpoint(Checkpoint(config, added | kept))


def _first_scorer(config: Config, start: Checkpoint | None) -> Weights:
    """The object stage's, until it is fitted to the new weights."""
    if not config.locator:
        return {}
    return (start and start.scorer) or Checkpoint.load(DEFAULT_MODEL, weights=False).scorer


def _worth_compiling(recipe: Recipe, device: torch.device) -> bool:
    is_long = (recipe.steps or math.inf) >= COMPILE_FROM_STEPS and (recipe.minutes or math.inf) >= COMPILE_FROM_MINUTES
    # Batches of photos alone come in dozens of sizes, and each would be compiled anew.
    has_few_sizes = recipe.real_share < 1
    # On a CPU, compiled steps are no faster than eager ones.
    return is_long and has_few_sizes and device.type == "cuda"


def _config(run: Run, inherited: Config | None) -> Config:
    if inherited and run.preset not in (None, inherited.preset):
        raise InputError(f"the weights to start from are of the {inherited.preset} preset, not of {run.preset}.")
    return replace(inherited or PRESETS[run.preset or "compact"], **run.ablations)


def _recipe(run: Run, base: Recipe) -> Recipe:
    recipe = replace(base, **run.recipe)
    if "minutes" in run.recipe and "steps" not in run.recipe and not base.minutes:
        recipe = replace(recipe, steps=None)
    if any(side % SIDE_MULTIPLE or side < 64 for side in recipe.crops):
        raise InputError(f"--crop must be a multiple of {SIDE_MULTIPLE}, and at least 64.")
    if recipe.real_share < 1 and recipe.epochs:
        recipe = replace(recipe, epochs=None, steps=recipe.steps or (None if recipe.minutes else 20_000))
    return recipe


def _read(run: Run) -> tuple[list[list[Sample]], list[Path], list[Sample]]:
    """Each data set's training samples, the photos that hold nothing, and all validation samples.

    Every fault is named here, before any step.
    """
    excluded = {folded(name) for name in run.exclude}
    sets, validation, labels = [], [], set()
    datasets = read_datasets([*run.data, *run.val], run.labels)
    for dataset in datasets[: len(run.data)]:
        labels |= {folded(sample.label) for sample in dataset.samples}
        if samples := [sample for sample in dataset.split("train") if folded(sample.label) not in excluded]:
            sets.append(samples)
        if "val" in dataset.splits and not run.val:
            validation += dataset.split("val")
    if unknown := excluded - labels:
        raise InputError(
            f"--exclude names {', '.join(sorted(unknown))}, but the classes are {', '.join(sorted(labels))}."
        )
    if run.data and not sets:
        raise InputError("--exclude leaves nothing to train on.")
    validation += [sample for dataset in datasets[len(run.data) :] for sample in dataset.split("val")]
    empty = [photo.path for dataset in datasets[: len(run.data)] for photo in dataset.empty_photos_in("train")]
    # A truncated file has a sound header, and would otherwise stop the run hours in.
    with ThreadPoolExecutor(usable_cores()) as pool:
        list(
            pool.map(
                lambda path: load_image(path).shape,
                {s.image for some in (*sets, validation) for s in some} | set(empty),
            )
        )
    return sets, empty, [sample for sample in validation if folded(sample.label) not in excluded]


@contextmanager
def _processes(device_name: str) -> Iterator[tuple[torch.device, int, int]]:
    """The device, this process's rank and the number of processes, from torchrun's environment if there is one."""
    if device_name == "cuda":
        require_cuda()
    device = torch.device("cpu")
    if device_name != "cpu" and torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield device, 0, 1
        return
    # The others wait while the first process validates.
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=2))
    try:
        yield device, distributed.get_rank(), distributed.get_world_size()
    finally:
        distributed.destroy_process_group()
