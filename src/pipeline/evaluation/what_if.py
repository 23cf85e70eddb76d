"""The prediction after lasting changes of some tags, and the reasons to doubt it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pipeline.errors import InputError
from pipeline.evaluation.perturbation import PredictionContext
from pipeline.inference.manifest import TagExplanation
from pipeline.settings import Limits


@dataclass
class WhatIfAnswer:
    now: float
    prediction: float
    outside: list[str]  # the tags that would lie beyond their range in training
    uncertain: list[str]  # the changed tags whose gain cannot be told from zero
    caveats: list[str]


def evaluate_what_if(
    context: PredictionContext, explanations: Mapping[str, TagExplanation], changes: Mapping[str, float]
) -> WhatIfAnswer:
    """`changes` are in each tag's own units. Computed tags follow their operands."""
    cleaner = context.model.features.cleaner
    tags, count, (low, _, high) = np.array(cleaner.columns), len(cleaner.tags_), cleaner.column_limits
    if unknown := [tag for tag in changes if tag not in cleaner.columns]:
        raise InputError(f"This version does not use the tag {unknown[0]!r}.")
    offset = np.array([[changes.get(tag, 0.0) for tag in cleaner.columns]])
    moved, is_undefined = cleaner.compute_columns(context.values[-1:, :count] + offset[:, :count], offset[:, count:])
    if is_undefined.any():
        raise InputError(f"The computed tag '{tags[is_undefined[0]][0]}' would be undefined, as in a division by zero.")
    now, prediction = context.predict_change(offset[0])
    outside = tags[(moved[0] < low) | (moved[0] > high)].tolist()
    changed = [tag for tag, change in changes.items() if change]
    uncertain = [tag for tag in changed if tag in explanations and explanations[tag].is_gain_uncertain]
    caveats = [
        f"The gain of {tag} cannot be told from zero (90% interval: {explanations[tag].format_gain_interval()}), "
        "so do not act on this."
        for tag in uncertain
    ]
    if outside:
        caveats.append(f"This leaves the training data for {', '.join(outside)}, so it is a guess.")
    if computed := [tag for tag in changed if tag in cleaner.computed_tags]:
        caveats.append(f"The operands of {', '.join(computed)} are held; change one of them to see the whole effect.")
    if context.model.weak:
        caveats.append("In this version's test, the tags added little or nothing.")
    return WhatIfAnswer(now, prediction, outside, uncertain, caveats)


def describe_limit_crossing(before: float, after: float, limits: Limits) -> str:
    """Say how a change of the prediction stands to `limits`. The text is empty if both values are within them.

    Example:
        >>> describe_limit_crossing(20.0, 22.0, Limits(high=21.5))
        'That crosses the upper limit of 21.5.'
    """

    def find_exceeded_limit(value: float) -> str:
        if limits.high is not None and value > limits.high:
            return f"the upper limit of {limits.high:g}"
        return f"the lower limit of {limits.low:g}" if limits.low is not None and value < limits.low else ""

    limit_before, limit_after = find_exceeded_limit(before), find_exceeded_limit(after)
    if limit_after:
        return f"That is still beyond {limit_after}." if limit_after == limit_before else f"That crosses {limit_after}."
    return f"That crosses {limit_before}, back into the specification." if limit_before else ""
