"""Example requests for /docs, from a sensor's own data. None changes anything.

An example may be sent long after it was built. So one that could undo a later change is a dry run.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flows.ingest.alerts import read_alerts
from flows.ingest.journal import open_journal
from flows.ingest.posted import format_posted_time
from labnow.live.readings import list_input_names
from labnow.live.sensor import LiveSensor
from labnow.live.service import SensorService
from pipeline.durations import parse_duration
from pipeline.settings import PrepareSettings

SENSOR_PATH = "/api/sensors/{name}"
DRY_RUN = {"reason": "An example from /docs.", "dry_run": True}
RECENT_ROW_COUNT = 100  # for the example of a period, and to search for a complete row in
RECENT_ALERT_COUNT = 100


@dataclass
class Examples:
    parameters: dict[str, Any] = field(default_factory=dict)  # by name, for every operation that has it
    queries: dict[str, dict[str, Any]] = field(default_factory=dict)  # by method and path; they take precedence
    bodies: dict[str, Any] = field(default_factory=dict)  # by method and path


def build_examples(service: SensorService, sensor: LiveSensor | None) -> Examples:
    """Without `sensor`, they say nothing about the workspace."""
    version = sensor.snapshot.saved.version if sensor else "v1"
    examples = Examples(
        {"dry_run": True, "version": version},
        {f"post {SENSOR_PATH}/lab": {"replace": False}},
        {
            "post /api/readings": [],
            **{f"post {SENSOR_PATH}/{name}": [] for name in ("readings", "lab", "lab/undo")},
            **{f"post {SENSOR_PATH}/{name}": {"version": version} | DRY_RUN for name in ("promote", "rollback")},
            **{f"post {SENSOR_PATH}/feedback/{name}": DRY_RUN for name in ("freeze", "unfreeze")},
            f"put {SENSOR_PATH}/shadow": {"version": None} | DRY_RUN,
            f"post {SENSOR_PATH}/what-if": {},
        },
    )
    if sensor:
        with sensor.store.lock:
            _add_sensor_examples(examples, service, sensor)
    return examples


def _add_sensor_examples(examples: Examples, service: SensorService, sensor: LiveSensor) -> None:
    settings, times = sensor.snapshot.saved.settings, sensor.timeline.rows.time[-RECENT_ROW_COUNT:]
    period = {key: format_posted_time(times[index], settings.timezone) for key, index in (("start", 0), ("end", -1))}
    examples.parameters["name"] = sensor.name
    examples.queries |= {f"get {SENSOR_PATH}/{name}": period for name in ("predictions", "shadow/predictions")}
    examples.queries[f"delete {SENSOR_PATH}/readings"] = {"start": _format_row_time(times[-1], settings)}
    with open_journal(service.workspace, sensor.name) as journal:
        # Only the first acknowledgement of an alert counts.
        if acknowledged := [alert for alert in read_alerts(journal, RECENT_ALERT_COUNT) if alert.acknowledged_by]:
            examples.parameters["alert_id"] = acknowledged[0].id
    sharing = service.list_sharing([sensor])
    # Sensors with other data may have tags of the same names, and `POST /api/readings` would reach them too.
    foreign_tags = {tag for each in service.sensors.values() if each not in sharing for tag in list_input_names(each)}
    examples.bodies |= {
        f"post {SENSOR_PATH}/readings": _repeat_row(sensor, sharing, set()),
        "post /api/readings": _repeat_row(sensor, sharing, foreign_tags),
        f"post {SENSOR_PATH}/lab": _repeat_result(sensor),
        f"post {SENSOR_PATH}/what-if": _suggest_change(sensor),
    }


def _repeat_row(sensor: LiveSensor, sharing: list[LiveSensor], excluded_tags: set[str]) -> list[dict[str, Any]]:
    """A stored row. There is none if a sensor that shares the data would store it as another row, or refuse it."""
    settings, rows = sensor.snapshot.saved.settings, sensor.timeline.rows[-RECENT_ROW_COUNT:]
    shared_keys = {"process_files", "timezone", "batch", "grade"}
    own, *others = (each.snapshot.saved.settings.model_dump(include=shared_keys) for each in (sensor, *sharing))
    if settings.process_files.interval or any(other != own for other in others):
        return []
    is_known = np.isfinite(rows.values) & [tag not in excluded_tags for tag in rows.tags]
    # With `resample`, later readings may still change the newest row.
    if not len(indices := np.flatnonzero(is_known[:-1].any(axis=1))):
        return []
    index = indices[-1]
    row: dict[str, Any] = {"time": _format_row_time(rows.time[index], settings)}
    if settings.batch:
        row[settings.batch] = str(rows.batch[index])
    if settings.grade and rows.grade is not None:
        row[settings.grade] = str(rows.grade[index])
    if not all(row.values()):  # A post needs the labels that a file may lack.
        return []
    return [row | {rows.tags[column]: float(rows.values[index, column]) for column in np.flatnonzero(is_known[index])}]


def _format_row_time(row_time: float, settings: PrepareSettings) -> str:
    """The time that a sender gives for that row."""
    return format_posted_time(row_time - parse_duration(settings.process_files.averaged_over), settings.timezone)


def _repeat_result(sensor: LiveSensor) -> list[dict[str, Any]]:
    settings, results = sensor.snapshot.saved.settings, sensor.timeline.results.drop_superseded()
    for index in reversed(range(len(results))):
        if sensor.timeline.model.is_plausible(value := float(results.value[index])):
            sampled, reported = results.time[index] + parse_duration(settings.ahead), results.reported[index]
            item = {"time": format_posted_time(sampled, settings.timezone), "value": value}
            if sampled <= reported < np.inf:
                item["reported"] = format_posted_time(reported, settings.timezone)
            return [item]
    return []


def _suggest_change(sensor: LiveSensor) -> dict[str, float]:
    """Raise the most important measured tag by its recent standard deviation."""
    rows = sensor.timeline.rows[-RECENT_ROW_COUNT:]
    for tag in sensor.snapshot.saved.manifest.details.tags:
        if tag in rows.tags and len(values := (column := rows.values[:, rows.tags.index(tag)])[np.isfinite(column)]):
            return {tag: float(f"{values.std():.1g}") or 1.0}
    return {}
