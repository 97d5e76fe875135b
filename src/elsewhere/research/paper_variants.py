"""What the papers do differently from our defaults: their networks, their searches and their measurements.

IIB is given as its authors' code has it, in parts, so that an experiment can tell their effects apart.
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
from elsewhere.neural.penalties.moments import standardise

NEIGHBOURS, REDUNDANCY = 5, 5e-3  # the paper's
BOTTLENECK, SCALED_BOTTLENECK = "bottleneck", "bottleneck of standardised z"


class Necked(Method):
    """A mixin that adds the three layers which IIB's authors give to IIB, and to none of its baselines."""

    def parts(self, network: Network, n_domains: int) -> dict[str, nn.Module]:
        """Append the neck to the network's encoder, and return the method's own modules."""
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
    """IIB as in its authors' code, with the neck and the summed KL divergence."""

    name = "iib"


class NeckedERM(Necked, ERM):
    """ERM on the network that IIB's authors give to IIB."""

    name = "erm"


def bottleneck(z: Array, y: Array) -> dict[str, float]:
    """Return the objective H(Z|Y) − λ H(Z) in nats, which the Twins paper tracks during training.

    Merely shrinking z lowers it, so it is also given for z with standardised columns.
    """
    plain, labels = torch.tensor(z, dtype=torch.float64), torch.tensor(y)
    return {
        name: (knn_entropy(rows, labels, k=NEIGHBOURS) - REDUNDANCY * knn_entropy(rows, k=NEIGHBOURS)).item()
        for name, rows in ((BOTTLENECK, plain), (SCALED_BOTTLENECK, standardise(plain)))
    }


class Complement(From):
    """A search for 1 − u, where u is drawn from the range."""

    def draw(self, seed: int, name: str, trial: int) -> Value:
        """Return one minus a draw from the range."""
        return round(1 - float(super().draw(seed, name, trial)), 9)


class Odds(From):
    """A search for the odds a / (1 − a), where 1 − a is drawn from the range.

    As IRM's `invariance`, the odds give the loss (1 − a) · risk + a · penalty.
    """

    def draw(self, seed: int, name: str, trial: int) -> Value:
        """Return the odds for a draw from the range."""
        return round(1 / float(super().draw(seed, name, trial)) - 1, 9)


def grid(**axes: list[Value]) -> dict[str, Any]:
    """Return lists of options that go through every combination together. The last setting changes fastest.

    >>> grid(a=[1, 2], b=[3, 4])
    {'a': [1, 1, 2, 2], 'b': [3, 4, 3, 4]}
    """
    return dict(zip(axes, map(list, zip(*product(*axes.values()), strict=True)), strict=True))
