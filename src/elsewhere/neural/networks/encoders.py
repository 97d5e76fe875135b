"""The built-in encoders, for tables, images and signals. `BUILDERS`, at the end, gives each its name."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from elsewhere.core.inputs import spaced
from elsewhere.core.privacy import pooled_quantiles
from elsewhere.core.types import Array
from elsewhere.neural.networks.architecture import Architecture, bins_between
from elsewhere.neural.networks.patch_sharing import PatchSharingCNN

KNOT_SAMPLE = 20_000  # rows from which the quantile bins are found
ROWS_PER_BIN = 500  # finer bins only fit noise
LARGEST_ROOT = 1e18  # its square is still a float32
LONG_SIGNAL = 512  # samples


def linear(shape: Sequence[int], width: int) -> nn.Module:
    """Return one linear layer over the flattened row."""
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), width))


def mlp(shape: Sequence[int], width: int, hidden: int, knots: Sequence[Sequence[float]]) -> nn.Module:
    """Return two hidden layers over the columns and the ramps of their quantile bins."""
    ramps = Ramps(knots)
    return nn.Sequential(
        nn.Flatten(),
        ramps,
        nn.Linear(math.prod(shape) + len(ramps.column), hidden),
        nn.ReLU(),
        nn.Linear(hidden, hidden),
        nn.ReLU(),
        nn.Linear(hidden, width),
    )


def quantile_knots(x: Array, bins: int, person: Array | None = None) -> tuple[tuple[float, ...], ...]:
    """Return the edges of up to `bins` bins for each column of a table. A binary column needs none."""
    bins = min(bins, len(x) // ROWS_PER_BIN)
    if x.ndim != 2 or bins < 2:
        return ()
    sample = spaced(x, KNOT_SAMPLE)
    person = None if person is None else spaced(person, KNOT_SAMPLE)
    quantiles = pooled_quantiles(sample, np.linspace(0, 1, bins + 1), person).astype(np.float32)
    is_binary = ((sample == sample.min(0)) | (sample == sample.max(0))).all(0)
    edges = [np.unique(column) for column in quantiles.T]
    return tuple(
        () if binary or len(column) <= 2 else tuple(column.tolist())
        for column, binary in zip(edges, is_binary, strict=True)
    )


class Ramps(nn.Module):
    """A layer that extends a row with one feature for each bin of each column, which rises across the bin.

    An MLP learns a jagged effect, such as the hour of the day, far sooner from ramps than from the number.
    """

    column: Tensor
    middle: Tensor
    width: Tensor

    def __init__(self, knots: Sequence[Sequence[float]]) -> None:
        super().__init__()
        for name, values in zip(("column", "middle", "width"), bins_between(knots), strict=True):
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Return the columns, with their outliers tamed, and then the ramps from −½ to ½."""
        ramps = ((x.index_select(1, self.column) - self.middle) / self.width).clamp(-0.5, 0.5)
        return torch.cat([_asinh(x), ramps], dim=1)


def compact_cnn(shape: Sequence[int], width: int, hidden: int) -> nn.Module:
    """Return `bare_cnn` followed by the `neck`, which helps every method alike."""
    layers = neck(64, hidden)
    return nn.Sequential(*bare_cnn(shape), *layers, nn.Linear(hidden, width))


def bare_cnn(shape: Sequence[int]) -> nn.Sequential:
    """Return four small convolutions with group norm."""
    return _convolutions((shape[0], 16, 32, 64, 64), (2, 2, 1, 2), batch_norm=False)


def neck(before: int, hidden: int) -> list[nn.Module]:
    """Return the two hidden layers that IIB's authors put between their convolutions and z."""
    first = [nn.Linear(before, hidden), nn.BatchNorm1d(hidden), nn.ReLU()]
    return [*first, nn.Linear(hidden, hidden), nn.BatchNorm1d(hidden), nn.ReLU()]


def domainbed_cnn(shape: Sequence[int]) -> nn.Module:
    """Return DomainBed's network for MNIST: four convolutions with group norm."""
    return nn.Sequential(
        ChannelsLast(), *_convolutions((shape[0], 64, 128, 128, 128), (1, 2, 1, 1), batch_norm=False)
    )


def ahuja_cnn(shape: Sequence[int]) -> nn.Module:
    """Return the network of Ahuja et al. for CS-CMNIST: three convolutions with batch norm."""
    layers = _convolutions((shape[0], 64, 128, 128), (1, 2, 1), batch_norm=True)
    return PatchSharingCNN(ChannelsLast(), *layers)


def wide_resnet(shape: Sequence[int]) -> nn.Module:
    """Return a wide ResNet of depth 16 and width 2 (Zagoruyko and Komodakis, 2016)."""
    layers = [ChannelsLast(), nn.Conv2d(shape[0], 16, 3, padding=1, bias=False)]
    for (before, after), stride in zip(pairwise((16, 32, 64, 128)), (1, 2, 2), strict=True):
        layers += [Residual(before, after, stride), Residual(after, after, 1)]
    return nn.Sequential(*layers, nn.BatchNorm2d(128), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def signal_cnn(shape: Sequence[int], width: int, hidden: int) -> nn.Module:
    """Return three convolutions along time, and their mean. On a long signal they take longer strides."""
    stride = 4 if shape[1] >= LONG_SIGNAL else 2
    layers: list[nn.Module] = []
    for before, after in pairwise((shape[0], hidden // 2 or 1, hidden, hidden)):
        convolution = nn.Conv1d(before, after, 2 * stride + 1, stride, padding=stride, bias=False)
        layers += [convolution, nn.BatchNorm1d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(hidden, width))


class Residual(nn.Module):
    """A pre-activation residual block: two convolutions, each after a norm and a ReLU."""

    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(before), nn.ReLU())
        self.branch = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(after),
            nn.ReLU(),
            nn.Conv2d(after, after, 3, padding=1, bias=False),
        )
        self.project = nn.Conv2d(before, after, 1, stride, bias=False) if before != after else None

    def forward(self, x: Tensor) -> Tensor:
        """Return the branch plus the input, which is projected if the number of channels changes."""
        active = self.activate(x)
        summed: Tensor = self.branch(active) + (x if self.project is None else self.project(active))
        return summed


class ChannelsLast(nn.Module):
    """A layer that changes only the memory layout, to the one in which wide convolutions run faster."""

    def forward(self, x: Tensor) -> Tensor:
        """Return the same images, with their channels adjacent in memory."""
        return x.contiguous(memory_format=torch.channels_last)


def _convolutions(channels: Sequence[int], strides: Sequence[int], batch_norm: bool) -> nn.Sequential:
    """Return blocks of a 3 × 3 convolution, a ReLU and a norm, and then the mean over the image."""
    layers: list[nn.Module] = []
    for (before, after), stride in zip(pairwise(channels), strides, strict=True):
        norm = nn.BatchNorm2d(after) if batch_norm else nn.GroupNorm(8, after)
        layers += [nn.Conv2d(before, after, 3, stride, padding=1), nn.ReLU(), norm]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _asinh(x: Tensor) -> Tensor:
    """Return asinh(x), which tames outliers and keeps their order. PyTorch's is much slower on a CPU."""
    sign = 1 - 2 * (x < 0).to(x.dtype)
    size = (sign * x).clamp(max=LARGEST_ROOT)
    return sign * (size + (size.square() + 1).sqrt()).log()


BUILDERS: dict[str, Callable[[Architecture], nn.Module]] = {
    "linear": lambda a: linear(a.shape, a.n_outputs),
    "mlp": lambda a: mlp(a.shape, a.width, a.hidden, a.knots),
    "compact-cnn": lambda a: compact_cnn(a.shape, a.width, a.hidden),
    "bare-cnn": lambda a: bare_cnn(a.shape),
    "domainbed-cnn": lambda a: domainbed_cnn(a.shape),
    "ahuja-cnn": lambda a: ahuja_cnn(a.shape),
    "wide-resnet": lambda a: wide_resnet(a.shape),
    "signal-cnn": lambda a: signal_cnn(a.shape, a.width, a.hidden),
}
