"""Wild cells, and columns that hardly vary.

Numbers that stand for no number.
"""

import shlex
from collections.abc import Iterable, Iterator

import numpy as np

from elsewhere.checks.sample import MOST_SHOWN, Sample, source_rows
from elsewhere.core.errors import listing
from elsewhere.core.finding import Finding
from elsewhere.core.phrasing import quoting
from elsewhere.core.privacy import are_several
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data
from elsewhere.data.outliers import FEWEST_TO_LEARN, Extent, count_unusual, known_in_order
from elsewhere.data.tables.kinds import DATE, NUMBER

MOST_NAMED = 5
FEWEST_BESIDE_ZEROS = 0.4  # a column that is mostly zero holds an amount that most rows have none of
NINES = [sign * float("9" * digits) for sign in (1, -1) for digits in range(1, 9)]
MARKS = {0, -1, -200, -100, -1000, -99.9, -999.9, 99.9, 999.9, -32768, 65535, *NINES}


def missing_values(sample: Sample) -> Iterator[Finding]:
    data = sample.data
    target = {} if data.target.classes else {data.schema.target: data.y}
    for name, x in (target | sample.whole_of(NUMBER)).items():
        known = x[~np.isnan(x)]
        for mark in sorted({known.min(), known.max()} & MARKS) if len(known) else ():
            rest = known[known != mark]
            if (mark == 0 and len(rest) < len(known) * FEWEST_BESIDE_ZEROS) or not _stands_apart(mark, rest):
                continue
            shares = np.bincount(data.domain, x == mark) / np.bincount(data.domain)
            whole = listing(
                repr(domain) for domain, share in zip(data.domains, shares, strict=True) if share == 1
            )
            rows, value = np.flatnonzero(x == mark), f"{mark:.10g}"
            where = f"{len(rows):,} rows" if len(rows) > MOST_NAMED else source_rows(data, rows)
            if whole:
                where += f", which include all of {whole}"
            message = f"{name} is {value} in {where}, and otherwise {rest.min():g} to {rest.max():g}."
            fix = f"If {value} means missing, say so: --na {shlex.quote(f'{name}={value}')}"
            stored = f"{name} is {value} in some rows, far from its other values."
            yield Finding("disguised-missing", (name,), quoting(message, stored), fix)


def _stands_apart(mark: float, rest: Array) -> bool:
    """The gap to the nearest value must be wider than the other values' own spread."""
    distinct = np.unique(rest)
    if len(rest) < 20 or len(distinct) < 2:
        return False
    gap = np.abs(distinct - mark).min()
    if len(distinct) < 10:  # codes, of which 0 and -1 are usual ones
        return bool(abs(mark) >= 9 and gap > max(np.ptp(distinct), 2))
    low, middle, high = np.quantile(rest, [0.25, 0.5, 0.75])
    if mark < 0 <= distinct[0] and (mark < -1 or (distinct % 1).any()):
        return True
    near_side = abs((distinct[0] if mark < middle else distinct[-1]) - middle)
    return bool(gap > max(high - low, near_side * (mark != 0), 3 * np.median(np.diff(distinct))))


FEWEST_ROWS = 100


def wild_target(data: Data) -> Iterator[Finding]:
    """Yield a finding if a regression's target has wild cells."""
    target = data.schema.target
    if not data.target.classes and (found := _wild_cells(data, target, data.y, NUMBER)):
        description, option = found
        fix = _with_options("It will dominate its domain's scores. Correct it if it is a mistake.", [option])
        yield Finding("wild-value", (target,), f"{description}.", fix)


def wild_inputs(sample: Sample) -> Iterator[Finding]:
    """Yield one finding for all the inputs that have wild cells."""
    data, kinds, columns = sample.data, sample.data.schema.columns, sample.whole_of(NUMBER, DATE)
    found = {name: wild for name, x in columns.items() if (wild := _wild_cells(data, name, x, kinds[name]))}
    if found:
        descriptions, options = zip(*list(found.values())[:MOST_SHOWN], strict=True)
        message = " ".join(f"{description}." for description in descriptions)
        if len(found) > MOST_SHOWN:
            message += f" {len(found) - MOST_SHOWN:,} more columns have such cells."
        fix = "The models read such a cell as the nearest plausible value. Correct it if it is a mistake."
        yield Finding("wild-value", tuple(found), message, _with_options(fix, options))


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
    """Return a sentence that names a column's wild rows, and any option that marks them as missing.

    A report shows the sentence, so it quotes no cell but a usual mark for missing, such as 9999.
    """
    rising = known_in_order(x)
    if len(rising) == 0 or rising[0] == rising[-1]:
        return None
    wild = np.flatnonzero(Extent.of(rising).is_wild(x))
    if len(wild) == 0:
        return None
    description, option = f"{name} has a wild value in {source_rows(data, wild)}", ""
    if kind == NUMBER and (marks := sorted(MARKS.intersection(x[wild].tolist()))):
        option = f"--na {shlex.quote(f'{name}={marks[0]:.10g}')}"
    if are_several(~np.isnan(x), data.subject):
        usual = Extent.pooled(x, data.subject)
        description += f", and is mostly {_written(usual.low, kind)} to {_written(usual.high, kind)}"
    return description, option


def _with_options(fix: str, options: Iterable[str]) -> str:
    """Return the advice, followed by those of the options that are not empty."""
    given = " ".join(filter(None, options))
    return f"{fix} If it means missing, say so: {given}" if given else fix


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


def _written(number: float, kind: str) -> str:
    """Return a number, or the date that many days after 1970, as text."""
    if kind == DATE:
        return str(np.datetime64(int(np.floor(number)), "D"))
    return f"{number:g}"
