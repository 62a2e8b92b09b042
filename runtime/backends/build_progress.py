"""A progress bar for an engine's build, through which Ctrl-C stops it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from tqdm import tqdm


@contextmanager
def build_monitor(trt: ModuleType) -> Iterator[Any]:
    """An `IProgressMonitor` for the build within the block."""
    with tqdm(desc="Building", unit=" steps", disable=None, leave=False) as bar, _deferred_interrupt() as interrupted:

        class Monitor(trt.IProgressMonitor):  # type: ignore[name-defined]
            def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
                bar.set_postfix_str(phase[:50])

            def phase_finish(self, phase: str) -> None:
                bar.refresh()

            def step_complete(self, phase: str, step: int) -> bool:
                bar.update()
                return not interrupted.is_set()  # False asks TensorRT to stop

        yield Monitor()


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Python would raise KeyboardInterrupt in whichever callback runs next, and TensorRT swallows what those raise."""
    interrupted = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted  # Ctrl-C raises nothing here
        return
    signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if interrupted.is_set():
            raise KeyboardInterrupt
