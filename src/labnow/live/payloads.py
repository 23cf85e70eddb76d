"""Check what is posted, and give it the shape that the files have. A bad item refuses the whole request."""

import datetime
import math
import zoneinfo
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field

from flows.ingest.deliveries import BATCH, GRADE, TIME
from flows.ingest.posted import is_ambiguous
from flows.workspace.audit import MAX_REASON_LENGTH
from pipeline.data.clock import format_iso
from pipeline.data.dataset import ProcessRows
from pipeline.data.overlaps import is_jump_into_future, to_row_seconds
from pipeline.data.readers.export import normalize_batch_label
from pipeline.durations import parse_duration
from pipeline.errors import InputError
from pipeline.settings import PrepareSettings

MAX_MAGNITUDE = 1e30  # of a reading; larger ones are error codes
MAX_LEAD = 2 * 86400.0  # of the clock and of the newest row; beyond that, the year is mistyped
MAX_LABEL_LENGTH = 100  # characters, of a batch or a grade
DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE = 50, 1000  # items; a screen or two, and an answer of under 1 MB
Offset = Annotated[int, Query(ge=0, description="how many items to skip")]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)]
Reason = Annotated[str, Field(max_length=MAX_REASON_LENGTH, description="why, for the audit trail")]


class LabResult(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    time: str = Field(description="when it was sampled", examples=["2026-03-11T22:00:00"])
    value: float | None = Field(description="null withdraws the result of that time")
    reported: str | None = Field(None, description="from when it may be used; by default, from now on")
    batch: Annotated[str, Field(max_length=MAX_LABEL_LENGTH)] | int | None = None  # The limit refuses surrogates too.
    reason: Reason = ""


def parse_posted_time(text: Any, zone: str | None, location: str) -> tuple[str, float]:
    """Return it as standard ISO 8601, and in seconds since 1970."""
    try:
        parsed = datetime.datetime.fromisoformat(text)
    except TypeError, ValueError:
        raise InputError(f"{location} is {text!r:.60}; write it as 2026-03-11T22:00:00.") from None
    if parsed.tzinfo and not zone:
        raise InputError(
            f"{location} has an offset, and this sensor's times have none. Leave it off, or set `timezone`."
        )
    if not 1900 < parsed.year < 2200:
        raise InputError(f"{location} is {text}, which cannot be right. Check the sender's clock.")
    if zone and not parsed.tzinfo and is_ambiguous(parsed, zone):
        raise InputError(f"{location} is {text}, when the clocks changed in {zone}. Add its offset from UTC.")
    local_zone = zoneinfo.ZoneInfo(zone) if zone else datetime.UTC
    return parsed.isoformat(), parsed.replace(tzinfo=parsed.tzinfo or local_zone).timestamp()


def is_valid_reading(value: Any) -> bool:
    """`isinstance` would take a boolean for a number."""
    return type(value) in (int, float) and abs(value) < MAX_MAGNITUDE


def parse_readings(
    items: list[dict[str, Any]], settings: PrepareSettings, tags: list[str]
) -> tuple[list[dict[str, Any]], ProcessRows]:
    """Return the records to store, and their rows, in the order given. `tags` are those to keep."""
    layout, column = settings.process_files, {tag: index for index, tag in enumerate(tags)}
    if layout.interval:
        raise InputError("This sensor was trained on rows without a clock, so it cannot take live readings.")
    column |= {alias: column[tag] for alias, tag in settings.aliases.items() if tag in column}
    values, times, records = np.full((len(items), len(tags)), np.nan), np.empty(len(items)), []
    for row, item in enumerate(items):
        location, record = f"Row {row + 1}:", dict[str, Any]()
        record[TIME], times[row] = parse_posted_time(item.get("time"), settings.timezone, f"{location} `time`")
        if settings.batch:
            record[BATCH] = _parse_label(
                item.get(settings.batch, item.get("batch")), settings.batch, "batch number", row
            )
        if settings.grade:
            record[GRADE] = _parse_label(item.get(settings.grade, item.get("grade")), settings.grade, "grade", row)
        for name in filter(column.__contains__, item):
            if (value := item[name]) is None:
                continue
            if not is_valid_reading(value):
                raise InputError(f"{location} {name!r} is {value!r:.60}. Send a number, or null for no reading.")
            record[tag := tags[column[name]]] = float(value)
            is_missing_code = value in layout.missing and tag not in layout.never_missing
            values[row, column[name]] = math.nan if is_missing_code else value
        records.append(record)
    times = to_row_seconds(times, settings)
    batches, grades = (np.array([record.get(key, "") for record in records], str) for key in (BATCH, GRADE))
    return records, ProcessRows(times, values, batches, tags, grades if settings.grade else None)


def require_present_times(known: ProcessRows, rows: ProcessRows, limit: float, settings: PrepareSettings) -> None:
    """One row that is dated in the future would be the latest, and hide all that follow it."""
    layout = settings.process_files
    limit += parse_duration(layout.averaged_over) + parse_duration(layout.resample)
    if not (is_ahead := rows.time > limit).any():
        return
    earlier, row = np.concatenate([known.time[-1000:], rows.time[~is_ahead]]), int(np.argmax(is_ahead))
    has_jumped = not settings.simulated and is_jump_into_future(rows.time[is_ahead].min(), limit, earlier)
    if has_jumped or rows.time[row := int(rows.time.argmax())] > max(limit, known.time[-1]) + MAX_LEAD:
        advice = "" if settings.timezone else ", or set the plant's `timezone`"
        raise InputError(
            f"Row {row + 1}: `time` is {format_iso(rows.time[row], settings.timezone)}, which is in the future and "
            f"cannot be right. Check the sender's clock{advice}."
        )


def _parse_label(label: Any, column: str, meaning: str, row: int) -> str:
    is_encodable = str(label).encode(errors="replace").decode() == str(label)  # JSON allows lone surrogates.
    if type(label) not in (str, int, float) or not (is_encodable and 0 < len(str(label).strip()) <= MAX_LABEL_LENGTH):
        raise InputError(f"Row {row + 1}: {column!r} must hold the {meaning}.")
    return normalize_batch_label(str(label))


def merge_duplicate_times(rows: ProcessRows) -> ProcessRows:
    """In time order; of several readings for one time and tag, the last wins."""
    if (np.diff(rows.time) > 0).all():
        return rows
    last_indices = len(rows) - 1 - np.unique(rows.time[::-1], return_index=True)[1]
    return replace(rows[last_indices], values=pd.DataFrame(rows.values).groupby(rows.time).last().to_numpy())


def require_contiguous_batches(known: ProcessRows, rows: ProcessRows) -> None:
    """A batch that comes back would block the next training, which needs each batch in one piece."""
    if rows.batch[0] and not (rows.time[0] > known.time[-1] and (rows.batch == known.batch[-1]).all()):
        order = np.argsort(np.concatenate([known.time, rows.time]), kind="stable")
        batch = np.concatenate([known.batch, rows.batch])[order]
        names, counts = np.unique(batch[np.append(True, batch[1:] != batch[:-1])], return_counts=True)
        if counts.max() > 1:
            raise InputError(f"Batch {str(names[counts.argmax()])!r} would come back after another batch.")
