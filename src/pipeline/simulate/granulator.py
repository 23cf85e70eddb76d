"""A top-spray fluidized-bed granulator, from water and heat balances. docs/simulators.md gives the equations."""

from dataclasses import dataclass
from math import exp, sqrt

import numpy as np
import pandas as pd

from pipeline.arrays import Array

TAGS = ["bed_temperature", "inlet_temperature", "airflow", "outlet_temperature", "spray_pressure", "spray_rate"]
STEP, STEPS_PER_ROW = 0.5, 4  # seconds per Euler step, and steps per logged row
PRESSURE = 101325.0
CHARGE = 1.5  # kg, with its moisture
GAB_C, GAB_K = 10.0, 0.8  # the constants of the GAB isotherm; typical values


@dataclass
class HiddenParameters:
    """Parameters that vary between batches and that no tag measures."""

    humidity: float  # of the inlet air, in kg per kg of dry air
    moisture: float  # the charge's initial mass fraction of water
    room: float  # °C
    wall_loss: float  # W/K
    monolayer: float  # the GAB isotherm's monolayer load
    transfer: float  # the number of transfer units at nominal airflow and spray pressure


def compute_saturation_pressure(celsius: float) -> float:
    return exp(23.1964 - 3816.44 / (celsius + 273.15 - 46.13))


def compute_water_activity(load: float, monolayer: float) -> float:
    """Invert the GAB isotherm. `load` and `monolayer` are in kg of water per kg of solids."""
    a, b = load * (GAB_C - 1), monolayer * GAB_C - load * (GAB_C - 2)
    return min(1.0, (sqrt(b * b + 4 * a * load) - b) / (2 * a) / GAB_K)


class Granulator:
    """The state of one batch. `bed`, `wall` and `heater` are temperatures; `water` and `solids` are masses."""

    def __init__(self, hidden: HiddenParameters, rng: np.random.Generator) -> None:
        self.hidden, self.rng = hidden, rng
        self.water = CHARGE * hidden.moisture
        self.solids = CHARGE - self.water
        self.bed = self.wall = self.heater = hidden.room
        self.inlet_noise = self.airflow_noise = 0.0
        self.sprayed = self.evaporated = 0.0
        self.steps = 0
        self.log: list[tuple[float, ...]] = []

    def run_phase(
        self, seconds: float, setpoint: float, airflow: float, spray: tuple[float, float], until: float = 999
    ) -> None:
        """Hold the settings for `seconds`, or until the bed reaches `until` °C.

        Parameters:
            setpoint: The inlet temperature in °C.
            airflow: In m³/h.
            spray: The pressure in bar and the rate in mL/min.
        """
        correlation = exp(-STEP / 60)
        shocks = sqrt(1 - correlation**2) * self.rng.standard_normal((round(seconds / STEP), 2))
        for inlet_shock, airflow_shock in shocks:
            if self.bed >= until:
                return
            self.heater += (setpoint - self.heater) * STEP / 90
            self.inlet_noise = correlation * self.inlet_noise + 0.3 * float(inlet_shock)
            self.airflow_noise = correlation * self.airflow_noise + 0.02 * float(airflow_shock)
            self._advance_step(self.heater + self.inlet_noise, airflow * (1 + self.airflow_noise), *spray)

    def _advance_step(self, inlet: float, airflow: float, pressure: float, rate: float) -> None:
        hidden, bed, wall = self.hidden, self.bed, self.wall
        air, spray, load = 1.19 * airflow / 3600, rate / 60000, self.water / self.solids
        vapour = compute_water_activity(load, hidden.monolayer) * compute_saturation_pressure(bed)
        ntu = hidden.transfer * sqrt(40 / airflow) * (pressure / 1.3) ** 0.3 * min(1, load / 0.06) ** 2
        evaporation = air * (1 - exp(-ntu)) * (0.622 * vapour / (PRESSURE - vapour) - hidden.humidity)
        if self.steps % STEPS_PER_ROW == 0:
            outlet = wall + 0.6 * (bed - wall) - 0.1 * (bed - hidden.room)
            outlet_humidity = hidden.humidity + evaporation / air
            saturation = PRESSURE * outlet_humidity / (0.622 + outlet_humidity) / compute_saturation_pressure(outlet)
            balance = self.water - CHARGE * hidden.moisture - self.sprayed + self.evaporated
            self.log.append((bed, inlet, airflow, outlet, pressure, rate, 100 * load / (1 + load), saturation, balance))
        heat = air * (1006 + 1860 * hidden.humidity) * (inlet - bed) - evaporation * (2.501e6 - 2326 * bed)
        heat -= 4186 * spray * (bed - hidden.room) + 8 * (bed - wall)
        self.bed += STEP * heat / (self.solids * (1300 + 4186 * load))
        self.wall += STEP * (8 * (bed - wall) - hidden.wall_loss * (wall - hidden.room)) / 2000
        self.water += STEP * (0.97 * spray - evaporation)
        self.solids += STEP * 0.03 * spray
        self.sprayed += STEP * 0.97 * spray
        self.evaporated += STEP * evaporation
        self.steps += 1


def _simulate_batch(rng: np.random.Generator) -> Array:
    parameters = rng.uniform([0.005, 0.025, 18, 1.2], [0.011, 0.035, 26, 1.8]).tolist()
    parameters += [0.022 * rng.normal(1, 0.04), 2.5 * exp(rng.normal(0, 0.1))]
    granulator = Granulator(HiddenParameters(*parameters), rng)
    idle = (0.8, 0.0)
    granulator.run_phase(600, 55, 25, idle, until=33)
    duration, phase_count = rng.uniform(2500, 3200), int(rng.integers(3, 6))
    rates, pressures = (
        np.sort(rng.uniform(3.75, 14.25, phase_count)).round(2),
        rng.uniform(0.8, 1.8, phase_count).round(2),
    )
    spray_ratio, target = rng.uniform(0.22, 0.34), rng.uniform(21, 32)
    for rate, pressure in zip(rates.tolist(), pressures.tolist(), strict=True):
        airflow = min(max(rate / spray_ratio, 20), 60)
        setpoint = min(max(target + 120 * rate / airflow, 50), 70)
        granulator.run_phase(duration / phase_count, setpoint, airflow, (pressure, rate))
    granulator.run_phase(1500, 55, airflow, idle, until=40)
    return np.array(granulator.log)


def simulate_granulator(batch_count: int = 10, seed: int = 0) -> pd.DataFrame:
    """Simulate one batch a day, with a row every two seconds.

    The columns are `time`, `batch`, `TAGS` and the near-infrared `moisture`. Tests also get `true_moisture`,
    `outlet_humidity`, `water_balance` and `spike`.
    """
    rng = np.random.default_rng(seed)
    tables = []
    for index in range(batch_count):
        log = _simulate_batch(rng)
        table = pd.DataFrame(log, columns=[*TAGS, "true_moisture", "outlet_humidity", "water_balance"])
        table[TAGS[:4]] = (log[:, :4] + rng.normal(0, [0.05, 0.1, 0.3, 0.05], (len(log), 4))).round(1)
        table["spike"] = rng.random(len(log)) < 0.01
        spikes = table["spike"] * rng.choice([-1, 1], len(log)) * rng.uniform(0.5, 2, len(log))
        table["moisture"] = (table["true_moisture"] + rng.normal(0, 0.08, len(log)) + spikes).round(3)
        start = pd.Timestamp("2026-01-05 08:00") + pd.Timedelta(days=index)
        table.insert(0, "time", pd.date_range(start, periods=len(log), freq="2s"))
        table.insert(1, "batch", f"B{index + 1:02}")
        tables.append(table)
    return pd.concat(tables, ignore_index=True)
