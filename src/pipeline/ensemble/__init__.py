"""The stacked ensemble: folds, members, the meta-learner and prediction ranges."""
