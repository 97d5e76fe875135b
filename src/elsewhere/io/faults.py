"""Columns that cannot be read, and the one refusal that lists them all."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence

from elsewhere.core.errors import InputError, listing

MOST_COLUMNS, MOST_VALUES, MOST_ROWS = 25, 10, 3
# What people and programs write in place of a value. Any other cell may be a real code, or a slip.
MARK = re.compile(
    r"[^\w+<>]*|\.[a-z]|x+|#[a-z][a-z/0]*[!?]?|-?(?:inf(?:inity)?|1e\d{3,}|(?:00|99)[09/.: -]*)|\W*(?:"
    r"n\W{0,2}[adkr]|k\W{0,2}a|dk|unk\w*|undef\w*|unavailable|unsure|miss\w*|blank|empty|void|null|lost"
    r"|pending|tb[acd]|refus\w*|declin\w*|skip\w*|withheld|suppressed|invalid|err(?:or)?|do(?:n.?| no)t know"
    r"|not[ _](?:done|known|given|sure|available|applicable|(?!detected)\w+ed)|prefer not.*"
    r"|no[ _]?(?:data|answer|response|result|value|record|info\w*|sample)|unbekannt|inconnu|desconocido)\W*"
)


class Fault(Exception):
    """What is wrong with one column.

    Args:
        problem: the rest of a sentence that begins with the column's name.
        cells: each cell that cannot be read, with its rows from 1.
        needs_option: whether `problem` itself names the option that would mend it.
        only_drop: whether it could not even be read as categories.
    """

    def __init__(
        self,
        column: object,
        problem: str,
        cells: Mapping[str, Sequence[int]] | None = None,
        *,
        needs_option: bool = False,
        only_drop: bool = False,
    ) -> None:
        self.column, self.problem, self.cells = str(column), problem, cells or {}
        self.needs_option, self.only_drop = needs_option, only_drop

    @classmethod
    def of_cells(cls, column: object, kind: str, cells: Mapping[str, Sequence[int]], reason: str) -> "Fault":
        places = (
            f"{value!r} in {'rows' if len(rows) > 1 else 'row'} {listing(rows, MOST_ROWS)}"
            for value, rows in cells.items()
        )
        verb = "is" if len(cells) == 1 else "are each"
        return cls(column, f"holds {kind}, but {listing(places, MOST_VALUES)} {verb} {reason}.", cells)


def refusal(faults: Sequence[Fault], training: bool, labels: Collection[str] = ()) -> InputError:
    """Return the error for all the faults. `labels`, such as the target, cannot be dropped or categories."""
    lines = [f"Column {fault.column!r} {fault.problem}" for fault in faults[:MOST_COLUMNS]]
    if len(faults) > MOST_COLUMNS:
        lines.append(f"{len(faults) - MOST_COLUMNS:,} more columns cannot be read.")
    if len(faults) > 1 and all([list(rows) for rows in fault.cells.values()] == [[1]] for fault in faults):
        lines.append("If row 1 is a row of units or descriptions, remove it.")
    if training and (options := _options([fault for fault in faults if not fault.needs_option], labels)):
        if "--categorical" in options:
            lines.append("Read a column as categories only if its cells are codes or names.")
        lines.append(f"Correct the table, or add: {options}")
    elif any(fault.cells for fault in faults):
        lines.append("Correct those cells, or leave them empty.")
    return InputError(("\n" if len(faults) > 1 else " ").join(lines))


def _options(faults: Sequence[Fault], labels: Collection[str]) -> str:
    """Return options that mend the faults. Only cells that look like marks are offered as missing."""
    marks: list[str] = []
    columns: dict[str, list[str]] = {"--categorical": [], "--drop": []}
    for fault in faults:
        if 0 < len(fault.cells) <= MOST_VALUES and all(MARK.fullmatch(cell.lower()) for cell in fault.cells):
            marks += [f"--na {shlex.quote(f'{fault.column}={value}')}" for value in fault.cells]
        elif fault.column not in labels:
            columns["--drop" if fault.only_drop else "--categorical"].append(fault.column)
    for option, names in columns.items():
        apart = [name for name in names if "," in name]
        together = ",".join(dict.fromkeys(name for name in names if name not in apart))
        marks += [f"{option} {shlex.quote(entry)}" for entry in [together, *apart] if entry]
    return " ".join(dict.fromkeys(marks))
