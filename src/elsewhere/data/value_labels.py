"""Which value labels of a Stata or SPSS file a target is read by, and which of them a model keeps."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from elsewhere.core.errors import listing
from elsewhere.core.privacy import FEWEST_PEOPLE, count_people
from elsewhere.data.dataset import Data
from elsewhere.data.tables import cells
from elsewhere.data.tables.codebooks import MOST_STRAYS, Codebook, is_numeral, marks_among_classes, unit_after
from elsewhere.data.tables.kinds import CATEGORY, NUMBER
from elsewhere.data.tables.table import Table
from elsewhere.targets import CLASSIFICATION
from elsewhere.targets.ordinal import Ordinal


def with_coded_target(table: Table, target: str, task: str | None) -> Table:
    """Return the table with a labelled target's non-answers as missing.

    For any task but those of classes, the target is read as its codes and not as their labels.
    """
    codebook = table.codebooks.get(target)
    if codebook is None or not codebook.are_names:
        return table
    missing = (*codebook.missing, *marks_among_classes(codebook.labels))
    return table.decoded(
        {target: replace(codebook, are_names=task in (None, CLASSIFICATION, Ordinal.name), missing=missing)}
    )


def with_codebooks(data: Data) -> Data:
    """Return the data with only the codebooks that its model needs for new rows, and with notes on them."""
    schema, kept = data.schema, {}
    levels = {name: data.inputs[name].categories for name in schema.columns_of(CATEGORY)}
    levels |= {schema.target: data.target.classes} | ({schema.domain: data.domains} if schema.domain else {})
    levels |= {schema.event: schema.event_labels} if schema.event else {}
    for name in [*levels, *schema.columns_of(NUMBER)]:
        if codebook := schema.codebook_of(name):
            kept[name] = _without_people(codebook, data, name) if name in schema.columns else codebook
        elif len(levels.get(name, ())) and all(is_numeral(cells.key(level)) for level in levels[name]):
            kept[name] = Codebook()  # training had codes, so a new file's labels are passed over
    return replace(data, schema=replace(schema, codebooks=kept), notes=(*data.notes, *_notes(kept)))


def _without_people(codebook: Codebook, data: Data, name: str) -> Codebook:
    """Return an input's codebook without the labels that could name a person."""
    if codebook.are_names and data.schema.columns[name] == CATEGORY:
        column = data.inputs[name]
        people = count_people(column.codes.astype(np.int64) + 1, data.subject, len(column.categories) + 1)[1:]
        totals = pd.Series(people).groupby(list(map(cells.casefold_key, column.categories))).sum()
        common = set(totals.index[totals >= FEWEST_PEOPLE])
        safe = [code for code in codebook.labels if cells.casefold_key(codebook.name_of(code)) in common]
    else:
        remarks = [code for code, label in codebook.labels.items() if not is_numeral(label)]
        worded = [code for code in remarks if unit_after(code, codebook.labels[code]) is None]
        are_few = len(set(worded) - set(codebook.missing)) <= MOST_STRAYS
        safe = [code for code in remarks if are_few or code not in worded]
    labels = {code: codebook.labels[code] for code in (*safe, *codebook.missing) if code in codebook.labels}
    written = set(map(cells.casefold_key, labels.values()))
    return replace(
        codebook,
        labels=labels,
        repeated=tuple(label for label in codebook.repeated if label in written),
    )


def _notes(codebooks: Mapping[str, Codebook]) -> list[str]:
    """Return a line for each way in which labels were read that is not plain to see."""
    missing = {
        name: [f"{code} is {each.labels[code]}" for code in each.missing if code in each.labels]
        for name, each in codebooks.items()
    }
    groups = {
        "Read as their numbers, and not as their labels": [
            name
            for name, each in codebooks.items()
            if not each.are_names and each.labels.keys() - each.missing
        ],
        "Read as missing": [f"{name} ({listing(codes, 4)})" for name, codes in missing.items() if codes],
        "Codes that share a label are kept apart in": [
            name for name, each in codebooks.items() if each.repeated
        ],
    }
    return [f"{title}: {listing(items, 8)}." for title, items in groups.items() if items]
