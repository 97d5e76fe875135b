"""Meta-learning for domain generalization (Li et al., 2018)."""

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from elsewhere.core.settings import setting
from elsewhere.methods.base import Method, Step
from elsewhere.methods.batch import Batch
from elsewhere.tensors.losses import row_losses


class MLDG(Method):
    """Meta-learning (Li et al., 2018): a step on some domains should help on another.

    Each training step leaves one domain out, and tries a gradient step on the others. It minimises their risk
    + `transfer` · the risk on the one left out after that step.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.MLDG(transfer=0.5)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'mldg'
    """

    name = "mldg"

    transfer: float = setting(0.3, "weight of the risk on the domain left out (β)", search=(0.1, 10))
    inner_lr: float = setting(5e-4, "size of the trial step (α)", search=(1e-4, 0.1))
    exact: bool = setting(True, "differentiate through the trial step; DomainBed does not")
    inner_step: str = setting(
        "gradient",
        "the trial step follows the gradient, or only its sign, as DomainBed's new Adam does",
        choices=("gradient", "sign"),
    )

    def sample(self, batch: Batch, width: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Split the batch by leaving one domain out, so two are enough. A single domain is halved."""
        if batch.n_domains > 1:
            left_out = batch.domain.numpy() == rng.integers(batch.n_domains)
        else:
            left_out = rng.permutation(len(batch.y)) % 2 == 0
        parts = {"meta_train": np.flatnonzero(~left_out), "meta_test": np.flatnonzero(left_out)}
        return {name: torch.from_numpy(rows) for name, rows in parts.items()}

    def loss(self, step: Step) -> Tensor:
        def risk(weights: dict[str, Tensor], rows: Tensor) -> Tensor:
            outputs = functional_call(step.network, weights, (step.batch.x[rows],))
            return row_losses(outputs, step.batch.y[rows]).mean()

        weights = {name: value for name, value in step.network.named_parameters() if value.requires_grad}
        with sdpa_kernel(SDPBackend.MATH):  # the fused kernels for attention have no second derivative
            before = step.log("risk", risk({}, step.drawn["meta_train"]))
        gradients = torch.autograd.grad(
            before, list(weights.values()), retain_graph=True, create_graph=self.exact, materialize_grads=True
        )
        if self.inner_step == "sign":
            gradients = tuple(gradient.sign() for gradient in gradients)
        stepped = {
            name: weights[name] - self.inner_lr * g for name, g in zip(weights, gradients, strict=True)
        }
        return before + self.transfer * step.log("meta-test risk", risk(stepped, step.drawn["meta_test"]))
