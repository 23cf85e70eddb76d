"""When a prediction is near enough to a limit to tell the operator."""

import datetime
from collections.abc import Callable
from typing import Any

from flows.adapters.console import format_current_time
from flows.adapters.webhook import Event
from flows.ingest.alerts import EndCause, StoredAlert, read_alerts, save_alert
from flows.ingest.journal import Journal
from pipeline.settings import Limits

# Of being off specification. The hysteresis keeps an alert from chattering.
RAISE_PROBABILITY, CLEAR_PROBABILITY = 0.5, 0.2
# An alert that ended for want of a prediction goes on if that returns so soon. A heuristic that covers a restart.
MAX_SUSPENSION = datetime.timedelta(minutes=10)


def list_alert_texts(limits: Limits) -> dict[str, str]:
    """By the field of the answer that holds each limit's probability."""
    sides = {"p_below": ("under", limits.low), "p_above": ("over", limits.high)}
    return {
        key: f"Risk of being {word} the limit of {limit:.15g}"
        for key, (word, limit) in sides.items()
        if limit is not None
    }


class AlertTracker:
    """The alert is a function of the latest answer, the limits and, for the hysteresis, the last stored alert."""

    def __init__(self, journal: Journal, notify: Callable[[Event, str], None]) -> None:
        self._journal, self._notify = journal, notify
        self.last = next(iter(read_alerts(journal, 1)), None)

    def describe_alert(self, response: dict[str, Any], limits: Limits) -> dict[str, Any]:
        """Return the alert's fields for `response`. It stores nothing, and needs no lock."""
        last = self._get_continuing()
        texts = list_alert_texts(limits) if response["prediction"] is not None else {}
        thresholds = {last.text: CLEAR_PROBABILITY} if last else {}
        raised = [text for key, text in texts.items() if response[key] >= thresholds.get(text, RAISE_PROBABILITY)]
        new = [text for text in raised if text not in thresholds]
        current = last if raised and not new else None
        return {
            "alert": next(iter(new + raised), ""),
            "alert_id": current.id if current else None,
            "alert_since": current.raised_at if current else None,
            "alert_acknowledged": bool(current and current.acknowledged_by),
            "alert_acknowledged_by": current.acknowledged_by if current else None,
        }

    def update_log(self, response: dict[str, Any], limits: Limits) -> None:
        """Store and announce what `response` changes. The caller has a transaction open."""
        last, text = self.last, response["alert"]
        if last and response["alert_id"] == last.id:
            self.save_changes(last, ended_at=None, end_cause=None)
            return
        if last and not last.is_cleared:
            self._end_alert(last, response, limits)
        if text:
            fields = {"text": text, "time": response["time"], "prediction": response["prediction"]}
            alert = StoredAlert(id=last.id + 1 if last else 1, raised_at=format_current_time(), **fields)
            save_alert(self._journal, alert)
            self.last = alert
            self._notify(Event.ALERT, f"{text}.")

    def save_changes(self, alert: StoredAlert, **changes: Any) -> StoredAlert:
        if (changed := alert.model_copy(update=changes)) != alert:
            save_alert(self._journal, changed)
            self.last = changed if self.last and self.last.id == alert.id else self.last
        return changed

    def _end_alert(self, alert: StoredAlert, response: dict[str, Any], limits: Limits) -> None:
        """Without a prediction nothing is known to be within the limits, so the webhook is told only later."""
        cause: EndCause = "no prediction" if response["prediction"] is None else "within the limits"
        cause = cause if alert.text in list_alert_texts(limits).values() else "limit changed"
        ending = {} if alert.ended_at else {"ended_at": format_current_time(), "end_cause": cause}
        self.save_changes(alert, is_cleared=cause != "no prediction", **ending)
        if cause != "no prediction" and not response["alert"]:
            text = "The limit was changed or removed." if cause == "limit changed" else "Back within the limits."
            self._notify(Event.ALERT_CLEARED, text)

    def _get_continuing(self) -> StoredAlert | None:
        """The last alert, if it is present or only suspended."""
        if not (last := self.last) or last.is_cleared:
            return None
        now = datetime.datetime.now(datetime.UTC)
        return None if last.ended_at and now - datetime.datetime.fromisoformat(last.ended_at) > MAX_SUSPENSION else last
