"""A small continuous plant with known dead times and gains, for tests and benchmarks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from pipeline.arrays import Array

GAINS = {"flow": 1.5, "temperature": -1.0, "pressure": 0.6}  # for one standard deviation of each tag
DEAD_ROWS = 3  # the flow's dead time


@dataclass
class MixerSimulation:
    process: pd.DataFrame
    lab: pd.DataFrame
    truth: Array  # the noise-free quality at each process row


def draw_autoregressive_noise(rng: np.random.Generator, shape: tuple[int, ...], correlation_rows: float) -> Array:
    """Draw AR(1) noise of unit variance along the first axis, with a correlation time of `correlation_rows`."""
    correlation = np.exp(-1 / correlation_rows)
    innovations = np.sqrt(1 - correlation**2) * rng.standard_normal(shape)
    innovations[0] = rng.standard_normal(shape[1:])
    return lfilter([1], [1, -correlation], innovations, axis=0)


def simulate_mixer(
    result_count: int = 300,
    seed: int = 0,
    tags: int = 5,
    every: int = 6,
    drift: float = 0.3,
    change_at: int | None = None,
    flow_gain: float = GAINS["flow"],
    shift: float = 0.0,
) -> MixerSimulation:
    """Simulate process rows ten minutes apart, and lab results that are reported two hours after sampling.

    Parameters:
        tags: The number of tags. Only the first three affect the quality.
        every: The number of rows per lab result.
        drift: The standard deviation of a slow bias that no tag shows.
        change_at: The index of the result from which the flow's gain is `flow_gain` and `shift` is added.

    Example:
        >>> simulation = simulate_mixer(10)
        >>> simulation.process.shape, list(simulation.lab)
        ((60, 6), ['time', 'quality', 'reported'])
    """
    rng, row_count = np.random.default_rng(seed), result_count * every
    inputs = draw_autoregressive_noise(rng, (row_count, tags), 12)
    changed = np.arange(row_count) >= (result_count if change_at is None else change_at) * every
    flow = np.concatenate([np.full(DEAD_ROWS, inputs[0, 0]), inputs[:-DEAD_ROWS, 0]])
    truth = 20 + np.where(changed, flow_gain, GAINS["flow"]) * flow + shift * changed
    truth += GAINS["temperature"] * lfilter([0.3], [1, -0.7], inputs[:, 1]) + GAINS["pressure"] * inputs[:, 2]
    truth += 0.2 * inputs[:, 1] * inputs[:, 2] + drift * draw_autoregressive_noise(rng, (row_count,), 40 * every)
    names = [*GAINS, *(f"other {number}" for number in range(1, tags - 2))]
    readings = 100 + 5 * (inputs + 0.02 * rng.standard_normal(inputs.shape))
    process = pd.DataFrame(readings.round(3), columns=names)
    process.insert(0, "time", pd.date_range("2026-01-01", periods=row_count, freq="10min"))
    sampled = process["time"][::every].to_numpy()
    quality = (truth[::every] + 0.2 * rng.standard_normal(result_count)).round(3)
    lab = pd.DataFrame({"time": sampled, "quality": quality, "reported": sampled + pd.Timedelta("2h")})
    return MixerSimulation(process, lab, truth)
