"""A period's trend at full resolution, as CSV."""

import numpy as np
import pandas as pd

from labnow.live.trend.assembly import format_version, predict_unserved_rows, read_lab_results
from labnow.live.trend.history import NUMBER_COLUMNS, ServedHistory, create_empty_rows, to_trend_rows
from pipeline.data.clock import to_times
from pipeline.data.spreadsheet import escape_formula
from pipeline.errors import InputError
from pipeline.inference.status import STATUSES

MAX_ROWS = 1_000_000  # a spreadsheet holds 1,048,576
TIME_RESOLUTION = 1e-3  # seconds; a reading and a served value that are closer belong to one row


def export_trend_csv(history: ServedHistory, start: float, end: float) -> str:
    """Return a row for each value, on the plant's clock. A lab result has a row of its own."""
    sensor, chunks = history.sensor, [create_empty_rows()]
    for chunk in history.read_chunks(start, end):
        chunks.append(to_trend_rows(chunk))
        if sum(map(len, chunks)) > MAX_ROWS:
            raise InputError(f"That period has over {MAX_ROWS:,} values. Choose a shorter one.")
    served = pd.concat(chunks, ignore_index=True)
    with sensor.store.lock:
        timeline, settings = sensor.timeline, sensor.snapshot.saved.settings
        unserved = predict_unserved_rows(timeline, served, start, end, TIME_RESOLUTION)
        results, readings = read_lab_results(timeline, start, end), timeline.rows
    rows = pd.concat([served, unserved], ignore_index=True)
    table = rows[["time", *NUMBER_COLUMNS]].assign(
        status=np.array(STATUSES)[rows["status_code"]],
        version=rows["version"].map({number: format_version(number) for number in rows["version"].unique()}),
    )
    if settings.batch:
        table["batch"] = table["time"].map(pd.Series(readings.batch, readings.time)).map(escape_formula, "ignore")
    table = pd.concat([table, results.rename(columns={"value": "lab_result"})]).sort_values("time", kind="stable")
    table["time"] = to_times(table["time"].to_numpy(), settings.timezone)
    return str(table.to_csv(index=False, lineterminator="\n"))
