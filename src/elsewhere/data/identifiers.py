"""Columns that name a row or a person. They are no inputs, and the rows that share a value are a group."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from elsewhere.core.inputs import spaced
from elsewhere.core.privacy import FEWEST_PEOPLE
from elsewhere.core.types import Array
from elsewhere.data.column_names import (
    CLOCKS,
    LARGE_AMOUNTS,
    OF_A_NUMBER,
    OF_A_PERSON,
    OF_AN_ID,
    words_of_name,
)
from elsewhere.data.dataset import Data
from elsewhere.data.shared_days import centred, explained_by_others, targets_as_numbers
from elsewhere.data.tables import cells
from elsewhere.data.tables.cells import length_of
from elsewhere.data.tables.kinds import FEWEST_WORDS, NUMBER

SERIAL = re.compile(r"(\D+)\d{3,}")  # such as P0042, and unlike town 7

FEWEST_VALUES, FEWEST_COUNTED = 20, 50  # of an identifier, and of one that only its numbers give away
MOST_ROWS_EACH = 20  # on average; more make a category, such as a ward
NEARLY_ALL = 0.95
DENSE = 2 / 3  # the share of the numbers in its range that a counter uses
LONG_NUMBER = 8  # digits
MOST_COMPARED = 10  # inputs


def subjects_named(labels: pd.Series) -> Array:
    """Return a number for each row's ID, or -1 for none. Case, punctuation and leading zeros do not count.

    >>> subjects_named(pd.Series(["pt7", "PT-007", "pt70", None])).tolist()
    [0, 0, 1, -1]
    """
    names = cells.names(labels).cat
    plain = pd.Series([_plain(name) for name in names.categories], dtype=object)
    return np.append(pd.factorize(plain)[0], -1)[names.codes].astype(np.int64)


def is_identifier(name: str, typed: Any, data: Data, by_name_only: bool = False) -> bool:
    """Return whether a column, as the `Reader` gives it, names rows or people.

    The less its name says so, the more its values must show it.
    """
    words, is_category = words_of_name(name), isinstance(typed, pd.Categorical)
    if not is_category and (typed.dtype.kind != "f" or (np.nan_to_num(typed) % 1).any()):
        return False
    if OF_A_PERSON.fullmatch(words) or OF_AN_ID.fullmatch(words):
        return _has_values_of_one(words, typed, data)
    if by_name_only:
        return False
    if is_category:
        return len(typed.categories) > FEWEST_VALUES and not _are_sentences(typed) and _are_names(typed, data)
    return _are_serial_numbers(words, typed, data)


def grouped(data: Data, identifiers: Mapping[str, pd.Series]) -> Data:
    """Return the data with the identifier that best names its people as the group, if any of them recurs.

    Only one is taken, since patients and their doctors would link all rows together.
    """
    subjects = {name: _subjects(labels, data) for name, labels in identifiers.items()}
    sizes = {name: np.unique(each[each >= 0], return_counts=True)[1] for name, each in subjects.items()}
    recurring = [name for name in subjects if (sizes[name] > 1).any()]
    if not recurring:
        return data
    name = min(recurring, key=lambda name: (not OF_A_PERSON.fullmatch(words_of_name(name)), len(sizes[name])))
    return replace(
        data, group=subjects[name], group_is_inferred=True, schema=replace(data.schema, group=name)
    )


class Recurrence(NamedTuple):
    """Holds how a column's values recur, within domains and across them.

    Attributes:
        n_rows: the rows that have a value.
        sizes: the rows of each value.
        sizes_in_domains: the rows of each value in each domain that has it.
        chance: the probability that two rows are of one domain.
    """

    n_rows: int
    sizes: Array
    sizes_in_domains: Array
    chance: float

    @classmethod
    def of(cls, subject: Array, domain: Array) -> Self:
        """Count the rows of each subject. A negative subject is a missing cell."""
        subject, domain = subject[subject >= 0], domain[subject >= 0]
        pairs = subject * (domain.max(initial=0) + 1) + domain
        sizes, in_domains = (np.unique(each, return_counts=True)[1] for each in (subject, pairs))
        return cls(len(subject), sizes, in_domains, _pairs(np.bincount(domain)) / max(_pairs(len(domain)), 1))

    @property
    def is_unique(self) -> bool:
        """Return whether the column names each row, overall or else within each domain."""
        if len(self.sizes) <= FEWEST_VALUES or len(self.sizes_in_domains) < NEARLY_ALL * self.n_rows:
            return False
        by_chance = self.chance * _pairs(self.sizes)
        return (
            len(self.sizes) >= NEARLY_ALL * self.n_rows
            or 10 * (_pairs(self.sizes_in_domains) + 1) <= by_chance
        )

    @property
    def is_nested(self) -> bool:
        """Return whether the rows of a value nearly always lie in one domain."""
        pairs = _pairs(self.sizes)
        return pairs - _pairs(self.sizes_in_domains) < 0.1 * (1 - self.chance) * pairs

    @property
    def has_few_rows_each(self) -> bool:
        """Return whether the column has many values, with a few rows for each."""
        return len(self.sizes) > max(FEWEST_VALUES, self.n_rows / MOST_ROWS_EACH)

    @property
    def is_particular(self) -> bool:
        """Return whether the column names each row, or small sets of rows that each lie in one domain."""
        return self.is_unique or (self.has_few_rows_each and self.is_nested)


def _pairs(sizes: Array | int) -> float:
    return float(np.sum(sizes * (np.asarray(sizes) - 1.0)) / 2)


def _plain(name: str) -> str:
    pieces = re.findall(r"\d+|[^\W\d_]+", unicodedata.normalize("NFKC", name).casefold())
    return " ".join(piece.lstrip("0") or "0" for piece in pieces) or name


def _are_sentences(typed: "pd.Categorical[Any]") -> bool:
    lengths = list(map(length_of, spaced(typed.categories.tolist(), 100)))
    return 2 * sum(length >= FEWEST_WORDS for length in lengths) > len(lengths)


def _has_values_of_one(words: str, typed: Any, data: Data) -> bool:
    """Return whether a column that is named like an identifier has an identifier's values.

    `admission_type_id`, with its few codes, does not.
    """
    if isinstance(typed, pd.Categorical) and not words.endswith("name") and _are_sentences(typed):
        return False  # the subject of a letter
    recurrence = Recurrence.of(pd.factorize(typed)[0], data.domain)
    if recurrence.has_few_rows_each or recurrence.is_unique:
        return True
    fewest = 2 * FEWEST_PEOPLE if recurrence.is_nested else FEWEST_VALUES
    return bool(OF_A_PERSON.fullmatch(words)) and len(recurrence.sizes) > fewest


def _are_serial_numbers(words: str, typed: Array, data: Data) -> bool:
    """Return whether whole numbers count rows or subjects, or are as long as record numbers are."""
    if {*words.split()} & {*LARGE_AMOUNTS, *CLOCKS}:
        return False
    known, is_named = typed[~np.isnan(typed)], bool(OF_A_NUMBER.fullmatch(words))
    if len(known) <= FEWEST_VALUES or np.ptp(known) < len(known) / max(MOST_ROWS_EACH, len(data.domains)):
        return False
    is_long = known.min() >= 10 ** (LONG_NUMBER - 1) and known.max() < 10 * known.min()
    if not (is_named or is_long or _counts(typed, data.domain)):
        return False
    recurrence = Recurrence.of(pd.factorize(typed)[0], data.domain)
    if is_named:
        return recurrence.is_particular
    if len(data.schema.columns) == 1:  # a lone input was meant as one
        return False
    is_in_order = bool(np.mean(np.diff(known) >= 0) > NEARLY_ALL)
    return len(recurrence.sizes) > FEWEST_COUNTED and (
        recurrence.is_unique or (recurrence.is_particular and is_in_order)
    )


def _are_names(typed: "pd.Categorical[Any]", data: Data) -> bool:
    """Return whether the many categories of a column name rows or people."""
    subject = subjects_named(pd.Series(typed))
    recurrence = Recurrence.of(subject, data.domain)
    if recurrence.is_particular or not recurrence.has_few_rows_each:
        return recurrence.is_particular
    serials = [SERIAL.fullmatch(name) for name in spaced(typed.categories.tolist(), 100)]
    if (
        len(recurrence.sizes) > FEWEST_COUNTED
        and all(serials)
        and len({serial[1].casefold() for serial in serials if serial}) == 1
    ):
        return True
    # Values too rare to be learnt may still be people who visit several sites.
    rare = recurrence.sizes[recurrence.sizes < FEWEST_PEOPLE].sum()
    return bool(rare >= NEARLY_ALL * recurrence.n_rows) and _agree(subject, data)


def _counts(numbers: Array, domain: Array) -> bool:
    """Return whether whole numbers leave few gaps in their range, overall or in each domain."""
    for part in (np.zeros(len(domain)), domain):
        parts = pd.Series(numbers).groupby(part)
        if parts.nunique().sum() >= DENSE * (parts.max() - parts.min() + 1).sum():
            return True
    return False


def _agree(subject: Array, data: Data, *inputs: Array) -> bool:
    """Return whether a subject's rows in one domain tell its target, or one of the `inputs`, in another."""
    values = centred(np.column_stack([targets_as_numbers(data), *inputs]), data.domain)
    return explained_by_others(values, np.where(subject < 0, np.nan, subject), data.domain) > 0


def _subjects(labels: pd.Series, data: Data) -> Array:
    """Return each row's subject. Where each site counts from one, equal numbers are usually other people."""
    subject, names = subjects_named(labels), cells.names(labels).cat
    digits = names.categories.str.extract(r"([0-9]+)$", expand=False).astype(float)
    numbers = np.append(digits, np.nan)[names.codes]
    by_domain = pd.Series(numbers).groupby(data.domain)
    first, used = by_domain.min(), by_domain.nunique().sum()
    restarts = first.nunique() == 1 and used >= NEARLY_ALL * (by_domain.max() - first + 1).sum()
    inputs = [data.inputs[each] for each in data.schema.columns_of(NUMBER)[:MOST_COMPARED]]
    if not restarts or _agree(subject, data, *inputs):
        return subject
    return np.where(subject < 0, -1, subject * len(data.domains) + data.domain)
