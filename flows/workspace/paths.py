"""Where things are in a workspace. This module imports little, so that quick commands stay quick."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from flows.adapters.files import read_secret
from pipeline.errors import InputError


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def exists(self) -> bool:
        return self.params_file.is_file() and self.cutoffs_file.is_file()

    @property
    def params_file(self) -> Path:
        return self.root / "params.yaml"

    @property
    def cutoffs_file(self) -> Path:
        return self.root / "cutoffs.yaml"

    @property
    def installation_file(self) -> Path:
        return self.root / "installed.txt"

    @property
    def local_directory(self) -> Path:
        """What belongs to this machine alone: the password, locks and Prefect's history."""
        (directory := self.root / ".labnow").mkdir(0o700, exist_ok=True)
        return directory

    @property
    def deployed_marker(self) -> Path:
        """The schedule's process creates it once Prefect has accepted its deployment."""
        return self.local_directory / "schedule.deployed"

    @property
    def password(self) -> str:
        return read_secret(self.local_directory / "password")

    @property
    def users_file(self) -> Path:
        return self.local_directory / "users.json"

    @property
    def audit_directory(self) -> Path:
        return self.root / "audit"

    @property
    def tag(self) -> str:
        """Tells this workspace's Prefect runs from all others, also from those of a copy."""
        identity = f"{read_secret(self.local_directory / 'identity')}{self.root}"
        return "labnow-" + hashlib.sha256(os.fsencode(identity)).hexdigest()[:8]

    def get_scratch_directory(self, sensor: str) -> Path:
        """For checkpoints and caches, which may be deleted at any time."""
        return self.local_directory / "scratch" / sensor

    def get_journal_file(self, sensor: str) -> Path:
        return self.root / "live" / f"{sensor}.sqlite"

    def get_data_directory(self, sensor: str) -> Path:
        return self.root / "data" / sensor

    def get_archive_directory(self, sensor: str) -> Path:
        return self.get_data_directory(sensor) / "archive"

    def get_data_pointer_file(self, data_name: str) -> Path:
        return self.root / "data" / f"{data_name}.dvc"

    def get_served_directory(self, data_name: str, sensor: str) -> Path:
        return self.get_archive_directory(data_name) / "served" / sensor

    def get_work_directory(self, sensor: str) -> Path:
        return self.root / "work" / sensor

    def get_models_directory(self, sensor: str) -> Path:
        return self.root / "models" / sensor

    def get_suite_file(self, sensor: str) -> Path:
        return self.root / "expectations" / f"{sensor}.json"

    def get_metrics_file(self, sensor: str) -> Path:
        return self.root / "metrics" / f"{sensor}.json"

    def get_report_file(self, sensor: str) -> Path:
        return self.root / "reports" / f"{sensor}.html"

    def list_known_sensors(self) -> list[str]:
        """Also those that have been removed from params.yaml."""
        return sorted(file.stem for file in (self.root / "expectations").glob("*.json"))

    def list_committed_paths(self, sensor: str) -> list[Path]:
        shared = ".gitignore .dvcignore .gitattributes .dvc/config .dvc/.gitignore dvc.yaml dvc.lock data/.gitignore"
        metrics, models = self.get_metrics_file(sensor), self.get_models_directory(sensor)
        return [
            *(self.root / name for name in (*shared.split(), f"data/{sensor}.dvc")),
            *(self.params_file, self.cutoffs_file, self.installation_file, self.get_suite_file(sensor)),
            *(metrics, metrics.with_suffix(".csv"), models / "registry.json", models / ".gitignore"),
            *models.glob("*.dvc"),
            *self.root.glob("data/*.dvc"),  # It may share another sensor's.
        ]


def open_workspace(directory: str | Path) -> Workspace:
    if not (workspace := Workspace(Path(directory).resolve())).exists:
        missing = workspace.cutoffs_file if workspace.params_file.is_file() else workspace.params_file
        raise InputError(
            f"{workspace.root} is no labnow workspace: it has no {missing.name}. "
            "Name one with -C, or make one with `labnow init`."
        )
    return workspace


def select_sensors(names: list[str], requested: str | None) -> list[str]:
    if requested is not None and requested not in names:
        raise InputError(f"There is no sensor {requested!r}; the workspace has {', '.join(names) or 'none'}.")
    return [requested] if requested else names


def select_sensor(names: list[str], requested: str | None) -> str:
    if len(selected := select_sensors(names, requested)) != 1:
        raise InputError(f"The workspace has the sensors {', '.join(names) or '(none)'}. Pick one with --sensor.")
    return selected[0]
