"""How rows and labels are spread over the domains."""

from collections.abc import Iterator

import numpy as np
from scipy import stats

from elsewhere.checks.finding import Finding
from elsewhere.checks.sample import SIGNIFICANT
from elsewhere.core.errors import listing
from elsewhere.data.dataset import Data

FEWEST_IN_A_DOMAIN, FEWEST_IN_A_CLASS = 30, 10
SHARE_SHIFT, MEAN_SHIFT = 0.15, 0.25  # the second is in standard deviations


def sizes(data: Data) -> Iterator[Finding]:
    tiny = [f"{name} ({size})" for name, size in data.sizes.items() if size < FEWEST_IN_A_DOMAIN]
    if tiny:
        message = (
            f"Some domains have few rows: {listing(tiny, 8)}. Their scores are noisy, yet count in full."
        )
        yield Finding(
            "tiny-domain", _named(data.schema.domain), message, "Merge them with others, or add rows."
        )
    if not data.task.classes:
        return
    counts, target = data.class_counts, data.schema.target
    rare = [
        f"{name} has {counts[domain, index] or 'none'} of {label!r}"
        for domain, name in enumerate(data.domains)
        for index, label in enumerate(data.task.classes)
        if counts[domain, index] < FEWEST_IN_A_CLASS and data.sizes[name] >= FEWEST_IN_A_DOMAIN
    ]
    if rare:
        fix = "Read those domains' scores with care, or merge rare classes."
        fix += " If they are amounts, use --task regression." * (data.task_is_a_guess and counts.shape[1] > 2)
        yield Finding(
            "tiny-class", (target,), f"Classes of {target} are rare or absent: {listing(rare, 6)}.", fix
        )


def label_shift(data: Data) -> Iterator[Finding]:
    """Among the domains that are large enough to tell."""
    large, target = np.flatnonzero(np.bincount(data.domain) >= FEWEST_IN_A_DOMAIN), data.schema.target
    if len(large) < 2:
        return
    if data.task.classes:
        counts = data.class_counts[large]
        shares = counts / counts.sum(1, keepdims=True)
        label = data.task.positive if shares.shape[1] == 2 else np.ptp(shares, axis=0).argmax()
        values, what, form = shares[:, label], f"The share of {target} = {data.task.classes[label]}", ".0%"
        shifted = np.ptp(values) > SHARE_SHIFT or 3 * values.min() < values.max()
        shifted = shifted and stats.chi2_contingency(counts[:, counts.any(0)]).pvalue < SIGNIFICANT
        fix = "Expect probabilities to be off at a new domain. --metric auroc judges the ranking alone."
    else:
        groups = [data.y[data.domain == index] for index in large]
        values, what, form = np.array([group.mean() for group in groups]), f"The mean of {target}", ".4g"
        shifted = np.ptp(values) > MEAN_SHIFT * data.y.std() and stats.kruskal(*groups).pvalue < SIGNIFICANT
        fix = "Unless the columns explain that, expect an offset at a new domain: see the report's residuals."
    if shifted:
        ends = (
            f"{values[end]:{form}} in {data.domains[large[end]]}"
            for end in (values.argmin(), values.argmax())
        )
        yield Finding("label-shift", (target,), f"{what} runs from {' to '.join(ends)}.", fix)


def _named(column: str | None) -> tuple[str, ...]:
    return (column,) if column else ()
