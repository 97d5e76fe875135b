"""What to know about data before training on it. A finding changes nothing: the fix is the user's."""

from elsewhere.checks import balance, disguises, duplicates, extremes, leaks, shifts
from elsewhere.checks.finding import Finding
from elsewhere.checks.sample import Sample
from elsewhere.data.dataset import Data

__all__ = ["Finding", "examine"]


def examine(data: Data, ordered: bool = False) -> list[Finding]:
    """The gravest first. A benchmark's traps are its purpose, so it has no findings."""
    if data.protocol:
        return []
    sample = Sample.of(data)
    first = [*leaks.identifiers(data), *leaks.of_target(sample), *disguises.missing_values(data)]
    # A column that is to be dropped or mended needs no second finding.
    faulty = {name for finding in first for name in finding.columns}
    rest = sample.without(faulty)
    amounts = {name: x for name, x in extremes.amounts(data).items() if name not in faulty}
    return [
        *first,
        *([] if data.schema.target in faulty else extremes.wild_target(data)),
        *extremes.wild_inputs(data, amounts),
        *duplicates.rows(data),
        *([] if ordered else shifts.periods(data)),
        *balance.sizes(data),
        *balance.label_shift(data),
        *extremes.near_constants(data, amounts),
        *shifts.giveaways(rest),
        *shifts.missing_patterns(sample),
        *shifts.relations(rest),
    ]
