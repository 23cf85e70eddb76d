"""The audit log: one JSON line for each change, in a file for each month.

An entry is appended under .labnow/audit/, which neither git nor DVC rewrites. Each commit copies it to audit/.
"""

import datetime
import getpass
import hashlib
import json
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from filelock import FileLock
from pydantic import AwareDatetime, BaseModel, Field, JsonValue

from flows.adapters.files import write_atomically
from flows.adapters.git_objects import read_committed_directory
from flows.workspace.paths import Workspace
from pipeline.errors import InputError, describe_error, require_known_format

FORMAT = 1
FAILED, DAMAGED = "failed", "damaged"  # actions that describe the log itself
MAX_REASON_LENGTH = 1000  # characters; a few sentences, as each is committed to git
type Source = Literal["api", "command", "nightly", "commit", "file"]


class Actor(NamedTuple):
    """Who makes a change, through which interface, and why."""

    user: str
    source: Source
    reason: str = ""


NIGHTLY_ACTOR, UNKNOWN_ACTOR = Actor("labnow", "nightly"), Actor("unknown", "file")


class Change(BaseModel):
    action: str = Field(description="such as `lab corrected` or `promoted`")
    sensor: str = ""
    subject: str = Field("", description="what was changed: a sampled time, a key of params.yaml or a user")
    old: JsonValue = None
    new: JsonValue = None
    reason: str = ""


class AuditEntry(Change):
    """Field names are format."""

    format: int = FORMAT
    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    time: AwareDatetime = Field(description="by the wall clock")
    user: str
    source: Source


_parsed_files: dict[str, tuple[bytes, list[AuditEntry]]] = {}  # a cache, by file name


def get_command_actor(reason: str = "") -> Actor:
    """The operating system's account that runs this process."""
    if len(reason) > MAX_REASON_LENGTH:
        raise InputError(f"--reason has {len(reason):,} characters; the limit is {MAX_REASON_LENGTH:,}.")
    try:
        user = getpass.getuser()
    except OSError:  # a container's bare uid
        user = f"uid{os.getuid()}"
    return Actor(user, "command", " ".join(reason.encode(errors="replace").decode().split()))


@contextmanager
def record_changes(workspace: Workspace, actor: Actor, changes: Sequence[Change]) -> Iterator[list[AuditEntry]]:
    """Write the entries to the disk, then run the block that makes the changes. Validate them before this call.

    The block does not run if the entries cannot be written. If it raises, a `failed` entry lists their ids.
    """
    append_entries(workspace, entries := create_entries(actor, changes))
    try:
        yield entries
    except Exception as error:
        failure = Change(action=FAILED, old=[entry.id for entry in entries], reason=describe_error(error))
        with suppress(OSError):
            append_entries(workspace, create_entries(actor, [failure] if entries else []))
        raise


def create_entries(actor: Actor, changes: Sequence[Change]) -> list[AuditEntry]:
    shared = {"time": datetime.datetime.now().astimezone(), "user": actor.user, "source": actor.source}
    return [AuditEntry(**dict(change) | shared | {"reason": change.reason or actor.reason}) for change in changes]


def append_entries(workspace: Workspace, entries: Sequence[AuditEntry]) -> None:
    """All of `entries` are on the disk when it returns, and none if it raises."""
    if not entries:
        return
    content = "".join(json.dumps(entry.model_dump(mode="json")) + "\n" for entry in entries).encode()
    (directory := _get_local_directory(workspace)).mkdir(exist_ok=True)
    file = directory / f"{datetime.datetime.now(datetime.UTC):%Y-%m}.jsonl"
    with _lock_log(workspace), file.open("a+b", buffering=0) as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(size - 1, 0))
        # A line that a crash has cut short is terminated, and is then reported as damaged.
        content = b"\n" * (stream.read(1) not in (b"", b"\n")) + content
        try:
            while content:
                content = content[stream.write(content) :]
            os.fsync(stream.fileno())
        except OSError:
            stream.truncate(size)
            raise


def read_entries(workspace: Workspace) -> list[AuditEntry]:
    """The entries of all copies, in the order written. A line that cannot be parsed gives a `damaged` entry."""
    return [entry for name, content in _merge_copies(workspace).items() for entry in _get_entries(name, content)]


def find_failed_ids(entries: Sequence[AuditEntry]) -> dict[str, str]:
    """The error, by the id of each entry whose change was not acknowledged."""
    failures = [(entry.old, entry.reason) for entry in entries if entry.action == FAILED]
    return {str(entry_id): error for ids, error in failures if isinstance(ids, list) for entry_id in ids}


def hash_text(text: str) -> str:
    """An id for an entry that is derived from another record, and must be the same each time."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def copy_log_to_repository(workspace: Workspace) -> list[Path]:
    """Bring audit/ up to date, and return its files. The caller holds the workspace's lock, and commits them."""
    contents = {workspace.audit_directory / name: content for name, content in _merge_copies(workspace).items()}
    for file, content in contents.items():
        if not file.exists() or file.read_bytes() != content:
            write_atomically(file, content)
    return list(contents)


def _merge_copies(workspace: Workspace) -> dict[str, bytes]:
    """By file name, the union of the lines at HEAD, in audit/ and in .labnow/audit/, so that each repairs the rest."""
    copies = list(read_committed_directory(workspace.root, workspace.audit_directory).items())
    with _lock_log(workspace):
        for directory in (workspace.audit_directory, _get_local_directory(workspace)):
            copies += [(file.name, file.read_bytes()) for file in directory.glob("*.jsonl")]
    lines: dict[str, dict[bytes, None]] = {}
    for name, content in copies:
        if name.endswith(".jsonl"):
            lines.setdefault(name, {}).update(dict.fromkeys(filter(None, content.splitlines())))
    return {name: b"".join(line + b"\n" for line in lines[name]) for name in sorted(lines)}


def _get_entries(name: str, content: bytes) -> list[AuditEntry]:
    """Only a file's latest content is cached, since that of the present month changes with each entry."""
    if not (cached := _parsed_files.get(name)) or cached[0] != content:
        cached = _parsed_files[name] = content, _parse_lines(name, content)
    return cached[1]


def _parse_lines(name: str, content: bytes) -> list[AuditEntry]:
    entries: list[AuditEntry] = []
    for number, line in enumerate(content.splitlines(), 1):
        try:
            require_known_format(f"audit/{name}", (fields := json.loads(line))["format"], FORMAT)
            entries.append(AuditEntry.model_validate(fields))
        except InputError:
            raise
        except ValueError, KeyError, TypeError:
            text, subject = line.decode(errors="replace"), f"audit/{name}, line {number}"
            (entry,) = create_entries(UNKNOWN_ACTOR, [Change(action=DAMAGED, subject=subject, old=text)])
            entries.append(entry.model_copy(update={"id": subject} | ({"time": entries[-1].time} if entries else {})))
    return entries


def _get_local_directory(workspace: Workspace) -> Path:
    return workspace.local_directory / "audit"


def _lock_log(workspace: Workspace) -> FileLock:
    return FileLock(workspace.local_directory / "audit.lock")
