"""Which photos a journal already has rows for, however they are named this time, and which rows a new one replaces."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ssd_deploy.files import sha256
from ssd_deploy.runtime.batch.job import Row
from ssd_deploy.runtime.batch.journal import Journal, Photo
from ssd_deploy.runtime.batch.sources import absolute, location


class Ledger:
    """`home` is the journal's folder. `keeps_names` says that relative paths mean what they did in the first run."""

    def __init__(self, journal: Journal, home: Path, keeps_names: bool) -> None:
        self._journal, self._home, self._keeps_names = journal, home, keeps_names
        self._known = journal.photos()
        self._owners = {row["image"]: where for where, row in journal.rows()}  # of each name in the result files
        self._inputs: dict[Path, Photo] = {}  # as they were before counting; their digests are found when needed

    def counted(self, paths: Sequence[Path]) -> list[Path]:
        """The inputs whose rows still hold. One that was touched, moved or copied with the journal keeps them."""
        self._inputs = {path: photo for path in paths if (photo := self._examined(path))}
        present = {photo.location for photo in self._inputs.values()}
        others = [photo for photo in self._known.values() if photo.location not in present]
        gone: defaultdict[int, defaultdict[str, list[Photo]]] = defaultdict(lambda: defaultdict(list))
        for photo in others:
            if not os.path.exists(photo.location):  # noqa: PTH110 (never raises)
                gone[photo.size][photo.digest].append(photo)
        originals = {photo.from_journal: photo for photo in others}

        counted = []
        for path, photo in self._inputs.items():
            if photo.location in self._known:
                counted += [path] if self._is_unchanged(path) else []
            elif former := self._former_self(path, originals.get(photo.from_journal), gone.get(photo.size)):
                self._record(path, self._journal.rows_of(former.location), replaces=former.location)
                counted.append(path)
        return counted

    def add(self, row: Row) -> Row:
        """Returns the row as result files show it."""
        path = Path(row["image"])
        if path not in self._inputs:  # it appeared during the run
            self._inputs[path] = Photo(location(path), self._from_home(path), 0, 0, "")
        photo = self._with_digest(path)
        is_another_version = self._known.get(photo.location, photo) != photo
        return self._record(path, [row], photo.location if is_another_version else None)[0]

    def _examined(self, path: Path) -> Photo | None:
        try:
            status = path.stat()
        except OSError:
            return None
        return Photo(location(path), self._from_home(path), status.st_size, status.st_mtime_ns, "")

    def _from_home(self, path: Path) -> Path:
        where = location(path)
        return Path(os.path.relpath(where, self._home)) if where.drive == self._home.drive else where

    def _with_digest(self, path: Path) -> Photo:
        """The digest stays empty, and matches no file, if the photo is no longer the one that was examined."""
        photo = self._inputs[path]
        if not photo.digest and self._examined(path) == photo and os.access(path, os.R_OK):
            photo = self._inputs[path] = replace(photo, digest=sha256(path))
        return photo

    def _is_unchanged(self, path: Path) -> bool:
        photo = self._inputs[path]
        known = self._known[photo.location]
        if (photo.size, photo.modified) == (known.size, known.modified):
            self._inputs[path] = known
        elif photo.size == known.size and self._with_digest(path).digest == known.digest != "":
            self._record(path, [], None)
        else:
            return False
        return True

    def _former_self(self, path: Path, original: Photo | None, gone: dict[str, list[Photo]] | None) -> Photo | None:
        if not (original or gone) or not (digest := self._with_digest(path).digest):
            return None
        if original and original.digest == digest and original.location in self._known:
            return original
        candidates = (gone or {}).get(digest, [])
        while candidates:
            if (photo := candidates.pop()).location in self._known:
                return photo
        return None

    def _record(self, path: Path, rows: list[Row], replaces: Path | None) -> list[Row]:
        photo = self._inputs[path]
        if replaces:
            del self._known[replaces]
        self._known[photo.location] = photo
        named = [row | {"image": self._name(path, photo.location)} for row in rows]
        self._journal.add(photo, named, replaces)
        return named

    def _name(self, path: Path, where: Path) -> str:
        """As it was typed, unless that could be taken for another photo."""
        name = str(path if self._keeps_names else absolute(path))
        owner = self._owners.get(name, where)
        if owner != where and owner in self._known:
            name = str(where)
        self._owners[name] = where
        return name
