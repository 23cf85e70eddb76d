"""Bed fields as the autoencoder takes them."""

from collections.abc import Callable

import numpy as np

from pipeline.arrays import Array
from pipeline.physics.bed import Solution
from pipeline.serialization import Serializable
from pipeline.threads import map_on_threads

MAX_RECORDS = 128  # from which the mean field is estimated; heuristic, since each costs a solve


class FieldScaler(Serializable):
    """Standardises temperature, velocity and oxygen around their mean field, which would otherwise dominate the loss.

    Parameters:
        solve_record: Returns the solution for a record's index, from 0 to `record_count` - 1.
    """

    def __init__(self, solve_record: Callable[[int], Solution], record_count: int) -> None:
        records = np.unique(np.linspace(0, record_count - 1, MAX_RECORDS).astype(int))
        fields = np.array(map_on_threads(lambda index: solve_record(records[index]).fields[:3], len(records)))
        self.mean = fields.mean(axis=0)
        self.spread = np.maximum((fields - self.mean).std(axis=(0, 2, 3)), 1e-6)[:, None, None]

    def __call__(self, solution: Solution) -> Array:
        return np.clip((solution.fields[:3] - self.mean) / self.spread, -1e4, 1e4)
