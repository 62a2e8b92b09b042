"""One counting job over many files. The local run and the Ray run both make their rows here."""

import os
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ssd_deploy.boxes import Classes, Regions
from ssd_deploy.errors import InputError
from ssd_deploy.exemplars import Exemplars
from ssd_deploy.files import fitted_name
from ssd_deploy.outputs import has_content, is_our_picture, refuse_foreign
from ssd_deploy.runtime.batch.per_photo import PerPhoto, RegionFile
from ssd_deploy.runtime.batch.prefetch import map_ahead
from ssd_deploy.runtime.batch.sources import OVERLAY_ENDING, Picture, absolute, is_single_image, pictures
from ssd_deploy.runtime.counting import overlay
from ssd_deploy.runtime.counting.counter import Counter
from ssd_deploy.runtime.counting.decisions import Review
from ssd_deploy.runtime.counting.regions import check_regions
from ssd_deploy.runtime.counting.result import Result
from ssd_deploy.runtime.maps.georeference import Georeference
from ssd_deploy.runtime.maps.mosaic import is_mosaic, open_mosaic
from ssd_deploy.runtime.maps.mosaic_count import MosaicCount

Row = dict[str, Any]  # a result, or `image` and `error`, or both if only the overlay failed
Key = tuple[str, int | None]  # a file, and a frame of it


@dataclass(frozen=True)
class Overlays:
    path: Path
    root: Path | None  # given: `path` is a folder that mirrors the inputs below this one
    overwrite: bool

    @classmethod
    def plan(cls, path: Path, inputs: Sequence[Path], overwrite: bool) -> "Overlays":
        many = not is_single_image(inputs)
        if path.suffix and not path.is_dir() and (not many or path.suffix.lower() in overlay.SUFFIXES):
            if many:
                raise InputError(f"with several images, --overlay names a folder, not the file {path}.")
            overlay.check_picture_path(path)
            return cls(path, None, overwrite)
        if path.is_file():
            raise InputError(f"{path} is a file, where a folder of overlays is to be written.")
        return cls(path, Path(os.path.commonpath([absolute(file).parent for file in inputs])), overwrite)

    def path_for(self, image: Path, frame: int | None) -> Path:
        if self.root is None:
            return self.path
        number = "" if frame is None else f".{frame:06d}"
        mirrored = self.path / absolute(image).relative_to(self.root)
        return mirrored.with_name(fitted_name(mirrored.name, number + OVERLAY_ENDING))

    def is_drawn(self, image: Path, frame: int | None) -> bool:
        return has_content(self.path_for(image, frame))

    def save(self, pixels: np.ndarray, result: Result, image: Path, frame: int | None) -> None:
        path = self.path_for(image, frame)
        refuse_foreign(path, is_our_picture, self.overwrite)
        overlay.save_picture(overlay.draw_overlay(pixels, result), path)


@dataclass(frozen=True)
class Job:
    exemplars: Exemplars | None
    drawn_on: Path | None = None  # the input that `boxes` lie on; it is counted with them directly
    boxes: Classes | None = None
    scale: float | None = None
    regions: Regions | RegionFile | None = None
    every: int = 1
    channel: int | None = None
    overlays: Overlays | None = None
    not_boxes: np.ndarray | None = None  # they lie where `boxes` do
    min_score: float | None = None
    reviews: PerPhoto[Review] | None = None
    on_a_map: bool = False  # rows then say where their photo lies

    def rows(self, counter: Counter, paths: Sequence[Path], done: Container[Key] = ()) -> Iterator[Row]:
        """In order. Decoding and drawing run on threads, beside the inference."""
        if is_single_image(paths):
            return (self._row(counter, *item) for item in self._items(paths, done))
        return map_ahead(
            lambda item: self._row(counter, *item), self._items(paths, done), counter.backend.useful_threads
        )

    def _items(self, paths: Iterable[Path], done: Container[Key]) -> Iterator[tuple[Path, Picture | InputError]]:
        for path in paths:
            if (str(path), None) in done:
                continue
            try:
                for picture in pictures(path, self.every, self.channel):
                    if (str(path), picture.frame) not in done:
                        yield path, picture
            except InputError as error:
                yield path, error

    def _row(self, counter: Counter, path: Path, picture: Picture | InputError) -> Row:
        if isinstance(picture, InputError):
            return {"image": str(path), "error": str(picture)}
        which = {"image": str(path), "frame": picture.frame, "time": picture.time}
        row: Row = {key: value for key, value in which.items() if value is not None}
        try:
            place = Georeference.of(path) if self.on_a_map else None
            count = self._count_mosaic if picture.frame is None and is_mosaic(path) else self._count
            result, pixels = count(counter, path, picture)
        except InputError as error:
            return row | {"error": str(error) if str(path) in str(error) else f"{path}: {error}"}
        row |= result.to_dict()
        row |= {"map": asdict(place)} if place else {}
        if self.overlays and pixels is not None:
            try:
                self.overlays.save(pixels, result, path, picture.frame)
            except (InputError, OSError) as error:
                row["error"] = f"{path} was counted, but its overlay was not written: {error}"
        return row

    def _count(self, counter: Counter, path: Path, picture: Picture) -> tuple[Result, np.ndarray | None]:
        regions, pixels = self._regions_on(path), picture.load()
        examples: dict[str, Any] = (
            {"boxes": self.boxes, "not_boxes": self.not_boxes}
            if path == self.drawn_on and not picture.frame
            else {"exemplars": self.exemplars, "scale": self.scale}
        )
        if not self.reviews:
            return counter.count(pixels, **examples, region=regions, min_score=self.min_score), pixels
        # A correction teaches from wherever it lies, so the regions come after it.
        check_regions(regions, (pixels.shape[1], pixels.shape[0]))
        result = counter.count(pixels, **examples, min_score=self.min_score)
        return self.reviews.on(path).applied_to(result).within(regions), pixels

    def _count_mosaic(self, counter: Counter, path: Path, _: Picture) -> tuple[Result, np.ndarray | None]:
        assert self.exemplars
        if self.reviews and self.reviews.on(path) != Review():
            raise InputError("a map past the limit on pixels takes no corrections.")
        with open_mosaic(path, self.channel) as mosaic:
            count = MosaicCount(counter, mosaic, self.exemplars, self._regions_on(path), self.min_score)
            result = count.result(1 if path == self.drawn_on else self.scale)
            return result, mosaic.shrunk(overlay.MOST_SIDE) if self.overlays else None

    def _regions_on(self, path: Path) -> Regions | None:
        return self.regions if self.regions is None or isinstance(self.regions, dict) else self.regions.on(path)
