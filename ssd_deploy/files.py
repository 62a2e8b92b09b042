"""Files that are whole or absent, the cache folder, and the bundled assets."""

import hashlib
import logging
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from ssd_deploy.errors import InputError

ASSETS = Path(__file__).parent / "assets"
DEFAULT_MODEL = ASSETS / "default.safetensors"
EXAMPLE_IMAGE = ASSETS / "coins.png"
EXAMPLE_BOXES = ((305, 16, 365, 72), (132, 28, 179, 74), (18, 173, 70, 220))
EXAMPLE_COUNT = 24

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


def refuse_overwriting(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Stop if an output is one of the inputs, under any name or link."""

    def identity(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_dev, status.st_ino

    existing = {identity(path): path for path in outputs if os.path.exists(path)}  # noqa: PTH110 (never raises)
    for path in inputs if existing else ():
        if os.path.exists(path) and identity(path) in existing:  # noqa: PTH110
            raise InputError(f"writing {existing[identity(path)]} would overwrite the input {path}. Name another path.")
