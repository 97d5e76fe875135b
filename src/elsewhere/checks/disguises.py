"""Numbers that stand for no number."""

import shlex
from collections.abc import Iterator

import numpy as np

from elsewhere.checks.finding import source_rows
from elsewhere.checks.sample import Sample
from elsewhere.core.errors import listing
from elsewhere.core.finding import Finding
from elsewhere.core.quoting import quoting
from elsewhere.core.types import Array
from elsewhere.io.kinds import NUMBER

MOST_NAMED = 5
FEWEST_BESIDE_ZEROS = 0.4  # a column that is mostly zero holds an amount that most rows have none of
NINES = [sign * float("9" * digits) for sign in (1, -1) for digits in range(1, 9)]
MARKS = {0, -1, -200, -100, -1000, -99.9, -999.9, 99.9, 999.9, -32768, 65535, *NINES}


def missing_values(sample: Sample) -> Iterator[Finding]:
    data = sample.data
    target = {} if data.task.classes else {data.schema.target: data.y}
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
