"""False alarms, and the delays to detect and to recover from drift, on the simulated mixer: python benchmarks/drift.py

Each night adds 24 lab results, and delays are counted in lab results. The seeds were not used in development.
"""

from typing import Any

import numpy as np

from pipeline.data.dataset import Dataset
from pipeline.evaluation.scores import compute_rmse
from pipeline.inference.bundle import Candidate
from pipeline.policy.cutoffs import find_selection_cutoff, update_cutoffs
from pipeline.policy.drift import detect_drift
from pipeline.policy.gate import GateInput, decide_promotion
from pipeline.recipes import create_trainer
from pipeline.recipes.in_memory import CachedStages, read_dataset, train_in_memory
from pipeline.settings import Cutoffs, SensorSettings
from pipeline.simulate import mixer

TRAINING_RESULTS, RESULTS_PER_NIGHT, NIGHT_COUNT, CHANGE_INDEX = 400, 24, 40, 500
SEEDS = range(5001, 5031)
SETTINGS = SensorSettings.with_defaults(
    {"prepare": {"target": "quality", "tags": [*mixer.GAINS, "other 1", "other 2"], "reported": "reported"}}
)


def simulate_dataset(seed: int, **change: Any) -> Dataset:
    result_count = TRAINING_RESULTS + RESULTS_PER_NIGHT * NIGHT_COUNT + 1
    simulation = mixer.simulate_mixer(result_count, seed, change_at=CHANGE_INDEX, **change)
    return read_dataset(simulation.process, simulation.lab, SETTINGS.prepare)


def truncate_dataset(dataset: Dataset, result_count: int) -> Dataset:
    return dataset.truncate_at(dataset.results.reported[result_count - 1])


def measure_detection_delay(champion: Candidate, dataset: Dataset) -> float:
    """Count the results from the change to the first residual alarm; infinite if there is none within 29."""
    for delay in range(1, 30):
        if detect_drift(champion.model, truncate_dataset(dataset, CHANGE_INDEX + delay)).residual_change:
            return delay
    return np.inf


def measure_recovery_delay(champion: Candidate, dataset: Dataset, cutoffs: Cutoffs) -> float:
    """Count the results from the change until the gate promotes a better version; infinite if not within 42."""
    stages = CachedStages(create_trainer(SETTINGS))
    for delay in (18, 24, 30, 42):
        available = truncate_dataset(dataset, CHANGE_INDEX + delay)
        drift = detect_drift(champion.model, available)
        cutoffs = update_cutoffs(cutoffs, available, champion.model, drift)
        challenger = stages.train_bundle(available, cutoffs)
        tables = drift.record, champion.holdout, challenger.recent, challenger.holdout
        decision = decide_promotion(GateInput("", *tables, CHANGE_INDEX, drifted=bool(drift.residual_change)))
        if decision.promote and decision.comparison and decision.comparison.better:
            return delay
    return np.inf


def measure_seed(seed: int) -> tuple[int, int, float, float]:
    """Return the counts of false residual alarms and tag warnings, the detection delay and the recovery delay."""
    stationary = simulate_dataset(seed)
    training_set = truncate_dataset(stationary, TRAINING_RESULTS)
    champion = train_in_memory(create_trainer(SETTINGS), training_set)
    reports = [
        detect_drift(champion.model, truncate_dataset(stationary, TRAINING_RESULTS + RESULTS_PER_NIGHT * night))
        for night in range(1, NIGHT_COUNT + 1)
    ]
    record = reports[-1].record
    shift = 2 * compute_rmse(record["lab"] - record["without_feedback"])
    cutoffs = Cutoffs.create_uniform(find_selection_cutoff(training_set.results))
    return (
        sum(bool(report.residual_change) for report in reports),
        sum(bool(report.drifted_tags or report.dead_tags) for report in reports),
        measure_detection_delay(champion, simulate_dataset(seed, shift=shift)),
        measure_recovery_delay(champion, simulate_dataset(seed, flow_gain=0.0), cutoffs),
    )


def main() -> None:
    alarm_counts, warning_counts, detection_delays, recovery_delays = np.array([measure_seed(seed) for seed in SEEDS]).T
    print(
        f"nights without a change: {NIGHT_COUNT * len(SEEDS)}; "
        f"residual alarms {alarm_counts.sum():.0f}, tag warnings {warning_counts.sum():.0f}"
    )
    for event, delays in (
        ("a shift of two standard deviations is detected", detection_delays),
        ("a better version goes live after a change of gain", recovery_delays),
    ):
        print(f"results until {event}: median {np.median(delays)}, {delays}")


if __name__ == "__main__":
    main()
