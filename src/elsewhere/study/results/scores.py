"""A table of held-out scores: its means and intervals, and which of its rows differ."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from elsewhere.core.types import Array, Json
from elsewhere.study.results.held_out import Scores
from elsewhere.targets import uncertainty
from elsewhere.targets.metrics import Metric

FEWEST_DOMAINS_FOR_AN_INTERVAL = 3
REFERENCE = "erm"


@dataclass(frozen=True)
class Results:
    """The scores of each method, and of the whole procedure, on the domains where the metric is defined.

    Attributes:
        deviations: how a row's mean moves over bootstrap samples, which are the same for all rows.
        hidden: the domains that are too small for their own scores to be shown.
    """

    scores: dict[str, Scores]
    defined: list[str]
    metric: Metric
    deviations: Callable[[str], Array] = lambda _: np.zeros(1)
    hidden: Collection[str] = ()

    @property
    def unit(self) -> str:
        return "domains" if len(self.defined) >= FEWEST_DOMAINS_FOR_AN_INTERVAL else "repeats"

    def by_domain(self, name: str) -> dict[str, float | None]:
        """Return the score in each domain that the mean is over, even if the domain is hidden."""
        own = {domain: self.scores[name][domain] for domain in self.defined}
        return {
            domain: None if None in repeats else fmean(score or 0 for score in repeats)
            for domain, repeats in own.items()
        }

    def samples(self, name: str) -> list[float]:
        """A mean for each unit, or nothing if one is lacking: the rest would not be comparable."""
        table = np.array([self.scores[name][domain] for domain in self.defined], dtype=float)
        if not self.defined or np.isnan(table).any():
            return []
        return [fmean(row) for row in (table if self.unit == "domains" else table.T)]

    def row(self, name: str) -> Json:
        """Return a row of the table. A hidden domain has no score there, and is never the worst."""
        counted, samples = self.by_domain(name), self.samples(name)
        shown = {domain: score for domain, score in counted.items() if domain not in self.hidden}
        values = sorted(score for score in shown.values() if samples and score is not None)
        return {
            "domains": {domain: shown.get(domain) for domain in self.scores[name]},
            "mean": fmean(score or 0 for score in counted.values()) if samples else None,
            "worst": values[0 if self.metric.higher_is_better else -1] if values else None,
            "range": [values[0], values[-1]] if values else None,
            "interval": uncertainty.interval(samples, self.metric.bounds),
            "by_repeat": {
                domain: [None] * len(repeats) if domain in self.hidden else repeats
                for domain, repeats in self.scores[name].items()
            },
        }

    def against(self, reference: str, others: list[str]) -> dict[str, Json]:
        """Paired differences from the reference, with verdicts corrected for their number."""
        base = np.array(self.samples(reference))
        differences = {name: (self.samples(name) - base).tolist() for name in others if name != reference}
        p_values = uncertainty.holm(
            {name: self._p_value(name, reference, values) for name, values in differences.items()}
        )

        def verdict(name: str) -> str:
            if p_values[name] >= uncertainty.LEVEL:
                return "not separable"
            return "better" if self.metric.sign * fmean(differences[name]) > 0 else "worse"

        return {
            name: {
                "difference": fmean(values),
                "interval": uncertainty.interval(values),
                "p": p_values[name],
                "verdict": verdict(name),
            }
            for name, values in differences.items()
        }

    def beats(self, name: str, reference: str) -> bool:
        """Return whether a row is better than the reference. This planned test needs no correction."""
        if name == reference:
            return False
        is_complete = reference in self.scores and self.samples(name) and self.samples(reference)
        return bool(is_complete) and self.against(reference, [name])[name]["verdict"] == "better"

    def comparisons(self, names: list[str]) -> Json | None:
        """Each of these rows against the reference, and against the one that leads."""
        complete = [name for name in names if self.samples(name)]
        if len(complete) < 2:
            return None
        reference = REFERENCE if REFERENCE in complete else complete[0]
        leader = max(complete, key=lambda name: self.metric.sign * fmean(self.samples(name)))
        chasers = self.against(leader, complete)
        return {
            "reference": reference,
            "differences": self.against(reference, complete),
            "leader": leader,
            "not_separable_from_leader": [
                name for name, test in chasers.items() if test["verdict"] != "worse"
            ],
        }

    def _p_value(self, name: str, reference: str, differences: list[float]) -> float:
        """A difference must stand out among the units, and also from the luck of the rows."""
        among_units = uncertainty.p_value(differences)
        if among_units >= uncertainty.LEVEL:
            return among_units
        deviations = self.deviations(name) - self.deviations(reference)
        error = float(np.hypot.reduce(deviations - deviations.mean(), initial=0) / np.sqrt(len(deviations)))
        return max(among_units, uncertainty.p_value_of_rows(fmean(differences), error))
