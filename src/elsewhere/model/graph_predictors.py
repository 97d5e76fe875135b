"""Linear models, trees and networks as ONNX operators."""

import copy
import logging
import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from onnx import TensorProto
from torch import nn

from elsewhere.core.errors import InputError
from elsewhere.core.examples import Predictor
from elsewhere.core.types import Json
from elsewhere.learners.linear import FittedLinear
from elsewhere.learners.trees import FittedTrees
from elsewhere.model.graph import ML, OPSET, Graph
from elsewhere.networks.ensemble import Ensemble
from elsewhere.networks.network import FittedNetwork


def outputs(graph: Graph, predictor: Predictor, x: str, shape: Sequence[int]) -> str:
    """Logits or values `[rows, outputs]`, as doubles."""
    if isinstance(predictor, Ensemble):
        return mean(graph, [outputs(graph, member, x, shape) for member in predictor.members])
    if isinstance(predictor, FittedLinear):
        weight = (
            predictor.weight if predictor.weight.size else np.zeros((len(predictor.bias), np.prod(shape)))
        )
        rows = graph("Cast", graph("Flatten", x), to=TensorProto.DOUBLE)
        return graph("Add", graph("MatMul", rows, weight.T.astype(float)), predictor.bias.astype(float))
    if isinstance(predictor, FittedTrees):
        found = _trees(graph, predictor.booster.dump_model(), graph("Flatten", x))
    else:
        assert isinstance(predictor, FittedNetwork)
        found = module(graph, with_weights(copy.deepcopy(predictor.network), predictor), x, shape)
    return graph("Cast", found, to=TensorProto.DOUBLE)


def mean(graph: Graph, values: Sequence[str]) -> str:
    return graph("Div", reduce(partial(graph, "Add"), values), float(len(values)))


def with_weights(network: nn.Module, fitted: FittedNetwork) -> nn.Module:
    network.load_state_dict(fitted.state, strict=False)  # tied weights are stored once
    return network


def module(graph: Graph, network: nn.Module, x: str, shape: Sequence[int]) -> str:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                nn.Sequential(network).eval(),  # which takes one argument only
                (torch.zeros(2, *shape),),
                dynamic_shapes=({0: "rows"},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except RuntimeError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(f"PyTorch cannot write this network as ONNX: {reason}") from error
    finally:
        logger.setLevel(level)
    assert program is not None
    return graph.include(program.model_proto, x)


def _trees(graph: Graph, dumped: Json, x: str) -> str:
    columns: dict[str, list[Any]] = defaultdict(list)
    n_outputs = dumped["num_tree_per_iteration"]

    def add(prefix: str, **values: object) -> None:
        for name, value in values.items():
            columns[f"{prefix}_{name}"].append(value)

    for tree, info in enumerate(dumped["tree_info"]):
        nodes = [info["tree_structure"]]
        for place, node in enumerate(nodes):  # the list grows as children are found
            add("nodes", treeids=tree, nodeids=place, featureids=node.get("split_feature", 0))
            if "leaf_value" in node:
                add("nodes", modes="LEAF", values=0.0, truenodeids=0, falsenodeids=0)
                add(
                    "target",
                    treeids=tree,
                    nodeids=place,
                    ids=tree % n_outputs,
                    weights=float(node["leaf_value"]),
                )
            else:
                add("nodes", modes="BRANCH_LEQ", values=_not_above(node["threshold"]))
                add("nodes", truenodeids=len(nodes), falsenodeids=len(nodes) + 1)
                nodes += [node["left_child"], node["right_child"]]
    return graph("TreeEnsembleRegressor", x, domain=ML, n_targets=n_outputs, **columns)


def _not_above(threshold: float) -> float:
    """Features are single-precision, so rounding a threshold down moves no row across it."""
    nearest = np.float32(threshold)
    return float(nearest if float(nearest) <= threshold else np.nextafter(nearest, np.float32(-np.inf)))
