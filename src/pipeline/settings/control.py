"""How lab feedback and new versions reach a controller."""

from pipeline.settings.base import Duration, SettingsBlock, define_setting


class ControlSettings(SettingsBlock):
    ramp_time: Duration | None = define_setting(
        None, "in which `control_value` takes in a result or a version; null: 30min or six rows"
    )
    max_correction: float | None = define_setting(
        None, "how far lab results may move the prediction; see docs/control.md", ge=0, allow_inf_nan=False
    )
