"""The retraining policy: a pure function from the evidence and a sensor's state to a decision and the next state."""

from dataclasses import asdict, dataclass
from typing import Any

from pipeline.data.clock import format_timestamp
from pipeline.data.conditions import Condition
from pipeline.data.dataset import Dataset
from pipeline.evaluation.explanations import describe_broken_signs
from pipeline.inference.bundle import Bundle, hash_known_results
from pipeline.inference.manifest import Manifest
from pipeline.inference.status import DESCRIPTIONS
from pipeline.policy.comparison import Comparison, has_unit_jump
from pipeline.policy.drift import DriftReport, build_track_record
from pipeline.policy.gate import GateDecision, GateInput, decide_promotion, find_shadow_win
from pipeline.policy.state import Decision, Evidence, Outcome, PolicyState
from pipeline.settings import GateSettings
from pipeline.settings.differences import iterate_differences

DEFINING_SETTINGS = ("target", "tags", "ahead", "batch", "repeats", "grade")
# They change no model, except through `_get_provenance`'s signs. `units` is only a label.
OPERATING_SETTINGS: dict[str, Any] = dict.fromkeys(
    ("data", "gate", "limits", "sql", "stopped_after", "control", "opcua"), True
)
OPERATING_SETTINGS["prepare"] = {"units"}


@dataclass(frozen=True)
class PolicyInput:
    settings: GateSettings
    dataset: Dataset
    champion: Bundle | None  # None also if the live version cannot be loaded
    drift: DriftReport | None  # the champion's
    previous: Bundle | None = None
    challenger: Bundle | None = None
    challenger_name: str = ""  # the version that it becomes if it is saved


@dataclass(frozen=True)
class Transition:
    state: PolicyState
    decision: Decision | None = None
    new_version: str | None = None  # the name under which to save the challenger


def decide_transition(given: PolicyInput, state: PolicyState) -> Transition:
    """Judge the challenger or, without one, the live version against the previous one in its shadow.

    It reads no file and changes no argument. `train`, `nightly` and `replay` all call it, through `RetrainingCycle`.
    """
    if not given.challenger:
        return _review_shadow(given, state)
    changes = _list_challenger_changes(given, given.challenger)
    transition = _review_challenger(given, given.challenger, state, bool(changes))
    if transition.decision:
        transition.decision.add_changes(changes)
    return transition


def list_changes(old: Manifest, new: Manifest) -> list[str]:
    """Each setting, library and imposed sign in which two versions differ, with both values."""
    return list(map(str, iterate_differences(_get_provenance(old), _get_provenance(new))))


def compute_fingerprint(challenger: Bundle, settings: GateSettings, is_live_unusable: bool) -> list[Any]:
    """What must change for a challenger to be judged again."""
    checksum = challenger.manifest.checksums["model.npz"]
    optional = [*["live version unusable"] * is_live_unusable, *([settings.max_rmse] if settings.max_rmse else [])]
    return [checksum, *_get_definition(challenger), settings.signs, *optional]


def describe_excess_error(version: Bundle, settings: GateSettings) -> str:
    """Return how the version's test error breaks `max_rmse`, or an empty string."""
    if not (metrics := version.manifest.metrics).exceeds_rmse(settings.max_rmse):
        return ""
    return f"its test RMSE of {metrics.rmse:.4g} is above `max_rmse`, {settings.max_rmse:g}"


def _review_shadow(given: PolicyInput, state: PolicyState) -> Transition:
    champion, previous = given.champion, given.previous
    if not (champion and previous and given.drift and len(given.drift.record)):
        return Transition(state)
    if _find_broken_signs(previous, given) or _get_definition(previous) != _get_definition(champion):
        return Transition(state)
    if describe_excess_error(previous, given.settings):
        return Transition(state)
    if not (comparison := find_shadow_win(given.drift.record, build_track_record(previous.model, given.dataset))):
        return Transition(state)
    reason = f"{state.live} has been clearly worse than {state.previous} in its shadow: {comparison}."
    if given.settings.approval == "manual":
        reason += " To go back: `labnow rollback`."
        return _conclude(state, Outcome.KEPT, reason, comparison, proposed=state.previous)
    state = state.model_copy(update={"live": state.previous, "previous": None})
    return _conclude(state, Outcome.ROLLED_BACK, reason, comparison)


def _list_challenger_changes(given: PolicyInput, challenger: Bundle) -> list[str]:
    """Corrected or back-filled history is a change too, but a file that has only grown is not."""
    if not (champion := given.champion):
        return []
    changes, until = list_changes(champion.manifest, challenger.manifest), champion.model.trained_until
    if hash_known_results(given.dataset, until) != champion.manifest.history:
        changes.append(f"lab results up to {format_timestamp(until, champion.manifest.settings.prepare.timezone)}")
    return changes


def _review_challenger(given: PolicyInput, challenger: Bundle, state: PolicyState, has_changes: bool) -> Transition:
    name, is_live_unusable = given.challenger_name, bool(state.live and not given.champion)
    fingerprint = compute_fingerprint(challenger, given.settings, is_live_unusable)
    state = state.model_copy(
        update={"judged_fingerprint": fingerprint, "cooldown_count": max(state.cooldown_count - 1, 0)}
    )
    if broken := _find_broken_signs(challenger, given):
        return _conclude(state, Outcome.KEPT, f"The new model breaks a stated sign: {broken}.")
    if excess := describe_excess_error(challenger, given.settings):
        return _conclude(state, Outcome.KEPT, f"The new model is not accurate enough: {excess}.")
    gate = _compare_with_champion(given, challenger, state.live, has_changes)
    if not gate.promote:
        return _conclude(state, Outcome.KEPT, gate.reason, gate.comparison)
    if given.settings.approval == "manual" or is_live_unusable:
        obstacle = "awaits approval"
    elif state.cooldown_count and given.champion and not _find_broken_signs(given.champion, given):
        obstacle = "held back by the recent rollback"
    else:
        state = state.model_copy(update={"live": name, "previous": state.live})
        return _conclude(state, Outcome.PROMOTED, gate.reason, gate.comparison, new_version=name)
    reason = f"{gate.reason} Saved as {name}, {obstacle}: `labnow promote {name}`."
    return _conclude(state, Outcome.KEPT, reason, gate.comparison, new_version=name, proposed=name)


def _compare_with_champion(given: PolicyInput, challenger: Bundle, live: str | None, has_changes: bool) -> GateDecision:
    champion, dataset = given.champion, given.dataset
    if live is None:
        return GateDecision(True, "It is the first version.")
    if champion is None or given.drift is None:
        return GateDecision(True, f"{live} cannot be loaded, so the new model was not compared with it.")
    if _get_definition(champion) != _get_definition(challenger):
        return GateDecision(True, f"The tags, the target or its bounds have changed, which retires {live}.")
    if broken := _find_broken_signs(champion, given):
        return GateDecision(True, f"{live} breaks a stated sign: {broken}.")
    if has_unit_jump(given.drift.record, champion.holdout):
        return GateDecision(False, f"No model is promoted on these results. {DESCRIPTIONS[Condition.LAB_JUMP][1]}")
    tables = given.drift.record, champion.holdout, challenger.recent, challenger.holdout
    result_count = len(dataset.results.drop_superseded())
    return decide_promotion(GateInput(live, *tables, result_count, has_changes, bool(given.drift.residual_change)))


def _conclude(
    state: PolicyState,
    outcome: Outcome,
    reason: str,
    comparison: Comparison | None = None,
    new_version: str | None = None,
    proposed: str | None = None,
) -> Transition:
    evidence = Evidence(**asdict(comparison) if comparison else {})
    decision = Decision(outcome=outcome, reason=reason, version=state.live, evidence=evidence, proposed=proposed)
    return Transition(state, decision, new_version)


def _find_broken_signs(version: Bundle, given: PolicyInput) -> str:
    return describe_broken_signs(version.manifest.details.tags, given.settings.signs)


def _get_definition(version: Bundle) -> list[Any]:
    """The settings that say what is predicted, and from what. Versions that differ in them cannot be compared."""
    settings = version.manifest.settings
    values = [getattr(settings.prepare, key) for key in DEFINING_SETTINGS]
    return [*values, version.model.feedback, list(settings.train.bounds)]


def _get_provenance(manifest: Manifest) -> dict[str, Any]:
    """Of the `gate` block, only the signs that constrained the learners have changed the model."""
    settings = manifest.settings.model_dump(mode="json", exclude=OPERATING_SETTINGS)
    return settings | {"libraries": manifest.libraries, "imposed signs": manifest.details.constrained_signs}
