"""PyTorch modules that turn signals `[rows, channels, time]` into features `[rows, features]`.

A row's features depend on that row alone, so nothing is learnt and they serve every fold.
"""

import numpy as np
import torch
from torch import Tensor, nn

from elsewhere.core.reproducibility import generator
from elsewhere.core.types import Array

QUANTILES = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 1)
BANDS = 8  # of frequencies, on a logarithmic scale and again on a linear one
FARTHEST_PAIR = 8  # how many channels apart two may be, to be correlated
KERNELS, TAPS, DILATIONS, MOST_CHANNELS = 768, 9, 6, 9
DENSE_KERNELS, DENSE_DILATIONS, DENSE_LEVELS = 1344, 16, 2
STEEPNESS = 4.0  # of the ramp that stands in for a step at a kernel's level
TINY = 1e-18  # keeps the logarithm of a flat channel finite; its square is still a float32


@torch.no_grad()
def features_of(module: nn.Module, signals: Array) -> Array:
    """Run one of these modules on an array of signals, and return its features as an array."""
    features: Array = module(torch.tensor(signals)).numpy()
    return features


class Statistics(nn.Module):
    """Gives each channel's levels in its own units, its shape, spectrum and correlations with others.

    Args:
        samples: the length of a window, which sets the bands of frequencies.
        shorter: the length of the signals, if they are shorter than a window.
    """

    def __init__(self, channels: int, samples: int, shorter: int | None = None) -> None:
        super().__init__()
        length, self.padded = shorter or samples, samples if shorter else None
        self.ranks = np.round(np.array(QUANTILES) * (length - 1)).astype(int).tolist()
        frequencies = samples // 2
        edges = np.r_[np.geomspace(1, frequencies + 1, BANDS + 1) - 1, np.linspace(0, frequencies, BANDS + 1)]
        band = np.searchsorted(np.unique(edges.round()), np.arange(frequencies), "right") - 1
        self.bands = nn.Buffer(torch.tensor(band[:, None] == np.arange(band.max() + 1)).float())
        self.window = nn.Buffer(torch.hann_window(length, periodic=False))
        first, second = np.triu_indices(channels, 1)
        self.pairs = nn.Buffer(torch.tensor((first * channels + second)[second - first <= FARTHEST_PAIR]))

    def forward(self, x: Tensor) -> Tensor:
        """Return the features of each channel in turn, and then the correlations."""
        centred, spread = _centred(x)
        unit, loudness = centred / spread, spread.log()
        spectrum = torch.fft.rfft(unit * self.window, self.padded)
        powers = torch.view_as_real(spectrum).square().sum(3)[..., 1:] @ self.bands
        by_channel = [
            x.mean(2, keepdim=True),
            x.sort(2).values[..., self.ranks],
            spread,
            spread / spread.mean(1, keepdim=True),
            loudness,
            loudness - loudness.mean(1, keepdim=True),
            loudness + _log(unit.abs().mean(2, keepdim=True)),
            loudness + _log((unit[..., 1:] - unit[..., :-1]).abs().mean(2, keepdim=True)),
            unit.pow(3).mean(2, keepdim=True),
            _log(unit.pow(4).mean(2, keepdim=True)),
            _log(powers / (powers.sum(2, keepdim=True) + TINY)),
        ]
        features = torch.cat(by_channel, 2).flatten(1)
        if len(self.pairs) == 0:
            return features
        correlations = (unit @ unit.transpose(1, 2)).flatten(1)[:, self.pairs] / x.shape[2]
        return torch.cat([features, correlations], 1)


class Convolutions(nn.Module):
    """Gives the strength of each kernel's response, and the share of the time that it is above a level.

    MiniRocket's levels are quantiles of training rows. These are relative to each window's own response, so
    they serve every fold, and a site's gain does not move them. The step at a level is a steep ramp, so that
    rounding cannot change a count.
    """

    def __init__(self, kernels: Array, levels: Array, samples: int) -> None:
        super().__init__()
        self.kernels, self.levels = nn.Buffer(torch.tensor(kernels)), nn.Buffer(torch.tensor(levels))
        self.dilations = _dilations(samples)

    def forward(self, x: Tensor) -> Tensor:
        """Return two features for each kernel: its log strength, and its share of time from -1 to 1."""
        centred, spread = _centred(x)
        # Half the kernels see the channels on one scale, which keeps their relative strengths. The other half
        # see each channel standardised, since channels in different units would drown each other.
        scalings = centred / spread.square().mean(1, keepdim=True).sqrt(), centred / spread
        features = []
        for place, dilation in enumerate(self.dilations):
            for half, scaled in enumerate(scalings):
                padded = nn.functional.pad(scaled, [TAPS // 2 * dilation] * 2)
                taps = torch.stack(
                    [padded[..., tap * dilation :][..., : x.shape[2]] for tap in range(TAPS)], 2
                )
                response = self.kernels[place, half::2].flatten(1) @ taps.flatten(1, 2)
                features += self._pooled(response, self.levels[place, half::2])
        return torch.cat(features, 1)

    def _pooled(self, response: Tensor, levels: Tensor) -> list[Tensor]:
        """Return the features of some kernels' responses `[rows, kernels, time]`, which it may overwrite."""
        strength = torch.linalg.vector_norm(response, dim=2, keepdim=True) / response.shape[2] ** 0.5 + 1e-4
        above = response.mul_(STEEPNESS / strength).sub_(STEEPNESS * levels)
        return [strength[..., 0].log(), above.clamp_(-1, 1).mean(2)]


class DenseConvolutions(Convolutions):
    """Gives the shares of the time above several levels, for kernels that reach across a whole signal."""

    def __init__(self, kernels: Array, levels: Array, samples: int) -> None:
        super().__init__(kernels, levels, samples)
        self.dilations = _dilations(samples, dense=True)

    def _pooled(self, response: Tensor, levels: Tensor) -> list[Tensor]:
        """Return a share for each level. Levels are relative to the mean size, which spikes move little."""
        scaled = response.mul_(4 * STEEPNESS / (response.abs().mean(2, keepdim=True) + 1e-4))
        return [(scaled - 4 * STEEPNESS * level).clamp_(-1, 1).mean(2) for level in levels.split(1, 1)]


def draw_kernels(channels: int, samples: int, dense: bool = False) -> tuple[Array, Array]:
    """Return kernels `[dilations, kernels, channels, taps]` in MiniRocket's manner, and their levels.

    Each has three taps of 2 among six of -1, on a few of the channels (Dempster, Schmidt and Webb, 2021).
    """
    rng, count = generator(0, "kernels"), len(_dilations(samples, dense))
    kernels = np.zeros((count, (DENSE_KERNELS if dense else KERNELS) // count, channels, TAPS), np.float32)
    for kernel in kernels.reshape(-1, channels, TAPS):
        size = int(2 ** rng.uniform(0, np.log2(min(channels, MOST_CHANNELS) + 1)))
        pattern = rng.permutation([2, 2, 2, -1, -1, -1, -1, -1, -1]) / np.sqrt(18 * size)
        kernel[rng.choice(channels, size, replace=False)] = rng.choice([-1, 1], (size, 1)) * pattern
    return kernels, rng.normal(0, 0.8, (*kernels.shape[:2], DENSE_LEVELS if dense else 1)).astype(np.float32)


def _dilations(samples: int, dense: bool = False) -> list[int]:
    """Return the gaps between a kernel's taps, evenly spaced on a logarithmic scale."""
    widest = np.clip((samples - 1) // (TAPS - 1), 1, samples if dense else 64)
    count = DENSE_DILATIONS if dense else DILATIONS
    dilations: list[int] = np.unique(np.geomspace(1, widest, count).round().astype(int)).tolist()
    return dilations


def _centred(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel less its mean, and its standard deviation. A flat channel is exactly zero."""
    moved = x - x[..., :1]
    centred = moved - moved.mean(2, keepdim=True)
    return centred, centred.square().mean(2, keepdim=True).sqrt() + TINY


def _log(share: Tensor) -> Tensor:
    return (share + 1e-4).log()
