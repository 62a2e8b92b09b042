"""One counting job over many files. The local run and the Ray run both make their rows here."""

import os
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ssd_deploy.boxes import Classes
from ssd_deploy.errors import InputError
from ssd_deploy.exemplars import Exemplars
from ssd_deploy.images import load_image
from ssd_deploy.runtime.batch.prefetch import map_ahead
from ssd_deploy.runtime.batch.sources import OVERLAY_ENDING, absolute, frames, is_single_image, is_video
from ssd_deploy.runtime.counting import overlay
from ssd_deploy.runtime.counting.counter import Counter

Row = dict[str, Any]  # a result, or `image` and `error`
Key = tuple[str, int | None]  # a file, and a frame of it


@dataclass(frozen=True)
class Overlays:
    path: Path
    root: Path | None  # given: `path` is a folder that mirrors the inputs below this one

    @classmethod
    def plan(cls, path: Path, inputs: Sequence[Path]) -> "Overlays":
        many = not is_single_image(inputs)
        if path.suffix and not path.is_dir() and (not many or path.suffix.lower() in overlay.SUFFIXES):
            if many:
                raise InputError(f"with several images, --overlay names a folder, not the file {path}.")
            overlay.check_picture_path(path)
            return cls(path, None)
        return cls(path, Path(os.path.commonpath([absolute(file).parent for file in inputs])))

    def path_for(self, image: Path, frame: int | None) -> Path:
        if self.root is None:
            return self.path
        number = "" if frame is None else f".{frame:06d}"
        return self.path / f"{absolute(image).relative_to(self.root)}{number}{OVERLAY_ENDING}"


@dataclass(frozen=True)
class Job:
    exemplars: Exemplars | None
    drawn_on: Path | None = None  # the input that `boxes` lie on; it is counted with them directly
    boxes: Classes | None = None
    scale: float | None = None
    region: np.ndarray | None = None
    every: int = 1
    overlays: Overlays | None = None

    def rows(self, counter: Counter, paths: Sequence[Path], done: Container[Key] = ()) -> Iterator[Row]:
        """In order. Decoding and drawing run on threads, beside the inference."""
        if is_single_image(paths):
            return (self._row(counter, *item) for item in self._items(paths, done))
        return map_ahead(
            lambda item: self._row(counter, *item), self._items(paths, done), counter.backend.useful_threads
        )

    def _items(self, paths: Iterable[Path], done: Container[Key]) -> Iterator[tuple[Path, int | None, Any]]:
        for path in paths:
            try:
                for frame, source in frames(path, self.every) if is_video(path) else [(None, path)]:
                    if (str(path), frame) not in done:
                        yield path, frame, source
            except InputError as error:
                yield path, None, error

    def _row(self, counter: Counter, path: Path, frame: int | None, source: Path | np.ndarray | InputError) -> Row:
        row: Row = {"image": str(path)} | ({} if frame is None else {"frame": frame})
        if isinstance(source, InputError):
            return row | {"error": str(source)}
        try:
            pixels = load_image(source)
            if path == self.drawn_on and not frame:
                result = counter.count(pixels, self.boxes, region=self.region)
            else:
                result = counter.count(pixels, exemplars=self.exemplars, scale=self.scale, region=self.region)
        except InputError as error:
            return row | {"error": str(error) if str(path) in str(error) else f"{path}: {error}"}
        if self.overlays:
            overlay.save_picture(overlay.draw_overlay(pixels, result), self.overlays.path_for(path, frame))
        return row | result.to_dict()
