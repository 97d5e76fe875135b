"""Everything that decides a study's results, settled before any training."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import NamedTuple, Self

import torch
from torch import nn

from elsewhere.core.durations import Duration, as_seconds
from elsewhere.core.errors import InputError, listing, require_count, unknown
from elsewhere.core.metrics import METRICS, Metric, metric_for
from elsewhere.core.seeds import derive, digest
from elsewhere.core.types import Json
from elsewhere.data.dataset import Data
from elsewhere.data.reading import as_regression
from elsewhere.data.splits import split
from elsewhere.networks.network import ENCODERS
from elsewhere.study.candidates import Candidate, Methods, code_digest, resolve
from elsewhere.study.folds import LEAVE_ONE_OUT, ORACLE, Domains, Folds, choose_selection, require_possible
from elsewhere.training.recipe import ImageRecipe, LinearRecipe, Recipe

TABLE_METHODS = ("constant", "linear", "trees", "erm", "iib", "twins-erm")
PIXEL_METHODS = ("constant", "erm", "iib", "twins-erm")


class Split(NamedTuple):
    """The rows that a trial trains on: 80% of the domains that are not held out, or all for a refit."""

    held_out: Domains
    repeat: int
    refit: bool = False


@dataclass(frozen=True)
class Trial:
    """One candidate, trained without some domains."""

    candidate: Candidate
    held_out: Domains
    repeat: int
    refit: bool = False

    @property
    def split(self) -> Split:
        return Split(self.held_out, self.repeat, self.refit)


@dataclass(frozen=True)
class Plan:
    data: Data
    methods: list[Candidate]
    encoder: str | nn.Module
    folds: Folds
    metric: Metric
    selection: str
    trials: int
    repeats: int
    seed: int
    budget: float | None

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
        encoder: str | nn.Module | None,
        repeats: int = 1,
        budget: Duration | None = None,
        test_domains: Sequence[str] | None,
    ) -> Self:
        """Check a user's options, and fill in the defaults. With `test_domains=None`, nothing is tested."""
        require_count("trials", trials)
        require_count("repeats", repeats)
        require_count("seed", seed, at_least=0)
        if data.task_is_a_guess and str(metric) in METRICS and METRICS[str(metric)].task == "regression":
            data = as_regression(data)
        encoder = _choose_encoder(data, encoder)
        images = data.schema.images
        recipe = LinearRecipe() if encoder == "linear" else ImageRecipe() if images else Recipe()
        if steps is not None:
            require_count("steps", steps)
            recipe = recipe.fix({"steps": steps})
        if methods is None:
            methods = PIXEL_METHODS if images else TABLE_METHODS
        plan = cls(
            data,
            resolve(methods, recipe, settings or {}),
            encoder,
            Folds.of(data, test_domains),
            metric_for(data.task, metric),
            choose_selection(data, selection),
            int(trials),
            int(repeats),
            int(seed),
            None if budget is None else as_seconds(budget),
        )
        require_possible(plan.selection, plan.folds)
        _require_validation_rows(plan)
        return plan

    def seed_of(self, repeat: int) -> int:
        return derive(self.seed, "repeat", repeat)

    def n_rows(self, of: Split) -> int:
        """How many rows the domains that are not held out have."""
        return len(self.data) - sum(self.data.sizes[name] for name in of.held_out)

    @property
    def last_checkpoint(self) -> int:
        """A trial with fewer checkpoints stands still at its own last one."""
        return max(entry.recipe.checkpoints if entry.recipe else 1 for entry in self.methods) - 1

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
            "encoder": self.encoder if isinstance(self.encoder, str) else _module_digest(self.encoder),
            "seed": self.seed,
        }

    @cached_property
    def _origin(self) -> str:
        return digest(self.identity, version("elsewhere"))

    def key(self, trial: Trial) -> str:
        """Equal keys mean equal results."""
        candidate = trial.candidate
        method = candidate.name, code_digest(candidate.method), candidate.settings(), candidate.number
        return digest(self._origin, method, trial.split)


def _choose_encoder(data: Data, encoder: str | nn.Module | None) -> str | nn.Module:
    images = data.schema.images
    if encoder is None:
        return (data.protocol and data.protocol.encoder) or ("compact-cnn" if images else "mlp")
    if isinstance(encoder, nn.Module):
        return encoder
    if not isinstance(encoder, str) or encoder not in ENCODERS:
        raise unknown("encoder", encoder, ENCODERS)
    if ENCODERS[encoder].for_images and not images:
        raise InputError(
            f"{encoder} needs images of shape [rows, channels, height, width]. Use mlp or linear."
        )
    return encoder


def _module_digest(module: nn.Module) -> str:
    """Covers a network's code, plain attributes and tensors, but no memory address."""
    tensors = hashlib.sha256()
    for value in [*module.parameters(), *module.buffers()]:
        if not nn.parameter.is_lazy(value):
            tensors.update(value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes())
    attributes = [
        re.sub(r" at 0x\w+", "", repr(value))
        for part in module.modules()
        for name, value in vars(part).items()
        if name != "training" and not name.startswith("_")
    ]
    code = [code_digest(part) for part in module.modules()]
    frozen = [name for name, value in module.named_parameters() if not value.requires_grad]
    return "custom " + digest(code, attributes, frozen, tensors.hexdigest())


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
