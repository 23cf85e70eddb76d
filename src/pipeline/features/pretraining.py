"""From the furnace's unlabelled records to the frozen encoder, in one job, so that no fields are transferred."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

from pipeline.arrays import Array
from pipeline.features.bed import BedModel, BedView, solve_as_jobs
from pipeline.features.fields import FieldScaler
from pipeline.learners.autoencoder import TrainingConfig, pretrain_autoencoder
from pipeline.runner import Runner
from pipeline.threads import count_cores

MAX_PENDING_BYTES = 2**30  # bounds the memory of fields that are solved but not yet copied into the training array
# Heuristic: on a grid of up to this many rows, more threads gain little, and stall each other on a busy machine.
MAX_SINGLE_THREAD_ROWS = 32


def pretrain_bed_encoder(
    model: BedModel, inputs: Array, config: TrainingConfig, runner: Runner, scratch: Path
) -> BedView:
    """Solve the bed for each row of `inputs`, and pretrain the autoencoder on the fields.

    Parameters:
        scratch: The directory for checkpoints, from which an interrupted run resumes.
    """
    scaler = FieldScaler(lambda index: model.solve_record(inputs[index]), len(inputs))
    fields = runner.run_step("bed fields", lambda: _compute_all_fields(model, scaler, inputs, runner))

    def run_pretraining() -> tuple[dict[str, Array], list[dict[str, float]]]:
        torch.set_num_threads(count_cores() if model.grid_rows > MAX_SINGLE_THREAD_ROWS else 1)
        return pretrain_autoencoder(fields, config, scratch, runner.log_progress)

    return BedView(model, scaler, config.architecture, *runner.run_step("pretrain the autoencoder", run_pretraining))


def compute_fields(model: BedModel, scaler: FieldScaler, row: Array) -> Array:
    """Return one record's scaled fields in half precision, in which 6,278 full-size records take 10 GB."""
    return scaler(model.solve_record(row.astype(float))).astype(np.float16)


def _compute_all_fields(model: BedModel, scaler: FieldScaler, inputs: Array, runner: Runner) -> Array:
    fields = np.empty((len(inputs), *scaler.mean.shape), np.float16)
    chunk_size, solve_row = max(1, MAX_PENDING_BYTES // fields[0].nbytes), partial(compute_fields, model, scaler)
    for start in range(0, len(inputs), chunk_size):
        indices = range(len(inputs))[start : start + chunk_size]
        np.stack(solve_as_jobs(solve_row, inputs, indices, runner), out=fields[start : indices.stop])
    return fields
