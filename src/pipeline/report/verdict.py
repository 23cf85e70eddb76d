"""The scores in plain sentences, verdict first."""

from dataclasses import dataclass

from pipeline.evaluation.explanations import find_leaking_tags
from pipeline.evaluation.scores import MIN_TAG_BENEFIT
from pipeline.inference.manifest import Metrics, TrainingDetails
from pipeline.settings import Limits, PrepareSettings

MAX_SET_ASIDE_SHARE = 0.2  # a heuristic: more than typing errors can explain
MIN_COVERAGE = 0.8  # of the 90% range: twice as many misses as it promises
MIN_TEST_RESULTS = 20  # with fewer, a true 90% range falls under MIN_COVERAGE too often for that check to mean much


@dataclass(frozen=True)
class Verdict:
    """It is favourable only without `objections`."""

    title: str
    objections: list[str]
    lines: list[str]


def format_amount(value: float, units: str) -> str:
    number = f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"
    return f"{number} {units}".strip()


def judge_scores(
    metrics: Metrics, details: TrainingDetails, settings: PrepareSettings, limits: Limits | None, max_rmse: float | None
) -> Verdict:
    failures = _list_failures(metrics, settings, max_rmse)
    objections = failures + _list_doubts(metrics)
    objections += [
        f"{tag} alone explains {details.tags[tag].r2_alone:.0%} of the target's variance. If it is itself a lab "
        "result, or computed from one, the scores are too good: remove it from `tags` in params.yaml."
        for tag in find_leaking_tags(details.tags)
    ]
    title = "Failed its test" if failures else "Use with caution" if objections else "Passed its test"
    lines = [line for line in describe_verdict(metrics, settings, limits, max_rmse) if line not in objections]
    return Verdict(title, objections, lines)


def describe_verdict(
    metrics: Metrics, settings: PrepareSettings, limits: Limits | None = None, max_rmse: float | None = None
) -> list[str]:
    """`limits` is the specification, and `max_rmse` the plant's acceptance criterion."""

    def format_error(value: float) -> str:
        return format_amount(value, settings.units)

    lab_only = f"filtering the lab results {format_error(metrics.rmse_lab_only)}, " if metrics.rmse_lab_only else ""
    lines = [
        *dict.fromkeys([*_list_failures(metrics, settings, max_rmse), _describe_benefit(metrics, settings)]),
        *_list_doubts(metrics),
        f"Its {'simulated ' * settings.simulated}error (RMSE) is {format_error(metrics.rmse)} on the latest "
        f"{metrics.results:,} lab results, unseen in training. Holding the last lab value gives "
        f"{format_error(metrics.rmse_last_lab)}, {lab_only}PLS {format_error(metrics.rmse_pls)}, and the average "
        f"{format_error(metrics.rmse_average)}.",
    ]
    if max_rmse is not None and not metrics.exceeds_rmse(max_rmse):
        doubt = ", though its interval reaches beyond that" * ((metrics.rmse_high or 0) > max_rmse)
        lines.append(f"The error meets `max_rmse`, {format_error(max_rmse)}{doubt}.")
    if metrics.coverage >= MIN_COVERAGE:
        lines.append(f"The 90% range held {metrics.coverage:.0%} of those results.")
    if metrics.set_aside:
        lines.append(
            f"{metrics.set_aside:,} of the results looked wrong; "
            f"without those the error is {format_error(metrics.rmse_accepted)}."
        )
    if metrics.rmse_low is not None and metrics.rmse_high is not None:
        interval = f"{format_amount(metrics.rmse_low, '')} to {format_error(metrics.rmse_high)}"
        lines.append(f"The error's own 90% interval is {interval}.")
    if limits and limits.low is not None and limits.high is not None:
        width = limits.high - limits.low
        lines.append(f"The error is {metrics.rmse / width:.0%} of the specification's width of {format_error(width)}.")
    if metrics.label_noise:
        lines.append(f"The error is {metrics.rmse / metrics.label_noise:.1f} times the lab's repeatability.")
        lines.append(
            f"Sampling alone scatters a lab result by {format_error(metrics.label_noise)}, so the "
            f"ceiling on R² is about {metrics.r2_ceiling:.2f}; this model reaches {metrics.r2:.2f}."
        )
    if not settings.feedback:
        lines.append("The lab delay is unknown, so lab results do not correct the predictions.")
    elif metrics.rmse_without_feedback:
        lines.append(f"Without lab feedback its error is {format_error(metrics.rmse_without_feedback)}.")
    elif metrics.tag_benefit is not None:
        lines.append("Most lab results have no reported time, so none corrects the predictions.")
    return lines


def _list_failures(metrics: Metrics, settings: PrepareSettings, max_rmse: float | None) -> list[str]:
    failures = []
    if max_rmse is not None and metrics.exceeds_rmse(max_rmse):
        limit = format_amount(max_rmse, settings.units)
        failures.append(f"This model is not accurate enough: its error is above `max_rmse`, {limit}.")
    if _is_weak(metrics):
        failures.append(_describe_benefit(metrics, settings))
    return failures


def _list_doubts(metrics: Metrics) -> list[str]:
    doubts = []
    if metrics.coverage < MIN_COVERAGE:
        doubts.append(f"The 90% range held only {metrics.coverage:.0%} of the test's results, so do not rely on it.")
    if metrics.results < MIN_TEST_RESULTS:
        doubts.append(f"The test has only {metrics.results} lab results, too few to rely on its scores.")
    if metrics.set_aside > MAX_SET_ASIDE_SHARE * metrics.results:
        doubts.append(
            f"{metrics.set_aside / metrics.results:.0%} of the test's results were set aside. Has the lab changed its "
            "unit? If they are real, list their period under `confirmed`."
        )
    return doubts


def _is_weak(metrics: Metrics) -> bool:
    """A version without `tag_benefit` was saved when any advantage counted, however small."""
    limit = (1 - MIN_TAG_BENEFIT) * min(metrics.rmse_last_lab, metrics.rmse_average)
    return metrics.weak or (metrics.tag_benefit is None and metrics.rmse > limit)


def _describe_benefit(metrics: Metrics, settings: PrepareSettings) -> str:
    remark = " (Simulated plant.)" * settings.simulated
    if metrics.tag_benefit is None:
        comparison = "no better, or not clearly so," if _is_weak(metrics) else "better"
        return f"This model is {comparison} than the last lab value and the average.{remark}"
    benefit, interval = metrics.tag_benefit, f"{metrics.tag_benefit_low:.0%} to {metrics.tag_benefit_high:.0%}"
    if not metrics.weak:
        return (
            f"The tags help: this model has {benefit:.0%} less error (90% interval: {interval}) "
            f"than the best use of lab results alone.{remark}"
        )
    return (
        "The tags add little or nothing: this model is no better, or not clearly so, than the best use of lab results "
        f"alone. It lowers that error by {benefit:.0%} (90% interval: {interval}).{remark}"
    )
