"""Estimates from times that are censored on the right: risk sets, baseline hazards and censoring weights.

In every function, `y` has the fields `event` and `time`. A row that is censored at some time was still at
risk of the events at that time.
"""

import numpy as np

from elsewhere.core.types import Array
from elsewhere.targets.metrics import Groups

LEAST_SURVIVAL = 1e-12  # of one step, so that a hazard is finite where the last rows at risk all have events


class RiskSets:
    """The distinct times of each group of rows, which are called steps here, and who is at risk at each.

    Sorting is the slow part, so one instance serves any number of hazard ratios for the same rows.

    Attributes:
        step: each row's step. The steps are in order of their group, and then of their time.
        group, time, events: each step's group and time, and the weight of its events.
        order, starts: the rows in order of their steps with events first, and each step's first place there.
        ends: for each step, the first step after its group's last.
    """

    def __init__(self, y: Array, groups: Groups) -> None:
        self.event, self.weight = y["event"], np.ones(len(y)) if groups.weight is None else groups.weight
        self.order = np.lexsort((~self.event, y["time"], groups.index_of))
        group, time = groups.index_of[self.order], y["time"][self.order]
        is_new = np.ones(len(y), bool)
        is_new[1:] = (time[1:] != time[:-1]) | (group[1:] != group[:-1])
        self.starts, self.step = np.flatnonzero(is_new), np.empty(len(y), int)
        self.step[self.order] = is_new.cumsum() - 1
        self.group, self.time, self.events = group[is_new], time[is_new], self.sums(self.event)
        sizes = np.bincount(self.group)
        self.ends = sizes.cumsum()[self.group]
        self._firsts = self.ends - sizes[self.group]

    def sums(self, values: Array | float = 1.0) -> Array:
        """Return each step's weighted sum of some values of its own rows."""
        return np.bincount(self.step, self.weight * values)

    def at_risk(self, values: Array | float = 1.0) -> Array:
        """Return each step's weighted sum of some values of the rows that are followed at least so long."""
        own = self.sums(values)
        later = np.append(own[::-1].cumsum()[::-1], 0)
        return np.asarray(own + np.maximum(later[1:] - later[self.ends], 0))

    def so_far(self, of_steps: Array) -> Array:
        """Return for each step the sum of some values over its group's steps, up to and with itself."""
        totals = np.append(0, of_steps.cumsum())
        return np.asarray(of_steps + (totals[:-1] - totals[self._firsts]))

    def expected(self, ratios: Array | float = 1.0) -> Array:
        """Return each row's cumulative baseline hazard at its own time, by Breslow's estimate.

        Times its hazard ratio, that is the number of events expected of the row.
        """
        return np.asarray(self.so_far(self.events / self.at_risk(ratios))[self.step])


def baseline_hazard(
    y: Array, times: Array, weight: Array | None = None, ratios: Array | float = 1.0
) -> Array:
    """Return the cumulative hazard at some times of a row whose hazard ratio is 1, given all rows' ratios.

    This is the estimate of Kalbfleisch and Prentice, in which tied events share their mean ratio. Unlike
    Breslow's, it does not understate the risk where times are coarse. Without ratios it is Kaplan-Meier's.
    """
    sets = RiskSets(y, Groups.whole(len(y), weight))
    failing, steps = sets.sums(y["event"] * ratios), np.flatnonzero(sets.events)
    surviving = np.maximum(1 - failing[steps] / sets.at_risk(ratios)[steps], LEAST_SURVIVAL)
    hazards = np.append(0, -np.log(surviving) * sets.events[steps] / failing[steps])
    return np.asarray(hazards.cumsum()[np.searchsorted(sets.time[steps], times, "right")])


def kaplan_meier(y: Array, times: Array, weight: Array | None = None) -> Array:
    """Return the risk of an event up to and at each of some times, which is one less the survival.

    >>> y = np.array([(True, 1), (False, 2), (True, 3), (False, 4)], [("event", bool), ("time", float)])
    >>> kaplan_meier(y, np.array([0, 1, 3.5])).round(3).tolist()
    [0.0, 0.25, 0.625]
    """
    return np.asarray(-np.expm1(-baseline_hazard(y, times, weight)))


def median_follow_up(y: Array, weight: Array | None = None) -> float:
    """Return the time by which half the rows would be censored if none had an event, or else the longest.

    This is the reverse Kaplan-Meier estimate. It may be one person's time, so round it before it is shown.
    """
    sets = RiskSets(y, Groups.whole(len(y), weight))
    is_past = _stays(sets).cumprod() <= 0.5 + 1e-9
    return float(sets.time[is_past.argmax() if is_past.any() else -1])


def at_horizon(y: Array, horizon: float, groups: Groups, *, as_scored: bool = False) -> tuple[Array, Array]:
    """Return whether each row has an event by the horizon, and the weight that makes up for censoring.

    A row whose outcome is known stands for those of its group that were censored before: its own weight is
    divided by the chance of being followed so long. Other rows weigh nothing. A group's weighted share of
    events is then its Kaplan-Meier risk. Where a group's follow-up ends before the horizon, weights are NaN.

    Args:
        y: the outcomes.
        horizon: the time.
        groups: the sites, each with a distribution of censoring of its own, and the rows' own weights.
        as_scored: treat ties as scikit-survival's scores do, where a row must be followed beyond its time,
            and not only up to it. That leaves no row without an event where follow-up ends at the horizon,
            so such a group is weighed as usual.
    """
    sets, time, site = RiskSets(y, groups), y["time"], groups.index_of
    has_event, log_stays = y["event"] & (time <= horizon), np.log(_stays(sets).clip(LEAST_SURVIVAL))
    goes_on = (np.bincount(site, time > horizon, groups.size) > 0) & as_scored
    is_passed = (sets.time < horizon) | ((sets.time == horizon) & goes_on[sets.group])
    until_horizon = np.bincount(sets.group, log_stays * is_passed, groups.size)
    until_event = sets.so_far(log_stays) - log_stays * ~goes_on[sets.group]
    is_known = has_event | (time > horizon) | ((time == horizon) & ~goes_on[site])
    log_followed = np.where(has_event, until_event[sets.step], until_horizon[site])
    weight = sets.weight * is_known * np.exp(-log_followed)
    return has_event, np.where(until_horizon[site] > np.log(LEAST_SURVIVAL), weight, np.nan)


def _stays(sets: RiskSets) -> Array:
    """Return for each step the share of the rows that are followed further, among those without an event."""
    censored, later = sets.sums(~sets.event), sets.at_risk() - sets.sums()
    return np.asarray(np.divide(later, later + censored, out=np.ones(len(later)), where=censored > 0))
