"""Why Twins-ERM misses example 2, where its paper has no error: one change at a time to our reading of it.

Each variant has the paper's search, steps and choice of trial, on a tenth of its rows. No code was published.
"""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

import elsewhere as ew
from elsewhere.core.types import Array
from elsewhere.neural.closed_form import Logistic
from elsewhere.neural.penalties.moments import VARIANCE_FLOOR

SEEDS, TRIALS, STEPS, ROWS, COLUMNS = 10, 20, 10_000, 1000, 10
REDUNDANCY = 5e-3
NO_PENALTY = (-300, -300)


@dataclass(frozen=True)
class Variant:
    """`powers` of ten bound μ. A z wider than the output has a head of its own, and so a random start."""

    powers: tuple[float, float] = (-3, -1)
    centred: bool = True
    normalised: bool = True
    random_start: bool = False
    width: int = 1


VARIANTS = {
    "no penalty": Variant(powers=NO_PENALTY),
    "as printed": Variant(),
    "a random start": Variant(random_start=True),
    "not centred": Variant(centred=False),
    "a z of 10 columns": Variant(width=COLUMNS, random_start=True),
    "a z of 10 columns, and no penalty": Variant(powers=NO_PENALTY, width=COLUMNS, random_start=True),
    "μ from 0.1 to 10": Variant(powers=(-1, 1)),
    "μ from 10 to 1,000": Variant(powers=(1, 3)),
    "covariance in place of correlation": Variant(normalised=False),
}


def measure(options: Namespace) -> Iterator[str]:
    yield f"test error of the trial that validation chooses, ± its deviation over {SEEDS} data seeds"
    draws = [_draw(seed) for seed in range(SEEDS)]
    for name, variant in VARIANTS.items():
        weights = _train([draw["training"] for draw in draws], variant)
        validation, test = (
            np.array([_errors(w, *draw[part]) for w, draw in zip(weights, draws, strict=True)])
            for part in ("validation", "test")
        )
        chosen = test[:, validation.mean(0).argmin()]
        yield (
            f"{name}: {chosen.mean():.2f} ± {chosen.std():.2f}; the best trial on the test domains has "
            f"{test.mean(0).min():.2f}; {np.mean(validation > 0.5):.0%} of all runs have the wrong sign"
        )


def _draw(seed: int) -> dict[str, tuple[Array, Array]]:
    """Each part's rows, with a last column of ones, and their labels."""
    data = ew.benchmark("linear-2", rows=2 * ROWS, seed=seed)
    x, seen = np.column_stack([data.x, np.ones(len(data))]), np.flatnonzero(data.domain < 3)
    parts = {"training": seen[::2], "validation": seen[1::2], "test": data.domain >= 3}
    return {name: (x[rows], data.y[rows]) for name, rows in parts.items()}


def _errors(w: Array, x: Array, y: Array) -> Array:
    return ((w @ x.T > 0) != y).mean(1)


def _moments(x: Array, y: Array, centred: bool) -> Array:
    """The second moments of the rows, and those across all pairs of one class."""
    x = x[:, :-1] - (x[:, :-1].mean(0) if centred else 0)
    means = np.stack([x[y == label].mean(0) for label in (0, 1)])[y]
    return np.stack([x.T @ x, means.T @ means]) / len(x)


def _penalty(encoder: Tensor, moments: Tensor, normalised: bool) -> Tensor:
    """Eq. 16 for encoders `[seeds, trials, width, columns]`."""
    own, across = (encoder @ each[:, None] @ encoder.mT for each in moments.unbind(1))
    if normalised:
        scale = (own.diagonal(0, -2, -1) + VARIANCE_FLOOR).rsqrt()
        across = across * scale[..., None] * scale[..., None, :]
    diagonal = across.diagonal(0, -2, -1)
    return ((1 - diagonal).square() - REDUNDANCY * diagonal.square()).sum(
        -1
    ) + REDUNDANCY * across.square().sum((-2, -1))


def _train(parts: list[tuple[Array, Array]], variant: Variant) -> Array:
    """The weights `[seeds, trials, columns + 1]` after full-batch Adam."""
    rng, width = np.random.default_rng(0), variant.width
    lr, decay, mu = (
        torch.tensor(10 ** rng.uniform(*ends, (TRIALS, 1))) for ends in [(-4, -2), (-6, -2), variant.powers]
    )
    start = rng.uniform(-1, 1, (SEEDS, TRIALS, width * COLUMNS + width + 1)) * COLUMNS**-0.5
    start = torch.tensor(start * variant.random_start)
    # Adam's step does not depend on the gradient's scale, so one optimiser serves all the learning rates.
    moved = torch.zeros_like(start, requires_grad=True)
    optimizer, risks = torch.optim.Adam([moved], lr=1), [Logistic([part]) for part in parts]
    moments = torch.tensor(np.stack([_moments(*part, variant.centred) for part in parts]))
    for _ in range(STEPS):
        weights = (start + lr * moved).detach().requires_grad_()
        encoder, head, bias = weights.split([width * COLUMNS, width, 1], -1)
        encoder = encoder.unflatten(-1, (width, COLUMNS))
        w = torch.cat([(encoder * (head[..., None] if width > 1 else 1)).sum(-2), bias], -1)
        slopes = [
            risk.derivatives(own, False, False)[0][0]
            for risk, own in zip(risks, w.detach().numpy(), strict=True)
        ]
        loss = (w * torch.tensor(np.stack(slopes))).sum() + (
            mu.T * _penalty(encoder, moments, variant.normalised)
        ).sum()
        moved.grad = torch.autograd.grad(loss, weights)[0] + decay * weights.detach()
        optimizer.step()
    return w.detach().numpy()
