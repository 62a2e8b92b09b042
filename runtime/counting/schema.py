"""A result as plain data. `Result.to_dict`, the CLI's JSON and the HTTP API all have this one form."""

from typing import TypedDict

Object = TypedDict("Object", {"class": str, "x": float, "y": float, "box": list[float], "score": float})


class Reason(TypedDict):
    """Why a count deserves a look."""

    code: str
    message: str


class ClassRecord(TypedDict):
    """`object_size` is a typical width and height. `scale` is how many times its size the photo was counted at."""

    count: int | float
    range: list[int] | None
    points: list[list[float]]
    object_size: list[float]
    scale: float


class RegionRecord(TypedDict):
    """`classes` has each class's own count."""

    count: int | float
    range: list[int] | None
    classes: dict[str, int | float]


class Record(TypedDict):
    """Coordinates are pixels of the photo as a viewer shows it. `range` holds the true count nine times in ten.

    `model` is the SHA-256 of the model's file. `regions` has the named ones.
    """

    count: int | float
    range: list[int] | None
    check: list[Reason]
    points: list[list[float]]
    objects: list[Object]
    left_out: list[Object]
    width: int
    height: int
    model: str | None
    backend: str
    device: str
    precision: str
    classes: dict[str, ClassRecord]
    regions: dict[str, RegionRecord]


def worry(span: list[int] | None, check: list[Reason]) -> float:
    """What counts are sorted by for checking. A wider range and more reasons both raise it."""
    low, high = span or (0, 0)
    return (high - low) / max(high, 1) + len({reason["code"] for reason in check})


def count_text(count: float, span: list[int] | None) -> str:
    """As people read it: "24", "24 (22 to 25)", or "24.7" for the sum of a density."""
    if span is None:
        return f"{count:.1f}"
    return f"{count}" if span[0] == span[1] else f"{count} ({span[0]} to {span[1]})"
