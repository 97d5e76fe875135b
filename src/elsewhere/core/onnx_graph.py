"""A small builder of ONNX graphs. Only `export` imports it, since ONNX is an extra."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

OPSET, ML_OPSET, IR_VERSION = 18, 3, 10
ML = "ai.onnx.ml"


class Graph:
    """An ONNX graph under construction, which is called to add an operator.

    A value in the graph is known by its name. Any argument that is not a name becomes a constant.

    >>> graph = Graph()
    >>> doubled = graph("Mul", graph.input("dose", np.float64, "in mg"), 2.0)
    >>> graph.output("prediction", doubled, np.float64)

    Attributes:
        inputs: each input's form in words, for those who serve the model.
        requested: the name that each call of `input` has returned, in order.
    """

    def __init__(self) -> None:
        self.proto = onnx.GraphProto(name="elsewhere")
        self.inputs: dict[str, str] = {}
        self.requested: list[str] = []

    def input(self, name: str, dtype: DTypeLike, about: str, shape: Sequence[int] = ()) -> str:
        """Add an input of shape `[rows, *shape]`, and return its name.

        Text has the type `object`. Featurizers that ask for the same input share it.
        """
        while self.inputs.get(name, about) != about:
            name += "_"
        if name not in self.inputs:
            self.proto.input.append(helper.make_tensor_value_info(name, _onnx_type(dtype), ["rows", *shape]))
        self.inputs[name] = about
        self.requested.append(name)
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Sequence[int] = ()) -> None:
        """Make a value an output of the graph, with the shape `[rows, *shape]`."""
        while name in self.inputs:
            name += "_"
        self.proto.node.append(helper.make_node("Identity", [value], [name]))
        self.proto.output.append(helper.make_tensor_value_info(name, _onnx_type(dtype), ["rows", *shape]))

    def __call__(self, operator: str, *arguments: object, **attributes: Any) -> str:
        """Add an operator with these arguments and attributes, and return the name of its result."""
        inputs = [each if isinstance(each, str) else self._constant(each) for each in arguments]
        name = f"elsewhere/{len(self.proto.node)}"
        self.proto.node.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def ml(self, operator: str, *arguments: object, **attributes: Any) -> str:
        """Add an operator of classical machine learning, such as an ensemble of trees."""
        return self(operator, *arguments, domain=ML, **attributes)

    def cast(self, value: str, dtype: DTypeLike) -> str:
        """Return a value converted to another type."""
        return self("Cast", value, to=_onnx_type(dtype))

    def include(self, model: onnx.ModelProto, argument: str) -> str:
        """Apply another ONNX model, of one input and one output, and return the name of its result."""
        graph = onnx.compose.add_prefix(model, f"elsewhere/{len(self.proto.node)}/").graph
        self.proto.node.extend([helper.make_node("Identity", [argument], [graph.input[0].name]), *graph.node])
        self.proto.initializer.extend(graph.initializer)
        return str(graph.output[0].name)

    def model(self, metadata: dict[str, str]) -> onnx.ModelProto:
        """Return the finished ONNX model, with the metadata attached."""
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML, ML_OPSET)]
        model = helper.make_model(
            self.proto, opset_imports=opsets, ir_version=IR_VERSION, producer_name="elsewhere"
        )
        helper.set_model_props(model, metadata)
        return model

    def _constant(self, value: object) -> str:
        name = f"elsewhere/constant{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def _onnx_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
