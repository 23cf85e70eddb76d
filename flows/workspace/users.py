"""Named users of the API and the pages. The file is under .labnow/, so that no commit holds a token's hash."""

import hashlib
import re
import secrets
from enum import StrEnum
from functools import lru_cache
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from flows.adapters.console import format_current_time
from flows.adapters.files import write_atomically
from flows.workspace.audit import NIGHTLY_ACTOR, UNKNOWN_ACTOR, Actor, Change, record_changes
from flows.workspace.paths import Workspace
from pipeline.errors import InputError, require_known_format

FORMAT = 1
TOKEN_PREFIX = "labnow_"  # so that no token starts with a dash, and secret scanners can match it
TOKEN_BYTES = 32  # too many to guess, so a fast hash without salt is enough
NAME_PATTERN = re.compile(r"\w([\w.@' -]{0,62}[\w.])?")


class Role(StrEnum):
    """Each has the rights of those before it."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ENGINEER = "engineer"

    def includes_role(self, other: Role) -> bool:
        return list(Role).index(self) >= list(Role).index(other)


class User(BaseModel, frozen=True):
    name: str
    role: Role

    def to_actor(self, reason: str = "") -> Actor:
        return Actor(self.name, "api", " ".join(reason.split()))


PASSWORD_USER = User(name="password", role=Role.ENGINEER)
RESERVED_NAMES = PASSWORD_USER.name, NIGHTLY_ACTOR.user, UNKNOWN_ACTOR.user


class StoredUser(User, frozen=True):
    token_sha256: str
    created: str


class UsersFile(BaseModel):
    format: int
    users: list[StoredUser] = []


def read_users(file: Path) -> list[StoredUser]:
    """It reads the file on each call, so that a removal takes effect at once."""
    try:
        return _parse_users(file, file.read_bytes())
    except FileNotFoundError:
        return []


def find_user(file: Path, token: bytes) -> User | None:
    digest = hashlib.sha256(token).hexdigest().encode()
    matches = (user for user in read_users(file) if secrets.compare_digest(user.token_sha256.encode(), digest))
    return next((User(name=user.name, role=user.role) for user in matches), None)


def add_user(workspace: Workspace, name: str, role: Role, actor: Actor) -> str:
    """Return the token, which is stored nowhere."""
    if not NAME_PATTERN.fullmatch(name):
        raise InputError(
            f"{name!r} is not a valid user name. Use up to 64 letters, digits, spaces and . _ - @ ', "
            "and start with a letter or a digit."
        )
    if name.casefold() in RESERVED_NAMES:
        raise InputError(f"The user name {name!r} is reserved for the audit trail. Choose another.")
    token = TOKEN_PREFIX + secrets.token_urlsafe(TOKEN_BYTES)
    digest = hashlib.sha256(token.encode()).hexdigest()
    with _lock_users(workspace):
        users = read_users(workspace.users_file)
        if taken := [user.name for user in users if user.name.casefold() == name.casefold()]:
            raise InputError(f"The user {taken[0]} exists already. For a new token or role, remove and add the user.")
        added = StoredUser(name=name, role=role, token_sha256=digest, created=format_current_time())
        _write_users(workspace, [*users, added], actor, Change(action="user added", subject=name, new=role.value))
    return token


def remove_user(workspace: Workspace, name: str, actor: Actor) -> None:
    with _lock_users(workspace):
        users = {user.name: user for user in read_users(workspace.users_file)}
        if name not in users:
            raise InputError(f"There is no user {name!r}; the workspace has {', '.join(users) or 'none'}.")
        change = Change(action="user removed", subject=name, old=users.pop(name).role.value)
        _write_users(workspace, list(users.values()), actor, change)


def _write_users(workspace: Workspace, users: list[StoredUser], actor: Actor, change: Change) -> None:
    with record_changes(workspace, actor, [change]):
        write_atomically(workspace.users_file, UsersFile(format=FORMAT, users=users).model_dump_json(indent=1), 0o600)


@lru_cache(1)
def _parse_users(file: Path, content: bytes) -> list[StoredUser]:
    try:
        stored = UsersFile.model_validate_json(content)
    except ValidationError:  # Its text would quote the hashes.
        raise InputError(f"{file} is damaged. Restore it, or delete it and add the users again.") from None
    require_known_format(file, stored.format, FORMAT)
    return stored.users


def _lock_users(workspace: Workspace) -> FileLock:
    return FileLock(workspace.local_directory / "users.lock")
