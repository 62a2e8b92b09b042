"""Files that are whole or absent, the cache folder, and the bundled assets."""

import errno
import hashlib
import logging
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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


@contextmanager
def cache_lock(path: Path) -> Iterator[None]:
    """Held while `path` in the cache is made. A fault of the cache folder says how to choose another."""
    from filelock import FileLock

    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(f"{path}.lock"))
        except OSError as error:
            raise _unusable_cache(error) from error
        try:
            yield
        except OSError as error:
            if error.errno == errno.ENOSPC or str(error.filename).startswith(str(path.parent)):
                raise _unusable_cache(error) from error
            raise


def _unusable_cache(error: OSError) -> InputError:
    return InputError(
        f"the cache folder {cache_dir()} cannot be used ({error.strerror}). "
        "Set SSD_DEPLOY_CACHE to a folder that you can write to."
    )


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The cache file `name`. If it is missing or damaged, one process calls `make(scratch)` while the others wait."""
    path = cache_dir() / name
    seal = path.with_name(f"{path.name}.seal")
    if not _is_intact(path, seal):
        with cache_lock(path):
            if not _is_intact(path, seal):
                with atomic(path) as scratch:
                    make(scratch)
                write_atomically(seal, f"{_stamp(path)} {sha256(path)}")
    return path


def _is_intact(path: Path, seal: Path) -> bool:
    """Hashing would slow every start, so it is left for a file that was touched or copied."""
    try:
        stamp, digest = seal.read_text("ascii").split()
        return stamp == _stamp(path) or digest == sha256(path)
    except (OSError, ValueError):
        return False


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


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
