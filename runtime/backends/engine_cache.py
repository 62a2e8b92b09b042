"""The engine that `auto` builds on first use, and the note that keeps a failed build from being repeated at once."""

import time
from pathlib import Path

from ssd_deploy.errors import BackendError
from ssd_deploy.files import cache_dir, cache_lock, short_hash
from ssd_deploy.outputs import is_engine_of, is_recognised
from ssd_deploy.runtime.backends import gpu
from ssd_deploy.runtime.backends.base import ParityError
from ssd_deploy.runtime.backends.cache_keys import cache_key
from ssd_deploy.runtime.backends.checked_engine import build_checked_engine
from ssd_deploy.runtime.backends.engine_builder import GIB, BuildError, usable_memory
from ssd_deploy.runtime.backends.engine_file import Sidecar, rebuild_advice
from ssd_deploy.runtime.backends.tensorrt_library import import_tensorrt

RETRY_SECONDS = 24 * 3600


def cached_engine_path(model: Path, precision: str) -> Path:
    """Where `build-engine` leaves an engine by default, and where `auto` looks for it."""
    trt, card = import_tensorrt(), gpu.find_gpu()
    machine = short_hash(trt.__name__, trt.__version__, card and (card.name, card.capability))
    return cache_dir() / f"{cache_key(model, precision)}-{machine}.engine"


def cached_engine(model: Path, precision: str) -> Path:
    engine = cached_engine_path(model, precision)
    with cache_lock(engine):
        if not is_recognised(engine, is_engine_of(Sidecar.path_for(engine))):
            engine.unlink(missing_ok=True)
            _build_unless_it_just_failed(model, engine, precision)
    return engine


def _build_unless_it_just_failed(model: Path, engine: Path, precision: str) -> None:
    """A build takes a minute or more. Only its own faults are noted, and only for this much free memory."""
    memory = usable_memory()
    note = engine.with_suffix(f".{memory // GIB}GiB.failed")
    if not note.exists() or time.time() - note.stat().st_mtime > RETRY_SECONDS:
        note.unlink(missing_ok=True)
        try:
            return build_checked_engine(model, engine, precision, memory=memory)
        except (BuildError, ParityError) as error:
            note.write_text(str(error), "utf-8")
    raise BackendError(f"{note.read_text('utf-8')} It is tried again after a day. {rebuild_advice(engine, str(model))}")
