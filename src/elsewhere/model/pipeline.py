"""The computation of a model, from typed columns to predictions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from elsewhere.core.examples import Predictor
from elsewhere.core.stored import Attachments
from elsewhere.core.streams import Inputs
from elsewhere.core.task import Task
from elsewhere.core.types import Array, Json
from elsewhere.features import Featurizer
from elsewhere.features.preprocessing import Preprocessor
from elsewhere.features.target import TargetCoder
from elsewhere.io.rows import Columns
from elsewhere.stages import Stage, apply_stages

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph

# The modules that register our own predictors. Each is imported when a model needs it: one brings PyTorch.
PREDICTOR_MODULES = {
    "linear": "elsewhere.learners.linear",
    "trees": "elsewhere.learners.trees",
    "forest": "elsewhere.learners.forest",
    "kernel": "elsewhere.learners.kernel",
    "scikit-learn": "elsewhere.learners.scikit",
    "table-network": "elsewhere.networks.table",
    "network": "elsewhere.networks.fitted",
}


class Member(NamedTuple):
    """A predictor, and the form of input that it was trained on."""

    predictor: Predictor
    form: str


@dataclass(frozen=True)
class Pipeline:
    """Featurizes the columns, lets each member predict, and passes their outputs through the stages."""

    preprocessor: Preprocessor
    members: tuple[Member, ...]
    stages: tuple[Stage, ...]

    @property
    def task(self) -> Task:
        return self.preprocessor.target.task

    @property
    def forms(self) -> list[str]:
        return sorted({member.form for member in self.members})

    def predictions(self, columns: Columns, domain: Array | None = None) -> Array:
        """Probabilities `[rows, classes]` or values `[rows]`. `domain` is for the members that adapt."""
        embedded = self.preprocessor.embed(columns)
        return self.of_features(
            {form: self.preprocessor.features(embedded, form) for form in self.forms}, domain
        )

    def of_features(self, features: Mapping[str, Inputs], domain: Array | None = None) -> Array:
        """`predictions`, from the rows in each of the `forms`."""
        outputs = [
            self.preprocessor.target.decode(predictor.outputs_by_domain(features[form], domain))
            for predictor, form in self.members
        ]
        return self.task.predictions(apply_stages(self.stages, np.stack(outputs)))

    def onnx(self, graph: "Graph", marks_of: Callable[[str], list[str]]) -> str:
        """`predictions` as ONNX operators. `marks_of` gives a column's marks for a missing cell."""
        preprocessor = self.preprocessor
        embedded = [each.onnx_input(graph, marks_of(each.name)) for each in preprocessor.featurizers]
        features = {form: preprocessor.onnx_features(graph, embedded, form) for form in self.forms}
        of_members = [
            graph(
                "Unsqueeze",
                preprocessor.target.onnx_decode(graph, predictor.onnx(graph, features[form])),
                [0],
            )
            for predictor, form in self.members
        ]
        outputs = graph("Concat", *of_members, axis=0)
        for stage in self.stages:
            outputs = stage.onnx(graph, outputs)
        return graph("Softmax", outputs, axis=1) if self.task.classes else outputs

    def dump(self, attachments: Attachments) -> Json:
        return {
            "featurizers": [each.dump_with_kind(attachments) for each in self.preprocessor.featurizers],
            "target": self.preprocessor.target.dump(),
            "members": [
                {"form": form, "predictor": predictor.dump_with_kind(attachments)}
                for predictor, form in self.members
            ],
            "stages": [stage.dump_with_kind(attachments) for stage in self.stages],
        }

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        featurizers = tuple(Featurizer.restore_by_kind(each, attachments) for each in stored["featurizers"])
        return cls(
            Preprocessor(featurizers, TargetCoder.restore(stored["target"])),
            tuple(Member(_predictor(m["predictor"], attachments), m["form"]) for m in stored["members"]),
            tuple(Stage.restore_by_kind(each, attachments) for each in stored["stages"]),
        )


def _predictor(stored: Json, attachments: Attachments) -> Predictor:
    if stored["kind"] in PREDICTOR_MODULES:
        import_module(PREDICTOR_MODULES[stored["kind"]])
    return Predictor.restore_by_kind(stored, attachments)
