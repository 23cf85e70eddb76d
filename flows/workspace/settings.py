"""Read and write params.yaml and cutoffs.yaml."""

import datetime
import difflib
import io
import math
import re
import stat
import typing
from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache
from typing import Any, Final

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from flows.adapters.cron import check_cron
from flows.adapters.files import write_atomically
from flows.adapters.prefect_server import PrefectServer
from flows.adapters.redaction import remove_url_credentials
from flows.adapters.stage_host import StageHost
from flows.workspace.paths import Workspace
from pipeline.errors import InputError, require_known_format
from pipeline.recipes import RECIPES
from pipeline.settings import Cutoffs, Params, SensorSettings
from pipeline.settings.furnace import Reading, Windbox

FORMAT: Final = 1
CUTOFFS_HEADING = (
    "# `encoder` and `select` read only what was known by their dates; the headline score comes from later results.\n"
    "# `train` is the date of the gate's holdout model. Any `since` is where the training history starts.\n"
    "# A short history's members are tuned on the results up to `tune`, until it has grown by a fifth.\n"
    "# labnow moves them. They are in UTC if the sensor has a time zone.\n"
)


def load_params(workspace: Workspace) -> Params:
    return parse_params(workspace.params_file.read_bytes()).model_copy(deep=True)


def write_params(workspace: Workspace, text: bytes) -> None:
    """Keeps the file's permissions, which may guard a webhook's address."""
    write_atomically(workspace.params_file, text, stat.S_IMODE(workspace.params_file.stat().st_mode))


def get_prefect_server(workspace: Workspace) -> PrefectServer:
    return PrefectServer(workspace.local_directory, load_params(workspace).nightly.keep_days)


def create_stage_host(workspace: Workspace) -> StageHost:
    return StageHost(get_prefect_server(workspace), "flows.stages:run_stage")


@lru_cache(2)
def parse_params(text: bytes) -> Params:
    """Every stage asks, and parsing takes 40 ms for each sensor in the file."""
    document = parse_yaml(text, "params.yaml")
    if not isinstance(document, dict):
        raise InputError("params.yaml holds no settings. Restore it with `git restore params.yaml`.")
    require_known_format("params.yaml", document.get("format"), FORMAT)
    context = {"recipes": RECIPES, "check_cron": check_cron}
    return translate_errors(lambda: Params.model_validate(document, context=context), document)


def translate_errors[T](validate: Callable[[], T], document: Any = None) -> T:
    try:
        return validate()
    except ValidationError as error:
        raise InputError(_describe_error(error, document)) from None


def _describe_error(error: ValidationError, document: Any = None) -> str:
    """Describe the first failure. A mistyped key also leaves the right one missing, so unknown keys come first."""
    failure = min(error.errors(), key=lambda failure: failure["type"] != "extra_forbidden")
    path = [step for step in failure["loc"] if step != "[key]"]
    location = f"params.yaml{_format_line_number(document, path)}: " if document is not None else ""
    key = ".".join(map(str, path))
    if failure["type"] == "extra_forbidden":
        known_keys = _list_keys(path[:-1])
        matches = difflib.get_close_matches(str(path[-1]), known_keys, 1)
        return f"{location}unknown key `{key}`. " + (
            f"Did you mean `{matches[0]}`?" if matches else f"Use {', '.join(known_keys)}."
        )
    if failure["type"] == "missing":
        return f"{location}`{key}` is missing. Add it; a block with nothing to set is written {{}}."
    problem = failure["msg"].removeprefix("Value error, ")
    if failure["type"] == "string_type":
        problem = "put it in quotes"
    # A key that ends in `_from` names a variable, and fails when the secret itself is pasted there.
    is_hidden = isinstance(failure["input"], dict) or key.endswith(("webhook", "_from"))
    shown_value = "" if is_hidden else f" is {remove_url_credentials(str(failure['input']))}"
    return f"{location}{f'`{key}`{shown_value}: ' if key else ''}{problem}."


def _format_line_number(document: Any, path: list[Any]) -> str:
    line = None
    for step in path:
        if not isinstance(document, CommentedMap) or step not in document:
            break
        line, document = document.lc.key(step)[0] + 1, document[step]
    return f", line {line}" if line else ""


def _list_keys(path: list[Any]) -> list[str]:
    block: Any = Params
    for step in path:
        if step in getattr(block, "model_fields", {}):
            kind = block.model_fields[step].annotation
            block = next((k for k in (kind, *typing.get_args(kind)) if hasattr(k, "model_fields")), block)
    return [field.alias or name for name, field in block.model_fields.items()]


def add_sensors(workspace: Workspace, sensors: dict[str, SensorSettings]) -> None:
    """Keeps the user's comments and layout."""
    if workspace.params_file.exists():
        document = parse_yaml(workspace.params_file.read_bytes(), "params.yaml")
    else:
        document = _to_commented_map(Params(format=FORMAT, sensors={}))
        document["sensors"] = CommentedMap()
    document["sensors"].update({name: _to_commented_map(sensor) for name, sensor in sensors.items()})
    write_atomically(workspace.params_file, dump_yaml(document))


def _to_commented_map(block: BaseModel) -> CommentedMap:
    mapping = CommentedMap()
    for name, field in type(block).model_fields.items():
        mapping[key := field.alias or name] = _to_yaml(getattr(block, name))
        if field.description:
            mapping.yaml_add_eol_comment(field.description, key, 34)
    return mapping


def _to_yaml(value: Any) -> Any:
    if isinstance(value, Reading | Windbox):  # A furnace would otherwise fill many screens.
        line = CommentedMap({key: _to_yaml(getattr(value, key)) for key in value.model_dump(exclude_defaults=True)})
        if isinstance(value, Reading):
            line.fa.set_flow_style()
        return line
    if isinstance(value, BaseModel):
        return _to_commented_map(value)
    if isinstance(value, list | tuple):
        items = CommentedSeq(map(_to_yaml, value))
        if not any(isinstance(item, str | BaseModel) for item in value):
            items.fa.set_flow_style()
        return items
    if isinstance(value, dict):
        return CommentedMap({key: _to_yaml(item) for key, item in value.items()})
    return DoubleQuotedScalarString(value) if isinstance(value, str) and not value.isalpha() else value


def load_cutoffs(workspace: Workspace, sensor: str) -> Cutoffs:
    stored = _read_cutoffs(workspace)
    try:
        dates = stored[sensor]
        times_by_stage = {stage: datetime.datetime.fromisoformat(date) for stage, date in dates.items()}
        return Cutoffs(
            **{
                stage: time.replace(tzinfo=time.tzinfo or datetime.UTC).timestamp()
                for stage, time in times_by_stage.items()
            }
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"cutoffs.yaml has no usable dates for {sensor} ({error}). Restore it with `git restore cutoffs.yaml`; "
            "a new sensor is added with `labnow init`."
        ) from error


def save_cutoffs(workspace: Workspace, sensor: str, cutoffs: Cutoffs) -> None:
    others = _read_cutoffs(workspace) if workspace.cutoffs_file.exists() else {}
    epoch, times = (
        datetime.datetime(1970, 1, 1),
        {key: time for key, time in asdict(cutoffs).items() if math.isfinite(time)},
    )
    dates = {stage: _to_yaml(str(epoch + datetime.timedelta(seconds=time))) for stage, time in times.items()}
    write_atomically(workspace.cutoffs_file, CUTOFFS_HEADING + dump_yaml({"cutoffs": dict(others) | {sensor: dates}}))


def _read_cutoffs(workspace: Workspace) -> dict[str, Any]:
    return _parse_cutoffs(workspace.cutoffs_file.read_bytes())


@lru_cache(1)
def _parse_cutoffs(text: bytes) -> dict[str, Any]:
    document = parse_yaml(text, "cutoffs.yaml")
    if not (isinstance(document, dict) and isinstance(document.get("cutoffs"), dict)):
        raise InputError("cutoffs.yaml has no `cutoffs` block. Restore it with `git restore cutoffs.yaml`.")
    return document["cutoffs"]


def _create_yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda representer, _: representer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml


def parse_yaml(text: bytes, name: str) -> Any:
    try:
        return _create_yaml().load(text)
    except Exception as error:  # Beside YAMLError, the constructors of dates and numbers raise built-in errors.
        details = re.sub(r"\S*://\S+", "...", " ".join(str(error).split()))  # It may quote the webhook's line.
        raise InputError(f"{name} is not valid YAML: {details[:400]}") from error


def dump_yaml(document: Any) -> str:
    text = io.StringIO()
    _create_yaml().dump(document, text)
    return text.getvalue()
