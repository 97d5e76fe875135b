"""Which of a batch's rows cannot be read, and why, so that `predict` can go on with the others."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from elsewhere.core.errors import listing
from elsewhere.core.types import Array
from elsewhere.data.row_source import RawRows, warn_of
from elsewhere.data.schema import Schema
from elsewhere.data.tables.cells import Date
from elsewhere.data.tables.column import Fault
from elsewhere.data.tables.dialect import name_key
from elsewhere.data.tables.table import Table
from elsewhere.model.intake import Intake, TableIntake
from elsewhere.model.monitoring.unusual import quoted

FLAGS = "flags"  # the column's name
NO_PREDICTION = "No prediction:"  # how the flag of an unreadable row begins


def with_absent_columns(rows: RawRows, schema: Schema) -> RawRows:
    """Return the rows with an empty column for each input that they lack, unless they lack every input."""
    if (table := rows.table) is None or table.sparse:
        return rows
    present = set(map(name_key, table.names))
    absent = [name for name in schema.named_inputs if name_key(name) not in present]
    if len(absent) in (0, len(schema.named_inputs)):
        return rows
    warn_of([f"The model needs columns that are not there, and takes them as missing: {listing(absent)}."])
    parts = [replace(part, cells=part.cells.reindex(columns=[*table.names, *absent])) for part in table.parts]
    return replace(rows, table=Table(parts, table.dialect, table.index))


def unreadable_rows(intake: Intake, rows: RawRows, exposure: Array | None) -> list[str]:
    """Return for each row why it cannot be read, or an empty text. The list may be empty if all can be."""
    schema, found = intake.schema, list[Sequence[str | None]]()
    if isinstance(intake, TableIntake):
        table = intake.table(rows)
        schema = replace(schema, styles=rows.file.settled.styles) if rows.file else schema
        found.append(
            [reason for part in table.parts for reason in _in_one_file(schema, Table([part], table.dialect))]
        )
    if faults := intake.faults(rows):
        found.append(faults)
    if exposure is not None:
        reason = f"{schema.exposure} is not a number of zero or more."
        found.append([reason if is_gap else None for is_gap in np.isnan(exposure)])
    return [next(filter(None, reasons), "") for reasons in zip(*found, strict=True)]


def _in_one_file(schema: Schema, table: Table) -> list[str]:
    """Return each row's reason. A bad row can change how others are read, so those are then read again."""
    numbers, reasons = table.parts[0].cells.index, dict(table.parts[0].bad_rows)
    while len(left := table.take(~numbers.isin(reasons))):
        if not (faults := TableIntake(schema).typed_with_faults(left)[2]):
            break
        for name, of_column in faults.items():
            for row, reason in _blamed_rows(name, of_column[0], schema, left):
                reasons[row] = f"{reasons.get(row, '')} {reason}".lstrip()
    return [reasons.get(number, "") for number in numbers]


def _blamed_rows(name: str, fault: Fault, schema: Schema, table: Table) -> Iterator[tuple[int, str]]:
    """Yield the number of each row that causes a column's fault, with the reason. There is at least one."""
    kind = schema.columns[name]
    for cell, rows in fault.cells.items():
        yield from ((row - 1, f"{name} is {quoted(cell)}, which cannot be read as a {kind}.") for row in rows)
    if fault.cells:
        return
    # The fault is in how cells go together, as with two units. The usual ways of writing a cell are kept.
    cells, intake = table.parts[0].cells[fault.column], TableIntake(replace(schema, columns={name: kind}))
    forms = pd.Series(list(map(_form_of, cells)))

    def problem_with(some_forms: Sequence[str]) -> str | None:
        faults = intake.typed_with_faults(table.take(forms.isin(some_forms).to_numpy()))[2]
        return next((each.problem for each in faults.get(name, ()) if not each.cells), None)

    misfits = dict(_misfits(list(forms.value_counts().index), [], problem_with))
    for row, cell, form in zip(cells.index, cells, forms, strict=True):
        if form in misfits or not misfits:
            yield row, f"{name} is {quoted(cell)}, and the column {misfits.get(form, fault.problem)}"


def _misfits(
    forms: Sequence[str], accepted: list[str], problem_with: Callable[[Sequence[str]], str | None]
) -> Iterator[tuple[str, str]]:
    """Yield each form that cannot be read beside the earlier ones, with its problem, by halving the forms."""
    if not (problem := problem_with([*accepted, *forms])):
        accepted += forms
    elif len(forms) == 1:
        yield forms[0], problem
    else:
        yield from _misfits(forms[: len(forms) // 2], accepted, problem_with)
        yield from _misfits(forms[len(forms) // 2 :], accepted, problem_with)


def _form_of(cell: object) -> str:
    """Return a key that is equal for cells which are written in the same way.

    >>> _form_of("12.5%") == _form_of("7.25%"), _form_of("25/12/2020") == _form_of("12/25/2020")
    (True, False)
    """
    if not isinstance(cell, str):
        return type(cell).__name__
    date = Date.of(cell.lower())
    return f"{re.sub('[0-9]+', '0', cell)} {date and date.order_shown}"
