"""Pretraining, and feature and learner selection, of the pellets recipe."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.arrays import Array, Splits
from pipeline.data.cleaning import Cleaner
from pipeline.data.dataset import Dataset, ProcessRows, align_results
from pipeline.ensemble.folds import build_search_splits
from pipeline.ensemble.member import Member
from pipeline.ensemble.model import Model
from pipeline.ensemble.search import run_bayesian_search
from pipeline.ensemble.spec import ModelSpec
from pipeline.errors import InputError
from pipeline.features.bed import DEEP, FIRING, SHALLOW, BedModel, BedView
from pipeline.features.combinations import (
    LinearCombinations,
    eliminate_features,
    select_noncollinear_columns,
    substitute_differentials,
)
from pipeline.features.grades import GradeIndicators, list_grades
from pipeline.features.inputs import ColumnSelector, FeaturePipeline, TagView, View
from pipeline.features.target import TargetTransformer
from pipeline.learners.recurrent import BiGruAttention
from pipeline.learners.trees import XGBoost
from pipeline.online.lab_filter import build_lab_filter
from pipeline.online.tuning import KalmanConfig
from pipeline.recipes.base import Trainer, fit_cleaner, format_parameters
from pipeline.recipes.pellets.advice import PelletsAdvisor, get_furnace
from pipeline.recipes.pellets.presets import PRESETS, XGBOOST_RANGES, Preset
from pipeline.serialization import Serializable

# Heuristic: fewer rows without a lab result are too few to pretrain on, so the labelled rows are used too.
MIN_UNLABELLED_ROWS = 100
# Heuristic: the reconstruction ratio describes this many of the newest rows; more would delay a drift warning.
RECONSTRUCTION_WINDOW_ROWS = 200
# Heuristic: each record costs a bed solve, and the median error of too few is noisy.
MIN_RECONSTRUCTION_RECORDS, MAX_RECONSTRUCTION_RECORDS = 10, 25


class PelletsTrainer(Trainer):
    """A stack of XGBoost on shallow features and a BiGRU with attention on an autoencoder's deep features.

    A physical model of the bed turns each process row into the fields behind both kinds of feature. The `paper`
    preset stops there. The others add a kernel model of the firing, and lab feedback.

    Source: "Predicting the mean low compressive strength of pellets in a straight grate furnace".
    docs/pellets.md lists where this implementation differs.
    """

    uses_encoder = True

    @property
    def preset(self) -> Preset:
        return PRESETS[self.settings.preset]

    def pretrain_encoder(self, dataset: Dataset, scratch_directory: Path) -> tuple[BedView, list[dict[str, float]]]:
        from pipeline.features.pretraining import pretrain_bed_encoder
        from pipeline.learners.autoencoder import TrainingConfig

        settings, overrides = self.settings, self.settings.encoder
        if message := PelletsAdvisor(settings).describe_missing_settings():
            raise InputError(message)
        self.parse_dead_times(dataset)  # Fail before the pretraining, which is slow.
        size_preset = PRESETS["paper"] if settings.preset != "quick" and self.runner.has_gpu() else self.preset
        cleaner = fit_cleaner(dataset, dataset.input_tags)
        bed_model = BedModel(get_furnace(settings), cleaner.columns, overrides.rows or size_preset.grid_rows)
        all_indices = np.arange(len(dataset.rows))
        unlabelled = np.setdiff1d(all_indices, align_results(dataset.rows, dataset.results, cleaner.max_gap_ / 2))
        eligible = unlabelled if len(unlabelled) >= MIN_UNLABELLED_ROWS else all_indices
        indices = eligible[np.unique(np.linspace(0, len(eligible) - 1, size_preset.max_records).astype(int))]
        records = _build_records(cleaner, bed_model, dataset.rows, indices)
        bed_model.check_inputs(records)
        self.runner.run_step("fit the bed model to the windboxes", lambda: bed_model.calibrate_constants(records))

        epochs = overrides.epochs or self.preset.encoder_epochs
        learning_rate = 1e-3 if settings.preset == "paper" else 4e-3
        config = TrainingConfig(self.preset.architecture, epochs, learning_rate=learning_rate, seed=settings.seed)
        job = partial(pretrain_bed_encoder, bed_model, records, config)
        bed = self.runner.run_near_gpu("pretrain the autoencoder", job, scratch_directory)
        return bed, bed.losses

    def select_spec(self, dataset: Dataset, encoder: Serializable | None) -> ModelSpec:
        spec = self.select_paper_spec(dataset, encoder)
        return spec if self.settings.preset == "paper" else self.add_firing_member(spec, dataset)

    def select_paper_spec(self, dataset: Dataset, bed: Serializable | None, shuffled: bool = False) -> ModelSpec:
        """Select the paper's stack on the pretrained `bed`. If `shuffled`, searches validate on random rows."""
        assert isinstance(bed, BedView)
        settings, preset, runner = self.settings, self.preset, self.runner
        bed.set_runner(runner)
        cleaner = fit_cleaner(dataset, dataset.input_tags)
        self.parse_dead_times(dataset)
        input_tags = [*dataset.input_tags, *dataset.computed_tags]
        mixed = LinearCombinations(cleaner.columns, substitute_differentials(input_tags, get_furnace(settings)))
        views: dict[str, View] = {"tags": TagView(cleaner.columns, input_tags), "mixed": mixed, "bed": bed}
        results = dataset.results.drop_superseded()
        features, transformer = FeaturePipeline(cleaner, views), TargetTransformer(results.value)
        spec = ModelSpec(features, transformer, [], "linear", preset.fold_count, dataset.feedback)
        spec.box_plot = settings.preset == "paper"
        rows = spec.get_training_rows(dataset, np.inf)
        samples = runner.run_step("bed features", lambda: features.build_samples(rows, results))
        x, y = samples.x["mixed"], samples.value
        splits = build_search_splits(samples, preset.search_fold_count, 1, shuffled)

        noncollinear = runner.run_step("remove collinear tags", lambda: select_noncollinear_columns(x, y))
        tree_count, fraction = preset.elimination_tree_count, preset.elimination_fraction
        best_columns, elimination_curve = eliminate_features(
            x[:, noncollinear], y, splits, settings.select.hit_within, tree_count, fraction, runner
        )
        # A pressure that a differential has replaced is not among the names, and always feeds the bed model.
        is_kept = np.isin(mixed.names, [*settings.select.required_tags, *dataset.computed_tags])
        selected_columns = np.union1d(noncollinear[best_columns], np.flatnonzero(is_kept))
        selected_names = [mixed.names[column] for column in selected_columns]
        views["shallow"] = ColumnSelector(views, mixed=selected_names, bed=SHALLOW)
        views["deep"] = ColumnSelector(views, bed=bed.names[-DEEP:])
        x_shallow = np.hstack([x[:, selected_columns], samples.x["bed"][:, : len(SHALLOW)]])
        xgboost, xgboost_note = self.search_xgboost(x_shallow, y, transformer, splits)
        calibrated = {key: value for key, value in bed.model.constants.items() if key in ("pressure_share", "leak")}
        notes = [
            f"Of {x.shape[1]} tags and differentials, {len(noncollinear)} were not collinear.",
            f"Elimination kept {', '.join(selected_names)}.",
            xgboost_note,
            f"The bed model was fitted to the windboxes within {bed.model.calibration_error_:.1f} K: "
            f"{format_parameters(calibrated)}."
            if calibrated
            else "With fewer than two windbox temperatures, the bed model keeps its typical constants.",
        ]
        network = BiGruAttention(**preset.network_parameters)
        members = [Member("xgboost", "shallow", xgboost), Member("bigru", "deep", network)]
        return replace(spec, members=members, diagnostics={"elimination": elimination_curve, "notes": notes})

    def search_xgboost(self, x: Array, y: Array, transformer: TargetTransformer, splits: Splits) -> tuple[XGBoost, str]:
        """Search `XGBOOST_RANGES`. Return a learner for the target `transformer(y)`, and a note for the report.

        The `paper` preset searches on `y` in its own units, as the paper does; the others on the standardised target.
        """
        is_paper = self.settings.preset == "paper"
        target, trial_count = y if is_paper else transformer(y), self.preset.trial_count
        best = run_bayesian_search(
            XGBoost, XGBOOST_RANGES, x, target, splits, trial_count, self.settings.seed, self.runner
        )
        assert best.reg_alpha is not None
        scale_name = "target's own scale" if is_paper else "standardised target"
        note = f"Optuna chose {format_parameters(best.get_params())}, on the {scale_name}."
        # A leaf's value is (sum of residuals - reg_alpha) / (row count + reg_lambda), so only `reg_alpha` has the
        # target's unit.
        return replace(best, reg_alpha=best.reg_alpha / transformer.scale) if is_paper else best, note

    def add_firing_member(self, spec: ModelSpec, dataset: Dataset) -> ModelSpec:
        """Add a kernel model on features of under- and over-firing, and lab feedback for the paper's members."""
        views = dict(spec.features.views)
        grade_columns = {}
        if grades := list_grades(dataset):
            views["grades"] = GradeIndicators(None, grades)
            grade_columns["grades"] = views["grades"].names
        views["firing"] = firing_view = ColumnSelector(views, bed=SHALLOW + FIRING, **grade_columns)
        features = FeaturePipeline(spec.features.cleaner, views)
        samples = features.build_samples(dataset.rows, dataset.results.drop_superseded())
        lab_filter = self.runner.run_step(
            "fit the lab filter", lambda: build_lab_filter(samples, "firing", firing_view.get_column_groups())
        )
        correction = KalmanConfig("firing", fit_weights=False, gain_count=0, max_iterations=15)
        members = [
            Member("firing kernel", "firing", kalman_config=KalmanConfig("firing", landmark_count=90, gain_count=3)),
            *(replace(member, kalman_config=correction) for member in spec.members),
        ]
        spec = replace(spec, features=features, members=members, meta_method="non-negative", lab_filter=lab_filter)
        return self.tune_kalman_members(spec, samples)

    def compute_reconstruction_ratio(self, model: Model, dataset: Dataset) -> float | None:
        bed, cleaner = model.features.views.get("bed"), model.features.cleaner
        if not (isinstance(bed, BedView) and set(cleaner.tags_) <= set(dataset.rows.tags)):
            return None
        indices = np.flatnonzero(dataset.rows.time > model.trained_until)[-RECONSTRUCTION_WINDOW_ROWS:]
        stride = 1 + len(indices) // MAX_RECONSTRUCTION_RECORDS
        records = _build_records(cleaner, bed.model, dataset.rows, indices[::stride])
        if len(records) < MIN_RECONSTRUCTION_RECORDS:
            return None
        solutions = map(bed.model.solve_record, records)
        errors = [np.mean((bed.reconstruct_fields(solution) - bed.scale(solution)) ** 2) for solution in solutions]
        pretraining_error = np.mean([bed.losses[-1][field] for field in ("temperature", "velocity", "oxygen")])
        return float(np.median(errors) / pretraining_error)


def _build_records(cleaner: Cleaner, bed_model: BedModel, rows: ProcessRows, indices: Array) -> Array:
    """Return the bed model's inputs at `indices` of `rows`, except where the plant is down."""
    inputs = FeaturePipeline(cleaner, {"inputs": bed_model.inputs}).build_inputs(rows, indices)
    return inputs.x["inputs"][~inputs.down].astype(float)
