"""What the pages show of a sensor beyond the public API's answers: its card, and the details beside the trend."""

import math
import threading
import time
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from flows.adapters.webhook import ALL_SENSORS
from labnow.live.sensor import LiveSensor
from labnow.live.service import SensorService
from labnow.live.trend.assembly import read_lab_results
from pipeline.data.clock import format_iso, get_current_time
from pipeline.evaluation.perturbation import PredictionContext
from pipeline.recipes import get_recipe
from pipeline.settings import Limits

REDRAW_DELAY_FACTOR, MAX_REDRAW_DELAY = 10, 20.0  # details are built again after this many times their cost; seconds
MAX_CHART_ROWS = 4000  # more would not show on a chart
MAX_CONTRIBUTIONS, MIN_CONTRIBUTION_SHARE = 4, 0.1  # of the largest; chosen for legibility


class Card(BaseModel):
    name: str
    target: str
    units: str
    simulated: bool
    timezone: str | None
    has_batches: bool
    has_feedback: bool
    decimals: int
    limits: Limits
    age_seconds: float
    plant_time: str
    clock_offset: int  # seconds by which the plant's clock is inferred to be ahead of this machine's
    latest: dict[str, Any]  # as GET .../prediction gives it


class Problem(BaseModel):
    sensor: str | None  # None if it concerns all
    text: str


class Cards(BaseModel):
    cards: list[Card]
    problems: list[Problem]


class Contribution(BaseModel):
    tag: str
    value: float
    usual: float
    effect: float


class RecipeChart(BaseModel):
    title: str
    caption: str
    svg: str


class Details(BaseModel):
    contributions: list[Contribution]
    chart: RecipeChart | None


def get_decimals(sensor: LiveSensor) -> int:
    """No more digits than the sensor's error supports."""
    error = sensor.snapshot.saved.manifest.metrics.rmse
    return int(np.clip(1 - math.floor(math.log10(error or 1)), 0, 8))


def create_context(sensor: LiveSensor) -> PredictionContext:
    with sensor.store.lock:
        timeline = sensor.timeline
        return PredictionContext(timeline.predictor.model.copy(), timeline.rows, timeline.newest)


def build_cards(service: SensorService, sensor: LiveSensor | None = None) -> Cards:
    """The cards and the problems of `sensor`, or of all sensors."""
    problems = [
        Problem(sensor=None if name == ALL_SENSORS else name, text=text)
        for (name, _), text in service.list_problems().items()
        if not sensor or name in (ALL_SENSORS, sensor.name)
    ]
    return Cards(cards=list(map(_build_card, [sensor] if sensor else service.sensors.values())), problems=problems)


def _build_card(sensor: LiveSensor) -> Card:
    latest, snapshot, clock = sensor.get_latest(), sensor.snapshot, sensor.clock
    settings, age, now = snapshot.saved.settings, latest["age_seconds"], clock.get_time()
    if settings.simulated and math.isfinite(clock.last_arrival):  # A simulated plant keeps a clock of its own.
        age, now = time.time() - clock.last_arrival, sensor.timeline.newest
    return Card(
        name=sensor.name,
        target=settings.target,
        units=settings.units,
        simulated=settings.simulated,
        timezone=settings.timezone,
        has_batches=bool(settings.batch),
        has_feedback=snapshot.saved.model.feedback,
        decimals=get_decimals(sensor),
        limits=snapshot.settings.limits,
        age_seconds=age,
        plant_time=format_iso(math.floor(now), settings.timezone),
        clock_offset=round(clock.get_time() - get_current_time(settings.timezone)),
        latest=latest,
    )


class DetailsCache:
    """Charts and explanations cost far more than a prediction, so they are shared between viewers and rationed."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[int, float, Details]] = {}
        self._lock = threading.Lock()

    def get_details(self, sensor: LiveSensor) -> Details:
        with self._lock:
            revision, due, details = self._entries.get(sensor.name, (-1, 0.0, None))
            if not details or (revision != sensor.store.revision and time.monotonic() >= due):
                revision, start = sensor.store.revision, time.monotonic()
                details = _build_details(sensor)
                delay = min(REDRAW_DELAY_FACTOR * (time.monotonic() - start), MAX_REDRAW_DELAY)
                self._entries[sensor.name] = revision, time.monotonic() + delay, details
            return details


def _build_details(sensor: LiveSensor) -> Details:
    with sensor.store.lock:
        timeline, trained_with = sensor.timeline, sensor.snapshot.saved.manifest.settings
        rows, context = timeline.rows, create_context(sensor)
        first = timeline.find_trend_start()
        predictions = timeline.get_predictions(np.arange(first, len(rows)))
        lab_results = read_lab_results(timeline, rows.time[first], np.inf).rename(columns={"value": "lab"})
    model, predicted = context.model, predictions.values[:, 0]
    trend = pd.DataFrame({"time": predictions.time, "prediction": predicted, "batch": rows.batch[first:]})
    trend = trend.iloc[:: 1 + len(trend) // MAX_CHART_ROWS]
    chart = get_recipe(trained_with.recipe).charts(trained_with).plot_live(model, rows, trend, lab_results)
    return Details(
        contributions=_list_contributions(context) if np.isfinite(predicted[-1]) else [],
        chart=RecipeChart(title=chart.title, caption=chart.caption, svg=chart.svg) if chart else None,
    )


def _list_contributions(context: PredictionContext) -> list[Contribution]:
    cleaner, shares = context.model.features.cleaner, context.compute_shapley_values()
    # In a batch it is the whole course that counts.
    readings = context.values.mean(axis=0) if context.inputs.batch[0] else context.values[-1]
    tags, typical = cleaner.columns, cleaner.column_limits[1]
    return [
        Contribution(tag=tags[index], value=readings[index], usual=typical[index], effect=shares[index])
        for index in np.argsort(-np.abs(shares))[:MAX_CONTRIBUTIONS]
        if abs(shares[index]) > MIN_CONTRIBUTION_SHARE * np.abs(shares).max()
    ]
