"""What the `select` stage decides, and the `train` stage then fits."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from pipeline.arrays import Array
from pipeline.data.boxplot import interpolate_outliers
from pipeline.data.dataset import Dataset, ProcessRows
from pipeline.ensemble.member import Member
from pipeline.ensemble.meta_learner import MetaMethod
from pipeline.features.inputs import FeaturePipeline, Samples
from pipeline.features.target import TargetTransformer
from pipeline.online.ewma_fences import EwmaFences
from pipeline.online.lab_filter import LabOutlierFilter
from pipeline.runner import Runner
from pipeline.serialization import Serializable


@dataclass
class ModelSpec(Serializable):
    """The features, members and label screening that `fit_models` fits."""

    features: FeaturePipeline  # with a view called "tags", on which the PLS baseline is fitted
    target_transformer: TargetTransformer
    members: list[Member]
    meta_method: MetaMethod = "non-negative"
    fold_count: int = 4
    feedback: bool = False
    lab_filter: LabOutlierFilter | None = None
    fences: EwmaFences | None = None
    box_plot: bool = False  # whether box-plot outliers in the training rows are interpolated
    diagnostics: dict[str, Any] = field(default_factory=dict)  # for the report
    dead_times: dict[str, float] | None = None  # the stated ones, in seconds
    signs: dict[str, int] | None = None  # by tag, those by which all members are constrained

    def tune_members(self, samples: Samples, runner: Runner) -> ModelSpec:
        """Return a copy in which each member that is not tuned yet is tuned on `samples`."""
        training = self.prepare_labels(samples)
        jobs = {
            f"tune {member.name}": partial(member.tune_copy, training, self.features.views)
            for member in self.members
            if not member.is_tuned
        }
        tuned = runner.run_parallel(jobs)
        return replace(self, members=[tuned.get(f"tune {member.name}", member) for member in self.members])

    @property
    def has_adaptive_members(self) -> bool:
        """Whether lab feedback can change a member's predictions, which only forward folds can validate."""
        return self.feedback and any(
            not member.learner or member.kalman_config or member.lab_history for member in self.members
        )

    @property
    def tag_signs(self) -> Array:
        """1, -1 or 0 for each of the cleaner's `columns`."""
        return np.array([(self.signs or {}).get(tag, 0) for tag in self.features.cleaner.columns])

    def get_training_rows(self, dataset: Dataset, cutoff: float) -> ProcessRows:
        stop_tag = dataset.stop_rule.tag if dataset.stop_rule else None
        return interpolate_outliers(dataset.rows, cutoff, stop_tag) if self.box_plot else dataset.rows

    def prepare_labels(self, samples: Samples, lab_filter: LabOutlierFilter | None = None) -> Samples:
        """As `screen_labels`, on the transformed scale."""
        samples = self.screen_labels(samples, lab_filter)
        return replace(samples, value=self.target_transformer(samples.value))

    def screen_labels(self, samples: Samples, lab_filter: LabOutlierFilter | None = None) -> Samples:
        """Return the accepted results. A given `lab_filter` is updated with them."""
        if self.fences:
            samples = samples[self.fences.find_inliers(samples)]
        if lab_filter := lab_filter or (self.lab_filter and self.lab_filter.copy()):
            samples = samples[lab_filter.screen_results(samples)]
        return samples
