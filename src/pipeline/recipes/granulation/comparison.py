"""The granulation paper's Figures 5 and 6 and Tables 4 and 5, on its random split and on whole batches left out.

Modules that load matplotlib, scikit-learn or XGBoost are imported on use.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pipeline.arrays import Array
from pipeline.data.dataset import Dataset, LabResults
from pipeline.ensemble.folds import MIN_BATCHES, assign_batch_folds, assign_random_folds, build_search_splits, to_splits
from pipeline.ensemble.member import Member
from pipeline.ensemble.offline import MemberPredictions, cross_predict_members
from pipeline.ensemble.search import predict_folds
from pipeline.ensemble.spec import ModelSpec
from pipeline.errors import InputError
from pipeline.features.inputs import Samples
from pipeline.online.ewma_fences import EwmaFences
from pipeline.recipes.base import build_features, fit_cleaner
from pipeline.recipes.granulation.trainer import GranulationTrainer
from pipeline.runner import Runner
from pipeline.serialization import Serializable

if TYPE_CHECKING:
    from pipeline.report.tables import Tables

CROSSED_MEMBERS = ["knn", "forest", "lightgbm"]
NETWORK_MEMBERS = ["dnn4", "dnn5", "dnn6"]
PAPER_MEMBERS = CROSSED_MEMBERS + NETWORK_MEMBERS
UNCROSSED_SUFFIX = " without crosses"
NOTES = [
    "Labels beyond the EWMA fences are dropped first, as in the paper, and no moisture reading corrects a prediction.",
    "Honest split: each batch is left out once. The models and fusion tables repeat all selection without it; "
    "the features table shares one selection between its folds.",
    "Paper's split: the figures are cross-validated on a random 80% of the rows, and share one selection between the "
    "folds. Those named test are from the other 20%.",
    "`train.without` leaves learners out of the stack.",
]
TERMS = {
    "stack": "The paper's method: a ridge regression on knn, forest, lightgbm and the dense networks dnn4 to dnn6.",
    "labnow": "This recipe's default: the stack's learners, and linear models of the batch's history.",
    "roles": "The tags in `select.roles`, which add the water and heat balance to those linear models.",
    "models": "The table of single learners and stacks.",
    "fusion": "The table of ways to combine the paper's six learners.",
    "features": "The table of each learner's inputs.",
    "cross": "An input that is computed from two tags, such as their product.",
}

type TablePredictions = dict[tuple[str, str], Array]  # by table and model name, in the target's units


@dataclass
class Trial:
    """One split into training and test samples, with the spec selected on the former and its members' predictions."""

    spec: ModelSpec
    training: Samples
    test: Samples
    predictions: MemberPredictions


def compare_models(
    trainer: GranulationTrainer, dataset: Dataset, cutoff: float, encoder: Serializable | None
) -> Tables:
    """Build the tables "models", "fusion" and "features". Both splits span all batches, so `cutoff` is unused."""
    from pipeline.report.tables import Tables

    dataset = replace(dataset, feedback=False, results=dataset.results.drop_superseded())
    _, samples = build_features(dataset, fit_cleaner(dataset, dataset.input_tags), dataset.input_tags)
    samples = samples[EwmaFences().find_inliers(samples)]
    if len(np.unique(samples.batch)) < MIN_BATCHES:
        raise InputError(f"Leaving batches out needs lab results from at least {MIN_BATCHES}. Check `batch`.")
    dataset = replace(dataset, results=LabResults(samples.time, samples.value, samples.reported, samples.batch))
    preset = "default" if trainer.settings.preset == "paper" else trainer.settings.preset
    choices = {"stack": "preset: paper", "labnow": f"preset: {preset}", "labnow without roles": "select.roles: {}"}
    tables = Tables(notes=list(NOTES), terms=TERMS, choices={("models", name): text for name, text in choices.items()})
    _score_batch_folds(trainer, dataset, assign_batch_folds(samples, trainer.preset.outer_fold_count), tables)
    _score_random_split(trainer, dataset, tables)
    return tables


def _score_batch_folds(trainer: GranulationTrainer, dataset: Dataset, fold_ids: Array, tables: Tables) -> None:
    from pipeline.report.batches import plot_batches
    from pipeline.report.tables import compute_adjusted_r2, plot_metric_boxes

    trials = []
    for number, (train_indices, test_indices) in enumerate(to_splits(fold_ids), 1):
        test_results = dataset.results[test_indices]
        training_rows = dataset.rows[~np.isin(dataset.rows.batch, test_results.batch)]
        training_set = replace(dataset, rows=training_rows, results=dataset.results[train_indices])
        trials.append(_run_trial(trainer, f"batches {number}", training_set, dataset, test_results, shuffled=False))
    holdout = pd.concat(
        pd.DataFrame({"time": trial.test.time, "batch": trial.test.batch, "lab": trial.test.value}) for trial in trials
    )
    truth, by_trial = holdout["lab"].to_numpy(), [_predict_test_samples(trainer, trial) for trial in trials]
    tag_count, by_model = len(trials[0].spec.features.views["tags"].names), {}
    for table, model in by_trial[0]:
        prediction = np.concatenate([predictions[table, model] for predictions in by_trial])
        adjusted_r2 = compute_adjusted_r2(truth, prediction, tag_count)
        tables.add_row(table, model, "honest", truth, prediction, adjusted_r2=adjusted_r2)
        tables.sample_times[table, "honest"] = holdout["time"].to_numpy()
        if table == "models":
            by_model[model] = prediction
    _score_feature_sets(trainer, trials[0], "honest", tables)
    batches, labels = holdout["batch"].to_numpy(), {"labnow": "labnow", "stack": "paper's stack"}
    tables.charts += [
        plot_metric_boxes("Models on whole batches left out", "The spread over the batches.", truth, by_model, batches),
        plot_batches(holdout.assign(**by_model), labels, trainer.settings.prepare.target),
    ]


def _score_random_split(trainer: GranulationTrainer, dataset: Dataset, tables: Tables) -> None:
    from pipeline.report.tables import compute_adjusted_r2, plot_metric_boxes

    is_test = assign_random_folds(len(dataset.results), 5, trainer.settings.seed) == 0  # the paper's 80:20 split
    training_set = replace(dataset, results=dataset.results[~is_test])
    trial = _run_trial(trainer, "random", training_set, dataset, dataset.results[is_test], shuffled=True)
    out_of_fold, transformed_truth = trial.predictions.inner, trial.predictions.training_target
    fold_ids = assign_random_folds(len(trial.training), 10, 1)

    def predict_fold(train_indices: Array, test_indices: Array) -> TablePredictions:
        """Cross-validate the meta-learners on the members' out-of-fold predictions."""
        training = {name: prediction[train_indices] for name, prediction in out_of_fold.items()}
        test = {name: prediction[test_indices] for name, prediction in out_of_fold.items()}
        predictions = MemberPredictions(training, transformed_truth[train_indices], test)
        return _predict_test_samples(trainer, replace(trial, predictions=predictions))

    splits = to_splits(fold_ids)
    # A local runner, since the jobs are short and the `trial` that they share is too large to send to workers.
    by_fold = Runner().run_parallel(
        {f"part {index}": partial(predict_fold, *split) for index, split in enumerate(splits)}
    )
    order = np.argsort(np.concatenate([test_indices for _, test_indices in splits]))
    truth = trial.spec.target_transformer.inverse_transform(transformed_truth)
    tag_count, by_model = len(trial.spec.features.views["tags"].names), {}
    for (table, model), test_prediction in _predict_test_samples(trainer, trial).items():
        prediction = np.concatenate([predictions[table, model] for predictions in by_fold.values()])[order]
        extra_metrics = {
            "adjusted_r2": compute_adjusted_r2(truth, prediction, tag_count),
            "test_rmse": float(np.sqrt(np.mean((test_prediction - trial.test.value) ** 2))),
            "test_adjusted_r2": compute_adjusted_r2(trial.test.value, test_prediction, tag_count),
        }
        tables.add_row(table, model, "paper", truth, prediction, **extra_metrics)
        tables.sample_times[table, "paper"] = trial.training.time
        if table == "models":
            by_model[model] = prediction
    _score_feature_sets(trainer, trial, "paper", tables)
    tables.charts.append(
        plot_metric_boxes("Models on the paper's random split", "The spread over ten parts.", truth, by_model, fold_ids)
    )


def _run_trial(
    trainer: GranulationTrainer,
    name: str,
    training_set: Dataset,
    dataset: Dataset,
    test_results: LabResults,
    shuffled: bool,
) -> Trial:
    """Select and fit on `training_set`, and predict `test_results` from the rows of `dataset`."""
    preset, seed = trainer.preset, trainer.settings.train.seed
    spec = trainer.add_history_members(trainer.select_paper_spec(training_set, shuffled), training_set)
    uncrossed_members = [
        replace(member, name=member.name + UNCROSSED_SUFFIX, view="tags")
        for member in spec.members
        if member.name in CROSSED_MEMBERS
    ]
    reference_members = [
        Member(model, "tags", learner, max_rows=preset.max_training_rows)
        for model, learner in preset.reference_learners.items()
    ]
    spec = replace(spec, members=spec.members + uncrossed_members + reference_members, fences=None)
    training = spec.prepare_labels(spec.features.build_samples(dataset.rows, training_set.results))
    test = spec.features.build_samples(dataset.rows, test_results)
    if shuffled:
        fold_ids = assign_random_folds(len(training), preset.random_fold_count, 0)
    else:
        fold_ids = assign_batch_folds(training, preset.fold_count)
    predictions = cross_predict_members(name, spec, training, fold_ids, test, seed, trainer.runner)
    return Trial(spec, training, test, predictions)


def _predict_test_samples(trainer: GranulationTrainer, trial: Trial) -> TablePredictions:
    """Predict with each member and stack for the "models" table, and with each meta-learner for "fusion"."""
    members, history_members = trial.predictions, [member.name for member in trial.spec.members if member.kalman]
    predictions = {
        ("models", name): members.test[name] for name in (*PAPER_MEMBERS, *trainer.preset.reference_learners)
    }
    predictions["models", "stack"] = members.predict_stack(PAPER_MEMBERS, "ridge")
    predictions["models", "labnow"] = members.predict_stack(history_members + PAPER_MEMBERS, "non-negative")
    if trainer.settings.select.roles:
        predictions["models", "labnow without roles"] = members.predict_stack(
            ["history", *PAPER_MEMBERS], "non-negative"
        )
    for suffix in ("", UNCROSSED_SUFFIX):
        x_train, x_test = members.get_matrices([name + suffix for name in CROSSED_MEMBERS] + NETWORK_MEMBERS)
        stride = 1 + len(x_train) // trainer.preset.max_search_rows
        for name, learner in _build_meta_learners(200 if trainer.settings.preset == "paper" else 40).items():
            rows = slice(None, None, 1 if name in ("lasso", "ridge") else stride)
            predictions["fusion", name + suffix] = learner.fit(x_train[rows], members.training_target[rows]).predict(
                x_test
            )
        predictions["fusion", "average" + suffix] = x_test.mean(axis=1)
    return {key: trial.spec.target_transformer.inverse_transform(values) for key, values in predictions.items()}


def _build_meta_learners(tree_count: int) -> dict[str, Any]:
    """The fusion methods that the paper compares. It gives no parameters for them."""
    from sklearn import ensemble, linear_model, neighbors, svm
    from xgboost import XGBRegressor

    learning_rate = 8 / tree_count
    return {
        "lasso": linear_model.Lasso(1e-4, max_iter=100_000, precompute=True, tol=1e-3),
        "knn": neighbors.KNeighborsRegressor(12),
        "svr": svm.SVR(epsilon=0.05),
        "ridge": linear_model.Ridge(),
        "extra trees": ensemble.ExtraTreesRegressor(tree_count, min_samples_split=14, random_state=0),
        "gbdt": ensemble.GradientBoostingRegressor(
            n_estimators=tree_count, learning_rate=learning_rate, random_state=0
        ),
        "xgboost": XGBRegressor(n_estimators=tree_count, learning_rate=learning_rate, max_depth=3, n_jobs=1),
    }


def _score_feature_sets(trainer: GranulationTrainer, trial: Trial, split: str, tables: Tables) -> None:
    """Figure 5: score each learner on the tags alone, with each candidate cross, and with its selected crosses."""
    from pipeline.report.tables import compute_adjusted_r2

    preset, spec, samples = trainer.preset, trial.spec, trainer.thin_samples(trial.training)
    splits = build_search_splits(samples, preset.search_fold_count, preset.search_repeat_count, split == "paper")
    candidate_view, tag_count = spec.diagnostics["tried"], samples.x["tags"].shape[1]
    x_crossed = candidate_view.append_crosses(samples.x["tags"])
    feature_sets = {"tags": samples.x["tags"]}
    for column, name in enumerate(candidate_view.names[tag_count:], tag_count):
        feature_sets[f"tags + {name}"] = x_crossed[:, [*range(tag_count), column]]
    cases = {
        f"{member.name}: {name}": (member.learner, x)
        for member in spec.members
        if member.name in CROSSED_MEMBERS and member.learner
        for name, x in (feature_sets | {"tags + kept crosses": samples.x[member.view]}).items()
    }
    jobs = {
        f"feature sets, {split} {index}": partial(predict_folds, *case, samples.value, splits)
        for index, case in enumerate(cases.values())
    }
    inverse_transform = spec.target_transformer.inverse_transform
    scored_indices = np.concatenate([test_indices for _, test_indices in splits])
    truth = inverse_transform(samples.value[scored_indices])
    tables.sample_times["features", split] = samples.time[scored_indices]
    for (name, (_, x)), by_fold in zip(cases.items(), trainer.runner.run_parallel(jobs).values(), strict=True):
        prediction = inverse_transform(np.concatenate(by_fold))
        adjusted_r2 = compute_adjusted_r2(truth, prediction, x.shape[1])
        tables.add_row("features", name, split, truth, prediction, adjusted_r2=adjusted_r2)
