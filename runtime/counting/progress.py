"""Who is told, before each pass of the network, how far a count has come. By raising, it stops the count."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Progress = Callable[[int, int], object]  # the tiles that are done, and how many this view of the photo has

_watcher = ContextVar[Progress | None]("watcher", default=None)


@contextmanager
def watched_by(progress: Progress) -> Iterator[None]:
    """For the counts that this thread makes within the block."""
    token = _watcher.set(progress)
    try:
        yield
    finally:
        _watcher.reset(token)


def report(done: int, total: int) -> None:
    if progress := _watcher.get():
        progress(done, total)
