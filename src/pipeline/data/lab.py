"""Turn lab files, or the target's column in the process files, into one result for each sample."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.data.clock import convert_to_zone, format_timestamp, to_seconds
from pipeline.data.freezes import POSTED_PREFIX
from pipeline.data.process import apply_aliases, require_columns, require_zone
from pipeline.data.readers.column_names import normalize_name
from pipeline.data.readers.export import Export, Source, read_export
from pipeline.data.readers.header import NoRowsError
from pipeline.data.specimens import average_weakest_sixth
from pipeline.durations import parse_duration
from pipeline.errors import InputError
from pipeline.settings import FileLayout, PrepareSettings

ENTRY_COLUMNS = ["time", "value", "reported", "batch", "file", "line", "arrival"]
NO_ENTRIES = pd.DataFrame(columns=ENTRY_COLUMNS)  # Building it takes a tenth of the time of one prediction.
SLOPE_TOLERANCE = 1e-3  # relative; heuristic that allows for rounding in interpolated values


def read_lab(sources: Sequence[Source], settings: PrepareSettings, *, check_zone: bool = True) -> list[Export]:
    """Read the target's column and its times from each source. Files without rows are skipped."""
    time_columns = {"reported": settings.reported, "until": settings.sampled_until}
    times = {key: column for key, column in time_columns.items() if column}
    columns = [settings.target, *(alias for alias, name in settings.aliases.items() if name == settings.target)]
    exports = []
    for source in sources:
        try:
            export = read_export(source, settings.lab_files, settings.timezone, settings.batch, times, columns, True)
        except NoRowsError:  # An export may be empty, as after a weekend.
            continue
        apply_aliases(export, settings.aliases)
        if export.numbers.columns.empty:
            _require_target(source, export.name, settings)
        if check_zone:
            require_zone(export, settings.timezone)
        exports.append(export)
    return exports


def has_column(source: Source, name: str, layout: FileLayout, zone: str | None = None) -> bool:
    """Whether a lab file has numbers for the analyte `name`."""
    columns = read_export(source, layout, zone, is_lab=True).numbers.columns
    return normalize_name(name) in map(normalize_name, columns)


def _require_target(source: Source, name: str, settings: PrepareSettings) -> None:
    """Raise for a file without the target, unless it only holds another analyte or no row that `where` selects."""
    layout = settings.lab_files
    if not layout.tag_per_file:
        unfiltered = layout.model_copy(update={"where": {}})
        export = read_export(source, unfiltered, settings.timezone, is_lab=True)
        if not (layout.where and any(normalize_name(settings.target) in normalize_name(tag) for tag in export.numbers)):
            require_columns(name, export.numbers.columns, [settings.target], "Correct the target's name or the file.")


def extract_lab_entries(exports: Sequence[Export], settings: PrepareSettings, batch_ends: pd.Series) -> pd.DataFrame:
    """Return a row of `ENTRY_COLUMNS` per lab value. `batch_ends` has the time of each batch's last process row."""
    tables = [_extract_entries(export, settings, batch_ends) for export in exports if settings.target in export.numbers]
    return _join_entries(tables) if tables else NO_ENTRIES.copy(deep=False)


def _join_entries(tables: list[list[Array]]) -> pd.DataFrame:
    columns = dict(zip(ENTRY_COLUMNS, map(np.concatenate, zip(*tables, strict=True)), strict=True))
    has_time = ~np.isnan(columns["time"])
    return pd.DataFrame({name: column[has_time] for name, column in columns.items()}).astype(
        {"batch": "str", "file": "str"}
    )


def _extract_entries(export: Export, settings: PrepareSettings, batch_ends: pd.Series) -> list[Array]:
    """Return `ENTRY_COLUMNS` as arrays, since a night does this for each of thousands of deliveries."""
    posted, value = "posted" in export.keys, export.numbers[settings.target].to_numpy()
    is_entry = ~np.isnan(value) | posted
    keys = export.keys if is_entry.all() else export.keys[is_entry]
    batch, batch_end = np.full(len(keys), "", object), np.full(len(keys), np.nan)
    if "batch" in keys:
        labels = keys["batch"].fillna("")
        batch, batch_end = labels.to_numpy(object), labels.map(batch_ends).to_numpy(float)
    if "time" in keys:
        sampled = to_seconds(keys["time"]) if posted else _get_sampled_times(keys, settings)
    elif "batch" in keys:
        sampled = batch_end
    else:
        raise InputError(
            f"{export.name} has no column of dates and times, nor a batch column. Name one with --time or --batch."
        )
    sample_end = np.fmax(sampled, to_seconds(keys["until"])) if "until" in keys else sampled
    reported = sample_end + parse_duration(settings.lab_delay)
    if "reported" in keys:
        reported = to_seconds(keys["reported"]) if posted else _get_reported_times(export, keys, sample_end, settings)
    # A sample taken after its batch has ended describes the batch's end.
    time = np.where(batch_end < sampled, batch_end, (sampled + sample_end) / 2) - parse_duration(settings.ahead)
    names, arrival = np.full(len(keys), export.name, object), np.broadcast_to(keys.get("arrival", 0), len(keys))
    return [time, value[is_entry], reported, batch, names, export.numbers.index.to_numpy()[is_entry], arrival]


def _get_sampled_times(keys: pd.DataFrame, settings: PrepareSettings) -> Array:
    times = keys["time"]
    if "time is a date" not in keys or settings.sampling_hour is None:
        return to_seconds(times)
    local_times = times.dt.tz_localize(None) + pd.Timedelta(hours=settings.sampling_hour)
    shifted = convert_to_zone(local_times, settings.timezone)
    return np.where(keys["time is a date"], to_seconds(shifted), to_seconds(times))


def _get_reported_times(export: Export, keys: pd.DataFrame, sample_end: Array, settings: PrepareSettings) -> Array:
    """Return the reported times in epoch seconds.

    A missing time is infinite, so its result is never fed back. A date without a time of day means the end of that
    day, unless the sampled time is also a date and `sampling_hour` is not set.
    """
    times = keys["reported"]
    is_daily = np.asarray(keys.get("time is a date", False)) & (settings.sampling_hour is None)
    reported = to_seconds(times) + 86400 * (keys["reported is a date"].to_numpy() & np.logical_not(is_daily))
    if len(early := np.flatnonzero(reported < sample_end)):
        index = early[0]
        reported_at, sampled_at = (format_timestamp(time[index], settings.timezone) for time in (reported, sample_end))
        raise InputError(
            f"{export.name}, line {times.index[index]}: the result was reported at {reported_at}, before it was "
            f"sampled at {sampled_at}. Correct the line, or check `time` and `reported`."
        )
    return np.where(np.isnan(reported), np.inf, reported)


def combine_entries(entries: pd.DataFrame, settings: PrepareSettings, notes: list[str]) -> pd.DataFrame:
    """Reduce `entries` to results in order of reported time, and append the counts to `notes`.

    Values of one sample that are reported together are repeats, and are combined as `settings.repeats` says. A value
    that arrives later, is reported later, or stands in a later file is a correction, in that order of precedence. Held
    and interpolated values are dropped if `settings` says so.
    """
    results = entries
    if entries["time"].duplicated().any():
        # Each post stands alone, as a file does, although the archive keeps many in one table.
        post = entries["arrival"].where(entries["file"].str.startswith(POSTED_PREFIX), 0)
        samples = entries.assign(post=post).groupby(["time", "reported", "file", "post"], sort=False)
        combine = average_weakest_sixth if settings.repeats == "weakest-sixth" else "mean"
        labels = {"batch": ("batch", "first"), "line": ("line", "first"), "arrival": ("arrival", "max")}
        results = samples.agg(value=("value", combine), **labels).reset_index().sort_values("arrival", kind="stable")
        if repeat_count := len(entries) - len(results):
            notes.append(f"{repeat_count:,} repeats were combined with their sample ({settings.repeats})")
        results = results[np.isfinite(results["reported"]) | ~results.duplicated("time", keep="last")]
        results = results.sort_values(["time", "arrival", "reported"])
        # A correction cannot be known before the value that it corrects.
        results = results.assign(reported=results.groupby("time")["reported"].cummax())
        results = results.drop_duplicates(["time", "reported"], keep="last")
        results = results[(results["time"].diff() != 0) | (results["value"].diff() != 0)]
        if correction_count := int(results["time"].duplicated().sum()):
            notes.append(f"{correction_count:,} lab results were corrected later")
    results = results.sort_values(["time", "reported"])
    if settings.interpolated:
        results = _drop_interpolated(results, notes)
    if settings.held and (held := is_held(results)).any():
        longest = int(held.groupby((~held).cumsum()).sum().max()) + 1
        notes.append(
            f"{held.sum():,} held lab values were dropped; the longest stretch, {longest:,} rows, is one result"
        )
        results = results[~held]
    return results.sort_values(["reported", "time"])[ENTRY_COLUMNS].reset_index(drop=True)


def is_held(results: pd.DataFrame) -> pd.Series:
    """Return a mask of the results that repeat the previous value within a batch."""
    return (results["value"].diff() == 0) & (results["batch"] == results["batch"].shift())


def is_collinear(results: pd.DataFrame) -> pd.Series:
    """Return a mask of the results that lie on a sloping line between their neighbours."""
    slope = results["value"].diff() / results["time"].diff()
    return (slope != 0) & ((slope.shift(-1) - slope).abs() <= SLOPE_TOLERANCE * slope.abs())


def _drop_interpolated(results: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    collinear = is_collinear(results)
    if collinear.any():
        notes.append(f"{int(collinear.sum()):,} lab values on a straight line between two results were dropped")
    # A value is known not to be interpolated only once the next one arrives, so it is reported no earlier.
    return results.assign(reported=np.fmax(results["reported"], results["time"].shift(-1)))[~collinear]
