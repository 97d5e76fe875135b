"""What to know about data before training on it, and what reading has already done about it.

Each check is a generator of findings. `examine` runs them all, the gravest first.
"""

from collections.abc import Callable, Iterable, Sequence

from elsewhere.checks import languages, leaks, odd_values, shifts, study_design
from elsewhere.checks.leaks import require_no_restatement
from elsewhere.checks.sample import Sample
from elsewhere.checks.sample_rows import samples_as_rows
from elsewhere.core.finding import Finding
from elsewhere.data.dataset import Data

__all__ = ["examine", "is_slow", "require_no_restatement"]

QUICK_CELLS = 2_000_000


def examine(
    data: Data, trains_on_the_past: bool = True, tell: Callable[[float], None] = lambda _: None
) -> list[Finding]:
    """Return the findings, the gravest first. A benchmark has none, since its shifts are its purpose.

    Args:
        data: the training data.
        trains_on_the_past: whether the comparison will score each period from earlier periods only. If it
            will not, the finding that promises so is left out.
        tell: is called with the share of the work that is done.
    """
    if data.is_benchmark:
        return []
    sample = Sample.of(data)
    first = [
        study_design.identifiers(data),
        leaks.telling_columns(sample),
        leaks.telling_terms(data),
        odd_values.disguised_missing(sample),
    ]
    gravest = _run(first, lambda share: tell(share / 3))
    # A column that is to be dropped or mended needs no second finding.
    faulty = {name for finding in gravest for name in finding.columns}
    rest = sample.without(faulty)
    others: list[Iterable[Finding]] = [
        (each for each in odd_values.wild_target(data) if each.columns[0] not in faulty),
        odd_values.wild_inputs(rest),
        study_design.weights_among_inputs(data),
        samples_as_rows(data),
        study_design.copies(data),
        study_design.periods(data) if trains_on_the_past else (),
        study_design.shared_time(data),
        study_design.rare_outcome(data),
        study_design.tiny_domains(data),
        study_design.tiny_classes(data),
        study_design.few_events(data),
        study_design.early_horizon(data),
        study_design.short_follow_up(data),
        study_design.uneven_weights(data),
        shifts.label_shift(data),
        odd_values.near_constants(rest),
        shifts.revealing_columns(rest),
        shifts.missing_patterns(sample),
        shifts.odd_channels(data),
        languages.other_languages(data),
        shifts.changing_relations(rest),
    ]
    return gravest + _run(others, lambda share: tell((1 + 2 * share) / 3))


def is_slow(data: Data) -> bool:
    """Return whether examining the data takes long enough to show progress."""
    return not data.is_benchmark and len(data) * len(data.schema.columns) > QUICK_CELLS


def _run(checks: Sequence[Iterable[Finding]], tell: Callable[[float], None]) -> list[Finding]:
    """Return the findings of some checks, each of which does its work only when it is read."""
    findings: list[Finding] = []
    for done, check in enumerate(checks, 1):
        findings += check
        tell(done / len(checks))
    return findings
