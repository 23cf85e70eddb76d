"""Play a simulated plant into a live sensor, for `labnow demo --live`."""

import threading
from collections.abc import Callable

import pandas as pd

from flows.workspace.audit import Actor
from labnow.live.lab_changes import post_results
from labnow.live.payloads import LabResult
from labnow.live.readings import post_readings
from labnow.live.service import SensorService
from pipeline.data.clock import to_times
from pipeline.data.specimens import average_weakest_sixth
from pipeline.simulate.examples import Example

TICK_SECONDS = 1.0  # seconds
TICK_COUNT = 2000
DEMO_ACTOR = Actor("labnow", "command", "Played by `labnow demo`.")


def play_example(
    service: SensorService,
    example: Example,
    stop: threading.Event,
    send_row: Callable[[pd.Series], None] | None = None,
) -> None:
    """`send_row` replaces posting, and returns once the sensor has the row."""
    sensor = service.sensors[example.name]
    process = example.process[example.process["time"] > to_times([sensor.timeline.newest], None)[0]]
    lab = example.lab.assign(reported=example.lab.get("reported", example.lab["time"]))
    lab = lab.groupby(["time", "reported"], as_index=False).agg(
        value=(example.prepare["target"], average_weakest_sixth)
    )
    size = 1 if send_row else max(1, len(example.process) // TICK_COUNT)
    for start in range(0, len(process), size):
        rows, before = process[start : start + size], to_times([sensor.timeline.newest], None)[0]
        due = lab[(lab["reported"] > before) & (lab["reported"] <= rows["time"].iloc[-1])]
        if send_row:
            send_row(rows.iloc[0])
        else:
            post_readings(service.list_sharing([sensor]), _to_payload(rows))
        if results := [LabResult.model_validate(item) for item in _to_payload(due)]:
            post_results(sensor, results, DEMO_ACTOR, may_replace=True)
        if stop.wait(0 if send_row else TICK_SECONDS):
            return


def _to_payload(table: pd.DataFrame) -> list[dict[str, object]]:
    return list(table.astype(dict.fromkeys(table.select_dtypes("datetime"), str)).to_dict("records"))
