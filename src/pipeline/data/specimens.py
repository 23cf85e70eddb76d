"""Lab results that are made of many specimens, such as 60 crushed pellets."""

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.data.dataset import LabResults

MIN_SPECIMENS = 12  # per sample; fewer count as repeats. Heuristic: the weakest sixth of 12 is two values.
STRENGTH_THRESHOLDS = (1000, 1500, 2000)  # newtons; the pellet paper gives the shares under 1000 and over 2000
BOOTSTRAP_DRAWS = 50  # per sample; few suffice, since the variances are averaged over all samples


def average_weakest_sixth(values: Array) -> Array:
    """Return the mean low compressive strength along the last axis: for 60 pellets, the mean of the weakest 10.

    Example:
        >>> float(average_weakest_sixth(np.arange(12.0)))
        0.5
    """
    return np.sort(values)[..., : max(1, round(np.shape(values)[-1] / 6))].mean(axis=-1)


def summarize_specimens(specimens: LabResults) -> pd.DataFrame:
    """Return a row per sample: `mean`, `weakest-sixth`, their bootstrap variances, and counts under each threshold."""
    rng, rows = np.random.default_rng(0), {}
    for time, sample in pd.Series(specimens.value).groupby(specimens.time):
        values = sample.to_numpy()
        resamples = rng.choice(values, (BOOTSTRAP_DRAWS, len(values)))
        rows[time] = {
            "mean": values.mean(),
            "weakest-sixth": average_weakest_sixth(values),
            "variance of mean": resamples.mean(axis=1).var(ddof=1),
            "variance of weakest-sixth": average_weakest_sixth(resamples).var(ddof=1),
            **{f"under {threshold}": np.sum(values < threshold) for threshold in STRENGTH_THRESHOLDS},
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def estimate_sampling_noise(specimens: LabResults, statistic: str) -> float:
    """Return the bootstrap standard error of `statistic`, which is `mean` or `weakest-sixth`."""
    return float(np.sqrt(summarize_specimens(specimens)[f"variance of {statistic}"].mean()))
