"""The table of recipes. Code outside this package uses a `Recipe` and never branches on its name.

`labnow --help` imports this module, so it imports only the standard library until a recipe is requested.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.recipes.base import Recipe, Trainer
    from pipeline.runner import Runner
    from pipeline.settings import SensorSettings

RECIPES = {  # recipe name -> module that defines `RECIPE`
    "auto": "pipeline.recipes.auto",
    "granulation": "pipeline.recipes.granulation",
    "pellets": "pipeline.recipes.pellets",
}


def get_recipe(name: str) -> Recipe:
    """Import and return the recipe that `RECIPES` lists under `name`.

    Example:
        >>> get_recipe("pellets").libraries
        ('torch', 'optuna')
    """
    return importlib.import_module(RECIPES[name]).RECIPE


def create_trainer(settings: SensorSettings, runner: Runner | None = None) -> Trainer:
    """Create the trainer of `settings.recipe`. Without a `runner`, its steps run in this process."""
    from pipeline.runner import Runner

    return get_recipe(settings.recipe).trainer(settings, runner or Runner())
