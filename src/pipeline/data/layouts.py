"""Find the `FileLayout` of a plant's first files, so that later and shorter files are read alike."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from pipeline.data.lab import read_lab
from pipeline.data.readers.column_names import classify_name, normalize_name
from pipeline.data.readers.export import Export, Source, format_names, is_same_period, read_export
from pipeline.data.readers.file_types import load_sheets
from pipeline.data.readers.header import NoRowsError
from pipeline.data.readers.invariants import OverlapError
from pipeline.data.readers.numbers import find_missing_codes
from pipeline.data.readers.quality import count_flags
from pipeline.data.readers.roles import assign_roles
from pipeline.data.readers.sheet import Request, Sheet
from pipeline.errors import InputError
from pipeline.settings import FileLayout, PrepareSettings
from pipeline.settings.layout import COLUMN_ROLES

MIN_SHARED_READINGS = 0.25  # heuristic: exports of one tag over one period have far more of their readings in common
PROCESS_ONLY_SETTINGS = ("interval", "spacing", "averaged_over", "resample")


def read_exports(
    files: Sequence[Source],
    layout: FileLayout,
    zone: str | None = None,
    batch: str | None = None,
    other_times: dict[str, str] | None = None,
    grade: str | None = None,
) -> list[Export]:
    """Read the largest file first and reuse its layout, as a short one may not show its date order or decimal mark.

    Files or sheets that have one column of readings each, under one name and over one period, are a tag each.
    """

    def read_all(layout: FileLayout) -> list[Export]:
        exports = {}
        for index in sorted(range(len(files)), key=lambda index: _get_size(files[index]), reverse=True):
            exports[index] = read_export(files[index], layout, zone, batch, other_times, grade=grade)
            layout = exports[index].layout
        _check_overlap(list(exports.values()))
        return [exports[index] for index in range(len(files))]

    try:
        return read_all(layout)
    except OverlapError as error:
        if error.tag_count != 1 or layout.tag_per_file:
            raise
    return read_all(layout.model_copy(update={"tag_per_file": True}))


def _check_overlap(exports: Sequence[Export], is_lab: bool = False) -> None:
    """Reject files with the same columns and period, and other readings. The later would replace the earlier.

    Lab files must also share their times, since each shift or instrument may have a file of its own.
    """
    groups: dict[tuple[str, ...], list[Export]] = {}
    for export in exports:
        if "time" in export.keys and export.numbers.size and not export.layout.interval:
            groups.setdefault(tuple(export.numbers), []).append(export)
    for tags, group in groups.items():
        for first, second in pairwise(sorted(group, key=lambda export: export.keys["time"].min().value)):
            collides = not is_lab or first.keys["time"].isin(second.keys["time"]).mean() > MIN_SHARED_READINGS
            is_replaced = collides and is_same_period(first, second)
            if is_replaced and not any(_have_same_readings(first, second, tag) for tag in tags):
                raise OverlapError(
                    f"{first.name} and {second.name} have different readings of {format_names(tags, 3)} over the same "
                    "period. Give only one of them, or give each its own column names.",
                    len(tags),
                )


def _have_same_readings(first: Export, second: Export, tag: str) -> bool:
    tables = [
        pd.DataFrame({"time": pd.DatetimeIndex(each.keys["time"]).as_unit("us").asi8, "value": each.numbers[tag]})
        for each in (first, second)
    ]
    left, right = (table.dropna().drop_duplicates() for table in tables)
    return len(left.merge(right)) >= MIN_SHARED_READINGS * min(len(left), len(right))


def resolve_layout(exports: Sequence[Export]) -> FileLayout:
    """Merge the layouts and roles detected in `exports`, and add the missing-value codes found in their numbers."""
    layout = exports[0].layout
    detected: dict[str, Any] = {
        key: next((value for export in exports if (value := getattr(export.layout, key))), getattr(layout, key))
        for key in ("decimal", "date_order", "quality_scheme")
    }
    codes, exempt_tags = find_missing_codes([export.numbers for export in exports])
    detected |= {"missing": sorted({*layout.missing, *codes}), "never_missing": exempt_tags}
    columns = _list_stable_roles(exports)
    times = [name for name, role in columns.items() if role == "time"]
    if len(times) == 1 and layout.time in (None, times[0]):
        detected["time"] = times[0]
        del columns[times[0]]
    return layout.model_copy(update=detected | {"columns": columns | layout.columns})


def _list_stable_roles(exports: Sequence[Export]) -> dict[str, str]:
    """Return the detected roles that later files should keep.

    Ignored columns are left open, since one may turn into a key. So is a key that splits nothing, and any column
    that only its position or only some files give its role.
    """
    roles: dict[str, set[str]] = {}
    for export in exports:
        for name, column in export.columns.items():
            is_unused_key = column.role == "key" and set(export.numbers).issubset(export.columns)
            is_positional = name in export.positional_columns or name.startswith("column ")
            is_stable = column.role in set(COLUMN_ROLES) - {"tag", "ignore"} and not (is_unused_key or is_positional)
            roles.setdefault(name, set()).add(str(column) if is_stable else "")
    return {name: role for name, found in roles.items() if len(found) == 1 and (role := found.pop())}


def resolve_lab_layout(files: Sequence[Source], settings: PrepareSettings) -> list[Export]:
    """Read the lab files, and update `settings.lab_files` with what they show.

    A sample point that all results share becomes a `where`, so that a later file of another point is not taken.
    """
    if not (exports := read_lab(files, settings)):
        return exports
    require_selected_rows(exports)
    _check_overlap(exports, is_lab=True)
    layout = resolve_layout(exports)
    origins = [export.origins.get(settings.target, {}) for export in exports if len(export.numbers)]
    shared = {
        key: label
        for key, label in (origins[0] if origins else {}).items()
        if label and classify_name(key) == "location" and all(origin.get(key) == label for origin in origins)
    }
    stated = set(map(normalize_name, layout.where))
    where = layout.where | {key: label for key, label in shared.items() if normalize_name(key) not in stated}
    settings.lab_files = layout.model_copy(update={"where": where})
    return exports


def require_selected_rows(exports: Sequence[Export]) -> None:
    if exports[0].layout.where and not any(len(export.keys) for export in exports):
        conditions = ", ".join(f"{name}={label}" for name, label in exports[0].layout.where.items())
        notes = "; ".join(exports[0].notes)
        raise InputError(f"{exports[0].name} has no row for `where` (--where) {conditions}: {notes}.")


def assign_settings(
    layout: FileLayout, process: Sequence[Source], lab: Sequence[Source]
) -> tuple[FileLayout, FileLayout]:
    """Split the user's `layout` into those of the process and the lab files, by which of them have its columns.

    A setting that fits no file is an error, since a mistyped one would otherwise change nothing in silence.
    """
    layouts = [layout, layout.model_copy(update=dict.fromkeys(PROCESS_ONLY_SETTINGS))]
    names = [*filter(None, [layout.time]), *layout.where, *layout.columns]
    has_flag_settings = bool(layout.good_quality or layout.quality_scheme)
    if not (names or has_flag_settings):
        return layouts[0], layouts[1]
    sides = [load_tables(files, layout) for files in (process, lab)]
    tables = [sheet for side in sides for sheet in side]
    if unknown := [name for name in names if tables and not any(sheet.find_column(name) for sheet in tables)]:
        known = list(dict.fromkeys(name for sheet in tables for name in sheet.cells))
        raise InputError(f"{tables[0].name} has no column {format_names(unknown)}. It has {format_names(known, 30)}.")
    flags = [_collect_flags(side) if has_flag_settings else None for side in sides]
    if has_flag_settings and tables and flags == [None, None]:
        raise InputError(
            f"{tables[0].name} has no column of quality flags, so --good-quality and --quality-scheme would change "
            "nothing. Name the column with --column NAME=quality."
        )
    good = set(map(normalize_name, layout.good_quality))
    for index, side in enumerate(sides):
        present = {name for name in names if any(sheet.find_column(name) for sheet in side)}
        update: dict[str, Any] = {
            "time": layout.time if layout.time in present else None,
            "where": {name: label for name, label in layout.where.items() if name in present},
            "columns": {name: role for name, role in layout.columns.items() if name in present},
        }
        own, other = flags[index], flags[1 - index]
        if own is None or (good.isdisjoint(own) and not good.isdisjoint(other or ())):
            update["good_quality"] = []
        if own is None:
            update["quality_scheme"] = None
        layouts[index] = layouts[index].model_copy(update=update)
    return layouts[0], layouts[1]


def _get_size(source: Source) -> int:
    return source.stat().st_size if isinstance(source, Path) and source.is_file() else 0


def load_tables(files: Sequence[Source], layout: FileLayout) -> list[Sheet]:
    sheets = []
    for file in sorted(files, key=_get_size, reverse=True):
        try:
            sheets += load_sheets(file, layout, Request())
        except NoRowsError:
            continue
        layout = sheets[-1].layout
    return sheets


def _collect_flags(sheets: Sequence[Sheet]) -> set[str] | None:
    """Return the quality flags and qualifiers in `sheets`, or None if they have no column of them."""
    columns = [
        sheet.cells[name]
        for sheet in sheets
        for name, column in assign_roles(sheet, Request()).columns.items()
        if column.role in ("quality", "qualifier")
    ]
    return {flag for cells in columns for flag in count_flags(cells)} if columns else None
