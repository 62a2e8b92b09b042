"""What a count returns. Coordinates are pixels of the photo as a viewer shows it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ssd_deploy.boxes import NAMELESS, UNNAMED, Regions, polygons_of
from ssd_deploy.errors import InputError
from ssd_deploy.exemplars import NOT, Mark
from ssd_deploy.runtime.counting import doubt
from ssd_deploy.runtime.counting.corrections import WRONG, Correction, Lessons, decided, meant_by, taught
from ssd_deploy.runtime.counting.density import Density, density_of_objects
from ssd_deploy.runtime.counting.found import Found, joined
from ssd_deploy.runtime.counting.regions import in_any
from ssd_deploy.runtime.counting.schema import ClassRecord, Object, Reason, Record, RegionRecord

NEEDS_OBJECTS = "corrections need whole objects, which --raw and this model do not give."


@dataclass(frozen=True)
class Kind:
    """How one class was looked for."""

    sides: np.ndarray  # the typical width and height of an object in this photo
    scale: float  # how many times its own size the photo was counted at
    boxes: np.ndarray  # the exemplars [K, 4] if they lie in this photo, else empty
    density: Density | None  # given: the count is its sum


@dataclass(eq=False, repr=False)
class ClassCount:
    size: tuple[int, int]  # the photo's width and height
    kind: Kind
    found: Found  # its objects, the surest first
    range: list[int] | None

    @property
    def count(self) -> int | float:
        return self.kind.density.total if self.kind.density else len(self.found)

    @property
    def points(self) -> np.ndarray:
        """[N, 2] as x, y."""
        return self.found.points

    @cached_property
    def density(self) -> np.ndarray:
        if self.kind.density:
            return self.kind.density.over_photo(self.size, self.size)
        return density_of_objects(self.found.boxes, self.size)

    def to_dict(self) -> ClassRecord:
        return {
            "count": round(self.count, 3),
            "range": self.range,
            "points": self.points.round(1).tolist(),
            "object_size": self.kind.sides.round(1).tolist(),
            "scale": round(self.kind.scale, 3),
        }

    def __repr__(self) -> str:
        return f"ClassCount(count={self.count:g})"


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """`count`, `objects` and the rest cover all classes together; `classes` has each alone."""

    size: tuple[int, int]
    model: str | None  # the SHA-256 of its file
    backend: str
    device: str
    precision: str
    kinds: dict[str, Kind]  # the classes in their order, and then `NOT` if there are boxes of what not to count
    candidates: Found  # before the region and the corrections
    outlines: Regions | None = None  # None: the whole photo
    notes: list[Reason] = field(default_factory=list)  # on the boxes and the scale
    corrections: tuple[tuple[Correction, int | None], ...] = ()  # each with the row of the candidate that it means

    @property
    def count(self) -> int | float:
        """A whole number, unless it is the sum of a density."""
        return sum(part.count for part in self.classes.values())

    @property
    def range(self) -> list[int] | None:
        """The least and the most that the true count is, nine times in ten. The sum of a density has none."""
        return None if self._sums_density else doubt.count_range(self._found)

    @property
    def check(self) -> list[Reason]:
        return self.notes + ([] if self._sums_density else doubt.reasons_to_look(self._found, self._numbers))

    @property
    def objects(self) -> list[Object]:
        return [entry for part in self.classes.values() for entry in self._listed(part.found)]

    @property
    def left_out(self) -> list[Object]:
        """Objects that were judged to be of another kind."""
        return self._listed(self._found[self._found.is_object & self._found.left_out])

    @property
    def points(self) -> np.ndarray:
        """[N, 2] as x, y."""
        return np.concatenate([part.points for part in self.classes.values()])

    @cached_property
    def density(self) -> np.ndarray:
        """float32 [height, width], which sums to the count."""
        first, *others = (part.density for part in self.classes.values())
        return sum(others, first)

    @cached_property
    def classes(self) -> dict[str, ClassCount]:
        counted = self._found[self._found.counted]
        counted = counted[np.argsort(-counted.scores, kind="stable")]
        return {
            name: ClassCount(
                self.size,
                self.kinds[name],
                counted[counted.classes == number],
                None if self._sums_density else doubt.count_range(self._found, number),
            )
            for name, number in self._numbers.items()
        }

    @cached_property
    def regions(self) -> dict[str, RegionRecord]:
        """The named ones. An object in two of them counts in each, and once in `count`."""
        parts = {name: self.within({name: some}) for name, some in (self.outlines or {}).items() if name != NAMELESS}
        return {
            name: {
                "count": round(part.count, 3),
                "range": part.range,
                "classes": {kind: round(some.count, 3) for kind, some in part.classes.items()},
            }
            for name, part in parts.items()
        }

    def within(self, regions: Regions | None) -> "Result":
        """Of a count that covered these regions."""
        if regions is None:
            return self
        if self._sums_density:
            densities = {name: _cut(kind.density, regions) for name, kind in self.kinds.items() if kind.density}
            kinds = {name: replace(kind, density=densities[name]) for name, kind in self.kinds.items()}
            peaks = [density.peaks() for density in densities.values()]
            found = joined([replace(some, classes=some.classes + number) for number, some in enumerate(peaks)])
            return replace(self, kinds=kinds, candidates=found, outlines=regions)
        part = replace(self, outlines=regions)
        vars(part)["_corrected"] = self._corrected  # it does not depend on the regions, and there may be hundreds
        return part

    def settled(self, objects: Sequence[Object]) -> "Result":
        """With exactly these objects, which a person has approved."""
        if self._sums_density:
            raise InputError(NEEDS_OBJECTS)
        sure = np.ones(len(objects))
        found = Found(
            boxes=np.array([_centred_box(entry) for entry in objects]).reshape(-1, 4),
            classes=np.array([self._number_of(entry["class"]) for entry in objects], int),
            chances=sure,
            shares=sure,
            counted=sure > 0,
            left_out=sure < 0,
            looks=np.zeros((len(objects), 0)),
            unlikeness=1 - sure,
        )
        return replace(self, candidates=found, notes=[], corrections=())

    @property
    def is_named(self) -> bool:
        return list(self._numbers) != [UNNAMED]

    def corrected(self, wrong: Any = (), missed: Any = ()) -> "Result":
        """A new result in which these objects, and their likes, are put right. The network does not run again.

        `wrong` are points x, y on marks that should go. `missed` are points on objects that should count; with several
        classes, it maps their names to such points, and may also move a mark to another class.
        """
        if self._sums_density:
            raise InputError(NEEDS_OBJECTS)
        if not isinstance(missed, Mapping):
            if len(missed) and len(self._numbers) > 1:
                raise InputError(f"say which class each missed object has: {', '.join(self._numbers)}.")
            missed = {next(iter(self._numbers)): missed}
        new = [Correction(point, WRONG, (0, 0)) for point in self._parsed(wrong)]
        for name, points in missed.items():
            number = self._number_of(name)
            new += [Correction(p, number, tuple(self.kinds[name].sides)) for p in self._parsed(points)]
        rows = meant_by(self._corrected, new, self._corrected.counted)
        return replace(self, corrections=(*self.corrections, *zip(new, rows, strict=True)))

    @property
    def marks(self) -> list[Mark]:
        """The corrections that can teach other photos, for `Exemplars.taught`."""
        names, found = list(self.kinds), self._corrected
        return [
            Mark(names[found.classes[row]], found.boxes[row], verdict != WRONG)
            for row, verdict in self._verdicts.items()
            if row < len(self.candidates)
        ]

    def to_dict(self) -> Record:
        classes = {name: part.to_dict() for name, part in self.classes.items()}
        return {
            "count": round(self.count, 3),
            "range": self.range,
            "check": self.check,
            "points": [point for part in classes.values() for point in part["points"]],
            "objects": self.objects,
            "left_out": self.left_out,
            "width": self.size[0],
            "height": self.size[1],
            "model": self.model,
            "backend": self.backend,
            "device": self.device,
            "precision": self.precision,
            "classes": classes,
            "regions": self.regions,
        }

    def __repr__(self) -> str:
        return f"Result(count={self.count:g}, range={self.range}, backend={self.backend!r})"

    @property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.kinds) if name != NOT}

    def _number_of(self, name: str) -> int:
        if name not in self._numbers:
            raise InputError(f"there is no class '{name}'. The classes are {', '.join(self._numbers)}.")
        return self._numbers[name]

    @property
    def _sums_density(self) -> bool:
        return any(kind.density for kind in self.kinds.values())

    @property
    def _verdicts(self) -> dict[int, int]:
        return {row: correction.verdict for correction, row in self.corrections if row is not None}

    @cached_property
    def _corrected(self) -> Found:
        """The candidates' rows, and then the objects that only a person saw."""
        seen = {row: verdict for row, verdict in self._verdicts.items() if row < len(self.candidates)}
        found = taught(self.candidates, Lessons(self.candidates[np.array(list(seen), int)], np.array([*seen.values()])))
        unwanted = found.classes >= len(self._numbers)
        found = replace(found, counted=found.counted & ~unwanted, left_out=found.left_out | unwanted)
        return decided(found, self.corrections)

    @cached_property
    def _found(self) -> Found:
        found = self._corrected
        # A density was cut to the region already, and its peaks must stay as many as its sum.
        if self._sums_density or self.outlines is None:
            return found
        return found[in_any(polygons_of(self.outlines), found.points)]

    def _listed(self, found: Found) -> list[Object]:
        names = [name or "not" for name in self.kinds]
        boxes = found.boxes.clip(0, np.tile(self.size, 2)).round(1)
        rows = (
            found.classes.tolist(),
            found.points.round(1).tolist(),
            boxes.tolist(),
            found.scores.astype(float).round(3).tolist(),
        )
        return [
            {"class": names[number], "x": x, "y": y, "box": box, "score": score}
            for number, (x, y), box, score in zip(*rows, strict=True)
        ]

    def _parsed(self, points: Any) -> list[tuple[float, float]]:
        try:
            rows = np.array([(p["x"], p["y"]) if isinstance(p, Mapping) else p for p in points], float).reshape(-1, 2)
        except (ValueError, TypeError, KeyError) as error:
            raise InputError("corrections are points x, y, or entries of `objects` or `left_out`.") from error
        if not ((rows >= 0) & (rows <= self.size)).all():
            raise InputError("a correction lies outside the image, which is {}x{}.".format(*self.size))
        return [(x, y) for x, y in rows.tolist()]


def _cut(density: Density, regions: Regions) -> Density:
    cells = np.zeros_like(density.cells)
    for polygon in polygons_of(regions):
        np.maximum(cells, density.within(polygon).cells, out=cells)
    return replace(density, cells=cells)


def _centred_box(entry: Object) -> np.ndarray:
    """A listed box is cut at the photo's edge, which moves its middle off the object's."""
    centre = np.array([entry["x"], entry["y"]])
    half = np.abs(np.reshape(entry["box"], (2, 2)) - centre).max(0)
    return np.concatenate([centre - half, centre + half])
