import threading
from collections.abc import Callable, Hashable
from typing import Any

from cachetools import LRUCache


class Memo:
    """A least-recently-used cache that threads can share."""

    def __init__(self, capacity: int, size_of: Callable[[Any], int] | None = None) -> None:
        self._lock = threading.Lock()
        self._values: LRUCache[Hashable, Any] = LRUCache(capacity, size_of)

    def get(self, key: Hashable) -> Any:
        with self._lock:
            try:
                return self._values[key]
            except KeyError:
                return None

    def put(self, key: Hashable, value: Any) -> None:
        with self._lock:
            if self._values.getsizeof(value) <= self._values.maxsize:
                self._values[key] = value
