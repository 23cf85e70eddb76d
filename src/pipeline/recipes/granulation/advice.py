"""Checks and messages before the granulation recipe trains."""

from pipeline.data.dataset import Dataset
from pipeline.errors import InputError
from pipeline.features.history import list_balance_fluxes
from pipeline.recipes.base import Advisor
from pipeline.recipes.granulation.presets import NETWORK_DEPTHS, PRESETS
from pipeline.settings import SensorSettings

SECONDS_PER_ROW_EPOCH = 4e-5  # approximate training time of one network on one core


def get_roles(settings: SensorSettings) -> dict[str, str]:
    """Return the tag of each role in the water and heat balances."""
    return {str(role): tag for role, tag in settings.select.roles.items()}


class GranulationAdvisor(Advisor):
    """Validates `select.roles`, and estimates the training time of the `paper` preset."""

    def check_dataset(self, dataset: Dataset) -> None:
        roles = get_roles(self.settings)
        if unknown_tags := [tag for tag in roles.values() if tag not in dataset.input_tags]:
            raise InputError(f"The role of {unknown_tags[0]!r} is given, but it is none of the tags. Correct `roles`.")
        if roles and not ({"spray_rate", "airflow", "inlet_temperature"} <= set(roles) and list_balance_fluxes(roles)):
            raise InputError(
                "The balances need the roles spray_rate, airflow, inlet_temperature, and outlet_temperature or "
                f"product_temperature; given are {', '.join(roles)}."
            )

    def estimate_duration(self, dataset: Dataset) -> str | None:
        if self.settings.preset != "paper":
            return None
        preset = PRESETS["paper"]
        # The holdout model has 70% of the rows and the final model 100%; each fold trains on 80% of those.
        row_epochs = 1.7 * 0.8 * len(dataset.results) * preset.fold_count * preset.network_parameters["epochs"]
        hours = len(NETWORK_DEPTHS) * row_epochs * SECONDS_PER_ROW_EPOCH / 3600
        return f"the paper preset takes about {hours:.1f} CPU-hours for the networks alone"
