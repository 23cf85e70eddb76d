"""Load a Great Expectations suite, and run it on one table."""

import difflib
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.data.clock import format_timestamp
from pipeline.data.lazy_matrix import LazyMatrix
from pipeline.data.memo import Memo, compute_key
from pipeline.errors import InputError
from pipeline.settings import PrepareSettings

TIME_COLUMN = "(time)"  # the parentheses avoid a clash with a tag's name
SCOPES = ("process", "lab", "history")
# Heuristics, meant to pass what the cleaner repairs and to stop a failed transmitter.
MIN_IN_RANGE = 0.999  # share of a tag's readings
MIN_POSTED_IN_RANGE = 0.95  # share of the posted readings
# Each column that `init` knew has one of these sets of drafted expectations, which tells it from a mistyped name.
DRAFTED_SIGNATURES = (
    {("process", "expect_column_values_to_be_of_type")},
    {("process", "expect_column_to_exist"), ("history", "expect_column_values_to_not_be_null")},
    {("lab", "expect_column_values_to_be_between"), ("lab", "expect_column_median_to_be_between")},
)
# By default Great Expectations fails a row in which only some of the compared tags have a gap.
IGNORED_GAPS = {"column_A": "either_value_is_missing", "column_list": "any_value_is_missing"}
MAX_GROUP_CELLS = 2**23  # given to Great Expectations at a time, which bounds the memory
Suite = dict[str, Any]
Expectation = dict[str, Any]


@dataclass
class CheckResult:
    count: int = 0  # of the expectations that ran
    failures: list[str] = field(default_factory=list)  # of severity critical, which is the default
    warnings: list[str] = field(default_factory=list)  # of severity warning or info
    failed_columns: set[str | None] = field(default_factory=set)  # of any severity; None for a rule without `column`


@dataclass
class Table:
    """What a suite judges: a column for each of `tags`, and `TIME_COLUMN` in seconds."""

    time: Array
    tags: list[str]
    matrix: LazyMatrix
    is_time_first: bool = False

    @property
    def columns(self) -> list[str]:
        return [TIME_COLUMN, *self.tags] if self.is_time_first else [*self.tags, TIME_COLUMN]

    def read_column(self, name: str) -> Array:
        return self.time if name == TIME_COLUMN else self.matrix.read_column(self.tags.index(name))

    def hash_columns(self, items: list[Expectation]) -> list[str]:
        """Return a digest of each column that `items` read."""
        used = {TIME_COLUMN}.union(*(_find_used_columns(item, self) for item in items))
        return [compute_key(self.read_column(name)) for name in self.columns if name in used]

    def build_frame(self, used: set[str], names: list[str]) -> pd.DataFrame:
        """Those of `names` that are not `used` are NaN, and take no memory."""
        blank = np.broadcast_to(np.nan, len(self.time))
        return pd.DataFrame({name: self.read_column(name) if name in used else blank for name in names}, copy=False)


def load_suite(file: Path, settings: PrepareSettings, memo: Memo | None = None) -> Suite:
    """Raise `InputError` for an expectation that could never run. Those on removed tags are left out.

    Parameters:
        memo: Has the suite that Great Expectations has accepted before.
    """
    name = f"{file.parent.name}/{file.name}"
    try:
        suite = json.loads(file.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{name} is missing. Restore it with `git restore {name}`.") from None
    except ValueError as error:
        raise InputError(f"{name} is not valid JSON: {error}.") from error
    if not isinstance(suite, dict) or not isinstance(items := suite.get("expectations"), list):
        raise InputError(f"{name} must be a JSON object with a list under `expectations`.")
    (memo or Memo()).get_or_compute(compute_key(json.dumps(items)), lambda: _check_syntax(name, items, settings))
    removed, kept = _find_removed_columns(items, settings), []
    for number, item in enumerate(items, 1):
        if not any(_uses_column(item, column) for column in removed):
            kept.append(item)
            if problem := _describe_unknown_name(item, settings):
                raise InputError(f"{name}: expectation {number} ({item['type']}) {problem}")
    return suite | {"name": file.stem, "expectations": kept}


def _check_syntax(name: str, items: list[Expectation], settings: PrepareSettings) -> bool:
    for number, item in enumerate(items, 1):
        try:
            _build_expectation(item)
            _list_columns(item), _get_scope(item, settings)
        except Exception as error:  # Great Expectations raises pydantic's errors, its own, and built-in ones.
            raise InputError(f"{name}: expectation {number} is not valid: {' '.join(str(error).split())}") from error
    return True


def run_expectations(items: list[Expectation], table: Table, settings: PrepareSettings) -> CheckResult:
    """Run `items`, from `select_expectations`, on a few columns at a time."""
    result = CheckResult(len(items))
    for group, used in _group_expectations(items, table):
        # An expectation on the table's shape needs the names of the columns, and none of their values.
        has_shape_rule = any(map(_is_shape_rule, group))
        frame = table.build_frame(used, [name for name in table.columns if has_shape_rule or name in used])
        for failure in _find_failures(group, frame):
            is_critical = failure.expectation_config.severity == "critical"
            (result.failures if is_critical else result.warnings).append(_format_failure(failure, frame, settings))
            result.failed_columns.add(failure.expectation_config.kwargs.get("column"))
    return result


def _group_expectations(items: list[Expectation], table: Table) -> list[tuple[list[Expectation], set[str]]]:
    """Return consecutive groups of `items`, each with the columns that it reads."""
    max_columns = MAX_GROUP_CELLS // max(len(table.time), 1)
    groups: list[tuple[list[Expectation], set[str]]] = []
    for item in items:
        used = _find_used_columns(item, table)
        if not groups or (len(groups[-1][1] | used) > max_columns and not used <= groups[-1][1]):
            groups.append(([], {TIME_COLUMN}))
        groups[-1][0].append(item)
        groups[-1][1].update(used)
    return groups


def _find_used_columns(item: Expectation, table: Table) -> set[str]:
    """A row condition may quote a name in any way, and an unknown kind of expectation may read any column."""
    if item["kwargs"].get("row_condition") or not (_list_columns(item) or _is_shape_rule(item)):
        return set(table.columns)
    return set(_list_columns(item))


def _is_shape_rule(item: Expectation) -> bool:
    return item["type"].startswith("expect_table_") or "column_index" in item["kwargs"]


def select_expectations(
    suite: Suite, scope: str, columns: list[str], row_count: int, settings: PrepareSettings, is_posted: bool = False
) -> list[Expectation]:
    """Those for a table of `scope`. A missing column fails once, rather than once for each of its expectations."""
    known, selected = set(_list_known_columns(scope, settings)), []
    present = known.intersection(columns)
    for item in suite["expectations"] if row_count else []:
        available = known if item["type"] == "expect_column_to_exist" else present
        if _get_scope(item, settings) == scope and available.issuperset(_list_columns(item)):
            selected.append(_relax_expectation(item, row_count, is_posted) if scope == "process" else item)
    return selected


def _get_scope(item: Expectation, settings: PrepareSettings) -> str:
    return (item.get("meta") or {}).get("table") or ("lab" if settings.target in _list_columns(item) else "process")


def _list_known_columns(scope: str, settings: PrepareSettings) -> list[str]:
    return [TIME_COLUMN, *([settings.target] if scope == "lab" else settings.columns)]


def _list_columns(item: Expectation) -> list[str]:
    """The columns whose values it reads."""
    arguments = {} if item["type"].startswith("expect_table_") else item["kwargs"]
    single = [arguments[key] for key in ("column", "column_A", "column_B") if key in arguments]
    return [*single, *arguments.get("column_list", [])]


def _uses_column(item: Expectation, column: str) -> bool:
    condition = str(item["kwargs"].get("row_condition") or "")
    return column in _list_columns(item) or bool(re.search(rf"(?<!\w){re.escape(column)}(?!\w)", condition))


def _find_removed_columns(items: list[Expectation], settings: PrepareSettings) -> set[str]:
    kinds: dict[str, set[tuple[str, str]]] = {}
    for item in items:
        if (column := item["kwargs"].get("column")) not in (None, TIME_COLUMN, settings.target, *settings.columns):
            kinds.setdefault(column, set()).add((str(_get_scope(item, settings)), item["type"]))
    return {column for column, found in kinds.items() if any(found >= each for each in DRAFTED_SIGNATURES)}


def _describe_unknown_name(item: Expectation, settings: PrepareSettings) -> str | None:
    if (scope := _get_scope(item, settings)) not in SCOPES:
        return f"has `meta.table` {scope!r}. Use {', '.join(SCOPES)}."
    all_columns = [TIME_COLUMN, settings.target, *settings.columns]
    for column in _list_columns(item):
        if column not in all_columns:
            matches = difflib.get_close_matches(str(column), all_columns, 1)
            advice = f"Did you mean {matches[0]!r}?" if matches else "Correct the name, or remove the expectation."
            return f"names {column!r}, which is neither a tag nor the target. {advice}"
        if column not in _list_known_columns(scope, settings):
            return f"names {column!r} in the table `{scope}`. The target is in `lab`, and the tags are in the others."
    return None


def _relax_expectation(item: Expectation, row_count: int, is_posted: bool) -> Expectation:
    """Lower `mostly` so that one fault passes even in a short file, since the cleaner repairs it.

    Posted rows may have more faults, because they were acknowledged and cannot be corrected.
    """
    mostly = item["kwargs"].get("mostly")
    if is_posted and mostly is not None:
        mostly = max(0.0, min(mostly, MIN_POSTED_IN_RANGE, 1 - 3 / row_count))
    elif mostly == MIN_IN_RANGE:
        mostly = min(mostly, 1 - 1.5 / max(row_count, 20))
    else:
        return item
    return item | {"kwargs": item["kwargs"] | {"mostly": mostly}}


def _build_expectation(item: Expectation) -> Any:
    """A suite that is given a dictionary instead only logs an unknown type, and drops it."""
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

    if not (isinstance(item, dict) and "type" in item and isinstance(item.get("kwargs"), dict)):
        raise ValueError("it must be an object with `type` and `kwargs`.")
    arguments = dict(item["kwargs"])
    for key in [] if item["type"].startswith("expect_table_") else IGNORED_GAPS.keys() & arguments:
        arguments.setdefault("ignore_row_if", IGNORED_GAPS[key])
    severity: Any = arguments.pop("severity", None) or item.get("severity") or "critical"
    return ExpectationConfiguration(item["type"], arguments, severity=severity).to_domain_obj()


def _find_failures(items: list[Expectation], table: pd.DataFrame) -> list[Any]:
    expectations = list(map(_build_expectation, items))
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("plant").add_dataframe_asset("table")
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": table.reset_index(drop=True)})
    try:
        results = batch.validate(gx.ExpectationSuite("suite", expectations), result_format="SUMMARY").results
        return [result for result in results if not result.success]
    finally:
        gx.get_context(mode="ephemeral")  # Replace the global context, which would keep the table in memory.


def _format_failure(result: Any, table: pd.DataFrame, settings: PrepareSettings) -> str:
    kind, arguments, details = result.expectation_config.type, result.expectation_config.kwargs, result.result
    column = " with ".join(map(repr, _list_columns({"type": kind, "kwargs": arguments}))) or "the table"
    limits = f"{arguments.get('min_value', '-inf')} to {arguments.get('max_value', 'inf')}"
    # It is either one record, or one for each metric.
    for record in (result.exception_info, *result.exception_info.values()):
        if hasattr(record, "get") and record.get("raised_exception"):
            return f"{kind} could not run on {column}: {record['exception_message']}"
    if kind == "expect_column_to_exist" and arguments["column"] not in table:
        return f"{column} is missing; if it was renamed, list it under `aliases` in params.yaml"
    if kind == "expect_column_values_to_not_be_null":
        return f"{column} has no reading in {details['unexpected_percent']:.0f}% of the rows"
    if kind == "expect_column_median_to_be_between":
        median = _format_value(details["observed_value"], 4)
        return f"{column} has a median of {median}, outside {limits}; is it in another unit?"
    rows = details.get("partial_unexpected_index_list") or []
    examples = zip(details.get("partial_unexpected_list") or [], rows[:3], strict=False)
    times, zone = table[TIME_COLUMN], settings.timezone
    listed = ", ".join(
        f"{_format_value(value)} at {format_timestamp(times.iloc[row], zone)}" for value, row in examples
    )
    problem = f"is outside {limits}" if kind == "expect_column_values_to_be_between" else f"fails {kind}"
    if listed:
        return f"{column} {problem} in {details['unexpected_count']:,} rows: {listed}"
    return f"{column} {problem}: {_format_value(details.get('observed_value', details))}"


def _format_value(value: Any, digits: int = 6) -> str:
    if isinstance(value, dict | tuple | list):  # of several columns
        return f"({', '.join(map(_format_value, value.values() if isinstance(value, dict) else value))})"
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)
