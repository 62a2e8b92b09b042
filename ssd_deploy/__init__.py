"""Count any kind of object in a photo from a few example boxes."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ssd_deploy.version import __version__

__all__ = ["Counter", "Exemplars", "Result", "SSDError", "__version__"]

# Python started in a checkout finds this folder first; `export`, `runtime` and `training` then lie beside it.
_checkout = Path(__file__).parent.parent
if not (Path(__file__).parent / "runtime").is_dir() and (_checkout / "runtime").is_dir():
    __path__.append(str(_checkout))

if TYPE_CHECKING:
    from ssd_deploy.errors import SSDError
    from ssd_deploy.exemplars import Exemplars
    from ssd_deploy.runtime.counting.counter import Counter
    from ssd_deploy.runtime.counting.result import Result

_HOMES = {
    "Counter": "runtime.counting.counter",
    "Exemplars": "exemplars",
    "Result": "runtime.counting.result",
    "SSDError": "errors",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that `--help` does not wait for OpenCV and ONNX Runtime.
    if name not in _HOMES:
        raise AttributeError(f"module 'ssd_deploy' has no attribute {name!r}")
    return getattr(import_module(f"ssd_deploy.{_HOMES[name]}"), name)
