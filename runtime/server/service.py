"""What the routes share: the counter, its workers, and the exemplars that clients name by id."""

import hashlib
from collections.abc import Callable

from starlette.requests import Request

from ssd_deploy.exemplars import Exemplars
from ssd_deploy.runtime.counting.counter import Counter
from ssd_deploy.runtime.server.store import Store
from ssd_deploy.runtime.server.workers import Workers

MOST_EXEMPLAR_FILES, MOST_EXEMPLAR_BYTES = 64, 256 << 20


class Service:
    def __init__(self, counter: Counter) -> None:
        self.counter, self.workers = counter, Workers(counter.backend.useful_threads)
        self.exemplars = Store("exemplars", MOST_EXEMPLAR_FILES, MOST_EXEMPLAR_BYTES, _pixel_bytes)

    async def in_turn[T](self, request: Request, work: Callable[[], T], slot: str | None = None) -> T:
        return await self.workers.run(work, _departure(request), slot)

    def keep(self, exemplar_file: bytes) -> tuple[str, Exemplars]:
        """The same file gives the same object, which the counter then need not encode again."""
        key = hashlib.sha256(exemplar_file).hexdigest()
        return key, self.exemplars.find(key) or self.exemplars.put(key, Exemplars.from_bytes(exemplar_file))


async def _departure(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _pixel_bytes(exemplars: Exemplars) -> int:
    patches = [patch for some in exemplars.kinds.values() for patch in some]
    return sum(patch.pixels.nbytes for patch in (*patches, *(lesson.patch for lesson in exemplars.lessons)))
