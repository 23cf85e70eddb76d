"""Assemble a period's trend from the served log and the sensor's timeline."""

import numpy as np
import pandas as pd

from labnow.live.responses import get_max_silence
from labnow.live.sensor import LiveSensor
from labnow.live.trend.decimation import find_changes, select_extremes
from labnow.live.trend.history import NUMBER_COLUMNS, SUMMARY_BUCKET_SECONDS, ServedHistory, decimate_rows
from labnow.live.trend.schema import Trend, TrendPoints, TrendResults, TrendSegment
from pipeline.arrays import Array
from pipeline.inference.columns import VALUE_COLUMNS
from pipeline.inference.status import STATUS_CODES, STATUSES
from pipeline.inference.timeline import Timeline

NO_ROW = -1  # the `status_code` and `version` of a marker that starts a gap
# The `version` of a row that has a prediction but no entry in the log. One that the model was fitted on flatters it.
NOT_SERVED, IN_TRAINING = -2, -3


def build_trend(history: ServedHistory, start: float, end: float, width: int) -> Trend:
    """`width` is the number of time buckets, which is about the chart's width in pixels."""
    sensor, bucket_seconds = history.sensor, (end - start) / width
    snapshot = sensor.snapshot
    step = snapshot.saved.model.features.cleaner.step_
    served = history.read_rows(start, end, bucket_seconds)
    with sensor.store.lock:
        unserved = predict_unserved_rows(snapshot.timeline, served, start, end, bucket_seconds)
        results = read_lab_results(snapshot.timeline, start, end)
        batches = _list_batches(sensor, start, end, width)
    rows = pd.concat([served, unserved], ignore_index=True).sort_values("time", kind="stable")
    # Rows of one bucket are up to its length apart, in the summary too.
    max_interval = max(get_max_silence(snapshot), 2 * bucket_seconds)
    rows = _mark_gaps(decimate_rows(rows, bucket_seconds), max_interval, step)
    time, last_end = rows["time"].to_numpy(), min(rows["time"].max() + step, end)
    statuses = _list_segments(time, rows["status_code"].to_numpy(), last_end)
    versions = _list_segments(time, rows["version"].to_numpy(), last_end)
    is_shown = select_extremes(results["time"].to_numpy(), [results["value"].to_numpy()], bucket_seconds)
    return Trend(
        start=start,
        end=end,
        timezone=snapshot.saved.settings.timezone,
        bucket_seconds=bucket_seconds,
        points=TrendPoints(**{name: _to_nullable(rows[name].to_numpy()) for name in ("time", *NUMBER_COLUMNS)}),
        statuses=[TrendSegment(start=first, end=last, label=STATUSES[code]) for first, last, code in statuses],
        versions=[TrendSegment(start=first, end=last, label=format_version(code)) for first, last, code in versions],
        batches=batches,
        results=TrendResults(**results[is_shown | results["set_aside"]].to_dict("list")),
        limits=snapshot.settings.limits,
    )


def format_version(number: int) -> str:
    return {NOT_SERVED: "not served", IN_TRAINING: "in training"}.get(number, f"v{number}")


def read_lab_results(timeline: Timeline, start: float, end: float) -> pd.DataFrame:
    """Return `time`, `value` and `set_aside`, in time order. The caller holds the store's lock."""
    results, row_times = timeline.results.drop_superseded(), timeline.rows.time
    results = results[(results.time >= start) & (results.time <= end)]
    result_rows = row_times[np.maximum(np.searchsorted(row_times, results.time, "right") - 1, 0)]
    table = {"time": results.time, "value": results.value, "set_aside": np.isin(result_rows, list(timeline.rejected))}
    return pd.DataFrame(table).sort_values("time")


def predict_unserved_rows(
    timeline: Timeline, served: pd.DataFrame, start: float, end: float, bucket_seconds: float
) -> pd.DataFrame:
    """Return trend rows for buckets that have readings but no served value, as before `up` first ran.

    Of the training period, only the rows that the timeline has predicted already are used: more would block serving.
    """
    time = timeline.rows.time
    first_predicted = min(timeline.find_trend_start(), int(np.searchsorted(time, timeline.model.trained_until)))
    indices = np.arange(max(first_predicted, int(np.searchsorted(time, start))), np.searchsorted(time, end, "right"))
    resolution = min(bucket_seconds, SUMMARY_BUCKET_SECONDS)
    served_buckets = (served["time"].to_numpy() // resolution).astype(np.int64)
    indices = indices[~np.isin((time[indices] // resolution).astype(np.int64), served_buckets)]
    predictions = timeline.get_predictions(indices)
    columns = dict(zip(VALUE_COLUMNS, predictions.values.T, strict=True))
    versions = np.where(predictions.time <= timeline.model.last_sampled, IN_TRAINING, NOT_SERVED)
    columns["correction"] = columns["prediction"] - predictions.base
    return pd.DataFrame(
        {"time": predictions.time, **columns, "status_code": STATUS_CODES[predictions.condition], "version": versions}
    )


def _mark_gaps(rows: pd.DataFrame, max_interval: float, step: float) -> pd.DataFrame:
    """Insert a row without values after each row whose successor is over `max_interval` seconds later."""
    time = rows["time"].to_numpy()
    gap_starts = time[:-1][np.diff(time) > max_interval] + min(step, max_interval / 2)
    markers = pd.DataFrame({"time": gap_starts, "status_code": NO_ROW, "version": NO_ROW})
    return pd.concat([rows, markers], ignore_index=True).sort_values("time", kind="stable")


def _list_segments(time: Array, codes: Array, last_end: float) -> list[tuple[float, float, int]]:
    """Return the start, the end and the code of each run of equal `codes`, without the gaps."""
    is_start = find_changes(codes)
    starts = time[is_start].tolist()
    runs = zip(starts, [*starts[1:], last_end], codes[is_start].tolist(), strict=False)
    return [run for run in runs if run[2] != NO_ROW]


def _list_batches(sensor: LiveSensor, start: float, end: float, max_count: int) -> list[TrendSegment] | None:
    if not sensor.snapshot.saved.settings.batch:
        return []
    rows = sensor.timeline.rows.slice_time(start, end)
    first_indices = np.flatnonzero(find_changes(rows.batch))
    if len(first_indices) > max_count:
        return None
    last_indices = np.append(first_indices[1:], len(rows)) - 1
    return [
        TrendSegment(start=rows.time[first], end=rows.time[last], label=str(rows.batch[first]))
        for first, last in zip(first_indices, last_indices, strict=False)
    ]


def _to_nullable(values: Array) -> list[float | None]:
    return [value if value == value else None for value in values.tolist()]
