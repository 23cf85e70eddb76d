"""Migration from format 1, which stored each object under its module, class and attribute names."""

from typing import Any

# Format 1 class path below `pipeline`: the stored type name, and the fields whose names differ.
TYPES: dict[str, tuple[str, dict[str, str]]] = {
    "data.clean:Cleaner": (
        "cleaner",
        {"stop": "stop_rule", "gap_": "max_gap", "jump_": "max_jump", "due_": "overdue_after", "hold_": "max_hold"},
    ),
    "data.plant:Plant": ("dataset", {"inputs": "input_tags", "stop": "stop_rule"}),
    "data.plant:Results": ("lab_results", {}),
    "data.plant:Rows": ("process_rows", {}),
    "data.plant:StopRule": ("stop_rule", {}),
    "features.bed:BedModel": (
        "bed_model",
        {
            "rows": "grid_rows",
            "measured": "measured_outlets",
            "oxidising": "oxidation_span",
            "kinds": "input_kinds",
            "misfit_": "calibration_error",
        },
    ),
    "features.bed:BedView": ("bed_view", {}),
    "features.crosses:Crosses": ("crosses", {"raw": "is_stepped"}),
    "features.fields:FieldScale": ("field_scaler", {}),
    "features.history:BatchHistory": ("batch_history", {"starts": "start_columns", "kind": "column_kinds"}),
    "features.inputs:Excerpt": ("column_selector", {}),
    "features.inputs:Features": ("feature_pipeline", {}),
    "features.inputs:Tags": ("tag_view", {}),
    "features.mixtures:Mixtures": ("linear_combinations", {}),
    "features.windows:Windows": ("window_means", {"tag": "tag_indices", "window": "window_indices"}),
    "learners.base:Scaler": ("scaler", {}),
    "learners.linear:PartialLeastSquares": ("partial_least_squares", {}),
    "learners.linear:Ridge": ("ridge", {}),
    "learners.neighbours:Neighbours": ("k_neighbors", {}),
    "learners.networks:KerasNetwork": ("keras_network", {}),
    "learners.recurrent:BiGruAttention": ("bigru_attention", {}),
    "learners.small_network:SmallNetwork": ("small_network", {}),
    "learners.trees:ExtraTrees": ("extra_trees", {}),
    "learners.trees:LightGBM": ("lightgbm", {}),
    "learners.trees:RandomForest": ("random_forest", {}),
    "learners.trees:XGBoost": ("xgboost", {}),
    "stack.basis:Basis": ("basis", {"gains": "gain_columns"}),
    "stack.basis:Landmarks": ("nystroem_features", {}),
    "stack.blend:Blend": (
        "meta_learner",
        {
            "meta": "method",
            "following_": "feedback",
            "usual_residuals_": "reference_residuals",
            "anchor_": "validation_moment",
            "moment": "error_moment",
            "stretches": "log_width_factors",
        },
    ),
    "stack.bundle:Reference": ("reference_predictions", {}),
    "stack.design:Design": (
        "model_spec",
        {
            "warp": "target_transformer",
            "meta": "meta_method",
            "folds": "fold_count",
            "guard": "lab_filter",
            "screen": "fences",
            "findings": "diagnostics",
        },
    ),
    "stack.guard:Guard": (
        "lab_outlier_filter",
        {"warp": "target_transformer", "tracker": "kalman", "latest": "last_plausible_value"},
    ),
    "stack.member:Member": (
        "member",
        {"tracking": "kalman_config", "tracker": "kalman", "tuned_on": "tuning_count", "most_rows": "max_rows"},
    ),
    "stack.model:Ledger": ("feedback_log", {"newest": "newest_sampled"}),
    "stack.model:Model": (
        "model",
        {
            "warp": "target_transformer",
            "guard": "lab_filter",
            "blend": "meta_learner",
            "ledger": "feedback_log",
            "keep": "history_length",
            "patience": "max_lab_delay",
        },
    ),
    "stack.outliers:EwmaFences": ("ewma_fences", {"reach": "iqr_factor"}),
    "stack.tracker:Tracker": (
        "kalman_regressor",
        {
            "noise": "noise_variance",
            "rate": "decay_rates",
            "prior": "drift_covariance",
            "fixed": "fixed_variances",
            "column": "state_columns",
            "running": "statistics",
            "means": "state_means",
            "times": "state_times",
        },
    ),
    "stack.tuning:Tracking": (
        "kalman_config",
        {
            "fixed": "fit_weights",
            "landmarks": "landmark_count",
            "gains": "gain_count",
            "stretch": "segment_length",
            "stretches": "segment_count",
            "iterations": "max_iterations",
        },
    ),
    "stack.warp:Warp": ("target_transformer", {"ends": "fitted_range", "centre": "center", "spread": "scale"}),
}
LEARNER_FIELDS = {
    "seed": "random_state",
    "patience": "n_iter_no_change",
    "batch": "batch_size",
    "components": "n_components",
    "units": "hidden_layer_sizes",
    "floor": "whitening_floor",
    "penalty": "alpha",
    "steps": "max_steps",
}


def migrate_object(class_path: str, state: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the stored type name and fields of a format 1 object. An unknown `class_path` is returned unchanged."""
    type_name, renamed = TYPES.get(class_path.removeprefix("pipeline."), (class_path, {}))
    if "options" in state:  # A learner kept its parameters in one dictionary.
        state, renamed = state.pop("options")["items"] | state, LEARNER_FIELDS
    return type_name, {renamed.get(name, name.rstrip("_")): value for name, value in state.items()}
