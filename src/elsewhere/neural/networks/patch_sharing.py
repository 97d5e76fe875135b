"""A convolutional network that computes each distinct patch of a batch only once.

A tinted digit has one colour on a black ground, so the 200,000 patches of a batch hold only about a thousand
different ones. The results are those of the plain layers, up to rounding.
"""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from elsewhere.core.types import Array

TAPS = 9  # of a 3 × 3 convolution
MOST_DISTINCT = 0.1  # share of the first layer's patches, above which the plain layers are as fast


class PatchSharingCNN(nn.Sequential):
    """Blocks of a 3 × 3 convolution, ReLU and batch norm, and then the mean over the image.

    A batch of feature maps is held as its distinct `values` `[patches, channels]`, and as `places`
    `[images, height, width]`, which say which of them is where.
    """

    def forward(self, x: Tensor) -> Tensor:
        """Return z for the images x. Patches are shared on a CPU, where enough of them repeat."""
        may_share = x.is_cpu and len(x) and not (x.requires_grad or torch.compiler.is_compiling())
        if may_share and (shared := self._shared(x)) is not None:
            return shared
        for layer in self:
            x = layer(x)
        return x

    def _shared(self, x: Tensor) -> Tensor | None:
        """Return z, computed from the distinct patches, or None if too few patches repeat."""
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
    """Return a number for each value, counting from 0. Equal values get the same number."""
    return pd.factorize(values.ravel(), use_na_sentinel=False)[0].reshape(values.shape)


def _distinct(parts: Iterable[Array]) -> tuple[Array, tuple[Array, ...]]:
    """Return a number for each combination of the parts, and the indices of one example of each number."""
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
    """Return the places of a convolution's outputs, and the inputs `[patches, 9]` of each distinct output."""
    padded = np.pad(places, ((0, 0), (1, 1), (1, 1)), constant_values=padding)
    windows = sliding_window_view(padded, (3, 3), axis=(1, 2))[:, ::stride, ::stride]
    places, examples = _distinct(windows[..., row, column] for row, column in product(range(3), repeat=2))
    return places, windows[examples].reshape(-1, TAPS)


def _convolved(values: Tensor, patches: Array, layer: nn.Conv2d) -> Tensor:
    """Return a convolution's output `[patches, channels]` for each distinct patch.

    Each value is multiplied by every tap, as is a last row of zeros for the padding. A patch then adds up
    nine of those products.
    """
    by_tap = functional.pad(values, (0, 0, 0, 1)) @ layer.weight.permute(1, 2, 3, 0).flatten(1)
    sums: Tensor = _RowSums.apply(by_tap.view(-1, layer.out_channels), patches * TAPS + np.arange(TAPS))
    sums = sums.to(values.dtype)  # mixed precision ends here
    return sums if layer.bias is None else sums.add_(layer.bias)


def _centred(values: Tensor, places: Array, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """Return the values less batch norm's mean, and its scale. Each value counts as often as it occurs."""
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
    """Sums of a table's rows as `embedding_bag` gives them, with a gradient that is several times faster."""

    @staticmethod
    def forward(context: Any, table: Tensor, bags: Any) -> Tensor:
        """Return one sum for each bag. `bags` is a matrix of row numbers, or a sparse mask of the rows."""
        if not sparse.issparse(bags):
            starts = np.arange(0, bags.size + 1, bags.shape[1])
            bags = sparse.csr_array((np.ones(bags.size, bool), bags.ravel(), starts), (len(bags), len(table)))
        context.bags = bags
        rows, offsets = map(torch.from_numpy, (bags.indices, bags.indptr[:-1]))
        return functional.embedding_bag(rows, table.detach().contiguous(), offsets, mode="sum")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        """Return the same sums with the bags transposed, which can be differentiated again."""
        return _RowSums.apply(gradient, context.bags.T.tocsr()), None
