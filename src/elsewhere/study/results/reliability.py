"""Whether held-out predictions mean what they say, and whether acting on them would pay.

With more than two classes, the prediction is the confidence, and the outcome is being right. Each estimate
is a list of its value and the ends of its 95% interval, which takes the rows as independent.
"""

import numpy as np
from scipy.special import expit, logit

from elsewhere.core.privacy import FEWEST_PEOPLE, count_people
from elsewhere.core.types import Array, Json
from elsewhere.data.dataset import Data
from elsewhere.model.stages.site_terms import SUREST
from elsewhere.study.results.sites import for_totals
from elsewhere.study.search.inner_predictions import Part
from elsewhere.targets import Target, decide
from elsewhere.targets.metrics import places_by_group
from elsewhere.targets.uncertainty import Z, wilson

BINS, ROWS_IN_A_BIN = 10, 25
THRESHOLDS, NEWTON_STEPS = 25, 50


def at_domains(data: Data, part: Part | None) -> Json:
    """Return the calibration at each held-out domain that has people enough, and over all their rows."""
    found: Json = {"profiles": {}, "calibration": {}, "overall_calibration": None, "decision_curve": None}
    if part is None or not np.isfinite(part[1]).all():
        return found
    part = for_totals(data, part)
    rows, person, are_chances = part[0], data.subject[part[0]], bool(data.target.classes)
    if len(np.unique(person)) < FEWEST_PEOPLE:
        return found
    said, seen = said_and_seen(data.y[rows], part[1], data.target)
    for name, own in zip(data.domains, places_by_group(data.domain[rows]), strict=False):
        if len(np.unique(person[own])) >= FEWEST_PEOPLE:
            found["calibration"][name] = of_rows(said[own], seen[own], are_chances, person[own])
            found["profiles"][name] = found["calibration"][name].pop("profile")
    return found | {
        "overall_calibration": of_rows(said, seen, are_chances, person),
        "decision_curve": decision_curve(said, seen) if len(data.target.classes) == 2 else None,
    }


def said_and_seen(y: Array, predictions: Array, task: Target) -> tuple[Array, Array]:
    """One prediction and one outcome for each row."""
    if len(task.classes) == 2:
        predictions, y = predictions[:, task.positive], y == task.positive
    elif task.classes:
        predictions, y = predictions.max(1), decide(predictions) == y
    return predictions.astype(float), y.astype(float)


def of_rows(said: Array, seen: Array, are_chances: bool, person: Array | None = None) -> Json:
    """Return the measures, a `profile` of each bin's mean prediction, mean outcome and rows, and `bars`."""
    bins = _bins(said, person)
    measures = dict.fromkeys(["slope", "intercept", "ratio"])
    measures |= _of_chances(said, seen) if are_chances else _of_values(said, seen)
    return measures | {
        "profile": [[float(said[own].mean()), float(seen[own].mean()), len(own)] for own in bins],
        "bars": [
            list(wilson(float(seen[own].mean()), len(own))) if are_chances else _mean(seen[own])[1:]
            for own in bins
        ],
    }


def decision_curve(risks: Array, events: Array) -> Json:
    """Vickers and Elkin's net benefit of acting above each threshold, and of acting on all rows."""
    highest = np.clip(max(np.quantile(risks, 0.99), 2 * events.mean()), 0.01, 0.9)
    thresholds = np.linspace(0, highest, THRESHOLDS + 1)[1:]
    odds = thresholds / (1 - thresholds)
    return {
        "thresholds": thresholds.tolist(),
        "model": [
            float(np.mean((risks >= threshold) * (events - (1 - events) * cost)))
            for threshold, cost in zip(thresholds, odds, strict=True)
        ],
        "all": (events.mean() - (1 - events.mean()) * odds).tolist(),
    }


def _bins(said: Array, person: Array | None) -> list[Array]:
    """Return the places of the rows in each bin, for as many bins as can all have `FEWEST_PEOPLE`."""
    for count in range(min(len(said) // ROWS_IN_A_BIN, BINS), 1, -1):
        index = np.searchsorted(np.quantile(said, np.linspace(0, 1, count + 1)[1:-1]), said)
        people = count_people(index, person)
        if people[people > 0].min() >= FEWEST_PEOPLE:
            return [own for own in places_by_group(index) if len(own)]
    return [np.arange(len(said))]


def _of_chances(said: Array, seen: Array) -> Json:
    """The slope of a logistic regression on the log-odds, and the intercept with that slope held at 1."""
    if not 0 < seen.mean() < 1:
        return {}
    said = said.clip(SUREST, 1 - SUREST)
    log_odds, ones = logit(said), np.ones((len(said), 1))
    log_ratio = _estimate(np.log(seen.sum() / said.sum()), np.sqrt((1 - seen.mean()) / seen.sum()))
    return {
        "slope": _last_coefficient(np.c_[ones, log_odds], seen, 0) if log_odds.std() > 1e-6 else None,
        "intercept": _last_coefficient(ones, seen, log_odds),
        "ratio": np.exp(log_ratio).tolist(),
    }


def _of_values(said: Array, seen: Array) -> Json:
    """The slope of a least-squares line, and the mean error. A ratio needs a target of one sign."""
    found, centred = {"intercept": _mean(seen - said)}, said - said.mean()
    if centred.std() > 1e-6 * abs(said.mean()):
        slope = centred @ seen / (centred @ centred)
        misfits = seen - seen.mean() - slope * centred
        found["slope"] = _estimate(slope, np.sqrt(misfits.var(ddof=2) / (centred @ centred)))
    if seen.min() >= 0 and said.mean() > 0:
        ratio = seen.mean() / said.mean()
        found["ratio"] = _estimate(
            ratio, (seen - ratio * said).std(ddof=1) / np.sqrt(len(seen)) / said.mean()
        )
    return found


def _last_coefficient(x: Array, y: Array, offset: Array | float) -> list[float] | None:
    """Of a logistic regression, by Newton's method. There is none if a line separates the outcomes."""
    weights = np.zeros(x.shape[1])
    for _ in range(NEWTON_STEPS):
        chances = expit(x @ weights + offset)
        covariance = np.linalg.pinv((x.T * chances * (1 - chances)) @ x)
        step = covariance @ x.T @ (y - chances)
        if np.abs(step).max() < 1e-8:
            return _estimate(weights[-1], np.sqrt(covariance[-1, -1])) if np.ptp(y - chances) > 1e-6 else None
        weights += step / max(1, np.abs(x @ step).mean())  # a full step from far away overshoots
    return None


def _mean(values: Array) -> list[float]:
    return _estimate(values.mean(), values.std() / np.sqrt(max(len(values) - 1, 1)))


def _estimate(value: float, error: float) -> list[float]:
    return [float(value), float(value - Z * error), float(value + Z * error)]
