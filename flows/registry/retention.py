"""Remove old versions and old stage outputs, from the disk and from DVC's cache.

`dvc gc` cannot do it: it keeps all that any commit names, or else also drops raw data that only old commits name.
"""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

from flows.adapters.console import log_progress
from flows.adapters.dvc import get_cache_directory, get_cache_file, read_dvc_file
from flows.registry.backups import load_backup_check
from flows.registry.listings import list_superseded_listings
from flows.registry.store import Registry


def record_stage_outputs(registry: Registry) -> None:
    """Record the cached outputs of the costly stages, and for a new version that it was made from them."""
    current, state = _list_stage_outputs(registry), registry.state
    state.cached_outputs = sorted({*state.cached_outputs, *current})
    for record in state.versions.values():
        record.made_from = current if record.made_from is None else record.made_from
    registry.save_state()


def prune_versions(registry: Registry, keep_count: int, find_served: Callable[[], set[str]] = set) -> None:
    """Raw data is never touched, nor the live version, its predecessor, or what a kept version was made from.

    Whatever a remote has yet to get stays too, and so do the versions that `find_served` returns.
    """
    workspace, state = registry.workspace, registry.state
    is_backed_up = load_backup_check(workspace, registry.sensor)
    with registry.lock_state():  # or a person could choose a version that is being removed
        expired = [name for name in state.versions if name not in (state.live, state.previous)][:-keep_count]
        served = find_served() if expired else set()
        for version in [name for name in expired if name not in served]:
            if is_backed_up(get_version_digest(registry, version)):
                del state.versions[version]
            else:
                log_progress(f"  {registry.sensor}: {version} stays until DVC's remote has it.")
        registry.save_state()  # first, so that the registry never names what is gone
    removed = [file for file in registry.directory.glob("v*.dvc") if file.stem not in state.versions]
    needed = set(_list_needed(registry))
    unneeded = {*state.cached_outputs, *(digest for file in removed for digest in _list_tracked(file))} - needed
    for name in workspace.list_known_sensors() if unneeded else []:  # Sensors may share an output.
        needed.update(_list_needed(Registry(workspace, name)))
    unneeded -= needed
    cache = get_cache_directory(workspace.root)
    listings = filter(is_backed_up, list_superseded_listings(workspace, registry.sensor))  # without their files
    for digest in [*sorted(_expand_listings(cache, unneeded) - _expand_listings(cache, needed), key=len), *listings]:
        if (file := get_cache_file(cache, digest)).exists():
            file.chmod(0o600)  # Windows does not delete a read-only file.
            file.unlink()
    for file in removed:
        shutil.rmtree(file.with_suffix(""), ignore_errors=True)
        file.unlink()
    state.cached_outputs = sorted(needed.intersection(state.cached_outputs))
    registry.save_state()


def get_version_digest(registry: Registry, version: str) -> str | None:
    """None until the version has been added to DVC."""
    return next(iter(_list_tracked(registry.get_pointer_file(version))), None)


def _list_needed(registry: Registry) -> list[str]:
    needed = _list_stage_outputs(registry)
    for version, record in registry.state.versions.items():
        needed += [*(record.made_from or []), *_list_tracked(registry.get_pointer_file(version))]
    return needed


def _list_stage_outputs(registry: Registry) -> list[str]:
    lock_file = registry.workspace.root / "dvc.lock"
    stages = read_dvc_file(lock_file)["stages"] if lock_file.exists() else {}
    names = f"encoder@{registry.sensor}", f"select@{registry.sensor}"
    return [output["md5"] for name in names for output in stages.get(name, {}).get("outs", [])]


def _list_tracked(pointer_file: Path) -> list[str]:
    return [output["md5"] for output in read_dvc_file(pointer_file)["outs"]] if pointer_file.exists() else []


def _expand_listings(cache: Path, digests: set[str]) -> set[str]:
    listings = [get_cache_file(cache, digest) for digest in digests if digest.endswith(".dir")]
    return {*digests, *(entry["md5"] for file in listings if file.exists() for entry in json.loads(file.read_bytes()))}
