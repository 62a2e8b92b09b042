"""Result files that survive a kill.

Every row goes first to a hidden journal, so each result file is always a prefix of what the journal renders to.
A later run of the same job renders them again and counts only the rest.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from ssd_deploy.errors import InputError
from ssd_deploy.files import atomic, cache_dir, short_hash, write_atomically
from ssd_deploy.runtime.batch.job import Row
from ssd_deploy.runtime.batch.tables import Csv, JsonLines, coco_document

FORMAT_VERSION = 1
ADVICE = "Add --overwrite to replace it, or name another file."


class Journal(ExitStack):
    """`job` identifies all that decides a count. Use as a context manager."""

    def __init__(
        self, job: str, classes: Sequence[str], csv: Path | None, jsonl: Path | None, coco: Path | None
    ) -> None:
        super().__init__()
        self.classes, self.coco = classes, coco
        self.header = {"format": FORMAT_VERSION, "job": job}
        self.tables: dict[Path, Csv | JsonLines] = {
            path: form for path, form in ((csv, Csv(classes)), (jsonl, JsonLines())) if path
        }
        self.first = next(path for path in (csv, jsonl, coco) if path)
        self.path = self.first.with_name(f".{self.first.name}.journal")
        self._files: dict[Path, BinaryIO] = {}

    def start(self, overwrite: bool, is_complete: Callable[[Row], bool]) -> Iterator[Row]:
        """Keep the earlier rows whose file is unchanged and for which `is_complete` holds, and return them."""
        from filelock import FileLock, Timeout

        try:
            cache_dir().mkdir(parents=True, exist_ok=True)
            self.enter_context(FileLock(cache_dir() / f"results-{short_hash(self.path.resolve())}.lock", timeout=0))
        except Timeout as error:
            raise InputError(f"another run is writing {self.first}.") from error
        # Deleting the results is a way to ask for a fresh start.
        resumes = not overwrite and self._same_job() and (self.first.exists() or self.first == self.coco)
        if not overwrite:
            self._check_untouched(resumes)
        with atomic(self.path) as scratch, scratch.open("wb") as journal:
            journal.write(JsonLines().line(self.header))
            for entry in self._entries() if resumes else ():
                row = entry.get("row")
                if not row or (_stamp(row) in (entry["stamp"], None) and is_complete(row)):
                    journal.write(JsonLines().line(entry))
            for path in self.tables:
                path.parent.mkdir(parents=True, exist_ok=True)
                self._files[path] = self.enter_context(path.open("wb"))
        self._files[self.path] = self.enter_context(self.path.open("ab"))
        for path, table in self.tables.items():
            self._files[path].writelines(self._rendered(table))
            self._files[path].flush()
        return self.rows()

    def add(self, row: Row) -> None:
        self._append(self.path, JsonLines().line({"stamp": _stamp(row), "row": row}))
        for path, table in self.tables.items():
            self._append(path, table.line(row))

    def finish(self) -> None:
        if self.coco:
            document = coco_document(self.rows(), self.classes, self.coco)
            self._append(self.path, JsonLines().line({"coco": hashlib.sha256(document).hexdigest()}))
            write_atomically(self.coco, document)

    def rows(self) -> Iterator[Row]:
        return (entry["row"] for entry in self._entries() if "row" in entry)

    def _append(self, path: Path, line: bytes) -> None:
        self._files[path].write(line)
        self._files[path].flush()

    def _same_job(self) -> bool:
        if not self.path.exists():
            return False
        with self.path.open("rb") as journal:
            return journal.readline() == JsonLines().line(self.header)

    def _entries(self) -> Iterator[dict[str, Any]]:
        with self.path.open("rb") as journal:
            journal.readline()
            # A kill can tear only the last line.
            yield from (json.loads(line) for line in journal if line.endswith(b"}\n"))

    def _rendered(self, table: Csv | JsonLines) -> Iterator[bytes]:
        yield table.header
        yield from map(table.line, self.rows())

    def _check_untouched(self, resumes: bool) -> None:
        """Nothing is replaced that this job cannot write again."""
        for path in (*self.tables, self.coco):
            if not path or not path.exists() or not path.stat().st_size:
                continue
            if not resumes:
                raise InputError(f"{path} exists, and is not from a run with these exemplars and settings. {ADVICE}")
            with path.open("rb") as file:
                if path == self.coco:
                    intact = {"coco": hashlib.sha256(file.read()).hexdigest()} in self._entries()
                else:
                    lines = self._rendered(self.tables[path])
                    intact = all(line.startswith(file.read(len(line))) for line in lines) and not file.read(1)
            if not intact:
                raise InputError(f"{path} was changed after it was written. {ADVICE}")


def _stamp(row: Row) -> list[int] | None:
    try:
        status = Path(row["image"]).stat()
    except OSError:
        return None  # the photo was moved away; its row stays
    return [status.st_size, status.st_mtime_ns]
