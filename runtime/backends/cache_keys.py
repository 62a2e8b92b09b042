"""Names for the cache, which change with the model and with the code that makes a graph of it."""

from pathlib import Path

import ssd_deploy.checkpoint
import ssd_deploy.config
import ssd_deploy.export
import ssd_deploy.model.fold
import ssd_deploy.resnet
from ssd_deploy.files import sha256, short_hash


def cache_key(model: Path, precision: str) -> str:
    return f"{precision}-{short_hash(sha256(model), graph_sources())}"


def graph_sources() -> str:
    """Changes with any code that writes a graph."""
    sources = sorted(Path(ssd_deploy.export.__file__).parent.rglob("*.py"))
    modules = ssd_deploy.checkpoint, ssd_deploy.config, ssd_deploy.resnet, ssd_deploy.model.fold
    return short_hash(*map(sha256, [*sources, *(Path(module.__file__ or "") for module in modules)]))
