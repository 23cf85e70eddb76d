"""Which lab results were known at a given time."""

from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Array
from pipeline.features.inputs import Samples
from pipeline.serialization import Serializable


def count_pending(reported: Array, time: Array) -> Array:
    """Return how many of the ascending `reported` times are later than each `time`."""
    return len(reported) - reported.searchsorted(time, "right")


@dataclass
class FeedbackLog(Serializable):
    """When the recent accepted results became known, and the newest sampled time after each."""

    reported: Array
    newest_sampled: Array

    @classmethod
    def create_empty(cls) -> FeedbackLog:
        return cls(np.array([-np.inf]), np.array([-np.inf]))

    def append_results(self, samples: Samples) -> FeedbackLog:
        pairs = (self.reported, samples.reported), (self.newest_sampled, samples.time)
        return FeedbackLog(*(np.maximum.accumulate(np.concatenate(pair)) for pair in pairs))

    def count_pending(self, time: Array) -> Array:
        """Return how many of the logged results were not yet reported at each time."""
        return count_pending(self.reported, time)

    def compute_age(self, time: Array, pending_counts: Array) -> Array:
        """Return the time since the newest sample, leaving out the `pending_counts` latest results."""
        return time - self.newest_sampled[np.maximum(len(self.newest_sampled) - 1 - pending_counts, 0)]

    def keep_last(self, count: int) -> FeedbackLog:
        return FeedbackLog(self.reported[-count:], self.newest_sampled[-count:])
