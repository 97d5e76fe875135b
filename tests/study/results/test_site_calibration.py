"""Calibration is pooled over domains as a meta-analysis would, in whatever units."""

import numpy as np
import pytest
from scipy import stats

from elsewhere.model.reliability import CalibrationFit
from elsewhere.study.results.site_calibration import pooled_calibration

VALUES, ERROR = np.array([-0.5, 0.1, 0.4, 0.9, 0.2]), 0.1


@pytest.mark.parametrize("unit", [1, 1e9, 1e-6])
def test_with_equal_errors_the_pooled_interval_is_students(unit):
    estimates = VALUES[:, None] + stats.norm.ppf(0.975) * ERROR * np.array([0, -1, 1])
    fits = [
        CalibrationFit(slope=None, intercept=list(unit * each), ratio=list(np.exp(each)), bars=[])
        for each in estimates
    ]
    found = pooled_calibration([*fits, CalibrationFit(slope=[1, 0, 2], intercept=None, ratio=None, bars=[])])
    expected = np.array([VALUES.mean(), *stats.ttest_1samp(VALUES, 0).confidence_interval()])
    tau = np.sqrt(VALUES.var(ddof=1) - ERROR**2)
    assert [*found.intercept.estimate, found.intercept.tau] == pytest.approx(
        [*unit * expected, unit * tau], 1e-3
    )
    assert [*found.ratio.estimate, found.ratio.tau] == pytest.approx([*np.exp(expected), tau], 1e-3)
    assert (found.slope, found.ratio.domains) == (None, 5)
