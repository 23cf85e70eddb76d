"""Commit a sensor's work to git and DVC, and push it to DVC's default remote."""

from pathlib import Path
from typing import Any

from flows.adapters.console import log_progress
from flows.adapters.dvc import PushJob, read_config, run_dvc, run_push_job
from flows.adapters.git import list_tags
from flows.registry.backups import list_backup_remotes, load_backup_check, record_backups
from flows.registry.listings import list_superseded_listings
from flows.registry.retention import get_version_digest, record_stage_outputs
from flows.registry.store import Registry
from flows.workspace.commits import commit_files
from flows.workspace.paths import Workspace
from pipeline.errors import LabnowError
from pipeline.inference.bundle import read_manifest
from pipeline.policy.state import Decision


def describe_decision(decision: Decision) -> str:
    """As a commit message."""
    return f"{decision.sensor}: {decision.outcome}, {decision.version or 'none'} is live\n\n{decision.reason}"


def commit_registry(registry: Registry, decision: Decision, *other_paths: Path) -> None:
    commit_files(registry.workspace, [registry.file, *other_paths], describe_decision(decision))


def commit_sensor(registry: Registry, message: str, params: bytes | None = None) -> None:
    """Also finishes the work of a run that was interrupted after its decision. `params` is as for `commit_files`."""
    root, sensor = registry.workspace.root, registry.sensor
    if new := [version for version in registry.state.versions if not registry.get_pointer_file(version).exists()]:
        run_dvc(root, "add", *(f"models/{sensor}/{version}" for version in new))
    record_stage_outputs(registry)
    paths = registry.workspace.list_committed_paths(sensor)
    commit_files(registry.workspace, paths, message, find_missing_tag(registry), params)


def find_missing_tag(registry: Registry) -> str | None:
    """A tag promises that its commit rebuilds the version, which holds only while that is the candidate."""
    if not (latest := next(reversed(registry.state.versions), None)):
        return None
    tag, candidate = registry.get_git_tag(latest), registry.workspace.get_work_directory(registry.sensor) / "candidate"
    directories = [each for each in (registry.directory / latest, candidate) if (each / "manifest.json").exists()]
    if len(directories) < 2 or tag in list_tags(registry.workspace.root):
        return None
    # The reports differ, since a version's names the version.
    saved, built = (read_manifest(directory).checksums | {"report.html": ""} for directory in directories)
    return tag if saved == built else None


def push_sensors(workspace: Workspace, data_names: dict[Registry, str], deadline: float) -> None:
    """Push to the default remote, and record for retention what it holds. Without one, only ask the other remotes.

    Parameters:
        data_names: The name of each sensor's data directory, by its registry.
    """
    registries = list(data_names)
    listings = {each.sensor: list_superseded_listings(workspace, each.sensor) for each in registries}
    versions = {each.sensor: [get_version_digest(each, name) for name in each.state.versions] for each in registries}
    queried = {sensor: {*listings[sensor], *filter(None, versions[sensor])} for sensor in listings}
    job = PushJob(remotes=list(list_backup_remotes(workspace)), queried=sorted(set().union(*queried.values())))
    if is_pushing := bool(read_config(workspace.root)["core"].get("remote")):
        job.requests = [request for sensor in data_names.items() for request in _list_push_requests(*sensor)]
        job.listings = [digest for digests in listings.values() for digest in digests]
    try:
        found = run_push_job(workspace.root, job, deadline)
    except LabnowError as error:
        if is_pushing:
            raise
        log_progress(f"Old versions stay, since a remote could not be asked for them: {error}")
        return
    for sensor, digests in queried.items():
        record_backups(workspace, sensor, digests & found)


def _list_push_requests(registry: Registry, data_name: str) -> list[dict[str, Any]]:
    """The inputs of each version that the remote lacks go too, since its own night may have had no remote."""
    root, sensor = registry.workspace.root, registry.sensor
    data = [f"data/{file.name}" for file in root.glob(f"data/{data_name}.dvc")]
    inputs = [f"encoder@{sensor}", f"select@{sensor}", *data]
    versions = [f"models/{sensor}/{file.name}" for file in registry.directory.glob("*.dvc")]
    requests: list[dict[str, Any]] = [{"targets": [*inputs, *versions]}]
    is_backed_up = load_backup_check(registry.workspace, sensor)
    unpushed = [name for name in registry.state.versions if not is_backed_up(get_version_digest(registry, name))]
    if tags := sorted({*map(registry.get_git_tag, unpushed)}.intersection(list_tags(root))):
        requests.append({"targets": inputs, "revs": tags, "workspace": False})
    return requests
