"""Each domain's follow-up and Kaplan-Meier curve, in a form that holds no person's time.

An ordinary curve steps at each event, and so gives every patient's time away. Here it is read at round times
that all domains share. A time is skipped unless five people or more, or none, have had an event since the
last time that is shown, and the curve ends before fewer than five people remain.
"""

import math

import numpy as np

from elsewhere.core.privacy import FEWEST_PEOPLE, counts_to_show, n_people, rounded
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.study.results.evidence import FollowUp
from elsewhere.targets import Survival
from elsewhere.targets.censoring import kaplan_meier, median_follow_up
from elsewhere.targets.metrics import places_by_group

MOST_TIMES = 40


def follow_up(data: Data) -> list[FollowUp | None] | None:
    """Return the follow-up of each domain that has five people, if the outcome is a time to an event."""
    if not isinstance(data.target, Survival):
        return None
    horizon = data.target.horizons[0]
    times = _round_times(max(float(np.quantile(data.y["time"], 0.99)), horizon), horizon)
    return [
        _of_domain(data.y[own], data.subject[own], times, horizon) for own in places_by_group(data.domain)
    ]


def _round_times(longest: float, horizon: float) -> Array:
    """Return evenly spaced round times up to the longest, with the horizon among them."""
    unit = 10.0 ** math.floor(math.log10(longest / MOST_TIMES))
    step = next(factor * unit for factor in (1, 2, 5, 10) if factor * unit * MOST_TIMES >= longest)
    times = [float(f"{count * step:.12g}") for count in range(1, int(longest / step) + 1)]
    return np.unique([*times, horizon])


def _of_domain(y: Array, person: Array, times: Array, horizon: float) -> FollowUp | None:
    """Return one domain's follow-up, or None if it has fewer than five people."""
    if len(np.unique(person)) < FEWEST_PEOPLE:
        return None
    shown = _times_to_show(y, person, times, horizon)
    curve = dict(zip(shown, kaplan_meier(y, np.array(shown)).tolist(), strict=True))
    (median,) = rounded(np.array([median_follow_up(y)]), y["time"], person).tolist()
    (censored,) = counts_to_show(np.zeros(len(y), int), ~y["event"] & (y["time"] < horizon), person, 1)
    return FollowUp(
        min(median, _longest_shared(y, person, times)), censored, curve.get(horizon), [*curve.items()]
    )


def _longest_shared(y: Array, person: Array, times: Array) -> float:
    """Return the first round time that fewer than five people reach. A later median would be theirs."""
    return next(
        (time for time in times.tolist() if n_people(y["time"] >= time, person) < FEWEST_PEOPLE), math.inf
    )


def _times_to_show(y: Array, person: Array, times: Array, horizon: float) -> list[float]:
    """Return the times at which the risk may be shown. Earlier times give way to the horizon."""
    shown: list[float] = []

    def is_safe(start: float, end: float) -> bool:
        return not 0 < n_people(y["event"] & (y["time"] > start) & (y["time"] <= end), person) < FEWEST_PEOPLE

    for time in times[times < _longest_shared(y, person, times)].tolist():
        if time == horizon and is_safe(-1, time):
            while shown and not is_safe(shown[-1], time):
                shown.pop()
        if is_safe(shown[-1] if shown else -1, time):
            shown.append(time)
    return shown
