"""The bed solver and the autoencoder, on a GPU if there is one: PYTHONPATH=src python benchmarks/autoencoder.py

Needs only numpy, numba and torch. Records are drawn evenly from the machine's whole range of settings.
"""

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from pipeline.features.fields import FieldScaler
from pipeline.learners.autoencoder import (
    AutoencoderTrainer,
    TrainingConfig,
    build_autoencoder,
    load_weights,
    pretrain_autoencoder,
)
from pipeline.physics.bed import Solution, solve_bed
from pipeline.physics.machine import draw_settings
from pipeline.threads import map_on_threads


def measure_throughput(config: TrainingConfig, records: np.ndarray, seconds: float, profile: bool) -> float:
    trainer = AutoencoderTrainer(config, records.shape[2], 10**6)
    batch = torch.from_numpy(records[: config.batch_size]).to(trainer.device)
    for _ in range(5 if trainer.device.type == "cuda" else 1):
        float(trainer.train_step(batch))
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        loss, steps = trainer.train_step(batch), steps + 1
    float(loss)  # waits for the GPU
    rate = steps * len(batch) / (time.perf_counter() - start)
    if profile:
        with torch.profiler.profile() as profiler:
            float(trainer.train_step(batch))
        order = "self_device_time_total" if trainer.device.type == "cuda" else "self_cpu_time_total"
        print(profiler.key_averages().table(sort_by=order, row_limit=12))
    return rate


def compare_devices(weights: dict[str, np.ndarray], records: np.ndarray) -> None:
    encoder, fields = (
        load_weights(build_autoencoder("strided", records.shape[2]), weights)[0],
        torch.from_numpy(records[-32:]).float(),
    )
    on_cpu = encoder(fields)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        on_gpu = encoder.cuda()(fields.cuda()).cpu()
    print(f"features, CPU against GPU: at most {(on_cpu - on_gpu).abs().max() / on_cpu.std():.1e} standard deviations")


def pretrain_from_file(file: Path, config: TrainingConfig) -> None:
    pretrain_autoencoder(np.load(file), config, file.parent, lambda message: None)


def check_resumption(records: np.ndarray, config: TrainingConfig) -> None:
    """Kill a run at its first checkpoint, resume it, and print its final losses beside an uninterrupted run's."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        np.save(directory / "records.npy", records)
        arguments = directory / "records.npy", config
        process = multiprocessing.get_context("spawn").Process(target=pretrain_from_file, args=arguments)
        process.start()
        while process.is_alive() and not any(directory.glob("*.pt")):
            time.sleep(0.01)
        process.kill()
        process.join()
        if not any(directory.glob("*.pt")):
            raise SystemExit("The run left no checkpoint: it failed, or ended before it was killed.")
        for label in ("killed and resumed", "uninterrupted"):
            print(f"{label}: {pretrain_autoencoder(records, config, directory)[1][-1]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=128)
    parser.add_argument("--records", type=int, default=6278)
    parser.add_argument("--epochs", type=int, default=30, help="0 measures only the speeds")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    print("on", torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU")

    def solve_record(record: int) -> Solution:
        return solve_bed(*draw_settings(np.random.default_rng(record)), options.rows, 16 * options.rows)

    scale = FieldScaler(solve_record, options.records)
    start = time.thread_time()
    for record in range(10):
        solve_record(record)
    print(f"one solve on one core: {100 * (time.thread_time() - start):.1f} ms of CPU")
    start = time.perf_counter()
    records = np.empty((options.records, *scale.mean.shape), np.float16)
    map_on_threads(lambda row: np.copyto(records[row], scale(solve_record(row)), "same_kind"), len(records))
    print(f"{len(records)} records on all cores: {time.perf_counter() - start:.1f} s")

    fast_config = TrainingConfig("strided", options.epochs, options.batch)
    baseline_config = TrainingConfig("pooling", options.epochs, options.batch, fast=False)
    fast, slow = (measure_throughput(config, records, 4, options.profile) for config in (fast_config, baseline_config))
    print(f"samples a second: {fast:.1f}, and {slow:.1f} with float32 convolution and pooling; {fast / slow:.1f} times")
    if options.epochs:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as scratch:
            weights, losses = pretrain_autoencoder(records, fast_config, Path(scratch))
        print(f"pretraining: {time.perf_counter() - start:.0f} s; held-out error over the mean field's: {losses[-1]}")
        if torch.cuda.is_available():
            compare_devices(weights, records)
        check_resumption(records[:1000], fast_config)


if __name__ == "__main__":
    main()
