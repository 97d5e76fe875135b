"""The calibration of the held-out predictions: at each domain, on all rows, and pooled over the domains."""

from typing import NamedTuple

import numpy as np

from elsewhere.data.dataset import Data
from elsewhere.model.reliability import CalibrationFit, DecisionCurve, WithInterval, forecasts_of
from elsewhere.study.results.estimates import FEWEST_DOMAINS, pooled
from elsewhere.study.results.evidence import PooledCalibration, PooledMeasure
from elsewhere.study.results.sites import for_totals
from elsewhere.study.search.inner_predictions import Part
from elsewhere.targets.metrics import Groups, places_by_group
from elsewhere.targets.uncertainty import Z


class SiteCalibration(NamedTuple):
    """The calibration at each domain that has five people and on all rows, and the decision curve."""

    by_domain: dict[str, CalibrationFit]
    overall: CalibrationFit | None
    decision_curve: DecisionCurve | None


def at_domains(data: Data, part: Part | None) -> SiteCalibration:
    """Return the calibration of some held-out predictions, or nothing if there are none."""
    if part is None or not len((part := for_totals(data, part))[0]):
        return SiteCalibration({}, None, None)
    rows, predictions = part
    sites = Groups(data.domain[rows], len(data.domains), data.weight_of(rows))
    forecasts = forecasts_of(data.target, data.y[rows], predictions, sites, data.subject[rows])
    by_domain = {
        name: fit
        for name, own in zip(data.domains, places_by_group(sites.index_of), strict=False)
        if (fit := forecasts.take(own).calibration())
    }
    return SiteCalibration(by_domain, forecasts.calibration(), forecasts.decision_curve())


def pooled_calibration(fits: list[CalibrationFit]) -> PooledCalibration:
    """Return a typical domain's calibration, by a random-effects meta-analysis of each measure."""
    return PooledCalibration(
        slope=_pooled([fit.slope for fit in fits]),
        intercept=_pooled([fit.intercept for fit in fits]),
        ratio=_pooled([fit.ratio for fit in fits if fit.ratio and fit.ratio[0] > 0], as_logarithms=True),
    )


def _pooled(estimates: list[WithInterval | None], as_logarithms: bool = False) -> PooledMeasure | None:
    """Return the pooled value of the domains that have an estimate, if enough have."""
    known = np.array([each[::2] for each in estimates if each and each[2] > each[0]])
    if len(known) < FEWEST_DOMAINS:
        return None
    values, highs = (np.log(known) if as_logarithms else known).T
    errors = (highs - values) / Z
    unit = max(values.std(), np.median(errors))  # a regression's intercept may be of any size
    *estimate, tau2 = pooled(values / unit, errors / unit)
    on_scale = unit * np.array(estimate)
    return PooledMeasure(
        (np.exp(on_scale) if as_logarithms else on_scale).tolist(), unit * tau2**0.5, len(known)
    )
