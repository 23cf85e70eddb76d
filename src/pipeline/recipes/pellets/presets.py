"""Model sizes and search budgets of the pellets recipe."""

from dataclasses import dataclass

XGBOOST_RANGES = {  # the paper's Table 2
    "n_estimators": (50, 300),
    "learning_rate": (0.01, 0.2),
    "max_depth": (3, 10),
    "subsample": (0.5, 1.0),
    "colsample_bytree": (0.5, 1.0),
    "reg_alpha": (0.0, 5.0),
    "reg_lambda": (0.0, 5.0),
}


@dataclass(frozen=True)
class Preset:
    """The settings behind one value of `preset` in params.yaml.

    With a GPU, `default` takes `grid_rows` and `max_records` from `paper`.
    """

    architecture: str  # of the autoencoder
    grid_rows: int  # of the bed model; the grid has 16 times as many columns
    max_records: int  # to pretrain the autoencoder on
    encoder_epochs: int
    network_parameters: dict[str, int]  # of the BiGRU
    trial_count: int  # of Optuna's search over `XGBOOST_RANGES`
    search_fold_count: int
    elimination_tree_count: int  # of the forest that ranks the features
    elimination_fraction: float  # of the features to drop in each round; at least one is dropped
    fold_count: int  # of the stack


PRESETS = {
    "paper": Preset("pooling", 128, 10_000, 50, {"epochs": 200, "batch_size": 16}, 50, 5, 200, 0.0, 5),
    "default": Preset(
        "strided", 32, 1500, 8, {"epochs": 25, "batch_size": 32, "n_iter_no_change": 5}, 12, 3, 30, 0.25, 3
    ),
    "quick": Preset("strided", 16, 300, 3, {"epochs": 3, "batch_size": 64, "n_iter_no_change": 3}, 2, 2, 10, 0.6, 2),
}
