"""Conversions to and from epoch seconds, which are in UTC if the plant's time zone is known."""

import datetime
import zoneinfo

import numpy as np
import pandas as pd

from pipeline.arrays import Array


def convert_to_zone(times: pd.Series, zone: str | None) -> pd.Series:
    """Convert `times` to `zone`. Naive times count as local, and ambiguous ones as summer time."""
    if times.dt.tz:
        return times.dt.tz_convert(zone) if zone else times.dt.tz_localize(None)
    return times.dt.tz_localize(zone, ambiguous=np.ones(len(times), bool), nonexistent="shift_forward")


def to_seconds(times: pd.DatetimeIndex | pd.Series) -> Array:
    index = pd.DatetimeIndex(times, copy=False)
    return np.where(index.isna(), np.nan, (index if index.unit == "us" else index.as_unit("us")).asi8 / 1e6)


def to_times(seconds: Array | list[float], zone: str | None) -> pd.DatetimeIndex:
    times = pd.DatetimeIndex(np.round(np.asarray(seconds) * 1e6).astype(np.int64).astype("datetime64[us]"))
    return times.tz_localize("UTC").tz_convert(zone) if zone else times


def format_iso(seconds: float, zone: str | None) -> str:
    time = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC) + datetime.timedelta(seconds=float(seconds))
    return (time.astimezone(zoneinfo.ZoneInfo(zone)) if zone else time.replace(tzinfo=None)).isoformat()


def format_timestamp(seconds: float, zone: str | None) -> str:
    return format_iso(seconds, zone).replace("T", " ")


def format_minute(seconds: float, zone: str | None) -> str:
    """Return the local date and time to the minute, for display."""
    return format_timestamp(seconds, zone)[:16]


def parse_timestamp(text: str, zone: str | None) -> float:
    """Convert a timestamp from a setting to epoch seconds. A naive one is local to `zone`."""
    time = pd.Timestamp(text)
    if time.tz is None and zone:
        time = time.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
    return float(time.as_unit("us").asm8.astype(np.int64) / 1e6)


def get_current_time(zone: str | None) -> float:
    """Return the current time in epoch seconds. Without `zone`, it is this machine's local time."""
    return parse_timestamp(str(pd.Timestamp.now(zone)), zone)
