"""How far a way of adapting lowered an error at held-out domains, and whether that is beyond doubt."""

from typing import NamedTuple

import numpy as np

from elsewhere.core.types import Array
from elsewhere.targets.metrics import Groups, Metric

CONFIDENCE = 0.9  # of a one-sided t-test over the domains
ROUNDING = 1e-9


class Errors(NamedTuple):
    """A metric at each draw, before and after adapting."""

    metric: Metric
    before: Array
    after: Array
    domain: Array
    has_new_shares: Array

    def means(self, has_new_shares: bool = False) -> Array:
        """Return each domain's mean score before and after, `[2, domains]`, where it has one."""
        kept = (self.has_new_shares == has_new_shares) & np.isfinite(self.before + self.after)
        domains = np.unique(self.domain[kept], return_inverse=True)[1]
        groups = Groups(domains, domains.max(initial=-1) + 1)
        return np.array([groups.means(scores[kept]) for scores in (self.before, self.after)])

    def gains(self, has_new_shares: bool = False) -> Array:
        """Return by how much each domain's error fell, as a share of the mean error before."""
        before, after = self.means(has_new_shares)
        if len(before) < 2:
            return np.zeros(2)
        return np.asarray(self.metric.sign * (after - before) / max(self._errors(before).mean(), ROUNDING))

    def is_clear(self, least: float) -> bool:
        """Return whether the error fell by this share, and by more than the domains' differences explain."""
        from scipy.special import stdtrit

        if (gains := self.gains()).mean() < least:
            return False
        # A domain with much error has much to gain, which is no sign of doubt.
        errors = self._errors(self.means()[0])
        gains = gains / (errors + errors.mean()).clip(ROUNDING)
        return bool(
            gains.mean() >= stdtrit(len(gains) - 1, CONFIDENCE) * gains.std(ddof=1) / len(gains) ** 0.5
        )

    def _errors(self, scores: Array) -> Array:
        return 1 - scores if self.metric.higher_is_better else scores
