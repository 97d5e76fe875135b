"""The order in which rows are seen."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np
import torch

from elsewhere.core.batch import Batch
from elsewhere.core.examples import Examples, as_floats
from elsewhere.core.streams import drawn
from elsewhere.core.types import Array


def batches(examples: Examples, batch_size: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Draw equally from each domain, with replacement and at least two rows each. Size 0 takes every row."""
    n_domains = examples.n_domains

    def batch(index: Array) -> Batch:
        parts = as_floats(drawn(examples.x, index, rng)), examples.y[index], examples.domain[index], index
        x, y, domain, rows = map(torch.from_numpy, parts)
        return Batch(x, y, domain, rows, n_domains)

    if batch_size == 0:
        yield from repeat(batch(np.arange(len(examples.y))))
    by_domain = np.argsort(examples.domain, kind="stable")
    sizes = np.bincount(examples.domain)
    starts = sizes.cumsum() - sizes
    slots = np.arange(n_domains).repeat(max(batch_size // n_domains, 2))
    while True:
        yield batch(by_domain[starts[slots] + rng.integers(sizes[slots])])
