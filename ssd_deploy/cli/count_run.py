"""What `ssd-deploy count` does: check the request, count, and send each row where it belongs."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ssd_deploy.boxes import ORDER, Classes, Regions, fit_boxes, parse_boxes, parse_regions
from ssd_deploy.checkpoint import model_path
from ssd_deploy.cli.count_text import Worries, count_line
from ssd_deploy.errors import InputError, require
from ssd_deploy.exemplars import NOT, Exemplars, with_not_boxes
from ssd_deploy.files import log, sha256, short_hash
from ssd_deploy.images import image_size
from ssd_deploy.outputs import is_exemplar_file, is_our_picture, refuse_foreign, refuse_overwriting
from ssd_deploy.runtime.batch.job import Job, Key, Overlays, Row
from ssd_deploy.runtime.batch.on_ray import ray_rows
from ssd_deploy.runtime.batch.per_photo import RegionFile, read_corrections, read_regions, region_names
from ssd_deploy.runtime.batch.result_files import ResultFiles, open_result_files
from ssd_deploy.runtime.batch.sources import expand, first_image, is_single_image, is_video, location
from ssd_deploy.runtime.counting.counter import Counter
from ssd_deploy.runtime.maps.mosaic import is_mosaic, open_mosaic


@dataclass
class CountRun:
    images: list[str]
    boxes: list[str]
    not_boxes: list[str]
    min_score: float | None
    exemplar_image: Path | None
    exemplars: Path | None
    save_exemplars: Path | None
    scale: float | None
    region: list[str]
    regions: Path | None
    corrections: Path | None
    every: int
    channel: int | None
    as_json: bool
    tables: dict[str, Path | None]  # csv, jsonl, coco and geojson
    overlay: Path | None
    overwrite: bool
    ray_workers: int | None
    counter: dict[str, Any]  # the arguments of `Counter`

    def succeeds(self) -> bool:
        paths, self._worries = expand(self.images), Worries()
        job = self._job(paths)
        self._check_outputs(job, paths)
        counter = None if self.ray_workers else Counter(**self.counter)
        if counter:
            log.info("Counting with %s", counter.backend)
        with ExitStack() as stack:
            results, done = None, set[Key]()
            if job.exemplars and any(self.tables.values()):
                identity, classes = self._identity(job.exemplars), list(job.exemplars.patches)
                files = open_result_files(
                    identity, classes, self.overwrite, **self.tables, regions=region_names(job.regions)
                )
                results = stack.enter_context(files)
                done = self._resume(results, job, paths)
            if self.save_exemplars and job.exemplars:
                job.exemplars.save(self.save_exemplars)
            rows = (
                job.rows(counter, paths, done)
                if counter
                else ray_rows(job, self.counter, paths, done, self.ray_workers or 1)
            )
            failures = self._report(rows, results, paths, len(done))
        if not is_single_image(paths) and (summary := self._worries.summary()):
            log.info("%s", summary)
        if failures and len(paths) > 1:
            log.error("%d of %d files failed.", failures, len(paths))
        return not failures

    def _job(self, paths: list[Path]) -> Job:
        exemplars, drawn_on, classes, not_boxes = None, None, None, None
        if self.exemplars:
            if self.boxes or self.not_boxes or self.exemplar_image:
                raise InputError("--exemplars takes the place of --boxes, --not and --exemplar-image.")
            exemplars = Exemplars.load(self.exemplars)
        elif not self.boxes:
            raise InputError(f"give --boxes around one or a few of the objects, each as {ORDER}, or --exemplars FILE.")
        else:
            classes, reference = parse_boxes(self.boxes), self.exemplar_image or paths[0]
            not_boxes = with_not_boxes({}, self.not_boxes or None).get(NOT)
            drawn_on = next((path for path in paths if location(path) == location(reference)), None)
            alone = drawn_on and is_single_image(paths)
            if alone and self.scale:
                raise InputError("--scale applies to photos other than the one that the boxes are on.")
            if alone and not self.save_exemplars and not any(self.tables.values()) and not is_mosaic(reference):
                # A bad box is refused before the model loads.
                fit_boxes(with_not_boxes(classes, not_boxes), *image_size(reference))
            else:
                exemplars = self._cut_exemplars(reference, with_not_boxes(classes, not_boxes))
        if on_a_map := bool(self.tables["geojson"]):
            require("rasterio", "maps")
        overlays = Overlays.plan(self.overlay, paths, self.overwrite) if self.overlay else None
        return Job(
            exemplars,
            drawn_on,
            classes,
            self.scale,
            self._regions(paths),
            self.every,
            self.channel,
            overlays,
            not_boxes,
            self.min_score,
            read_corrections(self.corrections, paths) if self.corrections else None,
            on_a_map,
        )

    def _cut_exemplars(self, reference: Path, classes: Classes) -> Exemplars:
        if not is_mosaic(reference):
            return Exemplars.cut_from(first_image(reference, self.channel), classes)
        with open_mosaic(reference, self.channel) as mosaic:
            return Exemplars.cut_from(mosaic, classes)

    def _regions(self, paths: list[Path]) -> Regions | RegionFile | None:
        if self.region and self.regions:
            raise InputError("give either --region or a file of --regions.")
        if self.regions:
            return read_regions(self.regions, paths)
        return parse_regions(self.region) if self.region else None

    def _check_outputs(self, job: Job, paths: list[Path]) -> None:
        named = [path for path in (*self.tables.values(), self.save_exemplars) if path]
        outputs = named + ([job.overlays.path_for(path, None) for path in paths] if job.overlays else [])
        if len(set(map(os.path.realpath, outputs))) < len(outputs):
            raise InputError("two outputs have the same path.")
        if folder := next(filter(os.path.isdir, named), None):
            raise InputError(f"{folder} is a folder, where a file is to be written.")
        box_files = [
            Path(part) for word in (*self.boxes, *self.not_boxes) for part in (word, word.partition("=")[2]) if part
        ]
        others = self.exemplar_image, self.exemplars, self.regions, self.corrections, model_path(self.counter["model"])
        refuse_overwriting(outputs, [path for path in (*paths, *box_files, *others) if path])
        if self.save_exemplars:
            refuse_foreign(self.save_exemplars, is_exemplar_file, self.overwrite)
        if job.overlays and not job.overlays.root:
            refuse_foreign(job.overlays.path, is_our_picture, self.overwrite)

    def _identity(self, exemplars: Exemplars) -> str:
        """Of all that decides a row."""
        settings = self.scale, self.region, self.every, self.channel, self.min_score, bool(self.tables["geojson"])
        files = [path and sha256(path) for path in (self.regions, self.corrections)]
        model = sha256(model_path(self.counter["model"])), self.counter["raw"], self.counter["precision"]
        return short_hash(exemplars.fingerprint, *model, *settings, files)

    def _resume(self, results: ResultFiles, job: Job, paths: list[Path]) -> set[Key]:
        done = set[Key]()
        for row in results.kept_rows(paths):
            if not job.overlays or job.overlays.is_drawn(Path(row["image"]), row.get("frame")):
                done.add((row["image"], row.get("frame")))
                self._print(row)
        if done:
            log.info("Kept %d rows of an earlier run. Add --overwrite to count them again.", len(done))
        return done

    def _report(self, rows: Iterator[Row], results: ResultFiles | None, paths: list[Path], done: int) -> int:
        """Returns the number of files with a failure."""
        total, failed = None if any(map(is_video, paths)) else len(paths), set()
        for row in tqdm(
            rows, total=total, initial=done, unit="image", leave=False, disable=is_single_image(paths) or None
        ):
            if error := row.pop("error", None):
                failed.add(row["image"])
                tqdm.write(f"error: {error}", sys.stderr)
            if "count" in row:
                if results:
                    results.add(row)
                self._print(row)
        return len(failed)

    def _print(self, row: Row) -> None:
        self._worries.add(row)
        tqdm.write(json.dumps(row) if self.as_json else count_line(row))
        for reason in () if self.as_json else row["check"]:
            tqdm.write(f"  check: {reason['message']}", sys.stderr)
