"""Give a version that was saved without an input monitor and a calibration both, from what it did save.

Its predictions, ranges and probabilities stay what they were.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from pipeline.ensemble.calibration import fit_calibration
from pipeline.ensemble.model import Model
from pipeline.features.monitor import InputMonitor
from pipeline.inference.manifest import Manifest
from pipeline.online.lab_log import LabLog

RANGE_Z_SCORE = 1.6449  # such a version took each side of its 90% range as half of a normal distribution
STD_PER_RANGE = 1 / 6  # stands in for the tags' standard deviations, which it did not save


def upgrade_model(model: Model, manifest: Manifest, holdout: pd.DataFrame) -> None:
    from scipy.special import ndtr

    values, z_scores = model.target_transformer.fitted_range, np.linspace(-8, 8, 32_001)
    calibration = fit_calibration(values, holdout["time"].to_numpy()).add_test(model.target_transformer, holdout)
    distribution = np.array([z_scores / RANGE_Z_SCORE, ndtr(z_scores)])
    model.calibration = replace(calibration, error_distribution=distribution, overdue_widening=0.0)
    model.lab_log, model.arrival_log = LabLog.create_empty(), model.feedback_log

    cleaner, explanations = model.features.cleaner, manifest.details.tags
    gains = np.array([abs(explanations[tag].gain) if tag in explanations else 0.0 for tag in cleaner.tags_])
    count, std = len(gains), STD_PER_RANGE * (cleaner.high_ - cleaner.low_)
    region = cleaner.typical_, std, cleaner.low_, cleaner.high_, np.zeros((count, count)), np.zeros(count)
    sensitivity = gains / max(manifest.metrics.rmse_accepted, 1e-12)
    model.features.monitor = InputMonitor(sensitivity, *region, np.zeros(1), np.zeros((1, count)), [])
