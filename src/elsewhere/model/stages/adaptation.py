"""Adjusting a model to one site, from a few of its labelled rows.

Which of a site's labels cannot be right: wild numbers, and two classes that have changed places.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from elsewhere.core.privacy import FEWEST_PEOPLE, n_people
from elsewhere.core.seeds import generator
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.model.stages.bounds import Bounds
from elsewhere.model.stages.site_terms import (
    FARTHEST_INPUT,
    STRANGENESS,
    SUREST,
    Site,
    SiteSpread,
    bounded,
    moved,
    scores_of,
)
from elsewhere.model.stages.stage import InnerPredictions, Local, Stage, find_stage
from elsewhere.targets import Classification, Regression, Target

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph

# The deviations from which a label is wild. The fewer there are, the more harm one of them can do.
WILD_AMONG_FEW, WILD_AMONG_MANY, MANY_ROWS = 4, 6, 30
OVER_AS_GIVEN, OVER_IGNORANCE = 20, 2  # odds
STEPS = np.linspace(-4, 4, 33)  # standard deviations of a site's intercept


def are_wild(errors: Array, spread: SiteSpread) -> Array:
    """Return which of a regression's errors lie beyond both the site's other errors and training's tail."""
    distances = np.abs(errors - np.median(errors))
    deviations = WILD_AMONG_FEW if len(errors) < MANY_ROWS else WILD_AMONG_MANY
    deviation = max(np.sqrt(spread.noise), 1.5 * np.median(distances))
    return np.asarray(distances > max(deviations * deviation, spread.reach))


def run_against(site: Site) -> bool:
    """Return whether, of two classes, the model gives the first a higher mean score than the second."""
    if len(site.target.classes) != 2:
        return False
    scores = scores_of(site.outputs, site.target)[:, 0]
    return bool(site.mean(site.y * (scores - site.mean(scores))) < 0)


def are_reversed(site: Site, spread: SiteSpread) -> bool:
    """Return whether labels of two classes run against the model, and are far likelier the other way round.

    They must also be likelier so than at a site where the model knows nothing, which is no reversal.
    """
    if not run_against(site):
        return False
    scores, signs = scores_of(site.outputs, site.target)[:, 0], 2 * site.y - 1
    middle = site.mean(scores)
    intercepts = np.outer(np.sqrt(spread.intercept * np.array(list(STRANGENESS))), STEPS).reshape(-1, 1)
    log_chances = (np.log(list(STRANGENESS.values()))[:, None] - STEPS**2 / 2).ravel()

    def evidence(signs: Array, slope: float) -> float:
        """Return the log-likelihood of the labels, averaged over the intercepts that a site may have."""
        losses = np.logaddexp(0, -signs * (middle + slope * (scores - middle) + intercepts))
        return float(np.logaddexp.reduce(log_chances - losses @ site.weights))

    as_given, swapped = (max(evidence(each, 0.5), evidence(each, 1)) for each in (signs, -signs))
    return bool(swapped > max(as_given + np.log(OVER_AS_GIVEN), evidence(signs, 0) + np.log(OVER_IGNORANCE)))


PEOPLE_FOR_COLUMNS = 10
LOG_NOISES = np.linspace(-4, 4, 17)  # a site's noise over the usual
TOO_FEW, ONE_CLASS, REVERSED = "too few", "one class", "reversed"


class Adapted(NamedTuple):
    """A model's stages for one site.

    Attributes:
        is_wild: for each labelled row, whether its label was left out.
        local: what the labels have shown, if they were learnt from.
        obstacle: why they were not, in which case the stages are as they were.
    """

    stages: tuple[Stage, ...]
    is_wild: Array
    local: Local | None = None
    obstacle: str | None = None


@dataclass(frozen=True, eq=False)
class Adaptation(Stage):
    """Adds a site's own intercept, slope and weights to the outputs. Until `adapted`, it adds nothing.

    `fit` learns how much the training domains differ in each of those, and that is their prior. So where
    sites agree it takes many labels to move the model, and where they differ a few are enough.

    Attributes:
        intercept, slope: `[outputs]`. The slope is on the `scores_of` the outputs, and 0 leaves them.
        weights: `[columns, outputs]`, on the encoded inputs.
    """

    spread: SiteSpread | None = None
    n_classes: int = 0
    intercept: Array | None = None
    slope: Array | None = None
    weights: Array | None = None

    kind = "adaptation"

    @property
    def target(self) -> Target:
        return Classification(tuple(range(self.n_classes))) if self.n_classes else Regression()

    @property
    def needs_inputs(self) -> bool:
        return self.weights is not None

    def fit(self, inner: InnerPredictions) -> Self:
        return type(self)(SiteSpread.of(inner), len(inner.target.classes))

    def adapted(self, site: Site, x: Array | None) -> tuple[Self, Local]:
        """Return the stage at the posterior mean for a site's labelled rows, and what those have shown."""
        assert self.spread
        has_columns = self.spread.columns > 0 and site.n_people >= PEOPLE_FOR_COLUMNS
        has_columns &= not run_against(site)  # the labels may be reversed, and weights would follow them
        inputs = _shared(bounded(x), site) if x is not None and has_columns else None
        intercept, slope, weights, error = _posterior(site, inputs, self.spread)
        stage = replace(self, intercept=intercept, slope=slope, weights=weights)
        before, after = (
            scores_of(each, self.target) for each in (site.outputs, stage.apply(site.outputs, x))
        )
        if not self.target.classes:  # the site may be stranger than any prior allows
            error = max(error, float(np.sqrt(site.mean((site.y - after[:, 0]) ** 2))))
        ratio = float(error / np.sqrt(self.spread.noise + self.spread.intercept))
        order = generator(0, "a row of each person").permutation(len(site.y))
        some = order[np.unique(site.people[order], return_index=True)[1]]
        return stage, Local(site.y[some], before[some], after[some], 1 + slope, ratio)

    def apply(self, outputs: Array, x: Array | None = None) -> Array:
        if self.intercept is None:
            return outputs
        shift = self.intercept + self.slope * scores_of(outputs, self.target)
        if self.weights is not None:
            assert x is not None
            shift = shift + bounded(x) @ self.weights
        return moved(outputs, shift)

    def onnx(self, graph: "Graph", outputs: str, x: str | None = None) -> str:
        if self.intercept is None:
            return outputs
        # From the scores to all the outputs: of two classes, the first has none.
        places = np.eye(max(self.n_classes, 1))[-self.target.n_outputs :]
        if self.n_classes:
            chances = graph("Clip", graph("Softmax", outputs, axis=1), SUREST, 1 - SUREST)
            scores = graph(
                "MatMul", graph("Log", graph("Div", chances, graph("Sub", 1.0, chances))), places.T
            )
        else:
            scores = graph("Unsqueeze", outputs, [1])
        shift = graph("Add", graph("Mul", scores, self.slope), self.intercept)
        if self.weights is not None:
            assert x is not None
            inputs = graph("Clip", graph.cast(x, np.float64), -FARTHEST_INPUT, FARTHEST_INPUT)
            shift = graph("Add", shift, graph("MatMul", inputs, self.weights))
        return graph(
            "Add", outputs, graph("MatMul", shift, places) if self.n_classes else graph("Squeeze", shift, [1])
        )

    def dump(self, attachments: Attachments) -> Json:
        assert self.spread
        terms = {"intercept": self.intercept, "slope": self.slope, "weights": self.weights}
        arrays = {name: array for name, array in terms.items() if array is not None}
        return {
            "spread": self.spread.dump(),
            "classes": self.n_classes,
            "terms": attachments.add_arrays(arrays) if arrays else None,
        }

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        terms = attachments.arrays(stored["terms"]) if stored["terms"] else {}
        return cls(
            SiteSpread.restore(stored["spread"]),
            stored["classes"],
            *map(terms.get, ("intercept", "slope", "weights")),
        )


def adapted_stages(stages: Sequence[Stage], site: Site, x: Array | None) -> Adapted:
    """Return the stages for one site, given its labelled rows. One of the stages must be an `Adaptation`."""
    original = find_stage(stages, Adaptation)
    assert original
    assert original.spread
    is_wild = np.zeros(len(site.y), bool)
    if not site.target.classes and site.n_people >= FEWEST_PEOPLE:
        is_wild = are_wild(site.y - site.outputs, original.spread)
    site = site.take(~is_wild)
    if obstacle := _obstacle(site, original.spread):
        return Adapted(tuple(stages), is_wild, obstacle=obstacle)
    adaptation, local = original.adapted(site, None if x is None else x[~is_wild])
    found = [adaptation if stage is original else stage.follow(local) for stage in stages]
    if bounds := find_stage(stages, Bounds):  # the site's terms may push a prediction past them again
        found.insert(found.index(adaptation) + 1, bounds.admitting(site.y))
    return Adapted(tuple(found), is_wild, local)


def _obstacle(site: Site, spread: SiteSpread) -> str | None:
    """Return why the labels are not to be learnt from, if there is a reason."""
    if site.n_people < FEWEST_PEOPLE:  # the terms would tell their labels
        return TOO_FEW
    if site.target.classes and np.ptp(site.y) == 0:  # they may have been picked for it
        return ONE_CLASS
    return REVERSED if are_reversed(site, spread) else None


def _posterior(
    site: Site, inputs: Array | None, spread: SiteSpread
) -> tuple[Array, Array, Array | None, float]:
    """Return the means of the intercept, slope and weights, and the root-mean-square error to expect."""
    designs = site.line_designs()
    if inputs is not None:  # along their principal axes, the columns are orthogonal
        centred = inputs - site.mean(inputs)
        axes = np.linalg.svd(centred * np.sqrt(site.weights)[:, None], full_matrices=False)[2]
        designs.append((centred @ axes.T)[None])
    factors, noises, log_chances = _kinds_of_site(spread, site.target)
    priors = np.outer(factors, [spread.intercept, spread.slope, spread.columns][: len(designs)])
    found = site.solve(designs, priors, noises)
    logs = log_chances + found.evidence
    belief = np.exp(logs - np.logaddexp.reduce(logs))

    # The terms were fitted around the rows' means, which now go into the intercept.
    level, *others = (np.tensordot(belief, each, 1) for each in found.coefficients)
    slope = others[0][:, 0].clip(-1)
    intercept, weights = level[:, 0] - slope * site.mean(scores_of(site.outputs, site.target)), None
    if inputs is not None:
        weights = np.where(inputs.T.any(1, keepdims=True), axes.T @ others[1].T, 0)
        intercept -= site.mean(inputs) @ weights
    pairs = zip(found.variances, designs, strict=True)
    doubts = sum(
        (variance * np.average(design**2, 1, site.weights)).sum((1, 2)) for variance, design in pairs
    )
    return intercept, slope, weights, float(np.sqrt(belief @ (noises + doubts)))


def _kinds_of_site(spread: SiteSpread, task: Target) -> tuple[Array, Array, Array]:
    """For each combination of a strangeness and a noise: that factor, the noise, and its log-chance."""
    factors, logs = np.array(list(product(STRANGENESS, [0] if task.classes else LOG_NOISES))).T
    log_chances = np.log([STRANGENESS[factor] for factor in factors]) - logs**2 / spread.noise_spread / 2
    return factors, spread.noise * np.exp(logs), log_chances


def _shared(inputs: Array, site: Site) -> Array:
    """Return the inputs, with zeros for each column that is unusual in fewer than five people.

    The weight of such a column, like that of a rare category, would tell those people's labels.
    """
    is_unusual = inputs != np.sort(inputs, axis=0)[len(inputs) // 2]
    counts = np.array([n_people(column, site.people) for column in is_unusual.T])
    return np.where(counts >= FEWEST_PEOPLE, inputs, 0)
