"""The invariant information bottleneck (Li et al., 2021)."""

import numpy as np
import torch
from torch import Tensor, nn

from elsewhere.core.errors import InputError
from elsewhere.core.settings import like, setting
from elsewhere.neural import penalties
from elsewhere.neural.methods.method import SHORTCUT, Batch, Penalised, Step
from elsewhere.neural.networks.network import (
    HeadPerDomain,
    HeadWithDomainCode,
    Network,
    frozen,
    identity_head,
)


class IIB(Penalised):
    """Invariant information bottleneck: a compressed z, given which the domain says nothing of the label.

    z is the encoder's output. IIB (Li et al., 2021) minimises risk + `invariance` · gap + `compression` · KL.
    The gap is how much better a head would predict from z if it also knew the domain. The KL divergence
    measures how much z holds about the input. Try it against a shortcut whose strength differs between
    domains.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.IIB(compression=1e-3, invariance=(1, 10))
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'iib'
    """

    name = "iib"
    initial_log_variance = -4.0  # unit noise would drown the small z of a new network
    stacks = True

    invariance: float = setting(
        1.0, "weight of the gain from knowing the domain, L_i − L_d (λ)", search=(0.1, 100)
    )
    compression: float = setting(1e-2, "weight of the KL divergence L_z (β)", search=(1e-4, 0.1))
    warmup: float = like(Penalised.warmup, 0.2)
    objective: str = setting(
        "solved",
        "solve the heads on each batch, or train them as in the paper or in its authors' code",
        choices=("solved", "minimax", "joint"),
    )
    domains: str = setting(
        "given",
        "use the data's domains, or infer two from where a shortcut holds and fails",
        choices=("given", "inferred"),
    )
    domain_head: str = setting(
        "per-domain", "a head for each domain, or one that is told the domain", choices=("per-domain", "code")
    )
    head: str = setting("linear", "the form of both heads", choices=("linear", "mlp"))

    def needs(self) -> set[str]:
        if self.objective == "solved" and self.domain_head == "code":
            raise InputError("iib's domain_head=code is a trained head. Set objective=minimax or joint too.")
        return super().needs() | ({SHORTCUT} if self.domains == "inferred" else set())

    def head_kind(self) -> str | None:
        return "mlp" if self.head == "mlp" else None

    def parts(self, network: Network, n_domains: int) -> dict[str, nn.Module]:
        log_variance = nn.Linear(network.width, network.width)
        nn.init.zeros_(log_variance.weight)
        nn.init.zeros_(log_variance.bias)
        if self.objective == "solved":
            return {"log_variance": log_variance}
        domain_head = HeadPerDomain if self.domain_head == "per-domain" else HeadWithDomainCode
        head = network.head or identity_head(network.width)
        parts: dict[str, nn.Module] = {
            "domain_head": domain_head(head, self._count(n_domains)),
            "log_variance": log_variance,
        }
        return parts if network.head else parts | {"head": head}

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        noise = torch.from_numpy(rng.standard_normal((len(batch.y), width), dtype=np.float32))
        if self.domains == "given" or batch.shortcut is None:
            return {"noise": noise, "domain": batch.domain}
        fit = batch.shortcut.abs()
        return {"noise": noise, "domain": (fit > fit.mean()).long()}

    def loss(self, step: Step) -> Tensor:
        head: nn.Module = step.network.head
        domain, invariance = step.drawn["domain"], self.warmed(self.invariance, step)
        log_variance = (step.parts["log_variance"](step.z) + self.initial_log_variance).clamp(-20, 10)
        z = step.z + (log_variance / 2).exp() * step.drawn["noise"]
        outputs = head(z)
        risk = step.log("risk", step.risk(outputs))
        loss = risk + self._kl_weight(step) * step.log("kl", penalties.gaussian_kl(step.z, log_variance))
        if self.objective == "solved":
            n_domains = self._count(step.batch.n_domains)
            gap = penalties.solved_gap(z, outputs, step.batch.y, domain, n_domains=n_domains)
            return loss + invariance * step.log("gap", gap)
        domain_head = step.parts["domain_head"]
        if "head" in step.parts:  # the network has none, and the gap must not count a mere rescaling of z
            head = step.parts["head"]
            loss = loss + step.risk(head(z.detach()))
        if self.objective == "joint":
            domain_risk = step.risk(domain_head(z, domain))
            gap = step.risk(head(z)) - domain_risk
            return loss + domain_risk + invariance * step.log("gap", gap).square()
        # Each head minimises its own loss, and only the encoder works against the gap.
        domain_risk = step.risk(domain_head(z.detach(), domain))
        gap = penalties.invariance_gap(frozen(head, z), frozen(domain_head, z, domain), step.batch.y)
        return loss + domain_risk + invariance * step.log("gap", gap).abs()

    def _kl_weight(self, step: Step) -> float:
        return self.compression

    def _count(self, n_domains: int) -> int:
        return n_domains if self.domains == "given" else 2
