"""A night that fails as a whole, or hangs, makes no decision. The webhook must be notified all the same."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from flows.adapters.console import log_progress
from flows.adapters.processes import limit_commands
from flows.adapters.webhook import ALL_SENSORS, Event
from flows.workspace.last_night import record_night
from flows.workspace.notifications import flush_notifications, notify
from flows.workspace.paths import Workspace
from flows.workspace.recovery import lock_workspace
from flows.workspace.settings import load_params
from pipeline.durations import parse_duration
from pipeline.errors import LabnowError, describe_error
from pipeline.policy.state import Decision, Outcome

GRACE_PERIOD = 600  # seconds past the time limit in which a night may still store its work and notify


class SensorsBlockedError(LabnowError):
    """Fails the flow run, once every sensor has had its turn."""

    def __init__(self, decisions: list[Decision]) -> None:
        blocked = [decision for decision in decisions if decision.outcome == Outcome.BLOCKED]
        super().__init__("; ".join(f"{decision.sensor}: {decision.reason}" for decision in blocked))
        self.decisions = decisions


@contextmanager
def supervise_night(workspace: Workspace, grace_period: float = GRACE_PERIOD) -> Iterator[None]:
    """Lock the workspace for a night, and notify of its failure. Waiting for the lock counts toward its time."""
    flush_notifications(workspace)
    try:
        with record_night(workspace):
            time_limit = parse_duration(load_params(workspace).nightly.time_limit)
            deadline = time.monotonic() + time_limit
            with (
                _exit_on_timeout(workspace, time_limit + grace_period),
                limit_commands(workspace.root, deadline),
                lock_workspace(workspace, deadline),
            ):
                yield
    except SensorsBlockedError:
        raise
    except Exception as error:
        notify_failure(workspace, f"The night failed: {describe_error(error)}")
        raise


def notify_failure(workspace: Workspace, text: str) -> None:
    notify(workspace, ALL_SENSORS, Event.FAILED, text)


@contextmanager
def _exit_on_timeout(workspace: Workspace, timeout: float) -> Iterator[None]:
    """A call that never returns would keep every later night waiting. The next run cleans up, as after any kill."""

    def exit_process() -> None:
        text = "The night hung past `nightly.time_limit` and was ended. The Prefect UI shows its last step."
        try:
            notify_failure(workspace, text)
            log_progress(f"labnow: {text}")
        finally:
            os._exit(1)

    timer = threading.Timer(timeout, exit_process)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
