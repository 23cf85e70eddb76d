"""`auto` on short and long histories: python benchmarks/long_run.py [RESULTS,TAGS,ROWS_PER_RESULT...]

Each case trains in memory on the simulated mixer, in a process of its own. With under 50 tags, it then measures the
latency of one row before and after a year of rows.
"""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from pipeline.inference.predictor import StreamingPredictor, find_unseen_results
from pipeline.recipes import create_trainer
from pipeline.recipes.in_memory import read_dataset, train_in_memory
from pipeline.settings import SensorSettings
from pipeline.simulate import mixer

CASES = ["50,3,6", "300,500,6", "10000,5,2", "100000,5,2"]
ROWS_PER_YEAR = 365 * 144


def measure_case(result_count: int, tag_count: int, rows_per_result: int) -> str:
    measures_latency = tag_count < 50
    later_count = (ROWS_PER_YEAR + 400) // rows_per_result if measures_latency else 0
    simulation = mixer.simulate_mixer(result_count + later_count, tags=tag_count, every=rows_per_result)
    prepare = {"target": "quality", "tags": list(simulation.process)[1:], "reported": "reported"}
    settings = SensorSettings.with_defaults({"prepare": prepare})
    dataset = read_dataset(simulation.process, simulation.lab, settings.prepare)
    del simulation
    row_count, start, cpu_start = result_count * rows_per_result, time.perf_counter(), time.process_time()
    candidate = train_in_memory(create_trainer(settings), dataset.truncate_at(dataset.rows.time[row_count - 1]))
    line = f"{result_count} results, {tag_count} tags, {row_count} rows: {time.perf_counter() - start:.0f} s "
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    line += f"({time.process_time() - cpu_start:.0f} s of CPU), {peak_gigabytes:.2f} GB, "
    line += f"RMSE {candidate.metrics.rmse:.2f} (last lab {candidate.metrics.rmse_last_lab:.2f})"
    if not measures_latency:
        return line

    predictor = StreamingPredictor(candidate.model)
    predictor.add_history(dataset.rows[:row_count])
    unseen = dataset.results[find_unseen_results(candidate.model, dataset.results)]

    def stream_rows(first: int, end: int) -> float:
        """Predict the rows from index `first` to before `end`, and return the CPU time in milliseconds."""
        times = dataset.rows.time
        predictor.add_results(unseen[(unseen.reported > times[first - 1]) & (unseen.reported <= times[end - 1])])
        start = time.thread_time()
        predictor.predict_rows(dataset.rows[first:end])
        return 1e3 * (time.thread_time() - start)

    def measure_latency(first: int) -> float:
        """Return the mean over one day of 144 rows, after 6 warm-up rows."""
        return float(np.mean([stream_rows(index, index + 1) for index in range(first, first + 150)][6:]))

    initial_ms = measure_latency(row_count)
    stream_rows(row_count + 150, row_count + ROWS_PER_YEAR)
    final_ms = measure_latency(row_count + ROWS_PER_YEAR)
    return f"{line}; one row takes {initial_ms:.1f} ms on the first day and {final_ms:.1f} ms after a year"


def main() -> None:
    for case in sys.argv[1:] or CASES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(measure_case, *map(int, case.split(","))).result(), flush=True)


if __name__ == "__main__":
    main()
