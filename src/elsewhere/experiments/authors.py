"""IIB as its authors' code has it, in parts, so that an experiment can tell their effects apart."""

from torch import nn

from elsewhere.methods import ERM, IIB, Method
from elsewhere.methods.base import Step
from elsewhere.networks.encoders import neck
from elsewhere.networks.network import Network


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
