"""Read one table whose columns have their roles, in wide or long form."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.data.lazy_matrix import LazyMatrix
from pipeline.data.readers.column_names import VALUE_KINDS, VALUE_SUFFIX, classify_name, normalize_name
from pipeline.data.readers.invariants import check_hidden_flags, check_hidden_keys, check_sections
from pipeline.data.readers.pivot import pivot_readings
from pipeline.data.readers.readings import (
    apply_qualifiers,
    blank_bad_readings,
    convert_units,
    read_long_values,
    read_wide_values,
)
from pipeline.data.readers.roles import Column, Roles, assign_roles, holds_text, match_tags
from pipeline.data.readers.row_keys import read_row_keys
from pipeline.data.readers.series import (
    COLUMN_KEY,
    Origins,
    SeriesIndex,
    factorize_series,
    name_series,
    rank_keys,
    select_rows,
)
from pipeline.data.readers.sheet import Request, Sheet
from pipeline.data.readers.time_columns import EPOCH_UNITS, TimeColumns, detect_number_format
from pipeline.settings import FileLayout

# What a later export of the same tag adds to its file's name: a month or a date, or a browser's copy number.
_DATE_PART = r"20[1-9]\d(?:[-_.](?:0[1-9]|1[0-2])|(?:0[1-9]|1[0-2])[0-3]\d)(?:[-_.T ]?\d\d)*"
FILE_NAME_AFFIX = re.compile(rf"^{_DATE_PART}[-_ ]+|(?:[-_ ]+{_DATE_PART})+(?: \(\d+\))?$| \(\d+\)$")


@dataclass
class Export:
    """One parsed file or DataFrame. `numbers` and `keys` share an index: the line on which each row starts.

    Where each tag has its own time column, several rows start on one line.
    """

    name: str
    numbers: pd.DataFrame
    keys: pd.DataFrame  # `time` if the file has timestamps, and the requested batch and other times
    layout: FileLayout
    units: dict[str, str] = field(default_factory=dict)  # from the header
    notes: list[str] = field(default_factory=list)
    texts: pd.DataFrame = field(default_factory=pd.DataFrame)  # the other text columns, if all tags were requested
    columns: dict[str, Column] = field(default_factory=dict)  # the role of each column of the file
    origins: Origins = field(default_factory=dict)
    reading_units: dict[str, str] = field(default_factory=dict)  # from unit columns, by tag
    has_epoch_times: bool = False
    positional_columns: frozenset[str] = frozenset()  # those that only their position tells apart
    stored: LazyMatrix | None = None  # the readings, if they are on disk; `numbers` then has its columns and no rows

    @property
    def matrix(self) -> LazyMatrix:
        return LazyMatrix.from_frame(self.numbers) if self.stored is None else self.stored

    def take_rows(self, index: Array) -> Export:
        """Select by a mask or by positions."""
        if self.stored is None:
            return replace(self, numbers=self.numbers.iloc[index], keys=self.keys.iloc[index])
        return replace(self, stored=self.stored[index], keys=self.keys.iloc[index])

    def load_numbers(self) -> pd.DataFrame:
        if self.stored is None:
            return self.numbers
        return pd.DataFrame(np.asarray(self.stored), self.keys.index, self.numbers.columns, copy=False)


def read_sheet(sheet: Sheet, request: Request) -> list[Export]:
    """Return the table's export or, if each tag has its own time, one for each time column."""
    roles = assign_roles(sheet, request)
    exports: list[Export] = []
    for time, columns in _pair_times_with_tags(sheet, roles):
        block = replace(sheet, notes=[] if exports else sheet.notes)
        exports.append(_read_block(block, roles, time, columns, request))
        sheet.layout = block.layout
    return exports


def _pair_times_with_tags(sheet: Sheet, roles: Roles) -> Sequence[tuple[TimeColumns | None, list[str]]]:
    """A tag's own time is the nearest on its left or, if the table ends with a time, on its right."""
    tags = roles.list_columns("tag")
    if len(roles.times) < 2:
        return [(roles.times[0] if roles.times else None, tags)]
    order = {name: index for index, name in enumerate(sheet.cells)}
    starts, indices = [order[time["time"]] for time in roles.times], [order[tag] for tag in tags]
    owners = np.maximum(np.searchsorted(starts, indices) - (max(indices, default=0) > starts[-1]), 0)
    return [(time, [tags[at] for at in np.flatnonzero(owners == index)]) for index, time in enumerate(roles.times)]


def _read_block(sheet: Sheet, roles: Roles, time: TimeColumns | None, columns: list[str], request: Request) -> Export:
    key_columns = roles.list_columns("key")
    series = factorize_series(sheet, key_columns) if key_columns else None
    is_long = bool(roles.list_columns("value"))
    if series and is_long:
        names = series.labels[rank_keys(key_columns)[0]]
        # WinCC logs its own starts and stops as $RT_OFF$ and $RT_COUNT$.
        is_event = names.str.fullmatch(r"\$RT_\w+\$|").to_numpy(bool)
        if is_event[_list_present(series)].any():
            is_reading = ~is_event[series.codes]
            sheet.cells, series.codes = sheet.cells[is_reading], series.codes[is_reading]
    keys = read_row_keys(sheet, roles, time, request, series.codes if series else None)
    is_kept = _find_keyed_rows(sheet, keys, list((time or {}).values()) + columns if len(roles.times) > 1 else None)
    if not (request.is_lab or is_kept.all() or len(roles.times) > 1):  # A title alone may start another table.
        titles = sheet.cells[~is_kept].iloc[:, 0].dropna().astype("str").to_dict()
        sheet.sections = dict(sorted(({0: ""} | titles | sheet.sections).items())) if titles else sheet.sections
    if (selected := select_rows(sheet, roles, request)) is not None:
        is_kept &= selected
    if not is_kept.all():
        sheet.cells, keys = sheet.cells[is_kept], keys[is_kept]
        if series:
            series.codes = series.codes[is_kept]
    export = Export(sheet.name, pd.DataFrame(), keys, sheet.layout, notes=sheet.notes)
    if series and is_long:
        _read_long(sheet, roles, series, request, export)
    else:
        _read_wide(sheet, roles, series, _name_columns(sheet, roles, columns, request), request, export)
    for key in ("time", *roles.other_times):  # Converting only now is cheaper, as a long table has been pivoted.
        if key in export.keys and export.keys[key].dt.unit != "us":
            export.keys = export.keys.assign(**{key: export.keys[key].dt.as_unit("us")})
    export.layout, export.columns, export.positional_columns = sheet.layout, roles.columns, frozenset(sheet.duplicates)
    if time and "time" in time and not sheet.layout.interval and request.zone is None and len(sheet.cells):
        export.has_epoch_times = detect_number_format(sheet, time["time"]) in EPOCH_UNITS
    return export


def _list_present(series: SeriesIndex) -> Array:
    is_present = np.zeros(len(series.labels), bool)
    is_present[series.codes] = True
    return np.flatnonzero(is_present)


def _find_keyed_rows(sheet: Sheet, keys: pd.DataFrame, columns: list[str] | None) -> Array:
    """Return a mask of the rows with a time or, failing that, a batch. Others that hold any of `columns` are noted."""
    if "time" in keys:
        has_key = keys["time"].notna().to_numpy(copy=True)
    else:
        has_key = (keys["batch"].notna() if "batch" in keys else sheet.cells.notna().any(axis=1)).to_numpy(copy=True)
    if not has_key.all():
        dropped = sheet.cells.loc[~has_key, columns or slice(None)]
        sheet.add_note(int(dropped.notna().any(axis=1).sum()), "rows without a time dropped")
    return has_key


def _read_long(sheet: Sheet, roles: Roles, series: SeriesIndex, request: Request, export: Export) -> None:
    names, export.origins = name_series(sheet, series.labels.iloc[_list_present(series)], request.tags)
    tags, tag_codes = _number_tags(names, series)
    keys = export.keys
    if tag_codes.min(initial=0) < 0:
        is_needed = tag_codes >= 0
        sheet.cells, keys, tag_codes = sheet.cells[is_needed], keys[is_needed], tag_codes[is_needed]
    column = roles.list_columns("value")[0]
    values = read_long_values(sheet, roles, tag_codes, tags, request.tags is not None)
    numbers = pd.DataFrame({column: values}, sheet.cells.index, copy=False)
    blank_bad_readings(sheet, roles, numbers)
    apply_qualifiers(sheet, roles, numbers)
    export.reading_units = convert_units(sheet, roles, numbers, tag_codes, tags)
    values = numbers[column].to_numpy()
    _check_series(sheet, roles.list_columns("ignore"), keys, tag_codes, tags, values, 0)
    if request.tags is None:
        check_hidden_flags(sheet, roles.list_columns("ignore"), values)
    export.numbers, export.keys = pivot_readings(sheet, keys, tag_codes, tags, values, request.is_lab)


def _number_tags(names: dict[int, str], series: SeriesIndex) -> tuple[list[str], Array]:
    """Return the distinct tags in `names`, and each row's index into them, which is -1 for a series without a tag."""
    indices = {tag: index for index, tag in enumerate(dict.fromkeys(names[code] for code in sorted(names)))}
    mapping = [indices[names[code]] if code in names else -1 for code in range(len(series.labels))]
    return list(indices), np.array(mapping, np.int32)[series.codes]


def _check_series(
    sheet: Sheet,
    unused: list[str],
    keys: pd.DataFrame,
    tag_codes: Array | int,
    tags: Sequence[str],
    values: Array,
    column_count: int,
) -> None:
    if "time" in keys and (unused or sheet.sections):
        readings = pd.DataFrame({"tag": tag_codes, "time": keys["time"], "value": values}, copy=False)
        if sheet.sections:
            check_sections(sheet, readings, column_count)
        check_hidden_keys(sheet, unused, readings, tags)


def _name_columns(sheet: Sheet, roles: Roles, columns: list[str], request: Request) -> dict[str, str]:
    """Return the name of each column's tag, which is the column's own unless that is only `Value` or ends in it."""
    names = {column: column for column in columns}
    stated, title = set(map(normalize_name, request.tags or ())), FILE_NAME_AFFIX.sub("", sheet.title)
    if len(roles.times) > 1 or "time" in sheet.layout.columns.values():
        names = {column: VALUE_SUFFIX.sub("", column) or column for column in columns}
    elif title and (sheet.layout.tag_per_file or normalize_name(title) in stated):
        values = [column for column in columns if classify_name(column) in VALUE_KINDS]
        if sheet.layout.tag_per_file:
            values = [column for column in columns if column in values or not holds_text(sheet, column)]
        if len(values) == 1:
            names[values[0]] = title
    return {
        column: column if name == column or normalize_name(column) in stated else name for column, name in names.items()
    }


def _read_wide(
    sheet: Sheet, roles: Roles, series: SeriesIndex | None, names: dict[str, str], request: Request, export: Export
) -> None:
    if series and request.tags is not None:  # A tag's name may be its keys, followed by its column's name.
        endings = tuple(f" {normalize_name(tag)}" for tag in request.tags)
        tags = {
            column: name
            for column, name in names.items()
            if any(ending.endswith(f" {normalize_name(name)}") for ending in endings)
        }
    else:
        matches = match_tags(list(names.values()), request.tags)
        tags = {column: matches[name] for column, name in names.items() if name in matches}
    numbers = read_wide_values(sheet, roles, tags, request.tags is not None)
    blank_bad_readings(sheet, roles, numbers)
    apply_qualifiers(sheet, roles, numbers)
    export.reading_units = {tags[column]: unit for column, unit in convert_units(sheet, roles, numbers).items()}
    export.units = {tags[column]: unit for column, unit in sheet.header.units.items() if column in numbers}
    unused = [name for name in sheet.non_numeric_columns if name in names and name not in numbers]
    if request.tags is None:
        export.texts = sheet.cells[unused]
    else:
        roles.ignore_columns([name for name in names if name not in tags], "not needed")
    if tags and any(column != tag for column, tag in tags.items()):
        numbers = numbers.rename(columns=tags)
        numbers = numbers.T.groupby(level=0, sort=False).first().T if numbers.columns.has_duplicates else numbers
    export.numbers = numbers
    if series:
        _split_by_keys(sheet, series, request, export)
    is_single = request.is_lab or len(numbers.columns) == 1
    # Rows of several tags that a hidden key splits share their times, which `join_process` rejects.
    for tag in list(export.numbers) if sheet.sections or (is_single and unused) else []:
        if len(export.numbers) == len(sheet.cells):
            _check_series(
                sheet,
                unused if is_single else [],
                export.keys,
                0,
                [tag],
                export.numbers[tag].to_numpy(),
                len(numbers.columns),
            )


def _split_by_keys(sheet: Sheet, series: SeriesIndex, request: Request, export: Export) -> None:
    """Make a tag of each column's readings for each combination of the keys."""
    numbers = export.numbers
    rows, column_codes = np.nonzero(numbers.notna().to_numpy())
    codes, pairs = pd.factorize(series.codes[rows].astype(np.int64) * len(numbers.columns) + column_codes)
    labels = series.labels.iloc[pairs // max(len(numbers.columns), 1)].reset_index(drop=True)
    labels[COLUMN_KEY] = numbers.columns[pairs % max(len(numbers.columns), 1)]
    names, export.origins = name_series(sheet, labels, request.tags)
    if labels[COLUMN_KEY].is_unique:  # No column has to be split.
        renamed = {labels[COLUMN_KEY][index]: tag for index, tag in names.items()}
        empty = match_tags([name for name in numbers if name not in set(labels[COLUMN_KEY])], request.tags)
        export.numbers = numbers[[name for name in numbers if name in renamed | empty]].rename(columns=renamed | empty)
        return
    tags, tag_codes = _number_tags(names, SeriesIndex(codes, labels))
    values, is_needed = numbers.to_numpy()[rows, column_codes], tag_codes >= 0
    keys = export.keys.iloc[rows[is_needed]]
    export.numbers, export.keys = pivot_readings(
        sheet, keys, tag_codes[is_needed], tags, values[is_needed], request.is_lab
    )
    export.texts = pd.DataFrame()
