"""Predictions as the API gives them, and whether the latest one is still current."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from flows.ingest.served import ServedValue
from labnow.live.plant_clock import PlantClock
from labnow.live.store import SensorSnapshot
from pipeline.arrays import Array
from pipeline.data import clock
from pipeline.durations import describe_duration, parse_duration
from pipeline.inference.columns import VALUE_COLUMNS, build_columns
from pipeline.inference.predictor import Predictions
from pipeline.inference.status import STATUSES

STALE_ROWS, MIN_STALE_SECONDS = 5, 30.0  # the default of `stopped_after`; a heuristic that allows for a late poll
NUMBER_FIELDS = (*VALUE_COLUMNS, "base_prediction", "correction", "control_value")


@dataclass
class LivePredictions(Predictions):
    control_value: Array
    is_frozen: bool


def format_predictions(predictions: LivePredictions, snapshot: SensorSnapshot) -> list[dict[str, Any]]:
    settings, version = snapshot.saved.settings, snapshot.saved.version
    columns = build_columns(snapshot.saved.model, predictions, snapshot.settings.limits) | {
        "base_prediction": predictions.base,
        "correction": predictions.values[:, 0] - predictions.base,
        "control_value": predictions.control_value,
        "correction_limited": predictions.is_limited,
    }
    if predictions.is_frozen:
        columns["reason"][columns["status"] == "unchecked"] = "Lab feedback is frozen, so no result checks the value."
    cells = {key: column.tolist() for key, column in columns.items()}
    offsets = {"time": 0.0} | ({"for_time": parse_duration(settings.ahead)} if settings.ahead else {})
    return [
        {key: clock.format_iso(row_time + offset, settings.timezone) for key, offset in offsets.items()}
        | {key: values[row] if values[row] == values[row] else None for key, values in cells.items()}
        | {"version": version, "feedback_frozen": predictions.is_frozen}
        for row, row_time in enumerate(predictions.time.tolist())
    ]


def to_served_values(predictions: Predictions, version: str) -> list[ServedValue]:
    """For the logs. Those that are no `LivePredictions` get no control value."""
    control_value, is_frozen = np.full(len(predictions), np.nan), False
    if isinstance(predictions, LivePredictions):
        control_value, is_frozen = predictions.control_value, predictions.is_frozen
    table = np.column_stack([predictions.values, predictions.base, control_value])
    cells = table.astype(object)
    cells[np.isnan(table)] = None
    rows = zip(predictions.time.tolist(), predictions.status.tolist(), cells.tolist(), strict=True)
    return [
        ServedValue(row_time, version, prediction, lower, upper, status, base, control, is_frozen)
        for row_time, status, (prediction, lower, upper, base, control) in rows
    ]


def get_max_silence(snapshot: SensorSnapshot) -> float:
    """The seconds without a reading after which readings have stopped."""
    default = max(STALE_ROWS * snapshot.saved.model.features.cleaner.step_, MIN_STALE_SECONDS)
    return parse_duration(snapshot.settings.stopped_after) or default


def have_readings_stopped(snapshot: SensorSnapshot, row_time: float, plant_clock: PlantClock) -> bool:
    """`row_time` is that of the newest row."""
    limit, is_simulated = get_max_silence(snapshot), snapshot.saved.settings.simulated
    is_silent = time.time() - plant_clock.last_arrival > limit
    return is_silent and (is_simulated or abs(plant_clock.get_time() - row_time) > limit)


def describe_latest(
    snapshot: SensorSnapshot, formatted: dict[str, Any], row_time: float, plant_clock: PlantClock, outage: str | None
) -> dict[str, Any]:
    """Once readings have stopped, or in an `outage` of their source, there is no prediction.

    Old rows that are still arriving get one, marked stale. `formatted` is the newest row, from `format_predictions`.
    """
    prepare, limit = snapshot.saved.settings, get_max_silence(snapshot)
    age = plant_clock.get_time() - row_time
    is_old = abs(age) > limit and not prepare.simulated  # A simulated plant keeps a clock of its own.
    response = formatted | {"stale": is_old, "age_seconds": round(age)}
    if outage or have_readings_stopped(snapshot, row_time, plant_clock):
        response |= dict.fromkeys({*NUMBER_FIELDS, "p_below", "p_above"} & set(response))
        response |= {"status": "down", "status_code": STATUSES.index("down"), "stale": True}
        stopped = f"Readings have stopped. The last one is from {formatted['time'].replace('T', ' ')}."
        response |= {"reason": outage or stopped, "correction_limited": False}
    elif is_old:
        remark = f"The newest reading is stamped {describe_duration(abs(age))} {'ago' if age > 0 else 'ahead'}."
        response["reason"] = f"{response['reason']} {remark}".strip()
    return response
