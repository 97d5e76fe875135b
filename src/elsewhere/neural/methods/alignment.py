"""Methods that give z the same distribution in every domain.

CORAL, MMD and CausIRL measure a distance between distributions. DANN and CDANN learn one, with a
discriminator.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from elsewhere.core.settings import setting
from elsewhere.neural import penalties
from elsewhere.neural.methods.method import CLASSES, ERM, Batch, Penalised, Step
from elsewhere.neural.networks.network import Network, perceptron
from elsewhere.neural.penalties.moments import one_hot

KERNEL_ROWS = 512  # at most, since a kernel's cost grows with the square of the rows


class CORAL(Penalised):
    """Correlation alignment (Sun and Saenko, 2016): z should have one covariance in all domains.

    z is the encoder's output. CORAL minimises risk + `alignment` · the squared difference between the
    domains' covariances of z. Try it where domains differ in their inputs but not in their labels. It does
    harm where the classes' shares differ.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.CORAL(alignment=0.5, means=False)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'coral'
    """

    name = "coral"
    stacks = True

    alignment: float = setting(1.0, "weight of the distance between domains", search=(0.1, 10))
    means: bool = setting(True, "also align the means, as DomainBed does")

    def loss(self, step: Step) -> Tensor:
        """Add the distance between the domains' covariances of z, and optionally their means."""
        batch = step.batch
        penalty = penalties.coral(step.z, batch.domain, n_domains=batch.n_domains, with_means=self.means)
        return super().loss(step) + self.warmed(self.alignment, step) * step.log("coral", penalty)


class MMD(Penalised):
    """Maximum mean discrepancy (Li et al., 2018): z should have one distribution in all domains.

    z is the encoder's output. MMD minimises risk + `alignment` · a distance between the domains' whole
    distributions of z, measured with Gaussian kernels. `CORAL` compares only means and covariances. Try it
    where domains differ in their inputs but not in their labels.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.MMD(alignment=0.5)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'mmd'
    """

    name = "mmd"
    stacks = True

    alignment: float = setting(1.0, "weight of the distance between domains", search=(0.1, 10))

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Choose the rows that the kernels compare."""
        rows = kernel_rows(batch, rng)
        return super().sample(batch, width, rng) | {"kernel_rows": rows}

    def loss(self, step: Step) -> Tensor:
        """Add the squared maximum mean discrepancy between the domains' z."""
        batch, rows = step.batch, step.drawn["kernel_rows"]
        penalty = penalties.mmd(step.z.index_select(0, rows), batch.domain[rows], n_domains=batch.n_domains)
        return super().loss(step) + self.warmed(self.alignment, step) * step.log("mmd", penalty)


class CausIRL(Penalised):
    """CausIRL (Chevalley et al., 2022): z should have one distribution in any mixture of the domains.

    z is the encoder's output. Each step splits every domain's rows into two sides, at a random share.
    CausIRL minimises risk + `alignment` · the distance between the two sides' z. That is one comparison,
    where `CORAL` and `MMD` make one for each pair of domains.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.CausIRL(distance="mmd")
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'causirl'
    """

    name = "causirl"
    stacks = True

    alignment: float = setting(1.0, "weight of the distance between the sides", search=(0.1, 10))
    distance: str = setting("coral", "how the sides are compared", choices=("coral", "mmd"))

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Choose some rows, and put each on one of two sides with a chance that depends on its domain."""
        rows = kernel_rows(batch, rng)
        side = rng.random(len(rows)) < rng.random(batch.n_domains)[batch.domain[rows].numpy()]
        sides = {"side_rows": rows, "side": torch.from_numpy(side).long()}
        return super().sample(batch, width, rng) | sides

    def loss(self, step: Step) -> Tensor:
        """Add the distance between the two sides' z."""
        z, side = step.z.index_select(0, step.drawn["side_rows"]), step.drawn["side"]
        penalty = (
            penalties.mmd(z, side, n_domains=2)
            if self.distance == "mmd"
            else penalties.coral(z, side, n_domains=2)
        )
        return super().loss(step) + self.warmed(self.alignment, step) * step.log("causirl", penalty)


class DANN(ERM):
    """Domain-adversarial training (Ganin et al., 2016): z should not tell the domain.

    z is the encoder's output. A discriminator learns to tell the domain from z, and the network minimises
    risk − `confusion` · the discriminator's loss. Try it where domains differ in their inputs but not in
    their labels. If the classes' shares differ, use `CDANN`.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.DANN(confusion=0.1)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'dann'
    """

    name = "dann"

    confusion: float = setting(1.0, "weight of the reversed gradient (λ)", search=(0.01, 100))
    discriminator_width: int = setting(
        64, "width of the discriminator's hidden layers", search=(32, 256), at_least=1
    )
    discriminator_depth: int = setting(
        2, "number of the discriminator's hidden layers", search=[2, 3, 4], at_least=1
    )
    discriminator_lr: float = setting(
        3e-3, "learning rate of the discriminator's own Adam", search=(3e-4, 1e-2)
    )
    discriminator_steps: int = setting(
        1, "the discriminator's steps for each of the network's", search=[1, 2, 4], at_least=1
    )
    gradient_penalty: float = setting(
        0.0, "weight of the discriminator's squared gradient by z", search=(0.01, 10)
    )

    def parts(self, network: Network, n_domains: int) -> dict[str, nn.Module]:
        """Make the discriminator, which has one logit for each domain."""
        return {"discriminator": self._discriminator(network.width, n_domains)}

    def optimizers(self, parts: nn.ModuleDict) -> dict[str, Optimizer]:
        """Give the discriminator its own Adam, with little momentum as in DomainBed, since z keeps moving."""
        return {"discriminator": Adam(parts["discriminator"].parameters(), self.discriminator_lr, (0.5, 0.9))}

    def loss(self, step: Step) -> Tensor:
        """Train the discriminator on this batch, and then subtract its loss from the network's."""
        z = step.z.detach().requires_grad_()
        for _ in range(self.discriminator_steps):
            loss = self._domain_loss(z, step)
            (slopes,) = torch.autograd.grad(loss * len(z), z, create_graph=True)
            step.update("discriminator", loss + self.gradient_penalty * slopes.square().sum(1).mean())
        # The paper's schedule spares the encoder while the discriminator is still poor.
        weight = self.confusion * math.tanh(5 * step.progress)
        return super().loss(step) - weight * step.log("discriminator", self._domain_loss(step.z, step))

    def _domain_loss(self, z: Tensor, step: Step) -> Tensor:
        """Return the discriminator's mean cross-entropy for the rows' domains."""
        return _domain_losses(step.parts["discriminator"](z), step.batch.domain).mean()

    def _discriminator(self, width: int, n_outputs: int) -> nn.Module:
        """Return a perceptron of the width and depth that the settings give."""
        return perceptron([width, *[self.discriminator_width] * self.discriminator_depth, n_outputs])


class CDANN(DANN):
    """Conditional DANN (Li et al., 2018): within a class, z should not tell the domain.

    As in `DANN`, the network minimises risk − `confusion` · the loss of a discriminator that tells the domain
    from the encoder's output z. Here the discriminator also knows the class, so the classes' shares may
    differ between domains. The target must be classes.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.CDANN(confusion=0.1)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'cdann'
    """

    name = "cdann"

    def needs(self) -> set[str]:
        """Ask for a target of classes."""
        return super().needs() | {CLASSES}

    def parts(self, network: Network, n_domains: int) -> dict[str, nn.Module]:
        """Make the paper's discriminators, one for each class and one for all, with shared hidden layers."""
        n_classes = max(network.n_outputs, 2)
        return {"discriminator": self._discriminator(network.width, (1 + n_classes) * n_domains)}

    def _domain_loss(self, z: Tensor, step: Step) -> Tensor:
        """Return the summed losses of the discriminator for all rows and the one for each row's class."""
        batch = step.batch
        logits = step.parts["discriminator"](z).unflatten(1, (-1, batch.n_domains))
        classes = one_hot(batch.y, logits.shape[1] - 1, z.dtype)
        domains = one_hot(batch.domain, batch.n_domains, z.dtype)
        of_own_class = (logits[:, 1:] * classes[:, :, None]).sum(1)
        # Each class counts equally in each domain, so that a change of prevalence gives nothing away.
        weights = 1 / (classes @ (classes.T @ domains) * domains).sum(1)
        losses = _domain_losses(logits[:, 0], batch.domain) + _domain_losses(of_own_class, batch.domain)
        return weights @ losses / weights.sum()


def kernel_rows(batch: Batch, rng: np.random.Generator) -> Tensor:
    """Return the indices of a random sample of the batch's rows, few enough for a kernel matrix."""
    return torch.from_numpy(rng.permutation(len(batch.y))[:KERNEL_ROWS])


def _domain_losses(logits: Tensor, domain: Tensor) -> Tensor:
    """Return each row's cross-entropy for its domain. Unlike two classes, two domains have two logits."""
    return -(logits.log_softmax(1) * one_hot(domain, logits.shape[1], logits.dtype)).sum(1)
