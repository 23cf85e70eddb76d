"""The compiled Kalman filter loop, with an outlier test and a CUSUM test for steps (Page, 1954).

An innovation is a lab result minus its prediction, and its z-score is in predicted standard deviations. The target
is standardised. All thresholds here are heuristics.
"""

import numpy as np
from numba import njit

from pipeline.arrays import Array

STATISTIC_COUNT = 13
# Indices into `statistics`, whose order is stored format. VARIANCE_RATIO is the moving average of squared innovation
# over predicted variance. OUTLIER_RUN counts consecutive outliers that agree, and OUTLIER_RATE is a decaying count.
TIME, CUSUM_UP, CUSUM_DOWN, OUTLIER_RUN, LAST_OUTLIER, VARIANCE_RATIO, OUTLIER_RATE, LAST_VALUE = range(8)
# JUMP_RUN counts consecutive jumps, with their sign, and CALM_RUN the ordinary results since.
# LAST_REPORTED is the previous result, whereas LAST_VALUE is the previous accepted one. STEP_COUNT rises with
# each outlier that later results confirm, and is halved by each that they do not.
JUMP_RUN, CALM_RUN, LAST_Z_SCORE, LAST_REPORTED, STEP_COUNT = range(8, STATISTIC_COUNT)
# In z-scores. Lower values detect a step sooner, and give more false alarms.
CUSUM_SLACK, CUSUM_THRESHOLD = 1.25, 5.0
# The ratio averages about 33 results, and one result counts as at most three standard deviations.
VARIANCE_SMOOTHING, MAX_VARIANCE_FACTOR = 0.03, 9
# An outlier exceeds both limits of either (z-score, deviation) pair. Lower limits also delay more of the real steps.
LARGE_OUTLIER, SIGNIFICANT_OUTLIER = (5.5, 1.5), (10.0, 0.5)
# With these values, an outlier within two results of another raises the variance ratio.
OUTLIER_RATE_DECAY, MAX_OUTLIER_RATE = 0.75, 0.5
# Two outliers agree if their innovations are within a factor of 2.5, which leaves room for noise on a real step.
MIN_AGREEMENT_RATIO, MAX_AGREEMENT_RATIO = 0.4, 2.5
# A larger innovation needs two confirmations instead of one, because accepting it wrongly costs more.
LARGE_STEP = 2.5
MIN_STEP_COUNT = 1.0
# A result is weighted down only if it is this far from both its prediction and the result before. Where results are
# frequent and precise, a large z-score alone is usually a real move.
MIN_SURPRISING_DEVIATION = 1.0
# A result looks like another unit if it is JUMP_RATIOS[0] times its prediction, or the reverse, at a z-score over
# JUMP_Z_SCORES[0] outside the training range or JUMP_Z_SCORES[1] inside it. The smallest usual factor, from °C to °F,
# is 1.8. After JUMP_RUN_LENGTH of them, JUMP_RATIOS[1] and JUMP_Z_SCORES[2] suffice, until as many normal ones follow.
JUMP_RATIOS, JUMP_Z_SCORES, JUMP_RUN_LENGTH = (1.5, 1.25), (6.0, 12.0, 2.0), 3
# In another unit, two results differ by the unit's factor times a normal change. Outliers that differ by more than this
# many standard deviations, times the factor, show a plant in motion. The factor counts as at least that from °C to °F.
MOTION_Z_SCORE, MIN_UNIT_FACTOR = 6.0, 1.8


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def update_state(
    basis: Array,
    target: Array,
    time: Array,
    drift: tuple[Array, Array],
    noise_variance: float,
    robust_limit: float,
    step_index: int,
    jump_limits: Array,
    state: tuple[Array, Array, Array],
    history: Array,
) -> Array:
    """Run the filter over the results, and return whether each was accepted.

    Parameters:
        basis: For each result, the loading of each state.
        drift: The decay rates and the stationary covariance of the drifting states, which come first. State 0 is the
            slowest bias.
        robust_limit: The z-score beyond which a result counts less, unless it confirms the one before.
        step_index: The state that absorbs a large step. Other steps go to the slowest bias.
        jump_limits: If it has rows, outliers are rejected. For each result: the predictions below and above which it
            is a jump at each of `JUMP_RATIOS`, the z-score that a jump needs, which is NaN if it is confirmed, and
            the transformed zero.
        state: The mean, the covariance and the statistics, which are updated in place.
        history: Receives the mean after each of the last `len(history)` results.
    """
    (rates, prior), (mean, covariance, statistics) = drift, state
    result_count, state_count = basis.shape
    decay, loading, cross_covariance = np.ones(state_count), np.empty(state_count), np.empty(state_count)
    accepted = np.ones(result_count, np.bool_)
    for index in range(result_count):
        elapsed = time[index] - statistics[TIME]
        for i in range(state_count):  # numba takes seconds to compile an assignment to a slice.
            loading[i] = basis[index, i]
        for i in range(len(rates)):
            decay[i] = np.exp(-rates[i] * abs(elapsed))
        variance = noise_variance
        if elapsed > 0:
            statistics[TIME] = time[index]
            _propagate_state(mean, covariance, decay, prior)
        else:  # An out-of-order result describes an earlier state, so the drift since then counts as noise.
            for i in range(len(rates)):
                for j in range(len(rates)):
                    variance += loading[i] * loading[j] * prior[i, j] * (1 - decay[i] * decay[j])
            for i in range(len(rates)):
                loading[i] *= decay[i]
        innovation = target[index]
        for i in range(state_count):
            total = 0.0
            for j in range(state_count):
                total += covariance[i, j] * loading[j]
            cross_covariance[i] = total
            variance += total * loading[i]
            innovation -= loading[i] * mean[i]
        z_score = innovation / np.sqrt(variance * max(statistics[VARIANCE_RATIO], 1.0))
        if len(jump_limits):
            value, limits = target[index], jump_limits[index]
            if _detect_motion(value, innovation, z_score, limits[5], statistics):
                statistics[JUMP_RUN] = statistics[OUTLIER_RUN] = 0.0
                statistics[VARIANCE_RATIO] = max(statistics[VARIANCE_RATIO], 1.0) * (z_score / LARGE_OUTLIER[0]) ** 2
            else:
                is_inside = limits[4] == JUMP_Z_SCORES[1]
                is_jump = _detect_jump(value, innovation, z_score, limits, statistics)
                accepted[index] = not (is_jump or _detect_outlier(value, innovation, z_score, is_inside, statistics))
            statistics[LAST_REPORTED] = value
        if accepted[index]:
            deviation = min(abs(innovation), abs(target[index] - statistics[LAST_VALUE]))
            is_surprising = abs(z_score) > robust_limit and deviation > MIN_SURPRISING_DEVIATION
            statistics[LAST_VALUE] = target[index]
            ratio = min(innovation**2 / variance, MAX_VARIANCE_FACTOR * statistics[VARIANCE_RATIO])
            statistics[VARIANCE_RATIO] += VARIANCE_SMOOTHING * (ratio - statistics[VARIANCE_RATIO])
            if _detect_step(z_score, statistics):  # More variance in a state lets it absorb the step.
                i = step_index if abs(z_score) > LARGE_OUTLIER[0] else 0
                covariance[i, i] += innovation**2
                cross_covariance[i] += innovation**2 * loading[i]
                variance += (innovation * loading[i]) ** 2
            elif is_surprising and statistics[LAST_Z_SCORE] * np.sign(z_score) < robust_limit / 2:
                variance *= (z_score / robust_limit) ** 2
            statistics[LAST_Z_SCORE] = z_score
            for i in range(state_count):
                kalman_gain = cross_covariance[i] / variance
                mean[i] += kalman_gain * innovation
                for j in range(state_count):
                    covariance[i, j] -= kalman_gain * cross_covariance[j]
        if index >= result_count - len(history):
            for i in range(state_count):
                history[index - result_count + len(history), i] = mean[i]
    return accepted


@njit(cache=True, nogil=True)
def _propagate_state(mean: Array, covariance: Array, decay: Array, prior: Array) -> None:
    """Apply the time update: the drifting states decay towards zero mean and the covariance `prior`."""
    drift_count = len(prior)
    for i in range(len(mean)):
        mean[i] *= decay[i]
        for j in range(len(mean) if i < drift_count else drift_count):
            covariance[i, j] *= decay[i] * decay[j]
    for i in range(drift_count):
        for j in range(drift_count):
            covariance[i, j] += prior[i, j] * (1 - decay[i] * decay[j])


@njit(cache=True, nogil=True)
def _detect_motion(value: float, innovation: float, z_score: float, zero: float, statistics: Array) -> bool:
    """Return whether a result confirms the outlier before it in a way that no change of unit explains."""
    if not statistics[OUTLIER_RUN] or abs(statistics[JUMP_RUN]) >= JUMP_RUN_LENGTH or abs(z_score) < LARGE_OUTLIER[0]:
        return False
    prediction, previous_prediction = value - innovation, statistics[LAST_REPORTED] - statistics[LAST_OUTLIER]
    base = previous_prediction - zero
    factor = max((statistics[LAST_REPORTED] - zero) * base / (base**2 + 1e-12), MIN_UNIT_FACTOR)
    # With an offset, as in a temperature, the change is anywhere from none to the factor times the predicted one.
    half_change = factor * (prediction - previous_prediction) / 2
    excess = abs(value - statistics[LAST_REPORTED] - half_change) - abs(half_change)
    agrees = MIN_AGREEMENT_RATIO < innovation / statistics[LAST_OUTLIER] < MAX_AGREEMENT_RATIO
    return bool(agrees and excess > factor * MOTION_Z_SCORE * innovation / z_score)


@njit(cache=True, nogil=True)
def _detect_jump(value: float, innovation: float, z_score: float, limits: Array, statistics: Array) -> bool:
    """Update `statistics`, and return whether a result looks like another unit, or like a zero for "no result"."""
    prediction, sign = value - innovation, np.sign(innovation)
    if np.isnan(limits[4]):
        statistics[JUMP_RUN] = 0.0
        return False
    if abs(statistics[JUMP_RUN]) >= JUMP_RUN_LENGTH:
        is_far = prediction < limits[2] or prediction > limits[3]
        is_jump = is_far and z_score * np.sign(statistics[JUMP_RUN]) > JUMP_Z_SCORES[2]
        statistics[CALM_RUN] = 0.0 if is_jump else statistics[CALM_RUN] + 1
        if statistics[CALM_RUN] >= JUMP_RUN_LENGTH:
            statistics[JUMP_RUN] = 0.0
    else:
        # The last accepted value must be far too, or it is the prediction that has jumped.
        is_far = (
            max(prediction, statistics[LAST_VALUE]) < limits[0] or min(prediction, statistics[LAST_VALUE]) > limits[1]
        )
        is_jump = is_far and abs(z_score) > limits[4]
        run_length = statistics[JUMP_RUN] if statistics[JUMP_RUN] * sign > 0 else 0.0
        statistics[JUMP_RUN], statistics[CALM_RUN] = (run_length + sign) * is_jump, 0.0
    if is_jump:
        statistics[OUTLIER_RUN], statistics[LAST_OUTLIER] = statistics[OUTLIER_RUN] + 1, innovation
    return bool(is_jump)


@njit(cache=True, nogil=True)
def _detect_outlier(value: float, innovation: float, z_score: float, is_inside: bool, statistics: Array) -> bool:
    """Update `statistics`, and return whether to reject a result.

    A result that is far from both its prediction and the last accepted value is rejected, unless it agrees with the
    outlier before it or, beyond `LARGE_STEP`, with the two before it. On a plant whose outliers have proved to be
    real steps, one that `is_inside` the training range is accepted at once.
    """
    deviation = min(abs(innovation), 2 * abs(value - statistics[LAST_VALUE]))
    statistics[OUTLIER_RATE] *= OUTLIER_RATE_DECAY
    is_large = abs(z_score) > LARGE_OUTLIER[0] and deviation > LARGE_OUTLIER[1]
    if not (is_large or (abs(z_score) > SIGNIFICANT_OUTLIER[0] and deviation > SIGNIFICANT_OUTLIER[1])):
        if statistics[OUTLIER_RUN] and abs(value - statistics[LAST_REPORTED]) < abs(value - statistics[LAST_VALUE]):
            statistics[STEP_COUNT] += 1
        elif statistics[OUTLIER_RUN] == 1:
            statistics[STEP_COUNT] /= 2
        statistics[OUTLIER_RUN] = 0
        return False
    if statistics[OUTLIER_RATE] > MAX_OUTLIER_RATE:  # Frequent outliers suggest a volatile plant, not lab errors.
        statistics[VARIANCE_RATIO] = max(statistics[VARIANCE_RATIO], 1.0) * (1 + 2 * statistics[OUTLIER_RATE])
    statistics[OUTLIER_RATE] += 1
    run_length = statistics[OUTLIER_RUN]
    agrees = run_length > 0 and MIN_AGREEMENT_RATIO < innovation / statistics[LAST_OUTLIER] < MAX_AGREEMENT_RATIO
    statistics[OUTLIER_RUN], statistics[LAST_OUTLIER] = run_length + 1 if agrees else 1.0, innovation
    if statistics[OUTLIER_RUN] > (2 if abs(innovation) > LARGE_STEP else 1):
        statistics[STEP_COUNT] += 1
        return False
    return not (is_inside and statistics[STEP_COUNT] >= MIN_STEP_COUNT)


@njit(cache=True, nogil=True)
def _detect_step(z_score: float, statistics: Array) -> bool:
    """Update the two-sided CUSUM, and return whether it alarms. Clipping keeps one result alone from doing so."""
    clipped = min(max(z_score, -CUSUM_THRESHOLD), CUSUM_THRESHOLD)
    statistics[CUSUM_UP] = max(0.0, statistics[CUSUM_UP] + clipped - CUSUM_SLACK)
    statistics[CUSUM_DOWN] = max(0.0, statistics[CUSUM_DOWN] - clipped - CUSUM_SLACK)
    if max(statistics[CUSUM_UP], statistics[CUSUM_DOWN]) < CUSUM_THRESHOLD:
        return False
    statistics[CUSUM_UP] = statistics[CUSUM_DOWN] = 0.0
    return True
