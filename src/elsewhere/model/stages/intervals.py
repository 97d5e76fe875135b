"""Prediction intervals for a regression, from its errors at domains that it had not seen."""

from dataclasses import dataclass, replace
from decimal import ROUND_UP, Context
from numbers import Real
from typing import Self

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.privacy import FEWEST_PEOPLE, n_people
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.model.stages.bounds import Bounds
from elsewhere.model.stages.stage import InnerPredictions, Local, Rule
from elsewhere.targets import Target

LEVELS = np.sort([*np.arange(1, 100) / 100, 0.975, 0.995, 0.999])  # part of the stored format
USUAL_LEVEL = 0.9  # that which is reported
NARROWEST_TAIL = 0.1  # as a share of the tail that a level leaves, so that one wild error sets no width


class NarrowIntervalsWarning(UserWarning):
    """Told apart from other warnings, so that a file that is read in blocks gets it once."""


@dataclass(frozen=True)
class Intervals(Rule):
    """Split conformal intervals: the prediction, plus and minus a quantile of the inner absolute errors.

    Every domain counts equally in that quantile, since the next one is like a domain and not like a row.

    Attributes:
        half_widths: at each of the `LEVELS`, as far as there were rows enough to tell.
        from_validation: the errors were those of the model's own domains, and are likely too small.
    """

    half_widths: tuple[float, ...] = ()
    from_validation: bool = False

    kind = "intervals"

    def suits(self, task: Target) -> bool:
        return not task.classes

    def fit(self, inner: InnerPredictions) -> Self:
        """Return the stage with a quantile of the absolute errors for each level that they can tell."""
        errors = np.abs(inner.y - inner.outputs)
        order, domains = np.argsort(errors), inner.by_domain()
        covered = inner.weights[order].cumsum() + 1e-9

        def quantiles(levels: Array) -> Array:
            return np.asarray(errors[order][np.searchsorted(covered, levels.clip(max=1))])

        # The next row counts as one more error, of unknown size.
        levels = LEVELS * (1 + 1 / len(errors))
        levels = levels[levels <= covered[-1]]
        # So does the next domain, as far as a domain's errors go together.
        alike = _correlations([errors[own] for own in domains], quantiles(levels))
        widths = quantiles(np.minimum(levels * (1 + alike / len(domains)), 1 - (1 - levels) * NARROWEST_TAIL))
        widths = np.array([_blurred(width, errors, inner.subject) for width in widths])
        return type(self)(tuple(np.maximum.accumulate(widths).tolist()), inner.from_validation)

    def follow(self, local: Local) -> Self:
        """Return the intervals scaled to the site's errors.

        Of a heavy tail, a few rows mostly lack the errors that make up the root mean square. So the
        intervals shrink no further than the mean absolute error does.
        """
        ratio, percentiles = local.error_ratio, self.half_widths[: np.count_nonzero(LEVELS < 0.975)]
        if any(percentiles):
            ratio = max(ratio, float(np.abs(local.y - local.after[:, 0]).mean() / np.mean(percentiles)))
        return replace(self, half_widths=tuple(ratio * width for width in self.half_widths))

    def reaches(self, level: float) -> bool:
        return bool(self.half_widths) and bool(level <= LEVELS[len(self.half_widths) - 1])

    def half_width(self, level: float) -> float:
        """That of the interval which should hold this share of a new domain's targets."""
        if not (isinstance(level, Real) and 0 < level < 1):
            raise InputError(f"An interval's level is a share between 0 and 1, such as 0.9, not {level!r}.")
        if not self.reaches(level):
            highest = LEVELS[len(self.half_widths) - 1]
            raise InputError(
                f"The model has too few held-out errors for an interval of {level:g}. "
                f"The highest level that it can give is {highest:g}."
            )
        return float(np.interp(level, [0, *LEVELS[: len(self.half_widths)]], [0, *self.half_widths]))

    def around(self, predictions: Array, level: float, bounds: Bounds | None) -> tuple[Array, Array]:
        """Return the lower and upper ends of the predictions' intervals, within the target's bounds."""
        half_width, bounds = self.half_width(level), bounds or Bounds()
        return bounds.apply(predictions - half_width), bounds.apply(predictions + half_width)

    def dump(self, attachments: Attachments) -> Json:
        return {"half_widths": list(self.half_widths), "from_validation": self.from_validation}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        return cls(tuple(stored["half_widths"]), stored["from_validation"])


def _blurred(width: float, errors: Array, subject: Array | None) -> float:
    """Return a width, rounded up to two digits if fewer than five people's errors are as large."""
    if width == 0 or n_people(errors >= width, subject) >= FEWEST_PEOPLE:
        return width
    return float(Context(prec=2, rounding=ROUND_UP).create_decimal_from_float(float(width)))


def _correlations(errors: list[Array], widths: Array) -> Array:
    """For each width, the correlation between two rows of one domain in being covered by it."""
    if len(errors) < 2:
        return np.zeros(len(widths))
    shares = np.array([np.searchsorted(np.sort(own), widths, "right") / len(own) for own in errors])
    by_row, by_luck = shares.mean(0) * (1 - shares.mean(0)), np.mean([1 / len(own) for own in errors])
    return np.asarray((shares.var(0, ddof=1) / by_row.clip(1e-9) - by_luck).clip(0, 1))
