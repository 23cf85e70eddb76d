"""The pellet paper's Table 3, forward in time and on the paper's random split."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pipeline.arrays import Array
from pipeline.data.dataset import Dataset, LabResults
from pipeline.data.specimens import estimate_sampling_noise, summarize_specimens
from pipeline.ensemble.fitting import fit_models
from pipeline.ensemble.folds import assign_random_folds
from pipeline.ensemble.offline import cross_predict_members
from pipeline.ensemble.spec import ModelSpec
from pipeline.evaluation.monitoring import fit_monitored_models
from pipeline.evaluation.scores import compute_r2_ceiling, predict_holdout
from pipeline.features.bed import BedView
from pipeline.features.inputs import ColumnSelector, FeaturePipeline, Samples
from pipeline.learners.recurrent import BiGruAttention, Concatenation, fit_predict_end_to_end
from pipeline.learners.trees import XGBoost
from pipeline.recipes.pellets.trainer import PelletsTrainer
from pipeline.serialization import Serializable

if TYPE_CHECKING:
    from pipeline.report.tables import Tables

NOTES = [
    "Honest split: all is selected and fitted before the scored results, on forward folds as in `labnow train`; only "
    "labnow then gets lab feedback.",
    "Paper's split: a random 10% is scored, all folds are random, and no model gets lab feedback.",
    "MAPE is the paper's ARE. `train.without` leaves learners out of the stack.",
    "All tables share one autoencoder, which sees no lab result.",
]
TERMS = {
    "stack": "The paper's method: a linear combination of bo-xgboost and bigru-attention.",
    "labnow": "This recipe's default: those two, and a kernel model of under- and over-firing.",
    "bo-xgboost": "Boosted trees on the tags and the bed model's summary, tuned by Bayesian optimisation.",
    "bigru-attention": "A recurrent network on the autoencoder's features of the bed.",
    "cnn-bigru-attention": "The same network, trained on the bed's fields without an autoencoder.",
    "concatenation": "One model on the inputs of both bo-xgboost and bigru-attention.",
    "mean-strength": "The table for the mean of a sample's pellets, which `prepare.repeats: mean` makes the target.",
}

type TestPredictions = tuple[Samples, dict[str, Array]]  # the scored lab results, and their predictions by model name


def compare_models(trainer: PelletsTrainer, dataset: Dataset, cutoff: float, encoder: Serializable | None) -> Tables:
    """Build the table "models" for the target and, given single pellets, "mean-strength" for their mean."""
    from pipeline.report.tables import Tables

    encoder = encoder or trainer.build_encoder(dataset.truncate_at(cutoff))
    settings, results = trainer.settings, dataset.results.drop_superseded()
    datasets, tables = {"models": replace(dataset, results=results)}, Tables(notes=list(NOTES), terms=TERMS)
    preset = "default" if settings.preset == "paper" else settings.preset
    if dataset.specimens and settings.prepare.repeats != "mean":
        means = summarize_specimens(dataset.specimens)["mean"].loc[results.time].to_numpy()
        # A configured `label_noise` implies that the pellets are no simple random sample, which the bootstrap assumes.
        label_noise = None if settings.prepare.label_noise else estimate_sampling_noise(dataset.specimens, "mean")
        datasets["mean-strength"] = replace(dataset, results=replace(results, value=means), label_noise=label_noise)
    else:
        tables.notes.append("The mean-strength table needs a result for each pellet.")
    for table, table_dataset in datasets.items():
        tables.choices |= {(table, "stack"): "preset: paper", (table, "labnow"): f"preset: {preset}"}
        for split, (test, predictions) in (
            ("honest", predict_forward_split(trainer, table_dataset, cutoff, encoder)),
            ("paper", _predict_random_split(trainer, table_dataset, encoder)),
        ):
            truth, tables.sample_times[table, split] = test.value, test.time
            r2_ceiling = compute_r2_ceiling(truth, table_dataset.label_noise)
            for model, prediction in predictions.items():
                hit_rate = float(np.mean(np.abs(prediction - truth) <= settings.select.hit_within))
                tables.add_row(table, model, split, truth, prediction, hit_rate=hit_rate, **r2_ceiling)
    return tables


def predict_forward_split(
    trainer: PelletsTrainer, dataset: Dataset, cutoff: float, encoder: Serializable | None, with_references: bool = True
) -> TestPredictions:
    """Select and fit up to `cutoff`, and predict the later lab results.

    Parameters:
        with_references: Whether to include "cnn-bigru-attention" and "concatenation", which are in no stack.
    """
    settings, runner, cutoffs = trainer.settings.train, trainer.runner, {"holdout": cutoff}
    training_set = dataset.truncate_at(cutoff)
    paper_spec = trainer.select_paper_spec(training_set, encoder)
    spec = trainer.add_firing_member(paper_spec, training_set)
    holdout = predict_holdout(*fit_monitored_models(spec, dataset, cutoffs, settings, runner)[0])
    test_results = dataset.results[dataset.results.time > cutoff]
    training, test = _build_samples(paper_spec, training_set, dataset, test_results[np.argsort(test_results.time)])
    # As `train` fits it: the meta-learner on forward folds, and then each member on all training results.
    ((stack, _),) = fit_models(paper_spec, dataset, cutoffs, settings.model_copy(update={"without": []}), runner)
    xgboost, bigru = stack.predict_members(test, np.zeros(len(test), int)).T
    transformed = {"bo-xgboost": xgboost, "bigru-attention": bigru}
    if with_references:
        transformed |= _predict_references(trainer, paper_spec, training, test)
    stacks = {"stack": stack.predict(test)[:, 0], "labnow": holdout["prediction"].to_numpy()}
    return test, _invert_transform(paper_spec, transformed) | stacks


def _predict_random_split(trainer: PelletsTrainer, dataset: Dataset, encoder: Serializable | None) -> TestPredictions:
    is_test = assign_random_folds(len(dataset.results), 10, trainer.settings.seed) == 0  # the paper's 90:10 split
    training_set = replace(dataset, results=dataset.results[~is_test], feedback=False)
    spec = trainer.add_firing_member(trainer.select_paper_spec(training_set, encoder, shuffled=True), training_set)
    spec = replace(spec, lab_filter=None)
    training, test = _build_samples(spec, training_set, dataset, dataset.results[is_test])
    fold_ids, seed = assign_random_folds(len(training), trainer.preset.fold_count, 0), trainer.settings.train.seed
    members = cross_predict_members("paper's models", spec, training, fold_ids, test, seed, trainer.runner)
    transformed = {
        "bo-xgboost": members.test["xgboost"],
        "bigru-attention": members.test["bigru"],
        **_predict_references(trainer, spec, training, test),
        "stack": members.predict_stack(["xgboost", "bigru"], "linear"),
        "labnow": members.predict_stack(list(members.test), "non-negative"),
    }
    return test, _invert_transform(spec, transformed)


def _build_samples(
    spec: ModelSpec, training_set: Dataset, dataset: Dataset, test_results: LabResults
) -> tuple[Samples, Samples]:
    """Return the training samples, on the transformed scale, and those of `test_results` from the rows of `dataset`."""
    views, bed = spec.features.views, spec.features.views["bed"]
    assert isinstance(bed, BedView)
    joined_view = ColumnSelector(views, shallow=views["shallow"].names, deep=views["deep"].names)
    features = FeaturePipeline(spec.features.cleaner, views | {"both": joined_view, "inputs": bed.model.inputs})
    training_rows = spec.get_training_rows(training_set, np.inf)
    training = spec.prepare_labels(features.build_samples(training_rows, training_set.results.drop_superseded()))
    return training, features.build_samples(dataset.rows, test_results)


def _invert_transform(spec: ModelSpec, predictions: dict[str, Array]) -> dict[str, Array]:
    return {name: spec.target_transformer.inverse_transform(values) for name, values in predictions.items()}


def _predict_references(trainer: PelletsTrainer, spec: ModelSpec, training: Samples, test: Samples) -> dict[str, Array]:
    """Predict with the paper's two models that are in no stack, on the transformed scale."""
    bed, parameters = spec.features.views["bed"], trainer.preset.network_parameters
    assert isinstance(bed, BedView)
    xgboost = next(member.learner for member in spec.members if isinstance(member.learner, XGBoost))
    jobs = {
        "cnn-bigru-attention": partial(_predict_from_fields, bed, parameters, training, test),
        "concatenation": partial(_predict_from_joined_views, xgboost, parameters, training, test),
    }
    return trainer.runner.run_parallel(jobs)


def _predict_from_fields(bed: BedView, network_parameters: dict[str, int], training: Samples, test: Samples) -> Array:
    """Train the convolutions and the BiGRU end to end on the bed's fields, without pretraining."""
    from pipeline.features.pretraining import compute_fields  # loads torch

    training_fields, test_fields = (
        np.array([compute_fields(bed.model, bed.scale, record) for record in samples.x["inputs"]])
        for samples in (training, test)
    )
    return fit_predict_end_to_end(training_fields, training.value, test_fields, bed.architecture, network_parameters)


def _predict_from_joined_views(
    xgboost: XGBoost, network_parameters: dict[str, int], training: Samples, test: Samples
) -> Array:
    network = BiGruAttention(**network_parameters)
    learner = Concatenation(shallow_count=training.x["shallow"].shape[1], network=network, trees=xgboost)
    return learner.fit(training.x["both"], training.value).predict(test.x["both"])
