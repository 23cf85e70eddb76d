"""Calls to DVC, and reads of its files. Run as a module, this file is the process that pushes."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from flows.adapters.dvc_host import DvcHost
from flows.adapters.dvc_yaml import install_yaml_cache, parse_document
from flows.adapters.files import write_atomically
from flows.adapters.processes import run_command
from pipeline.errors import InputError, TimeLimitError

_HOSTS: dict[Path, DvcHost] = {}


@contextmanager
def share_dvc_host(root: Path) -> Iterator[DvcHost]:
    """The DVC commands in `root` share one process, which starts on demand and ends with the outermost block."""
    if root in _HOSTS:
        yield _HOSTS[root]
        return
    host = _HOSTS[root] = DvcHost(root)
    try:
        yield host
    finally:
        del _HOSTS[root]
        host.stop_process()


def run_dvc(
    root: Path, *arguments: str, on_line: Callable[[str], None] | None = None, deadline: float | None = None
) -> str:
    with share_dvc_host(root) as host:
        return host.run_command(arguments, on_line, deadline)


def is_stage_current(root: Path, stage: str) -> bool:
    return "{}" in run_dvc(root, "status", "--json", "--with-deps", stage).splitlines()  # among any warnings


def read_config(root: Path) -> Any:
    from dvc.config import Config, ConfigError

    try:
        return Config(str(root / ".dvc"))
    except ConfigError as error:
        raise InputError(f"DVC's settings in {root / '.dvc'} are not valid: {error}") from error


def read_dvc_file(file: Path) -> Any:
    """The content of dvc.lock or of a .dvc file, which must not be modified."""
    return parse_document(file.read_text("utf-8", "replace"))


def get_cache_file(cache_directory: Path, digest: str) -> Path:
    return cache_directory / "files" / "md5" / digest[:2] / digest[2:]


def get_cache_directory(root: Path) -> Path:
    """`dvc cache dir` may have moved it."""
    return Path(read_config(root)["cache"].get("dir") or root / ".dvc" / "cache")


def list_cached_listings(cache_directory: Path) -> set[str]:
    """The digests of the directories that it holds."""
    return {file.parent.name + file.name for file in cache_directory.glob("files/md5/*/*.dir")}


class PushJob(BaseModel):
    requests: list[dict[str, Any]] = []  # the arguments of each `Repo.push`; DVC's command line cannot name tags
    listings: list[str] = []  # digests of directories to push as well, whose files `requests` cover
    remotes: list[str]
    queried: list[str]  # digests to look for on `remotes` afterwards


def run_push_job(root: Path, job: PushJob, deadline: float) -> set[str]:
    """Return those of `job.queried` that every one of `job.remotes` holds."""
    write_atomically(job_file := root / ".dvc" / "tmp" / "labnow-push.json", job.model_dump_json())
    try:
        output = run_command(root, "dvc push", [sys.executable, "-P", "-m", __name__, str(job_file)], deadline=deadline)
    except TimeLimitError:
        raise TimeLimitError(
            "`dvc push` had not ended by the time limit, and goes on next night. Check that the remote answers."
        ) from None
    return set(json.loads(output.splitlines()[-1]))


def _execute_push_job(job: PushJob) -> list[str]:
    from dvc.repo import Repo
    from dvc_data.hashfile.hash_info import HashInfo

    install_yaml_cache()

    class WorkingConfigRepo(Repo):
        # DVC would push a tag with that tag's settings, which lack today's remote and every secret.
        config = read_config(Path.cwd())

    with WorkingConfigRepo(".") as repo:
        for request in job.requests:
            repo.push(**request)
        if job.listings:
            repo.cloud.push([HashInfo("md5", digest) for digest in job.listings])
        found = job.queried
        for name in job.remotes:  # DVC uploads a directory's listing only after all of its files.
            found = found and list(repo.cloud.get_remote_odb(name, "push").list_oids_exists(found))
        return found


if __name__ == "__main__":
    try:
        print("\n" + json.dumps(_execute_push_job(PushJob.model_validate_json(Path(sys.argv[1]).read_bytes()))))
    except Exception as error:  # Each kind of remote has its own family of errors.
        sys.exit(f"{error} {error.__cause__ or ''}")
