"""Draft a Great Expectations suite from good data, and validate each delivery against it."""

import json
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeline.arrays import Array
from pipeline.data.assembly import AssembledData, find_excluded_times
from pipeline.data.cleaning import Cleaner
from pipeline.data.dataset import CHUNK_ROWS, Dataset, ProcessRows
from pipeline.data.expectations import (
    MIN_IN_RANGE,
    TIME_COLUMN,
    Expectation,
    Suite,
    Table,
    run_expectations,
    select_expectations,
)
from pipeline.data.lazy_matrix import Indices, LazyMatrix, to_selection
from pipeline.data.memo import Memo, compute_key
from pipeline.data.overlaps import get_row_times
from pipeline.data.readers.export import Export
from pipeline.settings import PrepareSettings

# Heuristics, meant to pass a new operating point and to stop a failed transmitter or a factor of ten.
RANGE_MARGIN = 3  # multiples of a column's largest magnitude or span, added to each end of its range
MIN_LAB_IN_RANGE = 0.9  # share of the lab results
MAX_MEDIAN_RATIO = 4  # by which a lab file's median may lie beyond the 5% and 95% quantiles
MIN_OVERLAP = 0.9  # share of a file's period that another file must cover to supply its missing tags
SUMMARY_ROWS = 100  # stand for the history; only a tag within 1% of its limit then needs its whole column


def compute_plausible_range(values: np.ndarray) -> tuple[float, float]:
    """Return limits that admit a new operating point, but not a failed transmitter or a large change of unit."""
    low, high = float(np.min(values)), float(np.max(values))
    margin = RANGE_MARGIN * max(abs(low), abs(high), high - low)
    return float(f"{low - margin:.3g}"), float(f"{high + margin:.3g}")


def draft_suite(name: str, dataset: Dataset, target: str) -> Suite:
    """Draft the suite `name` from `dataset`.

    An expectation's `meta.table` gives its scope: each `process` file, each `lab` file, or the whole `history`.
    """
    expectations: list[dict[str, Any]] = []

    def expect_column(table: str, kind: str, column: str, **arguments: Any) -> None:
        arguments = {"column": column} | arguments
        expectations.append({"type": f"expect_column_{kind}", "kwargs": arguments, "meta": {"table": table}})

    running = ~Cleaner(dataset.stop_rule).find_stopped_rows(dataset.rows)
    expect_column("process", "values_to_be_increasing", TIME_COLUMN, strictly=True)
    for tag in dataset.rows.tags:
        column = dataset.rows.read_tag(tag)
        values = column[running & np.isfinite(column)]
        expect_column("process", "to_exist", tag)
        expect_column("process", "values_to_be_of_type", tag, type_="float64")
        min_present = float(f"{len(values) / running.sum() / 2:.2g}")
        expect_column("history", "values_to_not_be_null", tag, mostly=min_present)
        if np.any(values):
            low, high = compute_plausible_range(values)
            expect_column("process", "values_to_be_between", tag, min_value=low, max_value=high, mostly=MIN_IN_RANGE)
    values = dataset.results.drop_superseded().value
    low, high = compute_plausible_range(values)
    expect_column("lab", "values_to_be_between", target, min_value=low, max_value=high, mostly=MIN_LAB_IN_RANGE)
    usual_low, usual_high = np.quantile(values, [0.05, 0.95])
    if usual_low > 0:
        low = float(f"{usual_low / MAX_MEDIAN_RATIO:.3g}")
        high = float(f"{min(usual_high * MAX_MEDIAN_RATIO, high):.3g}")
    expect_column("lab", "median_to_be_between", target, min_value=low, max_value=high)
    return {"name": name, "expectations": expectations, "meta": {"labnow_format": 1}}


@dataclass
class SuiteValidator:
    """Judges each delivery alone, so that a long history cannot dilute its faults.

    Parameters:
        memo: Has the tables that have passed before, which are skipped. It must be of the same code and `settings`.
    """

    suite: Suite
    settings: PrepareSettings
    memo: Memo = field(default_factory=Memo)
    counts: dict[str, int] = field(default_factory=dict)  # of expectations, by the digest of each table that passed
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._suite_key = compute_key(json.dumps(self.suite))

    def check_exports(self, assembled: AssembledData, exports: list[Export]) -> dict[str, str]:
        """Return the cause for each of `exports` that fails, by its name. Only the values in effect are judged.

        A table shows the values that override its own, so one that overlaps a failed later one is left for a next call.
        """
        names, failures, rows = {export.name for export in exports}, dict[str, str](), assembled.dataset.rows
        is_judged, is_suspect = self._find_judged_rows(assembled.dataset), np.zeros(len(rows), bool)
        spans = [(export, (times := get_row_times(export)).min(), times.max()) for export in assembled.process]
        for export, start, end in sorted(reversed(spans), key=lambda span: -np.max(span[0].keys.get("arrival", 0))):
            if export.name not in names:
                continue
            # Rows without a clock get their times only in the join.
            period = slice(None) if export.layout.interval else rows.find_period(start, end)
            supplied, is_posted = self._find_supplied_columns(export, spans, start, end), "posted" in export.keys
            key = self._identify_export(export, rows[period], is_judged[period], supplied)
            if not is_suspect[period].any() and self._load_cached_pass(export.name, key):
                continue
            indices, table = _select_values_in_effect(export, rows[period], is_judged[period])
            if not is_suspect[period][indices].any():
                items = self._select_expectations("process", table, supplied, is_posted)
                if failure := self._check_table(export.name, key, table, items):
                    failures[export.name], is_suspect[period][indices] = failure, True
        # Posted results were checked on arrival.
        names -= {export.name for export in [*assembled.process, *(each for each in exports if "posted" in each.keys)]}
        results = assembled.results.drop_duplicates("time", keep="last")
        times, values = (results[name].to_numpy(float) for name in ("time", "value"))
        for name, indices in results.groupby("file", sort=False).indices.items():
            if name in names and (failure := self._check_results(str(name), times[indices], values[indices])):
                failures[str(name)] = failure
        return dict(reversed(failures.items()))

    def check_history(self, assembled: AssembledData) -> list[str]:
        """Return the failures of the data as a whole, which includes lab values that come with the process rows."""
        rows, name = assembled.dataset.rows, "The process data as a whole"
        is_judged = self._find_judged_rows(assembled.dataset)
        table = Table(rows.time[is_judged], rows.tags, rows.matrix[is_judged])
        items = self._select_expectations("history", table)
        remaining_items = self._drop_passed_null_checks(items, rows, is_judged)
        self.counts["shares of readings"] = len(items) - len(remaining_items)
        failures = [self._check_table(name, None, table, remaining_items)] if remaining_items else []
        if self.settings.lab_in_process:
            times, values = (assembled.results[column].to_numpy(float) for column in ("time", "value"))
            failures.append(self._check_results(name, times, values))
        return list(filter(None, failures))

    def _drop_passed_null_checks(
        self, items: list[Expectation], rows: ProcessRows, is_judged: Array
    ) -> list[Expectation]:
        """Return `items` without the rules on a tag's share of readings that pass on a summary of the judged rows.

        The summary has `SUMMARY_ROWS` rows, with each tag's share rounded down. It seldom changes.
        """
        counts = SUMMARY_ROWS * self._count_readings(rows, is_judged) // max(is_judged.sum(), 1)
        count_by_tag = dict(zip(rows.tags, counts.tolist(), strict=True))
        keys = {
            index: compute_key(json.dumps([item, count_by_tag[item["kwargs"]["column"]]]))
            for index, item in enumerate(items)
            if _is_share_rule(item) and item["kwargs"]["column"] in count_by_tag
        }
        if unknown := [index for index, key in keys.items() if self.memo.get_value(key) is None]:
            summary = np.where(np.arange(SUMMARY_ROWS)[:, None] < counts, 1.0, np.nan)
            table = Table(np.arange(float(SUMMARY_ROWS)), rows.tags, LazyMatrix.from_array(summary))
            failed = run_expectations([items[index] for index in unknown], table, self.settings).failed_columns
            self.memo.current |= {keys[index]: items[index]["kwargs"]["column"] not in failed for index in unknown}
        return [item for index, item in enumerate(items) if not (index in keys and self.memo.get_value(keys[index]))]

    def _count_readings(self, rows: ProcessRows, is_judged: Array) -> Array:
        """Count each tag's readings in the judged rows. Only chunks that have changed are read."""

        def count_chunk(chunk: LazyMatrix, is_counted: Array) -> list[int]:
            key = compute_key("count", chunk.compute_fingerprint(), is_counted)
            return self.memo.get_or_compute(key, lambda: (~np.isnan(chunk))[is_counted].sum(axis=0).tolist())

        matrix, chunks = rows.matrix, [slice(start, start + CHUNK_ROWS) for start in range(0, len(rows), CHUNK_ROWS)]
        return np.sum([count_chunk(matrix[chunk], is_judged[chunk]) for chunk in chunks], axis=0)

    def _find_judged_rows(self, dataset: Dataset) -> Array:
        is_stopped = Cleaner(dataset.stop_rule).find_stopped_rows(dataset.rows)
        return ~is_stopped & ~find_excluded_times(dataset.rows.time, self.settings)

    def _find_supplied_columns(
        self, export: Export, spans: list[tuple[Export, float, float]], start: float, end: float
    ) -> set[str]:
        """Several files may each hold some of the tags for one period."""
        if not (missing := set(self.settings.columns).difference(export.numbers.columns.tolist())):
            return missing
        covering = [
            each for each, first, last in spans if min(last, end) - max(first, start) >= MIN_OVERLAP * (end - start)
        ]
        return missing.intersection(column for export in covering for column in export.numbers)

    def _identify_export(self, export: Export, rows: ProcessRows, is_judged: Array, supplied: set[str]) -> str:
        """Digest all that the verdict on `export` depends on, without reading values from disk."""
        names = json.dumps([export.numbers.columns.tolist(), rows.tags, sorted(supplied), "posted" in export.keys])
        fingerprints = export.matrix.compute_fingerprint(), rows.matrix.compute_fingerprint()
        return compute_key(self._suite_key, names, *fingerprints, get_row_times(export), rows.time, is_judged)

    def _select_expectations(
        self, scope: str, table: Table, skipped: Container[str] = (), is_posted: bool = False
    ) -> list[Expectation]:
        items = select_expectations(self.suite, scope, table.columns, len(table.time), self.settings, is_posted)
        return [item for item in items if item["kwargs"].get("column") not in skipped]

    def _check_results(self, name: str, times: Array, values: Array) -> str:
        if self._load_cached_pass(name, key := compute_key(self._suite_key, "lab", times, values)):
            return ""
        table = Table(times, [self.settings.target], LazyMatrix.from_array(values[:, None]), is_time_first=True)
        return self._check_table(name, key, table, self._select_expectations("lab", table))

    def _load_cached_pass(self, name: str, key: str) -> bool:
        """Whether the table that `key` identifies has passed. If so, it counts as if it had been checked again."""
        if not ((digest := self.memo.get_value(key)) and (outcome := self.memo.get_value(digest))):
            return False
        self._record_pass(name, digest, *outcome)
        return True

    def _record_pass(self, name: str, digest: str, count: int, warnings: list[str]) -> None:
        if digest not in self.counts:
            self.warnings += [f"{name}: {warning}." for warning in warnings]
        self.counts[digest] = count

    def _check_table(self, name: str, key: str | None, table: Table, items: list[Expectation]) -> str:
        """Return the cause of the failure, or an empty string. A pass is kept under `key`, and under the content."""
        digest = compute_key(json.dumps([items, table.columns]), *table.hash_columns(items))
        if not (outcome := self.memo.get_value(digest)):
            result = run_expectations(items, table, self.settings)
            if faults := result.failures:
                listed = "\n  ".join(faults[:5]) + (f"\n  and {len(faults) - 5} more" if len(faults) > 5 else "")
                remedy = (
                    "Correct the file, or move it out of the inbox"
                    if name.startswith("data/")
                    else "Correct or withdraw the values"
                )
                return (
                    f"{name} fails validation:\n  {listed}.\n{remedy}. "
                    f"If the data is right, widen expectations/{self.suite['name']}.json or exclude the period."
                )
            self.memo.current[digest] = outcome = [result.count, result.warnings]
        self.memo.current |= {key: digest} if key else {}
        self._record_pass(name, digest, *outcome)
        return ""


def _is_share_rule(item: Expectation) -> bool:
    return item["type"] == "expect_column_values_to_not_be_null" and item["kwargs"].keys() == {"column", "mostly"}


def _select_values_in_effect(export: Export, rows: ProcessRows, is_judged: Array) -> tuple[Array, Table]:
    """Return the indices of the `rows` that hold a reading of `export`, and those rows, blank where it has none."""
    own_columns = {tag: index for index, tag in enumerate(export.numbers.columns.tolist())}
    tags = [tag for tag in rows.tags if tag in own_columns]
    joined = rows.matrix.select_columns([index for index, tag in enumerate(rows.tags) if tag in own_columns])
    if export.layout.interval or not len(rows):
        return np.flatnonzero(is_judged), Table(rows.time[is_judged], tags, joined[is_judged])
    times = get_row_times(export)
    indices = np.minimum(np.searchsorted(rows.time, times), len(rows) - 1)
    is_present = (rows.time[indices] == times) & is_judged[indices]
    indices, positions = np.unique(indices[is_present], return_inverse=True)
    own, joined = export.matrix[is_present].select_columns([own_columns[tag] for tag in tags]), joined[indices]
    is_used = np.full(len(indices), not tags)
    for column in range(len(tags)):
        if is_used.all():
            break
        is_used[positions[own.read_column(column) == joined.read_column(column)[positions]]] = True
    source = _ValuesInEffect(own, joined, positions)
    matrix = LazyMatrix.from_source(source, len(indices), len(tags))[is_used]
    return indices[is_used], Table(rows.time[indices[is_used]], tags, matrix)


@dataclass
class _ValuesInEffect:
    """A `ColumnSource` of the values in `joined`, blank where `own` has none. `positions` maps the rows of `own`."""

    own: LazyMatrix
    joined: LazyMatrix
    positions: Array

    def iterate_columns(self, rows: Indices, columns: Array) -> Iterator[Array]:
        for column in columns.tolist():
            has_reading = np.zeros(len(self.joined), bool)
            has_reading[self.positions[~np.isnan(self.own.read_column(column))]] = True
            yield np.where(has_reading, self.joined.read_column(column), np.nan)[to_selection(rows)]

    identify_values = iterate_columns
