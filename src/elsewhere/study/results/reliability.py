"""Whether held-out predictions mean what they say (calibration), and whether acting on them would pay.

Throughout, `said` is one prediction for each row, and `seen` its outcome. With more than two classes, they
are the confidence and whether the predicted class was right. The 95% intervals take the rows as independent.
"""

import numpy as np
from scipy.special import expit, logit

from elsewhere.core.privacy import FEWEST_PEOPLE, count_people
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.model.stages.stage import SUREST
from elsewhere.study.results.evidence import CalibrationFit, DecisionCurve, WithInterval
from elsewhere.study.results.sites import for_totals
from elsewhere.study.search.inner_predictions import Part
from elsewhere.targets import Classification, Target, decide, is_binary
from elsewhere.targets.metrics import places_by_group
from elsewhere.targets.uncertainty import Z, wilson

BINS, ROWS_IN_A_BIN = 10, 25
THRESHOLDS, NEWTON_STEPS = 25, 50

Measures = tuple[WithInterval | None, WithInterval | None, WithInterval | None]  # slope, intercept and ratio


def at_domains(
    data: Data, part: Part | None
) -> tuple[dict[str, CalibrationFit], CalibrationFit | None, DecisionCurve | None]:
    """Return the calibration at each domain that has five people and on all rows, and the decision curve."""
    if part is None or not np.isfinite(part[1]).all():
        return {}, None, None
    rows, predictions = for_totals(data, part)
    person, are_chances = data.subject[rows], isinstance(data.target, Classification)
    if len(np.unique(person)) < FEWEST_PEOPLE:
        return {}, None, None
    (said, seen), weight = _said_and_seen(data.y[rows], predictions, data.target), data.weight_of(rows)
    by_domain = {
        name: calibration(said[own], seen[own], are_chances, person[own], data.weight_of(rows[own]))
        for name, own in zip(data.domains, places_by_group(data.domain[rows]), strict=False)
        if len(np.unique(person[own])) >= FEWEST_PEOPLE
    }
    curve = decision_curve(said, seen, weight) if is_binary(data.target) else None
    return by_domain, calibration(said, seen, are_chances, person, weight), curve


def calibration(
    said: Array, seen: Array, are_chances: bool, person: Array | None = None, weight: Array | None = None
) -> CalibrationFit:
    """Return the calibration of probabilities or of expected values, in bins of five people or more."""
    weight = np.ones(len(said)) if weight is None else weight
    slope, intercept, ratio = (_of_chances if are_chances else _of_values)(said, seen, _as_counts(weight))
    profile, bars = [], []
    for own in _bins(said, person):
        counts = _as_counts(weight[own])
        outcome = _mean(seen[own], counts)
        profile.append((_mean(said[own], counts), outcome, len(own)))
        bars.append(
            list(wilson(outcome, counts.sum())) if are_chances else _mean_with_interval(seen[own], counts)[1:]
        )
    return CalibrationFit(slope=slope, intercept=intercept, ratio=ratio, profile=profile, bars=bars)


def decision_curve(risks: Array, events: Array, weight: Array | None = None) -> DecisionCurve:
    """Return Vickers and Elkin's net benefit of acting above each threshold, and of acting on all rows."""
    prevalence = _mean(events, weight)
    highest = np.clip(max(np.quantile(risks, 0.99), 2 * prevalence), 0.01, 0.9)
    thresholds = np.linspace(0, highest, THRESHOLDS + 1)[1:]
    odds = thresholds / (1 - thresholds)
    model = [
        _mean((risks >= threshold) * (events - (1 - events) * cost), weight)
        for threshold, cost in zip(thresholds, odds, strict=True)
    ]
    return DecisionCurve(thresholds.tolist(), model, (prevalence - (1 - prevalence) * odds).tolist())


def _said_and_seen(y: Array, predictions: Array, target: Target) -> tuple[Array, Array]:
    """Return one prediction and one outcome for each row."""
    if is_binary(target):
        predictions, y = predictions[:, target.positive], y == target.positive
    elif isinstance(target, Classification):
        predictions, y = predictions.max(1), decide(predictions) == y
    return predictions.astype(float), y.astype(float)


def _as_counts(weight: Array) -> Array:
    """Return the weights, scaled to add up to the number of equal rows that would be as informative."""
    return np.asarray(weight * (weight.sum() / (weight @ weight)))


def _bins(said: Array, person: Array | None) -> list[Array]:
    """Return the places of the rows in each bin, for as many bins as can all have five people."""
    for count in range(min(len(said) // ROWS_IN_A_BIN, BINS), 1, -1):
        index = np.searchsorted(np.quantile(said, np.linspace(0, 1, count + 1)[1:-1]), said)
        people = count_people(index, person)
        if people[people > 0].min() >= FEWEST_PEOPLE:
            return [own for own in places_by_group(index) if len(own)]
    return [np.arange(len(said))]


def _of_chances(said: Array, seen: Array, counts: Array) -> Measures:
    """Return the slope of a logistic regression on the log-odds, the intercept at slope 1, and the ratio."""
    prevalence, events = _mean(seen, counts), (counts * seen).sum()
    if not 0 < prevalence < 1:
        return None, None, None
    said = said.clip(SUREST, 1 - SUREST)
    log_odds, ones = logit(said), np.ones((len(said), 1))
    slope = _last_coefficient(np.c_[ones, log_odds], seen, 0, counts) if log_odds.std() > 1e-6 else None
    log_ratio = _with_interval(np.log(events / (counts * said).sum()), np.sqrt((1 - prevalence) / events))
    return slope, _last_coefficient(ones, seen, log_odds, counts), np.exp(log_ratio).tolist()


def _of_values(said: Array, seen: Array, counts: Array) -> Measures:
    """Return the slope of a least-squares line, the mean residual, and for a target of one sign the ratio."""
    expected, observed = _mean(said, counts), _mean(seen, counts)
    centred, slope, ratio = said - expected, None, None
    if centred.std() > 1e-6 * abs(expected):
        spread = float((counts * centred) @ centred)
        steepness = float((counts * centred) @ seen) / spread
        residuals = seen - observed - steepness * centred
        slope = _with_interval(steepness, np.sqrt(_variance(residuals, counts, ddof=2) / spread))
    if seen.min() >= 0 and expected > 0:
        deviation = np.sqrt(_variance(seen - observed / expected * said, counts, ddof=1))
        ratio = _with_interval(observed / expected, deviation / np.sqrt(counts.sum()) / expected)
    return slope, _mean_with_interval(seen - said, counts), ratio


def _last_coefficient(x: Array, y: Array, offset: Array | float, counts: Array) -> WithInterval | None:
    """Return the last coefficient of a logistic regression, or None if a line separates the outcomes."""
    coefficients = np.zeros(x.shape[1])
    for _ in range(NEWTON_STEPS):
        chances = expit(x @ coefficients + offset)
        covariance = np.linalg.pinv((x.T * chances * (1 - chances) * counts) @ x)
        step = covariance @ x.T @ (counts * (y - chances))
        if np.abs(step).max() < 1e-8:
            is_separated = np.ptp(y - chances) <= 1e-6
            return None if is_separated else _with_interval(coefficients[-1], np.sqrt(covariance[-1, -1]))
        coefficients += step / max(1, np.abs(x @ step).mean())  # a full step from far away overshoots
    return None


def _mean(values: Array, weight: Array | None) -> float:
    return float(np.average(values, weights=weight))


def _variance(values: Array, counts: Array, ddof: int = 0) -> float:
    return float((counts * (values - _mean(values, counts)) ** 2).sum() / max(counts.sum() - ddof, 1))


def _mean_with_interval(values: Array, counts: Array) -> WithInterval:
    error = np.sqrt(_variance(values, counts)) / np.sqrt(max(counts.sum() - 1, 1))
    return _with_interval(_mean(values, counts), error)


def _with_interval(value: float, error: float) -> WithInterval:
    return [float(value), float(value - Z * error), float(value + Z * error)]
