"""Applied changes of settings, for the audit trail.

A commit of params.yaml is its own entry. What applies without a commit is logged by the first process that uses it.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from filelock import FileLock

from flows.adapters.files import write_atomically
from flows.adapters.git_objects import FileRevision, list_file_revisions, read_committed_file
from flows.adapters.redaction import remove_url_credentials
from flows.workspace.audit import UNKNOWN_ACTOR, Actor, AuditEntry, Change, hash_text, record_changes
from flows.workspace.paths import Workspace
from flows.workspace.settings import parse_params
from pipeline.errors import InputError
from pipeline.settings import Params
from pipeline.settings.differences import iterate_differences

CHANGED, COMMITTED = "setting changed", "setting committed"
TRAILERS = re.compile(r"\n\nUser: (?P<user>.+)\nSource: (?P<source>command|nightly)(?:\nReason: (?P<reason>.*))?\Z")


def record_applied_settings(workspace: Workspace, params: Params, actor: Actor = UNKNOWN_ACTOR) -> None:
    """Log how the applied `params` differ from those of the previous call, or else from the committed ones."""
    file, current = workspace.local_directory / "applied-settings.json", _dump_params(params)
    with FileLock(file.with_suffix(".lock")):
        stored = None
        with suppress(FileNotFoundError, ValueError):  # Validation adds the defaults of keys that an upgrade brought.
            stored = Params.model_validate_json(file.read_bytes()).model_dump(mode="json")
        if stored != current:
            committed = _parse_revision(read_committed_file(workspace.root, workspace.params_file)) or current
            previous = stored or committed | {"webhook": current["webhook"]}
            with record_changes(workspace, actor, list(_iterate_changes(previous, current))):
                write_atomically(file, json.dumps(current), 0o600)


def add_trailers(message: str, actor: Actor) -> str:
    """Name `actor` in a commit message, since git's author is only the machine's setting."""
    return f"{message}\n\nUser: {actor.user}\nSource: {actor.source}" + f"\nReason: {actor.reason}" * bool(actor.reason)


def iterate_committed_changes(workspace: Workspace) -> Iterator[AuditEntry]:
    previous: dict[str, Any] | None = None
    for revision in list_file_revisions(workspace.root, workspace.params_file):
        if current := _parse_revision(revision.content):  # An invalid file applies nothing.
            for change in _iterate_changes(previous or current | {"sensors": {}}, current):
                entry_id = hash_text(f"{revision.commit} {change.sensor} {change.subject}")
                yield AuditEntry(**dict(change) | _get_authorship(revision), id=entry_id, time=revision.time)
            previous = current


def drop_repeated_changes(entries: list[AuditEntry], committed_ids: set[str]) -> Iterator[AuditEntry]:
    """A change may be both logged and committed. The later one stays only where it names the author of an edit."""
    latest: dict[tuple[str, str], AuditEntry] = {}
    for entry in entries:
        if entry.action == CHANGED:
            previous, latest[entry.sensor, entry.subject] = latest.get((entry.sensor, entry.subject)), entry
            if previous and previous.new == entry.new:
                if previous.source == "file" and entry.id in committed_ids and entry.source != "nightly":
                    yield entry.model_copy(update={"action": COMMITTED})
                continue
        yield entry


def _get_authorship(revision: FileRevision) -> dict[str, Any]:
    if match := TRAILERS.search(revision.message):
        return match.groupdict("")
    return {"user": revision.author, "source": "commit", "reason": " ".join(revision.message.split())}


def _iterate_changes(old: dict[str, Any], new: dict[str, Any]) -> Iterator[Change]:
    blocks = {"": (old | {"sensors": None}, new | {"sensors": None})}
    blocks |= {name: (old["sensors"].get(name), new["sensors"].get(name)) for name in old["sensors"] | new["sensors"]}
    for sensor, (before, after) in blocks.items():
        differences = iterate_differences(before, after) if before and after else [("all settings", before, after)]
        for key, old_value, new_value in differences:
            yield Change(action=CHANGED, sensor=sensor, subject=key, old=_redact(old_value), new=_redact(new_value))


def _parse_revision(content: bytes) -> dict[str, Any] | None:
    """labnow's own commits have no `webhook`, so those of git are not compared."""
    with suppress(InputError):
        return _dump_params(parse_params(content)) | {"webhook": None}
    return None


def _dump_params(params: Params) -> dict[str, Any]:
    """The webhook's address is a secret. Its digest is enough to show a change."""
    return params.model_dump(mode="json") | {
        "webhook": params.webhook and f"https://{hash_text(params.webhook)[:8]}.hidden"
    }


def _redact(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redact(item) for key, item in value.items()}
    return remove_url_credentials(value) if isinstance(value, str) else value
