"""Columns that will not be there, or will mean nothing, when the model is used."""

import re
import shlex
from collections.abc import Iterator

import numpy as np
import pandas as pd

from elsewhere.checks.finding import Finding, drop
from elsewhere.checks.sample import Sample
from elsewhere.core.errors import listing
from elsewhere.core.types import Array
from elsewhere.data.columns import MOST_CATEGORIES
from elsewhere.data.dataset import Data
from elsewhere.data.schema import CATEGORY, NUMBER

FEWEST_ROWS = 40
LEAKING = 0.98  # the share of a constant's errors that one column removes
UNEXPLAINED = 1e-4  # the share of the variance that rounding may leave beside a sum
MOST_TERMS = 300
ID_NAME = r"(?i:(^|[\W_])(id|key|uuid|mrn|nr|no))$|[a-z]I[Dd]$"


def identifiers(data: Data) -> Iterator[Finding]:
    if not isinstance(data.x, pd.DataFrame) or len(data) < FEWEST_ROWS:
        return
    for name, kind in data.schema.columns.items():
        column = data.x[name]
        if (kind == NUMBER and (column.to_numpy() % 1 > 0).any()) or (count := column.count()) < FEWEST_ROWS:
            continue
        distinct = column.groupby(data.domain).nunique().sum()  # numbering may start again in each domain
        is_named = bool(re.search(ID_NAME, name))
        steps = column.groupby(data.domain).diff().dropna() if kind == NUMBER else pd.Series([0])
        spans = column.groupby(data.domain).agg(np.ptp) if kind == NUMBER else pd.Series([np.inf])
        counts_rows = (steps > 0).mean() > 0.95 or (distinct == count and spans.max() <= 1.5 * len(data))
        if distinct >= 0.95 * count and (kind == CATEGORY or (kind == NUMBER and (is_named or counts_rows))):
            message = f"{name} names each row, and says nothing of a new one."
            yield Finding("identifier", (name,), message, f"Leave it out: {drop([name])}")
        elif (
            distinct > count / 20
            and distinct > 20
            and (is_named or (kind == CATEGORY and distinct > MOST_CATEGORIES))
        ):
            message = f"{name} has {column.nunique():,} values with a few rows each, like an identifier."
            fix = f"If it names a subject, keep their rows together: --group {shlex.quote(name)}"
            yield Finding("identifier", (name,), message, fix)


def of_target(sample: Sample) -> Iterator[Finding]:
    if len(sample.y) < FEWEST_ROWS:
        return
    target, fix = sample.data.schema.target, "If that is not known when predicting, leave it out:"
    leaking = [name for name in sample.columns if _skill(sample, name) > LEAKING]
    for name in leaking:
        yield Finding("leak", (name,), f"{name} alone gives {target} away.", f"{fix} {drop([name])}")
    if terms := _sum(sample.without(set(leaking))):
        message = f"{target} can be worked out from {listing(terms)}: it is {_formula(terms)}."
        yield Finding("leak", tuple(terms), message, f"{fix} {drop(terms)}")


def _skill(sample: Sample, name: str) -> float:
    """By the nearest value in the other half of the rows, so that any function of the column is found."""
    x, y, half = sample.columns[name], sample.y, np.arange(len(sample.y)) % 2 == 0
    x = np.where(np.isnan(x), np.inf, x)
    guessed = np.empty(len(y))
    for known in (half, ~half):
        values, first = np.unique(x[known], return_index=True)
        guessed[~known] = y[known][first][np.searchsorted(values, x[~known]).clip(max=len(values) - 1)]
    if sample.data.task.classes:
        errors, by_chance = np.sum(guessed != y), len(y) * (1 - np.sum((np.bincount(y) / len(y)) ** 2))
        # The rows beside a threshold are guessed wrongly, however exact it is.
        return float(1 - max(errors - len(sample.data.task.classes), 0) / by_chance) if by_chance > 15 else 0
    ranks = np.searchsorted(np.sort(y), [guessed, y])
    return float(1 - np.mean((ranks[0] - ranks[1]) ** 2) / ranks[1].var()) if ranks[1].var() else 0


def _sum(sample: Sample) -> dict[str, float]:
    """The fewest columns of which the target is a weighted sum, with their weights."""
    classes = sample.data.task.classes
    if not all(isinstance(label, int | float) for label in classes):
        return {}
    names = [
        name
        for name, x in sample.columns.items()
        if sample.data.schema.columns[name] == NUMBER and np.isnan(x).mean() < 0.05
    ][:MOST_TERMS]
    table = np.column_stack(
        [
            np.array(classes, float)[sample.y] if classes else sample.y,
            *(sample.columns[name] for name in names),
        ]
    )
    table = table[~np.isnan(table).any(1)]
    if len(table) < 2 * len(names) + 20 or not table[:, 0].std():
        return {}
    scales = np.where(table.std(0) > 0, table.std(0), 1)
    standard = (table - table.mean(0)) / scales
    gram = standard.T @ standard / len(table)

    def fit(terms: list[int]) -> tuple[Array, bool]:
        weights = np.linalg.lstsq(gram[np.ix_(terms, terms)], gram[terms, 0], rcond=1e-10)[0]
        return weights, 1 - weights @ gram[terms, 0] < UNEXPLAINED

    terms = list(range(1, len(gram)))
    weights, is_exact = fit(terms) if terms else (np.zeros(0), False)
    if not is_exact:
        return {}
    for term in np.argsort(np.abs(weights)) + 1:
        if len(fewer := [other for other in terms if other != term]) and fit(fewer)[1]:
            terms = fewer
    return {
        names[term - 1]: w * scales[0] / scales[term] for term, w in zip(terms, fit(terms)[0], strict=True)
    }


def _formula(terms: dict[str, float]) -> str:
    parts = [
        f"{'−' if w < 0 else '+'} {abs(w):.3g} × {name}".replace(" 1 × ", " ") for name, w in terms.items()
    ]
    return " ".join(parts[:8]).removeprefix("+ ") + " and so on" * (len(parts) > 8)
