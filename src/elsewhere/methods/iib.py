"""The invariant information bottleneck (Li et al., 2021)."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from elsewhere import penalties
from elsewhere.core.batch import Batch
from elsewhere.core.settings import setting
from elsewhere.methods.base import Method, Step
from elsewhere.networks.heads import HeadPerDomain, HeadWithDomainCode, identity_head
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

    def head_kind(self) -> str | None:
        return "mlp" if self.head == "mlp" else None

    def parts(self, network: Network, n_domains: int) -> dict[str, nn.Module]:
        domain_head = HeadPerDomain if self.domain_head == "per-domain" else HeadWithDomainCode
        log_variance = nn.Linear(network.width, network.width)
        nn.init.zeros_(log_variance.weight)
        nn.init.zeros_(log_variance.bias)
        head = network.head or identity_head(network.width)
        parts: dict[str, nn.Module] = {
            "domain_head": domain_head(head, n_domains),
            "log_variance": log_variance,
        }
        return parts if network.head else parts | {"head": head}

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        return {"noise": torch.from_numpy(rng.standard_normal((len(batch.y), width), dtype=np.float32))}

    def loss(self, step: Step) -> Tensor:
        head: nn.Module = step.network.head
        domain_head, domain = step.parts["domain_head"], step.batch.domain
        log_variance = (step.parts["log_variance"](step.z) + INITIAL_LOG_VARIANCE).clamp(-20, 10)
        z = step.z + (log_variance / 2).exp() * step.drawn["noise"]
        risk = step.log("risk", step.risk(head(z)))
        loss = risk + self.compression * step.log("kl", penalties.gaussian_kl(step.z, log_variance))
        if "head" in step.parts:  # the network has none, and the gap must not count a mere rescaling of z
            head = step.parts["head"]
            loss = loss + step.risk(head(z.detach()))
        if self.objective == "joint":
            domain_risk = step.risk(domain_head(z, domain))
            gap = step.risk(head(z)) - domain_risk
            return loss + domain_risk + self.invariance * step.log("gap", gap).square()
        # Each head minimises its own loss, and only the encoder works against the gap.
        domain_risk = step.risk(domain_head(z.detach(), domain))
        gap = penalties.invariance_gap(_frozen(head, z), _frozen(domain_head, z, domain), step.batch.y)
        return loss + domain_risk + self.invariance * step.log("gap", gap).abs()


def _frozen(module: nn.Module, *inputs: Tensor) -> Tensor:
    """Call a module so that gradients reach its inputs but not its weights."""
    weights = {name: value.detach() for name, value in module.named_parameters()}
    outputs: Tensor = functional_call(module, weights, inputs, tie_weights=False)
    return outputs
