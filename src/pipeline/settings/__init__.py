"""Everything that a user sets in params.yaml. The descriptions become its comments."""

import datetime
import math
import zoneinfo
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from pipeline.settings.base import Duration, SettingsBlock, define_setting
from pipeline.settings.control import ControlSettings
from pipeline.settings.expressions import check_computed_tags, list_operands
from pipeline.settings.furnace import Furnace
from pipeline.settings.layout import FileLayout
from pipeline.settings.model import GateSettings, SelectSettings, TrainSettings, check_tag_names
from pipeline.settings.opcua import OpcUaSettings, check_opcua_conflicts
from pipeline.settings.workspace import WorkspaceSettings


def _check_timestamp(text: str) -> str:
    datetime.datetime.fromisoformat(text)
    return text


def _check_zone(name: str) -> str:
    if name not in zoneinfo.available_timezones():
        raise ValueError("no such time zone; use a name such as Europe/Berlin or UTC")
    return name


def _check_recipe(name: str, info: ValidationInfo) -> str:
    """The table of recipes lies above this module, so the caller passes it as the validation context."""
    if info.context and name not in info.context["recipes"]:
        raise ValueError(f"no such recipe; use {', '.join(info.context['recipes'])}")
    return name


Timestamp = Annotated[str, AfterValidator(_check_timestamp)]
Zone = Annotated[str, AfterValidator(_check_zone)]
SensorName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,49}$")]


class RunningSettings(SettingsBlock):
    tag: str
    above: float | None = None
    below: float | None = None
    settle: Duration = "0s"

    @model_validator(mode="after")
    def _check_has_limit(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("give `above` or `below`")
        return self


class ExcludeSettings(SettingsBlock):
    periods: list[tuple[Timestamp, Timestamp]] = define_setting([], 'such as [["2026-03-01", "2026-03-04 06:00"]]')
    results: list[Timestamp] = define_setting([], "sampled times of lab results to withdraw, in quotes")


class PrepareSettings(SettingsBlock):
    target: str = Field(description="the lab value to predict")
    units: str = define_setting("", "of the target, for reports")
    tags: list[str] = Field(min_length=1, description="the inputs; remove any that leak the lab value")
    computed_tags: dict[str, str] = define_setting({}, 'more inputs, such as {Ratio: "`Reflux` / `Feed rate`"}')
    aliases: dict[str, str] = define_setting({}, "a renamed tag's name in the files: its name above")
    batch: str | None = define_setting(None, "the column with the batch number")
    grade: str | None = define_setting(None, "the column that names the product")
    lab_tags: dict[str, Duration] = define_setting({}, "tags that are lab results too: how late each is known")
    lab_in_process: bool = define_setting(False, "the target is a column of the process files")
    reported: str | None = define_setting(None, "the lab column that tells when a result came out")
    lab_delay: Duration | None = define_setting(None, "or a fixed time from sample to result; neither: no lab feedback")
    sampling_hour: float | None = define_setting(None, "for lab times that are only a date", ge=0, lt=24)
    sampled_until: str | None = define_setting(None, "for composite samples, the lab column with their end")
    repeats: Literal["mean", "weakest-sixth"] = define_setting("mean", "how values of one sample become one result")
    label_noise: float | None = define_setting(
        None, "a result's scatter, if known; from many repeats it is found", gt=0
    )
    held: bool = define_setting(False, "a lab value that repeats the one before is no new result")
    interpolated: bool = define_setting(False, "nor is one on a straight line between its neighbours")
    ahead: Duration | None = define_setting(None, "predict for a sample taken this much later")
    timezone: Zone | None = define_setting(None, "the plant's, such as Europe/Berlin")
    running: RunningSettings | None = define_setting(None, "such as {tag: Feed, above: 10, settle: 30min}")
    simulated: bool = define_setting(False, "mark every figure as simulated")
    confirmed: list[tuple[Timestamp, Timestamp]] = define_setting(
        [], "periods whose lab results are real, however far they jump"
    )
    exclude: ExcludeSettings = ExcludeSettings()
    process_files: FileLayout = FileLayout()
    lab_files: FileLayout = FileLayout()

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.reported and self.lab_delay:
            raise ValueError("give `reported` or `lab_delay`, not both")
        if self.target in self.tags:
            raise ValueError(f"the target {self.target!r} cannot be one of its own tags")
        if len(set(self.tags)) < len(self.tags):
            raise ValueError("a tag is listed twice")
        if self.grade in (*self.tags, self.target):
            raise ValueError(f"the grade column {self.grade!r} cannot also be a tag or the target")
        check_computed_tags(self.computed_tags, self.tags, self.target)
        return self

    @property
    def feedback(self) -> bool:
        return bool(self.reported or self.lab_delay)

    @property
    def columns(self) -> list[str]:
        """The tags to read: the inputs, the operands of computed tags, and the `running` tag."""
        operands = list_operands(self.computed_tags)
        return list(dict.fromkeys([*self.tags, *operands, *([self.running.tag] if self.running else [])]))


class EncoderSettings(SettingsBlock):
    rows: Literal[16, 32, 64, 128] | None = define_setting(
        None, "for pellets, the bed's grid; null leaves it to the preset"
    )
    epochs: int | None = define_setting(None, "for pellets, of the autoencoder; likewise", ge=1)
    furnace: Furnace | None = define_setting(None, "for pellets; see docs/pellets.md")


class Limits(SettingsBlock):
    low: float | None = define_setting(None, "the specification; each limit adds the chance of being beyond it")
    high: float | None = None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise ValueError("`low` must be under `high`")
        return self


class SqlSettings(SettingsBlock):
    url_from: str = Field(
        pattern=r"^[A-Za-z_]\w*$", description="the environment variable that holds the SQLAlchemy URL"
    )
    table: str
    time: str = Field(description="the column to pull by")
    late: Duration = define_setting("3d", "how long after their time rows may still appear or change")
    every: Duration = define_setting("1min", "how often `up` asks for new rows")
    timeout: Duration = define_setting("10min", "how long to wait for the database's next rows", alias="patience")


class SensorSettings(SettingsBlock):
    """The first seven keys have no defaults, because dvc.yaml names them."""

    recipe: Annotated[str, AfterValidator(_check_recipe)] = Field(description="such as auto, granulation or pellets")
    preset: Literal["default", "paper", "quick"] = Field(description="default, paper or quick")
    seed: int = Field(ge=0, lt=2**31, description="for the encoder and the selection")
    prepare: PrepareSettings
    encoder: EncoderSettings
    select: SelectSettings
    train: TrainSettings
    data: SensorName | None = define_setting(None, "its directory under data/, which sensors may share; do not change")
    gate: GateSettings = GateSettings()
    limits: Limits = Limits()
    control: ControlSettings = ControlSettings()
    stopped_after: Duration | None = define_setting(
        None, "without readings for this long, `up` says so; null: five rows"
    )
    sql: dict[Literal["process", "lab"], SqlSettings] = define_setting(
        {}, "inboxes to fill from a database; see docs/deliveries.md"
    )
    opcua: OpcUaSettings | None = define_setting(None, "tags to read and nodes to write; see docs/opcua.md")

    @model_validator(mode="after")
    def _check_tag_names(self) -> Self:
        check_tag_names(self.select, self.gate, [*self.prepare.tags, *self.prepare.computed_tags])
        return self

    @classmethod
    def with_defaults(cls, blocks: dict[str, Any]) -> Self:
        """With the defaults that `init` writes."""
        defaults = {"recipe": "auto", "preset": "default", "seed": 0, "encoder": {}, "select": {}, "train": {}}
        return cls.model_validate(defaults | blocks)


class Params(WorkspaceSettings):
    sensors: dict[SensorName, SensorSettings]

    @model_validator(mode="after")
    def _fill_data_names(self) -> Self:
        for name, sensor in self.sensors.items():
            sensor.data = sensor.data or name
        return self

    @model_validator(mode="after")
    def _check_opcua_conflicts(self) -> Self:
        wired = {name: (self.get_data_name(name), each.opcua) for name, each in self.sensors.items() if each.opcua}
        check_opcua_conflicts(wired)
        return self

    def get_data_name(self, sensor: str) -> str:
        return self.sensors[sensor].data or sensor

    def select_sharing(self, sensor: str) -> dict[str, SensorSettings]:
        """The sensors that read the same data as `sensor`, which is one of them."""
        return {name: each for name, each in self.sensors.items() if each.data == self.sensors[sensor].data}


@dataclass(frozen=True)
class Cutoffs:
    """Until when the encoder, the selection and the gate's holdout model may learn, and since when all train."""

    encoder: float
    select: float
    train: float
    since: float = -math.inf
    tune: float = -math.inf  # A short history's members are tuned on the results reported by then, until it has grown.

    @classmethod
    def create_uniform(cls, time: float) -> Cutoffs:
        return cls(time, time, time)
