"""The `pellets` recipe, for pellet strength in a straight grate furnace. See docs/pellets.md."""

from pipeline.recipes.base import Recipe
from pipeline.recipes.pellets.advice import PelletsAdvisor
from pipeline.recipes.pellets.cache import cache_features
from pipeline.recipes.pellets.charts import PelletsCharts
from pipeline.recipes.pellets.comparison import compare_models
from pipeline.recipes.pellets.trainer import PelletsTrainer

RECIPE = Recipe(PelletsTrainer, compare_models, PelletsAdvisor, PelletsCharts, cache_features, ("torch", "optuna"))
