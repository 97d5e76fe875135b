"""Adjusting a model to one site, from a few of its labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.stored import Attachments
from elsewhere.core.task import Task
from elsewhere.core.types import Array, Json
from elsewhere.stages.base import InnerPredictions, Local, Stage, find_stage
from elsewhere.stages.site_terms import SUREST, Site, moved, scores_of
from elsewhere.stages.spread import FARTHEST_INPUT, SiteSpread, bounded, line_designs

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph

ROWS_FOR_A_SLOPE, ROWS_FOR_COLUMNS = 5, 10
# A site may be plainer or stranger than those of training: factors on their variances, and their chances.
STRANGENESS = {0.25: 0.3, 1: 0.5, 4: 0.15, 16: 0.05}
LOG_NOISES = np.linspace(-4, 4, 17)  # a site's noise over the usual
# The deviations from which a label is wild. The fewer there are, the more harm one of them can do.
WILD_ALONE, WILD_AMONG_FEW, WILD_AMONG_MANY, MANY_ROWS = 3, 4, 6, 30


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
    def task(self) -> Task:
        return Task(tuple(range(self.n_classes)))

    @property
    def needs_inputs(self) -> bool:
        return self.weights is not None

    def fit(self, inner: InnerPredictions) -> Self:
        return type(self)(SiteSpread.of(inner), len(inner.task.classes))

    def adapted(self, outputs: Array, y: Array, x: Array | None) -> tuple[Self, Local]:
        """The posterior mean, given labelled rows of one site."""
        assert self.spread
        is_used = _are_usable(outputs, y, self.spread, self.task)
        outputs, y = outputs[is_used], y[is_used]
        scores = scores_of(outputs, self.task)
        if len(y) == 0:
            return self, Local(is_used, y, scores, scores, np.ones(self.task.n_outputs), 1.0)
        has_columns = x is not None and self.spread.columns > 0 and len(y) >= ROWS_FOR_COLUMNS
        inputs = bounded(x[is_used]) if x is not None and has_columns else None
        intercept, slope, weights, error = _posterior(Site(outputs, y, self.task), inputs, self.spread)
        stage = replace(self, intercept=intercept, slope=slope, weights=weights)
        after = scores_of(stage.apply(outputs, inputs), self.task)
        if not self.task.classes:  # the site may be stranger than any prior allows
            error = max(error, float(np.sqrt(np.mean((y - after[:, 0]) ** 2))))
        usual_error = np.sqrt(self.spread.noise + self.spread.intercept)
        return stage, Local(is_used, y, scores, after, 1 + slope, float(error / usual_error))

    def apply(self, outputs: Array, x: Array | None = None) -> Array:
        if self.intercept is None:
            return outputs
        shift = self.intercept + self.slope * scores_of(outputs, self.task)
        if self.weights is not None:
            assert x is not None
            shift = shift + bounded(x) @ self.weights
        return moved(outputs, shift)

    def onnx(self, graph: "Graph", outputs: str, x: str | None = None) -> str:
        if self.intercept is None:
            return outputs
        # From the scores to all the outputs: of two classes, the first has none.
        places = np.eye(max(self.n_classes, 1))[-self.task.n_outputs :]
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


def adapted_stages(
    stages: Sequence[Stage], outputs: Array, y: Array, x: Array | None
) -> tuple[tuple[Stage, ...], Local]:
    """The stages for one site, given what they make of its labelled rows. One must be an `Adaptation`."""
    original = find_stage(stages, Adaptation)
    assert original
    adaptation, local = original.adapted(outputs, y, x)
    return tuple(adaptation if stage is original else stage.follow(local) for stage in stages), local


def _posterior(
    site: Site, inputs: Array | None, spread: SiteSpread
) -> tuple[Array, Array, Array | None, float]:
    """The means of the intercept, slope and weights, and the root-mean-square error to expect after them."""
    scores = scores_of(site.outputs, site.task)
    designs = line_designs(scores)[: 1 if len(scores) < ROWS_FOR_A_SLOPE else 2]
    if inputs is not None:  # along their principal axes, the columns are orthogonal
        left, sizes, axes = np.linalg.svd(inputs - inputs.mean(0), full_matrices=False)
        designs.append((left * sizes)[None])
    factors, noises, log_chances = _kinds_of_site(spread, site.task)
    priors = np.outer(factors, [spread.intercept, spread.slope, spread.columns][: len(designs)])
    found = site.solve(designs, priors, noises)
    logs = log_chances + found.evidence
    belief = np.exp(logs - np.logaddexp.reduce(logs))

    # The terms were fitted around the rows' means, which now go into the intercept.
    level, *others = (np.tensordot(belief, each, 1) for each in found.coefficients)
    slope = others[0][:, 0].clip(-1) if others else np.zeros(site.task.n_outputs)
    intercept, weights = level[:, 0] - slope * scores.mean(0), None
    if inputs is not None:
        weights = axes.T @ others[1].T
        intercept -= inputs.mean(0) @ weights
    pairs = zip(found.variances, designs, strict=True)
    doubts = sum((variance * (design**2).mean(1)).sum((1, 2)) for variance, design in pairs)
    return intercept, slope, weights, float(np.sqrt(belief @ (noises + doubts)))


def _kinds_of_site(spread: SiteSpread, task: Task) -> tuple[Array, Array, Array]:
    """For each combination of a strangeness and a noise: that factor, the noise, and its log-chance."""
    factors, logs = np.array(list(product(STRANGENESS, [0] if task.classes else LOG_NOISES))).T
    log_chances = np.log([STRANGENESS[factor] for factor in factors]) - logs**2 / spread.noise_spread / 2
    return factors, spread.noise * np.exp(logs), log_chances


def _are_usable(outputs: Array, y: Array, spread: SiteSpread, task: Task) -> Array:
    """Which labels to learn from."""
    if task.classes:  # rows of one class may have been picked for it, and say nothing of how common it is
        return np.full(len(y), np.ptp(y) > 0)
    errors = y - outputs
    if len(errors) < 3:  # they have no majority, so the model has a vote, and a veto
        is_near = np.abs(errors - np.median([0, *errors])) <= WILD_AMONG_FEW * np.sqrt(spread.noise)
        is_plausible = np.abs(errors) <= WILD_ALONE * np.sqrt(spread.noise + spread.intercept)
        return np.asarray(is_plausible & (is_near | (len(errors) == 1)))
    distances = np.abs(errors - np.median(errors))
    farthest = WILD_AMONG_FEW if len(errors) < MANY_ROWS else WILD_AMONG_MANY
    return np.asarray(distances <= farthest * max(np.sqrt(spread.noise), 1.5 * np.median(distances)))
