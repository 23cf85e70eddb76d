"""Commit a workspace's files, without the secrets that its working files may hold."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

from ruamel.yaml import YAML, MappingNode, YAMLError

from flows.adapters.files import write_atomically
from flows.adapters.git import commit_paths, pack_objects
from flows.adapters.redaction import redact_dvc_config
from flows.workspace.audit import copy_log_to_repository
from flows.workspace.paths import Workspace
from pipeline.errors import InputError

REPOSITORY_FILES = {
    ".gitignore": [
        *("/.labnow/", "/work/", "/reports/", "/live/", "/dvc_plots/", ".*.tmp"),
        # These override a global gitignore, since DVC refuses files of its own that git ignores.
        *("!/data/", "!/data/*.dvc", "!/models/", "!/models/*/", "!/models/*/*.dvc", "!/dvc.yaml", "!/dvc.lock"),
    ],
    ".dvcignore": ["__pycache__", ".*.tmp", "~$*", "/.labnow/"],
    # Git on Windows would change line ends, and so the hashes that DVC has recorded.
    ".gitattributes": ["/installed.txt -text", "/expectations/* -text", "/metrics/* -text"],
}


def commit_files(
    workspace: Workspace, paths: Sequence[Path], message: str, tag: str | None = None, params: bytes | None = None
) -> None:
    """Each commit includes the audit log. The caller holds the workspace's lock.

    Parameters:
        params: What to commit as params.yaml, instead of the working file.
    """
    redactors: dict[Path, Callable[[bytes], bytes]] = {
        workspace.params_file: redact_params,
        workspace.root / ".dvc" / "config": redact_dvc_config,
    }
    contents = {file: file.read_bytes() for file in redactors if file in paths and file.exists()}
    contents |= {} if params is None else {workspace.params_file: params}
    redacted = {file: redactors[file](content) for file, content in contents.items()}
    commit_paths(workspace.root, [*paths, *copy_log_to_repository(workspace)], redacted, message, tag)
    pack_objects(workspace.root)


@lru_cache(1)
def redact_params(content: bytes) -> bytes:
    """Set `webhook` to null, also where it is commented out, and keep every other byte."""
    try:
        document = YAML().compose(text := content.decode())
    except YAMLError, UnicodeError:
        raise InputError("params.yaml is not valid YAML in UTF-8, so it was not committed.") from None
    for key, value in reversed(document.value) if isinstance(document, MappingNode) else []:
        if key.value == "webhook" and not str(value.tag).endswith(":null"):
            start, end = value.start_mark.index, value.end_mark.index
            text = f"{text[:start]}null{text[start + len(text[start:end].rstrip()) :]}"
    return re.sub(r"(#[^\r\n]*\bwebhook: *)[\"']?https?://\S+", r"\1null", text).encode()


def update_repository_files(workspace: Workspace) -> None:
    """Append the lines of `REPOSITORY_FILES` that are missing."""
    for name, lines in REPOSITORY_FILES.items():
        file = workspace.root / name
        present = file.read_bytes().splitlines() if file.exists() else []
        if missing := [line for line in map(str.encode, lines) if line not in present]:
            write_atomically(file, b"\n".join([*present, *missing, b""]))
