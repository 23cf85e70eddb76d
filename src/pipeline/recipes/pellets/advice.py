"""Defaults, checks and messages before the pellets recipe trains."""

from typing import Any

from pipeline.data.dataset import Dataset
from pipeline.data.readers.export import format_names
from pipeline.errors import InputError
from pipeline.recipes.base import Advisor
from pipeline.settings import SensorSettings
from pipeline.settings.furnace import Furnace


def get_furnace(settings: SensorSettings) -> Furnace:
    if settings.encoder.furnace is None:
        raise InputError("params.yaml: the pellets recipe needs `encoder.furnace`. See docs/pellets.md.")
    return settings.encoder.furnace


class PelletsAdvisor(Advisor):
    """Defaults `encoder.furnace` to the simulated furnace, and reports its tags that the sensor lacks."""

    @staticmethod
    def get_defaults() -> tuple[dict[str, Any], dict[str, Any]]:
        from pipeline.simulate.grate import describe_furnace

        return {"repeats": "weakest-sixth", "ahead": "15min"}, {"encoder": {"furnace": describe_furnace()}}

    def describe_missing_settings(self) -> str | None:
        if unknown_tags := [tag for tag in get_furnace(self.settings).tags if tag not in self.settings.prepare.tags]:
            return (
                f"`encoder.furnace` in params.yaml names {format_names(unknown_tags, 3)}, which are not among the "
                "sensor's tags. Describe your furnace there; docs/pellets.md explains the keys."
            )
        return None

    def estimate_duration(self, dataset: Dataset) -> str | None:
        if self.settings.preset == "paper":
            return "the paper preset takes days of CPU time for the autoencoder, unless there is a GPU"
        return None
