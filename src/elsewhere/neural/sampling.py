"""Which rows each step sees.

Simple changes to a batch of images `[n, channels, height, width]`.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from elsewhere.core.inputs import Stream, as_floats, drawn
from elsewhere.core.seeds import generator
from elsewhere.core.types import Array
from elsewhere.features.examples import Examples
from elsewhere.neural import penalties
from elsewhere.neural.methods.method import GROUPS, VIEWS, Batch
from elsewhere.neural.recipe import Recipe
from elsewhere.neural.shortcuts import emphases


def shifted(images: Array, most: int, rng: np.random.Generator) -> Array:
    """Move each by up to `most` pixels along both axes. The edge is repeated to fill the gap."""
    padded = np.pad(images, [(0, 0), (0, 0), (most, most), (most, most)], mode="edge")
    down, across = rng.integers(2 * most + 1, size=(2, len(images)))
    windows = sliding_window_view(padded, images.shape[2:], axis=(2, 3))
    moved: Array = windows[np.arange(len(images)), :, down, across]
    return moved


def flipped(images: Array, rng: np.random.Generator) -> Array:
    return np.where(rng.random((len(images), 1, 1, 1)) < 0.5, images[..., ::-1], images)


GROUP_PAIRINGS = 8


class Sampler:
    """Draws from each domain by its mean emphasis, so equally if there is none, and at least two rows each.

    Rows are drawn with replacement. Size 0 takes every row, or if rows are weighted, draws as many from each
    domain as it has. `needs` are the method's.
    """

    def __init__(
        self,
        examples: Examples,
        recipe: Recipe,
        shortcut: Tensor | None = None,
        needs: Collection[str] = (),
        seed: int = 0,
    ) -> None:
        self.examples = examples
        self.recipe = recipe
        self.shortcut = shortcut
        self.needs = needs
        self.seed = seed
        self.by_domain: Array = np.argsort(examples.domain, kind="stable")
        sizes = np.bincount(examples.domain)
        # A domain where the shortcut always holds would otherwise go on teaching it, with all its share.
        means = np.bincount(examples.domain, _emphases(examples, recipe, shortcut)) / sizes
        counts = np.maximum(recipe.rows_in_a_step(len(sizes)) * means // means.sum(), 2).astype(int)
        # Each place in a batch has its domain, and so a stretch of `by_domain`.
        self.slots = np.arange(len(sizes)).repeat(counts if recipe.batch_size else sizes)
        self.starts, self.sizes = (sizes.cumsum() - sizes)[self.slots], sizes[self.slots]
        shares = chances(examples, recipe, shortcut)
        self.edges = None if shares is None else shares[self.by_domain].cumsum()  # domain d: from d to d + 1

    def draw(self, rng: np.random.Generator, for_partners: np.random.Generator | None = None) -> Batch:
        is_fixed = self.recipe.repeats_one_batch and not isinstance(self.examples.x, Stream)
        batch = self._everything if is_fixed else self._batch(self._rows(rng), rng)
        if GROUPS in self.needs:
            rng = for_partners or rng
            rows = self._pairings[rng.integers(GROUP_PAIRINGS, size=len(batch.y)), batch.index.numpy()]
            batch = replace(batch, partner=self._inputs(rows, rng))
        if VIEWS in self.needs:
            batch = replace(batch, second_view=self._inputs(batch.index.numpy(), rng))
        return batch

    def at(self, step: int) -> Batch:
        """A batch that depends on no earlier one, so that any process can read it ahead of its step."""
        return self.draw(generator(self.seed, "batch", step))

    def _rows(self, rng: np.random.Generator) -> Array:
        if self.edges is not None:
            found = np.searchsorted(self.edges, self.slots + rng.random(len(self.slots)))
            places: Array = found.clip(self.starts, self.starts + self.sizes - 1)
        elif self.recipe.batch_size:
            places = self.starts + rng.integers(self.sizes)
        else:
            return np.arange(len(self.examples.y))
        return self.by_domain[places]

    def _batch(self, index: Array, rng: np.random.Generator) -> Batch:
        examples = self.examples
        y, domain, rows = map(torch.from_numpy, (examples.y[index], examples.domain[index], index))
        shortcut = None if self.shortcut is None else self.shortcut[rows]
        return Batch(self._inputs(index, rng), y, domain, rows, examples.n_domains, shortcut)

    def _inputs(self, rows: Array, rng: np.random.Generator) -> Tensor:
        """Pixels from disk stay bytes until they are on their device."""
        x = drawn(self.examples.x, rows, rng)
        x = shifted(x, self.recipe.shift, rng) if self.recipe.shift else x
        x = flipped(x, rng) if self.recipe.flip else x
        stays_bytes = x.dtype == np.uint8 and isinstance(self.examples.x, Stream)
        # A copy, since a matrix product rounds by where its rows lie in memory, and only PyTorch aligns them.
        return torch.tensor(x if stays_bytes else as_floats(x))

    @cached_property
    def _everything(self) -> Batch:
        return self._batch(np.arange(len(self.examples.y)), generator(self.seed, "unused"))

    @cached_property
    def _pairings(self) -> Array:
        """Each gives a row another of its group and class, from another domain if it can, or else itself."""
        examples, shuffles = self.examples, generator(self.seed, "groups")
        assert examples.group is not None
        group = np.where(examples.group < 0, -1 - np.arange(len(examples.y)), examples.group)
        kin = torch.tensor(
            group * len(examples.target.classes) + examples.y if examples.target.classes else group
        )
        domain = torch.tensor(examples.domain)
        return np.stack([penalties.partners(kin, domain, rng=shuffles) for _ in range(GROUP_PAIRINGS)])


def chances(examples: Examples, recipe: Recipe, shortcut: Tensor | None) -> Array | None:
    """Each row's chance within its domain, unless they are equal. Emphasis changes no class's share."""
    are_classes, weights = bool(examples.target.classes), _emphases(examples, recipe, shortcut)
    if not (recipe.emphasis > 1 or (recipe.balance and are_classes)):
        return None
    if are_classes:
        cell = examples.domain * len(examples.target.classes) + examples.y
        weights = (
            weights / np.bincount(cell, weights)[cell] * (1 if recipe.balance else np.bincount(cell)[cell])
        )
    shares: Array = weights / np.bincount(examples.domain, weights)[examples.domain]
    return shares


def _emphases(examples: Examples, recipe: Recipe, shortcut: Tensor | None) -> Array:
    if recipe.emphasis == 1 or shortcut is None:
        return np.ones(len(examples.y))
    return emphases(shortcut.numpy(), bool(examples.target.classes), recipe.emphasis)
