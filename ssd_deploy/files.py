"""Files that are whole or absent, the cache folder, and the bundled assets."""

import hashlib
import logging
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from ssd_deploy.errors import InputError

ASSETS = Path(__file__).parent / "assets"
DEFAULT_MODEL = ASSETS / "default.safetensors"
EXAMPLE_IMAGE = ASSETS / "coins.png"
EXAMPLE_BOXES = ((305, 16, 365, 72), (132, 28, 179, 74), (18, 173, 70, 220))
EXAMPLE_COUNT = 24
MOST_NAME_BYTES = 245  # file systems take 255, and SQLite adds to a name

PathLike = str | os.PathLike[str]
log = logging.getLogger("ssd_deploy")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def cache_dir() -> Path:
    return Path(os.environ.get("SSD_DEPLOY_CACHE") or platformdirs.user_cache_dir("ssd-deploy"))


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The cache file `name`. If it is missing, one process calls `make(scratch)` while the others wait."""
    path = cache_dir() / name
    if not path.exists():
        from filelock import FileLock

        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                with atomic(path) as scratch:
                    make(scratch)
    return path


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def short_hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def fitted_name(name: str, ending: str) -> str:
    """`name + ending`. If that is too long for a file system, the name's end gives way to its hash."""
    if len(os.fsencode(name + ending)) <= MOST_NAME_BYTES:
        return name + ending
    ending = f"-{short_hash(name)}{ending}"
    while len(os.fsencode(name + ending)) > MOST_NAME_BYTES:
        name = name[:-1]
    return name + ending


def files_under(folder: Path, suffixes: frozenset[str] | set[str]) -> list[Path]:
    """Sorted, in any letter case, through linked folders, and without hidden files such as macOS's `._photo.jpg`."""
    found: list[Path] = []
    visited: set[Path] = set()
    pending = [folder]
    while pending:
        current = pending.pop()
        if current.resolve() in visited:
            continue
        visited.add(current.resolve())
        for entry in current.iterdir():
            if entry.name.startswith((".", "__MACOSX")):
                continue
            if entry.is_dir():
                pending.append(entry)
            elif entry.suffix.lower() in suffixes:
                found.append(entry)
    return sorted(found)
