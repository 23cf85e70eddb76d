"""The part of the dense networks that needs TensorFlow. Only worker processes import it."""

import os
from functools import cache
from typing import Any

os.environ["KERAS_BACKEND"] = "tensorflow"

import keras
import numpy as np
import tensorflow as tf

from pipeline.arrays import Array
from pipeline.learners.dense import Layers, apply_layers

# The granulation paper's network and optimiser; see docs/granulation.md.
UNITS, DROPOUT, BATCH = 200, 0.02, 256
LEARNING_RATE, LEARNING_RATE_DECAY = 0.02, 0.001


def train_network(x: Array, y: Array, random_state: int, depth: int, epochs: int, n_iter_no_change: int = 0) -> Any:
    """Train with Adam. With `n_iter_no_change`, a random tenth of the rows is held out for early stopping."""
    model, run_epoch, set_statistics, initial_values = _compile_network(x.shape[1], depth)
    rng = np.random.default_rng(random_state)
    _reset_model(model, initial_values, rng)
    validation, training = np.split(rng.permutation(len(y)), [max(1, len(y) // 10) if n_iter_no_change else 0])
    x, y = x.astype(np.float32), y.astype(np.float32)[:, None]
    best_weights, best_error, best_epoch = model.get_weights(), np.inf, -1
    for epoch in range(epochs):
        # Equal batches, since batch normalisation fails on a remainder of one row.
        batch_size = min(BATCH, len(training))
        batches = np.resize(rng.permutation(training), (-(-len(training) // batch_size), batch_size))
        run_epoch(x[batches], y[batches])
        if n_iter_no_change:
            set_statistics(x[training[:2048]])
            error = float(np.mean((apply_layers(export_layers(model), x[validation]) - y[validation, 0]) ** 2))
            if error < best_error:
                best_weights, best_error, best_epoch = model.get_weights(), error, epoch
            elif epoch - best_epoch >= n_iter_no_change:
                break
    if n_iter_no_change:
        model.set_weights(best_weights)
    return model


def export_layers(model: Any) -> Layers:
    """Return the dense layers. At inference, batch normalisation is affine, so it is folded into the one before."""
    layers = []
    for layer in model.layers:
        weights = [weight.astype(float) for weight in layer.get_weights()]
        if isinstance(layer, keras.layers.Dense):
            layers.append((weights[0], weights[1]))
        elif isinstance(layer, keras.layers.BatchNormalization):
            (kernel, bias), (gamma, beta, mean, variance) = layers.pop(), weights
            scale = gamma / np.sqrt(variance + layer.epsilon)
            layers.append((kernel * scale, (bias - mean) * scale + beta))
    return [(kernel.astype(np.float32), bias.astype(np.float32)) for kernel, bias in layers]


def build_network(input_count: int, depth: int) -> Any:
    layers = [keras.Input((input_count,))]
    for _ in range(depth):
        layers += [keras.layers.Dense(UNITS), keras.layers.BatchNormalization(), keras.layers.ReLU()]
        layers.append(keras.layers.GaussianDropout(DROPOUT))
    model = keras.Sequential([*layers, keras.layers.Dense(1)])
    schedule = keras.optimizers.schedules.InverseTimeDecay(LEARNING_RATE, 1, LEARNING_RATE_DECAY)
    model.compile(keras.optimizers.Adam(schedule), "mse")
    return model


@cache
def _compile_network(input_count: int, depth: int) -> tuple[Any, Any, Any, list[Array]]:
    """Build the model and its graphs once for all folds, since tracing takes longer than a short training."""
    model = build_network(input_count, depth)
    model.optimizer.build(model.trainable_variables)

    @tf.function(input_signature=[tf.TensorSpec([None, None, input_count]), tf.TensorSpec([None, None, 1])])
    def run_epoch(x: Any, y: Any) -> None:
        for batch in tf.range(tf.shape(x)[0]):
            model.train_step((x[batch], y[batch]))

    @tf.function(input_signature=[tf.TensorSpec([None, input_count])])
    def set_statistics(x: Any) -> None:
        """Set the normalisation statistics from `x`. Moving averages need more steps than a short training has."""
        for layer in model.layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                mean, variance = tf.nn.moments(x, [0])
                layer.moving_mean.assign(mean)
                layer.moving_variance.assign(variance)
            x = layer(x)

    return model, run_epoch, set_statistics, [variable.numpy() for variable in _list_variables(model)]


def _list_variables(model: Any) -> list[Any]:
    return [*model.variables, *model.optimizer.variables]


def _reset_model(model: Any, initial_values: list[Array], rng: np.random.Generator) -> None:
    """Reinitialise the cached model, so that a fit depends on its seed and not on this worker's earlier fits."""
    for variable, value in zip(_list_variables(model), initial_values, strict=True):
        variable.assign(value)
    for layer in model.layers:
        seed = int(rng.integers(2**31))
        if isinstance(layer, keras.layers.Dense):
            layer.kernel.assign(keras.initializers.GlorotUniform(seed)(layer.kernel.shape))
        elif isinstance(layer, keras.layers.GaussianDropout):
            layer.seed_generator.state.assign([seed, 0])
