"""The stored type and field names of every `Serializable` class.

The names are format and never change. When a class moves, update its path; when an attribute is renamed, write its
field as `stored_name:attribute`. Otherwise a field is stored under its attribute's name, less a trailing underscore.
"""

# Stored type name: the class's path below `pipeline`, and its fields.
STORED_TYPES = {
    "cleaner": (
        "data.cleaning:Cleaner",
        "stop_rule tags_ step_ max_gap_ low_ typical_ high_ max_jump_ overdue_after_ frozen_after_ max_hold_ "
        "idle_rule tag_delays flicker_ restarts_after_stop computed_tags computed_limits_",
    ),
    "dataset": (
        "data.dataset:Dataset",
        "rows results input_tags feedback stop_rule specimens label_noise tag_delays computed_tags",
    ),
    "lab_results": ("data.dataset:LabResults", "time value reported batch flags"),
    "process_rows": ("data.dataset:ProcessRows", "time values batch tags grade"),
    "block_index": ("data.blocks:BlockIndex", "names row_counts column_count"),
    "stored_dataset": ("data.blocks:StoredDataset", "dataset blocks format"),
    "stop_rule": ("data.dataset:StopRule", "tag above below settle"),
    "idle_rule": ("data.stops:IdleRule", "tags levels is_decisive"),
    "calibration": (
        "ensemble.calibration:Calibration",
        "value_range usual_silence max_silence error_scale error_distribution overdue_widening",
    ),
    "fold_result": ("ensemble.fold_fitting:FoldResult", "member predictions"),
    "result_cache": ("ensemble.fold_fitting:ResultCache", "entries"),
    "member": (
        "ensemble.member:Member",
        "name view learner kalman_config kalman tuning_count max_rows lab_history prior_weight signed_view",
    ),
    "moving_window_member": (
        "ensemble.window_member:MovingWindowMember",
        "name view learner kalman_config kalman tuning_count max_rows lab_history prior_weight signed_view "
        "process is_hidden",
    ),
    "meta_learner": (
        "ensemble.meta_learner:MetaLearner",
        "method feedback_ log_ages_ weights_ intercepts_ widths_ reference_residuals_ validation_moment_ error_moment "
        "recent_weights log_width_factors asymmetry_ scatters prior_weights",
    ),
    "feedback_log": ("online.feedback_log:FeedbackLog", "reported newest_sampled"),
    "model": (
        "ensemble.model:Model",
        "features target_transformer lab_filter members meta_learner feedback_log feedback history_length "
        "trained_until last_sampled max_lab_delay bounds weak calibration stage_forecaster lab_log arrival_log "
        "non_negative_until excursion lab_meta_learner",
    ),
    "model_spec": (
        "ensemble.spec:ModelSpec",
        "features target_transformer members meta_method fold_count feedback lab_filter fences box_plot diagnostics "
        "dead_times signs",
    ),
    "batch_summary": ("features.batch_summary:BatchSummary", "columns lookback names"),
    "joined_views": ("features.joined:JoinedViews", "views names lookback warmup"),
    "transport_delay": ("features.transport:TransportDelay", "tag_index seconds flow_index usual_flow"),
    "transport_view": ("features.transport:TransportView", "delays names lookback warmup"),
    "bed_model": (
        "features.bed:BedModel",
        "inputs grid_rows windboxes measured_outlets oxidation_span constants input_kinds calibration_error_",
    ),
    "bed_view": ("features.bed:BedView", "model scale architecture weights names losses"),
    "linear_combinations": ("features.combinations:LinearCombinations", "names weights constants unsigned"),
    "crosses": ("features.crosses:Crosses", "columns low width is_stepped crosses names"),
    "field_scaler": ("features.fields:FieldScaler", "mean spread"),
    "grade_indicators": ("features.grades:GradeIndicators", "view grades names lookback warmup"),
    "batch_history": ("features.history:BatchHistory", "columns start_columns fluxes step lookback names column_kinds"),
    "column_selector": ("features.inputs:ColumnSelector", "columns names"),
    "feature_pipeline": ("features.inputs:FeaturePipeline", "cleaner views monitor"),
    "samples": (
        "features.inputs:Samples",
        "time x batch grade filled is_valid condition tag_index novelty causes is_far value reported flags",
    ),
    "tag_view": ("features.inputs:TagView", "columns names"),
    "input_monitor": (
        "features.monitor:InputMonitor",
        "sensitivity mean std low high residual_matrix residual_limits ages remainders grades start_range "
        "computed_count",
    ),
    "stage_forecaster": ("features.stages:StageForecaster", "learners widths"),
    "stage_summary": ("features.stages:StageSummary", "names lookback starts"),
    "target_transformer": ("features.target:TargetTransformer", "power offset fitted_range center scale"),
    "window_means": ("features.windows:WindowMeans", "tag_indices windows window_indices step names lookback warmup"),
    "reference_predictions": ("inference.bundle:ReferencePredictions", "rows predictions"),
    "scaler": ("learners.base:Scaler", "shift factor"),
    "partial_least_squares": (
        "learners.linear:PartialLeastSquares",
        "random_state signs n_components scaler_ weights_ intercept_",
    ),
    "ridge": ("learners.linear:Ridge", "random_state signs scaler_ weights_ intercept_"),
    "general_regression": ("learners.neighbors:GeneralRegression", "random_state std scaler_ x_ y_"),
    "k_neighbors": ("learners.neighbors:KNeighbors", "random_state n_neighbors p scaler_ x_ y_"),
    "keras_network": ("learners.networks:KerasNetwork", "random_state depth epochs n_iter_no_change scaler_ layers_"),
    "bigru_attention": (
        "learners.recurrent:BiGruAttention",
        "random_state epochs batch_size n_iter_no_change scaler_ weights_",
    ),
    "small_network": (
        "learners.small_network:SmallNetwork",
        "random_state hidden_layer_sizes whitening_floor alpha max_steps signs ridge_ whitening_ layers_",
    ),
    "extra_trees": (
        "learners.trees:ExtraTrees",
        "random_state n_estimators max_depth max_features max_samples min_samples_leaf min_samples_split "
        "monotonic_cst trees_",
    ),
    "gradient_boosting": (
        "learners.trees:GradientBoosting",
        "random_state n_estimators learning_rate max_depth trees_",
    ),
    "lightgbm": (
        "learners.trees:LightGBM",
        "random_state num_iterations learning_rate num_leaves max_depth min_data_in_leaf feature_fraction max_bin "
        "extra_trees monotone_constraints trees_",
    ),
    "random_forest": (
        "learners.trees:RandomForest",
        "random_state n_estimators max_depth max_features max_samples min_samples_leaf min_samples_split "
        "monotonic_cst trees_",
    ),
    "xgboost": (
        "learners.trees:XGBoost",
        "random_state n_estimators learning_rate max_depth min_child_weight subsample colsample_bytree reg_alpha "
        "reg_lambda trees_",
    ),
    "basis": ("online.basis:Basis", "scaler gain_columns kernels"),
    "nystroem_features": ("online.basis:NystroemFeatures", "columns weights points whitening"),
    "ewma_fences": ("online.ewma_fences:EwmaFences", "alpha iqr_factor"),
    "lab_outlier_filter": (
        "online.lab_filter:LabOutlierFilter",
        "view target_transformer kalman limits last_plausible_value",
    ),
    "lab_history": ("online.lab_history:LabHistory", "summaries reported newest_sampled"),
    "last_result": ("online.lab_history:LastResult", "random_state trend"),
    "moving_window_process": (
        "online.moving_window:MovingWindowProcess",
        "input_columns scaler kernel numbers points targets times result_count",
    ),
    "space_time_kernel": (
        "online.space_time_kernel:SpaceTimeKernel",
        "inverse_lengths decay_rates variances noise_variance",
    ),
    "lab_log": ("online.lab_log:LabLog", "time value z_score accepted novelty causes"),
    "kalman_regressor": (
        "online.regressor:KalmanRegressor",
        "basis noise_variance decay_rates drift_covariance fixed_variances state_columns covariance statistics "
        "state_means state_times robust_limit signs unconstrained_mean",
    ),
    "kalman_config": (
        "online.tuning:KalmanConfig",
        "view fit_weights landmark_count learn_lengths gain_count segment_length segment_count max_iterations signs",
    ),
}
