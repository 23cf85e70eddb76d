"""Pellet strength from the bed's thermal history. Only the simulator may use it: in a sensor it would leak labels."""

import numpy as np

from pipeline.arrays import Array
from pipeline.physics.bed import KELVIN, MOISTURE, TEMPERATURE, Bed, R, Solution

GRATE_LENGTH, END_OF_DRYING = 126.0, 24.0  # metres along the grate
STRENGTH_CV = 0.27  # the coefficient of variation of the pellets in one row; a typical value


def compute_row_strengths(solution: Solution, bed: Bed, ore_quality: float = 1.0) -> Array:
    """Return the mean pellet strength of each green row, in newtons.

    It grows with an Arrhenius integral of sintering, and falls with over-firing and residual FeO.
    """
    kelvin = solution.fields[TEMPERATURE].astype(float) + KELVIN
    dt = GRATE_LENGTH / bed.speed / kelvin.shape[1]
    sintering = np.sum(dt / 300 * 1500 / kelvin * np.exp(-250_000 / R * (1 / kelvin - 1 / 1500)), axis=1)
    overfiring = np.exp(-((np.maximum(solution.peak - 1270, 0) / 60) ** 2))
    feo_factor = np.exp(-15 * bed.feo * (1 - solution.final_oxidation))
    return 3650 * ore_quality * -np.expm1(-sintering / 0.4) * overfiring * feo_factor


def compute_crack_probability(solution: Solution) -> float:
    """Return the probability that a pellet cracks, which grows with the moisture left when preheating starts."""
    moisture = solution.fields[MOISTURE]
    return 0.02 * (1 + float(moisture[:, int(END_OF_DRYING / GRATE_LENGTH * moisture.shape[1])].mean()) / 0.023)


def draw_pellets(strengths: Array, crack_probability: float, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Draw the strengths of single pellets from random rows. A cracked one keeps 2% to 60% of its strength."""
    pellets = rng.choice(strengths, shape) * rng.gamma(STRENGTH_CV**-2, STRENGTH_CV**2, shape)
    return pellets * np.where(rng.random(shape) < crack_probability, rng.uniform(0.02, 0.6, shape), 1)
