"""live/status.csv, which a historian reads, and the events that follow from the latest predictions."""

import csv
import errno
import io
import time
from collections.abc import Callable
from typing import Any

from flows.adapters.console import format_current_time
from flows.adapters.files import write_atomically
from flows.adapters.webhook import Event
from flows.workspace.paths import Workspace
from pipeline.errors import ServiceError

LAB_STATUS_DELAY = 5  # seconds; both statuses already rest on hours of evidence, so this only lets a backlog pass
STATUS_COLUMNS = ("time", "prediction", "lower", "upper", "status", "version")
# Programs may read the columns by position, so these follow the heartbeat.
CONTROL_COLUMNS = ("status_code", "base_prediction", "correction", "control_value")
FLAG_COLUMNS = ("correction_limited", "feedback_frozen")


class Heartbeat:
    def __init__(self, workspace: Workspace, notify: Callable[[str, Event, str], None]) -> None:
        self.workspace, self.notify, self._last_beat = workspace, notify, format_current_time()
        self._lab_statuses: dict[str, tuple[str, float, bool]] = {}  # with since when, and whether it was sent
        self._stopped: dict[str, bool] = {}

    def write_status(self, responses: dict[str, dict[str, Any]], is_healthy: bool) -> None:
        """`responses` has each sensor's latest prediction. The heartbeat advances only while `is_healthy`."""
        self._last_beat = format_current_time() if is_healthy else self._last_beat
        table = csv.writer(text := io.StringIO(), lineterminator="\n")
        table.writerow(["sensor", *STATUS_COLUMNS, "stale", "heartbeat", *CONTROL_COLUMNS, *FLAG_COLUMNS])
        for name, response in responses.items():
            values = (response[key] for key in STATUS_COLUMNS)
            control = [*(response[key] for key in CONTROL_COLUMNS), *(int(response[key]) for key in FLAG_COLUMNS)]
            table.writerow([name, *values, int(response["stale"]), self._last_beat, *control])
            is_stopped = response["stale"] and response["status"] == "down"
            if is_stopped and not self._stopped.get(name, True):
                self.notify(name, Event.STALE, response["reason"])
            self._stopped[name] = is_stopped
            self._notify_lab_status(name, response["status"], response["reason"])
        try:
            if self.workspace.exists:  # Writing would make a workspace that was moved anew.
                write_atomically(self.workspace.root / "live" / "status.csv", text.getvalue())
        except OSError as error:
            if error.errno == errno.ENOSPC:  # Prefect then starts no night, so none would report it.
                raise ServiceError("The disk is full. No night can run, and no posted row is stored.") from error
            raise

    def _notify_lab_status(self, name: str, status: str, reason: str) -> None:
        """Notify once of a `disagrees` or `unchecked` that lasts. A tag fault hides it, but does not end it."""
        if status in (Event.DISAGREES, Event.UNCHECKED, "ok", "weak"):
            previous, since, was_sent = self._lab_statuses.get(name, ("", 0.0, False))
            since, was_sent = (since, was_sent) if status == previous else (time.monotonic(), False)
            if status in Event and not was_sent and (was_sent := time.monotonic() - since >= LAB_STATUS_DELAY):
                self.notify(name, Event(status), reason)
            self._lab_statuses[name] = status, since, was_sent
