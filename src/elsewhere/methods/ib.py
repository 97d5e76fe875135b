"""The information bottleneck as a penalty on variance (Ahuja et al., 2021)."""

from torch import Tensor

from elsewhere import penalties
from elsewhere.core.settings import like, setting
from elsewhere.methods.base import Step
from elsewhere.methods.erm import Penalised
from elsewhere.methods.irm import IRM


class IBERM(Penalised):
    """ERM with a bottleneck: the features should vary no more than they must.

    It minimises risk + `compression` · the variance of the encoder's output z (Ahuja et al., 2021). Of two
    cues that predict equally well, that favours the one with less noise.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.IBERM(compression=0.1)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'ib-erm'
    """

    name = "ib-erm"
    stacks = True

    compression: float = setting(1.0, "weight of the features' variance", search=(0.01, 100))
    variance: str = setting(
        "pooled", "take the variance over all rows, or in each domain", choices=("pooled", "per-domain")
    )

    def loss(self, step: Step) -> Tensor:
        domain = step.batch.domain if self.variance == "per-domain" else None
        penalty = penalties.feature_variance(step.z, domain, n_domains=step.batch.n_domains)
        return super().loss(step) + self.warmed(self.compression, step) * step.log("variance", penalty)


class IBIRM(IBERM, IRM):
    """IRM with a bottleneck on the features' variance.

    It adds the penalty of `IBERM`, the variance of the encoder's output, to the loss of `IRM` (Ahuja et al.,
    2021), and has the settings of both.

    >>> import elsewhere as ew
    >>> data, method = ew.benchmark("linear-2", rows=50), ew.IBIRM(compression=0.01, invariance=100)
    >>> ew.fit(data, method, trials=1, steps=10, jobs=1, progress=False).about["method"]
    'ib-irm'
    """

    name = "ib-irm"

    # Smaller than IB-ERM's, since it stands beside a risk that IRM's larger weights scale down.
    compression: float = like(IBERM.compression, 1e-3, search=(1e-4, 1))
    variance: str = like(IBERM.variance, "per-domain")
