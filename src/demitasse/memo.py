"""Keeping what was worked out for recent inputs."""

from typing import Any, TypeVar

Value = TypeVar("Value")


class Memo(dict[Any, Value]):
    """A dict that starts afresh when it is full. Unlike `lru_cache` on a method, it keeps no owner alive."""

    def __init__(self, most: int) -> None:
        self._most = most

    def keep(self, key: Any, value: Value) -> Value:
        if len(self) >= self._most:
            self.clear()
        self[key] = value
        return value
