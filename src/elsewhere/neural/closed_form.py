"""Gradients in closed form for a linear model with one output, under ERM, IRM, IB and Twins.

With x̃ = (x, 1) and weights w, every term is a function of each domain's risk gradient and Hessian, or of
covariances of x̃. The tests hold the results equal to those of each method's own `loss`.

The risks of a linear model in several groups of rows, for many trials' weights w `[trials, d]`.

`values` gives `[groups, trials]`. `derivatives` gives, each as `[groups, trials, d]`, the gradient and, where
asked for, the Hessian times w (`scale`) and its column for the bias (`offset`). An empty group gives zeros.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import torch

from elsewhere.core.types import Array
from elsewhere.neural.methods import ERM, IBERM, IBIRM, IRM, Method, TwinsERM, TwinsIRM
from elsewhere.neural.methods.method import GROUPS, Batch
from elsewhere.neural.penalties.distances import VARIANCE_FLOOR

Groups: TypeAlias = Sequence[tuple[Array, Array]]
Derivatives: TypeAlias = tuple[Array, Array | None, Array | None]


class SquaredError:
    """From sufficient statistics, so a step costs the same for any number of rows."""

    def __init__(self, groups: Groups) -> None:
        self.hessian = np.stack([2 * x.T @ x / max(len(y), 1) for x, y in groups])
        self.pull = np.stack([2 * (y @ x) / max(len(y), 1) for x, y in groups])[:, None]
        self.at_zero = np.array([np.square(y, dtype=float).sum() / max(len(y), 1) for _, y in groups])

    def values(self, w: Array) -> Array:
        risks: Array = ((w @ self.hessian / 2 - self.pull) * w).sum(2) + self.at_zero[:, None]
        return risks

    def derivatives(self, w: Array, scale: bool, offset: bool) -> Derivatives:
        by_scale = w @ self.hessian
        return by_scale - self.pull, by_scale, self.hessian[:, -1:] if offset else None


class Logistic:
    """Each row is stored as u = ±x, so that its loss is softplus(u · w) whatever its label."""

    def __init__(self, groups: Groups) -> None:
        from elsewhere.neural import logistic_kernel

        self.kernel = logistic_kernel
        self.sizes = np.array([max(len(y), 1) for _, y in groups])
        self.signed = [x * (1 - 2 * y[:, None]) for x, y in groups]
        self.blocks = [logistic_kernel.in_blocks(rows) for rows in self.signed]

    def values(self, w: Array) -> Array:
        sums = np.array([np.logaddexp(0, w @ rows.T).sum(1) for rows in self.signed])
        risks: Array = sums / self.sizes[:, None]
        return risks

    def derivatives(self, w: Array, scale: bool, offset: bool) -> Derivatives:
        weights, columns, count = self.kernel.padded(w), w.shape[1], 1 + scale + offset
        sums = np.array(
            [self.kernel.weighted_sums(each, weights, columns - 1, count) for each in self.blocks]
        )
        means = sums[..., :columns] / self.sizes[:, None, None, None]
        return means[:, 0], means[:, 1] if scale else None, means[:, 2] if offset else None


# Covariances grow with the square of the columns, and the domains are visited one by one.
MOST_COLUMNS, MOST_DOMAINS = 128, 16


def has_closed_form(method: Method, shape: Sequence[int], n_outputs: int, n_domains: int) -> bool:
    """A subclass may have changed the loss, so only these very classes qualify."""
    known = type(method) in (ERM, IRM, IBERM, IBIRM, TwinsERM, TwinsIRM)
    small = len(shape) == 1 and shape[0] <= MOST_COLUMNS and n_domains <= MOST_DOMAINS
    usual = getattr(method, "form", None) != "gaussian" and GROUPS not in method.needs()
    return known and small and usual and n_outputs == 1


class ClosedForm:
    """One batch's loss, for weights `[trials, columns + 1]` whose last column is the bias.

    `floats` holds each float setting for all trials. Twins is averaged over the given `pairings`.
    """

    def __init__(
        self, method: Method, floats: dict[str, Array], batch: Batch, pairings: Sequence[torch.Tensor]
    ) -> None:
        self.method, self.floats = method, {name: values[:, None] for name, values in floats.items()}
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
        kind = SquaredError if batch.y.is_floating_point() else Logistic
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
        """The gradient and, if `logged`, the terms. The risk's value costs more than its gradient."""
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
        """A dummy scale's gradient is w · ∇R, and a dummy offset's is the bias's own."""
        scale = _dot(gradients, w)
        value, derivative = scale[self.mates] * scale, scale[self.mates] * (gradients + by_scale)
        if by_offset is not None:
            offset = gradients[self.mates, :, -1:]
            value, derivative = value + offset * gradients[:, :, -1:], derivative + offset * by_offset
        return value.sum(0) / len(scale), derivative.sum(0) * (2 / len(scale))

    def _twins(self, w: Array) -> tuple[Array, Array]:
        """With one output, the penalty is (1 − C)² for the correlation C of the partners' outputs."""
        across, ours, theirs = w @ self.pair_covariances
        our_variance, their_variance = _dot(ours, w) + VARIANCE_FLOOR, _dot(theirs, w) + VARIANCE_FLOOR
        norm = np.sqrt(our_variance * their_variance)
        correlation = _dot(across, w) / norm
        slope = 2 * across / norm - correlation * (ours / our_variance + theirs / their_variance)
        return (1 - correlation) ** 2, 2 * (correlation - 1) * slope


def _dot(a: Array, b: Array) -> Array:
    products: Array = (a * b).sum(-1, keepdims=True)
    return products


def _covariance(a: Array, b: Array) -> Array:
    covariance: Array = (a - a.mean(0)).T @ (b - b.mean(0)) / len(a)
    return covariance
