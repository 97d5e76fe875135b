"""From what was measured to the tables of a result file."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from elsewhere.core.types import Json
from elsewhere.experiments.measuring import Measured
from elsewhere.experiments.published import Published
from elsewhere.experiments.sweep import Sweep
from elsewhere.study.folds import TRAINING_DOMAIN

Values: TypeAlias = list[Sequence[float | None]]  # by domain and seed; empty if there was no data
Sweeps: TypeAlias = dict[str, Sweep]

DEVIATION = "Mean ± standard deviation over seeds."
ERROR = "Mean ± standard error over seeds, which divides by n as DomainBed's does."
BY_DOMAIN = "Mean ± standard deviation over data seeds, averaged over the environments."


@dataclass(frozen=True)
class Results:
    """By the sweeps' names. A sweep whose data is missing has nothing `measured`."""

    sweeps: Sweeps
    measured: Mapping[str, Mapping[str, Measured]]

    def of(self, sweep: str, method: str) -> Measured:
        return self.measured.get(sweep, {}).get(method, Measured())

    def test(self, sweep: str, method: str, domain: str | None = None, rule: str = TRAINING_DOMAIN) -> Values:
        """In %, on all the test domains or on one."""
        scores = self.of(sweep, method).scores.get(rule, {})
        return [percent(seeds) for name, seeds in scores.items() if domain in (None, name)]

    def validation(self, sweep: str, method: str) -> Values:
        return [percent(seeds)] if (seeds := self.of(sweep, method).validation) else []


@dataclass(frozen=True)
class Experiment:
    """`sweeps` gives the paper's protocol if it is asked for in full, and else the laptop's under the same
    names. `notes` say where even the full one differs from the paper's, or had to guess."""

    name: str
    source: str
    about: str
    sweeps: Callable[[bool], Sweeps]
    tables: Callable[[Results], list[Json]]
    notes: Sequence[str] = ()


def percent(shares: Iterable[float | None]) -> list[float | None]:
    return [None if share is None else 100 * share for share in shares]


def table(
    title: str,
    rows: Iterable[str],
    columns: Iterable[str],
    values: Callable[[str, str], Values | str],
    published: Published | None = None,
    spread: str = DEVIATION,
    digits: int = 1,
    axes: tuple[str, str] | None = None,
) -> Json:
    """`values` fills a cell, given its row and column. With `axes`, each row is also a line of a figure,
    through the columns' numbers."""
    columns = list(columns)

    def cell(row: str, column: str) -> Json:
        found, printed = values(row, column), (published or {}).get(row, {}).get(column)
        return ({"text": found} if isinstance(found, str) else _summary(found, spread)) | {
            "published": printed
        }

    cells = {row: [cell(row, column) for column in columns] for row in rows}
    return {
        "title": title,
        "columns": columns,
        "rows": cells,
        "spread": spread,
        "digits": digits,
        "axes": axes,
    }


def _summary(values: Values, spread: str) -> Json:
    """A seed that diverged in any domain is null in `seeds`, and left out of the rest."""
    scores = np.array(values, dtype=float).reshape(len(values), len(values[0]) if values else 0)
    by_seed = scores.sum(0) / max(len(scores), 1)
    whole = np.isfinite(by_seed)
    found: Json = {"seeds": [round(s, 4) if math.isfinite(s) else None for s in by_seed.tolist()]}
    found |= {"mean": round(by_seed[whole].mean(), 4) if whole.any() else None, "spread": None}
    if whole.sum() > 1:
        deviation = scores[:, whole].std(1).mean() if spread == BY_DOMAIN else by_seed[whole].std()
        found["spread"] = round(deviation / math.sqrt(whole.sum() if spread == ERROR else 1), 4)
    return found
