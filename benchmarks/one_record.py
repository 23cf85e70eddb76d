"""From the tags of one new record to its prediction, on the full grid and a CPU: python benchmarks/one_record.py

The model has the full-size networks and minimal training, which does not change its speed.
"""

import time
from typing import Final

import numpy as np

from pipeline.inference.predictor import StreamingPredictor
from pipeline.recipes import create_trainer
from pipeline.recipes.in_memory import read_dataset, train_in_memory
from pipeline.simulate import examples

GRID_ROWS: Final = 128
NEW_ROW_COUNT = 20


def main() -> None:
    example = examples.create_pellets_example(samples=44)
    settings = example.build_settings("quick")
    settings.encoder.rows, settings.encoder.epochs = GRID_ROWS, 1
    dataset = read_dataset(example.process, example.lab, settings.prepare)
    training_set = dataset.truncate_at(dataset.rows.time[-NEW_ROW_COUNT - 1])
    predictor = StreamingPredictor(train_in_memory(create_trainer(settings), training_set).model)
    predictor.add_history(dataset.rows[:-NEW_ROW_COUNT])
    durations = []
    for index in range(len(dataset.rows) - NEW_ROW_COUNT, len(dataset.rows)):
        start = time.perf_counter()
        assert np.isfinite(predictor.predict_rows(dataset.rows[index : index + 1]).values).all()
        durations.append(time.perf_counter() - start)
    print(f"one record: median {np.median(durations):.3f} s, maximum {max(durations):.3f} s")


if __name__ == "__main__":
    main()
