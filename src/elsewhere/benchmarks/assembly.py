"""From generated domains to `Data`."""

from collections.abc import Mapping

import numpy as np

from elsewhere.core.task import Task
from elsewhere.core.types import Array
from elsewhere.data.dataset import Data, Protocol
from elsewhere.data.schema import Schema


def assemble(domains: Mapping[str, tuple[Array, Array]], n_classes: int, protocol: Protocol) -> Data:
    """The inputs are used as they are, since their scales are part of each problem."""
    inputs, targets = zip(*domains.values(), strict=True)
    x = np.concatenate(inputs)
    return Data(
        x,
        np.concatenate(targets).astype(np.int64 if n_classes else np.float64),
        np.arange(len(domains)).repeat([len(y) for y in targets]),
        tuple(domains),
        Task(tuple(range(n_classes))),
        Schema().with_array(x),
        protocol=protocol,
    )
