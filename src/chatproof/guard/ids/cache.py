"""A least-recently-used cache of encoded text, bounded in bytes."""

import threading
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

#: The text of a run, and whatever else its ids depend on.
Key = tuple[str, Any]
_ENTRY_OVERHEAD = 320


class RunCache:
    def __init__(self, capacity: int) -> None:
        self.capacity, self.size = capacity, 0
        self._entries: OrderedDict[Key, array[int]] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return RunCache, (self.capacity,)  # One process's requests are not sent to another.

    def get_all(self, keys: Sequence[Key]) -> dict[Key, Sequence[int]]:
        found: dict[Key, Sequence[int]] = {}
        with self._lock:
            for key in keys:
                if (ids := self._entries.get(key)) is not None:
                    self._entries.move_to_end(key)
                    found[key] = ids
        return found

    def put(self, key: Key, ids: Sequence[int]) -> None:
        if _cost(key, ids) > self.capacity:
            return
        with self._lock:
            if key not in self._entries:
                self._entries[key] = array("I", ids)
                self.size += _cost(key, ids)
            while self.size > self.capacity:
                self.size -= _cost(*self._entries.popitem(last=False))


def _cost(key: Key, ids: Sequence[int]) -> int:
    text = key[0]
    return len(text) * (1 if text.isascii() else 8) + 4 * len(ids) + _ENTRY_OVERHEAD
