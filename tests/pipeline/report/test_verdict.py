import pytest

from pipeline.report.verdict import describe_verdict, judge_scores

RELEASED = {"tag_benefit": None, "weak": False, "rmse_last_lab": 1.0, "rmse_average": 2.0}


@pytest.mark.parametrize(
    ("scores", "max_rmse", "title", "objection"),
    [
        ({}, None, "Passed its test", None),
        ({"coverage": 0.4}, None, "Use with caution", "held only 40%"),
        ({"results": 12}, None, "Use with caution", "only 12 lab results"),
        ({"set_aside": 30}, None, "Use with caution", "30% of the test's results were set aside"),
        ({"weak": True}, None, "Failed its test", "add little or nothing"),
        ({}, 1e-6, "Failed its test", "above `max_rmse`"),
        (RELEASED | {"rmse": 0.999}, None, "Failed its test", "no better"),
        (RELEASED | {"rmse": 0.5}, None, "Passed its test", None),
    ],
)
def test_a_verdict_is_favourable_only_if_earned(candidate, sensor_settings, scores, max_rmse, title, objection):
    metrics = candidate.metrics.model_copy(update={"coverage": 0.9, "results": 100, "set_aside": 0} | scores)
    verdict = judge_scores(metrics, candidate.details, sensor_settings.prepare, None, max_rmse)
    assert verdict.title == title
    assert [objection in text for text in verdict.objections] == [True] * bool(objection)
    # The command line and notebooks get the same sentences.
    assert {*verdict.objections, *verdict.lines} == {
        *describe_verdict(metrics, sensor_settings.prepare, None, max_rmse)
    }


def test_a_likely_leak_is_an_objection(candidate, sensor_settings):
    details = candidate.details.model_copy(deep=True)
    details.tags["flow"].r2_alone = 0.99
    verdict = judge_scores(candidate.metrics, details, sensor_settings.prepare, None, None)
    assert "flow alone explains 99%" in verdict.objections[-1]
