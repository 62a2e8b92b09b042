"""Importing `tensorrt` or `tensorrt_rtx`, and turning each of their ways to fail into a `BackendError`."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from ssd_deploy.errors import BackendError, install_command
from ssd_deploy.runtime.backends.gpu import driver_advice, extra_for_this_driver

LIBRARIES = ("tensorrt", "tensorrt_rtx")


def import_tensorrt(libraries: tuple[str, ...] = LIBRARIES) -> ModuleType:
    faults = []
    for name in libraries:
        try:
            return import_module(name)
        except (ImportError, OSError) as error:
            faults.append(str(error))
    extra, rtx_extra = map(extra_for_this_driver, ("tensorrt", "tensorrt-rtx"))
    alternative = "" if extra == rtx_extra else f', or ".[{rtx_extra}]" for a GeForce RTX card'
    raise BackendError(
        f"TensorRT cannot be imported ({'; '.join(faults)}). Install it: {install_command(extra)}{alternative}."
    )


@cache
def checker(trt: ModuleType) -> Any:
    """The process's one TensorRT logger. Most of TensorRT's calls return False or None, and only log the reason."""

    class Checker(trt.ILogger):  # type: ignore[name-defined]
        first_error = ""  # since the last check; later ones are its consequences

        def log(self, severity: object, message: str) -> None:
            if severity in (trt.ILogger.ERROR, trt.ILogger.INTERNAL_ERROR):
                self.first_error = self.first_error or message

        def __call__(self, result: Any, action: str, advice: str = "") -> Any:
            reason, self.first_error = self.first_error or "no reason was logged.", ""
            if result is None or result is False:
                raise BackendError(f"TensorRT could not {action}: {reason} {advice}".strip())
            return result

        def call(self, function: Callable[..., Any], action: str, *arguments: object, advice: str = "") -> Any:
            """For the calls that raise. A constructor raises TypeError when its C++ factory returns null."""
            try:
                result = function(*arguments)
            except (RuntimeError, TypeError) as error:
                result, self.first_error = None, self.first_error or str(error)
            return self(result, action, advice)

        def start(self, builder_or_runtime: type) -> Any:
            return self.call(builder_or_runtime, "start", self, advice=driver_advice())

    return Checker()
