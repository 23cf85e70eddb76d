"""The log of a shadow version's values, and their comparison with what the live version served."""

import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from flows.ingest.journal import Journal
from flows.ingest.served import ServedValue
from pipeline.arrays import Array

COLUMNS = "time", "version", "prediction", "lower", "upper", "status"
# The first value for a row is the one that could have been steered by, before its own lab result was known.
PAIRS_QUERY = """
WITH firsts AS (
    SELECT time, prediction, min(rowid) FROM shadow_predictions
    WHERE version = :version AND prediction IS NOT NULL GROUP BY time
)
SELECT firsts.time, live.prediction AS live, firsts.prediction AS shadow FROM firsts JOIN predictions AS live
ON live.rowid = (SELECT min(rowid) FROM predictions WHERE time = firsts.time AND prediction IS NOT NULL)
WHERE live.version != :version
"""


class ShadowComparison(BaseModel):
    """Over the rows for which both versions gave a value. An error is the prediction minus the lab result."""

    row_count: int
    max_difference: float = Field(description="between the two predictions for one row")
    result_count: int
    live_rmse: float | None = None
    shadow_rmse: float | None = None
    live_bias: float | None = None
    shadow_bias: float | None = None


def add_shadow_values(journal: Journal, values: Iterable[ServedValue]) -> None:
    rows = [(*value[: len(COLUMNS)], time.time()) for value in values]
    journal.database.executemany("INSERT INTO shadow_predictions VALUES (?, ?, ?, ?, ?, ?, ?)", rows)


def read_shadow_values(journal: Journal, start: float, end: float, max_rows: int) -> list[dict[str, Any]]:
    """In the order of time, and at most `max_rows` + 1."""
    query = f"SELECT {', '.join(COLUMNS)} FROM shadow_predictions WHERE time BETWEEN ? AND ?"
    rows = journal.database.execute(f"{query} ORDER BY time, rowid LIMIT ?", (start, end, max_rows + 1))
    return [dict(zip(COLUMNS, row, strict=True)) for row in rows]


def compare_shadow(journal: Journal, version: str, row_times: Array, lab_values: Array) -> ShadowComparison | None:
    """`row_times` are those of the rows that `lab_values` describe. None if no row has a value from both."""
    pairs = pd.read_sql(PAIRS_QUERY, journal.database, index_col="time", params={"version": version})
    if pairs.empty:
        return None
    errors = pairs.reindex(row_times).sub(lab_values, axis=0).dropna()
    scores = {f"{name}_rmse": np.sqrt((column**2).mean()) for name, column in errors.items()}
    scores |= {f"{name}_bias": column.mean() for name, column in errors.items()}
    return ShadowComparison(
        row_count=len(pairs),
        max_difference=(pairs["live"] - pairs["shadow"]).abs().max(),
        result_count=len(errors),
        **(scores if len(errors) else {}),
    )
