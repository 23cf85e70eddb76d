import re

from pipeline.policy.state import Decision, Evidence, Outcome
from pipeline.report.decision import escape_markdown, format_decision


def test_a_decision_has_its_version_then_warnings_then_named_figures():
    warnings = ["Drift: the tag *flow* has left its range."]
    evidence = Evidence(results=1200, challenger=0.51234, champion=0.49876, p_better=0.759712, warnings=warnings)
    reason = f"The new model is not clearly better than v3. Changed: folds: 3 to 5. {warnings[0]}"
    decision = Decision(outcome=Outcome.KEPT, reason=reason, version="v3", evidence=evidence, changes=["folds: 3 to 5"])
    text = format_decision(decision, "silica", "%")
    headings = ["silica: kept v3 live", "Warnings", "Reason", "What changed", "Figures"]
    assert re.findall(r"^#+ (.*)", text, re.MULTILINE) == headings
    assert text.count("has left its range") == text.count("3 to 5") == 1
    for expected in (r"\*flow\*", "- folds: 3 to 5", "| 1,200 |", "| 0.512 % |", "too weak (p-value 0.76;"):
        assert expected in text
    assert not re.search(r"^ {4}|p_better", text, re.MULTILINE)  # A code block would not wrap.


def test_a_decision_without_a_live_version_or_figures():
    decision = Decision(outcome=Outcome.BLOCKED, reason="Validation failed.", version=None)
    assert format_decision(decision, "a", "") == "# a: blocked, no version is live\n\n## Reason\n\nValidation failed."


def test_a_decision_names_the_version_that_awaits_approval():
    decision = Decision(outcome=Outcome.KEPT, reason="It is better than v1.", version="v1", proposed="v2")
    assert format_decision(decision, "a", "").startswith("# a: kept v1 live; v2 awaits approval\n")


def test_users_text_starts_no_markup():
    assert escape_markdown("![a](b)\n# c | <i>") == r"!\[a\](b) \# c \| \<i\>"
    assert [escape_markdown(text) for text in ("- a", "1. b", "1.5")] == [r"\- a", r"1\. b", "1.5"]
