"""The member of the stack that is a Gaussian process on a moving window of lab results."""

from dataclasses import dataclass, replace

import numpy as np

from pipeline.arrays import Array
from pipeline.ensemble.member import Member, select_column_signs
from pipeline.features.inputs import Inputs, Samples, View
from pipeline.online.moving_window import MovingWindowProcess, tune_moving_window


@dataclass
class MovingWindowMember(Member):
    """Under signs it does not see the signed tags, and without any other it predicts the mean."""

    process: MovingWindowProcess | None = None
    is_hidden: Array | None = None  # for each column of the view

    @property
    def is_tuned(self) -> bool:
        return bool(self.process) or (self.is_hidden is not None and bool(self.is_hidden.all()))

    def tune_copy(self, samples: Samples, views: dict[str, View]) -> Member:
        x = samples.x[self.view]
        columns = np.arange(x.shape[1]) if self.is_hidden is None else np.flatnonzero(~self.is_hidden)
        process = tune_moving_window(x, samples.value, samples.time, columns) if len(columns) else None
        return replace(self, tuning_count=len(samples), process=process)

    def constrain_copy(self, views: dict[str, View], tag_signs: Array) -> Member:
        return replace(self, process=None, is_hidden=select_column_signs(views[self.view], tag_signs) != 0)

    def copy_untuned(self) -> Member:
        return replace(self, process=None)

    def fit_copy(self, samples: Samples, seed: int, history_length: int) -> Member:
        member = replace(self)
        member.partial_fit(samples, np.empty(0), np.empty(0))
        member.trim_history(history_length)
        return member

    def partial_fit(self, samples: Samples, static_predictions: Array, pending_counts: Array) -> None:
        self.process = self.process and self.process.append_results(samples.x[self.view], samples.value, samples.time)

    def predict(self, inputs: Inputs, static_predictions: Array, pending_counts: Array) -> Array:
        if not self.process:
            return np.zeros(pending_counts.shape)
        return self.process.predict(inputs.x[self.view], inputs.time, pending_counts)

    def forget_drift(self) -> None:
        self.process = self.process and self.process.forget_drift()

    def trim_history(self, history_length: int) -> None:
        self.process = self.process and self.process.trim_history(history_length)
