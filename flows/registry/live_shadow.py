"""Which saved version runs in shadow on a sensor's live data. It is a state of operation, so git does not hold it."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from flows.adapters.files import write_atomically
from flows.workspace.paths import Workspace
from pipeline.errors import InputError, require_known_format

FORMAT = 1


class ShadowChoice(BaseModel):
    format: int = FORMAT
    version: str
    since: str
    user: str


def read_shadow(workspace: Workspace, sensor: str) -> ShadowChoice | None:
    try:
        choice = ShadowChoice.model_validate_json((file := _get_file(workspace, sensor)).read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        raise InputError(f"{file} is damaged. Delete it, and choose the shadow version again.") from error
    require_known_format(file, choice.format, FORMAT)
    return choice


def write_shadow(workspace: Workspace, sensor: str, choice: ShadowChoice | None) -> None:
    if choice:
        write_atomically(_get_file(workspace, sensor), choice.model_dump_json() + "\n")
    else:
        _get_file(workspace, sensor).unlink(missing_ok=True)


def _get_file(workspace: Workspace, sensor: str) -> Path:
    return workspace.get_journal_file(sensor).with_suffix(".shadow.json")
