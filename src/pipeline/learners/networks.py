"""Dense networks. They are stored as plain layers, and predict with numpy."""

from typing import Self

from pipeline.arrays import Array
from pipeline.learners.base import Learner, Scaler
from pipeline.learners.dense import Layers, apply_layers
from pipeline.runner import run_in_subprocess


class KerasNetwork(Learner):
    """The granulation paper's dense network. Fitting needs TensorFlow, and runs in a worker process.

    Parameters:
        depth: The number of hidden layers.
        n_iter_no_change: The epochs without improvement after which training stops early; 0 never stops.
    """

    depth: int = 4
    epochs: int = 2000
    n_iter_no_change: int = 0

    def fit(self, x: Array, y: Array) -> Self:
        self.scaler_ = Scaler(x, min_max=True)
        self.layers_ = run_in_subprocess("tensorflow", _train_layers, self.scaler_(x), y, self.get_params())
        return self

    def predict(self, x: Array) -> Array:
        return apply_layers(self.layers_, self.scaler_(x))


def _train_layers(x: Array, y: Array, parameters: dict[str, int]) -> Layers:
    from pipeline.learners.keras_training import export_layers, train_network

    return export_layers(train_network(x, y, **parameters))
