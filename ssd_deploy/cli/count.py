"""The options of `ssd-deploy count`."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option
from typer.core import TyperCommand

from ssd_deploy.cli.options import BackendName, Device, Model, Precision, Raw
from ssd_deploy.errors import InputError
from ssd_deploy.files import EXAMPLE_BOXES, EXAMPLE_IMAGE


class GreedyBoxes(TyperCommand):
    """Lets `--boxes`, `--not` and `--region` take the words after them, for as long as those look like coordinates."""

    def parse_args(self, context: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        flag = None
        for word in args:
            if flag and words[-1] == flag:
                words[-1] = f"{flag}={word}"
            elif flag and _looks_like_boxes(word):
                words.append(f"{flag}={word}")
            else:
                flag = name if (name := word.partition("=")[0]) in ("--boxes", "--not", "--region") else None
                words.append(word)
        return super().parse_args(context, words)


def _looks_like_boxes(word: str) -> bool:
    if word.startswith("--"):
        return False
    if word.lower().endswith((".txt", ".csv", ".tsv", ".json")):
        return True
    numbers = re.fullmatch(
        r"([^=]+=)?(circle:)?[-+\d\s.,;|()\[\]]*|\s*[\[{].*[\]}]\s*|[-+\d][\w.]*(,[-+\w.]*){3}", word, re.DOTALL
    )
    return bool(numbers) and not os.path.exists(word)  # noqa: PTH110 (Path.exists raises on long text)


def count(
    images: Annotated[list[str] | None, Argument(metavar="IMAGE...", help="Files, folders, globs or videos.")] = None,
    boxes: Annotated[
        list[str] | None,
        Option(
            metavar="X1,Y1,X2,Y2 ...",
            help="Boxes around example objects on the first image, or a file of them. NAME= starts a class.",
        ),
    ] = None,
    not_boxes: Annotated[
        list[str] | None, Option("--not", metavar="X1,Y1,X2,Y2 ...", help="Boxes around things that must not count.")
    ] = None,
    exemplar_image: Annotated[
        Path | None, Option(help="The photo that the boxes are on, if it is not the first.")
    ] = None,
    exemplars: Annotated[Path | None, Option(help="An exemplar file, in place of boxes.")] = None,
    save_exemplars: Annotated[Path | None, Option(help="Write an exemplar file for later use.")] = None,
    scale: Annotated[
        float | None,
        Option(min=0.01, max=100, help="The objects' size over their size in the exemplars' photo. Default: search."),
    ] = None,
    region: Annotated[
        list[str] | None,
        Option(
            metavar="X,Y ...",
            help="Count only in this box, polygon or circle:X,Y,RADIUS. NAME= starts a region with its own count.",
        ),
    ] = None,
    regions: Annotated[
        Path | None, Option(help="A file that gives each image its regions: CSV, JSON or GeoJSON.")
    ] = None,
    corrections: Annotated[Path | None, Option(help="A file of corrections, from the page.")] = None,
    min_score: Annotated[
        float | None,
        Option(min=0, max=1, help="Count the objects that score this much. Default: as many as are likely to be real."),
    ] = None,
    every: Annotated[int, Option(min=1, help="Count every Nth frame of a video or page of a stack.")] = 1,
    channel: Annotated[
        int | None, Option(min=1, help="Count in this channel alone, from 1. Default: all, combined.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one line of JSON for each image.")] = False,
    csv: Annotated[Path | None, Option(help="Write the counts to this CSV file.")] = None,
    jsonl: Annotated[Path | None, Option(help="Write counts and objects to this file of JSON lines.")] = None,
    coco: Annotated[Path | None, Option(help="Write the objects to this COCO JSON file.")] = None,
    geojson: Annotated[
        Path | None, Option(help="Write the objects of GeoTIFFs to this file, as points on the map.")
    ] = None,
    overlay: Annotated[
        Path | None, Option(help="Draw the result: a picture for one image, a folder for several.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume/--overwrite", help="Go on with existing result files, or replace any file but an input.")
    ] = True,
    example: Annotated[bool, Option("--example", help="Count the bundled photo of 24 coins.")] = False,
    ray: Annotated[int | None, Option(min=1, metavar="WORKERS", help="Run on Ray Data with this many workers.")] = None,
    model: Model = None,
    backend: BackendName = "auto",
    device: Device = "auto",
    precision: Precision = "auto",
    raw: Raw = False,
) -> None:
    """Count objects like the ones in the boxes."""
    if example:
        images = [str(EXAMPLE_IMAGE), *(images or [])]
        boxes = boxes or (None if exemplars else [",".join(map(str, box)) for box in EXAMPLE_BOXES])
    if not images:
        raise InputError("name an image to count in, or try --example.")
    from ssd_deploy.cli.count_run import CountRun

    run = CountRun(
        images=images,
        boxes=boxes or [],
        not_boxes=not_boxes or [],
        min_score=min_score,
        exemplar_image=exemplar_image,
        exemplars=exemplars,
        save_exemplars=save_exemplars,
        scale=scale,
        region=region or [],
        regions=regions,
        corrections=corrections,
        every=every,
        channel=channel,
        as_json=as_json,
        tables={"csv": csv, "jsonl": jsonl, "coco": coco, "geojson": geojson},
        overlay=overlay,
        overwrite=not resume,
        ray_workers=ray,
        counter={"model": model, "backend": backend, "device": device, "precision": precision, "raw": raw},
    )
    if not run.succeeds():
        raise Exit(1)
