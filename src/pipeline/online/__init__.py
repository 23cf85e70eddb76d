"""Kalman filters that learn from each lab result, and the screening of those results."""
