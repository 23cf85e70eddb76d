"""`trace`."""

import json
import math
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

from flows.adapters.files import write_atomically
from flows.registry.store import Registry
from flows.workspace.applied import load_applied_params
from flows.workspace.paths import open_workspace, select_sensor
from flows.workspace.settings import dump_yaml
from labnow.tracing import OPERATING_BLOCKS, Trace, trace_predictions
from pipeline.arrays import to_optional
from pipeline.data.clock import format_iso, parse_timestamp, to_times
from pipeline.data.spreadsheet import escape_formula
from pipeline.durations import parse_duration
from pipeline.errors import InputError

SHOWN_RESULTS = 3  # the latest lab results on the screen; -o writes all
TOLERANCE = 1e-6  # relative and absolute; rows predicted one at a time and together agree to this


def run_trace(options: Namespace) -> None:
    params = load_applied_params(workspace := open_workspace(options.workspace))
    name = select_sensor(list(params.sensors), options.sensor)
    try:
        time = parse_timestamp(options.time, params.sensors[name].prepare.timezone)
    except ValueError, OverflowError:
        time = -math.inf
    if abs(time) > 1e10:  # An empty text gives the smallest time.
        raise InputError(f"TIME is {options.time!r}; write it as 2026-03-11T22:00:00.")
    if options.output and options.output.exists() and (options.output.is_file() or any(options.output.iterdir())):
        raise InputError(f"{options.output} exists already. Name a new or empty directory.")
    traces, registry = trace_predictions(workspace, params, name, time), Registry(workspace, name)
    summaries = [_summarize_trace(trace, registry) for trace in traces]
    for number, (trace, summary) in enumerate(zip(traces, summaries, strict=True), 1):
        if options.output:
            _write_trace(trace, summary, options.output / str(number))
        if not options.json:
            _print_summary(summary, f"{number} of {len(traces)}")
    if options.json:
        print(json.dumps(summaries, indent=1))


def _summarize_trace(trace: Trace, registry: Registry) -> dict[str, Any]:
    served, rows, prepare = trace.served, trace.rows, trace.settings.prepare
    zone, version = prepare.timezone, served["version"]
    results = trace.results.drop_superseded()[-SHOWN_RESULTS:] if trace.bundle.model.feedback else trace.results[:0]
    has_row = bool(len(rows)) and rows.time[-1] == served["time"]
    is_close = math.isclose(trace.recomputed, served["prediction"], rel_tol=TOLERANCE, abs_tol=TOLERANCE)
    return {
        "sensor": registry.sensor,
        "time": format_iso(served["time"], zone),
        "served_at": format_iso(served["served"], zone or "UTC"),
        **{key: to_optional(served[key]) for key in ("prediction", "lower", "upper")},
        "status": served["status"],
        "version": version,
        "version_created": trace.bundle.manifest.created,
        "version_directory": str(registry.directory / version),
        "git_tag": registry.get_git_tag(version),
        "settings_commit": trace.commit,
        "settings": trace.settings.model_dump(mode="json", exclude={"sql", "opcua"}),
        "readings": dict(zip(rows.tags, map(to_optional, rows.values[-1]), strict=True)) if has_row else {},
        "lab_results": [
            {"time": format_iso(time + parse_duration(prepare.ahead), zone), "value": to_optional(value)}
            for time, value in zip(results.time, results.value, strict=True)
        ],
        "recomputed": to_optional(trace.recomputed),
        "reproduced": None if math.isnan(served["prediction"]) else is_close,
    }


def _print_summary(summary: dict[str, Any], position: str) -> None:
    def join_pairs(pairs: dict[str, Any]) -> str:
        return ", ".join(f"{key} = {json.dumps(value)}" for key, value in pairs.items()) or "none"

    value = "no value" if summary["prediction"] is None else f"{summary['prediction']:.6g}"
    print(f"{summary['sensor']} at {summary['time']}, {position}: {value}, {summary['status']}")
    lines = {
        "Served at": summary["served_at"],
        "Version": f"{summary['version']} in {summary['version_directory']}, git tag {summary['git_tag']}",
        "Settings": f"the version's, and params.yaml at commit {(summary['settings_commit'] or 'unknown')[:12]}",
        **{block.capitalize(): join_pairs(summary["settings"][block]) for block in OPERATING_BLOCKS},
        "Readings": join_pairs(summary["readings"]),
        "Latest lab": join_pairs({result["time"]: result["value"] for result in summary["lab_results"]}),
    }
    if summary["prediction"] is not None:
        recomputed = "no value" if summary["recomputed"] is None else f"{summary['recomputed']:.6g}"
        lines["Recomputed"] = f"{recomputed}, which {'is the same' if summary['reproduced'] else 'DIFFERS'}"
    for label, text in lines.items():
        print(f"  {label:11} {text}")


def _write_trace(trace: Trace, summary: dict[str, Any], directory: Path) -> None:
    rows, results, prepare = trace.rows, trace.results, trace.settings.prepare
    times = pd.Index(to_times(rows.time, prepare.timezone), name="time")
    process = pd.DataFrame(rows.values, times, list(map(escape_formula, rows.tags)))
    for column, labels in ((prepare.batch, rows.batch), (prepare.grade, rows.grade)):
        if column and labels is not None:
            process[escape_formula(column)] = list(map(escape_formula, labels))
    lab = {
        "time": to_times(results.time + parse_duration(prepare.ahead), prepare.timezone),
        "value": results.value,
        "reported": to_times(results.reported, prepare.timezone),
    }
    write_atomically(directory / "process.csv", process.to_csv(lineterminator="\n"))
    write_atomically(directory / "lab.csv", pd.DataFrame(lab).to_csv(index=False, lineterminator="\n"))
    write_atomically(directory / "settings.yaml", dump_yaml(summary["settings"]))
    write_atomically(directory / "prediction.json", json.dumps(summary, indent=1) + "\n")
