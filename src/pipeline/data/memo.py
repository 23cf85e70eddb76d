"""Small results of the previous run, by a digest of their inputs."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeline.arrays import Array


@dataclass
class Memo:
    """Values must survive a round trip through JSON. Only `current`, which has those in use, needs to be stored."""

    previous: dict[str, Any] = field(default_factory=dict)
    current: dict[str, Any] = field(default_factory=dict)

    def get_value(self, key: str) -> Any:
        """None if `key` is unknown."""
        if key in self.previous:
            self.current.setdefault(key, self.previous[key])
        return self.current.get(key)

    def get_or_compute[T](self, key: str, compute: Callable[[], T]) -> T:
        if self.get_value(key) is None:
            self.current[key] = compute()
        return self.current[key]


def compute_key(*inputs: str | Array) -> str:
    checksum = hashlib.sha256(repr(list(map(len, inputs))).encode())
    for item in inputs:
        checksum.update(item.encode() if isinstance(item, str) else np.ascontiguousarray(item).data)
    return checksum.hexdigest()
