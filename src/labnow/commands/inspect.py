"""`inspect`."""

import json
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

from flows.adapters.files import write_atomically
from flows.workspace.settings import translate_errors
from labnow.commands import get_setting_flags, refuse_overwriting
from pipeline.data.assembly import select_results
from pipeline.data.clock import to_times
from pipeline.data.discovery import detect_filled_results, find_time_zone, is_row_number
from pipeline.data.lab import extract_lab_entries, read_lab
from pipeline.data.layouts import (
    assign_settings,
    read_exports,
    require_selected_rows,
    resolve_lab_layout,
    resolve_layout,
)
from pipeline.data.leaks import find_interpolated_tags
from pipeline.data.process import join_process
from pipeline.data.readers.export import Export, check_same_series, list_files, mask_missing_codes
from pipeline.data.spreadsheet import escape_formula
from pipeline.durations import format_duration
from pipeline.errors import InputError
from pipeline.settings import FileLayout, PrepareSettings


def run_inspect(options: Namespace) -> None:
    if not (files := list_files([options.file])):
        raise InputError(f"The directory {options.file} holds no files.")
    if options.output:
        refuse_overwriting(options.output, *files)
    layout = translate_errors(lambda: FileLayout(**get_setting_flags(options, FileLayout)))
    flags = {"target": "the target"} | get_setting_flags(options, PrepareSettings)
    settings = translate_errors(lambda: PrepareSettings(**flags, tags=[""]))
    read_table = _read_results if options.target else _read_tags
    table, exports, layout, notes = read_table(files, layout, settings)

    numbers = table.select_dtypes("number")
    content = f"results of {options.target!r}" if options.target else f"rows of {len(numbers.columns):,} tags"
    print(f"{options.file}: {len(table):,} {content}")
    if isinstance(table.index, pd.DatetimeIndex):
        _print_period(table.index)
        if not options.target and (interpolated := find_interpolated_tags(numbers)):
            print(
                "Interpolated by the historian, so they have seen the future; export raw values:",
                ", ".join(interpolated),
            )
    elif not options.target:
        print("It has no clock. To use it as process data, give the time between rows with --interval.")
    notes = [f"{f'{export.name}: ' * (len(exports) > 1)}{note}" for export in exports for note in export.notes] + notes
    print("".join(f"{note}.\n" for note in notes))
    _print_roles(exports)
    units = {tag: unit for export in exports for tag, unit in (export.units | export.reading_units).items()}
    summary = pd.DataFrame({"unit": numbers.columns.map(lambda tag: units.get(tag, "")), "empty": numbers.isna().sum()})
    print(
        summary.assign(lowest=numbers.min(), highest=numbers.max()).to_string(float_format="{:.6g}".format, na_rep="")
    )
    print(f"\nSettings that read it so, for params.yaml:\n{'lab' if options.target else 'process'}_files:")
    for key, value in layout.model_dump(exclude_defaults=True).items():
        print(f"  {key}: {json.dumps(value, ensure_ascii=False)}")
    if options.output:
        write_atomically(options.output, _format_csv(table))


type Reading = tuple[pd.DataFrame, list[Export], FileLayout, list[str]]  # the table, its sources, settings and notes


def _read_tags(files: list[Path], layout: FileLayout, settings: PrepareSettings) -> Reading:
    layout = assign_settings(layout, files, [])[0]
    reported = {"reported": settings.reported} if settings.reported else {}
    exports = read_exports(files, layout, settings.timezone, settings.batch, reported, settings.grade)
    require_selected_rows(exports)
    check_same_series(exports, is_lab=False)
    zone = settings.timezone or find_time_zone(exports, [], settings)
    if zone and any(export.has_epoch_times for export in exports):
        exports = read_exports(files, layout, zone, settings.batch, reported, settings.grade)
    layout = resolve_layout(exports)
    for export in exports:
        export.layout = layout
        mask_missing_codes(export)
    return _join_exports(exports), exports, layout, []


def _read_results(files: list[Path], layout: FileLayout, settings: PrepareSettings) -> Reading:
    """Return the final result of each sample, by its time or, in a file without times, by its batch."""
    settings.lab_files = assign_settings(layout, [], files)[1]
    settings.timezone = settings.timezone or find_time_zone([], files, settings)
    resolve_lab_layout(files, settings)
    exports = read_lab(files, settings)
    check_same_series(exports, is_lab=True)
    undated = [export.keys["batch"] for export in exports if "time" not in export.keys and "batch" in export.keys]
    batches = pd.concat(undated).dropna().unique() if undated else []
    entries = extract_lab_entries(exports, settings, pd.Series(np.arange(len(batches)), batches, float))
    if entries.empty:
        raise InputError(f"{files[0].name} has no value of {settings.target!r} with a time or a batch.")
    notes: list[str] = []
    detect_filled_results(select_results(entries, settings, []), settings, 0)
    results = select_results(entries, settings, notes).drop_duplicates("time", keep="last").sort_values("time")
    table = results[["batch"] * bool(settings.batch) + ["value"]].rename(columns={"value": settings.target})
    if not undated:
        table.index = to_times(results["time"].to_numpy(), settings.timezone).rename("time")
    return table, exports, settings.lab_files, notes


def _print_period(times: pd.DatetimeIndex) -> None:
    intervals = times.to_series().diff().dt.total_seconds()
    spacing = (
        f", every {format_duration(intervals.median())}; the longest gap is {format_duration(intervals.max())}"
        if len(times) > 1
        else ""
    )
    print(f"From {times[0]} to {times[-1]}{spacing}.")


def _print_roles(exports: list[Export]) -> None:
    roles = {}
    for export in exports:
        for name, column in export.columns.items():
            roles[name] = f"ignored: {column.reason}" if column.role == "ignore" else str(column)
            if name in export.numbers and is_row_number(exports, name):
                roles[name] = "tag, but a row number, which `init` leaves out"
    width = max(map(len, ["column", *roles]))
    print("".join(f"{name:{width}}  {role}\n" for name, role in [("column", "role"), *roles.items()]))


def _join_exports(exports: list[Export]) -> pd.DataFrame:
    if all(export.numbers.columns.empty for export in exports):
        raise InputError(f"{exports[0].name} has no column of numbers. {' '.join(exports[0].notes)}".strip())
    if any("time" in export.keys for export in exports):
        table, keys = join_process(exports)
        return keys.join(table) if len(keys.columns) else table
    return pd.concat([export.keys.join(export.numbers) for export in exports], ignore_index=True)


def _format_csv(table: pd.DataFrame) -> str:
    texts = {column: table[column].map(escape_formula, "ignore") for column in table.select_dtypes(exclude="number")}
    has_clock = isinstance(table.index, pd.DatetimeIndex)
    return str(table.assign(**texts).rename(columns=escape_formula).to_csv(index=has_clock, lineterminator="\n"))
