"""What to know about data before training on it, and what reading has already done about it."""

from collections.abc import Callable, Iterable, Sequence

from elsewhere.checks import balance, leaks, odd_values, shifts
from elsewhere.checks import balance as design
from elsewhere.checks import leaks as texts
from elsewhere.checks import shifts as relations
from elsewhere.checks import shifts as signals
from elsewhere.checks.leaks import require_no_restatement
from elsewhere.checks.sample import Sample
from elsewhere.core.finding import Finding
from elsewhere.data.dataset import Data

__all__ = ["examine", "is_slow", "require_no_restatement"]

QUICK_CELLS = 2_000_000


def examine(
    data: Data, ordered: bool = True, tell: Callable[[float], None] = lambda _: None
) -> list[Finding]:
    """The gravest first. A benchmark's shifts are its purpose, so it has none.

    Args:
        ordered: whether domains that are periods are scored from their past.
        tell: takes the share of the work that is done.
    """
    if data.is_benchmark:
        return []
    sample = Sample.of(data)
    first = [
        design.identifiers(data),
        leaks.of_target(sample),
        texts.telling_terms(data),
        odd_values.missing_values(sample),
    ]
    gravest = _run(first, lambda share: tell(share / 3))
    # A column that is to be dropped or mended needs no second finding.
    faulty = {name for finding in gravest for name in finding.columns}
    rest = sample.without(faulty)
    others: list[Iterable[Finding]] = [
        () if data.schema.target in faulty else odd_values.wild_target(data),
        odd_values.wild_inputs(rest),
        design.copies(data),
        design.periods(data) if ordered else (),
        design.shared_time(data),
        balance.rare_outcome(data),
        balance.sizes(data),
        balance.label_shift(data),
        odd_values.near_constants(rest),
        shifts.giveaways(rest),
        shifts.missing_patterns(sample),
        signals.channels(data),
        relations.changes(rest),
    ]
    return gravest + _run(others, lambda share: tell((1 + 2 * share) / 3))


def is_slow(data: Data) -> bool:
    """Whether examining it takes long enough to show progress."""
    return not data.is_benchmark and len(data) * len(data.schema.columns) > QUICK_CELLS


def _run(checks: Sequence[Iterable[Finding]], tell: Callable[[float], None]) -> list[Finding]:
    """A check is a generator, which does its work only when it is read."""
    findings: list[Finding] = []
    for done, check in enumerate(checks, 1):
        findings += check
        tell(done / len(checks))
    return findings
