"""Expectations that a user has added to a drafted suite."""

import json

import numpy as np
import pandas as pd
import pytest

from pipeline.data.expectations import TIME_COLUMN, Table, load_suite, run_expectations, select_expectations
from pipeline.data.lazy_matrix import LazyMatrix
from pipeline.data.validation import draft_suite
from pipeline.errors import InputError
from pipeline.recipes.in_memory import read_dataset
from pipeline.settings import PrepareSettings

SETTINGS = PrepareSettings(target="quality", tags=["inlet", "outlet"])
PROCESS = pd.DataFrame({TIME_COLUMN: [0.0, 60, 120], "inlet": [5.0, 1, 5], "outlet": [2, 2, np.nan]}, index=[7, 7, 9])
LAB = pd.DataFrame({TIME_COLUMN: [0.0], "quality": [9.0]})


def check_table(suite, scope, frame, settings):
    tags = frame.drop(columns=TIME_COLUMN)
    table = Table(frame[TIME_COLUMN].to_numpy(), list(tags), LazyMatrix.from_frame(tags))
    return run_expectations(select_expectations(suite, scope, table.columns, len(frame), settings), table, settings)


def build_range(column, **fields):
    return {"type": "expect_column_values_to_be_between", "kwargs": {"column": column, "max_value": 4}} | fields


@pytest.fixture
def load_items(tmp_path):
    def write_and_load(*items, settings=SETTINGS):
        (file := tmp_path / "quality.json").write_text(json.dumps({"expectations": items}))
        return load_suite(file, settings)

    return write_and_load


def test_without_a_table_the_column_decides_and_only_what_ran_is_counted(load_items):
    suite = load_items(build_range("quality"), build_range("inlet"), build_range("outlet"))
    lab, process = check_table(suite, "lab", LAB, SETTINGS), check_table(suite, "process", PROCESS, SETTINGS)
    assert (lab.count, lab.failures) == (1, ["'quality' is outside -inf to 4.0 in 1 rows: 9 at 1970-01-01 00:00:00"])
    assert (process.count, len(process.failures)) == (2, 1)
    assert check_table(suite, "process", PROCESS.drop(columns="inlet"), SETTINGS).count == 1
    assert check_table(suite, "process", PROCESS[:0], SETTINGS).count == 0
    assert check_table(suite, "history", PROCESS, SETTINGS).count == 0


@pytest.mark.parametrize(
    ("kind", "arguments", "expected"),
    [
        (
            "column_pair_values_a_to_be_greater_than_b",
            {"column_A": "inlet", "column_B": "outlet"},
            "in 1 rows: (1, 2) at 1970-01-01 00:01",
        ),
        ("multicolumn_sum_to_equal", {"column_list": ["inlet", "outlet"], "sum_total": 7}, "in 1 rows: (1, 2) at"),
        ("table_row_count_to_be_between", {"min_value": 4}, "the table fails expect_table_row_count_to_be_between: 3"),
        ("column_mean_to_be_between", {"column": "outlet", "min_value": 4}, "mean_to_be_between: 2"),
        (
            "column_values_to_not_be_null",
            {"column": "inlet", "row_condition": "absent > 1", "condition_parser": "pandas"},
            "could not run on 'inlet': name 'absent' is not defined",
        ),
    ],
)
def test_each_family_of_expectations_reports_its_failure(load_items, kind, arguments, expected):
    suite = load_items({"type": f"expect_{kind}", "kwargs": arguments})
    (failure,) = check_table(suite, "process", PROCESS, SETTINGS).failures
    assert expected in failure


def test_only_critical_expectations_are_failures(load_items):
    items = [build_range("inlet", severity=severity) for severity in ("critical", "warning", "info")]
    items.append(build_range("inlet", kwargs={"column": "inlet", "max_value": 3, "severity": "warning"}))
    result = check_table(load_items(*items), "process", PROCESS, SETTINGS)
    assert (result.count, len(result.failures), len(result.warnings)) == (4, 1, 3)


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (build_range("inlett"), "Did you mean 'inlet'"),
        ({"type": "expect_column_to_exist", "kwargs": {"column": "inlett"}}, "Did you mean 'inlet'"),
        ({"type": "expect_column_pair_values_to_be_equal", "kwargs": {"column_A": "inlet", "column_B": "x"}}, "'x'"),
        (build_range("inlet", meta={"table": "proces"}), "'proces'"),
        (build_range("inlet", meta={"table": "lab"}), "in the table `lab`"),
        (build_range("inlet", type="expect_column_values_to_be_betwen"), "betwen"),
        (build_range("inlet", kwargs={"column": "inlet", "max_valeu": 1}), "max_valeu"),
        (build_range("inlet", severity="fatal"), "fatal"),
        (None, "`type` and `kwargs`"),
    ],
)
def test_an_expectation_that_could_never_run_is_refused(load_items, item, expected):
    with pytest.raises(InputError, match=f"quality.json: expectation 2 .*{expected}"):
        load_items(build_range("outlet"), item)


@pytest.mark.parametrize("content", [b"[]", b"null", b"{}", b"{", b"\xff\xff\xff"])
def test_a_damaged_suite_is_named(tmp_path, content):
    (file := tmp_path / "quality.json").write_bytes(content)
    with pytest.raises(InputError, match=r"quality\.json"):
        load_suite(file, SETTINGS)


def test_expectations_on_a_removed_tag_are_left_out(load_items, plant, sensor_settings):
    settings = sensor_settings.prepare
    drafted = draft_suite("quality", read_dataset(plant.process, plant.lab, settings), "quality")["expectations"]
    condition = {"column": "temperature", "max_value": 4, "row_condition": "flow > 1", "condition_parser": "pandas"}
    items = [*drafted, build_range("flow"), build_range("temperature", kwargs=condition)]
    assert load_items(*items, settings=settings)["expectations"] == items
    without_flow = settings.model_copy(update={"tags": [tag for tag in settings.tags if tag != "flow"]})
    expected = [item for item in drafted if item["kwargs"]["column"] != "flow"]
    assert load_items(*items, settings=without_flow)["expectations"] == expected
