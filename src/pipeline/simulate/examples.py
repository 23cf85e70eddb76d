"""The simulated plants in the form that a user supplies: a process table, a lab table and settings for `init`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from pipeline.settings import SensorSettings
from pipeline.simulate import granulator, grate, mixer


@dataclass
class Example:
    name: str
    process: pd.DataFrame
    lab: pd.DataFrame
    prepare: dict[str, Any]  # keys of the `prepare` block
    blocks: dict[str, Any]  # the sensor's other keys
    preset: str = "default"  # for the demo

    def build_settings(self, preset: str) -> SensorSettings:
        """Return the settings that `init` would write."""
        tags = [column for column in self.process if column not in ("time", "batch")]
        return SensorSettings.with_defaults({"preset": preset, "prepare": self.prepare | {"tags": tags}} | self.blocks)

    def align_continuation(self, later: Example) -> Example:
        """Shift `later`, another run of the same plant, to start after this one, and relabel its batches."""
        step = self.process["time"].diff().median()
        process, lab = later.process[later.process["time"] >= later.lab["time"].iloc[0] - step].copy(), later.lab.copy()
        shift = self.process["time"].iloc[-1] + step - process["time"].iloc[0]
        for table in (process, lab):
            table[table.select_dtypes("datetime").columns] += shift
            if "batch" in table:
                table["batch"] = "L" + table["batch"].str[1:]
        return replace(later, process=process, lab=lab)


def create_mixer_example(seed: int = 0) -> Example:
    simulation = mixer.simulate_mixer(600, seed)
    prepare = {"target": "quality", "reported": "reported", "simulated": True}
    return Example("mixer", simulation.process, simulation.lab, prepare, {"recipe": "auto", "limits": {"high": 23}})


def create_granulation_example(seed: int = 0) -> Example:
    table = granulator.simulate_granulator(seed=seed)
    prepare = {"target": "moisture", "units": "%", "batch": "batch", "simulated": True}
    process, lab = table[["time", "batch", *granulator.TAGS]], table[["time", "batch", "moisture"]]
    roles = {tag: tag for tag in ("spray_rate", "airflow", "inlet_temperature", "outlet_temperature")}
    select = {"roles": roles | {"product_temperature": "bed_temperature"}}
    return Example("granulation", process, lab, prepare, {"recipe": "granulation", "select": select}, "quick")


def create_pellets_example(
    seed: int = 0, noise: str = "varied", drift: str | None = None, samples: int = 1520
) -> Example:
    return create_grate_example(grate.simulate_grate(samples, seed, noise, drift), noise)


def create_grate_example(simulation: grate.GrateSimulation, noise: str) -> Example:
    prepare = {"target": "strength", "units": "N", "reported": "reported", "simulated": True}
    prepare |= {"repeats": "weakest-sixth", "ahead": "15min"}
    blocks = {"recipe": "pellets", "encoder": {"furnace": grate.describe_furnace()}, "limits": {"low": 1300}}
    if noise == "low-noise":  # These pellets are not a random sample, so a bootstrap would overestimate the noise.
        prepare |= {"label_noise": round(simulation.compute_label_noise(noise), 1), "units": "N (idealised test)"}
    return Example("pellets", simulation.process, simulation.build_lab_table(noise), prepare, blocks)


EXAMPLES: dict[str, Callable[..., Example]] = {
    "auto": create_mixer_example,
    "granulation": create_granulation_example,
    "pellets": create_pellets_example,
}
