"""IIB as its authors' code has it, in parts, so that an experiment can tell their effects apart.

The published searches, which differ from ours in their first trial or in their shape.

The information bottleneck's objective, as the Twins paper tracks it during training.
"""

from itertools import product
from typing import Any

import torch
from torch import nn

from elsewhere.core.settings import From, Value
from elsewhere.core.types import Array
from elsewhere.neural.methods import ERM, IIB, Method
from elsewhere.neural.methods.method import Step
from elsewhere.neural.networks.encoders import neck
from elsewhere.neural.networks.network import Network
from elsewhere.neural.penalties import knn_entropy
from elsewhere.neural.penalties.distances import standardise


class Necked(Method):
    """Adds the layers that IIB's authors give to IIB, and to none of its baselines."""

    def parts(self, network: Network, n_domains: int) -> dict[str, nn.Module]:
        width = network.width
        network.encoder = nn.Sequential(network.encoder, *neck(width, width), nn.Linear(width, width))
        return super().parts(network, n_domains)


class SummedIIB(IIB):
    """IIB with the KL divergence summed over the batch, so that `compression` is the paper's β."""

    name = "iib"
    initial_log_variance = 0.0  # as theirs. Ours starts with a KL so large that, summed, it derails SGD

    def _kl_weight(self, step: Step) -> float:
        return self.compression * len(step.batch.y)


class AuthorsIIB(Necked, SummedIIB):
    """IIB with both."""

    name = "iib"


class NeckedERM(Necked, ERM):
    """ERM on the network that IIB's authors give to IIB."""

    name = "erm"


NEIGHBOURS, REDUNDANCY = 5, 5e-3  # the paper's
BOTTLENECK, SCALED_BOTTLENECK = "bottleneck", "bottleneck of standardised z"


def bottleneck(z: Array, y: Array) -> dict[str, float]:
    """H(Z|Y) − λ H(Z) in nats. Merely shrinking z lowers it, so it is also given for standardised columns."""
    plain, labels = torch.tensor(z, dtype=torch.float64), torch.tensor(y)
    return {
        name: (knn_entropy(rows, labels, k=NEIGHBOURS) - REDUNDANCY * knn_entropy(rows, k=NEIGHBOURS)).item()
        for name, rows in ((BOTTLENECK, plain), (SCALED_BOTTLENECK, standardise(plain)))
    }


class Complement(From):
    """1 − u, for u from the range."""

    def draw(self, seed: int, name: str, trial: int) -> Value:
        return round(1 - float(super().draw(seed, name, trial)), 9)


class Odds(From):
    """a / (1 − a), for a = 1 − u. As IRM's `invariance`, it gives the loss (1 − a) · risk + a · penalty."""

    def draw(self, seed: int, name: str, trial: int) -> Value:
        return round(1 / float(super().draw(seed, name, trial)) - 1, 9)


def grid(**axes: list[Value]) -> dict[str, Any]:
    """Lists of options that go through every combination in step. The last setting changes fastest.

    >>> grid(a=[1, 2], b=[3, 4])
    {'a': [1, 1, 2, 2], 'b': [3, 4, 3, 4]}
    """
    return dict(zip(axes, map(list, zip(*product(*axes.values()), strict=True)), strict=True))
