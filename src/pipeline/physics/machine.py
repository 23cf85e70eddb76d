"""The 4 m by 126 m straight grate of the pellet paper, at typical settings."""

import numpy as np

from pipeline.arrays import Array
from pipeline.physics.bed import DROP, INLET, Bed

# The paper gives the second cooling zone no windbox, so it is a 22nd segment.
ZONES = np.repeat(["UDD", "DDD", "PH", "F", "AF", "C1", "C2"], [2, 3, 4, 4, 2, 6, 1])
LENGTHS = np.array([3 if number in (1, 3, 6, 15) else 6 for number in range(1, 22)] + [12], float)
ZONE_INDEX = np.unique(ZONES, return_inverse=True)[1]
INLET_TEMPERATURES = [280] * 2 + [330] * 3 + [450, 600, 800, 1000, 1150, 1230, 1260, 1260] + [950] * 2 + [25] * 7
ZONE_SETTINGS = {  # flow is down, pressure differential in Pa, humidity, oxygen, ± range of the inlet temperature
    "UDD": (0, 4000, 0.01, 0.23, 30),
    "DDD": (1, 4000, 0.03, 0.20, 30),
    "PH": (1, 3000, 0.04, 0.19, 60),
    "F": (1, 3500, 0.05, 0.17, 40),
    "AF": (1, 3500, 0.01, 0.23, 60),
    "C1": (0, 5000, 0.01, 0.23, 0),
    "C2": (0, 4000, 0.01, 0.23, 0),
}
_DOWN, _DROP, _HUMIDITY, _OXYGEN, INLET_RANGE = np.array([ZONE_SETTINGS[zone] for zone in ZONES]).T
NOMINAL = np.column_stack([np.cumsum(LENGTHS), _DOWN, INLET_TEMPERATURES, _DROP, _HUMIDITY, _OXYGEN])


def draw_settings(rng: np.random.Generator) -> tuple[Array, Bed]:
    """Draw a windbox table and a bed uniformly from the machine's operating range, with one offset per zone."""
    windboxes = NOMINAL.copy()
    windboxes[:, INLET] += INLET_RANGE * rng.uniform(-1, 1, 7)[ZONE_INDEX]
    windboxes[:, DROP] *= rng.uniform(0.75, 1.25, 7)[ZONE_INDEX]
    low, high = [0.042, 0.32, 0.07, 0.011, 0.38, 0.085, 0.12], [0.054, 0.38, 0.10, 0.013, 0.42, 0.105, 0.20]
    return windboxes, Bed(*rng.uniform(low, high))
