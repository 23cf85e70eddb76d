"""A sensor's past and present alerts, in its journal."""

from typing import Literal

from pydantic import BaseModel

from flows.ingest.journal import Journal

type EndCause = Literal["within the limits", "limit changed", "no prediction"]


class Alert(BaseModel):
    """`time` is that of the row that raised it; the other times are this machine's. The names are a stored format."""

    id: int
    text: str
    time: str
    prediction: float
    raised_at: str
    ended_at: str | None = None
    end_cause: EndCause | None = None
    acknowledged_by: str | None = None
    acknowledged_at: str | None = None


class StoredAlert(Alert):
    is_cleared: bool = False  # whether the webhook has been told of its end


def save_alert(journal: Journal, alert: StoredAlert) -> None:
    journal.database.execute("REPLACE INTO alerts VALUES (?, ?)", (alert.id, alert.model_dump_json()))


def read_alert(journal: Journal, alert_id: int) -> StoredAlert | None:
    stored = journal.database.execute("SELECT alert FROM alerts WHERE id = ?", [alert_id]).fetchone()
    return StoredAlert.model_validate_json(stored[0]) if stored else None


def read_alerts(journal: Journal, max_count: int) -> list[StoredAlert]:
    """The newest first."""
    rows = journal.database.execute("SELECT alert FROM alerts ORDER BY id DESC LIMIT ?", [max_count])
    return [StoredAlert.model_validate_json(text) for (text,) in rows]
