"""How a live version has done on results that it was not trained on."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from pipeline.data.dataset import CONFIRMED, Dataset
from pipeline.ensemble.meta_learner import average_by_batch
from pipeline.ensemble.model import Model
from pipeline.inference.predictor import find_unseen_results
from pipeline.inference.status import assess_lab, describe_conditions
from pipeline.policy.drift_tests import detect_residual_change, find_dead_tags, find_drifted_tags

MAX_RECONSTRUCTION_RATIO = 4.0  # a heuristic: twice the root error that the encoder had on its held-out records
RECORD_COLUMNS = ["time", "batch", "lab", "accepted", "prediction", "without_feedback", "confirmed"]


@dataclass
class DriftReport:
    record: pd.DataFrame
    residual_change: str | None = None
    changed_at: float | None = None
    drifted_tags: list[str] = field(default_factory=list)
    dead_tags: list[str] = field(default_factory=list)
    reconstruction_ratio: float | None = None
    lab_status: dict[str, str] = field(default_factory=dict)  # the reason for a `disagrees` or `unchecked` at the end

    @property
    def has_encoder_drift(self) -> bool:
        return (self.reconstruction_ratio or 0) > MAX_RECONSTRUCTION_RATIO

    def list_findings(self) -> dict[str, str]:
        """A sentence for each condition. Several tags share one."""
        findings = {"residuals": self.residual_change} if self.residual_change else {}
        for fault, tags in (
            ("have left their usual range", self.drifted_tags),
            ("are empty or frozen", self.dead_tags),
        ):
            findings |= {f"{tag} {fault}": f"These tags {fault}: {', '.join(tags)}." for tag in tags}
        if self.has_encoder_drift:
            ratio = self.reconstruction_ratio
            findings["encoder"] = f"The encoder's reconstruction error is {ratio:.1f} times what it was."
        return findings


def build_track_record(model: Model, dataset: Dataset) -> pd.DataFrame:
    """A row for each result sampled since the training, with the prediction made then, with and without feedback."""
    return _follow_results(model, dataset)[0]


def _follow_results(model: Model, dataset: Dataset) -> tuple[pd.DataFrame, Model]:
    """Return the track record, and the model as those results have left it."""
    results = dataset.results.drop_superseded()
    if not _has_model_tags(model, dataset):
        return pd.DataFrame(columns=RECORD_COLUMNS, dtype=float), model
    samples = model.features.build_samples(dataset.rows, results[find_unseen_results(model, results)])
    updated, accepted = model.copy_with_feedback(samples)
    predictions = (each.predict(samples)[:, 0] for each in (updated, model))
    columns = samples.time, samples.batch, samples.value, accepted, *predictions, samples.flags & CONFIRMED > 0
    table = pd.DataFrame(dict(zip(RECORD_COLUMNS, columns, strict=True)))
    return table[table["time"] > model.trained_until].sort_values("time", ignore_index=True), updated


def detect_drift(
    model: Model,
    dataset: Dataset,
    reconstruction_ratio: float | None = None,
    tested_until: float = np.inf,
    window: float = 0,
) -> DriftReport:
    """Test the residuals and the tags. Results sampled after `tested_until` are new to the test.

    Parameters:
        window: `train.window` in seconds, which bounds the history that the tags are compared with.
    """
    record, updated = _follow_results(model, dataset)
    report = DriftReport(record, reconstruction_ratio=reconstruction_ratio)
    if not _has_model_tags(model, dataset):
        return report
    if (condition := assess_lab(updated, dataset.rows.time[-1:], np.zeros(1, bool))).any():
        columns = describe_conditions(model, condition, np.zeros(1, int))
        report.lab_status = {f"{columns['status'][0]}: lab": columns["reason"][0]}
    cleaner, transform = model.features.cleaner, model.target_transformer
    start = dataset.rows.slice_history(model.trained_until, window).time.min(initial=model.trained_until)
    rows = dataset.rows.slice_time(start, np.inf).select_tags(cleaner.tags_)
    report.dead_tags = find_dead_tags(cleaner, rows, model.trained_until)
    if report.record.empty:
        return report
    accepted = report.record[report.record["accepted"]]
    batch = accepted["batch"].to_numpy(str)
    residuals = transform(accepted["lab"].to_numpy()) - transform(accepted["without_feedback"].to_numpy())
    starts = np.asarray(accepted.groupby("batch", sort=False)["time"].min() if any(batch) else accepted["time"])
    hourly_count = round(len(starts) / max(np.ptp(starts) / 3600, 24)) if len(starts) else 1
    reference, untested_count = model.meta_learner.reference_residuals_, int(np.sum(starts > tested_until))
    if change := detect_residual_change(reference, average_by_batch(residuals, batch), hourly_count, untested_count):
        report.changed_at = float(starts[-change.result_count])
        size = f"by {change.size:+.1f} standard deviations" if change.kind == "shifted" else f"{change.size:.1f}-fold"
        unit = "batches" if batch[0] else "results"
        report.residual_change = f"The residuals have {change.kind} {size} over the last {change.result_count} {unit}."
    report.drifted_tags = find_drifted_tags(cleaner, rows, model.trained_until)
    return report


def _has_model_tags(model: Model, dataset: Dataset) -> bool:
    """The engineer may have dropped one, or the grade."""
    lacks_grade = dataset.rows.grade is None and bool(model.features.monitor and model.features.monitor.grades)
    return set(model.features.cleaner.tags_) <= set(dataset.rows.tags) and not lacks_grade
