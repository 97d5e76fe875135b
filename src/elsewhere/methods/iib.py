"""The invariant information bottleneck (Li et al., 2021)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from elsewhere import penalties
from elsewhere.core.batch import Batch
from elsewhere.core.settings import setting
from elsewhere.methods.base import Method, Step
from elsewhere.networks.heads import HeadPerDomain, HeadWithDomainCode
from elsewhere.networks.network import Network

# Unit noise would drown the small z of a new network.
INITIAL_LOG_VARIANCE = -4.0


class IIB(Method):
    """Invariant information bottleneck: a compressed z, given which the domain says nothing of the label."""

    name = "iib"

    invariance: float = setting(10.0, "weight of the gap L_i − L_d (λ)", search=(0.1, 100))
    compression: float = setting(1e-2, "weight of the KL divergence L_z (β)", search=(1e-4, 0.1))
    objective: str = setting(
        "minimax", "the paper's objective, or that of its authors' code", choices=("minimax", "joint")
    )
    domain_head: str = setting(
        "per-domain", "a head for each domain, or one that is told the domain", choices=("per-domain", "code")
    )
    head: str = setting("linear", "the form of both heads", choices=("linear", "mlp"))

    def head_kind(self) -> str:
        return self.head

    def parts(self, network: Network, n_domains: int) -> dict[str, nn.Module]:
        domain_head = HeadPerDomain if self.domain_head == "per-domain" else HeadWithDomainCode
        log_variance = nn.Linear(network.width, network.width)
        nn.init.zeros_(log_variance.weight)
        nn.init.zeros_(log_variance.bias)
        return {"domain_head": domain_head(network.head, n_domains), "log_variance": log_variance}

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        return {"noise": torch.from_numpy(rng.standard_normal((len(batch.y), width), dtype=np.float32))}

    def loss(self, step: Step) -> Tensor:
        head, domain_head, domain = step.network.head, step.parts["domain_head"], step.batch.domain
        log_variance = (step.parts["log_variance"](step.z) + INITIAL_LOG_VARIANCE).clamp(-20, 10)
        z = step.z + (log_variance / 2).exp() * step.drawn["noise"]
        risk = step.log("risk", step.risk(head(z)))
        loss = risk + self.compression * step.log("kl", penalties.gaussian_kl(step.z, log_variance))
        if self.objective == "joint":
            domain_risk = step.risk(domain_head(z, domain))
            return loss + domain_risk + self.invariance * step.log("gap", risk - domain_risk).square()
        # Each head minimises its own loss, and only the encoder works against the gap.
        domain_risk = step.risk(domain_head(z.detach(), domain))
        gap = penalties.invariance_gap(_frozen(head, z), _frozen(domain_head, z, domain), step.batch.y)
        return loss + domain_risk + self.invariance * step.log("gap", gap).abs()


def _frozen(module: nn.Module, *inputs: Tensor) -> Tensor:
    """Call a module so that gradients reach its inputs but not its weights."""
    weights = {name: value.detach() for name, value in module.named_parameters()}
    outputs: Tensor = functional_call(module, weights, inputs, tie_weights=False)
    return outputs
