"""What `ssd-deploy count` does: check the request, count, and send each row where it belongs."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ssd_deploy.boxes import ORDER, UNNAMED, fit_boxes, parse_boxes, parse_region
from ssd_deploy.checkpoint import model_path
from ssd_deploy.errors import InputError
from ssd_deploy.exemplars import Exemplars
from ssd_deploy.files import log, refuse_overwriting, sha256, short_hash
from ssd_deploy.images import image_size
from ssd_deploy.runtime.batch.job import Job, Key, Overlays, Row
from ssd_deploy.runtime.batch.journal import Journal
from ssd_deploy.runtime.batch.on_ray import ray_rows
from ssd_deploy.runtime.batch.sources import absolute, expand, first_image, is_single_image, is_video
from ssd_deploy.runtime.counting.counter import Counter


@dataclass
class CountRun:
    images: list[str]
    boxes: list[str]
    exemplar_image: Path | None
    exemplars: Path | None
    save_exemplars: Path | None
    scale: float | None
    region: str | None
    every: int
    as_json: bool
    tables: dict[str, Path | None]  # csv, jsonl and coco
    overlay: Path | None
    overwrite: bool
    ray_workers: int | None
    counter: dict[str, Any]  # the arguments of `Counter`

    def succeeds(self) -> bool:
        paths = expand(self.images)
        job = self._job(paths)
        self._check_outputs(job, paths)
        counter = None if self.ray_workers else Counter(**self.counter)
        if counter:
            log.info("Counting with %s", counter.backend)
        if self.save_exemplars and job.exemplars:
            job.exemplars.save(self.save_exemplars)
        with ExitStack() as stack:
            journal, done = None, set[Key]()
            if job.exemplars and any(self.tables.values()):
                journal = stack.enter_context(
                    Journal(self._identity(job.exemplars), list(job.exemplars.patches), **self.tables)
                )
                done = self._resume(journal, job, paths)
            rows = (
                job.rows(counter, paths, done)
                if counter
                else ray_rows(job, self.counter, paths, done, self.ray_workers or 1)
            )
            failures = self._report(rows, journal, paths, len(done))
            if journal:
                journal.finish()
        if failures and len(paths) > 1:
            log.error("%d of %d files failed.", failures, len(paths))
        return not failures

    def _job(self, paths: list[Path]) -> Job:
        exemplars, drawn_on, classes = None, None, None
        if self.exemplars:
            if self.boxes or self.exemplar_image:
                raise InputError("--exemplars takes the place of --boxes and --exemplar-image. Give one or the other.")
            exemplars = Exemplars.load(self.exemplars)
        elif not self.boxes:
            raise InputError(f"give --boxes around one or a few of the objects, each as {ORDER}, or --exemplars FILE.")
        else:
            classes, reference = parse_boxes(self.boxes), self.exemplar_image or paths[0]
            drawn_on = next((path for path in paths if absolute(path) == absolute(reference)), None)
            alone = drawn_on and is_single_image(paths)
            if alone and self.scale:
                raise InputError("--scale applies to photos other than the one that the boxes are on.")
            if alone and not self.save_exemplars and not any(self.tables.values()):
                fit_boxes(classes, *image_size(reference))  # a bad box is refused before the model loads
            else:
                exemplars = Exemplars.from_image(first_image(reference), classes)
        region = None if self.region is None else parse_region(self.region)
        overlays = Overlays.plan(self.overlay, paths) if self.overlay else None
        return Job(exemplars, drawn_on, classes, self.scale, region, self.every, overlays)

    def _check_outputs(self, job: Job, paths: list[Path]) -> None:
        outputs = [path for path in (*self.tables.values(), self.save_exemplars) if path]
        outputs += [job.overlays.path_for(path, None) for path in paths] if job.overlays else []
        if len(set(map(absolute, outputs))) < len(outputs):
            raise InputError("two outputs have the same path.")
        if folder := next((path for path in outputs if path.is_dir()), None):
            raise InputError(f"{folder} is a folder, where a file is to be written.")
        box_files = [Path(part) for word in self.boxes for part in (word, word.partition("=")[2]) if part]
        others = self.exemplar_image, self.exemplars, model_path(self.counter["model"])
        refuse_overwriting(outputs, [path for path in (*paths, *box_files, *others) if path])

    def _identity(self, exemplars: Exemplars) -> str:
        """Of all that decides a row."""
        settings = self.scale, self.region, self.every, self.counter["raw"], self.counter["precision"]
        return short_hash(exemplars.fingerprint, sha256(model_path(self.counter["model"])), *settings)

    def _resume(self, journal: Journal, job: Job, paths: list[Path]) -> set[Key]:
        """The same file may be spelled another way this time."""
        named, done = {absolute(path): path for path in paths}, set[Key]()

        def is_complete(row: Row) -> bool:
            path = named.get(absolute(Path(row["image"])))
            return not (path and job.overlays) or job.overlays.path_for(path, row.get("frame")).exists()

        for row in journal.start(self.overwrite, is_complete):
            if path := named.get(absolute(Path(row["image"]))):
                done.add((str(path), row.get("frame")))
                print(self._line(row))
        if done:
            log.info("Kept %d rows of an earlier run. Add --overwrite to count them again.", len(done))
        return done

    def _report(self, rows: Iterator[Row], journal: Journal | None, paths: list[Path], done: int) -> int:
        """Returns the number of failures."""
        total, failures = None if any(map(is_video, paths)) else len(paths), 0
        for row in tqdm(
            rows, total=total, initial=done, unit="image", leave=False, disable=is_single_image(paths) or None
        ):
            if "error" in row:
                failures += 1
                tqdm.write(f"error: {row['error']}", sys.stderr)
                continue
            if journal:
                journal.add(row)
            tqdm.write(self._line(row))
        return failures

    def _line(self, row: Row) -> str:
        if self.as_json:
            return json.dumps(row)
        frame = f" frame {row['frame']}" if "frame" in row else ""
        classes = ", ".join(f"{name} {part['count']:.1f}" for name, part in row["classes"].items())
        return f"{row['image']}{frame}: {row['count']:.1f}" + (
            "" if list(row["classes"]) == [UNNAMED] else f" ({classes})"
        )
