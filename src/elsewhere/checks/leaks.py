"""Columns and words that give the target away, and so will hardly be there when the model is used."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from elsewhere.checks.sample import OutcomePart, Sample, parts_of
from elsewhere.core.errors import InputError, listing
from elsewhere.core.finding import Finding
from elsewhere.core.inputs import spaced
from elsewhere.core.phrasing import number, option, quoting
from elsewhere.core.privacy import FEWEST_PEOPLE, n_people
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.data.follow_up import statuses_beside
from elsewhere.data.tables.kinds import NUMBER, TEXT
from elsewhere.features.terms import terms_of
from elsewhere.features.texts import distinct_texts
from elsewhere.targets import Classification

FEWEST_ROWS = 40
FEWEST_ERRORS = 15  # of a blind guess
LEAKING = 0.98  # the share of a blind guess's errors that one column removes
MOST_UNKNOWN = 0.25  # the share of the rows in which one value, such as "unknown", may tell nothing
UNEXPLAINED = 1e-4  # the share of the variance that rounding may leave beside a sum
RESTATING = 0.9999  # the rank correlation of a regression's target with the same in other units
LEAST_EQUAL, MOST_CROSSING, FEWEST_EQUAL_TIMES = 0.2, 0.01, 10  # two shares of the rows, and distinct values
MOST_TERMS = 300
GAPS = (0.05, 0.2, 0.5)  # a sum is sought among the columns with fewer missing cells than each of these
MOST_TEXTS = 5000  # that are examined
FEWEST_TELLING_ROWS = 15  # that must have a term, and that must lie outside of its class
TELLING = 0.95  # the share of a class's rows that have a term, less that of the other rows


def telling_columns(sample: Sample) -> Iterator[Finding]:
    """Yield a finding for each column that predicts the target alone, and for a sum that gives it."""
    if len(sample.y) < FEWEST_ROWS:
        return
    sample = sample.without(set(sample.data.vouched))
    leaking = set[str]()
    for column, values, n_classes in parts_of(sample.data, sample.y):
        y = values if n_classes else np.searchsorted(np.sort(values), values)
        for name, x in sample.without(leaking).columns.items():
            if (rows := _rows_given_away(x, y, n_classes)) is not None:
                leaking.add(name)
                share = min(rows.mean(), 0.99)
                where = "" if rows.all() else f" in the {share:.0%} of rows where it is known"
                yield _leak([name], f"{name} alone gives {column} away{where}.")
    column = sample.data.schema.target
    for name in sample.without(leaking).whole_of(NUMBER):
        if share := _share_ending_together(sample.data, name):
            leaking.add(name)
            message = (
                f"{name} equals {column} in {share:.0%} of the rows, so it is another time of follow-up."
            )
            yield _leak([name, *statuses_beside(sample.data, name)], message)
    if terms := _any_sum(sample.without(leaking)):
        message = f"{column} can be worked out from {listing(terms)}: it is {_formula(terms)}."
        yield _leak(list(terms), message)


def telling_terms(data: Data) -> Iterator[Finding]:
    """Yield a finding for each text that names a class, as notes that are written afterwards often do."""
    if not isinstance(data.target, Classification):
        return
    rows = spaced(np.arange(len(data)), MOST_TEXTS)
    for name in data.schema.columns_of(TEXT):
        lead, term, label = _most_telling_term(data.inputs[name][rows], data.y[rows])
        if lead >= TELLING:
            where = f"in nearly every row of {data.target.classes[label]}, and in hardly any other."
            message = f"{name} has {term!r} {where}"
            if n_people(data.y == label, data.subject) < FEWEST_PEOPLE:  # it may be one patient's name
                message = quoting(message, stored=f"{name} has one term {where}")
            fix = "If the text was written once the outcome was known, remove that part, or leave it out:"
            yield Finding("leak", (name,), message, f"{fix} {option('drop', [name])}")


def require_no_restatement(data: Data, findings: Sequence[Finding]) -> None:
    """Refuse a table in which some of the inputs are the target again, in other words or units.

    Only the user knows whether they will be there when predicting. A measurement that merely separates the
    classes well is left to its finding, since easy problems have those.
    """
    leaks = [each for each in findings if each.kind == "leak" and _restates(data, each.columns)]
    names = [name for leak in leaks for name in leak.columns]
    if leaks and len(names) < len(data.schema.columns):
        raise InputError(
            f"{' '.join(leak.message for leak in leaks)} If that is not known when predicting, add "
            f"{option('drop', names)}. If it is, add {option('keep', names)}."
        )


def _leak(names: list[str], message: str) -> Finding:
    fix = f"If that is not known when predicting, leave it out: {option('drop', names)}"
    return Finding("leak", tuple(names), message, fix)


def _restates(data: Data, names: Sequence[str]) -> bool:
    """Return whether the target is these columns' sum, recoding or rescaling, or shows in their gaps."""
    if names[0].isdigit() or data.schema.columns[names[0]] == TEXT:  # an array's columns, or a telling word
        return False
    if len(names) > 1 or _share_ending_together(data, names[0]):
        return True
    return any(_recodes(pd.Series(data.inputs[names[0]]), part) for part in parts_of(data, data.y))


def _recodes(column: pd.Series, part: OutcomePart) -> bool:
    """Return whether a column that leaks is a part of the outcome in other units, codes or gaps."""
    target = pd.Series(part.values)
    if not part.n_classes:
        return column.dtype.kind == "f" and abs(column.astype(float).corr(target, "spearman")) > RESTATING
    is_told_by_gaps = column.isna().any() and target[column.notna()].nunique() == 1
    return bool(is_told_by_gaps or column.nunique() <= 3 * part.n_classes)


def _share_ending_together(data: Data, name: str) -> float:
    """Return the share of the rows in which an input equals the target's time, if it is a second such time.

    The time to a relapse and the time to death are equal wherever a patient had neither, and one is never the
    longer. For any other input the result is 0.
    """
    if not data.schema.event or data.schema.columns[name] != NUMBER:
        return 0
    x, time = data.inputs[name], data.y["time"]
    is_equal, is_one_sided = x == time, min(np.mean(x < time), np.mean(x > time)) < MOST_CROSSING
    is_shared = is_equal.mean() >= LEAST_EQUAL and len(np.unique(x[is_equal])) >= FEWEST_EQUAL_TIMES
    return float(is_equal.mean()) if is_one_sided and is_shared else 0


def _rows_given_away(x: Array, y: Array, n_classes: int) -> Array | None:
    """Return a mask of the rows whose target a column tells: all, or all but its gaps. Else None.

    `y` holds classes. If `n_classes` is 0, it holds ranks.
    """
    guessed = _guesses(np.where(np.isnan(x), -np.inf, x), y)
    errors = guessed != y if n_classes else (guessed - y) ** 2
    if _skill(errors, y, n_classes, FEWEST_ERRORS) > LEAKING:
        return np.ones(len(x), bool)
    known = ~np.isnan(x)
    candidates = [known]
    if errors[known].any():  # the gaps may be written as a value, which is then the one with most errors
        values, codes = np.unique(x[known], return_inverse=True)
        is_unknown = x == values[np.bincount(codes, errors[known]).argmax()]
        if is_unknown.mean() <= MOST_UNKNOWN:
            candidates.append(known & ~is_unknown)
    for rows in candidates:
        # Having chosen the rows, ask for more evidence.
        if (
            rows.sum() >= 2 * FEWEST_ROWS
            and _skill(errors[rows], y[rows], n_classes, 2 * FEWEST_ERRORS) > LEAKING
        ):
            return rows
    return None


def _guesses(x: Array, y: Array) -> Array:
    """Guess each target from the nearest value in the other half of the rows, which finds any function."""
    guessed = np.empty_like(y)
    for told, asked in ((slice(0, None, 2), slice(1, None, 2)), (slice(1, None, 2), slice(0, None, 2))):
        values, first = np.unique(x[told], return_index=True)
        guessed[asked] = y[told][first][np.searchsorted(values, x[asked]).clip(max=len(values) - 1)]
    return guessed


def _skill(errors: Array, y: Array, n_classes: int, fewest_errors: int) -> float:
    """Return the share of a blind guess's errors that are gone."""
    if not n_classes:
        return float(1 - errors.mean() / y.var()) if y.var() else 0
    by_chance = len(y) * (1 - np.sum((np.bincount(y) / len(y)) ** 2))
    # The rows beside a threshold are guessed wrongly, however exact it is.
    return float(1 - max(errors.sum() - n_classes, 0) / by_chance) if by_chance > fewest_errors else 0


def _any_sum(sample: Sample) -> dict[str, float]:
    """Return the terms of a sum, if any. Only complete rows show a sum, so columns with gaps come last."""
    kinds = sample.data.schema.columns
    gaps = {name: np.isnan(x).mean() for name, x in sample.columns.items() if kinds[name] == NUMBER}
    choices = (tuple(name for name, share in gaps.items() if share < most)[:MOST_TERMS] for most in GAPS)
    return next(filter(None, (_sum(sample, names) for names in dict.fromkeys(choices))), {})


def _sum(sample: Sample, names: tuple[str, ...]) -> dict[str, float]:
    """Return the fewest of these columns whose weighted sum is the target, with their weights."""
    y = sample.data.target.labels(sample.y)
    if isinstance(y[0], str):
        return {}
    table = np.column_stack([y.astype(float), *(sample.columns[name] for name in names)])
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
        f"{'−' if w < 0 else '+'} {number(abs(w))} × {name}".replace(" 1 × ", " ")
        for name, w in terms.items()
    ]
    return " ".join(parts[:8]).removeprefix("+ ") + (" and so on" if len(parts) > 8 else "")


def _most_telling_term(column: pd.Categorical, y: Array) -> tuple[float, str, int]:
    """Return the term whose share of a class's rows most exceeds its share of the other rows.

    The result is that lead, the term and the class. Of equal terms, the shortest wins.
    """
    texts, places = distinct_texts(column)
    by_class, overall = defaultdict[int, Counter[str]](Counter), Counter[str]()
    for place, label in zip(places, y.tolist(), strict=True):
        terms = set(terms_of(texts[place]))
        by_class[label].update(terms)
        overall.update(terms)
    sizes = np.bincount(y)
    leads = (
        (count / sizes[label] - (overall[term] - count) / (len(y) - sizes[label]), -len(term), term, label)
        for label, counts in by_class.items()
        for term, count in counts.items()
        if count >= FEWEST_TELLING_ROWS and sizes[label] <= len(y) - FEWEST_TELLING_ROWS
    )
    lead, _, term, label = max(leads, default=(0.0, 0, "", 0))
    return lead, term, label
