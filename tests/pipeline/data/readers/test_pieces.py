"""A large text file, which is parsed in pieces, reads as a small one does."""

import numpy as np
import pandas as pd
import pytest

from pipeline.data.readers import pieces, text
from pipeline.data.readers.export import read_export
from pipeline.errors import InputError
from pipeline.settings import FileLayout


@pytest.fixture
def table():
    """Each column but `flow` changes its type part way, and the lines get shorter."""
    index = np.arange(400)
    flow = np.random.default_rng(0).normal(50, 5, len(index)).round(3).astype(str)
    return pd.DataFrame(
        {
            "time": pd.date_range("2026-01-13", periods=len(index), freq="min"),
            "flow °C": flow,
            "late": np.where(index < 200, "", flow),
            "early": np.where(index < 100, np.strings.add(flow, "123456789"), ""),
            "whole": np.where((index < 150) | (index > 300), "7", flow),
            "count": np.where(index < 100, "", index.astype(str)),
            "state": np.where(index == 390, "Bad", flow),
            "empty": "",
        }
    )


def split_into_pieces(monkeypatch):
    monkeypatch.setattr(text, "MAX_MULTILINE_BYTES", 0)
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1001)
    monkeypatch.setattr(pieces, "CAPACITY_MARGIN", 1)


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r"), ("utf-16", "\r\n"), ("cp1252", "\r\n")]
)
def test_pieces_give_the_same_export(table, tmp_path, monkeypatch, encoding, line_end):
    content = f"Historian export{line_end}{table.to_csv(index=False, lineterminator=line_end)}"
    (file := tmp_path / "export.csv").write_bytes(content.encode(encoding))
    expected = read_export(file, FileLayout())
    split_into_pieces(monkeypatch)
    actual = read_export(file, FileLayout())
    pd.testing.assert_frame_equal(actual.numbers, expected.numbers, check_exact=True)
    pd.testing.assert_frame_equal(actual.keys, expected.keys)
    assert (actual.notes, actual.numbers.shape) == (expected.notes, (400, 6))


def test_a_line_with_too_many_cells_is_named(table, tmp_path, monkeypatch):
    (file := tmp_path / "export.csv").write_text(table.to_csv(index=False).replace("Bad", "1,2,3"), "utf-8")
    split_into_pieces(monkeypatch)
    with pytest.raises(InputError, match="line 392: 10 cells"):
        read_export(file, FileLayout())


@pytest.mark.parametrize("form", ["whole", "pieces", "with a footer"])
@pytest.mark.parametrize("quoted_rows", [[150], [150, 170]])
def test_a_stray_quote_loses_no_row_in_silence(table, tmp_path, monkeypatch, form, quoted_rows):
    table = table[["time", "flow °C"]].assign(comment="none")
    table.loc[quoted_rows, "comment"] = "STRAY"
    content = table.to_csv(index=False).replace("STRAY", '"checked')
    (file := tmp_path / "export.csv").write_text(content + "# end,of,the,export\n" * (form == "with a footer"), "utf-8")
    if form == "pieces":
        split_into_pieces(monkeypatch)
    with pytest.raises(InputError, match=r"quote before 'checked' is not closed .* '2026-01-13 02:31"):
        read_export(file, FileLayout())


def test_a_comment_may_have_several_lines(table, tmp_path):
    table = table[["time", "flow °C"]].assign(comment="none")
    table.loc[150, "comment"] = "checked\npump, valve, and seal\n2026-01-13 too"
    table.to_csv(file := tmp_path / "export.csv", index=False)
    assert len(read_export(file, FileLayout()).keys) == len(table)
