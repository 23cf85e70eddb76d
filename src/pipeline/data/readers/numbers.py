"""Cells as numbers: decimal marks, thousands separators, state words and missing-value codes."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.errors import InputError

MAX_VOTING_CELLS = 5000  # cells that vote on the decimal mark; bounds the time on wide files
SWITCH_STATES = {"true": "1", "on": "1", "yes": "1", "open": "1", "running": "1"}
SWITCH_STATES |= {"false": "0", "off": "0", "no": "0", "closed": "0", "stopped": "0"}
# Placeholders that exports use for a missing value: runs of nines, 16-bit limits and a few conventions.
MISSING_CODES = {-999999, -99999, -32768, -9999, -999.25, -999.9, -999, -200, -99}
MISSING_CODES |= {999, 9999, 32767, 65535, 99999, 999999, -(2**31), 2**31 - 1, 2**32 - 1}
MISSING_CODES |= {sign * (10**digits - 1) for sign in (-1, 1) for digits in range(7, 11)}
MIN_OVERFLOW = 1e30  # instruments write 9.9e37, or the largest float32, for a reading out of range
MIN_CODE_DISTANCE = 0.2  # from any reading, relative to the code; heuristic that keeps real readings of that value
BELOW_LIMIT_FACTOR = 0.5  # A value under the detection limit counts as half of the limit, as labs commonly do.
READING_PATTERN = (
    r"^(?P<limit>[<>≤≥]?)=?\s*(?P<digits>[-+]?[.,]?\d[\d.,]*(?:e[-+]?\d+)?)(?P<minus>-?)"
    r"\s*(?P<unit>(?:[^\d\s.,:/-].*)?)$"
)


def find_decimal(name: str, rows: Iterable[Iterable[str]], separator: str | None, configured: str | None) -> str | None:
    """Return the decimal mark that most cells show, or None if no cell has one and none is configured.

    `configured` decides only if every cell is ambiguous, as `1,234` is.
    """
    marked = (cell for row in rows for cell in map(str, row) if "." in cell or "," in cell)
    cells = {re.sub(r"^[-+−<>\s]+|[\s%]+$", "", cell) for cell in islice(marked, MAX_VOTING_CELLS)}
    ambiguous = sorted(cell for cell in cells if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell))
    votes: Counter[str] = Counter()
    for cell in cells.difference(ambiguous):
        if match := re.fullmatch(r"(?:\d*|\d{1,3}(?:([.,' \u00a0\u202f])\d{3})+)([.,])\d+(?:[eE][-+]?\d+)?", cell):
            votes[match[2] if match[1] != match[2] else ".,".replace(match[2], "")] += 1
    if votes:
        return votes.most_common(1)[0][0]
    if configured or not ambiguous:
        return configured
    if separator != ";" and not any("," in cell for cell in ambiguous):
        return "."
    example = ambiguous[0]
    raise InputError(
        f"{name}: {example!r} may have a decimal mark or a thousands separator. Set `decimal` (--decimal) to . or ,"
    )


def to_numbers(name: str, cells: pd.Series, decimal: str | None, word_counts: Counter[str]) -> Array | None:
    """Parse `cells` of the file `name` as floats, or return None for a column of text.

    State words such as `Bad` become NaN, and are counted in `word_counts`.
    """
    if pd.api.types.is_numeric_dtype(cells) or cells.isna().all():
        values = cells.to_numpy(float, na_value=np.nan)
        return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values
    if cells.dtype == object:  # A workbook mixes numbers with text.
        cells = cells.map(lambda cell: repr(cell).replace(".", decimal or ".") if type(cell) is float else cell)
    codes, distinct = pd.factorize(cells.astype("str"))
    counts = np.bincount(codes[codes >= 0], minlength=len(distinct))
    raw = pd.Series(distinct, dtype="str").str.strip()
    numbers, has_digits = _parse_texts(raw, decimal or ".")
    unparsed = has_digits & np.isnan(numbers)
    if counts[unparsed].sum() >= counts[~np.isnan(numbers)].sum():
        return None
    if unparsed.any():
        line = cells.index[np.flatnonzero((codes >= 0) & unparsed[codes])[0]]
        raise InputError(
            f"{name}, line {line}: {cells[line]!r} under {cells.name!r} is no number with {decimal or '.'!r} "
            "as its decimal mark. Correct or empty the cell."
        )
    blank = np.isnan(numbers) & (raw != "").to_numpy()
    word_counts.update(dict(zip(raw[blank], counts[blank].tolist(), strict=True)))
    return np.append(numbers, np.nan)[codes]


def _parse_texts(raw: pd.Series, decimal: str) -> tuple[Array, Array]:
    """Return the value of each text, and a mask of the texts that start like a number."""
    numbers = pd.to_numeric(raw.str.replace(".", "?").str.replace(",", ".") if decimal == "," else raw, errors="coerce")
    values = numbers.to_numpy(float, na_value=np.nan).copy()
    values[np.isinf(values)] = np.nan
    remaining = np.isnan(values)
    text = (
        raw[remaining]
        .str.replace("[⁰¹²³⁴-⁹]", "^", regex=True)
        .str.normalize("NFKC")
        .str.lower()
        .str.replace("[−–]", "-", regex=True)
        .str.replace(r"^[-+]?1[.,]#", "#", regex=True)  # Windows writes 1.#QNAN and -1.#IND.
        .str.replace("^['=]|\"", "", regex=True)
    )
    text = text.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    text = text.str.replace("(\\d)[ '’\u00a0\u202f](\\d{3})", r"\1\2", regex=True).str.replace("\u00a0", " ")
    if not (np.isfinite(values) & (values != 0) & (values != 1)).any():
        text = text.replace(SWITCH_STATES)
    parts = text.str.extract(READING_PATTERN).fillna("")
    thousands = "," if decimal == "." else "."
    grouped = parts["digits"].str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+(?:[{decimal}]\d*)?")
    digits = parts["digits"].where(~grouped, parts["digits"].str.replace(thousands, ""))
    parsed = pd.to_numeric(digits.str.replace(thousands, "?").str.replace(",", "."), errors="coerce")
    is_below = parts["limit"].isin(["<", "≤"])
    if np.isfinite(values).any():  # Among plain numbers, `0.2 U` has a qualifier and no unit.
        is_qualified = parts["unit"].isin(["u", "nd"])
        is_below, parts["unit"] = is_below | is_qualified, parts["unit"].mask(is_qualified, "")
    if parts["unit"].nunique() > 1 + (parts["unit"] == "").any():  # Values in different units are not comparable.
        parsed = parsed.mask(parts["unit"] != "")
    factor = np.where(parts["minus"] == "-", -1, 1) * np.where(is_below, BELOW_LIMIT_FACTOR, 1)
    values[remaining] = parsed.to_numpy(float, na_value=np.nan) * factor
    has_digits = np.ones(len(raw), bool)
    has_digits[remaining] = text.str.match(r"[<>≤≥=\s]*[-+]?[.,]?\d").to_numpy(bool)
    return values, has_digits


def find_missing_codes(tables: Sequence[pd.DataFrame]) -> tuple[list[float], list[str]]:
    """Return the `MISSING_CODES` that lie far from a tag's readings, and the tags whose range contains one."""

    def join_column(tag: str) -> pd.Series:
        return pd.concat([table[tag] for table in tables if tag in table], ignore_index=True)

    tags = list(dict.fromkeys(tag for table in tables for tag in table))
    extremes = [(tag, code) for tag in tags for code in _get_range(join_column(tag))]
    suspects = [(tag, code) for tag, code in extremes if code in MISSING_CODES or abs(code) >= MIN_OVERFLOW]
    codes = sorted({float(code) for tag, code in suspects if _is_isolated(join_column(tag), code)})
    ranges = {tag: _get_range((column := join_column(tag))[~column.isin(codes)]) for tag in (tags if codes else [])}
    return codes, [tag for tag, (low, high) in ranges.items() if any(low < code < high for code in codes)]


def _get_range(readings: pd.Series) -> tuple[float, float]:
    return readings.min(), readings.max()


def _is_isolated(readings: pd.Series, code: float) -> bool:
    others = readings[readings != code].dropna()
    if others.empty:
        return False
    nearest, fifth_percentile = np.quantile(np.abs(others - code), [0, 0.05])
    return bool(nearest > max(2 * (fifth_percentile - nearest), MIN_CODE_DISTANCE * abs(code)))
