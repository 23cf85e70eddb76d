import numpy as np
import pandas as pd
import pytest

from labnow.csv_output import format_csv


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_the_text_equals_that_of_pandas(zone):
    rng = np.random.default_rng(0)
    values = np.append(rng.uniform(1, 10, 996) * 10.0 ** rng.integers(-4, 9, 996), [0, -20, np.nan, np.inf])
    table = pd.DataFrame(
        {
            "time": pd.date_range("2026-03-28", periods=1000, freq="h", tz=zone),
            "prediction": values,
            "status_code": np.arange(1000) % 8,
            "reason": rng.choice(["", "a, b", 'the 6" valve', "two\nlines", "Öl"], 1000),
            "in_training": values > 1,
        }
    )
    assert format_csv(table).decode() == table.to_csv(index=False, float_format="%.9g", lineterminator="\n")


def test_very_small_and_very_large_values_keep_nine_digits():
    values = np.array([1.234567891e-7, -9.87654321987e-40, 1e-200, 1.23456789123e15, 5e300])
    cells = format_csv(pd.DataFrame({"value": values})).split()[1:]
    np.testing.assert_allclose(list(map(float, cells)), values, rtol=5e-9)
