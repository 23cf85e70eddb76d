"""The promotion rule: a paired comparison on lab results that neither version was fitted on."""

from dataclasses import dataclass

import pandas as pd

from pipeline.policy.comparison import (
    MIN_PAIRS,
    Comparison,
    compare_predictions,
    correlates_with_lab,
    has_lost_track,
    is_as_accurate,
)

STALE_SHARE = 0.2  # a heuristic: a champion that has not seen this share of the results yields to an equal challenger
# Up to which two RMSEs count as equal. With feedback, both models learn from the same results and often tie.
EQUAL_RATIO = 1.005


@dataclass(frozen=True)
class GateInput:
    """Each table holds predictions of results that its model was not fitted on."""

    champion: str
    record: pd.DataFrame  # the champion's, since its training
    champion_holdout: pd.DataFrame
    recent: pd.DataFrame  # the challenger's, on the latest results
    holdout: pd.DataFrame
    result_count: int
    changed: bool = False  # the settings, the libraries or the old data
    drifted: bool = False


@dataclass(frozen=True)
class GateDecision:
    promote: bool
    reason: str
    comparison: Comparison | None = None


def decide_promotion(given: GateInput) -> GateDecision:
    """Decide whether a challenger is to replace a champion of the same target and tags."""
    name, scored, reference = given.champion, given.recent, given.champion_holdout
    comparison = compare_predictions(scored, given.record)

    def conclude_with(promote: bool, reason: str, advice: str = "") -> GateDecision:
        return GateDecision(promote, f"{reason}: {comparison}.{advice}", comparison)

    if comparison is None and not given.changed:
        reason = f"Only {len(given.record)} lab results are new to {name}"
        if len(given.record) >= MIN_PAIRS:
            reason = f"Fewer than {MIN_PAIRS} believed lab results are new to both models"
        return GateDecision(False, f"{reason}, too few to compare on.")
    if comparison is None:  # With no results that are new to both, their holdout models are compared.
        scored = given.holdout
        comparison = compare_predictions(scored, reference)
    # On meaningless results, a constant model beats one that still follows the plant.
    if correlates_with_lab(reference) and not (correlates_with_lab(scored) or is_as_accurate(scored, reference)):
        reason = f"The new model does not demonstrably follow the latest {len(scored)} results."
        return GateDecision(False, reason, comparison)
    if comparison is None:
        return GateDecision(True, f"The settings or the data have changed, and {name} cannot be compared.")
    # Mixed-up results stay in the challenger's training, and spoil the champion's feedback long after they have ended.
    if len(given.record) and has_lost_track(given.record, "without_feedback", reference):
        uncorrected = compare_predictions(scored, given.record.assign(prediction=given.record["without_feedback"]))
        proven = given.changed or (comparison.better and uncorrected and uncorrected.better)
        if not proven or has_lost_track(scored, "prediction", reference):
            reason = (
                f"{name} did not follow a stretch of lab results, and the new model has not shown that they are real"
            )
            return conclude_with(False, reason, " If they are wrong, mend or exclude them.")
    if comparison.better:
        return conclude_with(True, f"It is better than {name}")
    if given.changed and not comparison.clearly_worse:
        return conclude_with(True, "The settings or the data have changed, and it is not clearly worse")
    is_stale = len(given.record) >= STALE_SHARE * given.result_count
    if comparison.challenger <= EQUAL_RATIO * comparison.champion and (given.drifted or is_stale):
        cause = "the plant has drifted" if given.drifted else f"{name} lacks {len(given.record)} results"
        return conclude_with(True, f"It is at least as good, and {cause}")
    return conclude_with(False, f"The new model is not clearly better than {name}")


def find_shadow_win(live: pd.DataFrame, previous: pd.DataFrame) -> Comparison | None:
    """The comparison, if the track records since a promotion show that it was a mistake."""
    comparison = compare_predictions(live, previous)
    if comparison and comparison.clearly_worse and correlates_with_lab(previous[previous["time"].isin(live["time"])]):
        return comparison
    return None
