import subprocess
import sys

from pipeline.recipes import RECIPES


def list_loaded_modules(statement):
    script = f"import sys; from pipeline import recipes; {statement}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_recipe_table_imports_no_third_party_library():
    assert not list_loaded_modules("recipes.RECIPES") & {"numpy", "pydantic"}


def test_recipes_import_no_plotting_or_training_library():
    modules = list_loaded_modules("[recipes.get_recipe(name) for name in recipes.RECIPES]")
    assert modules >= set(RECIPES.values())
    assert not modules & {"matplotlib", "sklearn", "torch", "tensorflow"}
