"""`ssd-deploy train` and `fit-objects`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from ssd_deploy.cli.options import Device, LabelSources, Overwrite
from ssd_deploy.errors import require
from ssd_deploy.outputs import is_checkpoint, refuse_foreign, refuse_overwriting

Cutouts = Annotated[list[Path] | None, Option(help="A folder of cut-outs with alpha, for composed scenes.")]
Backgrounds = Annotated[list[Path] | None, Option(help="A folder of photos, for composed scenes.")]


def train(
    out: Annotated[Path, Option(help="The folder for checkpoints and logs.")],
    data: Annotated[
        list[Path] | None, Argument(help="Folders of labelled photos. None: composed scenes alone.")
    ] = None,
    preset: Annotated[Literal["compact", "paper"] | None, Option(help="Network and recipe. Default: compact.")] = None,
    init: Annotated[str | None, Option(metavar="default|PATH", help="Fine-tune from these weights.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    steps: Annotated[int | None, Option(min=1, help="Stop after this many steps.")] = None,
    minutes: Annotated[float | None, Option(min=0.01, help="Stop after this much time.")] = None,
    batch_size: Annotated[int | None, Option(min=1, help="Images in a step, over all processes.")] = None,
    lr: Annotated[float | None, Option(min=0, help="The peak learning rate.")] = None,
    backbone_rate: Annotated[
        float | None, Option(min=0, help="Adapt the backbone too, at this share of the rate. Default: 0.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, help="Default: 0.")] = None,
    val: Annotated[list[Path] | None, Option(help="Validate on this folder, not on the data's val split.")] = None,
    labels: LabelSources = None,
    exclude: Annotated[list[str] | None, Option(metavar="CLASS", help="Leave this class out.")] = None,
    cutouts: Cutouts = None,
    backgrounds: Backgrounds = None,
    real_share: Annotated[float | None, Option(min=0, max=1, help="The share of crops from labelled photos.")] = None,
    crop: Annotated[list[int] | None, Option(help="The side of a crop. Repeat it to mix sizes.")] = None,
    takes: Annotated[
        int | None, Option(min=1, help="Show each composed scene this often, for a GPU that waits for the cores.")
    ] = None,
    average: Annotated[
        float | None, Option(min=0, max=0.99999, help="Keep a running mean of the weights, with this decay.")
    ] = None,
    loss: Annotated[Literal["combined", "generalized", "mse"] | None, Option(help="Default: the preset's.")] = None,
    no_enhancement: Annotated[bool, Option("--no-enhancement", help="Ablation: no Feature Cross Enhancement.")] = False,
    no_dynamic_scale: Annotated[bool, Option("--no-dynamic-scale", help="Ablation: never scale by the boxes.")] = False,
    device: Device = "auto",
    workers: Annotated[
        int | None, Option(min=0, help="Loader processes. Default: none on a CPU, all cores on a GPU.")
    ] = None,
    save_every: Annotated[int | None, Option(min=1, metavar="STEPS", help="Default: once a minute.")] = None,
    fit_images: Annotated[
        int | None, Option(min=0, help="Images to fit the object stage on at the end. Default: an eighth of the run's.")
    ] = None,
) -> None:
    """Train a model, or fine-tune the default one on your own photos."""
    require("torch", "train")
    from ssd_deploy.training.train import Run, train

    recipe = {
        "steps": steps,
        "minutes": minutes,
        "batch_size": batch_size,
        "learning_rate": lr,
        "backbone_rate": backbone_rate,
        "seed": seed,
        "real_share": real_share,
        "crops": tuple(crop) if crop else None,
        "takes": takes,
        "average": average,
        "loss": loss,
    }
    switched_off = {"enhancement": no_enhancement, "dynamic_scale": no_dynamic_scale}
    run = Run(
        data=data or [],
        out=out,
        preset=preset,
        init=init,
        resume=resume,
        recipe={name: value for name, value in recipe.items() if value is not None},
        ablations={name: False for name, off in switched_off.items() if off},
        val=val or [],
        labels=labels or [],
        exclude=exclude or [],
        cutouts=cutouts or [],
        backgrounds=backgrounds or [],
        device=device,
        workers=workers,
        save_every=save_every,
        fit_images=fit_images,
    )
    print(train(run))


def fit_objects(
    checkpoint: Annotated[Path, Argument(help="A checkpoint.")],
    out: Annotated[Path, Option(help="The checkpoint with its new object stage.")],
    data: Annotated[
        list[Path] | None, Argument(help="Folders of labelled photos; their train splits are used.")
    ] = None,
    images: Annotated[int, Option(min=8, help="How many crops and scenes to fit on.")] = 2000,
    real_share: Annotated[float, Option(min=0, max=1, help="The share of them from labelled photos.")] = 0.5,
    cutouts: Cutouts = None,
    backgrounds: Backgrounds = None,
    labels: LabelSources = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a checkpoint's object stage anew: the scorer that turns its maps into whole objects."""
    require("torch", "train")
    from ssd_deploy.checkpoint import model_path
    from ssd_deploy.datasets import read_datasets
    from ssd_deploy.training.fit_objects import fit_objects
    from ssd_deploy.training.scenes.materials import Materials

    refuse_overwriting([out], [source := model_path(checkpoint)])
    refuse_foreign(out, is_checkpoint, overwrite)
    sets = [dataset.split("train") for dataset in read_datasets(data or [], labels or ())]
    materials = Materials.load(cutouts or [], backgrounds or [], sets if real_share < 1 else ())
    fit_objects(source, sets, materials, real_share, images).save(out)
    print(out)
