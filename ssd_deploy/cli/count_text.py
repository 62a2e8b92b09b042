"""Counts as the terminal shows them."""

import heapq
from collections.abc import Mapping

from ssd_deploy.boxes import UNNAMED
from ssd_deploy.runtime.batch.job import Row
from ssd_deploy.runtime.counting.schema import count_text, worry

MOST_NAMED = 5


def count_line(row: Row) -> str:
    """Each named region has a line of its own below."""
    is_named = list(row["classes"]) != [UNNAMED]
    classes = {name: count_text(part["count"], part["range"]) for name, part in row["classes"].items()}
    lines = [_line(_name(row), row, classes if is_named else {})]
    lines += [_line(f"  {name}", part, part["classes"] if is_named else {}) for name, part in row["regions"].items()]
    return "\n".join(lines)


def _line(title: str, part: Row, classes: Mapping[str, object]) -> str:
    line = f"{title}: {count_text(part['count'], part['range'])}"
    return f"{line} ({', '.join(f'{name} {count}' for name, count in classes.items())})" if classes else line


class Worries:
    """Keeps the rows of a run that most deserve a look."""

    def __init__(self) -> None:
        self.rows, self.flagged, self._worst = 0, 0, list[tuple[float, str]]()

    def add(self, row: Row) -> None:
        self.rows += 1
        if row["check"]:
            self.flagged += 1
            codes = sorted({reason["code"] for reason in row["check"]})
            line = f"  {_name(row)}: {count_text(row['count'], row['range'])}, {', '.join(codes)}"
            self._worst = heapq.nlargest(MOST_NAMED, [*self._worst, (worry(row["range"], row["check"]), line)])

    def summary(self) -> str:
        title = f"{self.flagged} of {self.rows} counts deserve a look. Start with:"
        return "\n".join([title, *(line for _, line in self._worst)]) if self.flagged else ""


def _name(row: Row) -> str:
    return f"{row['image']} frame {row['frame']}" if "frame" in row else row["image"]
