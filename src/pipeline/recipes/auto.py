"""The `auto` recipe, for any plant."""

from dataclasses import replace
from typing import TYPE_CHECKING

from pipeline.data.dataset import Dataset
from pipeline.ensemble.knowledge import apply_knowledge
from pipeline.ensemble.member import Member
from pipeline.ensemble.spec import ModelSpec
from pipeline.ensemble.window_member import MovingWindowMember
from pipeline.evaluation.monitoring import fit_monitored_models
from pipeline.evaluation.scores import BASELINES, predict_holdout
from pipeline.features.batch_summary import BatchSummary
from pipeline.features.dynamics import build_lag_view, build_window_view, build_windows, find_window_unit
from pipeline.features.grades import GradeIndicators, append_grades, list_grades
from pipeline.features.history import compute_max_batch_duration
from pipeline.features.inputs import LAB_VIEW, View
from pipeline.features.joined import JoinedViews
from pipeline.features.transport import TransportView
from pipeline.features.transport_search import find_transport_delays
from pipeline.learners.small_network import SmallNetwork
from pipeline.learners.trees import LightGBM
from pipeline.online.lab_filter import build_lab_filter
from pipeline.online.lab_history import LabHistory, LastResult
from pipeline.online.tuning import KalmanConfig
from pipeline.recipes.base import Recipe, Trainer, build_features, fit_cleaner
from pipeline.recipes.in_memory import select_spec_before
from pipeline.serialization import Serializable

if TYPE_CHECKING:
    from pipeline.report.tables import Tables

# Heuristic: with fewer lab results, the network's training time and risk of overfitting outweigh its flexibility.
MIN_SAMPLES_FOR_NETWORK = 1000
# Heuristic: about the members' mean weights on measured plants. Priors from simulated plants predicted no better.
PRIOR_WEIGHTS = {
    "kernel": 0.2,
    "brief kernel": 0.12,
    "moving window": 0.22,
    "brief window": 0.22,
    "network": 0.05,
    "dynamic linear": 0.15,
    "lightgbm": 0.04,
    "lab only": 0.03,
    "last result": 0.01,
    "last trend": 0.01,
}
COMPARISON_NOTES = [
    "Forward in time: all models are selected and fitted before the scored results.",
    "A member that beats the stack by a little has probably been lucky, since it is the best of many.",
]
COMPARISON_TERMS = {
    "labnow": "The stack that `train` builds: a weighted mean of its members.",
    "last lab": "A baseline that holds the newest reported lab result.",
    "lab only": "A baseline that filters the lab results, and uses no tags.",
    "pls": "A baseline: partial least squares on the current tags, with a bias from lab results if there is feedback.",
    "average": "A baseline: the mean of the training results.",
    "any other model": "One member of the stack, alone. `train.without` lists the members to leave out.",
}


class AutoTrainer(Trainer):
    """A stack of diverse members on window means of past tags, most of which learn from each new lab result.

    The "lags" view has as many narrow windows for each tag as the tag count allows, "nested" as many that reach to the
    present, and "brief" three. All three add a batch's summary and any transport delays.
    docs/method.md describes the members.
    """

    uses_dead_times = True

    def select_spec(self, dataset: Dataset, encoder: Serializable | None) -> ModelSpec:
        run_step, input_tags = self.runner.run_step, self.select_input_tags(dataset)
        cleaner, dead_times = fit_cleaner(dataset, input_tags), self.parse_dead_times(dataset)
        window_unit = run_step("find dynamics", lambda: find_window_unit(dataset, cleaner, input_tags))
        shared_views: list[View] = []
        if dataset.rows.batch[0]:
            longest = compute_max_batch_duration(dataset.rows.time, dataset.rows.batch, cleaner.max_gap_)
            shared_views += [BatchSummary(cleaner.columns, input_tags, longest)] if longest else []
        free_tags = [tag for tag in input_tags if tag not in dead_times]
        if delays := run_step("find transport delays", lambda: find_transport_delays(dataset, cleaner, free_tags)):
            shared_views.append(TransportView(cleaner.columns, delays, cleaner.step_))
        windows = {
            "lags": build_lag_view(cleaner, input_tags, window_unit, dead_times),
            "nested": build_lag_view(cleaner, input_tags, window_unit, dead_times, is_nested=True),
            "brief": build_window_view(cleaner, input_tags, build_windows((0, 1, 6, 24), window_unit), dead_times),
        }
        views = {
            name: append_grades(JoinedViews([view, *shared_views]) if shared_views else view, dataset)
            for name, view in windows.items()
        }
        if dataset.feedback:
            views[LAB_VIEW] = GradeIndicators(None, list_grades(dataset))
        features, samples = build_features(dataset, cleaner, input_tags, **views)
        lab_filter = run_step(
            "fit the lab filter", lambda: build_lab_filter(samples, "brief", views["brief"].get_column_groups())
        )
        spec = ModelSpec(
            features,
            lab_filter.target_transformer,
            [
                replace(each, prior_weight=PRIOR_WEIGHTS[each.name])
                for each in self._build_members(len(samples), dataset.feedback)
            ],
            fold_count=3,
            feedback=dataset.feedback,
            lab_filter=lab_filter,
            dead_times=dead_times,
        )
        return self.tune_kalman_members(spec, samples)

    def _build_members(self, sample_count: int, feedback: bool) -> list[Member]:
        is_quick = self.settings.preset == "quick"
        correction = KalmanConfig(
            "brief",
            fit_weights=False,
            gain_count=6,
            segment_length=150,
            segment_count=4,
            max_iterations=5 if is_quick else 20,
        )
        linear = KalmanConfig(
            "nested", segment_length=200, segment_count=2 if is_quick else 6, max_iterations=10 if is_quick else 30
        )
        boosting = LightGBM(
            num_iterations=40 if is_quick else 150,
            learning_rate=0.15 if is_quick else 0.06,
            num_leaves=15,
            min_data_in_leaf=min(20, max(3, sample_count // 15)),
            feature_fraction=0.3,
            max_bin=63,
            extra_trees=True,
        )
        history = LabHistory() if feedback else None
        members = [
            Member("dynamic linear", "nested", kalman_config=linear, signed_view="lags"),
            Member("lightgbm", "lags", boosting, correction, max_rows=20_000),
        ]
        if feedback:
            lab_config = KalmanConfig(LAB_VIEW, gain_count=0, segment_length=150, segment_count=6, max_iterations=25)
            members += [
                Member("lab only", LAB_VIEW, kalman_config=lab_config),
                Member("last result", LAB_VIEW, LastResult(), lab_history=history),
                Member("last trend", LAB_VIEW, LastResult(trend=1.0), lab_history=history),
            ]
        if is_quick:
            return members
        brief_kernel = KalmanConfig("brief", landmark_count=100, segment_length=200, segment_count=5, max_iterations=25)
        return [
            Member("kernel", "lags", kalman_config=KalmanConfig("lags", landmark_count=180, learn_lengths=True)),
            Member("brief kernel", "brief", kalman_config=brief_kernel, lab_history=history),
            MovingWindowMember("moving window", "nested"),
            MovingWindowMember("brief window", "brief"),
            *(
                [Member("network", "lags", SmallNetwork(), max_rows=20_000)]
                if sample_count >= MIN_SAMPLES_FOR_NETWORK
                else []
            ),
            *members,
        ]


def compare_models(trainer: Trainer, dataset: Dataset, cutoff: float, encoder: Serializable | None) -> Tables:
    """Score each member, the stack and the baselines on the lab results after `cutoff`, as the headline score does."""
    from pipeline.report.tables import Tables, format_exclusion

    spec, settings = select_spec_before(trainer, dataset, cutoff), trainer.settings
    spec = apply_knowledge(spec, dataset, cutoff, settings.train.target_transform, settings.gate.signs, trainer.runner)
    ((holdout_model, period),) = fit_monitored_models(
        spec, dataset, {"holdout": cutoff}, settings.train, trainer.runner
    )
    tables = Tables(notes=list(COMPARISON_NOTES), terms=COMPARISON_TERMS)
    holdout = predict_holdout(holdout_model, period, members=True)
    member_names = {folds[0].name: folds[0].name for folds in holdout_model.members}
    for column, model_name in {"prediction": "labnow", **member_names, **BASELINES}.items():
        tables.add_row("models", model_name, "honest", holdout["lab"].to_numpy(), holdout[column].to_numpy())
    tables.sample_times["models", "honest"] = holdout["time"].to_numpy()
    tables.choices["models", "labnow"] = format_exclusion(excluded := settings.train.without)
    for name in member_names:
        tables.choices["models", name] = format_exclusion([*excluded, *(each for each in member_names if each != name)])
    return tables


RECIPE = Recipe(AutoTrainer, compare_models)
