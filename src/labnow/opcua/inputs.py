"""From a node's value to a tag's reading, or to the reason why it is missing."""

import math
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from asyncua import ua

from labnow.live.payloads import is_valid_reading
from labnow.opcua.session import get_status_name, is_good
from pipeline.arrays import Array
from pipeline.durations import format_duration
from pipeline.inference.timeline import Timeline

# Heuristics. A server moves the source time only when the value changes, so the limit follows how often it does.
MIN_MAX_AGE = 30.0  # seconds; allows for a server that scans its devices slowly
MAX_AGE_FACTOR = 5  # times the longest usual time without a change, or the interval
MIN_CHANGE_SHARE = 0.05  # of the rows; a tag that changes less often is a setpoint or a state, and has no limit
MAX_FIT_ROWS = 20_000  # bounds the time to find a tag's limit
_unchanged_times: WeakKeyDictionary[Timeline, list[float]] = WeakKeyDictionary()  # a cache, with an item per tag


@dataclass(frozen=True)
class TagRule:
    """How to judge the value of one tag's node."""

    node: str
    max_age: float = math.inf
    rest_values: tuple[float, ...] = ()  # at which any age is plausible
    is_label: bool = False  # a batch number or a grade

    def to_reading(self, value: ua.DataValue, server_time: float) -> tuple[float | str | None, str]:
        """Return the reading, or None with the cause."""
        if not is_good(value):
            return None, f"has the status {get_status_name(value)}"
        content = value.to_python()
        if value.Value and value.Value.VariantType == ua.VariantType.Float and isinstance(content, float):
            content = float(str(np.float32(content)))  # As an export shows it, so that missing-value codes match.
        if self.is_label:
            content = content.Text if isinstance(content, ua.LocalizedText) else content
            is_valid = isinstance(content, str | int | float) and content == content and str(content).strip()
            return (str(content), "") if is_valid else (None, "is empty")
        if not (isinstance(content, int | float) and is_valid_reading(number := float(content))):
            return None, f"holds {content!r:.40}, which is no reading"
        is_old = value.SourceTimestamp and server_time - value.SourceTimestamp.timestamp() > self.max_age
        if is_old and number not in self.rest_values:
            return None, f"has a source time that is over {format_duration(self.max_age)} old"
        return number, ""


def compute_age_limits(timeline: Timeline, interval: float) -> dict[str, tuple[float, tuple[float, ...]]]:
    """Return `max_age` and `rest_values` by tag, from the rows that the version was trained on."""
    cleaner, rows = timeline.model.features.cleaner, timeline.rows
    if timeline not in _unchanged_times:
        rows = rows[: int(np.searchsorted(rows.time, timeline.model.trained_until))][-MAX_FIT_ROWS:]
        columns = np.ascontiguousarray(rows.select_tags(cleaner.tags_).values.T)
        _unchanged_times[timeline] = [_compute_unchanged_time(column, cleaner.step_) for column in columns]
    tags = zip(cleaner.tags_, _unchanged_times[timeline], cleaner.low_.tolist(), cleaner.high_.tolist(), strict=True)
    # A valve may rest at its limit, and a flow at zero.
    return {
        tag: (max(MIN_MAX_AGE, MAX_AGE_FACTOR * max(interval, unchanged_time)), (0.0, low, high))
        for tag, unchanged_time, low, high in tags
    }


def _compute_unchanged_time(values: Array, step: float) -> float:
    """The seconds for which a tag usually repeats its value at most. It counts rows, so that gaps add nothing."""
    indices = np.flatnonzero(np.isfinite(values))
    changes = indices[1:][np.diff(values[indices]) != 0]
    if len(changes) < max(2, MIN_CHANGE_SHARE * len(values)):
        return math.inf
    return step * float(np.quantile(np.diff(changes), 0.99) - 1)
