"""Assemble a sensor's `Dataset` from its files and settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.data import specimens
from pipeline.data.clock import parse_timestamp, to_seconds
from pipeline.data.dataset import (
    CONFIRMED,
    UNDATED,
    Dataset,
    LabResults,
    LazyRows,
    ProcessRows,
    StopRule,
    should_load_lazily,
)
from pipeline.data.freezes import POSTED_PREFIX, FreezePeriod, find_frozen_entries
from pipeline.data.lab import combine_entries, extract_lab_entries, read_lab
from pipeline.data.process import join_readings, load_matrix, read_process, require_columns
from pipeline.data.readers.export import Export, Source, check_same_series, format_names
from pipeline.durations import parse_duration
from pipeline.errors import InputError
from pipeline.settings import PrepareSettings

# A result that is reported after the last process row has a wrong date if its delay exceeds this many times the 90th
# percentile of the delays, and a day. A heuristic: the cost of a mistake is only that one result is not fed back.
MAX_DELAY_FACTOR, MIN_DELAY_LIMIT = 3, 86400.0


@dataclass
class AssembledData:
    """A dataset, with the exports and lab entries that it was built from."""

    dataset: Dataset
    process: list[Export]
    entries: pd.DataFrame  # every lab value, before repeats are combined
    results: pd.DataFrame  # the dataset's lab results, with their file and line
    notes: list[str]


def read_files(
    process: Sequence[Source], lab: Sequence[Source], settings: PrepareSettings
) -> tuple[list[Export], list[Export]]:
    return read_process(process, settings), read_lab(lab, settings)


def assemble_dataset(
    process: list[Export],
    lab: list[Export],
    settings: PrepareSettings,
    required_tags: list[str] | None = None,
    freezes: Sequence[FreezePeriod] = (),
    is_lazy: bool = False,
) -> AssembledData:
    """Join the process exports, and reduce the lab values to one result per sample.

    Parameters:
        required_tags: The tags to keep, such as those that a version uses. By default, `settings.columns`.
        freezes: Periods whose lab values give no result.
        is_lazy: Whether the rows of a large dataset refer to the readings of `process`, instead of holding a copy.
    """
    check_same_series(process, False, settings.aliases)
    check_same_series(lab, True, settings.aliases)
    joined, tags = join_readings(process), required_tags or settings.columns
    keys, indices = joined.keys, {tag: index for index, tag in enumerate(joined.tags)}
    advice = "If a tag was renamed, list it under `aliases` in params.yaml."
    require_columns(format_names([export.name for export in process]), joined.tags, tags, advice)
    batch = keys["batch"].to_numpy(str) if settings.batch else np.zeros(len(keys), "U1")
    time, matrix = to_seconds(keys.index), joined.matrix.select_columns([indices[tag] for tag in tags])
    if is_lazy and should_load_lazily(matrix):
        rows: ProcessRows = LazyRows(time, matrix, batch, tags)
    else:
        rows = ProcessRows(time, load_matrix(matrix, process), batch, tags)
    if settings.grade:  # A historian may log it only when it changes.
        if "grade" not in keys:
            raise InputError(f"{process[0].name} has no grade column {settings.grade!r}. Add it, or correct `grade`.")
        rows.grade = keys["grade"].ffill().fillna("").to_numpy(str)
    notes = [f"{export.name}: {note}" for export in (*process, *lab) for note in export.notes]

    sources = lab
    if settings.lab_in_process and settings.target in indices:
        numbered = keys.reset_index(names="time").rename(lambda row: row + 1)
        name = process[0].name if len(process) == 1 else "the process files"
        values = pd.DataFrame({settings.target: joined.matrix.read_column(indices[settings.target])}, numbered.index)
        sources = [Export(name, values, numbered, settings.process_files), *lab]
    entries = extract_lab_entries(sources, settings, get_batch_ends(rows))
    results = select_results(entries, settings, notes, freezes)
    rule = settings.running
    stop_rule = StopRule(rule.tag, rule.above, rule.below, parse_duration(rule.settle)) if rule else None
    dataset = Dataset(rows, to_lab_results(results, settings), settings.tags, settings.feedback, stop_rule)
    dataset.computed_tags = settings.computed_tags
    dataset.tag_delays = {tag: parse_duration(delay) for tag, delay in settings.lab_tags.items()}
    if len(entries) and entries.groupby("time").size().median() >= specimens.MIN_SPECIMENS:
        dataset.specimens = to_lab_results(entries[entries["time"].isin(results["time"])], settings)
    return AssembledData(dataset, process, entries, results, notes)


def get_batch_ends(rows: ProcessRows) -> pd.Series:
    """Return the time of each batch's last row, by batch label. Empty for a continuous plant."""
    return pd.Series(rows.time).groupby(rows.batch).max() if len(rows) and rows.batch[0] else pd.Series()


def select_results(
    entries: pd.DataFrame, settings: PrepareSettings, notes: list[str], freezes: Sequence[FreezePeriod] = ()
) -> pd.DataFrame:
    """Combine `entries` into results, without those in `freezes` or `settings.exclude`. Append counts to `notes`."""
    if (is_frozen := find_frozen_entries(entries, freezes)).any():
        notes.append(f"{int(is_frozen.sum()):,} lab values came while feedback was frozen, and are not used")
        entries = entries[~is_frozen]
    if entries.empty:  # Sorting an empty table would take a fifth of the time of one prediction.
        return entries
    if (is_repeated := entries.duplicated(["time", "reported", "file"], keep="last")).any():
        # A later post corrects an earlier one. In a file, such values are repeats.
        entries = entries[~(is_repeated & entries["file"].str.startswith(POSTED_PREFIX))]
    results = combine_entries(entries, settings, notes)
    sampled = results["time"].to_numpy(float) + parse_duration(settings.ahead)
    withdrawn = np.isin(sampled, [parse_timestamp(text, settings.timezone) for text in settings.exclude.results])
    if (is_excluded := find_excluded_times(sampled, settings) | withdrawn).any():
        notes.append(f"{int(is_excluded.sum()):,} lab results are excluded in params.yaml")
    return results[~is_excluded]


def to_lab_results(table: pd.DataFrame, settings: PrepareSettings) -> LabResults:
    if not len(table):
        return LabResults.create_empty()
    time, value, reported = (table[name].to_numpy(float) for name in ("time", "value", "reported"))
    is_confirmed = _find_times_in(time + parse_duration(settings.ahead), settings.confirmed, settings.timezone)
    return LabResults(time, value, reported, table["batch"].to_numpy(str), (CONFIRMED * is_confirmed).astype(np.int8))


def find_excluded_times(time: Array, settings: PrepareSettings) -> Array:
    return _find_times_in(time, settings.exclude.periods, settings.timezone)


def _find_times_in(time: Array, periods: list[tuple[str, str]], zone: str | None) -> Array:
    """Whether each time lies in one of `periods`. A period that ends on a date includes that day."""
    is_inside = np.zeros(len(time), bool)
    for start, end in periods:
        end_offset = 86400 - 1e-3 if len(end) <= len("2026-01-01") else 0
        is_inside |= (time >= parse_timestamp(start, zone)) & (time <= parse_timestamp(end, zone) + end_offset)
    return is_inside


def prepare_for_training(dataset: Dataset, settings: PrepareSettings) -> Dataset:
    """Drop the excluded rows, impute invalid reported times, and estimate the label noise.

    A result whose reported time is missing, or lies far in the future, is marked `UNDATED` and gets the longest usual
    delay. With its own date, a model trained on it would treat all results until then as training data.
    """
    results = dataset.results
    is_dated, delay = np.isfinite(results.reported), results.reported - results.time
    if is_dated.any():
        max_delay = max(MIN_DELAY_LIMIT, MAX_DELAY_FACTOR * np.quantile(delay[is_dated], 0.9))
        is_dated &= (results.reported <= dataset.rows.time[-1]) | (delay <= max_delay)
        longest_delay = np.max(delay[is_dated & (delay <= max_delay)], initial=0)
    else:
        longest_delay = 0
    if not is_dated.all():
        reported = np.where(is_dated, results.reported, results.time + longest_delay)
        results = replace(results, reported=reported, flags=results.flags | (UNDATED * ~is_dated).astype(np.int8))
        results = results[np.argsort(results.reported, kind="stable")]
    is_excluded = find_excluded_times(dataset.rows.time, settings)
    rows = dataset.rows[~is_excluded] if is_excluded.any() else dataset.rows
    noise = settings.label_noise or (
        specimens.estimate_sampling_noise(dataset.specimens, settings.repeats) if dataset.specimens else None
    )
    feedback = bool(dataset.feedback and 2 * is_dated.sum() >= len(results))
    return replace(dataset, rows=rows, results=results, label_noise=noise, feedback=feedback)
