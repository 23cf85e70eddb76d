"""Rebuild the rows of a gap from a server's history, each from the values that were known at its time."""

import asyncio
import bisect
import itertools
import math
import time

from asyncua import ua

from labnow.opcua.inputs import TagRule
from labnow.opcua.session import Sample, Session, get_status_name

WINDOW_VALUES = 20_000  # per request if each tag is logged once a second; decoding as many takes a fraction of a second
MAX_WINDOW_GROWTH = 4  # where the history is sparse; it may be dense again in the next window
TIME_LIMIT = 60.0  # seconds for one gap, during which the sensor is still `down`
MAX_LOGGING_PAUSE = 1.5  # intervals without any logged value, beyond which the server was not logging
# The latest value with its source time, by the index of the first tick that is not before it.
type TickValues = dict[int, tuple[float, ua.DataValue]]
type Row = tuple[float, dict[str, float | str | None]]  # a time, and the readings by tag


async def read_history_rows(
    session: Session, rules: dict[str, TagRule], ticks: list[float], interval: float, current: Sample
) -> list[Row]:
    """Return a row for each of `ticks` at which the server was logging. All times are on the server's clock.

    It reads backwards, so that the time limit costs the oldest rows, which the next prediction needs least.

    Parameters:
        current: The read after the gap. A value in it that has not changed since a tick also holds for that tick.
    """
    if not ticks:
        return []
    nodes, deadline = list(dict.fromkeys(rule.node for rule in rules.values())), time.monotonic() + TIME_LIMIT
    latest: dict[str, TickValues] = {node: {} for node in nodes}
    end, first, window = ticks[-1], ticks[0] - MAX_LOGGING_PAUSE * interval, WINDOW_VALUES / len(nodes)
    logged_nodes, max_window = nodes, MAX_WINDOW_GROWTH * window
    while end > first and logged_nodes and time.monotonic() < deadline:
        start = max(first, end - window)
        history = await session.read_history(logged_nodes, start, end)
        for node, values in history.items():
            _add_values(latest[node], values, ticks)
        end, logged_nodes = start, list(history)
        window = min(max_window, window * WINDOW_VALUES / max(1, sum(map(len, history.values()))))
    if not any(latest.values()):
        return []
    return await asyncio.to_thread(_build_rows, latest, rules, ticks, end, interval, current)


def _build_rows(
    latest: dict[str, TickValues],
    rules: dict[str, TagRule],
    ticks: list[float],
    start: float,
    interval: float,
    current: Sample,
) -> list[Row]:
    """The history has been read from `start` on."""
    last_logged = [-math.inf] * (len(ticks) + 1)
    updates: dict[int, dict[str, ua.DataValue]] = {}  # by the index of the tick
    for node, by_index in latest.items():
        for index, (source_time, _) in by_index.items():
            last_logged[index] = max(last_logged[index], source_time)
        _add_values(by_index, [current.values[node]], ticks)
        for index, (_, value) in by_index.items():
            updates.setdefault(index, {})[node] = value
    rows: list[Row] = []
    held: dict[str, ua.DataValue] = {}
    for index, (tick, logged_time) in enumerate(zip(ticks, itertools.accumulate(last_logged, max), strict=False)):
        held |= updates.get(index, {})
        if tick >= start and tick - logged_time <= MAX_LOGGING_PAUSE * interval:
            known = ((tag, rule) for tag, rule in rules.items() if rule.node in held)
            readings = {tag: rule.to_reading(held[rule.node], tick)[0] for tag, rule in known}
            rows.append((tick, dict.fromkeys(rules) | readings))
    return rows


def _add_values(by_index: TickValues, values: list[ua.DataValue], ticks: list[float]) -> None:
    for value in values:
        if value.SourceTimestamp and get_status_name(value) not in ("BadBoundNotFound", "BadBoundNotSupported"):
            index = bisect.bisect_left(ticks, source_time := value.SourceTimestamp.timestamp())
            if index not in by_index or source_time >= by_index[index][0]:
                by_index[index] = source_time, value
