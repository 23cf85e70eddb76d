"""The keys in which two dumps of settings differ."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple


class Difference(NamedTuple):
    key: str  # with dots between the levels
    old: Any
    new: Any

    def __str__(self) -> str:
        if isinstance(self.old, list) and isinstance(self.new, list):  # A list of tags may fill pages.
            added = [item for item in self.new if item not in self.old]
            removed = [item for item in self.old if item not in self.new]
            groups = {"added": added, "removed": removed}
            parts = [f"{verb} {', '.join(map(_format_value, items))}" for verb, items in groups.items() if items]
            if parts and len(added) < len(self.new):
                return f"{self.key}: {' and '.join(parts)}"
        return f"{self.key} from {_format_value(self.old)} to {_format_value(self.new)}"


def iterate_differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[Difference]:
    """A key that one side lacks counts as None there."""
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from iterate_differences(before, after, f"{prefix}{key}.")
        elif before != after:
            yield Difference(f"{prefix}{key}", before, after)


def _format_value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
