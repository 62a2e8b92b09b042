"""Keeping the object stage in step with a network: `fit-objects`, and the end of `train`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.datasets import Sample
from ssd_deploy.errors import InputError, SSDError
from ssd_deploy.files import log
from ssd_deploy.model.fused import FusedHead
from ssd_deploy.model.network import SSD
from ssd_deploy.runtime.backends import open_backend
from ssd_deploy.runtime.backends.pytorch import TorchBackend
from ssd_deploy.runtime.counting.counter import Counter
from ssd_deploy.runtime.measure.evaluation import evaluate
from ssd_deploy.training.batches import Batches
from ssd_deploy.training.recipe import FINE_TUNE
from ssd_deploy.training.scenes.materials import Materials
from ssd_deploy.training.scorer_data import gather_lessons
from ssd_deploy.training.scorer_fit import fit_scorer

RECIPE = replace(FINE_TUNE, batch_size=8, crops=(320, 384), shots=(3, 2, 3, 1, 3))


def fit_objects(
    model: Path, sets: list[list[Sample]], materials: Materials, real_share: float, images: int
) -> Checkpoint:
    """The checkpoint with a scorer fitted anew, in the precision that it counts in here."""
    checkpoint = Checkpoint.load(model)
    if not checkpoint.config.locator:
        raise InputError(
            f"{model} has no locator for the object stage to read. A compact model gets one from `train --init`."
        )
    batches = Batches(sets, materials, checkpoint.config, replace(RECIPE, real_share=real_share))
    return replace(checkpoint, scorer=fit_scorer(gather_lessons(open_backend(model), batches, images)))


def refit_objects(
    model: Path, batches: Batches, validation: Sequence[Sample], images: int, device: torch.device
) -> None:
    """Adjust a trained checkpoint's scorer in place, unless it then validates worse."""
    checkpoint = Checkpoint.load(model)
    if not images or "fit_images" in checkpoint.notes:
        return
    backend = TorchBackend(SSD(FusedHead.from_checkpoint(checkpoint)), str(device))
    log.info("Fitting the object stage on %d images", images)
    try:
        backend.scorer = fit_scorer(gather_lessons(backend, batches, images), checkpoint.scorer)
    except SSDError as error:
        log.warning("The object stage stays as it was: %s", error)
        return
    notes = checkpoint.notes | {"fit_images": images}
    if validation:
        notes["val_mae"] = evaluate(Counter(backend=backend), validation).scores()["mae"]
        if notes["val_mae"] > checkpoint.notes.get("val_mae", notes["val_mae"]):
            log.info("The object stage stays as it was, since it validates better so.")
            return
    replace(checkpoint, scorer=backend.scorer, notes=notes).save(model)
