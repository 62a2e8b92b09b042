"""What the server remembers between requests. It lies in memory, within a bound, and never on disk."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable

from ssd_deploy.errors import InputError


class Forgotten(InputError):
    """An id is unknown, or what it named has made room for something newer."""


class Store[T]:
    """The least recently used goes first. The newest always stays."""

    def __init__(self, kind: str, most_items: int, most_bytes: int, size_of: Callable[[T], int]) -> None:
        self._kind, self._most_items, self._most_bytes, self._size_of = kind, most_items, most_bytes, size_of
        self._items, self._lock = OrderedDict[Hashable, tuple[T, int]](), threading.Lock()
        self.bytes = 0

    def find(self, key: Hashable) -> T | None:
        with self._lock:
            if key not in self._items:
                return None
            self._items.move_to_end(key)
            return self._items[key][0]

    def get(self, key: Hashable) -> T:
        if (item := self.find(key)) is None:
            raise Forgotten(f"the server has no {self._kind} with this id, or no longer. Send the upload again.")
        return item

    def put(self, key: Hashable, item: T) -> T:
        size = self._size_of(item)
        with self._lock:
            self.bytes += size - self._items.pop(key, (item, 0))[1]
            self._items[key] = item, size
            while len(self._items) > 1 and (len(self._items) > self._most_items or self.bytes > self._most_bytes):
                self.bytes -= self._items.popitem(last=False)[1][1]
        return item
