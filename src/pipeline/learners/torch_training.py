"""The BiGRU with self-attention, and its training."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from pipeline.arrays import Array
from pipeline.learners.autoencoder import ARCHITECTURES, POSITIONS, WIDTH, to_sequence

GRU_UNITS, DROPOUT, HIDDEN_UNITS, LEARNING_RATE = 64, 0.3, 16, 1e-3


class BiGruNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.recurrent = nn.GRU(WIDTH, GRU_UNITS, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(DROPOUT)
        self.query_key_value = nn.Linear(2 * GRU_UNITS, 3 * GRU_UNITS, bias=False)
        self.hidden, self.output = nn.Linear(GRU_UNITS, HIDDEN_UNITS), nn.Linear(HIDDEN_UNITS, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        states = self.dropout(self.recurrent(x.reshape(len(x), POSITIONS, WIDTH))[0])
        query, key, value = self.query_key_value(states).chunk(3, dim=2)
        attention = torch.softmax(query @ key.transpose(1, 2) / GRU_UNITS**0.5, dim=2).mean(dim=1)
        hidden = torch.relu(self.hidden((attention[:, :, None] * value).sum(dim=1)))
        return self.output(hidden)[:, 0], attention, hidden


class ConvolutionalBiGruNetwork(BiGruNetwork):
    def __init__(self, architecture: str, grid_rows: int) -> None:
        super().__init__()
        self.encoder = ARCHITECTURES[architecture](grid_rows)[0]

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return super().forward(to_sequence(self.encoder(x.contiguous(memory_format=torch.channels_last))))


def train_network(
    build_network: Callable[[], nn.Module],
    x: Array,
    y: Array,
    random_state: int,
    epochs: int,
    batch_size: int,
    n_iter_no_change: int = 0,
) -> nn.Module:
    """Train with Adam. With `n_iter_no_change`, the last 15% of the rows are held out for early stopping."""
    torch.set_num_threads(1)
    torch.manual_seed(random_state)
    network, target = build_network(), torch.tensor(y, dtype=torch.float32)
    optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)
    training_count = len(y) - (max(1, int(0.15 * len(y))) if n_iter_no_change else 0)
    best_network, best_error, best_epoch = network, np.inf, -1
    for epoch in range(epochs):
        network.train()
        for rows in torch.randperm(training_count).split(batch_size):
            optimiser.zero_grad()
            nn.functional.mse_loss(network(torch.from_numpy(x)[rows].float())[0], target[rows]).backward()
            optimiser.step()
        if n_iter_no_change:
            error = np.mean((evaluate_network(network, x[training_count:])[0] - y[training_count:]) ** 2)
            if error < best_error:
                best_network, best_error, best_epoch = copy.deepcopy(network), error, epoch
            elif epoch - best_epoch >= n_iter_no_change:
                break
    return best_network


def evaluate_network(network: nn.Module, x: Array) -> list[Array]:
    if not len(x):
        return [np.empty(0), np.empty((0, POSITIONS)), np.empty((0, HIDDEN_UNITS))]
    torch.set_num_threads(1)
    dtype = next(network.eval().parameters()).dtype
    with torch.no_grad():
        outputs = [network(batch.to(dtype)) for batch in torch.tensor(x).split(64)]
    return [torch.cat(output).numpy() for output in zip(*outputs, strict=True)]
