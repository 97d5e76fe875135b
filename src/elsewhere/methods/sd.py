"""Spectral decoupling (Pezeshki et al., 2021)."""

from torch import Tensor

from elsewhere.core.settings import setting
from elsewhere.methods.base import Step
from elsewhere.methods.erm import ERM


class SD(ERM):
    """Spectral decoupling (Pezeshki et al., 2021): small outputs keep one cue from starving the others.

    It penalises the squared outputs. A cue that fits most rows then cannot drive their loss to zero, and so
    leaves a gradient for the other cues. It makes no use of the domains.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.SD(decoupling=0.01)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'sd'
    """

    name = "sd"
    stacks = True

    decoupling: float = setting(0.1, "weight of the mean squared output (λ)", search=(1e-5, 0.1))

    def loss(self, step: Step) -> Tensor:
        return super().loss(step) + self.decoupling * step.log("outputs", step.outputs.square().mean())
