"""Model sizes and search budgets of the granulation recipe. The `paper` preset has the paper's Table 2."""

from dataclasses import dataclass
from typing import Any

from pipeline.learners.base import Learner
from pipeline.learners.neighbors import GeneralRegression, KNeighbors
from pipeline.learners.trees import ExtraTrees, GradientBoosting, LightGBM, RandomForest, XGBoost

UNLIMITED_ROWS = 10**9
NETWORK_DEPTHS = (4, 5, 6)  # layers of the paper's three networks

type Grid = dict[str, list[Any]]


@dataclass(frozen=True)
class Preset:
    """The settings behind one value of `preset` in params.yaml."""

    grids: dict[str, tuple[Learner, Grid]]  # by member name: the learner, and the parameter values to search
    reference_learners: dict[str, Learner]  # scored by `labnow compare`, and never part of the stack
    network_parameters: dict[str, int]
    max_training_rows: int  # for trees and networks
    max_search_rows: int
    search_fold_count: int
    search_repeat_count: int  # of the cross-validation that selects crosses
    max_shap_rows: int
    fold_count: int  # of the stack
    random_fold_count: int  # of the comparison on the paper's random split
    outer_fold_count: int  # of the comparison on whole batches


def _build_reference_learners(tree_count: int, round_count: int) -> dict[str, Learner]:
    """The learning rates scale inversely with `round_count`, which is 500 in the paper."""
    return {
        "bagging": RandomForest(n_estimators=tree_count, max_samples=0.5),
        "extra trees": ExtraTrees(n_estimators=tree_count, min_samples_split=14),
        "gbdt": GradientBoosting(n_estimators=round_count, max_depth=10, learning_rate=5 / round_count),
        "xgboost": XGBoost(
            n_estimators=round_count, max_depth=14, learning_rate=12.5 / round_count, min_child_weight=10
        ),
        "grnn": GeneralRegression(std=0.008),
    }


def _build_grids(tree_count: int, round_count: int, **grids: Grid) -> dict[str, tuple[Learner, Grid]]:
    learners = {
        "knn": KNeighbors(n_neighbors=12, p=1),
        "forest": RandomForest(n_estimators=tree_count, max_depth=15, min_samples_split=10),
        "lightgbm": LightGBM(num_iterations=round_count, max_depth=12, learning_rate=20 / round_count, num_leaves=100),
    }
    return {name: (learner, grids.get(name, {})) for name, learner in learners.items()}


PRESETS = {
    "paper": Preset(
        # The paper gives the outcome of its grid search, but not the grid.
        grids=_build_grids(500, 1000),
        reference_learners=_build_reference_learners(500, 500),
        network_parameters={"epochs": 2000},
        max_training_rows=UNLIMITED_ROWS,
        max_search_rows=UNLIMITED_ROWS,
        search_fold_count=10,
        search_repeat_count=5,
        max_shap_rows=2000,
        fold_count=5,
        random_fold_count=10,
        outer_fold_count=5,
    ),
    "default": Preset(
        grids=_build_grids(
            40,
            150,
            knn={"n_neighbors": [6, 12, 24, 48], "p": [1, 2]},
            forest={"max_depth": [10, 15], "max_features": [0.4, 1.0]},
            lightgbm={"num_leaves": [15, 100], "feature_fraction": [0.5, 1.0]},
        ),
        reference_learners=_build_reference_learners(40, 50),
        network_parameters={"epochs": 24, "n_iter_no_change": 4},
        max_training_rows=4000,
        max_search_rows=1500,
        search_fold_count=3,
        search_repeat_count=2,
        max_shap_rows=200,
        fold_count=5,
        random_fold_count=5,
        outer_fold_count=3,
    ),
    "quick": Preset(
        grids=_build_grids(8, 50, knn={"n_neighbors": [12, 48]}),
        reference_learners=_build_reference_learners(8, 20),
        network_parameters={"epochs": 6, "n_iter_no_change": 3},
        max_training_rows=1500,
        max_search_rows=400,
        search_fold_count=2,
        search_repeat_count=1,
        max_shap_rows=60,
        fold_count=3,
        random_fold_count=2,
        outer_fold_count=2,
    ),
}
