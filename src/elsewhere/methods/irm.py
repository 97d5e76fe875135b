"""Invariant risk minimisation (Arjovsky et al., 2019)."""

from torch import Tensor

from elsewhere import penalties
from elsewhere.core.settings import like, setting
from elsewhere.methods.base import Step
from elsewhere.methods.erm import Penalised


class IRM(Penalised):
    """Invariant risk minimisation: no domain should gain by rescaling the outputs.

    A feature whose link to the target varies would be worth more in one domain than in another, so IRM
    (Arjovsky et al., 2019) penalises each domain's gradient for a scale on the outputs. Try it against a
    shortcut whose strength differs between domains. It needs a large weight and large batches.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.IRM(invariance=100, warmup=0.3)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'irm'
    """

    name = "irm"
    stacks = True

    invariance: float = setting(0.1, "weight of the IRM penalty", search=(0.1, 1e4))
    warmup: float = like(Penalised.warmup, 0.2, search=(0.01, 0.5))
    offset: bool = setting(False, "also penalise the gradient for an offset, as the linear tests do")
    unbiased: bool = setting(True, "multiply the gradients of two half batches instead of squaring")
    reduction: str = setting("mean", "how the domains' penalties combine", choices=("mean", "sum"))
    rescale: bool = setting(True, "divide risk and penalty by 1 + invariance")
    rescale_decay: bool = setting(True, "with rescale, divide the weight decay of adam and sgd too")

    def _decay_divisor(self, progress: float) -> float:
        return 1 + self.invariance * (progress >= self.warmup) * (self.rescale and self.rescale_decay)

    def loss(self, step: Step) -> Tensor:
        batch = step.batch
        penalty = penalties.irm(
            step.outputs,
            batch.y,
            batch.domain,
            n_domains=batch.n_domains,
            offset=self.offset,
            unbiased=self.unbiased,
        )
        if self.reduction == "sum":
            penalty = penalty * batch.n_domains
        weight = self.warmed(self.invariance, step)
        loss = super().loss(step) + weight * step.log("irm", penalty)
        return loss / (1 + weight) if self.rescale else loss
