"""The log of every value that was served. It starts in the journal, and each run copies it into the archive."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from flows.adapters.files import write_atomically
from flows.ingest.journal import LAST_ARCHIVED_PREDICTION, Journal
from pipeline.data.clock import convert_to_zone, to_seconds, to_times

JOURNAL_RETENTION_DAYS = 400  # for the pages; the archive keeps all


class ServedValue(NamedTuple):
    time: float
    version: str
    prediction: float | None
    lower: float | None
    upper: float | None
    status: str
    base_prediction: float | None = None
    control_value: float | None = None
    feedback_frozen: bool = False


COLUMNS = [*ServedValue._fields, "served"]
FLOAT_COLUMNS = "time", "prediction", "lower", "upper", "base_prediction", "control_value", "served"
INSERT = f"INSERT INTO predictions ({', '.join(COLUMNS)}) VALUES ({', '.join('?' * len(COLUMNS))})"


def add_served_values(journal: Journal, values: Iterable[ServedValue]) -> None:
    now = time.time()
    journal.database.executemany(INSERT, [(*value, now) for value in values])


def set_log_timezone(journal: Journal, zone: str | None) -> None:
    """Logged times keep their local reading when the zone changes, as the rows that they belong to do."""
    with journal.transaction() as database:
        if (previous_zone := _get_zone(journal, zone)) != zone:
            for table in ("predictions", "shadow_predictions"):
                old = pd.read_sql(f"SELECT rowid AS row, time FROM {table}", database)
                new = _to_local_seconds(pd.Series(to_times(old["time"].to_numpy(float), previous_zone)), zone)
                database.executemany(
                    f"UPDATE {table} SET time = ? WHERE rowid = ?", zip(new.tolist(), old["row"], strict=True)
                )
        database.execute("DELETE FROM clock")
        database.execute("INSERT INTO clock VALUES (?)", [zone])


def read_first_answers(journal: Journal, since: float) -> pd.DataFrame:
    """What was first answered for each time."""
    return _select(journal, "time >= ? AND prediction IS NOT NULL", since).drop_duplicates("time")


def read_served_values(journal: Journal, directory: Path, start: float, end: float, max_rows: int) -> pd.DataFrame:
    """All that was served for the times from `start` to `end`, in that order, and at most `max_rows` + 1 rows."""
    tables = [_select(journal, f"rowid > {LAST_ARCHIVED_PREDICTION} AND time BETWEEN ? AND ?", start, end)]
    zone = _get_zone(journal, None)
    for file in directory.glob("*.parquet"):
        first_day, last_day = (pd.Timestamp(day).timestamp() for day in file.stem.split("_")[:2])
        if first_day - 86400 <= end and start <= last_day + 2 * 86400 and sum(map(len, tables)) <= max_rows:
            table = pd.read_parquet(file)
            if "control_value" not in table:  # It was archived from a journal of format 2.
                table = table.assign(base_prediction=np.nan, control_value=np.nan, feedback_frozen=False)
            table = table.assign(time=_to_local_seconds(table["time"], zone), served=to_seconds(table["served"]))
            tables.append(table[table["time"].between(start, end)])
    joined = pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
    # A crash may have left rows in both places.
    return joined.round({"served": 6}).drop_duplicates().sort_values(["time", "served"])[: max_rows + 1]


def read_last_arrival(journal: Journal) -> tuple[float, float]:
    """The time of the newest row that got a value, and when it first did."""
    query = "SELECT time, served FROM predictions WHERE prediction IS NOT NULL ORDER BY time DESC, served LIMIT 1"
    return journal.database.execute(query).fetchone() or (-np.inf, -np.inf)


def archive_served_values(journal: Journal, directory: Path) -> None:
    if (table := _select(journal, f"rowid > {LAST_ARCHIVED_PREDICTION}")).empty:
        return
    times = to_times(table["time"].to_numpy(), _get_zone(journal, None))
    stored = table.assign(time=times, served=to_times(table["served"].to_numpy(), "UTC"))
    name = f"{times.min():%Y-%m-%d}_{times.max():%Y-%m-%d}_{table['served'].iloc[0] * 1e6:.0f}.parquet"
    write_atomically(directory / name, stored.to_parquet(index=False, compression="zstd"))
    with journal.transaction() as database:
        database.execute("REPLACE INTO handed_over VALUES ('predictions', ?)", [last_row := int(table.index[-1])])
        # The last row stays, or SQLite would use its rowid again.
        expiry = time.time() - JOURNAL_RETENTION_DAYS * 86400
        database.execute("DELETE FROM predictions WHERE rowid < ? AND served < ?", (last_row, expiry))
        database.execute("DELETE FROM shadow_predictions WHERE served < ?", [expiry])


def _select(journal: Journal, condition: str, *values: float) -> pd.DataFrame:
    query = f"SELECT rowid, {', '.join(COLUMNS)} FROM predictions WHERE {condition} ORDER BY rowid"
    rows = journal.database.execute(query, values)
    table = pd.DataFrame(rows.fetchall(), columns=["rowid", *COLUMNS]).set_index("rowid")
    return table.astype(dict.fromkeys(FLOAT_COLUMNS, float) | {"feedback_frozen": bool})


def _get_zone(journal: Journal, default: str | None) -> str | None:
    return (journal.database.execute("SELECT zone FROM clock").fetchone() or [default])[0]


def _to_local_seconds(times: pd.Series, zone: str | None) -> np.ndarray:
    return to_seconds(times if str(times.dt.tz) == zone else convert_to_zone(times.dt.tz_localize(None), zone))
