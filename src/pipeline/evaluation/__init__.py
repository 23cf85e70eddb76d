"""Holdout scores, baselines and explanations of a trained model."""
