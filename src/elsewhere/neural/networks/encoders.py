"""The built-in encoders.

Convolutions that compute each distinct patch of a batch once.

A tinted digit has one colour on a black ground, so the 200,000 patches of a batch hold only about a thousand
different ones. The results are those of the plain layers, up to rounding.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from elsewhere.core.inputs import spaced
from elsewhere.core.privacy import pooled_quantiles
from elsewhere.core.types import Array
from elsewhere.neural.networks.architecture import Architecture

TAPS = 9  # of a 3 × 3 convolution
MOST_DISTINCT = 0.1  # share of the first layer's patches, above which the plain layers are as fast


class PatchSharingCNN(nn.Sequential):
    """Blocks of a 3 × 3 convolution, ReLU and batch norm, and then the mean over the image.

    A batch of feature maps is held as its distinct `values` `[patches, channels]`, and as `places`
    `[images, height, width]`, which say which of them is where.
    """

    def forward(self, x: Tensor) -> Tensor:
        may_share = x.is_cpu and len(x) and not (x.requires_grad or torch.compiler.is_compiling())
        if may_share and (shared := self._shared(x)) is not None:
            return shared
        for layer in self:
            x = layer(x)
        return x

    def _shared(self, x: Tensor) -> Tensor | None:
        """None if too few patches repeat."""
        convolutions = [layer for layer in self if isinstance(layer, nn.Conv2d)]
        norms = [layer for layer in self if isinstance(layer, nn.BatchNorm2d)]
        places, examples = _distinct(_numbered(channel.numpy()) for channel in x.unbind(1))
        values = x.movedim(1, -1)[tuple(map(torch.from_numpy, examples))]
        for convolution, norm in zip(convolutions, norms, strict=True):
            places, patches = _patches(places, len(values), convolution.stride[0])
            if convolution is convolutions[0] and len(patches) > MOST_DISTINCT * places.size:
                return None
            values = _convolved(values, patches, convolution).relu_()
            with torch.autocast("cpu", enabled=False):  # batch norm's statistics keep every digit
                values, scale = _centred(values, places, norm)
            if norm is norms[-1]:  # the mean comes first, since scaling it is less work
                values = _RowSums.apply(values, places.reshape(len(x), -1)) / places[0].size
            values = torch.addcmul(norm.bias, values, scale)
        return values


def _numbered(values: Array) -> Array:
    """Equal values get the same number, counting from 0."""
    return pd.factorize(values.ravel(), use_na_sentinel=False)[0].reshape(values.shape)


def _distinct(parts: Iterable[Array]) -> tuple[Array, tuple[Array, ...]]:
    """Number the combinations of some arrays of numbers. Also gives the indices of an example of each."""
    codes, bound = np.zeros(1, np.int64), 1
    for part in parts:
        base = int(part.max()) + 1
        if bound * base > np.iinfo(np.int64).max:
            codes, bound = _numbered(codes), codes.size
        codes, bound = codes * base + part, bound * base
    codes = _numbered(codes)
    examples = np.empty(codes.max() + 1, np.int64)
    examples[codes.ravel()] = np.arange(codes.size)
    return codes, np.unravel_index(examples, codes.shape)


def _patches(places: Array, padding: int, stride: int) -> tuple[Array, Array]:
    """The places of a convolution's outputs, and the inputs `[patches, 9]` of each distinct one."""
    padded = np.pad(places, ((0, 0), (1, 1), (1, 1)), constant_values=padding)
    windows = sliding_window_view(padded, (3, 3), axis=(1, 2))[:, ::stride, ::stride]
    places, examples = _distinct(windows[..., row, column] for row, column in product(range(3), repeat=2))
    return places, windows[examples].reshape(-1, TAPS)


def _convolved(values: Tensor, patches: Array, layer: nn.Conv2d) -> Tensor:
    """Multiply each value, and a last one of zeros for the padding, by every tap. A patch then adds nine."""
    by_tap = functional.pad(values, (0, 0, 0, 1)) @ layer.weight.permute(1, 2, 3, 0).flatten(1)
    sums: Tensor = _RowSums.apply(by_tap.view(-1, layer.out_channels), patches * TAPS + np.arange(TAPS))
    sums = sums.to(values.dtype)  # mixed precision ends here
    return sums if layer.bias is None else sums.add_(layer.bias)


def _centred(values: Tensor, places: Array, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """The values less batch norm's mean, and its factor. Each value counts as often as it occurs."""
    assert norm.running_mean is not None
    assert norm.running_var is not None
    if not norm.training:
        return values - norm.running_mean, norm.weight * (norm.running_var + norm.eps).rsqrt()
    shares = torch.from_numpy(np.bincount(places.ravel()) / places.size).to(values)
    mean = shares @ values
    centred = values - mean
    variance = shares @ centred.square()
    with torch.no_grad():
        norm.running_mean.lerp_(mean, norm.momentum or 0)
        norm.running_var.lerp_(variance * places.size / (places.size - 1), norm.momentum or 0)
        norm.get_buffer("num_batches_tracked").add_(1)
    return centred, norm.weight * (variance + norm.eps).rsqrt()


class _RowSums(torch.autograd.Function):
    """Sums of a table's rows, as `embedding_bag` gives them, whose own gradient is several times slower.

    `bags` names the rows of each sum: in a matrix, or as the entries of a sparse one.
    """

    @staticmethod
    def forward(context: Any, table: Tensor, bags: Any) -> Tensor:
        if not sparse.issparse(bags):
            starts = np.arange(0, bags.size + 1, bags.shape[1])
            bags = sparse.csr_array((np.ones(bags.size, bool), bags.ravel(), starts), (len(bags), len(table)))
        context.bags = bags
        rows, offsets = map(torch.from_numpy, (bags.indices, bags.indptr[:-1]))
        return functional.embedding_bag(rows, table.detach().contiguous(), offsets, mode="sum")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _RowSums.apply(gradient, context.bags.T.tocsr()), None


KNOT_SAMPLE = 20_000
LARGEST_ROOT = 1e18  # whose square is still a float32
LONG_SIGNAL = 512  # samples
ROWS_PER_BIN = 500  # finer bins only fit noise


def linear(shape: Sequence[int], width: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), width))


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
    """Adds to a row, for each bin of each column, a feature that rises across the bin.

    An MLP learns a jagged effect, such as the hour of the day, far sooner from these than from the number.
    """

    column: Tensor
    middle: Tensor
    width: Tensor

    def __init__(self, knots: Sequence[Sequence[float]]) -> None:
        super().__init__()
        bins = [(column, low, high) for column, edges in enumerate(knots) for low, high in pairwise(edges)]
        column, low, high = torch.tensor(bins, dtype=torch.float64).reshape(-1, 3).T
        self.register_buffer("column", column.long(), persistent=False)
        self.register_buffer("middle", ((low + high) / 2).float(), persistent=False)
        self.register_buffer("width", (high - low).float(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        ramps = ((x.index_select(1, self.column) - self.middle) / self.width).clamp(-0.5, 0.5)
        return torch.cat([_asinh(x), ramps], dim=1)


def _asinh(x: Tensor) -> Tensor:
    """Tames outliers and keeps their order. PyTorch's own is several times slower on a CPU."""
    sign = 1 - 2 * (x < 0).to(x.dtype)
    size = (sign * x).clamp(max=LARGEST_ROOT)
    return sign * (size + (size.square() + 1).sqrt()).log()


def mlp(shape: Sequence[int], width: int, hidden: int, knots: Sequence[Sequence[float]]) -> nn.Module:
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


class ChannelsLast(nn.Module):
    """Wide convolutions and their norms run faster in this layout."""

    def forward(self, x: Tensor) -> Tensor:
        return x.contiguous(memory_format=torch.channels_last)


def _convolutions(channels: Sequence[int], strides: Sequence[int], batch_norm: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for (before, after), stride in zip(pairwise(channels), strides, strict=True):
        norm = nn.BatchNorm2d(after) if batch_norm else nn.GroupNorm(8, after)
        layers += [nn.Conv2d(before, after, 3, stride, padding=1), nn.ReLU(), norm]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def domainbed_cnn(shape: Sequence[int]) -> nn.Module:
    return nn.Sequential(
        ChannelsLast(), *_convolutions((shape[0], 64, 128, 128, 128), (1, 2, 1, 1), batch_norm=False)
    )


def ahuja_cnn(shape: Sequence[int]) -> nn.Module:
    layers = _convolutions((shape[0], 64, 128, 128), (1, 2, 1), batch_norm=True)
    return PatchSharingCNN(ChannelsLast(), *layers)


def bare_cnn(shape: Sequence[int]) -> nn.Sequential:
    return _convolutions((shape[0], 16, 32, 64, 64), (2, 2, 1, 2), batch_norm=False)


def neck(before: int, hidden: int) -> list[nn.Module]:
    """The hidden layers that IIB's authors put between their network and z."""
    first = [nn.Linear(before, hidden), nn.BatchNorm1d(hidden), nn.ReLU()]
    return [*first, nn.Linear(hidden, hidden), nn.BatchNorm1d(hidden), nn.ReLU()]


def compact_cnn(shape: Sequence[int], width: int, hidden: int) -> nn.Module:
    """Four small convolutions and the neck of IIB's authors, which helps every method alike."""
    layers = neck(64, hidden)
    return nn.Sequential(*bare_cnn(shape), *layers, nn.Linear(hidden, width))


def signal_cnn(shape: Sequence[int], width: int, hidden: int) -> nn.Module:
    """Three convolutions along time, and their mean. On a long signal they take longer strides."""
    stride = 4 if shape[1] >= LONG_SIGNAL else 2
    layers: list[nn.Module] = []
    for before, after in pairwise((shape[0], hidden // 2 or 1, hidden, hidden)):
        convolution = nn.Conv1d(before, after, 2 * stride + 1, stride, padding=stride, bias=False)
        layers += [convolution, nn.BatchNorm1d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(hidden, width))


class Residual(nn.Module):
    """Two convolutions, each after its norm and ReLU, beside a shortcut."""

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
        active = self.activate(x)
        summed: Tensor = self.branch(active) + (x if self.project is None else self.project(active))
        return summed


def wide_resnet(shape: Sequence[int]) -> nn.Module:
    """Of depth 16 and width 2 (Zagoruyko and Komodakis, 2016)."""
    layers = [ChannelsLast(), nn.Conv2d(shape[0], 16, 3, padding=1, bias=False)]
    for (before, after), stride in zip(pairwise((16, 32, 64, 128)), (1, 2, 2), strict=True):
        layers += [Residual(before, after, stride), Residual(after, after, 1)]
    return nn.Sequential(*layers, nn.BatchNorm2d(128), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())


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
