import pandas as pd

from pipeline.data import process


def test_consecutive_exports_join_as_one_file_does(plant, sensor_settings):
    rows = plant.process[:50]
    actual, expected = (
        process.join_process(process.read_process(sources, sensor_settings.prepare))[0]
        for sources in ([rows[30:], rows[:16], rows[16:30]], [rows])
    )
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
