"""The convolutional autoencoder from three bed fields to 16 positions of 64 features. It needs only numpy and torch."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.arrays import Array

POSITIONS, WIDTH = 16, 64


class PositionalOffset(nn.Module):
    """A learned offset for each pixel position, since the machine's zones never move."""

    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        self.offset = nn.Parameter(0.3 * torch.randn(1, channels, height, width))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.silu(x + self.offset.to(x.dtype))


def build_pooling_network(rows: int) -> tuple[nn.Sequential, nn.Sequential]:
    """The paper's kind: convolution and pooling, then upsampling and convolution."""
    pooling_count = rows.bit_length() - 1
    channels = [3, *(min(16 * 2**stage, WIDTH) for stage in range(pooling_count))]
    down, up = nn.Sequential(), nn.Sequential()
    for in_channels, out_channels in pairwise(channels):
        down += nn.Sequential(nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.LeakyReLU(), nn.MaxPool2d(2))
        back = nn.Sequential(nn.Upsample(scale_factor=2), nn.ConvTranspose2d(out_channels, in_channels, 3, padding=1))
        up = back + (nn.Sequential(nn.LeakyReLU()) + up if len(up) else up)
    return down, up


def build_strided_network(rows: int) -> tuple[nn.Sequential, nn.Sequential]:
    """Each convolution's stride equals its kernel size, so that no pixel is processed twice."""
    steps = [(4, 8), *[(2, 2)] * (rows.bit_length() - 5), (4, 2)]
    channels = [3, 48, *[96] * (len(steps) - 2), 192]
    down, up, height, width = nn.Sequential(), nn.Sequential(), rows, POSITIONS * rows
    for step, (in_channels, out_channels) in zip(steps, pairwise(channels), strict=True):
        height, width = height // step[0], width // step[1]
        down += nn.Sequential(
            nn.Conv2d(in_channels, out_channels, step, step), PositionalOffset(out_channels, height, width)
        )
        up = (
            nn.Sequential(
                PositionalOffset(out_channels, height, width), nn.ConvTranspose2d(out_channels, in_channels, step, step)
            )
            + up
        )
    down.append(nn.Conv2d(channels[-1], WIDTH, (1, 3), padding=(0, 1)))
    return down, nn.Sequential(nn.Conv2d(WIDTH, channels[-1], (1, 3), padding=(0, 1))) + up


ARCHITECTURES = {"pooling": build_pooling_network, "strided": build_strided_network}


def build_autoencoder(architecture: str, rows: int) -> nn.Sequential:
    """The encoder, then the decoder."""
    return nn.Sequential(*ARCHITECTURES[architecture](rows))


def to_sequence(code: Tensor) -> Tensor:
    """From (record, feature, 1, position) to (record, position, feature)."""
    return code[:, :, 0].transpose(1, 2)


@dataclass(frozen=True)
class TrainingConfig:
    architecture: str
    epochs: int
    batch_size: int = 16
    learning_rate: float = 4e-3
    seed: int = 0
    fast: bool = True  # channels-last order and, on a GPU, mixed precision


class AutoencoderTrainer:
    def __init__(self, config: TrainingConfig, rows: int, steps: int, device: str | None = None) -> None:
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        on_gpu = self.device.type == "cuda"
        self.memory_format = torch.channels_last if config.fast else torch.contiguous_format
        self.uses_mixed_precision = config.fast and on_gpu
        # Older cards have no bfloat16, and float16 needs its losses scaled.
        self.half_dtype = torch.float16 if on_gpu and not torch.cuda.is_bf16_supported(False) else torch.bfloat16
        self.scaler = torch.amp.GradScaler(
            self.device.type, enabled=self.uses_mixed_precision and self.half_dtype == torch.float16
        )
        torch.backends.cudnn.benchmark = on_gpu
        torch.manual_seed(config.seed)
        self.model = build_autoencoder(config.architecture, rows).to(self.device, memory_format=self.memory_format)  # type: ignore[call-overload]
        self.optimizer = torch.optim.Adam(self.model.parameters(), config.learning_rate, (0.9, 0.99), fused=True)
        self.scheduler = torch.optim.lr_scheduler.OneCycleLR(
            self.optimizer, config.learning_rate, total_steps=max(steps, 20), pct_start=0.1, cycle_momentum=False
        )

    def compute_channel_errors(self, fields: Tensor) -> Tensor:
        """The mean squared error in each channel."""
        fields = fields.to(
            self.device,
            self.half_dtype if self.uses_mixed_precision else torch.float32,
            memory_format=self.memory_format,
        )
        with torch.autocast(self.device.type, self.half_dtype, enabled=self.uses_mixed_precision):
            reconstruction = self.model(fields)
        return (reconstruction - fields).float().square().mean((0, 2, 3))

    def train_step(self, fields: Tensor) -> Tensor:
        """Train on one batch and return its loss."""
        loss = self.compute_channel_errors(fields).mean()
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.scheduler.step()
        return loss.detach()

    @property
    def stateful_parts(
        self,
    ) -> dict[str, nn.Module | torch.optim.Optimizer | torch.optim.lr_scheduler.LRScheduler | torch.amp.GradScaler]:
        return {"model": self.model, "optimiser": self.optimizer, "rates": self.scheduler, "scaler": self.scaler}


def pretrain_autoencoder(
    fields: Array, config: TrainingConfig, checkpoints: Path, log_progress: Callable[[str], None] = print
) -> tuple[dict[str, Array], list[dict[str, float]]]:
    """Return the weights, and the losses of each epoch. `fields` have the mean field subtracted.

    The last tenth of the records is held out; its errors are given as shares of those of the mean field.
    """
    count = len(fields) - max(1, len(fields) // 10)
    trainer = AutoencoderTrainer(config, fields.shape[2], config.epochs * -(-count // config.batch_size))
    records = torch.from_numpy(fields)
    if trainer.device.type == "cuda" and fields.nbytes < 0.6 * torch.cuda.mem_get_info()[0]:
        records = records.to(trainer.device)
    held_out = records[count:].split(config.batch_size)
    mean_field_errors = sum(len(part) * part.float().square().mean((0, 2, 3)) for part in held_out).cpu() + 1e-12  # type: ignore[union-attr]

    key = hashlib.sha256(f"{config}{fields.shape}".encode() + fields[:: 1 + len(fields) // 20].tobytes()).hexdigest()
    checkpoint, losses = checkpoints / f"autoencoder-{key[:16]}.pt", []
    if checkpoint.exists():
        saved = torch.load(checkpoint, trainer.device, weights_only=True)
        for name, part in trainer.stateful_parts.items():
            part.load_state_dict(saved[name])
        losses = saved["losses"]
        log_progress(f"resuming after epoch {len(losses)}")
    checkpoints.mkdir(parents=True, exist_ok=True)
    last_logged = 0.0
    for epoch in range(len(losses), config.epochs):
        order = torch.from_numpy(np.random.default_rng([config.seed, epoch]).permutation(count)).to(records.device)
        training = torch.stack([trainer.train_step(records[batch]) for batch in order.split(config.batch_size)]).mean()
        with torch.no_grad():
            errors = sum(len(part) * trainer.compute_channel_errors(part) for part in held_out).cpu()  # type: ignore[union-attr]
        shares = errors / mean_field_errors
        held_out_errors = dict(zip(("temperature", "velocity", "oxygen"), shares.tolist(), strict=True))
        losses.append({"epoch": epoch + 1, "training": float(training), **held_out_errors})
        states = {name: part.state_dict() for name, part in trainer.stateful_parts.items()}
        torch.save(states | {"losses": losses}, checkpoint.with_suffix(".tmp"))
        checkpoint.with_suffix(".tmp").replace(checkpoint)
        if time.monotonic() - last_logged > 10 or epoch + 1 == config.epochs:
            log_progress(
                f"epoch {epoch + 1} of {config.epochs} on {trainer.device}, worst held-out share {shares.max():.3f}"
            )
            last_logged = time.monotonic()
    checkpoint.unlink(missing_ok=True)
    return export_weights(trainer.model), losses


def export_weights(model: nn.Module) -> dict[str, Array]:
    return {name: value.detach().cpu().contiguous().numpy() for name, value in model.state_dict().items()}


def load_weights(model: nn.Module, weights: dict[str, Array]) -> nn.Module:
    model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return model.eval().requires_grad_(False)
