"""Whose turn it is. Counts of many tiles have a lane of their own, and work that nobody waits for is dropped."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from ssd_deploy.errors import SSDError
from ssd_deploy.runtime.counting.progress import watched_by

MOST_QUICK_TILES = 2
GIVE_WAY_SECONDS = 3  # before each tile; with no bound, a stream of small photos would starve a large one


class Dropped(SSDError):
    """The client left, or a newer request took this one's slot."""


class _TooLong(Exception):
    pass


@dataclass(eq=False)
class Ticket:
    dropped: asyncio.Event
    is_long: bool = False
    done: int = 0
    total: int = 0  # tiles; 0 while it waits


class Workers:
    def __init__(self, threads: int) -> None:
        self._quick, self._long = ThreadPoolExecutor(threads), ThreadPoolExecutor(1)
        self._quick_jobs, self._no_quick_jobs = 0, threading.Event()
        self.slots: dict[str, Ticket] = {}

    async def run[T](self, work: Callable[[], T], departure: Awaitable[object], slot: str | None = None) -> T:
        """`work` may be started twice. `departure` ends when the client leaves."""
        ticket = Ticket(asyncio.Event())
        if slot:
            if earlier := self.slots.get(slot):
                earlier.dropped.set()
            self.slots[slot] = ticket
        job = asyncio.ensure_future(self._in_its_lane(work, ticket))
        tasks = job, asyncio.ensure_future(departure), asyncio.ensure_future(ticket.dropped.wait())
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if not job.done():
                raise Dropped("a newer request took this one's slot, or its client left.")
            return job.result()
        finally:
            ticket.dropped.set()
            for task in tasks:
                task.cancel()
            if slot and self.slots.get(slot) is ticket:
                del self.slots[slot]

    async def _in_its_lane[T](self, work: Callable[[], T], ticket: Ticket) -> T:
        """The boxes decide how many tiles a photo has, so a count shows only once it runs that it is long.

        It then starts over in the other lane, and holds no decoded photo while it waits there.
        """
        self._count_quick_jobs(+1)
        try:
            return await asyncio.wrap_future(self._quick.submit(self._watched, work, ticket))
        except _TooLong:
            ticket.is_long = True
        finally:
            self._count_quick_jobs(-1)
        return await asyncio.wrap_future(self._long.submit(self._watched, work, ticket))

    def _count_quick_jobs(self, change: int) -> None:
        self._quick_jobs += change
        if self._quick_jobs:
            self._no_quick_jobs.clear()
        else:
            self._no_quick_jobs.set()

    def _watched[T](self, work: Callable[[], T], ticket: Ticket) -> T:
        with watched_by(partial(self._before_pass, ticket)):
            return work()

    def _before_pass(self, ticket: Ticket, done: int, total: int) -> None:
        if ticket.is_long:
            self._no_quick_jobs.wait(GIVE_WAY_SECONDS)
        elif total > MOST_QUICK_TILES:
            raise _TooLong
        if ticket.dropped.is_set():
            raise Dropped
        ticket.done, ticket.total = done, total
