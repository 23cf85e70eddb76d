"""Trace a served prediction to its version, its settings and its inputs, and compute it again from those."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from flows.adapters.git_objects import list_file_revisions
from flows.ingest.journal import open_journal
from flows.ingest.past_record import PastRecordReader
from flows.ingest.record import Record
from flows.ingest.served import read_served_values
from flows.registry.store import Registry
from flows.registry.trail import read_trail
from flows.registry.versions import load_version
from flows.workspace.paths import Workspace
from flows.workspace.settings import parse_params
from flows.workspace.settings_audit import CHANGED
from labnow.sensor import FILE_SETTINGS
from pipeline.data.clock import format_timestamp
from pipeline.data.dataset import LabResults, ProcessRows
from pipeline.errors import InputError
from pipeline.inference.bundle import Bundle
from pipeline.inference.timeline import Timeline
from pipeline.settings import Params, SensorSettings

OPERATING_BLOCKS = ("limits", "control")  # the settings that apply at once and shape a served value
MAX_SERVED_VALUES = 100_000  # as in one answer of the API
NEAREST_SEARCH_SECONDS = 86400.0  # how far from a time without a prediction the nearest one is looked for


@dataclass
class Trace:
    served: dict[str, Any]  # the row of the log
    bundle: Bundle
    commit: str | None  # of the params.yaml that was applied
    settings: SensorSettings  # the version's, with the file settings and `OPERATING_BLOCKS` of that time
    rows: ProcessRows  # all that the version had read since its training, up to the predicted row
    results: LabResults  # likewise
    recomputed: float  # NaN if there is no prediction


def trace_predictions(workspace: Workspace, params: Params, sensor: str, time: float) -> list[Trace]:
    """One trace for each value that was served for the row at `time`, in the order served."""
    record, registry = Record(workspace, params.get_data_name(sensor)), Registry(workspace, sensor)
    traces, zone = [], params.sensors[sensor].prepare.timezone
    for served in _find_served_values(record, sensor, time, zone):
        if served["version"] not in registry.state.versions:
            raise InputError(
                f"It was served by {served['version']}, which an earlier labnow has removed. "
                f"The git tag {registry.get_git_tag(served['version'])} rebuilds it."
            )
        model = (bundle := load_version(registry, served["version"])).model
        commit, settings = _restore_settings(registry, bundle, served["served"], zone)
        reader = PastRecordReader(params, sensor, settings.prepare, last_arrival=served["served"] * 1e6)
        with record.open_locked() as journal:
            deliveries = reader.select_deliveries(record.list_deliveries(journal)[0])
            dataset = reader.read_deliveries(deliveries).assembled.dataset
        rows, results = dataset.rows.slice_time(-math.inf, time), dataset.results[dataset.results.reported <= time]
        recomputed = _recompute_prediction(bundle, settings, rows, results, time)
        start = min(model.trained_until, time) - model.max_lab_delay - model.features.lookback
        inputs = rows.slice_time(start, time), results[results.time >= start]
        traces.append(Trace(served, bundle, commit, settings, *inputs, recomputed))
    return traces


def _find_served_values(record: Record, sensor: str, time: float, zone: str | None) -> list[dict[Any, Any]]:
    directory = record.workspace.get_served_directory(record.name, sensor)

    def read_values(radius: float) -> pd.DataFrame:
        with open_journal(record.workspace, sensor) as journal:
            return read_served_values(journal, directory, time - radius, time + radius, MAX_SERVED_VALUES)

    if len(table := read_values(0)):
        return table.to_dict("records")
    advice = "Give the `time` of a logged prediction."
    if len(times := read_values(NEAREST_SEARCH_SECONDS)["time"].to_numpy()):
        advice = f"The nearest is for {format_timestamp(times[np.abs(times - time).argmin()], zone)}."
    raise InputError(f"{sensor} has served no value for {format_timestamp(time, zone)}. {advice}")


def _restore_settings(
    registry: Registry, bundle: Bundle, served_at: float, zone: str | None
) -> tuple[str | None, SensorSettings]:
    """`zone` is today's, since logged times follow a change of `timezone`."""
    workspace, trained = registry.workspace, bundle.manifest.settings
    commit, applied = None, trained
    for revision in reversed(list_file_revisions(workspace.root, workspace.params_file)):
        if revision.time.timestamp() <= served_at:
            with suppress(InputError, KeyError):
                applied, commit = parse_params(revision.content).sensors[registry.sensor], revision.commit
                break
    blocks = applied.model_dump(include=set(OPERATING_BLOCKS))
    for entry in read_trail(workspace, None, None, registry.sensor):
        block, _, key = entry.subject.partition(".")
        if entry.action == CHANGED and block in blocks and entry.time.timestamp() <= served_at:
            blocks[block][key] = entry.new
    file_settings = {key: getattr(applied.prepare, key) for key in FILE_SETTINGS} | {"timezone": zone}
    prepare = trained.prepare.model_copy(update=file_settings)
    return commit, SensorSettings.model_validate(trained.model_dump() | blocks | {"prepare": prepare})


def _recompute_prediction(
    bundle: Bundle, settings: SensorSettings, rows: ProcessRows, results: LabResults, time: float
) -> float:
    if not len(rows) or rows.time[-1] != time:
        return math.nan
    timeline = Timeline(bundle.model, rows, results, settings.control.max_correction)
    return float(timeline.get_predictions_at(np.array([time])).values[0, 0])
