"""Errors that a user can act on. The CLI prints them without a traceback."""

from importlib import import_module
from types import ModuleType


class SSDError(Exception):
    """Base of every error that ssd-deploy raises on purpose."""


class InputError(SSDError, ValueError):
    """An image, box, label or model file cannot be used as given."""


class BackendError(SSDError, RuntimeError):
    """A backend or device cannot run here."""


def install_command(extra: str) -> str:
    return f'pip install ".[{extra}]" (in the ssd-deploy checkout)'


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except (ImportError, OSError) as error:
        raise BackendError(f"{module} cannot be imported ({error}). Install it: {install_command(extra)}") from error
