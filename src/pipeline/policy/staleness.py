"""Has data stopped arriving?"""

import numpy as np

from pipeline.data.clock import format_timestamp
from pipeline.data.dataset import Dataset
from pipeline.durations import format_duration

MAX_CLOCK_LEAD = 86400  # seconds by which a plant's clock may be ahead of this machine's, as in another zone


def detect_stale_data(dataset: Dataset, now: float, limit: float, zone: str | None) -> dict[str, str]:
    """Warnings, by what they are about. Rows without a clock have no `now`: it is infinite."""
    rows, reported = (
        times[times <= now + MAX_CLOCK_LEAD] for times in (dataset.rows.time, np.unique(dataset.results.reported))
    )
    warnings = {}
    if (latest := max(dataset.rows.time[-1], dataset.results.reported.max())) > now + MAX_CLOCK_LEAD:
        warnings["future"] = (
            f"Some data is dated in the future, up to {format_timestamp(latest, zone)}. Mend or exclude it."
        )
    if not (len(rows) and len(reported)):
        return warnings
    if limit < now - rows[-1] < np.inf:
        warnings["process"] = (
            f"Process data has stopped arriving: the last row is {format_duration(now - rows[-1])} old."
        )
    elif rows[-1] - reported[-1] > max(limit, 2 * np.quantile(np.diff(reported, prepend=reported[0]), 0.95)):
        warnings["lab"] = f"Lab results have stopped arriving: the last is from {format_timestamp(reported[-1], zone)}."
    return warnings
