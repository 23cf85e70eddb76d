"""Stacks on any given split of the samples, without lab feedback, for comparing methods."""

from dataclasses import dataclass, replace

import numpy as np

from pipeline.arrays import Array
from pipeline.ensemble.fold_fitting import Fold, fit_folds
from pipeline.ensemble.folds import to_splits
from pipeline.ensemble.meta_learner import MetaMethod, fit_meta_weights
from pipeline.ensemble.spec import ModelSpec
from pipeline.features.inputs import Samples
from pipeline.runner import Runner


@dataclass
class MemberPredictions:
    """Predictions by member name, on the transformed scale."""

    inner: dict[str, Array]  # of the training samples, out of fold
    training_target: Array
    test: dict[str, Array]  # of the test samples, as the mean of the fold models

    def get_matrices(self, names: list[str]) -> tuple[Array, Array]:
        inner, test = (np.column_stack([columns[name] for name in names]) for columns in (self.inner, self.test))
        return inner, test

    def predict_stack(self, names: list[str], method: MetaMethod) -> Array:
        inner, test = self.get_matrices(names)
        weights, intercept = fit_meta_weights(method, inner, self.training_target)
        return test @ weights + intercept


def cross_predict_members(
    name: str, spec: ModelSpec, training: Samples, fold_indices: Array, test: Samples, seed: int, runner: Runner
) -> MemberPredictions:
    """Cross-validate each member on `training`, and predict `test` with its fold models.

    Parameters:
        name: The prefix of the folds' names in job names.
        fold_indices: The fold of each training sample.
    """
    splits, folds = to_splits(fold_indices), []
    for number, (train, held_out) in enumerate(splits, 1):
        validation = Samples.concatenate([training[held_out], test])
        folds.append(Fold(f"{name} fold {number}", training[train], validation, np.ones(len(validation), bool), False))
    results = fit_folds(replace(spec, feedback=False), folds, seed, 1, runner)
    predictions = MemberPredictions({}, training.value, {})
    order = np.argsort(np.concatenate([held_out for _, held_out in splits]))
    for index, member in enumerate(spec.members):
        pairs = [np.split(results[fold.name][index].predictions[0], [len(fold.scored) - len(test)]) for fold in folds]
        predictions.inner[member.name] = np.concatenate([inner for inner, _ in pairs])[order]
        predictions.test[member.name] = np.mean([outer for _, outer in pairs], axis=0)
    return predictions
