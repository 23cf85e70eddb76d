"""`init`: make a workspace, or add a sensor to one. Nothing is written until the files have been understood."""

import json
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from flows.adapters.files import write_atomically
from flows.adapters.git import run_git
from flows.adapters.installation import record_installation
from flows.workspace.applied import build_applied_text, restore_unapplied_edits
from flows.workspace.commits import commit_files
from flows.workspace.migration import migrate_workspace
from flows.workspace.paths import Workspace
from flows.workspace.planning import SensorPlan
from flows.workspace.recovery import lock_workspace
from flows.workspace.settings import add_sensors, load_params, save_cutoffs
from flows.workspace.undo import remove_files_on_failure, remove_new_workspace_on_failure, undo_on_failure
from pipeline.data.readers.export import list_files
from pipeline.data.validation import draft_suite
from pipeline.errors import InputError
from pipeline.policy.cutoffs import find_selection_cutoff
from pipeline.settings import Cutoffs


def list_input_files(paths: Sequence[Path]) -> list[Path]:
    if paths and not (files := list_files(paths)):
        raise InputError(f"The directory {paths[0]} holds no files.")
    return files if paths else []


def create_sensors(
    directory: Path,
    plans: Sequence[SensorPlan],
    files: dict[str, list[Path]],
    archive_files: Callable[[Workspace, str], None],
) -> None:
    """Add sensors that share one copy of the `process` and `lab` files, or the inbox that those are in already.

    Parameters:
        archive_files: Starts the record of the data directory with this name.
    """
    workspace, names = Workspace(directory.resolve()), [plan.name for plan in plans]
    check_destination(workspace, names)
    data_name = _find_data_name(workspace, files["process"]) or names[0]
    with remove_new_workspace_on_failure(workspace), lock_workspace(workspace), ExitStack() as undo:
        check_destination(workspace, names)
        for name in names:
            undo.enter_context(undo_on_failure(workspace, name))
        if workspace.exists:
            restore_unapplied_edits(workspace)
        else:
            _initialize_repository(workspace)
        data_directory = workspace.get_data_directory(data_name)
        incoming = workspace.local_directory / "incoming"  # so that a copy that is cut short leaves no inbox
        shutil.rmtree(incoming, ignore_errors=True)
        for kind, paths in files.items():
            _copy_files([path for path in paths if not path.resolve().is_relative_to(data_directory)], incoming / kind)
        targets = [data_directory / file.relative_to(incoming) for file in list_files([incoming])]
        if taken := [file for file in targets if file.exists()]:
            raise InputError(f"data/{data_name} has a file called {taken[0].name} already. Rename the new one.")
        undo.enter_context(remove_files_on_failure(targets))
        for plan in plans:
            suite = draft_suite(plan.name, plan.dataset, plan.settings.prepare.target)
            write_atomically(workspace.get_suite_file(plan.name), json.dumps(suite, indent=1) + "\n")
            save_cutoffs(workspace, plan.name, Cutoffs.create_uniform(find_selection_cutoff(plan.dataset.results)))
        add_sensors(workspace, {plan.name: plan.settings.model_copy(update={"data": data_name}) for plan in plans})
        migrate_workspace(workspace)
        record_installation(workspace.installation_file)
        shutil.copytree(incoming, data_directory, copy_function=shutil.move, dirs_exist_ok=True)
        if data_name in names:
            archive_files(workspace, data_name)
        paths = list(dict.fromkeys(path for name in names for path in workspace.list_committed_paths(name)))
        message = f"Add the sensor{'s' * (len(names) > 1)} {', '.join(names)}"
        commit_files(workspace, paths, message, params=build_applied_text(workspace))


def read_pipeline_template() -> str:
    """A wheel holds dvc.yaml inside the flows package; a checkout has it one level up."""
    package = Path(__file__).parents[1]
    return next(file for file in (package / "dvc.yaml", package.parent / "dvc.yaml") if file.exists()).read_text()


def check_destination(workspace: Workspace, names: list[str]) -> None:
    if len({name.lower() for name in names}) < len(names):
        raise InputError(f"The sensors would be called {', '.join(names)}. Give each a --name of its own.")
    for name in names:
        _check_name_is_free(workspace, name)


def _find_data_name(workspace: Workspace, process: list[Path]) -> str | None:
    """That of the sensors whose inbox holds the `process` files."""
    for sensor in load_params(workspace).sensors.values() if workspace.exists else []:
        inbox = workspace.get_data_directory(sensor.data or "") / "process"
        if all(path.resolve().is_relative_to(inbox) for path in process):
            return sensor.data
    return None


def _check_name_is_free(workspace: Workspace, name: str) -> None:
    if workspace.root.is_file():
        raise InputError(f"{workspace.root} is a file. Name a directory for the workspace.")
    if workspace.exists:
        if name.lower() in map(str.lower, load_params(workspace).sensors):
            raise InputError(
                f"{workspace.root} already has a sensor {name}. Give the new one another --name; "
                f"to add data to this one, put the files in data/{name}/."
            )
    elif workspace.params_file.exists() or (workspace.root / "dvc.lock").exists():
        raise InputError(f"{workspace.root} holds another project's params.yaml or dvc.lock. Choose another directory.")
    elif (stages := workspace.root / "dvc.yaml").exists() and stages.read_text() != read_pipeline_template():
        raise InputError(f"{workspace.root} holds another project's dvc.yaml. Choose another directory.")
    if (workspace.get_models_directory(name) / "registry.json").exists() or any(
        workspace.get_data_directory(name).glob("*/*")
    ):
        raise InputError(f"{workspace.root} still holds data/{name} or models/{name}. Choose another --name.")


def _initialize_repository(workspace: Workspace) -> None:
    if not (workspace.root / ".git").exists():
        run_git(workspace.root, "init", "--quiet", "--initial-branch=main")
    if not (workspace.root / ".dvc").exists():
        write_atomically(
            workspace.root / ".dvc" / "config", "[core]\n    analytics = false\n    check_update = false\n"
        )
        write_atomically(workspace.root / ".dvc" / ".gitignore", "/config.local\n/tmp\n/cache\n")
    write_atomically(workspace.root / "dvc.yaml", read_pipeline_template())


def _copy_files(paths: Sequence[Path], directory: Path) -> None:
    """The first files count in order of path, so they get numbered directories if that is not the given order.

    Their names stay, since a file for each tag is named after it.
    """
    names = [path.name.lstrip(".~$") for path in paths]
    directory.mkdir(parents=True, exist_ok=True)
    for number, (path, name) in enumerate(zip(paths, names, strict=True), 1):
        (parent := directory if names == sorted(set(names)) else directory / f"{number:04}").mkdir(exist_ok=True)
        shutil.copyfile(path, parent / name)
