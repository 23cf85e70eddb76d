"""A sensor's saved versions, which one is live, and why.

One small file holds the pointer and the log, so that they change together or not at all.
"""

import datetime
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock
from pydantic import Field

from flows.adapters.console import format_current_time
from flows.adapters.files import write_atomically
from flows.adapters.git_objects import read_committed_file
from flows.adapters.webhook import Event
from flows.workspace.audit import UNKNOWN_ACTOR, Actor, AuditEntry, append_entries, hash_text
from flows.workspace.paths import Workspace
from pipeline.errors import InputError, require_known_format
from pipeline.policy.state import Decision, Outcome, PolicyState, StoredModel

FORMAT = 2
SWITCHES = {Outcome.PROMOTED: "promoted", Outcome.ROLLED_BACK: "rolled back"}  # as the audit trail's actions
MANUAL_FIELDS = ("live", "previous", "cooldown_count")  # of the state; what `promote` and `rollback` set


class VersionRecord(StoredModel):
    created: str
    rmse: float
    rmse_last_lab: float
    simulated: bool
    made_from: list[str] | None = None  # the digests of the costly stages' outputs


class LoggedDecision(Decision):
    time: str


class RegistryState(PolicyState):
    format: int = FORMAT
    versions: dict[str, VersionRecord] = {}
    cached_outputs: list[str] = Field(default=[], alias="cached")  # of the costly stages, in DVC's cache
    active_warnings: list[str] = Field(default=[], alias="told")
    pending_notifications: list[tuple[Event, str, str]] = Field(default=[], alias="untold")  # from before the outbox
    night_seconds: int = 0
    decisions: list[LoggedDecision] = []


def lock_registry(workspace: Workspace, sensor: str) -> BaseFileLock:
    """Held only while the file is read, changed and written. It is reentrant."""
    return FileLock(workspace.local_directory / f"registry-{sensor}.lock", is_singleton=True)


class Registry:
    """A run that changes a sensor's registry has one instance of it, and holds the workspace's lock.

    `promote` and `rollback` do not wait for that lock. Their choice stands, whatever the run decides after it.

    Parameters:
        actor: To whom the decisions that it records are attributed.
    """

    def __init__(self, workspace: Workspace, sensor: str, actor: Actor = UNKNOWN_ACTOR) -> None:
        self.actor = actor
        self.workspace, self.sensor, self.directory = workspace, sensor, workspace.get_models_directory(sensor)
        self.file = self.directory / "registry.json"
        self.state = self._read_state()
        self._saved_state = self.state.model_dump(mode="json")
        self._manual_choice: RegistryState | None = None  # the state that a person has left since this was loaded

    def resolve_version(self, version: str | None = None) -> str:
        """The name of a kept version, given as `v3` or `3`; by default, of the live one."""
        if version is None:
            if self.state.live is None:
                advice = "Pick one with `labnow promote`." if self.state.versions else "Run `labnow train`."
                raise InputError(f"The sensor {self.sensor} has no live version yet. {advice}")
            return self.state.live
        if (name := f"v{version.removeprefix('v')}") not in self.state.versions:
            kept = ", ".join(self.state.versions) or "none"
            raise InputError(f"The sensor {self.sensor} has no version {version!r}; it has {kept}.")
        return name

    def get_git_tag(self, version: str) -> str:
        return f"{self.sensor}-{version}"

    def get_pointer_file(self, version: str) -> Path:
        return self.directory / f"{version}.dvc"

    def get_next_version(self, git_tags: Sequence[str] = ()) -> str:
        """`git_tags` also name the versions of other branches, whose numbers are taken."""
        names = [*map(self.get_git_tag, self.state.versions), *git_tags]
        numbers = [int(match[1]) for name in names if (match := re.fullmatch(self.get_git_tag(r"v(\d+)"), name))]
        return f"v{1 + max(numbers, default=0)}"

    def record_decision(self, decision: Decision) -> Decision:
        """Changes `decision` if a person has chosen a version meanwhile."""
        decision.sensor, intended = self.sensor, self.state.live
        decision.user, decision.source = self.actor.user, self.actor.source
        with self.lock_state():
            if self._manual_choice:
                decision.version = self.state.live
                if decision.outcome in SWITCHES and intended != self.state.live:
                    decision.outcome, decision.proposed = Outcome.KEPT, intended
                    decision.reason += (
                        f" {self.state.live} was chosen by hand during this run, and stays live. "
                        f"To switch all the same: `labnow promote {intended}`."
                    )
            decision.reason += f" Reason given: {self.actor.reason}" if self.actor.reason else ""
            self.state.decisions.append(LoggedDecision(time=format_current_time(), **decision.model_dump()))
            self.save_state()
        if decision.outcome in SWITCHES:
            # The registry has the entry already. This copy outlasts a `git reset`, or the sensor's removal.
            with suppress(OSError):
                entry = self.list_switches()[-1]
                append_entries(
                    self.workspace, [entry.model_copy(update={"time": datetime.datetime.now().astimezone()})]
                )
        return decision

    def list_switches(self) -> list[AuditEntry]:
        """The promotions and rollbacks, as entries of the audit trail."""
        decisions = self.state.decisions
        return [
            AuditEntry.model_validate(
                decision.model_dump(include={"time", "sensor", "reason"})
                | {"id": hash_text(f"{self.sensor} {index} {decision.time} {decision.version}")}
                | {"user": decision.user or UNKNOWN_ACTOR.user, "source": decision.source or UNKNOWN_ACTOR.source}
                | {"action": SWITCHES[decision.outcome], "subject": "live version", "new": decision.version}
                | {"old": decisions[index - 1].version if index else None}
            )
            for index, decision in enumerate(decisions)
            if decision.outcome in SWITCHES
        ]

    def list_proposals(self) -> list[LoggedDecision]:
        """The decisions since the last switch that await a person: the latest to promote, and to roll back."""
        state = self.state
        recent = itertools.takewhile(lambda each: each.outcome not in SWITCHES, reversed(state.decisions))
        kept = [each for each in recent if each.outcome == Outcome.KEPT]
        # Each night with new data repeats its advice to roll back for as long as that holds.
        rollbacks = [each for each in kept[:1] if each.proposed and each.proposed == state.previous]
        promotions = [each for each in kept if each.proposed in state.versions and each.proposed != state.previous]
        return [*rollbacks, *promotions[:1]]

    def save_state(self) -> None:
        with self.lock_state():
            if (content := self.state.model_dump(mode="json")) != self._saved_state or self.is_rewound:
                write_atomically(self.file, json.dumps(content, indent=1) + "\n")
                self._saved_state = content

    @contextmanager
    def lock_state(self) -> Iterator[None]:
        """Take in any `promote` or `rollback` since the last save, and keep out others until the block ends."""
        with lock_registry(self.workspace, self.sensor):
            stored, saved_count = self._read_state(), len(self._saved_state["decisions"])
            if len(stored.decisions) > saved_count:
                self.state.decisions[saved_count:saved_count] = stored.decisions[saved_count:]
                self._manual_choice, self._saved_state = stored, stored.model_dump(mode="json")
            for name in MANUAL_FIELDS if self._manual_choice else ():
                setattr(self.state, name, getattr(self._manual_choice, name))
            yield

    def _read_state(self) -> RegistryState:
        """`dvc exp apply` writes back the registry from the time of its experiment. The committed one then holds."""
        committed = read_committed_file(self.workspace.root, self.file)  # first, as a run writes before it commits
        text = self.file.read_bytes() if self.file.exists() else None
        state = RegistryState() if text is None else self._parse_state(text)
        self.is_rewound = False
        if committed and committed != text:
            with suppress(InputError):
                later = self._parse_state(committed)
                self.is_rewound = len(later.decisions) > len(state.decisions)
                return later if self.is_rewound else state
        return state

    def _parse_state(self, text: bytes) -> RegistryState:
        advice = f"Restore it alone, with `git restore models/{self.sensor}/registry.json`."
        try:
            if not isinstance(content := json.loads(text), dict) or "format" not in content:
                raise ValueError("it has no `format`")
            require_known_format(self.file, content["format"], FORMAT)
            state = _migrate_state(RegistryState.model_validate(content))
            if state.live is not None and state.live not in state.versions:
                raise ValueError(f"the live version {state.live} is not among its versions")
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self.file} is damaged ({error}). {advice}") from error
        return state


def _migrate_state(state: RegistryState) -> RegistryState:
    """Format 1 has no users, and names a version that awaits approval only in the reason."""
    for decision in state.decisions if state.format == 1 else []:
        if match := re.search(r"`labnow promote (v\d+)`", decision.reason):
            decision.proposed = match[1]
    state.format = FORMAT
    return state
