"""The links between rows that must be held out together: groups, copies and shared days.

`linked` is the last step of reading. An identifier is a column that names a row or a person. It is no input,
and the rows that share its value are a group. The search for shared days is in `shared_days.py`.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing
from elsewhere.core.inputs import spaced
from elsewhere.core.phrasing import option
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
from elsewhere.data.dataset import Data, hashes_of
from elsewhere.data.images.scanning import Images
from elsewhere.data.row_source import ReadOptions
from elsewhere.data.shared_days import centred, explained_by_others, shared_time, targets_as_numbers
from elsewhere.data.splits import COMMON_COUNT, COMMON_SHARE
from elsewhere.data.tables.cells import length_of
from elsewhere.data.tables.cells import names as categories_of
from elsewhere.data.tables.dialect import find_columns
from elsewhere.data.tables.kinds import CATEGORY, FEWEST_WORDS, NUMBER, TEXT
from elsewhere.data.tables.reader import Reader

SERIAL = re.compile(r"(\D+)\d{3,}")  # such as P0042, and unlike town 7

FEWEST_VALUES, FEWEST_COUNTED = 20, 50  # of an identifier, and of one that only its numbers give away
MOST_ROWS_EACH = 20  # on average; more make a category, such as a ward
NEARLY_ALL = 0.95
DENSE = 2 / 3  # the share of the numbers in its range that a counter uses
LONG_NUMBER = 8  # digits
MOST_COMPARED = 10  # inputs
UNLIKELY = 0.2  # how many other rows would be expected to equal a row, if its columns were independent
LONG_TEXT = 6  # words; "no change" is written twice by chance, and a sentence is not
MOST_DISAGREEMENT = 0.2  # of copies' targets, as a share of the disagreement between any two rows


def linked(data: Data, options: ReadOptions) -> Data:
    """Return the data without identifiers among its inputs, and with its groups, copies and shared time.

    A column that was dropped still links rows, since a model can know a patient or a day by the other inputs.
    """
    schema, unused = data.schema, data.unused.names if data.unused else []
    data = replace(data, vouched=tuple(find_columns(options.keep, list(schema.columns))))
    names = [*schema.columns_of(NUMBER, CATEGORY, TEXT), *(name for name in unused if name not in data.dates)]
    declared = find_columns(options.declared, [*schema.columns, *unused])
    cells_of = cache(partial(_cells, data))
    exempt = {*data.vouched, schema.group, data.time and data.time.name}
    found = {
        name: pd.Series(cells_of(name), name=name)
        for name in names
        # The columns of an array have numbers for names, and its maker has chosen them.
        if name not in exempt and not name.isdigit()
        if is_identifier(name, cells_of(name), data, by_name_only=name in declared)
    }
    data = _without_inputs(data, found)
    if options.finds_groups:
        data = with_copies(grouped(data, found) if data.group is None else data)
    if options.finds_time and not (data.time or data.timeline):
        data = replace(data, time=shared_time(data, [name for name in names if name not in found], cells_of))
    return data


def subjects_named(labels: pd.Series) -> Array:
    """Return a number for each row's ID, or -1 for none. Case, punctuation and leading zeros do not count.

    >>> subjects_named(pd.Series(["pt7", "PT-007", "pt70", None])).tolist()
    [0, 0, 1, -1]
    """
    names = categories_of(labels).cat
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
    subject, names = subjects_named(labels), categories_of(labels).cat
    digits = names.categories.str.extract(r"([0-9]+)$", expand=False).astype(float)
    numbers = np.append(digits, np.nan)[names.codes]
    by_domain = pd.Series(numbers).groupby(data.domain)
    first, used = by_domain.min(), by_domain.nunique().sum()
    restarts = first.nunique() == 1 and used >= NEARLY_ALL * (by_domain.max() - first + 1).sum()
    inputs = [data.inputs[each] for each in data.schema.columns_of(NUMBER)[:MOST_COMPARED]]
    if not restarts or _agree(subject, data, *inputs):
        return subject
    return np.where(subject < 0, -1, subject * len(data.domains) + data.domain)


def with_copies(data: Data) -> Data:
    """Return the data with its `copies` marked, if it has any.

    Copies have the same inputs, and those are too particular to recur by chance. In a table their targets
    must also agree as a rule, since one product that is sold in two shops is no copy.
    """
    rows, keys = _repeated(data)
    if not len(rows):
        return data
    _, first, kind, count = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    original = np.arange(len(data))
    original[rows] = rows[first[kind]]
    # A blank image or a row of defaults recurs more often than any record does.
    is_copy = count[kind] <= max(COMMON_COUNT, COMMON_SHARE * len(data), len(data.domains))
    if isinstance(data.x, pd.DataFrame):
        is_copy &= _is_particular(data, rows, original)
        crosses = np.bincount(kind, data.domain[rows] != data.domain[original[rows]])[kind] > 0
        for alike in (crosses, ~crosses):
            if not _targets_agree(data, rows[is_copy & alike], original):
                is_copy &= ~alike
    original[rows[~is_copy]] = rows[~is_copy]
    return replace(data, copies=original) if is_copy.any() else data


def chance_twins(columns: Iterable[Array], is_distinct: Array) -> Array:
    """Return for each row how many rows would be expected to equal it, if its columns were independent.

    Args:
        columns: each column's values, or hashes of them.
        is_distinct: a flag for one row of each set of equal rows. Only those show how common a value is.

    >>> chance_twins([np.array([0, 0, 1, 1]), np.array([0, 1, 2, 3])], np.ones(4, bool)).tolist()
    [0.5, 0.5, 0.5, 0.5]
    """
    n_distinct = np.count_nonzero(is_distinct)
    expected = np.full(len(is_distinct), float(n_distinct))
    for column in columns:
        value = pd.factorize(column, use_na_sentinel=False)[0]
        expected *= np.bincount(value, is_distinct)[value] / n_distinct
    return expected


def _cells(data: Data, name: str) -> Any:
    """Return a column's numbers or categories. What cannot be read in a dropped column is missing."""
    if name in data.schema.columns:
        return data.inputs[name]
    assert data.unused
    with suppress(InputError):
        return Reader(data.unused, data.schema.marks_of).read(name)
    return np.full(len(data), np.nan)


def _without_inputs(data: Data, found: Collection[str]) -> Data:
    """Return the data without the identifiers that were found among its inputs."""
    names, schema = [name for name in found if name in data.schema.columns], data.schema
    if not names:
        return data
    if len(names) == len(schema.columns):
        raise InputError(
            f"No columns are left to predict from but identifiers: {listing(names)}. To use one, "
            f"name it with {option('keep')}."
        )
    assert isinstance(data.x, pd.DataFrame)
    columns = {name: kind for name, kind in schema.columns.items() if name not in names}
    styles = {name: style for name, style in schema.styles.items() if name not in names}
    schema = replace(schema, columns=columns, styles=styles)
    return replace(data, x=data.x[list(columns)], schema=schema, identifiers=tuple(names))


def _repeated(data: Data) -> tuple[Array, Array]:
    """Return the rows whose inputs recur, and a key for each that is equal for equal inputs."""
    rows, keys = np.arange(len(data)), np.zeros(len(data), np.uint64)
    for hashes in _hashed_inputs(data):
        keys = pd.util.hash_array(keys) + hashes[rows]
        recurs = pd.Series(keys).duplicated(keep=False).to_numpy()
        rows, keys = rows[recurs], keys[recurs]
        if not len(rows):  # most tables end here after a column or two
            break
    return rows, keys


def _hashed_inputs(data: Data) -> Iterator[Array]:
    """Yield each input's cells as hashes, except for inputs that only describe the domain."""
    if not isinstance(data.x, pd.DataFrame):
        yield hashes_of(data.x)
        return
    first_of_domain = np.unique(data.domain, return_index=True)[1][data.domain]
    for cells in data.inputs.values():
        if isinstance(cells, Images):
            hashes = hashes_of(cells)
        else:
            with np.errstate(over="ignore"):  # a copy may have been stored in single precision
                hashes = pd.util.hash_array(
                    cells.astype(np.float32) + 0 if cells.dtype.kind == "f" else cells
                )
        if (hashes != hashes[first_of_domain]).any():
            yield hashes


def _is_particular(data: Data, rows: Array, original: Array) -> Array:
    """Return, for each of `rows`, whether another row would hardly have the same inputs by chance."""
    expected = chance_twins(_hashed_inputs(data), original == np.arange(len(data)))[rows]
    is_particular: Array = (expected < UNLIKELY) | (data.images is not None and data.images.present[rows])
    for name in data.schema.columns_of(TEXT):
        is_particular |= [length_of(str(text)) >= LONG_TEXT for text in data.inputs[name][rows]]
    return is_particular


def _targets_agree(data: Data, rows: Array, original: Array) -> bool:
    """Return whether these rows nearly always have the target of the first row with their inputs."""
    later = rows[original[rows] != rows]
    y = data.target.numbers(data.y)
    by_chance = 1 - np.sum((np.unique(y, return_counts=True)[1] / len(data)) ** 2)
    differing = np.count_nonzero(~np.isclose(y[later], y[original[later]], rtol=1e-6, atol=0))
    return bool(differing <= MOST_DISAGREEMENT * by_chance * len(later))
