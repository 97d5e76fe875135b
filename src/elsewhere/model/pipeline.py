"""The computation of a model, from typed columns to predictions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias

import numpy as np

from elsewhere.core.inputs import Inputs
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.data.rows import Columns
from elsewhere.features import Featurizer
from elsewhere.features.examples import ENCODED, Predictor, View
from elsewhere.features.preprocessing import Preprocessor, TargetCoder
from elsewhere.model.stages import Adaptation, Bounds, Stage, Threshold, apply_stages, find_stage
from elsewhere.targets import Target

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph

# The modules that register our own predictors. Each is imported when a model needs it: one brings PyTorch.
PREDICTOR_MODULES = {
    "linear": "elsewhere.learners.linear",
    "trees": "elsewhere.learners.trees",
    "forest": "elsewhere.learners.forest",
    "kernel": "elsewhere.learners.kernel",
    "scikit-learn": "elsewhere.learners.scikit",
    "table-network": "elsewhere.neural.networks.numpy_predictor",
    "network": "elsewhere.neural.networks.torch_predictor",
}

Feed: TypeAlias = tuple[str, View]  # a form of input, and its sources
FOR_STAGES: Feed = ENCODED, ()


class Member(NamedTuple):
    """A predictor, and the form and view of the inputs that it was trained on."""

    predictor: Predictor
    form: str
    view: View = ()


@dataclass(frozen=True)
class Pipeline:
    """Featurizes the columns, lets each member predict, and passes their outputs through the stages."""

    preprocessor: Preprocessor
    members: tuple[Member, ...]
    stages: tuple[Stage, ...]

    @property
    def target(self) -> Target:
        return self.preprocessor.coder.target

    @property
    def feeds(self) -> list[Feed]:
        """The inputs that its members and stages take."""
        of_members = {(member.form, member.view) for member in self.members}
        return sorted(of_members | ({FOR_STAGES} if self._needs_inputs else set()))

    @property
    def threshold(self) -> float | None:
        """The probability from which it says the positive class, if that is not just the likelier one."""
        stage = find_stage(self.stages, Threshold)
        return stage.value if stage else None

    @property
    def bounds(self) -> Bounds | None:
        """Return the bounds that a regression's predictions keep to."""
        return find_stage(reversed(self.stages), Bounds)

    @property
    def _needs_inputs(self) -> bool:
        return any(stage.needs_inputs for stage in self.stages)

    def on(self, device: str) -> Self:
        """The same pipeline, with its networks on a device."""
        featurizers = tuple(each.on(device) for each in self.preprocessor.featurizers)
        members = tuple(each._replace(predictor=each.predictor.on(device)) for each in self.members)
        return replace(
            self, preprocessor=replace(self.preprocessor, featurizers=featurizers), members=members
        )

    def unadapted(self) -> Self:
        """With the outputs that it had before it was adapted to a site."""
        return replace(
            self, stages=tuple(stage for stage in self.stages if not isinstance(stage, Adaptation))
        )

    def predictions(self, columns: Columns, domain: Array | None = None) -> Array:
        """Probabilities `[rows, classes]` or values `[rows]`. `domain` is for the members that adapt."""
        return self.of_features(self.features(self.preprocessor.embed(columns)), domain)

    def features(self, embedded: Columns) -> dict[Feed, Inputs]:
        """The rows as each of the `feeds`."""
        return {
            (form, view): self.preprocessor.of_view(view).features(embedded, form)
            for form, view in self.feeds
        }

    def of_features(self, features: Mapping[Feed, Inputs], domain: Array | None = None) -> Array:
        """`predictions`, from the rows' `features`."""
        return self.target.predictions(self.outputs(features, domain))

    def outputs(self, features: Mapping[Feed, Inputs], domain: Array | None = None) -> Array:
        """Logits or values, after every stage."""
        outputs = [
            self.preprocessor.coder.decode(predictor.outputs_by_domain(features[form, view], domain))
            for predictor, form, view in self.members
        ]
        return apply_stages(
            self.stages, np.stack(outputs), features[FOR_STAGES][:] if self._needs_inputs else None
        )

    def onnx(self, graph: "Graph", marks_of: Callable[[str], list[str]]) -> str:
        """`predictions` as ONNX operators. `marks_of` gives a column's marks for a missing cell."""
        preprocessor = self.preprocessor
        embedded = {
            each.key: each.onnx_input(graph, marks_of(each.name)) for each in preprocessor.featurizers
        }
        features = {
            (form, view): preprocessor.of_view(view).onnx_features(graph, embedded, form)
            for form, view in self.feeds
        }
        of_members = [
            graph(
                "Unsqueeze",
                preprocessor.coder.onnx_decode(graph, predictor.onnx(graph, features[form, view])),
                [0],
            )
            for predictor, form, view in self.members
        ]
        outputs = graph("Concat", *of_members, axis=0)
        for stage in self.stages:
            outputs = stage.onnx(graph, outputs, features.get(FOR_STAGES))
        return graph("Softmax", outputs, axis=1) if self.target.classes else outputs

    def dump(self, attachments: Attachments) -> Json:
        return {
            "featurizers": [each.dump_with_kind(attachments) for each in self.preprocessor.featurizers],
            "target": self.preprocessor.coder.dump(),
            "members": [
                {"form": form, "view": list(view), "predictor": predictor.dump_with_kind(attachments)}
                for predictor, form, view in self.members
            ],
            "stages": [stage.dump_with_kind(attachments) for stage in self.stages],
        }

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        featurizers = tuple(Featurizer.restore_by_kind(each, attachments) for each in stored["featurizers"])
        return cls(
            Preprocessor(featurizers, TargetCoder.restore(stored["target"])),
            tuple(
                Member(_predictor(m["predictor"], attachments), m["form"], tuple(m.get("view", ())))
                for m in stored["members"]
            ),
            tuple(Stage.restore_by_kind(each, attachments) for each in stored["stages"]),
        )


def _predictor(stored: Json, attachments: Attachments) -> Predictor:
    if stored["kind"] in PREDICTOR_MODULES:
        import_module(PREDICTOR_MODULES[stored["kind"]])
    return Predictor.restore_by_kind(stored, attachments)
