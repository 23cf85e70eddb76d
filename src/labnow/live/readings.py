"""Process rows that are posted or read from OPC UA: stored once, and predicted by every sensor that reads them."""

from contextlib import ExitStack
from typing import Any

from flows.ingest.deliveries import RowSource
from labnow.live.payloads import is_valid_reading, merge_duplicate_times, parse_readings
from labnow.live.responses import LivePredictions, format_predictions
from labnow.live.sensor import LiveSensor
from labnow.live.store import SensorSnapshot
from pipeline.data.dataset import ProcessRows
from pipeline.data.readers.export import format_names
from pipeline.errors import InputError
from pipeline.settings import SensorSettings

MAX_QUEUED_ROWS = 100  # of one post; heuristic, so that processing the queue takes no longer than a few single rows


def post_readings(
    sensors: list[LiveSensor], items: list[dict[str, Any]], target_sensor: LiveSensor | None = None
) -> dict[str, list[dict[str, Any]]]:
    """Return the predictions by sensor. `sensors` includes all that share data with any of them.

    Parameters:
        target_sensor: The one sensor whose predictions are needed. The others may then make theirs later.
    """
    if not items:
        return {sensor.name: [] for sensor in sensors}
    served = serve_readings(sensors, items, "api", target_sensor)
    return {sensor.name: format_predictions(*served[sensor]) for sensor in sensors if sensor in served}


def serve_readings(
    sensors: list[LiveSensor], items: list[dict[str, Any]], source: RowSource, target_sensor: LiveSensor | None = None
) -> dict[LiveSensor, tuple[LivePredictions, SensorSnapshot]]:
    """Check, store and predict `items`. Return each sensor's predictions, with the snapshot that made them."""
    snapshots = {sensor: sensor.snapshot for sensor in sorted(sensors, key=lambda sensor: sensor.name)}
    records, parsed = _parse_items(snapshots, items)
    with ExitStack() as locks:
        for sensor in snapshots:
            locks.enter_context(sensor.store.lock)
        if any(sensor.snapshot is not snapshot for sensor, snapshot in snapshots.items()):
            # A new version has taken over, perhaps with other tags.
            return serve_readings(sensors, items, source, target_sensor)
        can_defer = target_sensor in snapshots and len(items) <= MAX_QUEUED_ROWS
        immediate = [
            each
            for each in snapshots
            if not (can_defer and each is not target_sensor and each.can_queue(parsed[each][1]))
        ]
        for sensor in immediate:
            sensor.process_queue()
            sensor.check_readings(*parsed[sensor])
        arrivals, served = {}, {}
        try:
            for name, stored in records.items():
                owners = [sensor for sensor in immediate if sensor.name == name == sensor.store.record.name]
                store = next(sensor.store for sensor in owners or immediate if sensor.store.record.name == name)
                # An owner logs its predictions in the same journal, so that one flush serves for both.
                arrivals[name] = store.store_post("process", stored, source, is_synced=not owners)
            for sensor, snapshot in snapshots.items():
                (given, rows), arrival = parsed[sensor], arrivals[sensor.store.record.name]
                if sensor in immediate:
                    aliases = snapshot.saved.settings.aliases
                    polled_tags = [aliases.get(key, key) for key in items[0]] if source == "opcua" else []
                    served[sensor] = sensor.serve_readings(given, rows, arrival, polled_tags), snapshot
                else:
                    sensor.queue_readings(rows, arrival)
        except Exception:
            for sensor in sensors:  # The disk may hold what their memory does not.
                sensor.store.needs_reading = True
            raise
    return served


def _parse_items(
    snapshots: dict[LiveSensor, SensorSnapshot], items: list[dict[str, Any]]
) -> tuple[dict[str, list[dict[str, Any]]], dict[LiveSensor, tuple[ProcessRows, ProcessRows]]]:
    """Return the records for each data directory, and each sensor's rows as given and in time order."""
    keys = {sensor: (sensor.store.record.name, snapshot.input_key) for sensor, snapshot in snapshots.items()}
    distinct = {key: sensor for sensor, key in keys.items()}
    records: dict[str, list[dict[str, Any]]] = {}
    parsed = {}
    for (name, input_key), sensor in distinct.items():
        own, given = parse_readings(items, snapshots[sensor].saved.settings, snapshots[sensor].timeline.tags)
        records[name] = list(map(dict.__or__, records[name], own, strict=True)) if name in records else own
        parsed[name, input_key] = given, merge_duplicate_times(given)
    _require_known_tags(list(distinct.values()), items)
    for name, sensor in {name: sensor for (name, _), sensor in distinct.items()}.items():
        _add_other_tags(records[name], items, snapshots[sensor].watcher.reader.params.select_sharing(sensor.name))
    return records, {sensor: parsed[key] for sensor, key in keys.items()}


def list_input_names(sensor: LiveSensor) -> list[str]:
    tags, aliases = sensor.timeline.tags, sensor.snapshot.saved.settings.aliases
    return [*tags, *(alias for alias, tag in aliases.items() if tag in tags)]


def _add_other_tags(
    records: list[dict[str, Any]], items: list[dict[str, Any]], sharing: dict[str, SensorSettings]
) -> None:
    """Keep the numbers that only a later version needs, or a sensor that is not live yet."""
    prepares = [settings.prepare for settings in sharing.values()]
    names = {name for each in prepares for name in (*each.columns, *each.aliases, *[each.target] * each.lab_in_process)}
    for record, item in zip(records, items, strict=True):
        for name in names.intersection(item).difference(record):
            if is_valid_reading(item[name]):
                record[name] = float(item[name])


def _require_known_tags(sensors: list[LiveSensor], items: list[dict[str, Any]]) -> None:
    names = dict.fromkeys(name for sensor in sensors for name in list_input_names(sensor))
    for number, item in enumerate(items, 1):
        if names.keys().isdisjoint(item):
            raise InputError(
                f"Row {number}: none of this sensor's tags is in it. They are {format_names(list(names))}."
            )
