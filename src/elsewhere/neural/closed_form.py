"""Gradients in closed form for a linear model with one output, under ERM, IRM, IB and Twins.

With x̃ = (x, 1) and weights w, every term is a function of each domain's risk gradient and Hessian, or of
covariances of x̃. That is much faster than autograd. The tests hold the results equal to those of each
method's own `loss`.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import torch

from elsewhere.core.inputs import Stream
from elsewhere.core.types import Array
from elsewhere.features.examples import Examples
from elsewhere.neural.methods import ERM, IBERM, IBIRM, IRM, Method, TwinsERM, TwinsIRM
from elsewhere.neural.methods.method import GROUPS, Batch
from elsewhere.neural.penalties.moments import VARIANCE_FLOOR
from elsewhere.targets import Classification, Regression

# Covariances grow with the square of the columns, and the domains are visited one by one.
MOST_COLUMNS, MOST_DOMAINS = 128, 16

# Groups of rows, each as its x̃ and its y.
Groups: TypeAlias = Sequence[tuple[Array, Array]]
# Each `[groups, trials, d]`: the risk's gradient, its Hessian times w, and its Hessian's column for the bias.
Derivatives: TypeAlias = tuple[Array, Array | None, Array | None]


def has_closed_form(method: Method, examples: Examples) -> bool:
    """Return whether `ClosedForm` knows this method's loss for a linear model of these examples.

    A subclass may have changed the loss, so a method or a target qualifies only by its exact class.
    """
    x, target = examples.x, examples.target
    knows_method = type(method) in (ERM, IRM, IBERM, IBIRM, TwinsERM, TwinsIRM)
    knows_variant = getattr(method, "form", None) != "gaussian" and GROUPS not in method.needs()
    knows_target = type(target) in (Classification, Regression) and target.n_outputs == 1
    is_small = len(x.shape) == 2 and x.shape[1] <= MOST_COLUMNS and examples.n_domains <= MOST_DOMAINS
    return knows_method and knows_variant and knows_target and is_small and not isinstance(x, Stream)


class ClosedForm:
    """One batch's loss, as a function of weights `[trials, columns + 1]` whose last column is the bias.

    Args:
        method: any one of the trials' methods.
        floats: the value `[trials]` of each float setting.
        batch: the rows, on the CPU.
        pairings: draws of each row's partner, over which the Twins penalty is averaged.
    """

    def __init__(
        self, method: Method, floats: dict[str, torch.Tensor], batch: Batch, pairings: Sequence[torch.Tensor]
    ) -> None:
        self.method, self.floats = method, {name: values.numpy()[:, None] for name, values in floats.items()}
        self.n_domains, y = batch.n_domains, batch.y.numpy()
        x = np.ones((len(y), batch.x.shape[1] + 1))
        x[:, :-1] = batch.x.numpy()
        domains = [np.flatnonzero(batch.domain.numpy() == index) for index in range(batch.n_domains)]

        # IRM multiplies each group's gradient by its mate's: its own, or that of its domain's other half.
        groups, self.mates = [np.arange(len(y))], np.arange(len(domains))
        if isinstance(method, IRM) and method.unbiased:
            groups = [rows[half::2] for rows in domains for half in range(2)]
            self.mates = np.arange(len(groups)) ^ 1
        elif isinstance(method, IRM):
            groups = domains
        self.shares = np.array([len(rows) / len(y) for rows in groups])
        kind = Logistic if isinstance(batch.target, Classification) else SquaredError
        self.risks = kind([(x[rows], y[rows]) for rows in groups])

        if isinstance(method, IBERM):
            parts = [x] if method.variance == "pooled" else [x[rows] for rows in domains]
            covariances = [_covariance(p, p) * len(p) / (len(p) - 1) for p in parts if len(p) > 1]
            self.covariance = np.mean(covariances or [np.zeros((x.shape[1],) * 2)], axis=0)
        if isinstance(method, TwinsERM):
            paired = (x[partner.numpy()] for partner in pairings)
            across, theirs = np.mean([(_covariance(x, p), _covariance(p, p)) for p in paired], axis=0)
            self.pair_covariances = np.stack([(across + across.T) / 2, _covariance(x, x), theirs])

    def __call__(self, w: Array, progress: float, logged: bool) -> tuple[Array, dict[str, Array]]:
        """Return the gradient and, if `logged`, the terms. The risk's value costs more than its gradient."""
        method = self.method
        gradients, by_scale, by_offset = self.risks.derivatives(
            w, scale=isinstance(method, IRM), offset=isinstance(method, IRM) and method.offset
        )
        gradient = (self.shares @ gradients.reshape(len(gradients), -1)).reshape(w.shape)
        terms = {"risk": (self.shares @ self.risks.values(w))[:, None]} if logged else {}
        loss = terms.get("risk", 0.0)

        def add(name: str, setting: str, value: Array, derivative: Array) -> Array:
            nonlocal gradient, loss
            weight: Array = self.floats[setting] * (progress >= self.floats["warmup"])
            gradient = gradient + weight * derivative
            if logged:
                terms[name], loss = value, loss + weight * value
            return weight

        if isinstance(method, IRM):
            value, derivative = self._irm(w, gradients, by_scale, by_offset)
            factor = self.n_domains if method.reduction == "sum" else 1
            weight = add("irm", "invariance", factor * value, factor * derivative)
            if method.rescale:
                gradient, loss = gradient / (1 + weight), loss / (1 + weight)
        if isinstance(method, IBERM):
            spread = w @ self.covariance
            add("variance", "compression", _dot(spread, w), 2 * spread)
        if isinstance(method, TwinsERM):
            add("twins", "alignment", *self._twins(w))
        logs = {"loss": np.asarray(loss), **terms} if logged else {}
        return gradient, {name: term[:, 0] for name, term in logs.items()}

    def _irm(
        self, w: Array, gradients: Array, by_scale: Array | None, by_offset: Array | None
    ) -> tuple[Array, Array]:
        """Return IRM's penalty and its gradient.

        The risk's derivative for a dummy scale is w · ∇R, and for a dummy offset it is that of the bias.
        """
        scale = _dot(gradients, w)
        value, derivative = scale[self.mates] * scale, scale[self.mates] * (gradients + by_scale)
        if by_offset is not None:
            offset = gradients[self.mates, :, -1:]
            value, derivative = value + offset * gradients[:, :, -1:], derivative + offset * by_offset
        return value.sum(0) / len(scale), derivative.sum(0) * (2 / len(scale))

    def _twins(self, w: Array) -> tuple[Array, Array]:
        """Return the Twins penalty and its gradient: (1 − C)², for the correlation C of partners' outputs."""
        across, ours, theirs = w @ self.pair_covariances
        our_variance, their_variance = _dot(ours, w) + VARIANCE_FLOOR, _dot(theirs, w) + VARIANCE_FLOOR
        norm = np.sqrt(our_variance * their_variance)
        correlation = _dot(across, w) / norm
        slope = 2 * across / norm - correlation * (ours / our_variance + theirs / their_variance)
        return (1 - correlation) ** 2, 2 * (correlation - 1) * slope


class SquaredError:
    """The squared error in some groups of rows, from statistics whose size does not grow with the rows."""

    def __init__(self, groups: Groups) -> None:
        self.hessian = np.stack([2 * x.T @ x / max(len(y), 1) for x, y in groups])
        self.pull = np.stack([2 * (y @ x) / max(len(y), 1) for x, y in groups])[:, None]
        self.at_zero = np.array([np.square(y, dtype=float).sum() / max(len(y), 1) for _, y in groups])

    def values(self, w: Array) -> Array:
        """Return each group's risk `[groups, trials]` for weights `[trials, d]`. An empty group has 0."""
        risks: Array = ((w @ self.hessian / 2 - self.pull) * w).sum(2) + self.at_zero[:, None]
        return risks

    def derivatives(self, w: Array, scale: bool, offset: bool) -> Derivatives:
        """Return the derivatives for weights `[trials, d]`. The last one is None without `offset`."""
        by_scale = w @ self.hessian
        return by_scale - self.pull, by_scale, self.hessian[:, -1:] if offset else None


class Logistic:
    """The logistic loss in some groups of rows.

    Each row is stored as u = ±x̃, so that its loss is softplus(u · w) whatever its label.
    """

    def __init__(self, groups: Groups) -> None:
        from elsewhere.neural import logistic_kernel

        self.kernel = logistic_kernel
        self.sizes = np.array([max(len(y), 1) for _, y in groups])
        self.signed = [x * (1 - 2 * y[:, None]) for x, y in groups]
        self.blocks = [logistic_kernel.in_blocks(rows) for rows in self.signed]

    def values(self, w: Array) -> Array:
        """Return each group's risk `[groups, trials]` for weights `[trials, d]`. An empty group has 0."""
        sums = np.array([np.logaddexp(0, w @ rows.T).sum(1) for rows in self.signed])
        risks: Array = sums / self.sizes[:, None]
        return risks

    def derivatives(self, w: Array, scale: bool, offset: bool) -> Derivatives:
        """Return the derivatives for weights `[trials, d]`. The last two need `scale` and `offset`."""
        weights, columns, count = self.kernel.padded(w), w.shape[1], 1 + scale + offset
        sums = np.array(
            [self.kernel.weighted_sums(each, weights, columns - 1, count) for each in self.blocks]
        )
        means = sums[..., :columns] / self.sizes[:, None, None, None]
        return means[:, 0], means[:, 1] if scale else None, means[:, 2] if offset else None


def _dot(a: Array, b: Array) -> Array:
    """Return the dot products along the last axis, which is kept with length 1."""
    products: Array = (a * b).sum(-1, keepdims=True)
    return products


def _covariance(a: Array, b: Array) -> Array:
    """Return the covariance matrix between the columns of a and the columns of b."""
    covariance: Array = (a - a.mean(0)).T @ (b - b.mean(0)) / len(a)
    return covariance
