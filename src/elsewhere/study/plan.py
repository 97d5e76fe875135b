"""Everything that decides a study's results, settled before any training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from typing import NamedTuple, Self

import numpy as np
from torch import nn

from elsewhere.core.durations import Duration, as_seconds
from elsewhere.core.errors import InputError, listing, require_count
from elsewhere.core.files import FORMAT
from elsewhere.core.metrics import METRICS, Metric, metric_for
from elsewhere.core.seeds import derive, digest
from elsewhere.core.types import AnyPath, Json
from elsewhere.data.dataset import Data
from elsewhere.data.reading import as_regression
from elsewhere.data.splits import split
from elsewhere.io.images import Images
from elsewhere.learners.neural.recipe import Recipe
from elsewhere.study.candidates import Candidate, Methods, code_digest, resolve
from elsewhere.study.encoding import Encoding
from elsewhere.study.folds import (
    LEAVE_ONE_OUT,
    ORACLE,
    Domains,
    Folds,
    choose_selection,
    order_of,
    require_possible,
)
from elsewhere.study.needs import default_methods, suited
from elsewhere.tensors.devices import choose_devices

# For an ensemble, every checkpoint may keep its predictions. Past this many, it is no longer the default.
MOST_KEPT_PREDICTIONS = 100_000
MOST_CROSS_VALIDATED_ROWS = 20_000
SMALL_ENCODERS = ("linear", "mlp")


class Split(NamedTuple):
    """The rows that a trial trains on: 80% of the domains that are not held out, or all for a refit.

    `part` says which fifth is left for validation. Only the random split takes any but the first.
    """

    held_out: Domains
    repeat: int
    refit: bool = False
    part: int = 0


@dataclass(frozen=True)
class Trial:
    """One candidate, trained without some domains."""

    candidate: Candidate
    held_out: Domains
    repeat: int
    refit: bool = False
    part: int = 0

    @property
    def split(self) -> Split:
        return Split(self.held_out, self.repeat, self.refit, self.part)


@dataclass(frozen=True)
class Plan:
    data: Data
    methods: list[Candidate]
    encoding: Encoding
    folds: Folds
    metric: Metric
    selection: str
    trials: int
    repeats: int
    seed: int
    budget: float | None
    probes_entropy: bool = False

    @classmethod
    def of(
        cls,
        data: Data,
        *,
        methods: Methods | None,
        metric: str | None,
        selection: str | None,
        trials: int,
        seed: int,
        steps: int | None,
        settings: Mapping[str, object] | None,
        encoder: AnyPath | nn.Module | None,
        finetune: str | None = None,
        image_size: int | None = None,
        repeats: int = 1,
        budget: Duration | None = None,
        ordered: bool | Sequence[str] = False,
        test_domains: Sequence[str] | None,
    ) -> Self:
        """Check a user's options, and fill in the defaults. With `test_domains=None`, nothing is tested."""
        require_count("trials", trials)
        require_count("repeats", repeats)
        require_count("seed", seed, at_least=0)
        if data.task_is_a_guess and str(metric) in METRICS and METRICS[str(metric)].task == "regression":
            data = as_regression(data)
        encoding = Encoding.of(data, encoder, finetune, image_size)
        recipe = _fitting(encoding.recipe, data)
        if steps is not None:
            require_count("steps", steps)
            recipe = recipe.fix({"steps": steps})
        if methods is None:
            methods = default_methods(data, encoding)
        order = order_of(data, ordered)
        selection = choose_selection(data, selection, bool(order))
        plan = cls(
            data,
            suited(resolve(methods, recipe, settings or {}), data, encoding, methods in ("all", ["all"])),
            encoding,
            Folds.in_time(data, test_domains, order, selection) if order else Folds.of(data, test_domains),
            metric_for(data.task, metric),
            selection,
            int(trials),
            int(repeats),
            int(seed),
            None if budget is None else as_seconds(budget),
        )
        require_possible(plan.selection, plan.folds)
        _require_validation_rows(plan)
        return plan

    @property
    def encoder(self) -> str | nn.Module:
        return self.encoding.network

    @cached_property
    def images(self) -> Images:
        """The rows, if they go through a lens."""
        x = self.data.x
        return x if isinstance(x, Images) else Images.of_pixels(np.asarray(x))

    @cached_property
    def seen(self) -> Data:
        """The data as the learners see it."""
        lens = self.encoding.lens
        return replace(self.data, x=lens.inputs(self.images)) if lens else self.data

    def embed(self, device: str, ray: str | None, progress: bool) -> None:
        """Fill the lens's cache, if there is one. With `ray`, the device is the cluster's and not ours."""
        if lens := self.encoding.lens:
            lens.prepare(self.images, choose_devices("auto" if ray else str(device), True)[0], progress)

    def seed_of(self, repeat: int) -> int:
        return derive(self.seed, "repeat", repeat)

    def n_rows(self, of: Split) -> int:
        """How many rows the domains that are not held out have."""
        return len(self.data) - sum(self.data.sizes[name] for name in of.held_out)

    @property
    def cross_validates(self) -> bool:
        """Whether the data and the network are small enough for the random split to score every row."""
        is_small = len(self.data) <= MOST_CROSS_VALIDATED_ROWS and _can_keep_predictions(self.data)
        return is_small and self.encoder in SMALL_ENCODERS

    @property
    def last_checkpoint(self) -> int:
        """A trial with fewer checkpoints stands still at its own last one."""
        return max((recipe.checkpoints for recipe in self._recipes), default=1) - 1

    @property
    def largest_ensemble(self) -> int:
        return min(max((recipe.ensemble for recipe in self._recipes), default=1), self.trials)

    @cached_property
    def _recipes(self) -> list[Recipe]:
        return [
            c.recipe for repeat in self.candidates for search in repeat.values() for c in search if c.recipe
        ]

    @cached_property
    def candidates(self) -> list[dict[str, list[Candidate]]]:
        """For each repeat, each method's search."""
        seeds = map(self.seed_of, range(self.repeats))
        return [{entry.name: entry.search(seed, self.trials) for entry in self.methods} for seed in seeds]

    @cached_property
    def identity(self) -> Json:
        """What the trials of one run folder have in common."""
        return {
            "data": self.data.fingerprint,
            "metric": self.metric.name,
            "selection": self.selection,
            "test domains": list(self.folds.scored),
            "order": [list(group) for group in self.folds.groups] if self.folds.ordered else None,
            "encoder": self.encoding.identity,
            "seed": self.seed,
        }

    @cached_property
    def _origin(self) -> str:
        return digest(self.identity, version("elsewhere"), FORMAT, *["entropy"] * self.probes_entropy)

    def key(self, trial: Trial) -> str:
        """Equal keys mean equal results."""
        candidate = trial.candidate
        method = candidate.name, code_digest(candidate.method), candidate.settings(), candidate.number
        return digest(self._origin, method, trial.split, self.joins_ensembles(candidate))

    def joins_ensembles(self, candidate: Candidate) -> bool:
        """If so, its records keep their predictions. Even a single trial does, since more may be added."""
        entry = next(entry for entry in self.methods if entry.name == candidate.name)
        return bool(entry.recipe and (entry.recipe.ensemble > 1 or "ensemble" in entry.recipe.searches()))


def _can_keep_predictions(data: Data) -> bool:
    return len(data) * max(len(data.task.classes), 1) <= MOST_KEPT_PREDICTIONS


def _fitting(recipe: Recipe, data: Data) -> Recipe:
    """Without the defaults that this data cannot bear."""
    if recipe.ensemble > 1 and not _can_keep_predictions(data):
        recipe = recipe.fix({"ensemble": 1})
    if recipe.emphasis > 1 and not data.task.classes:  # it would chase the outliers
        recipe = recipe.fix({"emphasis": 1})
    return recipe


def _require_validation_rows(plan: Plan) -> None:
    """Refuse a search that would have nothing to choose by."""
    if plan.selection == LEAVE_ONE_OUT:
        return
    if plan.selection == ORACLE:
        judged = [fold.scored for fold in plan.folds.tests]
    else:
        judged = [plan.folds.training(held_out) for held_out in plan.folds.choices]
    for domains in judged:
        if len(split(plan.data, plan.data.rows_of(domains), plan.seed_of(0))[1]) == 0:
            raise InputError(
                f"No rows of {listing(domains)} can be set aside for validation: a class needs more than "
                "one distinct row or --group. Add rows, or use --selection leave-one-out."
            )
