"""The columns of a prediction, as every interface gives them."""

from pipeline.arrays import Array
from pipeline.ensemble.model import Model
from pipeline.inference.predictor import Predictions
from pipeline.inference.probabilities import compute_exceedance_probabilities
from pipeline.inference.status import describe_conditions
from pipeline.settings import Limits

VALUE_COLUMNS = ("prediction", "lower", "upper")


def build_columns(model: Model, predictions: Predictions, limits: Limits) -> dict[str, Array]:
    """`in_training` marks rows that the model was fitted on, whose error says nothing about its accuracy."""
    return {
        **dict(zip(VALUE_COLUMNS, predictions.values.T, strict=True)),
        **describe_conditions(model, predictions.condition, predictions.tag_index),
        **compute_exceedance_probabilities(model, predictions.values, limits),
        "in_training": predictions.time <= model.last_sampled,
    }
