import numpy as np
import pytest
from scipy.stats import ncx2

from helpers import ROOT, run_program
from pipeline.physics.bed import DROP, GAS_OXYGEN, MOISTURE, OXIDATION, TEMPERATURE, VELOCITY, Bed, solve_bed
from pipeline.physics.machine import NOMINAL, draw_settings
from pipeline.physics.strength import compute_row_strengths

GRIDS = [(32, 512), (64, 1024), (128, 2048)]


def summarize_solution(solution, bed):
    temperature, velocity = solution.fields[[TEMPERATURE, VELOCITY]]
    return [
        *solution.peak[[0, -1]],
        solution.readings[2:15].max(),
        velocity.min(),
        velocity.max(),
        100 * bed.feo * (1 - solution.final_oxidation.mean()),
        np.mean(temperature > 1000),
        solution.fields[GAS_OXYGEN].min(),
        temperature[:, -1].mean(),
    ]


@pytest.mark.parametrize(("grid", "tolerance"), [*zip(GRIDS, [2.2, 0.6, 0.16], strict=True)])
def test_heating_matches_schumanns_exact_solution(grid, tolerance):
    properties = {"solid_heat": 900, "solid_slope": 0, "max_solid_heat": 900, "air_heat": 1100, "air_slope": 0}
    bed = Bed(hearth=0, water=0, feo=0, green_temperature=0, fixed_transfer=150, fixed_flux=1.5, **properties)
    rise = solve_bed(np.array([[126, 1, 1000, 0, 0, 0]]), bed, *grid).fields[TEMPERATURE]
    depth, time = (0.35 * (np.arange(grid[0]) + 0.5) / grid[0], 2625 * (np.arange(grid[1]) + 0.5) / grid[1])
    exact = ncx2.cdf(2 * 150 * 300 * time[::4] / (2100 * 900), 2, 2 * 150 * 300 * depth[:, None] / (1.5 * 1100))
    assert np.abs(rise[:, ::4] - 1000 * exact).max() < tolerance


def test_gas_velocity_matches_erguns_equation():
    temperatures = dict.fromkeys(("green_temperature", "hearth_temperature", "grate_temperature"), 26.85)
    bed = Bed(depth=0.32, water=0, pressure_share=1, **temperatures)
    velocity = solve_bed(np.array([[126, 1, 26.85, 1514.4, 0, 0.23]]), bed, 32, 64).fields[VELOCITY]
    assert velocity[:, 1:] == pytest.approx(1.5, abs=0.002)


@pytest.mark.parametrize("seed", range(5))
def test_energy_water_and_oxygen_balance(seed):
    in_bed, in_gas = solve_bed(*draw_settings(np.random.default_rng(seed)), 32, 512).balances.T
    assert in_bed == pytest.approx(in_gas, rel=1e-9)
    assert (in_bed != 0).all()


@pytest.mark.parametrize(("factor", "grid"), [(0, (32, 512)), (3, (32, 512)), (1, (8, 64)), (3, (8, 64))])
def test_extremes_stay_finite(factor, grid):
    windboxes = NOMINAL.copy()
    windboxes[:, DROP] *= factor
    assert all(np.isfinite(part).all() for part in solve_bed(windboxes, Bed(), *grid))


def test_error_falls_with_grid_refinement():
    finest = solve_bed(NOMINAL, Bed(), 256, 4096).fields[TEMPERATURE]
    for (rows, columns), expected in zip(GRIDS, [(2.7, 9.1), (1.2, 3.9), (0.39, 1.3)], strict=True):
        blocks = finest.reshape(rows, 256 // rows, columns, -1).mean(axis=(1, 3))
        error = solve_bed(NOMINAL, Bed(), rows, columns).fields[TEMPERATURE] - blocks
        assert (np.sqrt(np.mean(error**2)), np.abs(error).max()) == pytest.approx(expected, rel=0.15)


def test_nominal_outputs():
    nominal = solve_bed(NOMINAL, Bed(), 128, 2048)
    expected = [1261, 1174, 501, 1.33, 5.16, 0.45, 0.315, 0.146, 67]
    assert summarize_solution(nominal, Bed()) == pytest.approx(expected, rel=0.015)
    column = {metres: int(metres / 126 * 2048) for metres in (32, 37, 45, 69)}
    assert nominal.fields[OXIDATION][:, [column[45], column[69]]].mean(axis=0) == pytest.approx([0.39, 0.90], abs=0.01)
    moisture = nominal.fields[MOISTURE]
    assert moisture.max() == pytest.approx(0.103, abs=0.001)
    assert moisture[:, column[32]].max() > 0 == moisture[:, column[37]].max()


def test_outputs_across_the_ranges():
    rng = np.random.default_rng(0)
    cases = [draw_settings(rng) for _ in range(400)]
    summaries = [summarize_solution(solve_bed(windboxes, bed, 32, 512), bed) for windboxes, bed in cases]
    low, high = np.quantile(summaries, [0.025, 0.975], axis=0)
    expected_low = np.array([1220, 1115, 330, 1.0, 4.3, 0, 0.28, 0.139, 42])
    expected_high = np.array([1300, 1215, 590, 1.7, 6.0, 2.4, 0.35, 0.152, 146])
    assert (np.abs([low - expected_low, high - expected_high]) < 0.2 * (expected_high - expected_low)).all()


def test_nominal_row_strengths():
    strengths = compute_row_strengths(solve_bed(NOMINAL, Bed(), 32, 512), Bed())
    assert strengths[[0, 16, -1]] == pytest.approx([3410, 3320, 1990], rel=0.015)


def test_solver_and_autoencoder_import_without_the_other_dependencies():
    code = "import sys, runpy; runpy.run_path('benchmarks/autoencoder.py'); print(*sys.modules)"
    imported = set(run_program(ROOT, "python", "-c", code).stdout.split())
    assert {"pipeline.physics.bed", "pipeline.learners.autoencoder"} <= imported
    assert not imported & {"pydantic", "sklearn", "threadpoolctl", "treelite", "prefect", "matplotlib"}
