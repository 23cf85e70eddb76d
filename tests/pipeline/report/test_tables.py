import numpy as np
import pytest

from helpers import open_browser_page
from pipeline.errors import InputError
from pipeline.policy.cutoffs import find_selection_cutoff
from pipeline.recipes import create_trainer, get_recipe
from pipeline.recipes.in_memory import read_dataset, replay_in_memory
from pipeline.report.page import render_report
from pipeline.report.tables import Tables, format_section
from pipeline.report.templates import render_template


@pytest.fixture
def tables():
    tables, truth = Tables(choices={("models", "model 2"): "preset: paper"}), np.arange(1.0, 31)
    for split in ("paper", "honest"):
        tables.sample_times["models", split] = 3600 * truth
        for error in range(20, 0, -1):
            tables.add_row("models", f"model {error}", split, truth, truth + error)
    return tables


def test_a_table_is_sorted_and_states_its_scope_its_best_row_and_a_setting(tables, sensor_settings):
    settings = sensor_settings.prepare.model_copy(update={"units": "g/L"})
    honest, paper = tables.list_sections(settings)
    scope, header, best, second, *_, advice = format_section(honest).splitlines()
    assert scope == "30 lab results from 1970-01-01 01:00 to 1970-01-02 06:00. Errors are in g/L."
    assert "RMSE (g/L)" in header
    assert (best.split()[:3], best.split()[-1], "best" in second) == (["model", "1", "1.00"], "best", False)
    assert advice.startswith("Best: model 1. No setting applies that.")
    assert advice.endswith("For model 2, the setting is `preset: paper`.")
    assert paper.advice.startswith("Choose by the honest split")
    assert list(tables.list_terms()) == ["RMSE", "MAE", "MAPE (%)", "R²"]
    last = tables.list_records(settings)[-1]
    assert (last["best"], last["results"], last["start"], last["units"]) == (True, 30, "1970-01-01T01:00:00", "g/L")


def test_the_setting_of_a_member_leaves_only_that_member(plant, sensor_settings):
    dataset = read_dataset(plant.process[:600], plant.lab[:98], sensor_settings.prepare)
    cutoff = find_selection_cutoff(dataset.results)
    tables = get_recipe("auto").compare(create_trainer(sensor_settings), dataset, cutoff, None)
    members = [name for _, name in tables.choices if name != "labnow"]
    assert all((f'"{name}"' in tables.choices["models", members[0]]) == (name != members[0]) for name in members)
    (section,) = tables.list_sections(sensor_settings.prepare)
    assert section.scope.startswith(f"{np.sum(dataset.results.time > cutoff)} lab results from")


def test_a_replay_that_fits_no_night_says_so(plant, sensor_settings):
    dataset = read_dataset(plant.process, plant.lab, sensor_settings.prepare)
    with pytest.raises(InputError, match=r"No night fits: --every is 30d, .* spans 10\.4"):
        replay_in_memory(create_trainer(sensor_settings), dataset, 30 * 86400)


def test_pages_fold_long_tables_fit_a_phone_and_request_nothing(tables, candidate, sensor_settings, tmp_path):
    details = candidate.details.model_copy(deep=True)
    details.tags |= {f"spare {index}": details.tags["other 2"] for index in range(30)}
    wide = type(candidate)(**vars(candidate) | {"details": details})
    sections = tables.list_sections(sensor_settings.prepare)[:1]
    pages = {
        "study": (render_template("tables.html", name="study", tables=tables, sections=sections, terms={}), 20),
        "report": (render_report("quality", sensor_settings, wide, [], {"notes": ["depth 4"]}, []), len(details.tags)),
    }
    with open_browser_page() as page:
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.set_viewport_size({"width": 390, "height": 800})
        for name, (text, row_count) in pages.items():
            (file := tmp_path / f"{name}.html").write_text(text, "utf-8")
            page.goto(file.as_uri())
            assert page.locator("tr:visible").count() == 1 + 12
            page.get_by_text(f"All {row_count} rows").click()
            assert page.locator("tr:visible").count() == 1 + row_count
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert "depth 4" in page.locator("#tuning").text_content()
        assert "depth 4" not in page.locator("#cleaning").text_content()
        assert requested == [(tmp_path / f"{name}.html").as_uri() for name in pages]
