"""PI control of the mixer, on `control_value` and on the last lab value: python benchmarks/closed_loop.py [--loop TAG]

The soft sensor is the live service on a real workspace, and its nights are real. Only the clock is injected. It is
trained on ten days without control, and then controls for eight days with seven nights. It gets two mistyped results
and a promotion; the other controller gets no wrong result. One rule tunes both, on another seed.
"""

import argparse
import itertools
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from commands import INIT_ARGUMENTS, export_tables, measure_command, run_labnow
from year import run_night

from flows.adapters.stage_host import StageHost
from flows.workspace.audit import UNKNOWN_ACTOR
from flows.workspace.paths import Workspace
from flows.workspace.settings import create_stage_host, get_prefect_server
from labnow.live.lab_changes import post_results
from labnow.live.payloads import LabResult
from labnow.live.readings import post_readings
from labnow.live.service import SensorService
from pipeline.arrays import Array
from pipeline.errors import InputError
from pipeline.simulate.mixer import DEAD_ROWS, GAINS, draw_autoregressive_noise, simulate_mixer

ROWS_PER_DAY, ROWS_PER_RESULT, LAB_DELAY_ROWS = 144, 6, 12  # as `simulate_mixer` has them
HISTORY_DAYS, CONTROL_DAYS, TUNING_DAYS = 10, 8, 60
SETPOINT, MAX_MOVE = 20.0, 3.0  # the latter in standard deviations of the tag without control
TUNING_GAIN_FACTORS = 1 / 1.5, 1, 1.5  # the tuning must hold if the plant's gain is wrong by this much
# By row: the first is too large to be believed, and the second small enough. Neither is ever corrected.
TYPING_ERRORS = {ROWS_PER_DAY + 72: 5.0, 2 * ROWS_PER_DAY + 72: 1.0}
EDIT_NIGHT = 4  # before which `seed` is changed, so that the gate promotes unless the candidate is clearly worse
MAX_VARIANCE_RATIO = 0.5

type Measure = Callable[["Mixer"], Array | float | None]


class Mixer:
    """The plant of `simulate_mixer`, a row at a time, where a controller sets the tag `loop`.

    Parameters:
        gain_factors: On the effect of the controller's output. There is one plant for each.
    """

    def __init__(self, loop: str, seed: int, days: int, gain_factors: Array | float = 1.0) -> None:
        rng, row_count = np.random.default_rng(seed), days * ROWS_PER_DAY
        self.inputs = draw_autoregressive_noise(rng, (row_count, 5), 12)
        self.drift = 0.3 * draw_autoregressive_noise(rng, (row_count,), 40 * ROWS_PER_RESULT)
        self.reading_noise, self.lab_noise = (
            0.02 * rng.standard_normal((row_count, 5)),
            0.2 * rng.normal(size=row_count),
        )
        self.loop_index, self.gain_factors = list(GAINS).index(loop), gain_factors
        self.flows, self.filtered_temperature = [0.0] * DEAD_ROWS, 0.0
        self.qualities: list[Array] = []

    @property
    def row(self) -> int:
        """The index of the newest."""
        return len(self.qualities) - 1

    def advance_row(self, output: Array | None) -> None:
        """With None, the tag varies as it does without control."""
        self.tags = tags = list(self.inputs[self.row + 1])
        if output is not None:
            tags[self.loop_index] = output * self.gain_factors
        self.flows.append(tags[0])
        self.filtered_temperature = 0.7 * self.filtered_temperature + 0.3 * tags[1]
        quality = 20 + GAINS["flow"] * self.flows.pop(0) + GAINS["temperature"] * self.filtered_temperature
        quality = quality + GAINS["pressure"] * tags[2] + 0.2 * tags[1] * tags[2] + self.drift[self.row + 1]
        self.qualities.append(quality + np.zeros_like(self.gain_factors))

    def get_readings(self) -> Array:
        return (100 + 5 * (np.array(self.tags, float) + self.reading_noise[self.row])).round(3)

    def get_lab_value(self, row: int) -> Array:
        return (self.qualities[row] + self.lab_noise[row]).round(3)


def measure_last_lab_value(plant: Mixer) -> Array | None:
    sampled_row = (plant.row - LAB_DELAY_ROWS) // ROWS_PER_RESULT * ROWS_PER_RESULT
    return plant.get_lab_value(sampled_row) if sampled_row >= 0 else None


def measure_true_quality(plant: Mixer) -> Array:
    """A perfect analyser: no soft sensor can give the controller more."""
    return plant.qualities[-1]


@dataclass
class PiController:
    """In velocity form, which does not wind up. Without a measurement it holds its output."""

    proportional_gain: Array | float
    integral_gain: Array | float  # per row

    def run_loop(self, plant: Mixer, measure: Measure, row_count: int) -> Array:
        """Return the true quality of each row."""
        output, previous_error = np.zeros_like(plant.gain_factors), 0.0
        for _ in range(row_count):
            plant.advance_row(output)
            if (measured := measure(plant)) is not None:
                error = (SETPOINT - measured) / list(GAINS.values())[plant.loop_index]
                move = self.proportional_gain * (error - previous_error) + self.integral_gain * error
                output, previous_error = np.clip(output + move, -MAX_MOVE, MAX_MOVE), error
        return np.array(plant.qualities[-row_count:])


def tune_controller(loop: str, measure: Measure, seed: int) -> PiController:
    """Of one grid, the gains with the least mean squared error in the worst of `TUNING_GAIN_FACTORS`."""
    candidates = np.array(list(itertools.product([0, *np.geomspace(0.01, 10, 25)], np.geomspace(1e-4, 3, 30))))
    factors = np.array(TUNING_GAIN_FACTORS)[:, None] * np.ones(len(candidates))
    plant = Mixer(loop, seed, TUNING_DAYS, factors)
    qualities = PiController(*candidates.T).run_loop(plant, measure, TUNING_DAYS * ROWS_PER_DAY)
    return PiController(*candidates[np.mean((qualities - SETPOINT) ** 2, axis=0).max(axis=0).argmin()])


def start_plant(loop: str, seed: int) -> tuple[Mixer, pd.DataFrame, pd.DataFrame]:
    """Return the plant after its history without control, and that history's process rows and lab results."""
    plant, readings = Mixer(loop, seed, HISTORY_DAYS + CONTROL_DAYS), []
    for _ in range(HISTORY_DAYS * ROWS_PER_DAY):
        plant.advance_row(None)
        readings.append(plant.get_readings())
    template = simulate_mixer(len(readings) // ROWS_PER_RESULT)  # for its times and names
    template.process.iloc[:, 1:] = readings
    lab = template.lab.assign(quality=[float(plant.get_lab_value(row)) for row in range(0, plant.row, ROWS_PER_RESULT)])
    return plant, template.process, lab[lab["reported"] <= template.process["time"].iloc[-1]]


class SoftSensorMeasurement:
    """Posts each row and result to the live service, runs the nights, and returns `control_value`."""

    def __init__(self, workspace: Workspace, host: StageHost, history: pd.DataFrame) -> None:
        self.workspace, self.host, self.history = workspace, host, history
        self.service, self.answers, self.events = SensorService(workspace), list[dict](), list[str]()

    def get_time(self, row: int) -> str:
        return (self.history["time"][0] + pd.Timedelta(days=1) / ROWS_PER_DAY * row).isoformat()

    def __call__(self, plant: Mixer) -> float | None:
        sensor, row = self.service.sensors["quality"], plant.row - len(self.history)
        if row and row % ROWS_PER_DAY == 0:
            self.run_night(row // ROWS_PER_DAY, pd.Timestamp(self.get_time(plant.row)).timestamp())
        readings = dict(
            zip(self.history.columns, [self.get_time(plant.row), *plant.get_readings().tolist()], strict=True)
        )
        post_readings([sensor], [readings])
        if (sampled_row := plant.row - LAB_DELAY_ROWS) % ROWS_PER_RESULT == 0:
            value = float(plant.get_lab_value(sampled_row)) + TYPING_ERRORS.get(row, 0)
            try:
                result = LabResult(time=self.get_time(sampled_row), value=value)
                state = post_results(sensor, [result], UNKNOWN_ACTOR, may_replace=True)[0].state
            except InputError:
                state = "refused"
            if row in TYPING_ERRORS:
                self.events.append(f"a result mistyped by {TYPING_ERRORS[row]:+g}: {state}")
        self.answers.append(sensor.get_latest())
        return self.answers[-1]["control_value"]

    def run_night(self, night: int, now: float) -> None:
        if night == EDIT_NIGHT:
            (file := self.workspace.params_file).write_text(
                file.read_text("utf-8").replace("seed: 0", "seed: 1"), "utf-8"
            )
            identity = "-c", "user.name=engineer", "-c", "user.email=engineer@plant.example"
            measure_command(self.workspace.root, "git", *identity, "commit", "-m", "Change the seed", file.name)
        outcome, before = run_night(self.workspace, self.host, now), self.answers[-1]
        assert outcome not in ("blocked", "failed"), f"Night {night} ended as {outcome}."
        self.service.refresh_sensors()
        sensor = self.service.sensors["quality"]
        after, gains = sensor.get_latest(), sensor.snapshot.saved.gains["gain"].reindex(list(GAINS))
        steps = ", ".join(f"{key} {after[key] - before[key]:+.3f}" for key in ("prediction", "control_value"))
        self.events.append(
            f"night {night}: {outcome}, {after['version']}; steps: {steps}; gains {gains.round(2).tolist()}"
        )


def compare_controllers(loop: str, seed: int, root: Path) -> bool:
    """Return whether the soft sensor meets the target, and no day of it is worse than that day without control."""
    row_count = CONTROL_DAYS * ROWS_PER_DAY
    on_lab, on_analyser = (
        tune_controller(loop, each, seed + 1) for each in (measure_last_lab_value, measure_true_quality)
    )
    cases = {
        "the tag held": (PiController(0, 0), measure_true_quality),
        "last lab value": (on_lab, measure_last_lab_value),
        "perfect analyser": (on_analyser, measure_true_quality),
    }
    qualities = {
        name: controller.run_loop(start_plant(loop, seed)[0], measure, row_count)
        for name, (controller, measure) in cases.items()
    }
    plant, history, _ = start_plant(loop, seed)
    with (server := get_prefect_server(workspace := Workspace(root))).open_connection():
        server.import_client()
        with create_stage_host(workspace) as host:
            measurement = SoftSensorMeasurement(workspace, host, history)
            qualities["control_value"] = on_analyser.run_loop(plant, measurement, row_count)

    print(f"\nThe controller sets the {loop}. The true gains are {[gain / 5 for gain in GAINS.values()]}.")
    for name, controller in (("last lab value", on_lab), ("perfect analyser and control_value", on_analyser)):
        print(f"  tuning for {name}: Kp {controller.proportional_gain:.3g}, Ki {controller.integral_gain:.3g} a row")
    print(*(f"  {event}" for event in measurement.events), sep="\n")
    print(f"  statuses: {dict(Counter(answer['status'] for answer in measurement.answers))}")
    daily = {name: ((each - SETPOINT) ** 2).reshape(CONTROL_DAYS, -1).mean(axis=1) for name, each in qualities.items()}
    ratios = {name: each.var() / qualities["last lab value"].var() for name, each in qualities.items()}
    for name, each in qualities.items():
        print(f"  {name:17} variance {each.var():.3f}, ratio {ratios[name]:.2f}; daily MSE {daily[name].round(2)}")
    is_stable = (daily["control_value"] < daily["the tag held"]).all()
    was_promoted = len({answer["version"] for answer in measurement.answers}) > 1
    return bool(ratios["control_value"] <= MAX_VARIANCE_RATIO and is_stable and was_promoted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loop", choices=["temperature", "flow"], action="append", help="by default both")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--preset", default="quick")
    options = parser.parse_args()
    missed = []
    with export_tables(*start_plant("flow", options.seed)[1:]) as trained:
        for arguments in (f"{INIT_ARGUMENTS} --preset {options.preset}", "train"):
            run_labnow(trained, arguments)
        for loop in options.loop or ["temperature", "flow"]:
            # Prefect's client stays with the first server that its process has used.
            with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1) as process:
                root = shutil.copytree(trained, Path(directory, "plant"))
                if not process.submit(compare_controllers, loop, options.seed, root).result():
                    missed.append(loop)
    if missed:
        raise SystemExit(f"The target is missed for: {', '.join(missed)}.")


if __name__ == "__main__":
    main()
