"""Prediction intervals for a regression, from its residuals at domains that it had not seen."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import ROUND_UP, Context
from numbers import Real
from typing import Self

import numpy as np

from elsewhere.core.errors import InputError
from elsewhere.core.phrasing import number
from elsewhere.core.privacy import FEWEST_PEOPLE, n_people
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.model.stages.stage import Adapted, InnerPredictions, Rule, Rules, Site
from elsewhere.targets import Regression, Target

LEVELS = np.sort([*np.arange(1, 100) / 100, 0.975, 0.995, 0.999])  # part of the stored format
USUAL_LEVEL = 0.9  # the level that reports give
NARROWEST_TAIL = 0.1  # as a share of the tail that a level leaves, so that one wild residual sets no width
ALARMING = 3  # a site's error, over that at the training sites


@dataclass(frozen=True)
class Intervals(Rule):
    """Gives split conformal intervals: the prediction ± a quantile of the absolute out-of-fold residuals.

    Every domain counts equally in that quantile, since the next site is like a domain and not like a row.

    Attributes:
        half_widths: the quantile for each of the `LEVELS`, as far as there were rows enough to tell.
        from_validation: whether the residuals were from the model's own domains, and so are likely too small.
    """

    half_widths: tuple[float, ...] = ()
    from_validation: bool = False

    kind = "intervals"

    def suits(self, target: Target) -> bool:
        """Return whether the outcome is a real number, whose residuals can have one width everywhere."""
        return isinstance(target, Regression)

    def fit(self, inner: InnerPredictions) -> Self:
        """Return the stage with a quantile of the absolute residuals for each level that they can tell."""
        errors = np.abs(inner.y - inner.outputs)
        order, domains, weight = np.argsort(errors), inner.by_domain(), inner.weight_or_ones
        covered = inner.shares[order].cumsum() + 1e-9

        def quantiles(levels: Array) -> Array:
            return np.asarray(errors[order][np.searchsorted(covered, levels.clip(max=1))])

        # The next row counts as one more error, of unknown size.
        levels = LEVELS * (1 + 1 / len(errors))
        levels = levels[levels <= covered[-1]]
        # So does the next domain, as far as a domain's errors go together.
        alike = _correlations([(errors[own], weight[own]) for own in domains], quantiles(levels))
        widths = quantiles(np.minimum(levels * (1 + alike / len(domains)), 1 - (1 - levels) * NARROWEST_TAIL))
        widths = np.array([_blurred(width, errors, inner.subject) for width in widths])
        return type(self)(tuple(np.maximum.accumulate(widths).tolist()), inner.from_validation)

    def add_to(self, rules: Rules) -> Rules:
        """Return the rules with these intervals."""
        return replace(rules, intervals=self)

    def adapt(self, site: Site) -> Adapted:
        """Scale the widths to the errors that the site's labels have shown.

        A few rows of a heavy tail mostly lack the residuals that make up the root mean square. So the
        intervals shrink no further than the mean absolute error does.
        """
        if (lesson := site.lesson) is None:
            return Adapted((self,))
        ratio, percentiles = lesson.error_ratio, self.half_widths[: np.count_nonzero(LEVELS < 0.975)]
        if any(percentiles):
            ratio = max(ratio, float(np.abs(lesson.y - lesson.after[:, 0]).mean() / np.mean(percentiles)))
        scaled = replace(self, half_widths=tuple(ratio * width for width in self.half_widths))
        return Adapted((scaled,), self._changes(scaled, lesson.error_ratio, site.target_name))

    def reaches(self, level: float) -> bool:
        """Return whether there were residuals enough for an interval of this level."""
        return bool(self.half_widths) and bool(level <= LEVELS[len(self.half_widths) - 1])

    def half_width(self, level: float) -> float:
        """Return half the width of the interval that should hold this share of a new domain's targets."""
        if not (isinstance(level, Real) and 0 < level < 1):
            raise InputError(f"An interval's level is a share between 0 and 1, such as 0.9, not {level!r}.")
        if not self.reaches(level):
            highest = LEVELS[len(self.half_widths) - 1]
            raise InputError(
                f"The model has too few held-out errors for an interval of {level:g}. "
                f"The highest level that it can give is {highest:g}."
            )
        return float(np.interp(level, [0, *LEVELS[: len(self.half_widths)]], [0, *self.half_widths]))

    def describe(self) -> Json:
        """Return the half width at the usual level only, or None if that level is out of reach."""
        half_width = self.half_width(USUAL_LEVEL) if self.reaches(USUAL_LEVEL) else None
        return {"from_validation": self.from_validation, "level": USUAL_LEVEL, "half_width": half_width}

    def dump(self, attachments: Attachments) -> Json:
        """Return the half widths, and where they come from."""
        return {"half_widths": list(self.half_widths), "from_validation": self.from_validation}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        """Return the stage with the stored half widths."""
        return cls(tuple(stored["half_widths"]), stored["from_validation"])

    def _changes(self, scaled: Self, error_ratio: float, target_name: str) -> Iterator[str]:
        """Yield a sentence on the new width, and a warning if the site's errors are far beyond the usual."""
        if self.reaches(USUAL_LEVEL):
            old, new = (number(each.half_width(USUAL_LEVEL)) for each in (self, scaled))
            yield f"Intervals: at {USUAL_LEVEL:.0%}, from ±{old} to ±{new}."
        if error_ratio > ALARMING:
            yield (
                f"The errors here are still {error_ratio:,.0f} times those at the training sites. "
                f"Check the units of {target_name}, and run monitor."
            )


def _blurred(width: float, errors: Array, subject: Array | None) -> float:
    """Return a width, rounded up to two digits if fewer than five people's errors are as large."""
    if width == 0 or n_people(errors >= width, subject) >= FEWEST_PEOPLE:
        return width
    return float(Context(prec=2, rounding=ROUND_UP).create_decimal_from_float(float(width)))


def _correlations(domains: list[tuple[Array, Array]], widths: Array) -> Array:
    """Return, for each width, the correlation between two rows of one domain in being covered by it.

    Each domain comes as its rows' absolute residuals and their weights.
    """
    if len(domains) < 2:
        return np.zeros(len(widths))
    shares = np.array([np.average(errors <= widths[:, None], 1, weight) for errors, weight in domains])
    by_luck = np.mean([weight @ weight / weight.sum() ** 2 for _, weight in domains])
    by_row = shares.mean(0) * (1 - shares.mean(0))
    return np.asarray((shares.var(0, ddof=1) / by_row.clip(1e-9) - by_luck).clip(0, 1))
