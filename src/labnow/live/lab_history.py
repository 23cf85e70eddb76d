"""A sensor's lab results from all sources, each with the history of its changes."""

import datetime
import math

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from flows.ingest.posted import format_posted_time
from flows.workspace.audit import AuditEntry, find_failed_ids, read_entries
from labnow.live.lab_results import ResultState, explain_result
from labnow.live.payloads import parse_posted_time
from labnow.live.sensor import LiveSensor
from labnow.live.store import SensorSnapshot
from pipeline.arrays import to_optional
from pipeline.data.clock import format_iso, to_times
from pipeline.data.freezes import POSTED_PREFIX
from pipeline.data.lab import combine_entries
from pipeline.durations import parse_duration
from pipeline.settings import PrepareSettings

ACTION_PREFIX = "lab "  # of the audit trail's actions


class HistoryItem(BaseModel):
    changed_at: str | None = Field(description="by the wall clock; null for the files given to `init`")
    action: str = Field(description="`entered`, `corrected`, `withdrawn` or `delivered`")
    value: float | None
    user: str | None = Field(description="null for a file or a database")
    source: str = Field(description="`api`, or the delivery's name")
    reason: str = ""


class StoredResult(BaseModel):
    time: str = Field(description="when it was sampled")
    value: float | None = Field(description="null if it is withdrawn")
    reported: str | None
    batch: str
    state: ResultState
    message: str = Field(description="the state, as a sentence")
    undo_id: str | None = Field(description="of its latest change, if that can be undone")
    history: list[HistoryItem] = Field(description="oldest first")


class ResultPage(BaseModel):
    total: int = Field(description="how many results match")
    items: list[StoredResult] = Field(description="newest first")


def list_results(
    sensor: LiveSensor, search: str, start: str | None, end: str | None, offset: int, limit: int
) -> ResultPage:
    snapshot, changes = sensor.snapshot, read_lab_changes(sensor)
    settings, latest = snapshot.saved.settings, select_latest_values(snapshot)[::-1]
    first = parse_posted_time(start, settings.timezone, "`start`")[1] if start else -math.inf
    last = parse_posted_time(end, settings.timezone, "`end`")[1] if end else math.inf
    latest = latest[(latest["time"] + parse_duration(settings.ahead)).between(first, last)]
    if words := search.casefold().split():
        latest = latest[_match_words(latest, words, changes, settings)]
    page = latest[min(offset, len(latest)) :][:limit]
    deliveries = _list_deliveries(snapshot, page, changes)
    with sensor.store.lock:
        items = [
            _describe_result(snapshot, row, deliveries.get(row["time"], []), changes) for _, row in page.iterrows()
        ]
    return ResultPage(total=len(latest), items=items)


def select_latest_values(snapshot: SensorSnapshot) -> pd.DataFrame:
    """A row of `ENTRY_COLUMNS` for each sample, in order of time. Unlike the timeline, it has the unused ones too."""
    entries = snapshot.entries
    combined = combine_entries(entries, snapshot.saved.settings, []) if len(entries) else entries
    return combined.drop_duplicates("time", keep="last").astype({"time": float, "value": float}).sort_values("time")


def read_lab_changes(sensor: LiveSensor) -> dict[str, list[AuditEntry]]:
    """The acknowledged changes in the audit log, by sampled time."""
    failed_ids, changes = (
        find_failed_ids(entries := read_entries(sensor.store.workspace)),
        dict[str, list[AuditEntry]](),
    )
    for entry in entries:
        if entry.sensor == sensor.name and entry.action.startswith(ACTION_PREFIX) and entry.id not in failed_ids:
            changes.setdefault(entry.subject, []).append(entry)
    return changes


def format_sampled_time(process_time: float, settings: PrepareSettings) -> str:
    return format_posted_time(process_time + parse_duration(settings.ahead), settings.timezone)


def _describe_result(
    snapshot: SensorSnapshot, row: pd.Series, delivered: list[HistoryItem], changes: dict[str, list[AuditEntry]]
) -> StoredResult:
    settings, value = snapshot.saved.settings, to_optional(row["value"])
    logged = changes.get(time := format_sampled_time(row["time"], settings), [])
    state, message = explain_stored_result(snapshot, row["time"], value)
    posted = [
        HistoryItem.model_validate(
            entry.model_dump(include={"user", "source", "reason"})
            | {"changed_at": entry.time.astimezone().isoformat(), "value": entry.new}
            | {"action": entry.action.removeprefix(ACTION_PREFIX)}
        )
        for entry in logged
    ]
    return StoredResult(
        time=time,
        value=value,
        reported=format_iso(row["reported"], settings.timezone) if math.isfinite(row["reported"]) else None,
        batch=row["batch"],
        state=state,
        message=message,
        undo_id=logged[-1].id if logged and logged[-1].new == value else None,
        history=sorted([*delivered, *posted], key=_get_change_time),
    )


def explain_stored_result(snapshot: SensorSnapshot, time: float, value: float | None) -> tuple[ResultState, str]:
    """The caller holds the store's lock."""
    if is_frozen_result(snapshot, time, value):
        return "frozen", "It is not used, since feedback was frozen when it came."
    return explain_result(snapshot.timeline, snapshot.saved.settings, time, value)


def is_frozen_result(snapshot: SensorSnapshot, time: float, value: float | None) -> bool:
    results = snapshot.timeline.results
    if value is None or not snapshot.freeze_changes or value in results.value[results.time == time][-1:]:
        return False
    return bool((snapshot.entries["time"][snapshot.find_frozen_entries()] == time).any())


def _list_deliveries(
    snapshot: SensorSnapshot, page: pd.DataFrame, changes: dict[str, list[AuditEntry]]
) -> dict[float, list[HistoryItem]]:
    """By time, the values that the audit log lacks: those of files, of a database, and of posts from before it."""
    settings, items = snapshot.saved.settings, dict[float, list[HistoryItem]]()
    entries = snapshot.entries[snapshot.entries["time"].isin(page["time"])]
    if entries.empty:
        return items
    logged = {time: changes.get(format_sampled_time(time, settings)) for time in page["time"]}
    logged_since = {time: found[0].time.timestamp() * 1e6 if found else math.inf for time, found in logged.items()}
    is_logged = entries["file"].str.startswith(POSTED_PREFIX) & (
        entries["arrival"] >= entries["time"].map(logged_since)
    )
    unfiltered = settings.model_copy(update={"held": False, "interpolated": False})
    for row in combine_entries(entries[~is_logged], unfiltered, []).to_dict("records"):
        arrival = datetime.datetime.fromtimestamp(row["arrival"] / 1e6).astimezone() if row["arrival"] else None
        source = "api" if row["file"].startswith(POSTED_PREFIX) else row["file"]
        items.setdefault(row["time"], []).append(
            HistoryItem(
                changed_at=arrival.isoformat() if arrival else None,
                action="delivered",
                value=to_optional(row["value"]),
                user=None,
                source=source,
            )
        )
    return items


def _match_words(
    latest: pd.DataFrame, words: list[str], changes: dict[str, list[AuditEntry]], settings: PrepareSettings
) -> list[bool]:
    """A decimal comma matches a point, and a time matches with or without its `T`."""
    times = to_times(latest["time"].to_numpy() + parse_duration(settings.ahead), settings.timezone).tz_localize(None)
    logged = {
        subject[:19]: " ".join(f"{entry.user} {entry.reason} {entry.old or ''}" for entry in entries)
        for subject, entries in changes.items()
    }
    rows = zip(np.datetime_as_string(times.to_numpy(), "s").tolist(), latest["value"], latest["batch"], strict=True)
    texts = (
        f"{time} {'withdrawn' if math.isnan(value) else value} {batch} {logged.get(time, '')}".casefold()
        for time, value, batch in rows
    )
    return [all(word in text or word.replace(",", ".") in text for word in words) for text in texts]


def _get_change_time(item: HistoryItem) -> float:
    return datetime.datetime.fromisoformat(item.changed_at).timestamp() if item.changed_at else 0
