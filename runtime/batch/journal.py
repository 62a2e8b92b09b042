"""The SQLite file behind a set of result files: every row, the photo that it is of, and what each file last held."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ssd_deploy.errors import InputError
from ssd_deploy.runtime.batch.job import Row

FORMAT_VERSION = 2  # 1 was a file of JSON lines
NO_FRAME = -1
# Paths are BLOBs, since a file name need not be valid text.
SCHEMA = f"""
BEGIN;
CREATE TABLE job (identity TEXT, working_folder BLOB);
CREATE TABLE photos (location BLOB PRIMARY KEY, from_journal BLOB, size INT, modified INT, digest TEXT);
CREATE TABLE rows (id INTEGER PRIMARY KEY AUTOINCREMENT, location BLOB, frame INT, json TEXT, replaced INT DEFAULT 0);
CREATE INDEX rows_of_a_photo ON rows (location, frame);
CREATE TABLE snapshots (output BLOB, size INT, digest TEXT, last_row INT);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


@dataclass(frozen=True)
class Photo:
    """A photo or video, as it was when it was counted."""

    location: Path
    from_journal: Path  # its path from the journal's folder, which outlasts a copy of both
    size: int
    modified: int
    digest: str


@dataclass(frozen=True)
class Snapshot:
    """A result file as it was written whole. Rows after `last_row` may have been appended since."""

    size: int
    digest: str
    last_row: int


class Journal:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path)
        try:
            # Locked exclusively, the write-ahead log needs no shared memory, and so works on network drives.
            self._db.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise InputError(f"{path} has format {version}, which is newer than this release. Upgrade ssd-deploy.")
            if not version:
                self._db.executescript(SCHEMA)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def job(self) -> tuple[str, Path] | None:
        """Its identity, and the working folder of its first run."""
        found = self._db.execute("SELECT identity, working_folder FROM job").fetchone()
        return found and (found[0], _path(found[1]))

    def begin_job(self, identity: str, working_folder: Path) -> None:
        with self._db:
            self._db.execute("INSERT INTO job VALUES (?, ?)", (identity, bytes(working_folder)))

    def photos(self) -> dict[Path, Photo]:
        stored = self._db.execute("SELECT * FROM photos")
        return {_path(where): Photo(_path(where), _path(near), *rest) for where, near, *rest in stored}

    def add(self, photo: Photo, rows: Iterable[Row], replaces: Path | None = None) -> None:
        """In one step. A row replaces that of the same frame, and all the rows of the location `replaces` go."""
        location = bytes(photo.location)
        with self._db:
            if replaces:
                self._db.execute("UPDATE rows SET replaced = 1 WHERE location = ?", (bytes(replaces),))
                self._db.execute("DELETE FROM photos WHERE location = ?", (bytes(replaces),))
            described = location, bytes(photo.from_journal), photo.size, photo.modified, photo.digest
            self._db.execute("REPLACE INTO photos VALUES (?, ?, ?, ?, ?)", described)
            for row in rows:
                key = location, row.get("frame", NO_FRAME)
                self._db.execute("UPDATE rows SET replaced = 1 WHERE location = ? AND frame = ?", key)
                self._db.execute("INSERT INTO rows (location, frame, json) VALUES (?, ?, ?)", (*key, json.dumps(row)))

    def rows(self) -> Iterator[tuple[Path, Row]]:
        for location, text in self._db.execute("SELECT location, json FROM rows WHERE NOT replaced ORDER BY id"):
            yield _path(location), json.loads(text)

    def rows_of(self, location: Path) -> list[Row]:
        query = "SELECT json FROM rows WHERE location = ? AND NOT replaced ORDER BY frame"
        return [json.loads(text) for (text,) in self._db.execute(query, (bytes(location),))]

    def rows_after(self, snapshot: Snapshot) -> Iterator[Row]:
        """All that were appended, even those that have been replaced since."""
        for (text,) in self._db.execute("SELECT json FROM rows WHERE id > ? ORDER BY id", (snapshot.last_row,)):
            yield json.loads(text)

    def snapshots(self, output: str) -> list[Snapshot]:
        query = "SELECT size, digest, last_row FROM snapshots WHERE output = ? ORDER BY rowid DESC"
        return [Snapshot(*found) for found in self._db.execute(query, (os.fsencode(output),))]

    def add_snapshot(self, output: str, size: int, digest: str) -> None:
        with self._db:
            self._db.execute(
                "INSERT INTO snapshots SELECT ?, ?, ?, COALESCE(MAX(id), 0) FROM rows",
                (os.fsencode(output), size, digest),
            )

    def drop_older_snapshots(self, output: str) -> None:
        with self._db:
            self._db.execute(
                "DELETE FROM snapshots WHERE output = ?1"
                " AND rowid < (SELECT MAX(rowid) FROM snapshots WHERE output = ?1)",
                (os.fsencode(output),),
            )


def _path(stored: bytes) -> Path:
    return Path(os.fsdecode(stored))
