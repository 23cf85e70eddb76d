import numpy as np
import pytest

from pipeline.data.discovery import discover_settings
from pipeline.data.stops import fit_idle_rule, propose_running_setting
from pipeline.settings import FileLayout


@pytest.fixture
def discover(plant, tmp_path):
    def run_discovery(process=plant.process, lab=plant.lab, ignore=(), **overrides):
        process.to_csv(tmp_path / "process.csv", index=False)
        lab.to_csv(tmp_path / "lab.csv", index=False)
        files = [tmp_path / "process.csv"], [tmp_path / "lab.csv"]
        return discover_settings(
            *files, {"target": "quality", "reported": "reported"} | overrides, FileLayout(), ignore
        )

    return run_discovery


def test_a_grade_is_found_by_its_name_or_its_effect_and_other_text_is_not(discover, plant):
    labels = np.repeat(np.random.default_rng(0).choice(["PP-7", "HX"], 50), 60)
    texts = {"shift": np.resize(np.repeat(["early", "late", "night"], 48), 3000), "Typ": labels}
    assert discover(plant.process.assign(**texts))[0].grade is None
    assert discover(plant.process.assign(**texts, ProductCode=labels))[0].grade == "ProductCode"
    lab = plant.lab.assign(quality=plant.lab["quality"] + 4 * (labels[::6] == "HX"))
    settings, assembled = discover(plant.process.assign(**texts), lab)
    assert (settings.grade, assembled.dataset.rows.grade.tolist()) == ("Typ", labels.tolist())
    assert discover(plant.process.assign(**texts), lab, ignore=["Typ"])[0].grade is None


def test_a_stated_grade_may_be_a_number_and_logged_only_when_it_changes(discover, plant):
    codes = plant.process["flow"].mul(np.nan).where(plant.process.index % 100 != 0, 7 + plant.process.index % 200)
    settings, assembled = discover(plant.process.assign(code=codes), grade="code")
    assert "code" not in settings.tags
    assert assembled.dataset.rows.grade[[0, 99, 100]].tolist() == ["7", "7", "107"]


def test_a_tag_that_changes_only_with_the_results_gets_their_delay_or_is_left_out(discover, plant):
    process = plant.process.assign(iron=np.random.default_rng(0).normal(size=500).repeat(6))
    assert discover(process)[0].lab_tags == {"iron": "2h"}
    assert "iron" not in discover(process, plant.lab[["time", "quality"]], reported=None)[0].tags


def test_repeats_at_a_detection_limit_are_results_and_held_values_are_not(discover, plant):
    quality = plant.lab["quality"]
    censored = plant.lab.assign(quality=quality.clip(lower=quality.quantile(0.75)))
    assert len(discover(lab=censored)[1].dataset.results) == 500
    held = plant.lab.assign(quality=quality.where(quality.index % 4 == 0).ffill())
    assert len(discover(lab=held)[1].dataset.results) == 125


def test_a_stop_of_one_flow_is_learned_from_the_missing_results_and_proposed(discover, plant):
    is_stopped = (plant.process.index >= 600) & (plant.process.index < 780)
    process = plant.process.assign(flow=plant.process["flow"].mask(is_stopped, 0.3))
    dataset = discover(process, plant.lab[~is_stopped[::6]])[1].dataset
    assert np.array_equal(fit_idle_rule(dataset, dataset.input_tags).find_stopped_rows(dataset.rows), is_stopped)
    assert propose_running_setting(dataset) == ("flow", 20)
    assert propose_running_setting(discover(process)[1].dataset) is None  # The lab went on, so the meter failed.
