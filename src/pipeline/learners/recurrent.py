"""The pellet paper's learners on deep features. PyTorch is imported on use."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from pipeline.arrays import Array
from pipeline.learners.base import Learner, Scaler
from pipeline.learners.trees import XGBoost
from pipeline.runner import run_in_subprocess


class BiGruAttention(Learner):
    """The pellet paper's bidirectional GRU with self-attention, which reads a row as 16 positions of 64 features.

    Parameters:
        n_iter_no_change: The epochs without improvement after which training stops early; 0 never stops.
    """

    epochs: int = 200
    batch_size: int = 16
    n_iter_no_change: int = 0

    def fit(self, x: Array, y: Array) -> Self:
        self.scaler_ = Scaler(x)
        scaled = self.scaler_(x).astype(np.float32)
        self.weights_ = run_in_subprocess("torch", _train_weights, scaled, y, self.get_params())
        vars(self).pop("_network", None)
        return self

    def predict(self, x: Array) -> Array:
        return self.predict_outputs(x)[0]

    def predict_outputs(self, x: Array) -> list[Array]:
        """Return the prediction, the attention weight of each position, and the 16 hidden activations."""
        from pipeline.learners.torch_training import evaluate_network

        return evaluate_network(self._network, self.scaler_(x))

    @cached_property
    def _network(self) -> Any:
        from pipeline.learners.autoencoder import load_weights
        from pipeline.learners.torch_training import BiGruNetwork

        # In double precision, so that a row's output does not depend on the other rows.
        return load_weights(BiGruNetwork(), self.weights_).double()


class Concatenation(Learner):
    """XGBoost on the shallow features and on the hidden activations of a BiGRU that is fitted on the deep features.

    Parameters:
        shallow_count: The number of leading columns that are shallow features. The rest are deep.
    """

    shallow_count: int
    network: BiGruAttention
    trees: XGBoost

    def fit(self, x: Array, y: Array) -> Self:
        self.network_ = replace(self.network).fit(x[:, self.shallow_count :], y)
        self.trees_ = replace(self.trees).fit(self._join_features(x), y)
        return self

    def predict(self, x: Array) -> Array:
        return self.trees_.predict(self._join_features(x))

    def _join_features(self, x: Array) -> Array:
        shallow, deep = np.split(x, [self.shallow_count], axis=1)
        return np.hstack([shallow, self.network_.predict_outputs(deep)[2]], dtype=np.float32)


def fit_predict_end_to_end(fields: Array, y: Array, test: Array, architecture: str, options: dict[str, int]) -> Array:
    """Train the encoder's convolutions and the BiGRU together, without pretraining, and predict the `test` fields."""
    return run_in_subprocess("torch", _run_end_to_end, fields, y, test, architecture, options)


def _train_weights(x: Array, y: Array, parameters: dict[str, int]) -> dict[str, Array]:
    from pipeline.learners.autoencoder import export_weights
    from pipeline.learners.torch_training import BiGruNetwork, train_network

    return export_weights(train_network(BiGruNetwork, x, y, **parameters))


def _run_end_to_end(fields: Array, y: Array, test: Array, architecture: str, options: dict[str, int]) -> Array:
    from pipeline.learners.torch_training import ConvolutionalBiGruNetwork, evaluate_network, train_network

    network = train_network(lambda: ConvolutionalBiGruNetwork(architecture, fields.shape[2]), fields, y, 0, **options)
    return evaluate_network(network, test)[0]
