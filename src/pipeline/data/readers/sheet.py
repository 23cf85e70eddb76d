"""The output of every file reader: a table of named columns whose cells are not yet interpreted."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.data.readers.column_names import normalize_name
from pipeline.data.readers.header import Header
from pipeline.data.readers.numbers import find_decimal
from pipeline.settings import FileLayout

HEAD_ROWS = 300  # rows searched for the header and the decimal mark; heuristic, well beyond a title block
SAMPLE_SIZE = 1000  # cells that decide a column's type; bounds the time on long files


@dataclass(frozen=True)
class Request:
    """What the caller wants from a file. `read_export` describes the fields."""

    zone: str | None = None
    labels: dict[str, str] = field(default_factory=dict)  # `batch` or `grade`: its column
    other_times: dict[str, str] = field(default_factory=dict)
    tags: Sequence[str] | None = None
    is_lab: bool = False


@dataclass
class Sheet:
    """One table's cells as its parser returned them, indexed by line number."""

    name: str  # of the file
    cells: pd.DataFrame
    layout: FileLayout  # the settings, updated with what was detected in this file
    header: Header
    title: str = ""  # the worksheet, archive member or title line that the table came from
    duplicates: dict[str, str] = field(default_factory=dict)  # numbered column: the name that it shares in the file
    sections: dict[int, str] = field(default_factory=dict)  # first line: title, for each table joined into this one
    notes: list[str] = field(default_factory=list)

    @property
    def non_numeric_columns(self) -> list[str]:
        return [
            name
            for name, dtype in zip(self.cells.columns.tolist(), self.cells.dtypes.tolist(), strict=True)
            if dtype.kind not in "biuf"
        ]

    def find_column(self, name: str | None) -> str | None:
        """Return the column that matches `name` exactly or, if only one does, apart from case and spacing."""
        if name is None or name in self.cells:
            return name
        matches = [column for column in self.cells if normalize_name(column) == normalize_name(name)]
        return matches[0] if len(matches) == 1 else None

    def sample_cells(self, column: str) -> pd.Series:
        """Return up to `SAMPLE_SIZE` non-empty cells from all over `column`."""
        cells = self.cells[column]
        if len(cells) > SAMPLE_SIZE:
            indices = np.sort(np.random.default_rng(0).choice(len(cells), SAMPLE_SIZE, replace=False))
            cells = sample if (sample := cells.iloc[indices]).notna().any() else cells.dropna().head(SAMPLE_SIZE)
        return cells.dropna()

    def add_note(self, count: int, description: str) -> None:
        if count:
            self.notes.append(f"{count:,} {description}")

    def update_layout(self, **settings: Any) -> None:
        self.layout = self.layout.model_copy(update=settings)


def format_names(names: Sequence[str] | pd.DataFrame, max_count: int = 12) -> str:
    names = list(names)
    omitted = len(names) - max_count
    return ", ".join(map(repr, names[:max_count])) + (f" and {omitted} more" if omitted > 0 else "")


def normalize_batch_label(text: str) -> str:
    """Strip leading zeros and `.0`, since a spreadsheet may have turned 007 into 7, or 7 into 7.0."""
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", text.strip())


def factorize_texts(cells: pd.Series) -> tuple[Array, list[str]]:
    """Return each cell's index into the distinct cells, and those as stripped text. The last is for empty cells."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        codes, distinct = cells.cat.codes.to_numpy(), cells.cat.categories
    else:
        codes, distinct = pd.factorize(cells)
    texts = [str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell) for cell in distinct]
    return codes, [*(" ".join(text.strip("\0").split()) for text in texts), ""]


def get_text_columns(frame: pd.DataFrame) -> list[pd.Series]:
    return [frame.iloc[:, index] for index, dtype in enumerate(frame.dtypes) if dtype.kind in "OU"]


def build_sheet(name: str, body: pd.DataFrame, header: Header, layout: FileLayout, decimal: str | None) -> Sheet:
    """Label `body` with column names and line numbers. Columns that share a name are numbered, as in `Unit (2)`."""
    counts, seen, names = Counter(header.names), Counter[str](), []
    for column in header.names:
        seen[column] += 1
        names.append(column if seen[column] == 1 else f"{column} ({seen[column]})")
    # An index of Python strings is several times faster to iterate over than one of Arrow strings.
    cells = body.set_axis(pd.Index(names, object), axis=1)
    cells.index = body.index + (header.skip_rows + 1)
    if decimal is None:  # The first rows may all be whole numbers, as in a stopped plant.
        texts = [pd.Series(text.dropna().unique()).astype("str") for text in get_text_columns(cells)]
        with_commas = [text[text.str.contains(",", regex=False)][:HEAD_ROWS].tolist() for text in texts]
        decimal = find_decimal(name, with_commas, None, None)
    duplicates = {numbered: column for numbered, column in zip(names, header.names, strict=True) if counts[column] > 1}
    return Sheet(name, cells, layout.model_copy(update={"decimal": decimal}), header, header.title, duplicates)


def join_sheets(sheets: Sequence[Sheet]) -> list[Sheet]:
    """Join the tables that have the same columns and units, so that pages and months are interpreted together."""
    groups: dict[object, list[Sheet]] = {}
    for sheet in sheets:
        header, title = sheet.header, sheet.title if sheet.layout.tag_per_file else ""
        groups.setdefault((*header.names, *header.units.values(), header.start, title), []).append(sheet)
    return [_concatenate_sheets(group) if len(group) > 1 else group[0] for group in groups.values()]


def _concatenate_sheets(sheets: list[Sheet]) -> Sheet:
    decimal = next((sheet.layout.decimal for sheet in sheets if sheet.layout.decimal), None)
    return replace(
        sheets[0],
        cells=pd.concat([sheet.cells for sheet in sheets]),
        layout=sheets[0].layout.model_copy(update={"decimal": decimal}),
        sections={int(sheet.cells.index[0]): sheet.title for sheet in sheets},
        notes=[note for sheet in sheets for note in sheet.notes],
    )


def number_lines_consecutively(files: Sequence[Sequence[Sheet]]) -> list[Sheet]:
    """Flatten the tables of several worksheets or archive members, whose lines then count on from one to the next."""
    offset = 0
    for sheets in filter(None, files):
        for sheet in sheets:
            sheet.cells.index = sheet.cells.index + offset
        offset = int(max(sheet.cells.index[-1] if len(sheet.cells) else offset for sheet in sheets))
    return [sheet for sheets in files for sheet in sheets]
