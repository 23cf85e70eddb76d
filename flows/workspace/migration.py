"""Bring a workspace's ignore files and dvc.yaml up to date, with the keys of params.yaml that the latter reads."""

from flows.adapters.files import write_atomically
from flows.workspace.commits import update_repository_files
from flows.workspace.paths import Workspace
from flows.workspace.settings import dump_yaml, parse_yaml, write_params

# Replacing lines keeps whatever stages the user has added.
PIPELINE_CHANGES = {
    "- data/${key}\n": "- data/${item.data}\n",
    "- sensors.${key}.train\n": "- sensors.${key}.train\n        - sensors.${key}.gate.signs\n",
    # A promotion or a rollback rewrites the report, which must not outdate the stage.
    "        - reports/${key}.html: { cache: false, persist: true }\n": "",
    "x: lab, y: prediction }": "x: lab, y: prediction, title: Candidate }",
    "/prepare/record.json: { cache: false, persist: true }\n": (
        "/prepare/record.json: { cache: false, persist: true }\n"
        "        - work/${key}/prepare/blocks: { cache: false, persist: true }\n"
    ),
}


def migrate_workspace(workspace: Workspace) -> None:
    """It changes nothing that is up to date. The caller holds the workspace's lock, and has validated params.yaml."""
    update_repository_files(workspace)
    document = parse_yaml(workspace.params_file.read_bytes(), "params.yaml")
    sensors = document["sensors"].items()
    if incomplete := {
        name: each for name, each in sensors if not each.get("data") or "signs" not in each.get("gate", {})
    }:
        for name, sensor in incomplete.items():
            sensor.insert(0, "data", sensor.pop("data", None) or name)
            sensor.setdefault("gate", {}).setdefault("signs", {})
        write_params(workspace, dump_yaml(document).encode())
    text = updated = (file := workspace.root / "dvc.yaml").read_text("utf-8")
    for old, new in PIPELINE_CHANGES.items():
        updated = updated if new and new in updated else updated.replace(old, new)
    if updated != text:
        write_atomically(file, updated)
