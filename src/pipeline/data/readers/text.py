"""The reader for delimited text files."""

import csv
import io
import re
from collections import Counter
from itertools import filterfalse
from pathlib import Path

import chardet
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from pipeline.data.readers.column_names import normalize_name
from pipeline.data.readers.header import DATE, Header
from pipeline.data.readers.limits import OBJECT_MEMORY_FACTOR, TABLE_MEMORY_FACTOR, require_memory
from pipeline.data.readers.numbers import find_decimal
from pipeline.data.readers.pieces import read_in_pieces
from pipeline.data.readers.sections import find_tables
from pipeline.data.readers.sheet import HEAD_ROWS, Request, Sheet, build_sheet, get_text_columns
from pipeline.errors import InputError
from pipeline.settings import FileLayout

# All of these are heuristics.
MAX_COLUMNS = 10_000  # bounds the time and memory spent per column
HEAD_BYTES = 2**20  # read first, to detect the encoding, the separator and the header
MAX_MULTILINE_BYTES = 2**26  # allowing line breaks inside cells slows pyarrow, so larger files go without
MIN_SPLIT_SHARE = 0.5  # of the lines that a separator must split; title lines may have none
MIN_SHARE_OF_BEST = 0.8  # lets `;` win over decimal commas that split a few more lines
MIN_REFERENCE_ROWS = 5  # with fewer rows, a short last cell may be chance

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251", "cp932", "gb18030"]
ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d")


def read_text(path: Path, layout: FileLayout, request: Request) -> list[Sheet]:
    """Read a text file's tables, detecting its encoding, separator, headers and decimal mark."""
    require_memory(TABLE_MEMORY_FACTOR * path.stat().st_size, path.name, "Split it.")
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        head += b"" if b"\0" in head else file.readline(HEAD_BYTES)
    encoding = layout.encoding or _detect_encoding(head)
    lines = io.StringIO(head.decode(encoding).removeprefix("\ufeff"), newline=None).read().split("\n")
    if re.match(r"\s*<(\?xml|!doctype|html|table|workbook)", lines[0], re.IGNORECASE):
        raise InputError(f"{path.name} is XML or HTML. Open it in a spreadsheet, and save it as .xlsx or .csv.")
    line_count = HEAD_ROWS + (layout.header_line or 0)
    lines = lines[: line_count if len(head) < HEAD_BYTES else min(line_count, len(lines) - 1)]
    separator = _find_separator(lines)
    rows, ends = _split_lines(lines, separator)
    tables = find_tables(path.name, rows, layout.header_line)
    header = tables[-1][0]
    if len(header.names) > MAX_COLUMNS:
        raise InputError(f"{path.name} has {len(header.names):,} columns; the limit is {MAX_COLUMNS:,}. Split it.")
    data_rows = [row for table, end in tables for row in rows[table.skip_rows : end]]
    decimal = find_decimal(path.name, data_rows, separator, layout.decimal)
    if len(tables) == 1 and separator != " ":
        types = _choose_column_types(header, data_rows, layout, request, is_large=len(head) >= HEAD_BYTES)
        skip_lines = ends[header.skip_rows - 1] if header.skip_rows else 0
        body = _read_regular(path, encoding, separator, decimal or ".", len(header.names), skip_lines, types)
        if body is not None and not _may_repeat_header(body, header):
            _require_closed_quotes(path, body, separator)
            if b"\0" not in head:
                _check_last_cell(path, separator, data_rows)
            header.skip_rows = skip_lines
            return [build_sheet(path.name, body, header, layout, decimal)]
    return _read_irregular(path, encoding, separator, decimal, layout)


def _detect_encoding(head: bytes) -> str:
    """Only lines outside ASCII are evidence, and without their digits, which would drown it."""
    lines = (line.translate(None, b"0123456789") for line in filterfalse(bytes.isascii, head.splitlines()))
    sample = head if b"\0" in head else b"\n".join(dict.fromkeys(lines))
    return chardet.detect(sample, include_encodings=ENCODINGS)["encoding"] or "utf-8"


def _check_last_cell(path: Path, separator: str, rows: list[list[str]]) -> None:
    """Detect a copy that stopped inside the last cell: that cell is then shorter than all those above it."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 200))
        tail = file.read().decode("latin-1")
    earlier = [row[-1] for row in rows[:-1] if row]
    last = tail.rpartition(separator)[2]
    is_numeric = len(earlier) >= MIN_REFERENCE_ROWS and all(cell[:1] in "-0123456789" for cell in earlier)
    if is_numeric and "\n" not in last and len(last) < min(map(len, earlier)) - 1:
        raise InputError(
            f"{path.name} ends in the middle of a row (at {tail.splitlines()[-1][-40:]!r}). It looks half-copied; "
            "copy it again, or add a line break at its end if it is whole."
        )


def _require_closed_quotes(path: Path, cells: pd.DataFrame, separator: str) -> None:
    """A stray quote makes one cell of the lines up to the next quote. Those that look like rows would be lost."""
    for column in get_text_columns(cells):
        texts = (column.cat.categories.to_series() if column.dtype == "category" else column).astype("str")
        for text in texts[texts.str.contains(r"[\r\n]")]:
            first, *lines = text.splitlines()
            for line in lines:
                if line.count(separator) >= cells.shape[1] - 1 and (line[:1].isdigit() or DATE.search(line)):
                    raise InputError(
                        f"{path.name}: the quote before {first[:40]!r} is not closed on its line, so that the row "
                        f"{line[:40]!r} is part of that cell. Remove the quote, or close it."
                    )


def _split_lines(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the cells of each row, and the number of the line on which each row ends."""
    text = [line.strip() if separator == " " else line for line in lines]
    reader = csv.reader((line + "\n" for line in text), delimiter=separator, skipinitialspace=True)
    numbered = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    rows = [row for row, _ in numbered]
    if separator == " ":
        rows = _insert_time_name(rows)
    return rows, [end for _, end in numbered]


def _insert_time_name(rows: list[list[str]]) -> list[list[str]]:
    """Add a column name for the time of day, since spaces as separators split `2026-01-05 08:00` in two."""
    last = next((row for row in reversed(rows) if row), [])
    if len(last) > 2 and ":" in last[1]:
        return [[row[0], "clock", *row[1:]] if len(row) == len(last) - 1 and row[0].isalpha() else row for row in rows]
    return rows


def _find_separator(lines: list[str]) -> str:
    """Return the first usual separator that splits nearly as many lines as the best one does, or else a space."""
    non_empty = [line for line in lines if line.strip()]
    shares = {}
    for separator in "\t;|,":
        widths = [len(row) for row in csv.reader(non_empty, delimiter=separator)]
        shares[separator] = sum(width > 1 for width in widths) / max(len(widths), 1)
    if (best := max(shares.values())) < MIN_SPLIT_SHARE:
        return " "
    return next(separator for separator, share in shares.items() if share >= MIN_SHARE_OF_BEST * best)


def _choose_column_types(
    header: Header, rows: list[list[str]], layout: FileLayout, request: Request, is_large: bool
) -> dict[int, pa.DataType]:
    """Return the types that pyarrow must not infer. Labels stay text, so that 26.10 is not 26.1."""
    keys = [name for name, role in layout.columns.items() if role == "key"]
    labels = {normalize_name(name) for name in (*request.labels.values(), *layout.where, *keys)}
    types = {}
    for index, name in enumerate(header.names):
        cell = next((row[index] for row in rows if index < len(row) and row[index]), "")
        if normalize_name(name) in labels:
            types[index] = pa.string()
        elif index in header.date_columns:
            # pyarrow's timestamps are fastest, but do not tell a lab's bare date from midnight.
            if request.is_lab or not (is_large and ISO_TIMESTAMP.match(cell)):
                types[index] = pa.string()
        elif is_large and index not in header.number_columns and cell[:1].isalpha():
            types[index] = pa.dictionary(pa.int32(), pa.string())
    return types


def _read_regular(
    path: Path, encoding: str, separator: str, decimal: str, width: int, skip_lines: int, types: dict[int, pa.DataType]
) -> pd.DataFrame | None:
    """Read a table with pyarrow, or return None if its rows are of unequal length."""
    names, ragged_rows = [str(index) for index in range(width)], []

    def skip_row(row: pyarrow.csv.InvalidRow) -> str:
        ragged_rows.append(row.number)
        return "skip"

    def parse_text(source: Path | pa.Buffer, is_start: bool, text_names: list[str]) -> pa.Table:
        is_piece = not isinstance(source, Path)
        table = pyarrow.csv.read_csv(
            source,
            pyarrow.csv.ReadOptions(
                column_names=names,
                skip_rows=skip_lines * is_start,
                encoding="utf8" if is_piece else encoding,
                block_size=2**22 if is_piece else 2**23,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                ignore_empty_lines=False,
                newlines_in_values=not is_piece,
                invalid_row_handler=skip_row,
            ),
            pyarrow.csv.ConvertOptions(
                decimal_point=decimal,
                null_values=[""],
                strings_can_be_null=True,
                column_types={names[index]: dtype for index, dtype in types.items()}
                | dict.fromkeys(text_names, pa.string()),
                include_columns=text_names,
            ),
        )
        if any(pa.types.is_binary(dtype) for dtype in table.schema.types):
            raise UnicodeError("it changes its encoding part way")
        return table

    if path.stat().st_size < MAX_MULTILINE_BYTES:
        cells = parse_text(path, True, []).to_pandas(split_blocks=True, self_destruct=True)
    else:
        cells = read_in_pieces(path, encoding, parse_text)
    return None if ragged_rows else cells


def _may_repeat_header(body: pd.DataFrame, header: Header) -> bool:
    """Whether a row without a time has text where the other rows have numbers."""
    columns = [body.iloc[:, index] for index in header.number_columns]
    if header.date_columns:
        columns = [column for column in columns if column.dtype.kind == "O"]
        times = body.iloc[:, header.date_columns[0]]
        if not columns:  # Tags may be named by numbers, so look for the time column's name as well.
            return times.dtype.kind == "O" and bool((times == header.names[header.date_columns[0]]).any())
        is_undated = times.isna() if times.dtype.kind == "M" else ~times.str.contains(r"\d\d", na=False)
        columns = [column[is_undated] for column in columns]
    elif any(column.dtype.kind != "O" for column in columns):
        return False
    return any(column.dropna().astype("str").str.contains(r"^[^\d]*\pL").any() for column in columns)


def _read_irregular(path: Path, encoding: str, separator: str, decimal: str | None, layout: FileLayout) -> list[Sheet]:
    """Read several tables, or rows of unequal length, which pyarrow rejects."""
    advice = "Split it, or remove the titles, footers and repeated headers between its rows."
    require_memory(OBJECT_MEMORY_FACTOR * path.stat().st_size, path.name, advice)
    text = path.read_text(encoding).removeprefix("\ufeff")
    rows, ends = _split_lines(text.split("\n"), separator)
    sheets = []
    for header, end in find_tables(path.name, rows, layout.header_line):
        width, body, lines = len(header.names), rows[header.skip_rows : end], ends[header.skip_rows : end]
        for row, line in zip(body, lines, strict=True):
            if any(row[width:]) and not row[0].startswith("#"):
                raise InputError(
                    f"{path.name}, line {line}: {len(row)} cells under {width} column names. "
                    f"Put quotes around values that hold a {separator!r}."
                )
        if end == len(rows) and not text.endswith("\n"):
            usual_width = Counter(len(row) for row in body if row).most_common(1)[0][0]
            if 0 < len(body[-1]) < usual_width and (body[-1][0][:1].isdigit() or any(map(DATE.match, body[-1]))):
                raise InputError(
                    f"{path.name}, line {lines[-1]}: the file ends in the middle of a row "
                    f"({separator.join(body[-1])[:60]!r}). It looks half-copied; copy it again."
                )
            if not encoding.lower().startswith("utf-16"):
                _check_last_cell(path, separator, body)
        padded = [[cell or None for cell in row[:width]] + [None] * (width - len(row)) for row in body]
        cells = pd.DataFrame(padded, index=[line - header.skip_rows - 1 for line in lines], dtype="str")
        _require_closed_quotes(path, cells, separator)
        sheets.append(build_sheet(path.name, cells, header, layout, decimal))
    return sheets
