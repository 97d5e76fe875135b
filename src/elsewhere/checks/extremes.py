"""Wild cells, and columns that hardly vary."""

import shlex
from collections.abc import Iterator

import numpy as np

from elsewhere.checks.finding import MOST_SHOWN, source_rows
from elsewhere.checks.sample import Sample
from elsewhere.core.errors import listing
from elsewhere.core.finding import Finding
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.data.outliers import FEWEST_TO_LEARN, Extent, count_unusual, known_in_order
from elsewhere.io.kinds import DATE, NUMBER

FEWEST_ROWS = 100


def wild_target(data: Data) -> Iterator[Finding]:
    target = data.schema.target
    if not data.task.classes and (found := _wild_cells(data, target, data.y, NUMBER)):
        fix = f"It will dominate its domain's scores. Correct it, or leave its row out: {found[1]}"
        yield Finding("wild-value", (target,), f"{found[0]}.", fix)


def wild_inputs(sample: Sample) -> Iterator[Finding]:
    data, kinds, columns = sample.data, sample.data.schema.columns, sample.whole_of(NUMBER, DATE)
    found = {name: wild for name, x in columns.items() if (wild := _wild_cells(data, name, x, kinds[name]))}
    if found:
        shown = list(found.values())[:MOST_SHOWN]
        message = " ".join(f"{description}." for description, _ in shown)
        if len(found) > MOST_SHOWN:
            message += f" {len(found) - MOST_SHOWN:,} more columns have such cells."
        fix = "The models read such a cell as missing. Correct it"
        options = " ".join(option for _, option in shown if option)
        yield Finding(
            "wild-value", tuple(found), message, f"{fix}, or say so: {options}" if options else f"{fix}."
        )


def near_constants(sample: Sample) -> Iterator[Finding]:
    found = {
        name: f"{name} ({how})"
        for name in sample.whole_of(NUMBER, DATE)
        if (how := _hardly_varies(sample, name))
    }
    if found:
        message = f"These columns hardly vary: {listing(found.values(), MOST_SHOWN)}."
        fix = "A model cannot learn what their other values mean. A site may have used other units."
        yield Finding("near-constant", tuple(found), message, fix)


def _wild_cells(data: Data, name: str, x: Array, kind: str) -> tuple[str, str] | None:
    """A sentence that names a column's wild cells, and the option that marks the first as missing."""
    rising = known_in_order(x)
    if len(rising) == 0 or rising[0] == rising[-1]:
        return None
    extent = Extent.of(rising)
    wild = np.flatnonzero(extent.is_wild(x))
    if len(wild) == 0:
        return None
    value, low, high = _written(x[wild[0]], kind, 15), _written(extent.low, kind), _written(extent.high, kind)
    description = f"{name} is {value} in {source_rows(data, wild[:1])}"
    if len(wild) > 1:
        description += f", as wild in {source_rows(data, wild[1:])}"
    option = f"--na {shlex.quote(f'{name}={value}')}" if kind == NUMBER else ""
    return f"{description}, and otherwise {low} to {high}", option


def _hardly_varies(sample: Sample, name: str) -> str:
    """How a column hardly varies, in all the domains or in all but one. Empty if it varies, or never does."""
    is_known = ~np.isnan(sample.columns[name])
    x, domain = sample.columns[name][is_known], sample.domain[is_known]
    if len(x) < FEWEST_ROWS:
        return ""
    median = np.sort(x)[len(x) // 2]
    if (unusual := np.count_nonzero(np.abs(sample.whole[name] - median) > 0)) < FEWEST_TO_LEARN:
        return f"one value in all but {unusual} of its rows" if unusual else ""
    distances = np.bincount(domain, np.abs(x - median))
    odd = int((distances / np.maximum(np.bincount(domain), 1)).argmax())
    own, others = x[domain == odd], np.sort(x[domain != odd])
    if len(others) < FEWEST_ROWS or others[0] == others[-1]:
        return ""
    if count_unusual(others) < FEWEST_TO_LEARN:
        is_new = own != others[len(others) // 2]
    else:
        is_new = Extent.of(others).is_wild(own)
    return f"outside of {sample.data.domains[odd]!r}" if is_new.mean() > 0.25 else ""


def _written(number: float, kind: str, digits: int = 6) -> str:
    if kind == DATE:
        return str(np.datetime64(int(np.floor(number)), "D"))
    return f"{number:.{digits}g}"
