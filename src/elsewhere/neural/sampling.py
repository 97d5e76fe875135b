"""Drawing the batches: which rows each training step sees, and how their images are shifted and flipped.

Every domain has its own places in a batch. Within a domain, a row's chance follows its weight, the recipe's
`balance` of the classes, and its `emphasis`. So no method needs to know about any of the three.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from elsewhere.core.inputs import Stream, as_floats, drawn
from elsewhere.core.reproducibility import generator
from elsewhere.core.types import Array
from elsewhere.features.examples import Examples
from elsewhere.neural import penalties
from elsewhere.neural.methods.method import GROUPS, VIEWS, Batch
from elsewhere.neural.recipe import Recipe
from elsewhere.neural.shortcuts import emphases
from elsewhere.targets import Classification

GROUP_PAIRINGS = 8  # partners that are drawn in advance for each row, from its group


class Sampler:
    """Draws batches of training rows, with replacement.

    A domain's share of a batch follows its mean emphasis, so the shares are equal without emphasis. Each
    domain gets at least two rows. A batch size of 0 takes every row once or, if the rows' chances differ,
    draws as many rows as there are.

    Args:
        examples: the training rows.
        recipe: gives the batch size, the balance, the emphasis and the augmentation.
        shortcut: the shortcut model's verdict on each row, if there is such a model.
        needs: what the method needs in a batch. See `Method.needs`.
        seed: seeds the pairings within groups, and the batches of `at`.
    """

    def __init__(
        self,
        examples: Examples,
        recipe: Recipe,
        shortcut: Tensor | None = None,
        needs: Collection[str] = (),
        seed: int = 0,
    ) -> None:
        self.examples, self.recipe, self.shortcut = examples, recipe, shortcut
        self.needs, self.seed = needs, seed
        self.by_domain: Array = np.argsort(examples.domain, kind="stable")
        sizes = np.bincount(examples.domain)
        # Each place in a batch has its domain, and so a stretch of `by_domain`.
        self.slots = np.arange(len(sizes)).repeat(_domain_counts(examples, recipe, shortcut))
        self.starts, self.sizes = (sizes.cumsum() - sizes)[self.slots], sizes[self.slots]
        shares = chances(examples, recipe, shortcut)
        self.edges = None if shares is None else shares[self.by_domain].cumsum()  # domain d: from d to d + 1

    def draw(self, rng: np.random.Generator, for_partners: np.random.Generator | None = None) -> Batch:
        """Return the next batch. With a generator `for_partners`, its rows are the same for every method."""
        is_fixed = repeats_one_batch(self.examples, self.recipe)
        batch = self._everything if is_fixed else self._batch(self._rows(rng), rng)
        if GROUPS in self.needs:
            rng = for_partners or rng
            rows = self._pairings[rng.integers(GROUP_PAIRINGS, size=len(batch.y)), batch.index.numpy()]
            batch = replace(batch, partner=self._inputs(rows, rng))
        if VIEWS in self.needs:
            batch = replace(batch, second_view=self._inputs(batch.index.numpy(), rng))
        return batch

    def at(self, step: int) -> Batch:
        """Return a step's batch, which depends on no earlier one, so that any process can read it ahead."""
        return self.draw(generator(self.seed, "batch", step))

    def _rows(self, rng: np.random.Generator) -> Array:
        """Draw the row for each place in a batch."""
        if self.edges is not None:
            found = np.searchsorted(self.edges, self.slots + rng.random(len(self.slots)))
            places: Array = found.clip(self.starts, self.starts + self.sizes - 1)
        elif self.recipe.batch_size:
            places = self.starts + rng.integers(self.sizes)
        else:
            return np.arange(len(self.examples.y))
        return self.by_domain[places]

    def _batch(self, index: Array, rng: np.random.Generator) -> Batch:
        """Return the batch of these rows."""
        examples = self.examples
        y, domain, rows = map(torch.from_numpy, (examples.y[index], examples.domain[index], index))
        shortcut = None if self.shortcut is None else self.shortcut[rows]
        return Batch(self._inputs(index, rng), y, domain, rows, examples.n_domains, examples.target, shortcut)

    def _inputs(self, rows: Array, rng: np.random.Generator) -> Tensor:
        """Return the rows' augmented inputs. Pixels from disk stay bytes until they are on their device."""
        x = drawn(self.examples.x, rows, rng)
        x = _shifted(x, self.recipe.shift, rng) if self.recipe.shift else x
        x = _flipped(x, rng) if self.recipe.flip else x
        stays_bytes = x.dtype == np.uint8 and isinstance(self.examples.x, Stream)
        # A copy, since a matrix product rounds by where its rows lie in memory, and only PyTorch aligns them.
        return torch.tensor(x if stays_bytes else as_floats(x))

    @cached_property
    def _everything(self) -> Batch:
        """Return the batch of all the rows."""
        return self._batch(np.arange(len(self.examples.y)), generator(self.seed, "unused"))

    @cached_property
    def _pairings(self) -> Array:
        """Return `[pairings, rows]` partners, each from the row's group, and of its class if it has one.

        A partner comes from another domain if it can. A row that has no partner is its own.
        """
        examples, rng = self.examples, generator(self.seed, "groups")
        assert examples.group is not None
        kin = np.where(examples.group < 0, -1 - np.arange(len(examples.y)), examples.group)
        kin = kin * examples.target.width + examples.target.strata(examples.y)
        labels, domain = torch.tensor(kin), torch.tensor(examples.domain)
        return np.stack([penalties.partners(labels, domain, rng=rng) for _ in range(GROUP_PAIRINGS)])


def repeats_one_batch(examples: Examples, recipe: Recipe) -> bool:
    """Return whether every step has the same batch: each row once, unchanged."""
    draws = recipe.batch_size or recipe.balance or recipe.emphasis > 1 or examples.weight is not None
    return not (draws or recipe.shift or recipe.flip or isinstance(examples.x, Stream))


def chances(examples: Examples, recipe: Recipe, shortcut: Tensor | None) -> Array | None:
    """Return each row's chance of being drawn from its domain, or None if the chances are equal.

    A chance is in proportion to the row's weight times its emphasis. Emphasis changes no class's share of
    a domain, and `balance` makes those shares equal.
    """
    target, weights = examples.target, _weights(examples)
    balances = recipe.balance and isinstance(target, Classification)
    if not (recipe.emphasis > 1 or balances or examples.weight is not None):
        return None
    odds = weights * _emphases(examples, recipe, shortcut)
    cell = examples.domain * target.width + target.strata(examples.y)
    odds = odds / np.bincount(cell, odds)[cell] * (1 if balances else np.bincount(cell, weights)[cell])
    shares: Array = odds / np.bincount(examples.domain, odds)[examples.domain]
    return shares


def _domain_counts(examples: Examples, recipe: Recipe, shortcut: Tensor | None) -> Array:
    """Return how many rows of a batch come from each domain."""
    weights = _weights(examples)
    totals = np.bincount(examples.domain, weights)
    if recipe.batch_size:
        # A domain where the shortcut always holds would otherwise go on teaching it, with all its share.
        means = np.bincount(examples.domain, weights * _emphases(examples, recipe, shortcut)) / totals
        counts = np.maximum(recipe.rows_in_a_step(len(totals)) * means // means.sum(), 2)
    else:
        counts = np.maximum(len(weights) * totals // totals.sum(), np.bincount(examples.domain).clip(max=2))
    return np.asarray(counts, int)


def _weights(examples: Examples) -> Array:
    """Return each row's weight, which is 1 unless the data has weights."""
    return np.ones(len(examples.y)) if examples.weight is None else examples.weight.astype(float)


def _emphases(examples: Examples, recipe: Recipe, shortcut: Tensor | None) -> Array:
    """Return each row's emphasis, which is 1 unless the recipe asks for more."""
    if recipe.emphasis == 1 or shortcut is None:
        return np.ones(len(examples.y))
    return emphases(shortcut.numpy(), examples.target, recipe.emphasis)


def _shifted(images: Array, most: int, rng: np.random.Generator) -> Array:
    """Move each of the images `[n, channels, height, width]` by up to `most` pixels, repeating its edge."""
    padded = np.pad(images, [(0, 0), (0, 0), (most, most), (most, most)], mode="edge")
    down, across = rng.integers(2 * most + 1, size=(2, len(images)))
    windows = sliding_window_view(padded, images.shape[2:], axis=(2, 3))
    moved: Array = windows[np.arange(len(images)), :, down, across]
    return moved


def _flipped(images: Array, rng: np.random.Generator) -> Array:
    """Mirror a random half of the images from left to right."""
    return np.where(rng.random((len(images), 1, 1, 1)) < 0.5, images[..., ::-1], images)
