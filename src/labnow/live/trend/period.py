"""The period that a request for the trend means."""

import numpy as np

from labnow.live.payloads import parse_posted_time
from labnow.live.sensor import LiveSensor
from pipeline.durations import parse_duration
from pipeline.errors import InputError
from pipeline.inference.timeline import MIN_TREND_ROWS

MIN_PERIOD, MAX_PERIOD = 1.0, 50 * 365 * 86400.0  # seconds; the bounds keep both ends valid dates


def resolve_period(sensor: LiveSensor, start: str | None, end: str | None, period: str | None) -> tuple[float, float]:
    """Return the start and the end in epoch seconds.

    By default the period ends now, and spans the recent lab results or the current batch.
    """
    zone, newest = sensor.snapshot.saved.settings.timezone, sensor.timeline.newest
    if start and period:
        raise InputError("Give `start` or `period`, not both.")
    if start:
        first = parse_posted_time(start, zone, "`start`")[1]
        last = parse_posted_time(end, zone, "`end`")[1] if end else max(newest, sensor.clock.get_time())
        if last - first < MIN_PERIOD:
            raise InputError(f"The period's start ({start}) must be before its end ({end or 'now'}).")
        return first, last
    duration = _parse_period(period) if period else _get_default_duration(sensor)
    if end:
        last = parse_posted_time(end, zone, "`end`")[1]
    else:
        now = sensor.clock.get_time()
        # Long after the last reading, a period that ends now would be empty.
        last = now if 0 < now - newest < duration / 2 and not sensor.snapshot.saved.settings.simulated else newest
    return last - duration, last


def _parse_period(period: str) -> float:
    try:
        duration = parse_duration(period)
    except ValueError as error:
        raise InputError(f"`period`: {error}.") from None
    if not MIN_PERIOD <= duration <= MAX_PERIOD:
        raise InputError(f"`period` is {period!r}, and must be from one second to 50 years.")
    return duration


def _get_default_duration(sensor: LiveSensor) -> float:
    with sensor.store.lock:
        rows = sensor.timeline.rows[sensor.timeline.find_trend_start() :]
        if rows.batch[-1]:  # Earlier batches may be days apart, which would leave each a sliver.
            return max(float(np.ptp(rows.time[rows.batch == rows.batch[-1]])), MIN_TREND_ROWS * rows.step)
        return max(float(np.ptp(rows.time)), MIN_PERIOD)
