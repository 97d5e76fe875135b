"""Targets and domains, from cells to indices.

Which of two classes is the event, where their labels show it.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from elsewhere.core.errors import InputError, listing, unknown
from elsewhere.core.limits import require_classes
from elsewhere.core.phrasing import quoting
from elsewhere.core.types import Array
from elsewhere.data.tables import cells
from elsewhere.data.tables.codebooks import Codebook
from elsewhere.data.tables.reader import numbers_of
from elsewhere.data.target_column import refuse_several_labels
from elsewhere.targets import Classification, Label, Target

# Each pair is a label for the event, and its opposite.
OPPOSITES = (
    "1/0 1/-1 +1/-1 +/- true/false t/f positive/negative pos/neg present/absent case/control yes/no y/n "
    "ja/nein ja/nee ja/nej j/n oui/non si/no sí/no sì/no sim/não sim/nao tak/nie да/нет 是/否"
)
NEGATION = re.compile(r"(?:non|not|no|without)[-_ ]*")


def event_among(classes: Sequence[Label], coded_one: str | None = None) -> int | None:
    """Return the place of the event among two classes, or None if nothing shows it.

    `coded_one` is the label that a Stata or SPSS file codes as 1, where it codes the other as 0.

    >>> event_among(["ja", "nein"]), event_among(["no relapse", "relapse"]), event_among(["died", "survived"])
    (0, 1, None)
    """
    names = [cells.key(label).casefold() for label in classes]
    for place, (name, other) in enumerate([names, names[::-1]]):
        negation = NEGATION.fullmatch(other.removesuffix(name)) if other.endswith(name) else None
        if f"{name}/{other}" in OPPOSITES.split() or negation:
            return place
    return names.index(coded_one.casefold()) if coded_one and coded_one.casefold() in names else None


def natural_order(name: str) -> tuple[int, float, str]:
    return (0, float(name), name) if re.fullmatch(cells.NUMERAL, name) else (1, 0, name)


def with_positive(
    classes: tuple[Label, ...], positive: object, target: object, codebook: Codebook | None = None
) -> Target:
    """Return the task, with the user's `positive` class, or else the event that the labels or codes show."""
    task, codebook = Classification(classes), codebook or Codebook()
    if positive is None:
        if len(classes) != 2:
            return task
        is_binary = {_folded(codebook.name_of(code)) for code in "01"} == set(map(_folded, classes))
        event = event_among(classes, codebook.name_of("1") if is_binary else None)
        return Classification(classes, 1 if event is None else event, positive_is_a_guess=event is None)
    positive = next(iter(codebook.names_of_codes([str(positive)])), positive)
    if len(task.classes) != 2:
        raise InputError(f"--positive needs a target with two classes, which {target!r} is not.")
    keys = [_folded(label) for label in task.classes]
    if _folded(positive) not in keys:
        raise unknown("--positive label", positive, map(str, classes))
    return replace(task, positive=keys.index(_folded(positive)))


def positives_among(target: pd.Series, marks: Sequence[str], positive: object) -> tuple[str, ...]:
    """Return the labels to read as yes, where `positive` is to make two classes of more."""
    if positive is None:
        return ()
    present = {_folded(key) for key in cells.names(target, marks).dropna().unique()}
    if len(present) <= 2:
        return ()
    labels: Sequence[object] = [positive]
    if isinstance(positive, list | tuple):
        labels = positive
    elif isinstance(positive, str) and _folded(positive) not in present:
        labels = positive.split(",")
    for label in labels:
        if _folded(label) not in present:
            raise unknown("--positive label", label, sorted(present, key=natural_order))
    positives = tuple(map(_folded, labels))
    refuse_several_labels(sorted(present), target.name, unless_among=positives)
    return positives


def as_yes_or_no(target: pd.Series, marks: Sequence[str], positives: Sequence[str]) -> pd.Series:
    keys = cells.names(target, marks).astype(object)
    return keys.map(lambda key: "yes" if _folded(key) in positives else "no", na_action="ignore")


def spelled_alike(keys: pd.Series) -> tuple[pd.Series, list[str]]:
    """Return names that differ in letter case in their most frequent spelling, and a note on which."""
    if len(set(map(cells.casefold_key, keys.cat.categories))) == len(keys.cat.categories):
        return keys, []
    spellings = defaultdict(list)
    for key, _ in sorted(keys.value_counts().items(), key=lambda item: (-item[1], str(item[0]))):
        spellings[cells.casefold_key(str(key))].append(key)
    merged = [same for same in spellings.values() if len(same) > 1]
    usual = {key: same[0] for same in spellings.values() for key in same}
    note = quoting(
        f"Read as one in {keys.name}: {listing((' = '.join(map(str, same)) for same in merged), 5)}.",
        stored=f"Spellings that differ in letter case are read as one in {keys.name}.",
    )
    return keys.astype(object).map(usual).astype("category"), [note]


def _folded(label: object) -> str:
    return cells.casefold_key(cells.key(label))


def classes_of(target: pd.Series, marks: Sequence[str], exact: bool = False) -> tuple[Label, ...]:
    """The distinct labels, as the user first wrote them. `exact` keeps those apart that only look alike."""
    keys = cells.names(target, marks)
    require_classes(len(keys.cat.categories), target.name)
    keys = keys[keys.isin((keys if exact else spelled_alike(keys)[0]).dropna().unique())].drop_duplicates()
    written = dict(zip(keys, target[keys.index].tolist(), strict=True))
    if not exact:
        _refuse_lookalikes(list(written), f"The target {target.name!r}")
    labels = [
        written[key] for key in sorted(written, key=lambda key: (natural_order(cells.casefold_key(key)), key))
    ]
    if len(labels) < 2:
        found = f"only one class, {labels[0]!r}" if labels else "no values"
        raise InputError(f"The target {target.name!r} has {found}. There must be two or more.")
    return as_written(labels)


def as_written(labels: Sequence[Label]) -> tuple[Label, ...]:
    """Labels of one type, which print as they were given."""
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", str(label)) for label in labels):
        return tuple(map(int, labels))
    if all(isinstance(label, bool) for label in labels) or all(isinstance(label, float) for label in labels):
        return tuple(labels)
    return tuple(str(label).strip() for label in labels)


def _refuse_lookalikes(names: list[str], owner: str) -> None:
    seen: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name)
        plain = cells.casefold_key(plain.rstrip(".") or plain)
        if (other := seen.setdefault(plain, name)) != name:
            raise InputError(f"{owner} has both {other!r} and {name!r}. Spell them alike, or rename one.")


def encode_targets(target: pd.Series, marks: Sequence[str], task: Target) -> tuple[Array, Array]:
    """The targets, and which rows have one."""
    if not task.classes:
        values = numbers_of(target, marks)
        return values, ~np.isnan(values)
    exact = {cells.key(label): index for index, label in enumerate(task.classes)}
    known = {cells.casefold_key(key): index for key, index in exact.items()}
    missing = cells.MISSING - {name.lower() for name in known}  # a folder of images may be named NA
    keys = cells.names(target, marks, missing).cat
    if strangers := sorted(key for key in keys.categories if cells.casefold_key(key) not in known):
        raise InputError(
            f"The target has labels that the model does not know: {listing(strangers)}. It knows: "
            f"{listing(task.classes)}. Write them as in training, or empty those cells to skip their rows."
        )
    places = [exact.get(key, known[cells.casefold_key(key)]) for key in keys.categories]
    y = np.array([*places, -1], np.int64)[keys.codes]
    return y, y >= 0


def filled_from_groups(domain: pd.Series, group: pd.Series | None) -> tuple[pd.Series, list[str]]:
    """A domain that is given once for a group, as in REDCap's exports, holds for its rows. With a note."""
    if group is None:
        return domain, []
    keys, notes = _domain_keys(domain).astype(object), []
    if not (blank := keys.isna() | keys.isin(marks_among(keys.unique()))).any():
        return domain, []
    groups = cells.names(group)
    given = keys.mask(blank).groupby(groups, observed=True)
    filled = groups.astype(object).map(given.first()[given.nunique() == 1]).where(blank)
    if count := filled.count():
        notes.append(f"Rows that take their {domain.name} from another row of their {group.name}: {count:,}.")
    return domain.astype(object).mask(filled.notna(), filled), notes


def marks_among(names: Iterable[object]) -> list[str]:
    """Those that usually stand for a missing cell."""
    return [name for name in names if isinstance(name, str) and name.lower() in cells.MISSING]


def _domain_keys(domain: pd.Series) -> pd.Series:
    return spelled_alike(cells.names(domain, missing=frozenset({""})))[0]  # "NA" may well be a region


def encode_domains(domain: pd.Series) -> tuple[Array, tuple[str, ...]]:
    keys = _domain_keys(domain)
    if len(rows := keys.index[keys.isna()] + 1):
        which = f"Row {rows[0]} has" if len(rows) == 1 else f"Rows {listing(rows, 10)} have"
        raise InputError(
            f"{which} no {domain.name!r}. Every row needs a domain: fill it in or remove it. If it is given "
            "once for each patient or the like, name that column with --group."
        )
    names = sorted(keys.unique(), key=natural_order)
    _refuse_lookalikes(names, f"The domain column {domain.name!r}")
    return keys.cat.set_categories(names).cat.codes.to_numpy(np.int64), tuple(names)
