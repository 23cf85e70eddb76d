"""Atomic writes, and secrets in files."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pipeline.errors import InputError


def write_atomically(path: Path, content: str | bytes, mode: int = 0o666) -> None:
    with open_atomically(path, mode) as file:
        file.write(content.encode() if isinstance(content, str) else content)


@contextmanager
def open_atomically(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Readers see the old file or the new one, even after a crash or on a full disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with open(temporary, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def read_secret(file: Path) -> str:
    """A missing or blank secret is replaced with a random one."""
    from filelock import FileLock

    with FileLock(file.with_suffix(".lock")):
        if not (secret := file.read_text("utf-8-sig", "replace").strip() if file.exists() else ""):
            write_atomically(file, secret := secrets.token_urlsafe(24), 0o600)
    if not secret.isprintable():
        raise InputError(f"{file} must hold one line of UTF-8 text. Save it so, or empty it to get a random one.")
    return secret
