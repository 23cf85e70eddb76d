"""The `granulation` recipe, for granule moisture and other batch processes. See docs/granulation.md."""

from pipeline.recipes.base import Recipe
from pipeline.recipes.granulation.advice import GranulationAdvisor
from pipeline.recipes.granulation.charts import GranulationCharts
from pipeline.recipes.granulation.comparison import compare_models
from pipeline.recipes.granulation.trainer import GranulationTrainer

RECIPE = Recipe(
    GranulationTrainer, compare_models, GranulationAdvisor, GranulationCharts, libraries=("tensorflow", "shap")
)
