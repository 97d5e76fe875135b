"""The baseline of a Gaussian kernel on landmarks (Nyström's method: Williams and Seeger, 2001)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.inputs import Inputs, as_matrix, chunks
from elsewhere.core.privacy import FEWEST_PEOPLE, first_people
from elsewhere.core.reproducibility import generator
from elsewhere.core.settings import like, setting
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.features.examples import Examples, Problem
from elsewhere.learners import glm
from elsewhere.learners.baseline import ENSEMBLE, SITE_INTERCEPTS, Baseline
from elsewhere.learners.learner import Predictor
from elsewhere.learners.warp import WARPS, Warp

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph

SAMPLE_ROWS = 5000  # among which the landmarks are found
MOST_ROWS = 100_000  # that the weights are fitted on, which bounds the memory
FAINTEST = 1e-7  # directions of the kernel with less than this share of the strongest are rounding


class Kernel(Baseline):
    """Ridge or logistic regression with a Gaussian kernel.

    It is a smooth function of how near a row is to some landmarks.
    Far from all its training rows it falls back to their average, where a linear model would extrapolate.

    >>> import elsewhere as ew
    >>> data = ew.read(x=[[n] for n in range(60)], y=[0] * 20 + [1] * 20 + [0] * 20, domain=["a", "b"] * 30)
    >>> model = ew.fit(data, ew.Kernel(reach=1), trials=1, jobs=1, progress=False)
    >>> model.predict([[3], [30], [57]]).tolist()
    [0, 1, 0]
    """

    name = "kernel"
    simplicity = 3
    takes_weights = True
    library = "scipy.optimize"

    l2: float = setting(0.3, "weight of the L2 penalty", search=(0.03, 1), at_least=1e-9)
    reach: float = setting(
        12.0,
        "the kernel's squared width, over that of the rows",
        search=[12.0, 4.0, 4.0, 12.0],
        at_least=1e-3,
    )
    landmarks: int = setting(200, "number of landmarks", at_least=1)
    warp: str = setting("ranks", "bound each column, or make it normal by its ranks", choices=WARPS)
    site_intercepts: bool = setting(True, SITE_INTERCEPTS, search=[True, False])
    ensemble: int = setting(3, ENSEMBLE, at_least=1)

    def adapted_to(self, problem: Problem) -> Baseline:
        """Return a variant for very many columns, where the problem has them."""
        return WideKernel(**self.given()) if problem.is_wide and type(self) is Kernel else self

    def cost(self, n_trials: int) -> float:
        """Return a twentieth of a small network's time for each trial."""
        return n_trials / 20

    def fit_all(self, trials: Sequence[Self], examples: Examples, seed: int) -> list[Predictor]:
        """Fit the trials. Those with the same kernel share its features."""
        examples = examples.sample(MOST_ROWS, generator(seed, "kernel"))
        fitted: dict[Kernel, Predictor] = {}
        for shape in {(trial.warp, trial.landmarks, trial.reach) for trial in trials}:
            alike = [trial for trial in trials if (trial.warp, trial.landmarks, trial.reach) == shape]
            fitted |= _fit_one_kernel(alike, examples, seed)
        return [fitted[trial] for trial in trials]


class WideKernel(Kernel):
    """The kernel baseline for very many columns, with more landmarks and no warp."""

    warp: str = like(Kernel.warp, "none")
    landmarks: int = like(Kernel.landmarks, 1000)


@dataclass(frozen=True)
class FittedKernel(Predictor):
    """A kernel model, `weight @ exp(-sharpness · |warp(row) - landmark|²) + bias`."""

    warp: Warp
    landmarks: Array
    sharpness: float
    weight: Array
    bias: Array

    kind = "kernel"

    def outputs(self, x: Inputs) -> Array:
        """Return the linear function of each row's nearness to the landmarks."""
        parts = (_squared_distances(self.warp(as_matrix(rows)), self.landmarks) for rows in chunks(x, 4096))
        return np.concatenate([np.exp(-self.sharpness * part) @ self.weight.T + self.bias for part in parts])

    def onnx(self, graph: "Graph", x: str) -> str:
        """Add the warp, the kernel and the linear function to an ONNX graph."""
        rows = self.warp.onnx(graph, graph.cast(graph("Flatten", x), np.float64))
        lengths = graph("Add", graph("ReduceSum", graph("Mul", rows, rows), [1]), (self.landmarks**2).sum(1))
        distances = graph("Sub", lengths, graph("MatMul", rows, 2 * self.landmarks.T))
        nearness = graph("Exp", graph("Mul", distances, -self.sharpness))
        return graph("Add", graph("MatMul", nearness, self.weight.T), self.bias)

    def dump(self, attachments: Attachments) -> Json:
        """Return the sharpness, and attach all else as one file of arrays."""
        arrays = {"landmarks": self.landmarks, "weight": self.weight, "bias": self.bias}
        return {"weights": attachments.add_arrays(arrays | self.warp.arrays()), "sharpness": self.sharpness}

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        """Return the model that `dump` described."""
        arrays = attachments.arrays(stored["weights"])
        return cls(
            Warp.of_arrays(arrays), arrays["landmarks"], stored["sharpness"], arrays["weight"], arrays["bias"]
        )


def _fit_one_kernel(trials: Sequence[Kernel], examples: Examples, seed: int) -> dict[Kernel, Predictor]:
    """Return a predictor for each of some trials that differ only in their penalty and intercepts."""
    x, first, person = as_matrix(examples.x), trials[0], examples.person
    warp = Warp.fit(x, first.warp, person)
    x = warp(x)
    sampled = generator(seed, "landmarks").permutation(len(x))[:SAMPLE_ROWS]
    sample = x[sampled].astype(float)
    landmarks = _landmarks(sample, first.landmarks, None if person is None else person[sampled])
    sharpness = 1 / (first.reach * float(sample.var(0).sum()) or 1.0)
    strengths, directions = np.linalg.eigh(np.exp(-sharpness * _squared_distances(landmarks, landmarks)))
    is_kept = strengths > FAINTEST * strengths[-1]
    whitening = directions[:, is_kept] / np.sqrt(strengths[is_kept])
    features = np.concatenate(
        [np.exp(-sharpness * _squared_distances(rows, landmarks)) @ whitening for rows in chunks(x, 4096)]
    )
    solutions = glm.solve_all(features, examples, [(trial.l2, trial.site_intercepts) for trial in trials])
    return {
        trial: FittedKernel(warp, landmarks, sharpness, weight @ whitening.T, bias)
        for trial, (weight, bias, _) in zip(trials, solutions, strict=True)
    }


def _landmarks(sample: Array, count: int, person: Array | None) -> Array:
    """Return, for each of the sample's first rows, the mean of the nearest rows of five different people."""
    distances, size = _squared_distances(sample[:count], sample), min(FEWEST_PEOPLE, len(sample))
    if person is None:
        nearest = np.argpartition(distances, size - 1)[:, :size]
    else:
        nearest = np.array([first_people(rows, person) for rows in distances.argsort()])
    means: Array = sample[nearest].mean(1)
    return means


def _squared_distances(x: Array, landmarks: Array) -> Array:
    distances: Array = np.square(x, dtype=float).sum(1)[:, None] - 2 * x @ landmarks.T + (landmarks**2).sum(1)
    return distances.clip(0)
