"""The settings at the top of params.yaml, which hold for all sensors."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationInfo

from pipeline.settings.base import Duration, SettingsBlock, define_setting


def _check_cron(text: str, info: ValidationInfo) -> str:
    """The parser is Prefect's, which lies above this module, so the caller passes it in the validation context."""
    try:
        if info.context:
            info.context["check_cron"](text)
    except ValueError as error:
        raise ValueError(f'no cron schedule ({error}); 02:00 every day is "0 2 * * *"') from None
    return text


class NightlySettings(SettingsBlock):
    schedule: Annotated[str, AfterValidator(_check_cron)] | None = define_setting(
        "0 2 * * *", "cron, in UTC, which has no clock changes; null: never"
    )
    time_limit: Duration = define_setting("4h", "for one night")
    stale_after: Duration = define_setting("36h", "report a sensor whose newest data is older than this")
    keep_versions: int = define_setting(10, "for each sensor, beside those that are live or have served", ge=1)
    keep_days: int = define_setting(60, "of Prefect's history", ge=1)


class WorkspaceSettings(SettingsBlock):
    format: Literal[1] = Field(description="of this workspace; do not change")
    webhook: Annotated[str, Field(pattern="^https?://")] | None = define_setting(
        None, "told of events; if secret, set LABNOW_WEBHOOK instead"
    )
    cluster: Annotated[str, Field(pattern=r"^((tcp|tls)://)?[^\s/]+:\d{1,5}$")] | None = define_setting(
        None, "a Dask scheduler, such as tcp://host:8786; null: this machine"
    )
    nightly: NightlySettings = NightlySettings()
