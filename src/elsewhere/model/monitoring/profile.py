"""What a model keeps of its training sites: how far apart they are in each measure, and no row.

Texts and signals have no one value to a cell. A site is judged by a few figures that sum them up.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from elsewhere.core.privacy import FEWEST_PEOPLE
from elsewhere.core.seeds import generator
from elsewhere.core.types import Array, Json
from elsewhere.data.rows import Columns
from elsewhere.features import Featurizer
from elsewhere.model.monitoring.measures import Cells, Known, known_of, measure

FLOOR = 1e-30  # stands for zero, which has no logarithm


def gauged(featurizers: Sequence[Featurizer], columns: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """For each column that has gauges, their logarithms at one site."""
    found: dict[str, dict[str, float]] = {}
    for each in featurizers:
        for name, value in each.gauges(columns[each.name]).items():
            found.setdefault(each.name, {})[name] = math.log(max(value, FLOOR))
    return found


FEWEST_ROWS, MOST_ROWS, MOST_SITES = 20, 5000, 30


class Usual(NamedTuple):
    """One measure's values at the training sites."""

    low: float
    high: float
    mean: float
    deviation: float
    sites: int

    @classmethod
    def of(cls, values: Sequence[float] | Array) -> Self:
        deviation = np.std(values, ddof=1) if len(values) > 1 else 0
        return cls(
            float(min(values)), float(max(values)), float(np.mean(values)), float(deviation), len(values)
        )


@dataclass(frozen=True)
class ColumnProfile:
    """Each site was measured against the others, as a new one will be against all."""

    known: Known
    usual: dict[str, Usual]

    @classmethod
    def of(cls, featurizer: Featurizer, column: Any, sites: Sequence[Array], person: Array) -> Self:
        """Return a column's profile, from each site's rows. `person` says whose each row of the column is."""
        cells = [Cells.of(featurizer, column[rows], person[rows]) for rows in sites]
        known, of_others = known_of(featurizer, cells)
        found = [
            measure(own, others if others != Known() else known)
            for own, others in zip(cells, of_others, strict=True)
        ]
        names = dict.fromkeys(name for each in found for name in each)
        return cls(known, {name: Usual.of([each[name] for each in found if name in each]) for name in names})


@dataclass(frozen=True)
class Profile:
    """The yardstick of `monitor`.

    Attributes:
        columns: for those that have cells, and that varied in training.
        reliance: how far the loss rises when a column is shuffled. A very wide table has none.
        predictions: the mean prediction at a site, held out or not, for each class or for the one value.
        gauges: for each text or signal, the logarithms of the figures that sum it up.
    """

    columns: dict[str, ColumnProfile]
    reliance: dict[str, float]
    predictions: list[Usual]
    gauges: dict[str, dict[str, Usual]]

    @classmethod
    def of(
        cls,
        featurizers: Sequence[Featurizer],
        embedded: Columns,
        cells: Columns,
        sites: Sequence[Array],
        reliance: Mapping[str, float],
        predictions: Sequence[Array],
        person: Array | None = None,
    ) -> Self:
        """Return the profile, from each site's rows and held-out predictions, and whose each row is."""
        person = np.arange(len(next(iter(cells.values())))) if person is None else person
        rng, large = generator(0, "profile"), large_enough(sites, person)
        if len(large) > MOST_SITES:  # the smaller ones still show which codes and values are known
            large[MOST_SITES:] = [np.concatenate(large[MOST_SITES:])]
        samples = [rng.permutation(rows)[:MOST_ROWS] for rows in large]
        means = np.array([each.reshape(len(each), -1).mean(0) for each in predictions if len(each)])
        return cls(
            {
                each.name: ColumnProfile.of(each, embedded[each.key], samples, person)
                for each in featurizers
                if each.has_cells and each.is_used
            },
            dict(reliance),
            list(map(Usual.of, means.T)),
            _usual_gauges(featurizers, cells, samples),
        )

    def importance(self, column: str) -> float:
        """The model's reliance on a column, as a share of that on its chief one."""
        most = max(self.reliance.values(), default=0)
        return max(self.reliance.get(column, 0), 0) / most if most > 0 else 0.0

    def dump(self) -> Json:
        columns = {
            name: each.known.dump() | {"usual": {key: list(usual) for key, usual in each.usual.items()}}
            for name, each in self.columns.items()
        }
        return {
            "columns": columns,
            "reliance": self.reliance,
            "predictions": list(map(list, self.predictions)),
            "gauges": {
                name: {key: list(usual) for key, usual in own.items()} for name, own in self.gauges.items()
            },
        }

    @classmethod
    def restore(cls, stored: Json) -> Self:
        columns = {
            name: ColumnProfile(
                Known.restore(each), {key: Usual(*usual) for key, usual in each["usual"].items()}
            )
            for name, each in stored["columns"].items()
        }
        gauges = {
            name: {key: Usual(*usual) for key, usual in own.items()}
            for name, own in stored.get("gauges", {}).items()
        }
        return cls(columns, stored["reliance"], [Usual(*each) for each in stored["predictions"]], gauges)


def _usual_gauges(
    featurizers: Sequence[Featurizer], cells: Columns, sites: Sequence[Array]
) -> dict[str, dict[str, Usual]]:
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for rows in sites:
        for column, own in gauged(
            featurizers, {name: column[rows] for name, column in cells.items()}
        ).items():
            for name, value in own.items():
                values[column][name].append(value)
    return {column: {name: Usual.of(each) for name, each in own.items()} for column, own in values.items()}


def large_enough(sites: Sequence[Array], person: Array) -> list[Array]:
    """Return each site's rows, largest first. A tiny site's figures would be a person's, so those are joined.

    `person` says whose each row is.
    """

    def is_large(rows: Array) -> bool:
        return len(rows) >= FEWEST_ROWS and len(np.unique(person[rows])) >= FEWEST_PEOPLE

    large = sorted(filter(is_large, sites), key=len, reverse=True)
    small = np.concatenate([np.zeros(0, int), *(rows for rows in sites if not is_large(rows))])
    return [*large, small] if is_large(small) or (len(small) and not large) else large
