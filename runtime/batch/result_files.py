"""Result files that survive a kill, and that later runs add to.

Each row goes to the journal first and is then appended. When a run starts and ends, the files are written whole from
the journal, but only if they hold nothing that did not come from it.
"""

import hashlib
import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ssd_deploy.errors import InputError
from ssd_deploy.files import atomic, fitted_name, sha256
from ssd_deploy.outputs import ADVICE, has_content
from ssd_deploy.runtime.batch.job import Row
from ssd_deploy.runtime.batch.journal import Journal, Snapshot
from ssd_deploy.runtime.batch.ledger import Ledger
from ssd_deploy.runtime.batch.sources import location
from ssd_deploy.runtime.batch.tables import Coco, Csv, Form, GeoJson, JsonLines, Table

Forms = dict[Path, Form]
JOURNAL, JOURNAL_OF_FORMAT_1, LOCK = ".sqlite", ".journal", ".lock"


class ResultFiles:
    def __init__(self, journal: Journal, forms: Forms, ledger: Ledger) -> None:
        self._journal, self._forms, self._ledger = journal, forms, ledger

    def kept_rows(self, paths: Sequence[Path]) -> Iterator[Row]:
        """The earlier rows that still hold for these inputs, each under the name that it has in `paths`."""
        counted = self._ledger.counted(paths)
        self.write_whole()
        return (row | {"image": str(path)} for path in counted for row in self._journal.rows_of(location(path)))

    def add(self, row: Row) -> None:
        named = self._ledger.add(row)
        for path, form in self._forms.items():
            if isinstance(form, Table):
                with path.open("ab") as file:
                    file.write(form.line(named))

    def check_untouched(self) -> None:
        for path, form in self._forms.items():
            snapshots = self._journal.snapshots(path.name)
            if not has_content(path) or any(self._grew_from(snapshot, path, form) for snapshot in snapshots):
                continue
            fault = "was changed after it was written" if snapshots else "exists, and is not from this job"
            raise InputError(f"{path} {fault}. {ADVICE}")

    def write_whole(self) -> None:
        for path, form in self._forms.items():
            digest, size = hashlib.sha256(), 0
            for part in self._content(form):
                digest.update(part)
                size += len(part)
            # Noted first, so that after a kill the file is known whether or not it was replaced.
            self._journal.add_snapshot(path.name, size, digest.hexdigest())
            if not path.exists() or sha256(path) != digest.hexdigest():
                with atomic(path) as scratch, scratch.open("wb") as file:
                    file.writelines(self._content(form))
                    if path.exists():
                        shutil.copymode(path, scratch)
            self._journal.drop_older_snapshots(path.name)

    def _content(self, form: Form) -> Iterator[bytes]:
        located = isinstance(form, Coco)
        return form.whole(row | {"image": str(where)} if located else row for where, row in self._journal.rows())

    def _grew_from(self, snapshot: Snapshot, path: Path, form: Form) -> bool:
        """Whether the file is that snapshot and then later rows, of which a kill may have torn the last."""
        with path.open("rb") as file:
            if hashlib.sha256(file.read(snapshot.size)).hexdigest() != snapshot.digest:
                return False
            lines = map(form.line, self._journal.rows_after(snapshot)) if isinstance(form, Table) else ()
            return all(line.startswith(file.read(len(line))) for line in lines) and not file.read(1)


@contextmanager
def open_result_files(
    job: str,
    classes: Sequence[str],
    overwrite: bool,
    csv: Path | None,
    jsonl: Path | None,
    coco: Path | None,
    geojson: Path | None = None,
    regions: Sequence[str] = (),
) -> Iterator[ResultFiles]:
    """`job` identifies all that decides a count."""
    csv, jsonl, coco, geojson = (path and path.resolve() for path in (csv, jsonl, coco, geojson))
    chosen: list[tuple[Path | None, Form | None]] = [
        (csv, Csv(classes, regions)),
        (jsonl, JsonLines()),
        (coco, Coco(classes, coco.parent) if coco else None),
        (geojson, GeoJson()),
    ]
    forms: Forms = {path: form for path, form in chosen if path and form}
    with ExitStack() as stack:
        for path in forms:
            stack.enter_context(_locked(path))
        keeper = next((path for path in forms if _beside(path, JOURNAL).exists() and path.exists()), next(iter(forms)))
        # Deleting the results is a way to ask for a fresh start.
        if overwrite or not any(path.exists() for path in forms):
            _forget(forms)
        _refuse_without_journal(forms, keeper)
        stack.enter_context(_explained(keeper))
        journal = stack.enter_context(closing(Journal(_beside(keeper, JOURNAL))))
        results = ResultFiles(journal, forms, _ledger(journal, job, keeper))
        results.check_untouched()
        results.write_whole()
        try:
            yield results
        finally:
            results.check_untouched()
            results.write_whole()


def _beside(output: Path, ending: str) -> Path:
    return output.with_name(fitted_name(f".{output.name}", ending))


@contextmanager
def _locked(output: Path) -> Iterator[None]:
    """The lock lies beside the file, where every run that could write it finds it."""
    output.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(_beside(output, LOCK)).acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"another run is writing {output}.") from error
    with lock:
        yield


def _forget(forms: Forms) -> None:
    for path in forms:
        journal = _beside(path, JOURNAL)
        for stale in (Path(f"{journal}-wal"), journal, _beside(path, JOURNAL_OF_FORMAT_1)):
            stale.unlink(missing_ok=True)
        if path.exists():
            path.write_bytes(b"")


def _refuse_without_journal(forms: Forms, keeper: Path) -> None:
    if _beside(keeper, JOURNAL).exists():
        return
    for path in filter(has_content, forms):
        if _beside(path, JOURNAL_OF_FORMAT_1).exists():
            raise InputError(f"{path} is from ssd-deploy 0.1.0, whose counts cannot be mixed with today's. {ADVICE}")
        raise InputError(f"{path} exists, and has no journal to go on from. {ADVICE}")


def _ledger(journal: Journal, job: str, keeper: Path) -> Ledger:
    home, here = keeper.parent, Path.cwd()
    working_folder = Path(os.path.relpath(here, home)) if here.drive == home.drive else here
    if not (earlier := journal.job()):
        journal.begin_job(job, working_folder)
    elif earlier[0] != job:
        raise InputError(f"{keeper} is from a run with other exemplars or settings. {ADVICE}")
    return Ledger(journal, home, keeps_names=not earlier or earlier[1] == working_folder)


@contextmanager
def _explained(keeper: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise InputError(f"the journal of {keeper} cannot be used ({error}). {ADVICE}") from error
