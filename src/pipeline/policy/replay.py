"""Walk a sensor's history night by night, with the nights' own cycle, and score three retraining policies."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pandas as pd

from pipeline.data.dataset import Dataset
from pipeline.durations import format_duration
from pipeline.ensemble.folds import find_cutoff
from pipeline.errors import InputError
from pipeline.inference.bundle import Bundle
from pipeline.policy.cutoffs import find_selection_cutoff
from pipeline.policy.cycle import ReconstructionRatio, RetrainingCycle
from pipeline.policy.decisions import Transition
from pipeline.policy.drift import build_track_record
from pipeline.policy.state import Decision, Outcome, PolicyState
from pipeline.settings import Cutoffs, GateSettings

START_SHARE = 0.5  # of the results, on which the first version is trained
MIN_RESULTS = 80  # so that the first half is enough for a training
MAX_NIGHTS = 400  # each costs one training


@dataclass
class MemoryStore:
    """A `SensorStore` that keeps its versions in memory, and starts with `candidate` live as v1."""

    train: Callable[[Dataset, Cutoffs], Bundle]
    cutoffs: Cutoffs
    candidate: Bundle
    state: PolicyState = field(default_factory=lambda: PolicyState(live="v1"))
    version_count: int = 1

    def __post_init__(self) -> None:
        self.versions = {"v1": self.candidate}

    def get_state(self) -> PolicyState:
        return self.state

    def get_cutoffs(self) -> Cutoffs:
        return self.cutoffs

    def get_next_version(self) -> str:
        return f"v{self.version_count + 1}"

    def load_version(self, version: str) -> Bundle:
        return self.versions[version]

    def load_candidate(self) -> Bundle:
        return self.candidate

    def retrain_candidate(self, dataset: Dataset, cutoffs: Cutoffs) -> None:
        self.cutoffs, self.candidate = cutoffs, self.train(dataset, cutoffs)

    def apply_transition(self, transition: Transition, candidate: Bundle | None) -> None:
        self.state = state = transition.state
        if transition.new_version and candidate:
            self.versions[transition.new_version] = candidate
            self.version_count += 1
        self.versions = {name: each for name, each in self.versions.items() if name in (state.live, state.previous)}


@dataclass
class ReplayResult:
    records: dict[str, pd.DataFrame]  # by policy, the predictions of the version that it had live
    decisions: dict[float, Decision]  # labnow's, by the time of the night

    def find_nights(self, outcome: Outcome) -> list[float]:
        return [night for night, decision in self.decisions.items() if decision.outcome == outcome]


def replay_nights(
    dataset: Dataset,
    interval: float,
    settings: GateSettings,
    train: Callable[[Dataset, Cutoffs], Bundle],
    compute_reconstruction_ratio: ReconstructionRatio,
    log_progress: Callable[[str], None],
    window: float = 0,
) -> ReplayResult:
    """Score never retraining, promoting every candidate, and labnow's policy, every `interval` seconds."""
    results = dataset.results.drop_superseded()
    if len(results) < MIN_RESULTS:
        raise InputError(f"A replay needs at least {MIN_RESULTS} lab results, and there are {len(results)}.")
    start = find_cutoff(results.time, results.batch, START_SHARE)
    span = results.time.max() - start
    if (count := int(np.ceil(span / interval))) < 2:
        raise InputError(
            f"No night fits: --every is {format_duration(interval)}, and the second half of the lab results, which is "
            f"replayed, spans {format_duration(span)}. Give a shorter --every."
        )
    if count > MAX_NIGHTS:
        raise InputError(f"That would be {count:,} nights, and the limit is {MAX_NIGHTS}. Give a longer --every.")
    known = dataset.truncate_at(start)
    cutoffs = Cutoffs.create_uniform(find_selection_cutoff(known.results))
    store = MemoryStore(train, cutoffs, first := train(known, cutoffs))
    records: dict[str, list[pd.DataFrame]] = {"never": [], "always": [], "labnow": []}
    decisions = {}
    for number, (night, next_night) in enumerate(pairwise(start + interval * np.arange(count + 1))):
        earlier_count, known = len(known.results), dataset.truncate_at(night)
        cycle = RetrainingCycle(store, settings, known, str(night), compute_reconstruction_ratio, window=window)
        if len(known.results) > earlier_count and (decision := cycle.run_steps()):
            decisions[night] = decision
            log_progress(
                " ".join([f"night {number} of {count - 1}:", decision.reason, *(decision.evidence.warnings or [])])
            )
        for policy, version in zip(
            records, (first, store.candidate, store.versions[str(store.state.live)]), strict=True
        ):
            record = build_track_record(version.model, dataset)
            records[policy].append(record[(record["time"] > night) & (record["time"] <= next_night)])
    if not decisions:
        raise InputError("No night had a new lab result to train on, so all policies are equal. Give another --every.")
    return ReplayResult({policy: pd.concat(parts, ignore_index=True) for policy, parts in records.items()}, decisions)
