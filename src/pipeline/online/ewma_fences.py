"""The granulation paper's label cleaning."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.features.inputs import Samples
from pipeline.serialization import Serializable

# Heuristic: in a batch with fewer results, the moving average and the quartiles are too noisy to reject labels by.
MIN_BATCH_RESULTS = 20


@dataclass
class EwmaFences(Serializable):
    """Rejects labels whose deviation from their batch's exponentially weighted average is outside Tukey's fences.

    Parameters:
        alpha: The smoothing factor of the average. The default is the granulation paper's.
        iqr_factor: The distance from a quartile to its fence, in interquartile ranges. The default is the paper's too.
    """

    alpha: float = 0.2
    iqr_factor: float = 3.0

    def compute_fences(self, samples: Samples) -> pd.DataFrame:
        """Return each label's moving `average`, its `deviation`, and the `low` and `high` fence on that deviation."""
        table = pd.DataFrame({"time": samples.time, "batch": samples.batch, "value": samples.value}).sort_values("time")
        batches = table.groupby("batch", sort=False)["value"]
        table["average"] = batches.transform(lambda values: values.ewm(alpha=self.alpha, adjust=False).mean())
        table["deviation"] = table["value"] - table["average"]
        deviations = table.groupby("batch", sort=False)["deviation"]
        lower, upper = (deviations.transform("quantile", level) for level in (0.25, 0.75))
        has_fences = (batches.transform("size") >= MIN_BATCH_RESULTS) & (upper > lower)
        margin = (self.iqr_factor * (upper - lower)).where(has_fences, np.inf)
        return table.assign(low=lower - margin, high=upper + margin).sort_index()

    def find_inliers(self, samples: Samples) -> Array:
        table = self.compute_fences(samples)
        return table["deviation"].between(table["low"], table["high"]).to_numpy()
