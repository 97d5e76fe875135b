"""The baseline that ignores its input."""

from collections.abc import Iterator

import numpy as np

from elsewhere.core.examples import Examples
from elsewhere.core.problem import Problem
from elsewhere.core.types import Array
from elsewhere.learners.baseline import Baseline
from elsewhere.learners.linear import FittedLinear


class Constant(Baseline):
    """The training rows' class shares or mean, whatever the input.

    A method that does not beat it has learnt nothing.

    >>> import elsewhere as ew
    >>> data = ew.read(x=[[n] for n in range(40)], y=[0] * 20 + [1] * 20, domain=["a", "b"] * 20)
    >>> model = ew.fit(data, ew.Constant(), trials=1, jobs=1, progress=False)
    >>> model.predict_proba([[3]]).tolist()
    [[0.5, 0.5]]
    """

    name = "constant"
    simplicity = 0

    def obstacles(self, problem: Problem) -> Iterator[str]:
        return iter(())  # it reads no row, so it runs beside any backbone

    def fit(self, examples: Examples, seed: int) -> FittedLinear:
        bias = usual_outputs(examples)
        return FittedLinear(np.zeros((len(bias), 0)), bias)


def usual_outputs(examples: Examples) -> Array:
    """The logits of the classes' shares, or the mean."""
    if not examples.task.classes:
        return np.array([examples.y.mean(dtype=float)])
    log_counts: Array = np.log(np.bincount(examples.y))
    return np.diff(log_counts) if len(log_counts) == 2 else log_counts
