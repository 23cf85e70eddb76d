"""Read from a git repository without starting git, which is slow to poll and may be absent where one only predicts."""

import datetime
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple


class FileRevision(NamedTuple):
    commit: str
    author: str
    time: datetime.datetime  # of the commit
    message: str
    content: bytes


def read_committed_file(root: Path, file: Path) -> bytes:
    """The content at HEAD; empty if there is none."""
    from dulwich.errors import NotGitRepository
    from dulwich.repo import Repo

    with suppress(NotGitRepository, KeyError), Repo(root) as repository:
        return repository[_find_object(repository, _get_head(repository), file.relative_to(root))].as_raw_string()
    return b""


def read_committed_directory(root: Path, directory: Path) -> dict[str, bytes]:
    """The content at HEAD of each entry, by its name."""
    from dulwich.errors import NotGitRepository
    from dulwich.repo import Repo

    with suppress(NotGitRepository, KeyError), Repo(root) as repository:
        tree: Any = repository[_find_object(repository, _get_head(repository), directory.relative_to(root))]
        return {item.path.decode(errors="replace"): repository[item.sha].as_raw_string() for item in tree.items()}
    return {}


def list_file_revisions(root: Path, file: Path) -> list[FileRevision]:
    """The commits on HEAD's first-parent line that changed `file`, oldest first."""
    from dulwich.errors import NotGitRepository
    from dulwich.repo import Repo

    with suppress(NotGitRepository, KeyError), Repo(root) as repository:
        commit, history = _get_head(repository), []
        with suppress(KeyError, IndexError):  # The file, a shallow clone or the history ends.
            while True:
                history.append((commit, _find_object(repository, commit, file.relative_to(root))))
                commit = repository[commit.parents[0]]
        older_blobs = [*(blob for _, blob in history[1:]), None]
        return [
            _create_revision(commit, repository[blob].as_raw_string())
            for (commit, blob), older_blob in zip(history, older_blobs, strict=False)
            if blob != older_blob
        ][::-1]
    return []


def _create_revision(commit: Any, content: bytes) -> FileRevision:
    author, message = (text.decode(errors="replace").strip() for text in (commit.author, commit.message))
    time = datetime.datetime.fromtimestamp(commit.commit_time).astimezone()
    return FileRevision(commit.id.decode(), author, time, message, content)


def _get_head(repository: Any) -> Any:
    """`dvc exp run` commits its experiment on a detached HEAD. Its baseline then counts."""
    baseline = b"refs/exps/exec/EXEC_BASELINE"
    is_detached = not (repository.refs.read_ref(b"HEAD") or b"").startswith(b"ref: ")
    return repository[repository.refs[baseline] if is_detached and baseline in repository.refs else repository.head()]


def _find_object(repository: Any, commit: Any, path: Path) -> Any:
    from dulwich.object_store import tree_lookup_path

    return tree_lookup_path(repository.__getitem__, commit.tree, path.as_posix().encode())[1]
