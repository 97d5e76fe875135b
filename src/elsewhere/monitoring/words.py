"""The findings of `monitor`, in plain words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from elsewhere.core.errors import listing
from elsewhere.core.finding import Finding
from elsewhere.core.numerals import number, percent
from elsewhere.core.task import Label
from elsewhere.features import Featurizer
from elsewhere.features.category import CategoryFeaturizer
from elsewhere.io.cells import key
from elsewhere.monitoring.batch import Obstacle
from elsewhere.monitoring.gauges import FLOOR
from elsewhere.monitoring.measures import FAR, MISSING, MIX, SAME, SIZE, UNSEEN, Cells, as_values, shares_of
from elsewhere.monitoring.profile import ColumnProfile, Usual
from elsewhere.monitoring.units import likely_factor

MOST_EXAMPLES, MOST_CODES = 3, 8


@dataclass(frozen=True)
class Departure(Finding):
    """A finding of `monitor`, with the figure behind it.

    Attributes:
        measure: what the figure is, in words.
        value, usual: the figure here, and its lowest and highest at the training sites.
        is_share: whether it runs from 0 to 1.
        domain: the site, if the rows are from several.
    """

    measure: str
    value: float
    usual: tuple[float, float]
    is_share: bool = True
    domain: str | None = None


@dataclass(frozen=True)
class Words:
    """What can be said of one column, whose measures were `found` to be so."""

    featurizer: Featurizer
    column: Any
    profile: ColumnProfile
    found: dict[str, float]

    def empty(self) -> Departure:
        return self._of_share(
            "empty-column",
            MISSING,
            "cells that are empty",
            f"{self._name} is empty in {self._against(MISSING, 'the rows')}.",
            "Check that it was recorded and exported. Without it, predictions are less accurate.",
        )

    def filled(self) -> Departure:
        return self._of_share(
            "repeated-value",
            SAME,
            "cells with the most frequent value",
            f"{self._name} is {pd.Series(self.column).mode()[0]:g} in {self._against(SAME, 'its cells')} "
            "for any one value.",
            "If that stands for a missing cell, leave those cells empty.",
        )

    def other_units(self) -> Departure:
        usual = self.profile.usual[SIZE]
        typical, mean, low, high = map(math.exp, (self.found[SIZE], usual.mean, usual.low, usual.high))
        ratio = (
            f"{number(typical / mean)} times larger"
            if typical > mean
            else f"{number(mean / typical)} times smaller"
        )
        message = (
            f"{self._name} is about {ratio} than at the training sites: typically {number(typical)}, "
            f"against {_span(number(low), number(high))}. "
            f"{likely_factor(typical, mean, usual.deviation, self.profile.known.range[0] < 0)}"
        )
        fix = "If it is in other units, convert it to those of training."
        return Departure(
            "other-units",
            (self._name,),
            message.strip(),
            fix,
            "typical value",
            typical,
            (low, high),
            is_share=False,
        )

    def unknown_codes(self) -> Departure:
        known, cells = self.profile.known, self.column[~pd.isna(self.column)]
        codes = as_values(self.featurizer, cells)
        unknown = pd.Series(
            cells[(codes < 0) & self.featurizer.gives_codes | ~np.isin(codes, known.codes)]
        ).value_counts()
        examples = listing(map(key, unknown[unknown > 0].index[:MOST_EXAMPLES]))
        used = [self._spelled(code) for code in known.codes if known.range or code >= 0]
        return self._of_share(
            "other-codes",
            UNSEEN,
            "cells with unknown codes",
            f"{self._name} has codes that the model does not know, such as {examples}, "
            f"in {self._against(UNSEEN, 'its cells')}.",
            f"If they mean the same, write them as training did: {listing(used, MOST_CODES)}.",
        )

    def other_mix(self) -> Departure:
        known = self.profile.known
        own = shares_of(Cells.of(self.featurizer, self.column).values, np.array(known.codes))
        place = int(np.abs(own - known.shares).argmax())
        return self._of_share(
            "other-codes",
            MIX,
            "cells that would have to change for the usual mix of codes",
            f"The codes of {self._name} are used differently: {self._spelled(known.codes[place])} is in "
            f"{percent(own[place])} of its cells, against {percent(known.shares[place])} at the average "
            "training site.",
            "Check that each code means what it meant in training.",
        )

    def out_of_range(self, measure: str) -> Departure:
        (low, high), how = self.profile.known.range, "far outside" if measure == FAR else "outside"
        farthest = self.column[np.nanargmax(np.abs(self.column - (low + high) / 2))]
        return self._of_share(
            "out-of-range",
            measure,
            f"values {how} the known range",
            f"{self._name} is {how} the {low:g} to {high:g} of training in "
            f"{self._against(measure, 'its cells')}. It goes as far as {farthest:g}.",
            "Look for a number that stands for a missing cell. If the values are real, "
            "the model can only guess there.",
        )

    @property
    def _name(self) -> str:
        return self.featurizer.name

    def _spelled(self, code: float) -> str:
        if not self.featurizer.gives_codes:
            return f"{code:g}"
        if code < 0 or not isinstance(self.featurizer, CategoryFeaturizer):
            return "a rare code"
        return self.featurizer.spelling(int(code))

    def _against(self, measure: str, whole: str) -> str:
        usual = self.profile.usual[measure]
        return (
            f"{percent(self.found[measure])} of {whole}, against "
            f"{_span(percent(usual.low), percent(usual.high))} at the training sites"
        )

    def _of_share(self, kind: str, measure: str, what: str, message: str, fix: str) -> Departure:
        usual = self.profile.usual[measure]
        return Departure(
            kind, (self._name,), message, fix, what, self.found[measure], (usual.low, usual.high)
        )


def refused(name: str, obstacle: Obstacle, rows: int, empty: Usual | None) -> Departure:
    """Of a column that is absent or unreadable in some of the `rows`. `empty` is as it was in training."""
    share = obstacle.cells / rows
    if obstacle.problem:
        message = f"{name} {obstacle.problem}{obstacle.where}"
        fix = "Correct those cells, or leave them empty. Until then, predict refuses these rows."
        return Departure(
            "unreadable-cells", (name,), message, fix, "cells that cannot be read", share, (0, 0)
        )
    message = f"There is no column {name}, so predict would refuse these rows.{obstacle.where}"
    fix = (
        f"If {obstacle.namesake!r} is meant, rename it."
        if obstacle.namesake
        else "Export it. If this site has none, add it empty."
    )
    return Departure(
        "absent-column",
        (name,),
        message,
        fix,
        "cells that are empty",
        share,
        (empty.low, empty.high) if empty else (0, 0),
    )


def unlike(column: str, gauges: Sequence[str], logarithm: float, usual: Usual) -> Departure:
    """Of a text or a signal. The figures are those of the first of the gauges that are unusual."""
    value, low, high = (
        0.0 if each <= math.log(FLOOR) else math.exp(each) for each in (logarithm, usual.low, usual.high)
    )
    span = _span(number(low), number(high))
    message = f"In {column}, the {gauges[0]} is {number(value)}, against {span} at the training sites."
    if gauges[1:]:
        message += f" Also unusual: {listing(gauges[1:], MOST_EXAMPLES)}."
    fix = "Check that it was recorded as in training: whole, and in the same language or units."
    return Departure(
        "unlike-training", (column,), message, fix, gauges[0], value, (low, high), is_share=False
    )


def shifted(mean: float, usual: Usual, target: str, label: Label | None) -> Departure:
    what = f"mean predicted {target}" if label is None else f"mean probability of {label}"
    write = number if label is None else percent
    return Departure(
        "prediction-shift",
        (),
        f"The {what} is {write(mean)}, against {_span(write(usual.low), write(usual.high))} at the training "
        "sites.",
        "If no column explains it, these rows differ from all of training's. Label some, "
        "to evaluate and adapt the model.",
        what,
        mean,
        (usual.low, usual.high),
        is_share=label is not None,
    )


def _span(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"
