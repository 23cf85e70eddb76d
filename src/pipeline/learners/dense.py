"""A dense network in numpy. For a small one, a library's overhead on each step is several times the arithmetic."""

from itertools import pairwise

import numpy as np

from pipeline.arrays import Array

Layers = list[tuple[Array, Array]]  # each layer's weights and bias

BATCH_SIZE, LEARNING_RATE = 128, 3e-3  # heuristics
MEAN_DECAY, SQUARE_DECAY, EPSILON = 0.9, 0.999, 1e-8  # the defaults of Adam (Kingma and Ba, 2015)
# Heuristic: the weights after this share of the steps are averaged, which is steadier than the last step's.
AVERAGING_START = 0.7


def apply_layers(layers: Layers, x: Array) -> Array:
    """Apply `layers` with ReLU between them. Pass float64, so that a row's output does not depend on the other rows."""
    for weights, bias in layers[:-1]:
        x = np.maximum(x @ weights + bias, 0)
    return (x @ layers[-1][0] + layers[-1][1])[:, 0]


def train_layers(
    x: Array, y: Array, sizes: list[int], alpha: float, step_count: int, rng: np.random.Generator
) -> Layers:
    """Minimise a minibatch's sum of squared errors plus `alpha` times that of the weights, by Adam.

    Parameters:
        sizes: The width of the input and of each layer.
    """
    shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(sizes)]  # The last row is the bias.
    # Glorot's initialisation. In one flat array, a step of Adam is one call for all layers.
    limits = np.concatenate([np.full(rows * columns, np.sqrt(6 / (rows - 1 + columns))) for rows, columns in shapes])
    parameters = rng.uniform(-limits, limits).astype(x.dtype)
    gradient, mean, square, average = np.zeros((4, len(parameters)), x.dtype)
    layers, layer_gradients = _view_as_layers(parameters, shapes), _view_as_layers(gradient, shapes)
    batch_size, first_averaged = min(BATCH_SIZE, len(y)), int(AVERAGING_START * step_count)
    order = np.concatenate([rng.permutation(len(y)) for _ in range(1 + step_count * batch_size // len(y))])
    for step, rows in enumerate(order[: step_count * batch_size].reshape(step_count, -1), 1):
        _compute_gradients(layers, x[rows], y[rows], alpha, layer_gradients)
        mean += (1 - MEAN_DECAY) * (gradient - mean)
        square += (1 - SQUARE_DECAY) * (gradient * gradient - square)
        rate = LEARNING_RATE * (1 - SQUARE_DECAY**step) ** 0.5 / (1 - MEAN_DECAY**step)
        parameters -= rate * mean / (np.sqrt(square) + EPSILON * batch_size)
        parameters += EPSILON**2  # The weights of a dead unit would decay to subnormal numbers, which are slow.
        if step > first_averaged:
            average += (parameters - average) / (step - first_averaged)
    return _view_as_layers(average, shapes)


def _view_as_layers(flat: Array, shapes: list[tuple[int, int]]) -> Layers:
    parts = np.split(flat, np.cumsum([rows * columns for rows, columns in shapes[:-1]]))
    return [((matrix := part.reshape(shape))[:-1], matrix[-1]) for part, shape in zip(parts, shapes, strict=True)]


def _compute_gradients(layers: Layers, x: Array, y: Array, alpha: float, gradients: Layers) -> None:
    """Write the gradients of half the loss into `gradients`, by backpropagation."""
    inputs = [x]
    for weights, bias in layers[:-1]:
        inputs.append(np.maximum(inputs[-1] @ weights + bias, 0))
    error = (apply_layers(layers[-1:], inputs[-1]) - y)[:, None]
    for index in reversed(range(len(layers))):
        weights, (weight_gradient, bias_gradient) = layers[index][0], gradients[index]
        weight_gradient[:], bias_gradient[:] = inputs[index].T @ error + alpha * weights, error.sum(axis=0)
        if index:
            error = (error @ weights.T) * (inputs[index] > 0)
