"""The log of served values, as the API gives it."""

import math
from typing import Any

from flows.ingest.journal import open_journal
from flows.ingest.served import read_served_values
from labnow.live.payloads import parse_posted_time
from labnow.live.responses import NUMBER_FIELDS
from labnow.live.sensor import LiveSensor
from pipeline.data.clock import format_iso
from pipeline.errors import InputError

MAX_VALUES = 100_000  # in one answer, which is then about 20 MB


def parse_period(start: str | None, end: str | None, zone: str | None) -> tuple[float, float]:
    first = parse_posted_time(start, zone, "`start`")[1] if start else -math.inf
    return first, parse_posted_time(end, zone, "`end`")[1] if end else math.inf


def require_max_values(count: int) -> None:
    if count > MAX_VALUES:
        raise InputError(f"Over {MAX_VALUES:,} values were served for that period. Narrow `start` and `end`.")


def list_served_values(sensor: LiveSensor, start: str | None, end: str | None) -> list[dict[str, Any]]:
    first, last = parse_period(start, end, zone := sensor.snapshot.saved.settings.timezone)
    directory = sensor.store.workspace.get_served_directory(sensor.store.record.name, sensor.name)
    with open_journal(sensor.store.workspace, sensor.name) as journal:
        table = read_served_values(journal, directory, first, last, MAX_VALUES)
    require_max_values(len(table))
    return [
        {"time": format_iso(row["time"], zone), "served_at": format_iso(row["served"], zone or "UTC")}
        | {key: None if math.isnan(row[key]) else row[key] for key in NUMBER_FIELDS}
        | {key: row[key] for key in ("status", "version", "feedback_frozen")}
        for row in table.assign(correction=table["prediction"] - table["base_prediction"]).to_dict("records")
    ]
