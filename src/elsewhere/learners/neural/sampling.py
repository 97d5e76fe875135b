"""Which rows each step sees."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat

import numpy as np
import torch
from torch import Tensor

from elsewhere import penalties
from elsewhere.core.examples import Examples, as_floats
from elsewhere.core.seeds import generator
from elsewhere.core.streams import drawn
from elsewhere.core.types import Array
from elsewhere.learners.neural.augmentation import flipped, shifted
from elsewhere.learners.neural.recipe import Recipe
from elsewhere.learners.neural.shortcuts import emphases
from elsewhere.methods.batch import Batch

GROUP_PAIRINGS = 8


def batches(
    examples: Examples, recipe: Recipe, rng: np.random.Generator, shortcut: Tensor | None = None
) -> Iterator[Batch]:
    """Draw from each domain by its mean emphasis, so equally if there is none, and at least two rows each.

    Rows are drawn with replacement. Size 0 takes every row, or if rows are weighted, draws as many from each
    domain as it has.
    """
    n_domains, weights = examples.n_domains, _emphases(examples, recipe, shortcut)

    def batch(index: Array) -> Batch:
        y, domain, rows = map(torch.from_numpy, (examples.y[index], examples.domain[index], index))
        x = _inputs(examples, index, recipe, rng)
        return Batch(x, y, domain, rows, n_domains, None if shortcut is None else shortcut[rows])

    everything = np.arange(len(examples.y))
    if recipe.repeats_one_batch:
        yield from repeat(batch(everything))
    by_domain = np.argsort(examples.domain, kind="stable")
    sizes = np.bincount(examples.domain)
    starts = sizes.cumsum() - sizes
    # A domain where the shortcut always holds would otherwise go on teaching it, with all its share.
    means = np.bincount(examples.domain, weights) / sizes
    counts = np.maximum(recipe.batch_size * means // means.sum(), 2).astype(int)
    slots = np.arange(n_domains).repeat(counts if recipe.batch_size else sizes)
    if (shares := chances(examples, recipe, shortcut)) is None:
        while True:
            yield batch(
                by_domain[starts[slots] + rng.integers(sizes[slots])] if recipe.batch_size else everything
            )
    edges = shares[by_domain].cumsum()  # domain d takes up the stretch from d to d + 1
    while True:
        found = np.searchsorted(edges, slots + rng.random(len(slots)))
        yield batch(by_domain[found.clip(starts[slots], (starts + sizes - 1)[slots])])


def chances(examples: Examples, recipe: Recipe, shortcut: Tensor | None) -> Array | None:
    """Each row's chance within its domain, unless they are equal. Emphasis changes no class's share."""
    are_classes, weights = bool(examples.task.classes), _emphases(examples, recipe, shortcut)
    if not (recipe.emphasis > 1 or (recipe.balance and are_classes)):
        return None
    if are_classes:
        cell = examples.domain * len(examples.task.classes) + examples.y
        weights = (
            weights / np.bincount(cell, weights)[cell] * (1 if recipe.balance else np.bincount(cell)[cell])
        )
    shares: Array = weights / np.bincount(examples.domain, weights)[examples.domain]
    return shares


def with_partners(
    source: Iterator[Batch], examples: Examples, recipe: Recipe, rng: np.random.Generator, seed: int
) -> Iterator[Batch]:
    """Give each row another of its group and class, from another domain if there is one, or else itself."""
    assert examples.group is not None
    group = np.where(examples.group < 0, -1 - np.arange(len(examples.y)), examples.group)
    kin = torch.tensor(group * len(examples.task.classes) + examples.y if examples.task.classes else group)
    domain, shuffles = torch.tensor(examples.domain), generator(seed, "groups")
    pairings = np.stack([penalties.partners(kin, domain, rng=shuffles) for _ in range(GROUP_PAIRINGS)])
    for batch in source:
        rows = pairings[rng.integers(GROUP_PAIRINGS, size=len(batch.y)), batch.index.numpy()]
        yield replace(batch, partner=_inputs(examples, rows, recipe, rng))


def _emphases(examples: Examples, recipe: Recipe, shortcut: Tensor | None) -> Array:
    if recipe.emphasis == 1 or shortcut is None:
        return np.ones(len(examples.y))
    return emphases(shortcut.numpy(), bool(examples.task.classes), recipe.emphasis)


def _inputs(examples: Examples, rows: Array, recipe: Recipe, rng: np.random.Generator) -> Tensor:
    x = drawn(examples.x, rows, rng)
    x = shifted(x, recipe.shift, rng) if recipe.shift else x
    # A copy, since a matrix product rounds by where its rows lie in memory, and only PyTorch aligns them.
    return torch.tensor(as_floats(flipped(x, rng) if recipe.flip else x))
