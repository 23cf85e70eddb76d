"""A straight-grate pellet plant with the 134 tags of the paper's Table 1."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.physics import machine
from pipeline.physics.bed import DOWN, DROP, HUMIDITY, INLET, OXYGEN, PELLET_DENSITY, Bed, solve_bed
from pipeline.physics.strength import compute_crack_probability, compute_row_strengths, draw_pellets
from pipeline.settings.furnace import Furnace
from pipeline.simulate.mixer import draw_autoregressive_noise
from pipeline.threads import map_on_threads

AMPLITUDES = {"steady": 1, "varied": 2, "low-noise": 2}  # scale the variation of the measured settings
ROWS_PER_SAMPLE, ROW_HOURS, LEAD_ROWS = 5, 0.8, 198  # 1,520 samples then leave 6,278 rows without one
TRANSPORT_DELAY, LAB_DELAY = pd.Timedelta("15min"), pd.Timedelta("2h")
HOOD_GAUGES = {"UDD": 2, "DDD": 2, "PH": 1, "F": 4, "C1": 1, "C2": 1}  # the number of pressure gauges


@dataclass
class GrateSimulation:
    process: pd.DataFrame
    strengths: Array  # of each bed row, at each sampled process row
    crack_probabilities: Array
    seed: int

    def draw_pellets(self, noise: str, repeat: int = 0) -> Array:
        """Draw 60 pellet strengths per sample. Each `repeat` is an independent draw from the same beds.

        `low-noise` takes one from each ten of 600 sorted pellets, which no real test does.
        """
        rng = np.random.default_rng([self.seed, repeat])
        count = 600 if noise == "low-noise" else 60
        samples = zip(self.strengths, self.crack_probabilities, strict=True)
        pellets = np.array([draw_pellets(*sample, (count,), rng) for sample in samples])
        return pellets if count == 60 else np.sort(pellets)[:, 10 * np.arange(60) + 5 - np.arange(60) % 2]

    def compute_label_noise(self, noise: str) -> float:
        """Return the standard deviation of the mean of the weakest ten over repeated samples of the same bed."""
        labels = [np.sort(self.draw_pellets(noise, repeat))[:, :10].mean(axis=1) for repeat in range(1, 9)]
        return float(np.sqrt(np.var(labels, axis=0, ddof=1).mean()))

    def build_lab_table(self, noise: str) -> pd.DataFrame:
        times = self.process["time"][-ROWS_PER_SAMPLE * len(self.strengths) :: ROWS_PER_SAMPLE]
        sampled = (times + TRANSPORT_DELAY).repeat(60)
        table = pd.DataFrame({"time": sampled, "reported": sampled + LAB_DELAY}).reset_index(drop=True)
        return table.assign(strength=self.draw_pellets(noise).ravel().round())


def simulate_grate(
    samples: int = 1520, seed: int = 0, noise: str = "varied", drift: str | None = None, rows: int = 32
) -> GrateSimulation:
    """Simulate the plant's tags and the strength of its pellets. docs/simulators.md describes the model.

    Parameters:
        samples: The number of lab samples, which are four hours apart. The default is the paper's.
        noise: A key of `AMPLITUDES`.
        drift: A change in the last 20% of the time: `ore` (weaker ore with more FeO), `fouling` (blocked grate bars)
            or `offset` (firing-hood thermocouples that read 30 K high).
        rows: The number of cells over the bed's depth.
    """
    rng = np.random.default_rng(seed)
    lead_rows = LEAD_ROWS * samples // 1520
    count = lead_rows + ROWS_PER_SAMPLE * samples
    progress = np.clip((np.arange(count) / count - 0.8) / 0.2, 0, 1)
    windboxes, beds, ore = _draw_operation(rng, count, AMPLITUDES[noise])
    if drift == "ore":
        ore -= 0.1 * (progress > 0)
        beds = [bed._replace(feo=bed.feo + 0.015 * (share > 0)) for bed, share in zip(beds, progress, strict=True)]
    if drift == "fouling":  # Blocked grate bars take a growing share of the pressure differential.
        beds = [bed._replace(pressure_share=0.6 - 0.15 * share) for bed, share in zip(beds, progress, strict=True)]

    def solve_row(row: int) -> tuple[Array, Array, float]:
        solution = solve_bed(windboxes[row], beds[row], rows, 16 * rows)
        if row < lead_rows or (row - lead_rows) % ROWS_PER_SAMPLE:
            return solution.readings, np.empty(0), 0.0
        strengths = compute_row_strengths(solution, beds[row], ore[row])
        return solution.readings, strengths, compute_crack_probability(solution)

    readings, strengths, crack_probabilities = zip(*map_on_threads(solve_row, count), strict=True)
    process = _measure_tags(rng, windboxes, pd.DataFrame(beds), np.array(readings))
    if drift == "offset":
        process[[tag for tag in process if tag.startswith("F hood temperature")]] += 30 * (progress > 0)[:, None]
    process.insert(0, "time", pd.date_range("2026-01-01", periods=count, freq=pd.Timedelta(hours=ROW_HOURS)))
    sampled = slice(lead_rows, None, ROWS_PER_SAMPLE)
    return GrateSimulation(process, np.array(strengths[sampled]), np.array(crack_probabilities[sampled]), seed)


def _draw_operation(rng: np.random.Generator, count: int, amplitude: float) -> tuple[Array, list[Bed], Array]:
    """Draw each row's windbox table, bed and ore quality."""
    visible = amplitude * np.clip(draw_autoregressive_noise(rng, (count, 17), 8 / ROW_HOURS), -3, 3)
    hidden = np.clip(draw_autoregressive_noise(rng, (count, 5), 48 / ROW_HOURS), -3, 3)
    windboxes = np.repeat(machine.NOMINAL[None], count, axis=0)
    # One offset for each drying zone, each preheating box, the firing zone and after-firing.
    offsets = visible[:, :8] * [8, 8, 15, 15, 15, 15, 10, 15]
    windboxes[:, :15, INLET] += np.repeat(offsets, [2, 3, 1, 1, 1, 1, 4, 2], axis=1)
    windboxes[:, :, DROP] *= 1 + 0.06 * visible[:, 8:15][:, machine.ZONE_INDEX]
    speed, depth = 0.048 * (1 + 0.03 * visible[:, 15]), 0.35 + 0.007 * visible[:, 16]
    properties = [0.012, 0.40, 0.095, 0.16] + hidden[:, :4] * [0.0001, 0.004, 0.003, 0.005]
    beds = [Bed(speed[row], depth[row], 0.08, *properties[row]) for row in range(count)]
    return windboxes, beds, 1 + 0.02 * hidden[:, 4]


def _measure_tags(rng: np.random.Generator, windboxes: Array, beds: pd.DataFrame, exit_gas: Array) -> pd.DataFrame:
    """Return the logged tags: the true values with sensor noise and spikes."""
    tags: dict[str, Array] = {}
    count, inlet = len(beds), windboxes[:, :, INLET].T

    def add_tag(name: str, truth: Array | float, noise: float) -> None:
        tags[name] = truth + noise * rng.standard_normal(count)

    add_tag("windbox 2 temperature", inlet[1], 2)
    add_tag("UDD hood temperature", exit_gas[:, :2].mean(axis=1), 2)
    for box in range(3, 16):
        add_tag(f"windbox {box} temperature", exit_gas[:, box - 1], 5)
    add_tag("DDD hood temperature", inlet[2], 2)
    add_tag("AF hood temperature", inlet[13], 3)
    add_tag("C2 hood temperature", exit_gas[:, 21], 3)
    for zone, boxes in (("PH", np.repeat([5, 6, 7, 8], 2)), ("F", [10, 12])):
        for point, box in enumerate(boxes, 1):
            add_tag(f"{zone} hood temperature {point}", inlet[box], 3)
    for point in range(3):
        add_tag(f"C1 hood temperature {point + 1}", exit_gas[:, 15 + 2 * point], 5)
    for burner in range(32):
        box, burner_noise = 5 + burner // 4, draw_autoregressive_noise(rng, (count,), 10)
        add_tag(f"burner {burner + 1} temperature", inlet[box] + 20 + 10 * np.sin(burner) + 8 * burner_noise, 4)
        gas_flow = 0.25 * (inlet[box] - 250) * (windboxes[:, box, DROP] / 3000) ** 0.5 + 5 * burner_noise
        add_tag(f"burner {burner + 1} gas flow", gas_flow, 3)

    hoods = {zone: -0.05 + 0.02 * draw_autoregressive_noise(rng, (count,), 10) for zone in HOOD_GAUGES}
    hoods["C2"] = windboxes[:, 21, DROP] / 1e3  # Its only gauge measures the differential across the bed.
    for zone, points in HOOD_GAUGES.items():
        for point in range(points):
            add_tag(f"{zone} hood pressure {point + 1}", hoods[zone], 0.01)
    for box in range(1, 21):
        differential = windboxes[:, box, DROP] / 1e3 * (1 - 2 * machine.NOMINAL[box, DOWN])
        add_tag(f"windbox {box + 1} pressure", hoods.get(machine.ZONES[box], hoods["F"]) + differential, 0.03)
    for point in range(5):
        add_tag(f"layer thickness {point + 1}", 1e3 * beds["depth"].to_numpy(), 4)
    add_tag("grate speed", 60 * beds["speed"].to_numpy(), 0.005)
    add_tag("hearth thickness", 80.0, 1)
    feed = 4 * 3.6 * PELLET_DENSITY * beds.eval("depth * speed * (1 - voidage) * (1 + water)").to_numpy()
    add_tag("green pellet feed", feed, 6)

    table = pd.DataFrame(tags)
    spiking = (rng.random(table.shape[1]) < 0.15) & (rng.random(table.shape) < 0.004)
    spikes = spiking * rng.choice([-1, 1], table.shape) * rng.uniform(8, 20, table.shape) * table.std().to_numpy()
    return (table + spikes).round(3)


def describe_furnace() -> Furnace:
    """Return the mapping from this plant's tags to the bed model's inputs. It is also the template for users."""

    def describe_temperature(*tags: str) -> dict[str, Any]:
        return {"tags": list(tags), "unit": "C"}

    def describe_inlet(number: int, zone: str) -> dict[str, Any]:
        if zone == "PH":
            return describe_temperature(*(f"PH hood temperature {2 * (number - 6) + point}" for point in (1, 2)))
        if zone == "F" and number > 11:  # The hood is measured over boxes 11 and 13 only.
            return describe_temperature("F hood temperature 2")
        if zone == "F":
            return describe_temperature("F hood temperature 1") | {"offset": -80 * (number == 10)}
        tag = "windbox 2 temperature" if zone == "UDD" else f"{zone} hood temperature"
        return {"value": 25, "unit": "C"} if zone.startswith("C") else describe_temperature(tag)

    windboxes = []
    segments = zip(machine.ZONES.tolist(), machine.LENGTHS, machine.NOMINAL, strict=True)
    for number, (zone, length, row) in enumerate(segments, 1):
        hood_zone = "F" if zone == "AF" else zone
        hood = [f"{hood_zone} hood pressure {point + 1}" for point in range(HOOD_GAUGES[hood_zone])]
        gauges = {"tags": hood} if zone == "C2" else {"tags": [f"windbox {max(number, 2)} pressure"], "minus": hood}
        windboxes.append(
            {
                "zone": zone,
                "length": length,
                "flow": "down" if row[DOWN] else "up",
                "inlet": describe_inlet(number, zone),
            }
            | {"differential": gauges | {"unit": "kPa"}, "humidity": row[HUMIDITY], "oxygen": row[OXYGEN]}
            | {"outlet": describe_temperature(f"windbox {number} temperature") if row[DOWN] else None}
        )
    return Furnace.model_validate(
        {
            "speed": {"tags": ["grate speed"], "unit": "m/min"},
            "depth": {"tags": [f"layer thickness {point + 1}" for point in range(5)], "unit": "mm"},
            "hearth": {"tags": ["hearth thickness"], "unit": "mm"},
            "windboxes": windboxes,
        }
    )
