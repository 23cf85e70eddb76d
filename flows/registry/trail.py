"""The whole audit trail: the log, the registries' switches, and the commits of params.yaml."""

import csv
import datetime
import io
import json
from collections.abc import Iterable
from contextlib import suppress

from pydantic import Field, JsonValue

from flows.registry.store import Registry
from flows.workspace.audit import FAILED, AuditEntry, find_failed_ids, read_entries
from flows.workspace.paths import Workspace
from flows.workspace.settings_audit import drop_repeated_changes, iterate_committed_changes
from pipeline.data.spreadsheet import escape_formula
from pipeline.errors import InputError

COLUMNS = ["time", "user", "source", "sensor", "action", "subject", "old", "new", "reason", "error", "id"]


class TrailEntry(AuditEntry):
    error: str = Field("", description="why the change was not acknowledged; empty if it was")


def read_trail(workspace: Workspace, start: str | None, end: str | None, sensor: str | None) -> list[TrailEntry]:
    """In order of time. With `sensor`, its entries and those of the whole workspace."""
    first, last = _parse_bound(start, "start", datetime.time.min), _parse_bound(end, "end", datetime.time.max)
    if first and last and first > last:
        raise InputError(f"The start, {start}, is after the end, {end}.")
    logged, committed = read_entries(workspace), list(iterate_committed_changes(workspace))
    switches = [entry for name in workspace.list_known_sensors() for entry in Registry(workspace, name).list_switches()]
    by_id = {entry.id: entry for entry in (*committed, *switches, *logged) if entry.action != FAILED}
    errors = find_failed_ids(logged)
    entries = sorted(by_id.values(), key=lambda entry: entry.time)
    return [
        TrailEntry(**dict(entry), error=errors.get(entry.id, ""))
        for entry in drop_repeated_changes(entries, {entry.id for entry in committed})
        if (first or entry.time) <= entry.time <= (last or entry.time) and entry.sensor in ("", sensor or entry.sensor)
    ]


def format_trail(entries: Iterable[TrailEntry]) -> str:
    """As CSV."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(COLUMNS)
    for entry in entries:
        fields = dict(entry) | {"time": entry.time.isoformat(timespec="seconds")}
        writer.writerow(_format_cell(fields[name]) for name in COLUMNS)
    return text.getvalue()


def _format_cell(value: JsonValue) -> str:
    if isinstance(value, str):
        return escape_formula(value)
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _parse_bound(text: str | None, name: str, time_of_day: datetime.time) -> datetime.datetime | None:
    """A time without an offset is this machine's local time, and a date stands for `time_of_day` on it."""
    if not text:
        return None
    try:
        bound = datetime.datetime.fromisoformat(text)
        with suppress(ValueError):
            bound = datetime.datetime.combine(datetime.date.fromisoformat(text), time_of_day)
        return bound.astimezone()
    except ValueError, OverflowError, OSError:
        raise InputError(f"The {name} is {text!r:.60}; write it as 2026-03-11 or 2026-03-11T22:00.") from None
