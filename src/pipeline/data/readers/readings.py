"""Turn value cells into readings: parse them, then apply their quality flags, qualifiers and units."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.data.readers.column_names import classify_name, normalize_name, split_annotation_name
from pipeline.data.readers.numbers import BELOW_LIMIT_FACTOR, to_numbers
from pipeline.data.readers.quality import count_flags, find_bad_readings, is_below_limit
from pipeline.data.readers.roles import Roles
from pipeline.data.readers.sheet import Sheet, factorize_texts, format_names
from pipeline.errors import InputError

MAX_BULK_ROWS = 10_000  # heuristic: up to here, per-column overhead outweighs copying all columns at once
MAX_LISTED_WORDS = 10  # in the notes; the others are summed
AS_MEASURED, REJECTED = r"[>≥=]=?|j[-+]?|-", r"r"  # qualifiers; environmental labs write J for an estimate


def read_wide_values(sheet: Sheet, roles: Roles, tags: dict[str, str], is_requested: bool) -> pd.DataFrame:
    """Parse the columns in `tags`, and return them under their own names.

    A column of text is ignored, unless it `is_requested`.
    """
    is_numeric = set(tags).isdisjoint(sheet.non_numeric_columns)
    if is_requested and is_numeric and len(sheet.cells) <= MAX_BULK_ROWS:
        cells = sheet.cells.take(list(map(sheet.cells.columns.get_loc, tags)), axis=1)
        table = cells.to_numpy(float, na_value=np.nan)
        return pd.DataFrame(np.where(np.isinf(table), np.nan, table), cells.index, cells.columns, copy=False)
    numbers, word_counts = {}, Counter[str]()
    for column in tags:
        values = to_numbers(sheet.name, sheet.cells[column], sheet.layout.decimal, word_counts)
        if values is not None and (is_requested or not np.isnan(values).all()):
            numbers[column] = values
        elif is_requested:
            numbers[column] = _blank_words(sheet, sheet.cells[column], word_counts)
        else:
            roles.ignore_columns([column], "it holds no numbers")
    _note_words(sheet, word_counts)
    return pd.DataFrame(numbers, index=sheet.cells.index, copy=False)


def read_long_values(sheet: Sheet, roles: Roles, tag_codes: Array, tags: Sequence[str], is_requested: bool) -> Array:
    """Return each row's value, from the first value column that has one. `tag_codes` are indices into `tags`."""
    values, word_counts = None, Counter[str]()
    for column in roles.list_columns("value"):
        cells = sheet.cells[column]
        if cells.dtype.kind in "biuf":
            parsed = to_numbers(sheet.name, cells, None, word_counts)
        else:
            parsed = _parse_by_tag(sheet, cells, tag_codes, tags, is_requested, word_counts)
        assert parsed is not None
        values = parsed if values is None else np.where(np.isnan(values), parsed, values)
    _note_words(sheet, word_counts)
    assert values is not None
    return values


def _parse_by_tag(
    sheet: Sheet, cells: pd.Series, tag_codes: Array, tags: Sequence[str], is_requested: bool, word_counts: Counter[str]
) -> Array:
    """Parse analog tags together, and each other tag alone, since On is 1 for a switch and a fault for a flow."""
    texts = cells.astype("str")
    is_analog = texts.str.fullmatch(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*") & ~texts.str.fullmatch(r"[01]([.,]0*)?")
    is_analog_tag = np.bincount(tag_codes[is_analog.to_numpy(bool)], minlength=len(tags)) > 0
    groups = np.where(is_analog_tag[tag_codes], -1, tag_codes)
    values = np.full(len(cells), np.nan)
    for group, rows in pd.Series(groups).groupby(groups).indices.items():
        if (parsed := to_numbers(sheet.name, cells.iloc[rows], sheet.layout.decimal, word_counts)) is not None:
            values[rows] = parsed
        elif is_requested or group < 0:
            _blank_words(sheet, cells.iloc[rows], word_counts)
        elif cells.iloc[rows].notna().any():
            sheet.notes.append(f"tag {tags[group]!r} holds no numbers")
    return values


def _blank_words(sheet: Sheet, cells: pd.Series, word_counts: Counter[str]) -> Array:
    """Return NaN for cells of state words such as `Bad`. Raise if they hold numbers that cannot be parsed."""
    texts = cells.dropna().astype("str")
    if len(digits := texts[texts.str.match(r"\W*\d") & ~texts.str.contains("#", regex=False)]):
        raise InputError(
            f"{sheet.name}, line {digits.index[0]}: {digits.iloc[0]!r} under {cells.name!r} is no number. "
            "Correct or empty the cell."
        )
    word_counts.update(texts.value_counts().to_dict())
    return np.full(len(cells), np.nan)


def _note_words(sheet: Sheet, word_counts: Counter[str]) -> None:
    for word, count in word_counts.most_common(MAX_LISTED_WORDS):
        sheet.add_note(count, f"cells of {word!r} blanked")
    other_count = sum(count for _, count in word_counts.most_common()[MAX_LISTED_WORDS:])
    sheet.add_note(other_count, "cells of other words blanked")


def _list_annotations(roles: Roles, role: str, columns: Sequence[str]) -> dict[str, list[str]]:
    """Map each column of `role` to those of `columns` that it describes, if there are any."""
    owners = {name: roles.columns[name].owner for name in roles.list_columns(role)}
    is_long = bool(roles.list_columns("value"))
    return {
        name: [owner] if owner and not is_long else list(columns)
        for name, owner in owners.items()
        if columns and (is_long or owner is None or owner in columns)
    }


def blank_bad_readings(sheet: Sheet, roles: Roles, numbers: pd.DataFrame) -> None:
    """Set to NaN the `numbers` whose quality flag is not good. Flags of empty cells are not judged."""
    described = _list_annotations(roles, "quality", list(numbers))
    flags = {name: sheet.cells[name].where(numbers[columns].notna().any(axis=1)) for name, columns in described.items()}
    for name, is_bad in find_bad_readings(sheet, flags, bool(roles.list_columns("value"))).items():
        if is_bad.any():
            listing = format_names(list(count_flags(flags[name][is_bad])), 5)
            count = int(numbers.loc[is_bad, described[name]].notna().sum().sum())
            sheet.add_note(count, f"readings blanked for their {name} ({listing})")
            for column in described[name]:
                numbers[column] = numbers[column].mask(is_bad)


def apply_qualifiers(sheet: Sheet, roles: Roles, numbers: pd.DataFrame) -> None:
    """Count a result that is qualified as under the detection limit like one written as `<0.01`."""
    accepted = set(map(normalize_name, sheet.layout.good_quality))
    for name, columns in _list_annotations(roles, "qualifier", list(numbers)).items():
        is_free_text = "remark" in (classify_name(name), *(kind for _, kind in split_annotation_name(name)))
        codes, texts = factorize_texts(sheet.cells[name].where(numbers[columns].notna().any(axis=1)))
        factors = np.ones(len(texts))
        for index in np.unique(codes[codes >= 0]):
            text = normalize_name(texts[index])
            if is_below_limit(sheet, text):
                factors[index] = BELOW_LIMIT_FACTOR
            elif re.fullmatch(REJECTED, text) and not is_free_text and text not in accepted:
                factors[index] = np.nan
            elif text and not (is_free_text or text in accepted or re.fullmatch(AS_MEASURED, text)):
                raise InputError(
                    f"{sheet.name}: the qualifier {texts[index]!r} under {name!r} is not known. List it in "
                    "`below_limit` (--below-limit) if it means under the detection limit, or in `good_quality` "
                    "(--good-quality) if its results count as they are."
                )
        if (factor := factors[codes]).size and (factor != 1).any():
            _check_qualifier_owner(sheet, roles, name)
            for column in columns:
                has_sign = sheet.cells[column].astype("str").str.match(r"\s*[<≤]").to_numpy(bool)
                numbers[column] = numbers[column] * np.where(has_sign & (factor < 1), 1, factor)
            sheet.add_note(int((factor < 1).sum()), f"results under the detection limit by their {name} count as half")
            sheet.add_note(int(np.isnan(factor).sum()), f"results blanked for their {name}")


def _check_qualifier_owner(sheet: Sheet, roles: Roles, name: str) -> None:
    tags = [tag for tag in roles.list_columns("tag") if sheet.cells[tag].astype("str").str.match(r"\W*\d").any()]
    if roles.columns[name].owner is None and len(tags) > 1:
        raise InputError(
            f"{sheet.name}: {name!r} marks results as under the detection limit, and may describe any of "
            f"{format_names(tags, 5)}. Give it the role `qualifier of {tags[-1]}` or the like in `columns` (--column)."
        )


def normalize_unit(unit: str) -> str:
    return normalize_name(unit).replace(" ", "").replace("μ", "u").strip("[]()")


def convert_units(
    sheet: Sheet, roles: Roles, numbers: pd.DataFrame, tag_codes: Array | None = None, tags: Sequence[str] = ()
) -> dict[str, str]:
    """Apply `unit_factors` to `numbers`, and return the unit of each tag's other readings, which must be one.

    Parameters:
        tag_codes: For a long table, each row's index into `tags`.
    """
    factors = {normalize_unit(unit): factor for unit, factor in sheet.layout.unit_factors.items()}
    units: dict[str, str] = {}
    for name, columns in _list_annotations(roles, "unit", list(numbers)).items():
        codes, texts = factorize_texts(sheet.cells[name])
        factor = np.array([factors.get(normalize_unit(text), 1) for text in texts])[codes]
        is_open = np.array([bool(text) and normalize_unit(text) not in factors for text in texts])[codes]
        for column in columns:
            numbers[column] = numbers[column] * factor
            rows = np.flatnonzero(is_open & numbers[column].notna().to_numpy())
            series = 0 if tag_codes is None else tag_codes[rows].astype(np.int64)
            for row in rows[~pd.Index(series * len(texts) + codes[rows]).duplicated()]:
                tag, unit = column if tag_codes is None else tags[tag_codes[row]], texts[codes[row]]
                if normalize_unit(units.setdefault(tag, unit)) != normalize_unit(unit):
                    location = f"{sheet.name}, line {sheet.cells.index[row]}"
                    raise InputError(describe_mixed_units(location, tag, units[tag], unit))
    return units


def describe_mixed_units(location: str, tag: str, first: str, second: str) -> str:
    return (
        f"{location}: {tag!r} has the units {first!r} and {second!r}. Give the factor that converts one to the other "
        f"in `unit_factors` (--unit-factor {second}=FACTOR)."
    )
