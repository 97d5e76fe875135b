"""The contract of a stage."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from elsewhere.core.stored import Stored
from elsewhere.core.task import Task
from elsewhere.core.types import Array

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph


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
    """

    outputs: Array
    y: Array
    domain: Array
    task: Task
    from_validation: bool


class Stage(Stored):
    """A step from outputs to outputs, which are logits `[rows, classes]` or values `[rows]`.

    A class that training lacked has the logit -inf. A new stage needs `kind`, `apply`, `dump` and `restore`,
    and `fit` if it learns anything.
    """

    kinds: ClassVar[dict[str, Any]] = {}

    def suits(self, task: Task) -> bool:
        return True

    def fit(self, inner: InnerPredictions) -> Self:
        """A copy that has learnt from the inner predictions, and holds none of them."""
        return self

    def apply(self, outputs: Array) -> Array:
        raise NotImplementedError

    def onnx(self, graph: "Graph", outputs: str) -> str:
        """`apply` as ONNX operators, on doubles."""
        raise NotImplementedError(f"a stage of the kind {self.kind!r}")


def fit_stages(stages: Iterable[Stage], inner: InnerPredictions) -> tuple[Stage, ...]:
    """Fit each stage on what those before it make of the inner predictions."""
    fitted = []
    for stage in stages:
        fitted.append(stage.fit(inner))
        inner = replace(inner, outputs=fitted[-1].apply(inner.outputs))
    return tuple(fitted)


def apply_stages(stages: Iterable[Stage], outputs: Array) -> Array:
    """From the members' outputs `[members, rows, ...]` to the model's."""
    for stage in stages:
        outputs = stage.apply(outputs)
    return outputs
