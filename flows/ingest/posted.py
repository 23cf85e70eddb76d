"""Rows and lab results that were posted to the API. Times are kept as text, and so follow a change of `timezone`."""

import datetime
import zoneinfo

import pandas as pd

from flows.ingest.deliveries import ARRIVAL, BATCH, GRADE, REPORTED, TIME, VALUE
from pipeline.data.clock import convert_to_zone, format_iso
from pipeline.data.process import apply_aliases
from pipeline.data.readers.export import Export, mask_missing_codes
from pipeline.settings import PrepareSettings

OFFSET_PATTERN = r"[+-]\d\d:\d\d(?::\d\d)?$"


def format_posted_time(seconds: float, zone: str | None) -> str:
    """The plant's local time. It has an offset only in the hour that the clocks repeat."""
    time = datetime.datetime.fromisoformat(format_iso(seconds, zone))
    local = time.replace(tzinfo=None)
    return (time if zone and is_ambiguous(local, zone) else local).isoformat()


def is_ambiguous(time: datetime.datetime, zone: str) -> bool:
    """Whether the clocks of `zone` skip or repeat the naive `time`."""
    local = time.replace(tzinfo=zoneinfo.ZoneInfo(zone))
    return local.utcoffset() != local.replace(fold=1).utcoffset()


def parse_posted_times(texts: pd.Series, zone: str | None) -> pd.Series:
    """A time without an offset is local to `zone`. Without a zone, an offset is ignored."""
    local = convert_to_zone(pd.to_datetime(texts.str.replace(OFFSET_PATTERN, "", regex=True), format="ISO8601"), zone)
    if zone and (has_offset := texts.str.contains(OFFSET_PATTERN)).any():
        local = local.mask(has_offset, pd.to_datetime(texts, format="ISO8601", utc=True).dt.tz_convert(zone))
    return local.dt.as_unit("us")


def read_posted_rows(table: pd.DataFrame, settings: PrepareSettings) -> Export:
    keys = _build_keys(table, settings)
    for key, column, is_used in (("batch", BATCH, settings.batch), ("grade", GRADE, settings.grade)):
        if is_used:
            labels = table.get(column, pd.Series("", table.index)).astype("str")
            keys[key] = labels.mask(labels == "")
    if settings.lab_in_process and settings.reported:  # A posted row cannot tell when its lab value was reported.
        keys = keys.assign(reported=keys["time"].mask(keys["posted"]), **{"reported is a date": False})
    export = Export("", table.select_dtypes("number").astype(float), keys, settings.process_files)
    apply_aliases(export, settings.aliases)
    export.numbers = export.numbers.reindex(columns=[*settings.columns, *[settings.target] * settings.lab_in_process])
    mask_missing_codes(export)
    return export


def read_posted_results(table: pd.DataFrame, settings: PrepareSettings) -> Export:
    """A missing value withdraws the result of its time."""
    keys = _build_keys(table, settings).assign(
        reported=parse_posted_times(table[REPORTED], settings.timezone), batch=table[BATCH]
    )
    keys = keys.drop_duplicates(["time", "reported", "arrival"], keep="last")  # Within a post, the last corrects.
    return Export("", pd.DataFrame({settings.target: table[VALUE].astype(float)}, keys.index), keys, settings.lab_files)


def _build_keys(table: pd.DataFrame, settings: PrepareSettings) -> pd.DataFrame:
    time = parse_posted_times(table[TIME], settings.timezone)
    return pd.DataFrame({"time": time, "arrival": table[ARRIVAL], "posted": True})
