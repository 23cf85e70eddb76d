"""One retraining cycle: test for drift, compare with the shadow, move the cut-offs, retrain, and pass the gate."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import pandas as pd

from pipeline.data.dataset import Dataset
from pipeline.ensemble.model import Model
from pipeline.errors import UnusableVersionError
from pipeline.evaluation.scores import compute_rmse
from pipeline.inference.bundle import Bundle
from pipeline.policy.cutoffs import update_cutoffs
from pipeline.policy.decisions import PolicyInput, Transition, compute_fingerprint, decide_transition
from pipeline.policy.drift import DriftReport, detect_drift
from pipeline.policy.state import Decision, Evidence, PolicyState
from pipeline.runner import Runner
from pipeline.settings import Cutoffs, GateSettings

ReconstructionRatio = Callable[[Model, Dataset], float | None]


class SensorStore(Protocol):
    """A sensor's versions and state: in a workspace, or in memory for a replay."""

    def get_state(self) -> PolicyState: ...
    def get_cutoffs(self) -> Cutoffs: ...
    def get_next_version(self) -> str: ...
    def load_version(self, version: str) -> Bundle: ...
    def load_candidate(self) -> Bundle: ...
    def retrain_candidate(self, dataset: Dataset, cutoffs: Cutoffs) -> None: ...
    def apply_transition(self, transition: Transition, candidate: Bundle | None) -> None: ...


@dataclass
class RetrainingCycle:
    """Gathers the evidence for `decide_transition`, and applies its transitions to `store`.

    Parameters:
        data_digest: Identifies the data. Unless it is new to the store or `is_stale` is set, nothing is retrained.
        is_night: A night tests for drift even without new data, and marks the results as tested.
        warnings: By "event: condition". The drift warnings are added, and all enter the evidence.
        window: `train.window` in seconds, or zero.
    """

    store: SensorStore
    settings: GateSettings
    dataset: Dataset
    data_digest: str
    compute_reconstruction_ratio: ReconstructionRatio
    is_stale: bool = False
    is_night: bool = True
    runner: Runner = field(default_factory=Runner)
    warnings: dict[str, str] = field(default_factory=dict)
    window: float = 0
    rollback: Decision | None = None  # It stands even if the training after it fails.
    challenger: Bundle | None = None  # once it has been retrained and judged

    def run_steps(self) -> Decision | None:
        """The decision, or None if the candidate has been judged before."""
        store, dataset, champion = self.store, self.dataset, self.champion
        is_live_unusable = bool(store.get_state().live and not champion)
        has_changed = self.is_stale or store.get_state().reviewed_data != self.data_digest
        drift = self.drift if has_changed or self.is_night else None
        if has_changed:
            self.rollback = self.runner.run_step("compare with the shadow", self._review_shadow)
            # After a rollback too, since the stages' outputs must match the data that is committed.
            model = champion.model if champion else None
            cutoffs = update_cutoffs(store.get_cutoffs(), dataset, model, None if self.rollback else drift, self.window)
            store.retrain_candidate(dataset, cutoffs)
        candidate = store.load_candidate()
        fingerprint = compute_fingerprint(candidate, self.settings, is_live_unusable)
        progress: dict[str, object] = {"reviewed_data": self.data_digest, "judged_fingerprint": fingerprint}
        if self.is_night and drift and len(drift.record):
            progress["drift_tested_until"] = float(drift.record["time"].max())
        state = store.get_state().model_copy(update=progress)
        if self.rollback or store.get_state().judged_fingerprint == fingerprint:  # Nothing new follows a rollback.
            return self._apply_transition(Transition(state)) or self.rollback
        self.challenger = candidate
        given = replace(self._build_input(), challenger=candidate, challenger_name=store.get_next_version())
        return self.runner.run_step("gate", lambda: self._apply_transition(decide_transition(given, state), candidate))

    @cached_property
    def champion(self) -> Bundle | None:
        return self._load_if_usable(self.store.get_state().live)

    @cached_property
    def drift(self) -> DriftReport | None:
        if not self.champion:
            return None
        model, tested_until = self.champion.model, self.store.get_state().drift_tested_until or -float("inf")

        def build_report() -> DriftReport:
            ratio = self.compute_reconstruction_ratio(model, self.dataset)
            return detect_drift(model, self.dataset, ratio, tested_until, self.window)

        report = self.runner.run_step("score the live version and test for drift", build_report)
        self.warnings |= {f"drift: {key}": f"Drift: {text}" for key, text in report.list_findings().items()}
        self.warnings |= report.lab_status
        return report

    def add_monitoring_figures(self, evidence: Evidence) -> Evidence:
        record = self.drift.record if self.drift else None
        evidence = evidence.model_copy(update={"warnings": list(dict.fromkeys(self.warnings.values()))})
        if record is not None and len(record):
            evidence.live_rmse, evidence.live_results = compute_rmse(record["prediction"] - record["lab"]), len(record)
        return evidence

    def list_track_records(self) -> dict[str, pd.DataFrame]:
        """The non-empty tables of predictions that the decision rests on, by their label in a plot."""
        drift = vars(self).get("drift")  # only if the cycle got that far
        records = {"live version": drift.record} if drift else {}
        records |= {"challenger": self.challenger.recent} if self.challenger else {}
        return {label: record for label, record in records.items() if len(record)}

    def _build_input(self) -> PolicyInput:
        return PolicyInput(self.settings, self.dataset, self.champion, self.drift)

    def _review_shadow(self) -> Decision | None:
        state = self.store.get_state()
        given = replace(self._build_input(), previous=self._load_if_usable(state.previous))
        return self._apply_transition(decide_transition(given, state))

    def _apply_transition(self, transition: Transition, candidate: Bundle | None = None) -> Decision | None:
        if decision := transition.decision:
            decision.evidence = self.add_monitoring_figures(decision.evidence)
        self.store.apply_transition(transition, candidate)
        return decision

    def _load_if_usable(self, version: str | None) -> Bundle | None:
        try:
            return self.store.load_version(version) if version else None
        except UnusableVersionError as error:
            self.warnings[f"failed: {version}"] = str(error)
            return None
