"""A PyTorch module as part of an ONNX graph."""

import logging
import warnings
from collections.abc import Sequence

import torch
from onnxscript import optimizer
from torch import nn

from elsewhere.core.errors import InputError
from elsewhere.core.graph import OPSET, Graph


def add_module(graph: Graph, module: nn.Module, x: str, shape: Sequence[int]) -> str:
    """Apply a module to the graph's value `x`, which is float32 `[rows, *shape]`."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                nn.Sequential(module).eval(),  # which takes one argument only
                (torch.zeros(2, *shape),),
                dynamic_shapes=({0: "rows"},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
                optimize=False,  # it takes a tiny constant for zero, and drops what keeps a division finite
            )
    except RuntimeError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(f"PyTorch cannot write this network as ONNX: {reason}") from error
    finally:
        logger.setLevel(level)
    assert program is not None
    optimizer.inline(program.model)
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    return graph.include(program.model_proto, x)
