"""Self-supervised contrastive regularisation (Kim et al., 2021)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from elsewhere import penalties
from elsewhere.core.settings import setting
from elsewhere.methods.base import Step
from elsewhere.methods.batch import Batch
from elsewhere.methods.erm import ERM
from elsewhere.networks.network import Network

WIDEST = 2048  # of the perturbation's hidden layers


class SelfReg(ERM):
    """SelfReg (Kim et al., 2021): rows with the same label should have the same z and the same outputs.

    z is the encoder's output. Each row is drawn towards a partner of its class, and towards a blend of two.
    The partners' z first pass through a small network, which keeps z from collapsing. The paper's curriculum
    of domains is left out, as in DomainBed.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.SelfReg(of_features=0.1)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'selfreg'
    """

    name = "selfreg"

    of_features: float = setting(0.3, "weight of the distances in z")
    of_outputs: float = setting(1.0, "weight of the distances in the outputs")

    def parts(self, network: Network, n_domains: int) -> dict[str, nn.Module]:
        width, hidden = network.width, min(2 * network.width, WIDEST)
        layers: list[nn.Module] = []
        for before, after in ((width, hidden), (hidden, hidden), (hidden, width)):
            layers += [nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ReLU()]
        return super().parts(network, n_domains) | {"perturbation": nn.Sequential(*layers[:-1])}

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        partners = {name: penalties.partners(batch.y, rng=rng) for name in ("first", "second")}
        return super().sample(batch, width, rng) | partners | {"share": torch.tensor(rng.beta(0.5, 0.5))}

    def loss(self, step: Step) -> Tensor:
        share = step.drawn["share"]

        def distance(own: Tensor, others: Tensor) -> Tensor:
            first, second = (others.index_select(0, step.drawn[name]) for name in ("first", "second"))
            return share * mse_loss(own, first) + (1 - share) * mse_loss(
                own, share * first + (1 - share) * second
            )

        risk = super().loss(step)
        penalty = self.of_features * distance(step.z, step.parts["perturbation"](step.z))
        penalty = penalty + self.of_outputs * distance(step.outputs, step.outputs)
        # It fades with the risk, so that it cannot outweigh the labels.
        return risk + risk.detach().clamp(max=1) * step.log("selfreg", penalty)
