"""The contract of a stage."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from elsewhere.core.stored import Stored
from elsewhere.core.types import Array
from elsewhere.targets import Target
from elsewhere.targets.metrics import places_by_group

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph


@dataclass(frozen=True)
class InnerPredictions:
    """A fold's training domains, each predicted by a model that did not train on it.

    They show how a model errs at a new domain without touching the held-out one, so they are all that a
    stage may learn from.

    Attributes:
        outputs: logits `[rows, classes]` or values `[rows]`. The first stage gets each member's.
        y, domain: each row's target and domain, as in `Data`.
        from_validation: no such models were trained, and the validation rows stand in. Those come from the
            model's own domains, so its errors there are smaller than at a new one.
        rows: their places in the data.
        x: the rows' encoded inputs `[rows, columns]`, for a stage that may use them.
        subject: a number for each row, equal for the rows of one group. None if every row stands alone.
        extremes: the least and greatest target in the training domains, of whose rows these are a sample.
    """

    outputs: Array
    y: Array
    domain: Array
    target: Target
    from_validation: bool
    rows: Array
    x: Array | None = None
    subject: Array | None = None
    extremes: tuple[float, float] | None = None

    @property
    def weights(self) -> Array:
        """Each row's share, when every domain counts equally."""
        sizes = np.bincount(self.domain)
        weights: Array = 1 / (sizes[self.domain] * np.count_nonzero(sizes))
        return weights

    def take(self, kept: Array) -> "InnerPredictions":
        """Return some of the rows, after the first stage."""
        x, subject = (None if each is None else each[kept] for each in (self.x, self.subject))
        return replace(
            self,
            outputs=self.outputs[kept],
            y=self.y[kept],
            domain=self.domain[kept],
            rows=self.rows[kept],
            x=x,
            subject=subject,
        )

    def by_domain(self) -> list[Array]:
        """The places of each domain's rows."""
        return [own for own in places_by_group(self.domain) if len(own)]


class Local(NamedTuple):
    """What a site's labels have shown, for the stages that follow the adapted model and for its account.

    Attributes:
        y: a target for each person who was learnt from, since further rows of theirs are no new evidence.
        before, after: the scores of those rows, `[people, outputs]`.
        slope: by how much each output's score now rises for each unit of its former score.
        error_ratio: the root-mean-square error to expect of a regression here, over that at an unknown site.
    """

    y: Array
    before: Array
    after: Array
    slope: Array
    error_ratio: float


class Stage(Stored):
    """A step from outputs to outputs, which are logits `[rows, classes]` or values `[rows]`.

    A class that training lacked has the logit -inf. A new stage needs `kind`, `apply`, `dump` and `restore`,
    and `fit` if it learns anything.
    """

    kinds: ClassVar[dict[str, Any]] = {}

    def suits(self, task: Target) -> bool:
        return True

    def fit(self, inner: InnerPredictions) -> Self:
        """A copy that has learnt from the inner predictions, and holds none of them."""
        return self

    def follow(self, local: Local) -> Self:
        """A copy that suits the model once it is adapted to a site."""
        return self

    @property
    def needs_inputs(self) -> bool:
        """Whether `apply` and `onnx` must be given the rows' encoded inputs, `x`."""
        return False

    def apply(self, outputs: Array, x: Array | None = None) -> Array:
        raise NotImplementedError

    def onnx(self, graph: "Graph", outputs: str, x: str | None = None) -> str:
        """`apply` as ONNX operators, on doubles."""
        raise NotImplementedError(f"a stage of the kind {self.kind!r}")


class Rule(Stage):
    """A stage that leaves the outputs as they are, and tells what to make of them."""

    def apply(self, outputs: Array, x: Array | None = None) -> Array:
        return outputs

    def onnx(self, graph: "Graph", outputs: str, x: str | None = None) -> str:
        return outputs


AnyStage = TypeVar("AnyStage", bound=Stage)


def find_stage(stages: Iterable[Stage], kind: type[AnyStage]) -> AnyStage | None:
    return next((stage for stage in stages if isinstance(stage, kind)), None)


def fit_stages(stages: Iterable[Stage], inner: InnerPredictions) -> tuple[Stage, ...]:
    """Fit each stage on what those before it make of the inner predictions."""
    fitted = []
    for stage in stages:
        fitted.append(stage.fit(inner))
        inner = replace(inner, outputs=fitted[-1].apply(inner.outputs, inner.x))
    return tuple(fitted)


def apply_stages(stages: Iterable[Stage], outputs: Array, x: Array | None = None) -> Array:
    """From the members' outputs `[members, rows, ...]` to the model's."""
    for stage in stages:
        outputs = stage.apply(outputs, x)
    return outputs
