"""A small builder of ONNX graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, ML_OPSET, IR_VERSION = 18, 3, 10
ML = "ai.onnx.ml"


class Graph:
    """Values are their names. Any other argument of an operator becomes a constant."""

    def __init__(self) -> None:
        self.proto = onnx.GraphProto(name="elsewhere")

    def input(self, name: str, kind: int, shape: Sequence[int] = ()) -> str:
        self.proto.input.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))
        return name

    def output(self, name: str, value: str, kind: int, shape: Sequence[int] = ()) -> None:
        while any(name == other.name for other in self.proto.input):
            name += "_"
        self.proto.node.append(helper.make_node("Identity", [value], [name]))
        self.proto.output.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))

    def __call__(self, operator: str, *arguments: object, **attributes: Any) -> str:
        inputs = [each if isinstance(each, str) else self._constant(each) for each in arguments]
        name = f"elsewhere/{len(self.proto.node)}"
        self.proto.node.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def include(self, model: onnx.ModelProto, argument: str) -> str:
        """Apply a model with one input and one output."""
        graph = onnx.compose.add_prefix(model, f"elsewhere/{len(self.proto.node)}/").graph
        self.proto.node.extend([helper.make_node("Identity", [argument], [graph.input[0].name]), *graph.node])
        self.proto.initializer.extend(graph.initializer)
        return str(graph.output[0].name)

    def model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML, ML_OPSET)]
        return helper.make_model(
            self.proto, opset_imports=opsets, ir_version=IR_VERSION, producer_name="elsewhere"
        )

    def _constant(self, value: object) -> str:
        name = f"elsewhere/constant{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name
