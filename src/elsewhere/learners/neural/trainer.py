"""The training loop."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from elsewhere.core.encoders import CUSTOM
from elsewhere.core.examples import Examples
from elsewhere.core.seeds import derive, generator
from elsewhere.core.types import Json
from elsewhere.learners.base import Checkpoint
from elsewhere.learners.neural.checkpoints import checkpoint_steps, ending_its_warmup
from elsewhere.learners.neural.linear import ClosedForm, has_closed_form
from elsewhere.learners.neural.optimizer import Optimizer
from elsewhere.learners.neural.recipe import Recipe
from elsewhere.learners.neural.sampling import batches, with_partners
from elsewhere.learners.neural.shortcuts import verdicts
from elsewhere.learners.neural.stack import Stack, Trainee
from elsewhere.methods import ERM, Method, TwinsERM
from elsewhere.methods.base import GROUPS, SHORTCUT
from elsewhere.methods.batch import Batch
from elsewhere.networks.architecture import Architecture
from elsewhere.networks.encoders import quantile_knots
from elsewhere.networks.fitted import FittedNetwork
from elsewhere.networks.network import build_network
from elsewhere.tensors.devices import is_mixed, repeatable
from elsewhere.tensors.threads import borrowed_generator

CPU = torch.device("cpu")
FULL_BATCH_PAIRINGS = 16

Tensors: TypeAlias = dict[str, Tensor]


class Training:
    """Trials that differ only in float settings. They can stop after any step, and go on in another process.

    A trial is a method, a recipe and its number in the search, which seeds its initial weights.
    `stops` has the steps of each trial's checkpoints, which differ where their warm-ups do.
    """

    def __init__(
        self,
        trials: Sequence[tuple[Method, Recipe, int]],
        examples: Examples,
        encoder: str | nn.Module,
        seed: int,
        device: torch.device = CPU,
    ) -> None:
        methods, recipes, numbers = zip(*trials, strict=True)
        self.method, self.recipe, self.device, self.seed = methods[0], recipes[0], device, seed
        self.architecture = describe(encoder, self.method, self.recipe, examples)
        self.total_steps: int = self.recipe.total_steps(len(examples.y))
        self.stops = [checkpoint_steps(method, recipe, len(examples.y)) for method, recipe, _ in trials]
        self.generators = {name: generator(seed, name) for name in ("batches", "noise", "partners")}
        self.examples, self.encoder = examples, encoder
        self.shortcut: Tensor | None = None
        trainees = []
        with borrowed_generator():
            for number in numbers:
                torch.default_generator.manual_seed(derive(seed, "weights", number))
                network = build_network(self.architecture, None if isinstance(encoder, str) else encoder)
                if examples.head and self.architecture.head == "linear":
                    weight, bias = map(torch.tensor, examples.head)
                    network.head[0].load_state_dict({"weight": weight, "bias": bias})
                network.mixed = is_mixed(self.recipe.precision, device)
                trainees.append(Trainee(network, self.method.parts(network, examples.n_domains)))
        self.stack = Stack(trainees, [ending_its_warmup(m, self.total_steps) for m in methods], device)
        self.optimizer = Optimizer(self.stack.weights, recipes, self.stack.trainee.named_buffers())
        self.terms: Tensors = {}  # each trial's means over the steps up to its next checkpoint, so far
        self.step_seconds: list[float] = []

        shape = examples.x.shape[1:], examples.task.n_outputs, examples.n_domains
        self.in_closed_form = encoder == "linear" and device == CPU and has_closed_form(self.method, *shape)
        self.floats = {name: values.cpu().numpy() for name, values in self.stack.floats.items()}
        self.full_batch: ClosedForm | None = None

    @property
    def step(self) -> int:
        return self.optimizer.count

    @property
    def progress(self) -> float:
        return self.step / self.total_steps

    def step_of(self, checkpoint: int) -> int:
        """The step by which every trial has reached a checkpoint, or its own last one."""
        return max(stops[: checkpoint + 1][-1] for stops in self.stops)

    @cached_property
    def batches(self) -> Iterator[Batch]:
        """Made on first use, when `restore` has had its chance to bring the shortcut model's verdicts."""
        needs = self.method.needs()
        if self.shortcut is None and (self.recipe.emphasis > 1 or SHORTCUT in needs):
            brief = [(ERM(), self.recipe.brief(), 0)]
            ((found,),) = Training(
                brief, self.examples, self.encoder, derive(self.seed, SHORTCUT), self.device
            )
            self.shortcut = verdicts(found.predictor, self.examples)
        drawn = batches(self.examples, self.recipe, self.generators["batches"], self.shortcut)
        if GROUPS in needs:
            return with_partners(drawn, self.examples, self.recipe, self.generators["partners"], self.seed)
        return drawn

    def advance(self, deadline: float = math.inf) -> list[Checkpoint] | None:
        """Train until some trials are at a checkpoint. None if `time.perf_counter` passes the deadline."""
        starts = [max((step for step in stops if step <= self.step), default=0) for stops in self.stops]
        ends = [min(step for step in stops if step > self.step) for stops in self.stops]
        stop, share = min(ends), 1 / torch.tensor(np.subtract(ends, starts), device=self.device)
        self.stack.trainee.start_training()
        drawn = self.batches
        dropout, now = derive(self.seed, "dropout"), time.perf_counter()
        reseed = torch.default_generator.manual_seed if self.device == CPU else torch.manual_seed
        with repeatable(self.device), torch.enable_grad(), np.errstate(all="ignore"):
            while True:
                if self.in_closed_form:
                    gradient = self._closed_gradient(next(drawn), logged=self.step + 1 == stop)
                else:
                    reseed(dropout + self.step)
                    gradient = self._gradient(next(drawn), share)
                self.optimizer.step(gradient, self.recipe.lr_factor(self.progress))
                before, now = now, time.perf_counter()
                self.step_seconds.append(now - before)
                if self.step == stop:
                    return self._checkpoint()
                if now > deadline:
                    return None

    def now(self, row: int) -> FittedNetwork:
        statistics = {name: rows[row] for name, rows in self.optimizer.statistics.items()}
        return self.fitted(self.stack.network_state(self.optimizer.average[row], statistics))

    def fitted(self, state: Tensors) -> FittedNetwork:
        on_device = {name: value.to(self.device) for name, value in state.items()}
        return FittedNetwork(self.architecture, self.stack.trainee.network, on_device)

    def state(self) -> tuple[Json, Tensors]:
        """All that `restore` needs."""
        counters = {name: rng.bit_generator.state for name, rng in self.generators.items()}
        terms = {f"term.{name}": term for name, term in self.terms.items()}
        tensors = self.optimizer.tensors() | terms | self._buffers()
        if self.shortcut is not None:
            tensors[SHORTCUT] = self.shortcut
        return {"step": self.step, "terms": list(self.terms), **counters}, tensors

    def restore(self, counters: Json, tensors: Tensors, rows: Sequence[int]) -> None:
        """Go on from a state in which these trials were the given rows."""
        self.optimizer.count, self.shortcut = counters["step"], tensors.get(SHORTCUT)
        for name, rng in self.generators.items():
            rng.bit_generator.state = counters[name]
        for name, value in self.optimizer.tensors().items():
            value.copy_(tensors[name][list(rows)])
        for name, value in self._buffers().items():
            value.copy_(tensors[name])
        self.terms = {name: tensors[f"term.{name}"][list(rows)].to(self.device) for name in counters["terms"]}

    def _buffers(self) -> Tensors:
        return dict(self.stack.trainee.named_buffers(prefix="buffer"))

    def _sample(self, batch: Batch, rng: np.random.Generator) -> Tensors:
        drawn = self.method.sample(batch, self.stack.trainee.network.width, rng)
        return {name: value.to(self.device) for name, value in drawn.items()}

    def _gradient(self, batch: Batch, share: Tensor) -> Tensor:
        drawn = self._sample(batch, self.generators["noise"])
        terms = self.stack.terms(batch.to(self.device), drawn, self.progress)
        self.terms = {name: self.terms.get(name, 0) + share * term.detach() for name, term in terms.items()}
        return torch.autograd.grad(terms["loss"].sum(), self.stack.weights)[0]

    def _closed_gradient(self, batch: Batch, logged: bool) -> Tensor:
        if not self.recipe.repeats_one_batch:
            form = self._closed_form(batch, self.generators["noise"], 1)
        else:  # drawing pairs would cost far more than the step, so a full batch keeps its first ones
            form = self.full_batch = self.full_batch or self._closed_form(
                batch, generator(self.seed, "noise"), FULL_BATCH_PAIRINGS
            )
        gradient, terms = form(self.optimizer.weights.numpy().astype(float), self.progress, logged)
        self.terms = {name: torch.from_numpy(term) for name, term in terms.items()}
        return torch.from_numpy(gradient.astype(np.float32))

    def _closed_form(self, batch: Batch, rng: np.random.Generator, pairings: int) -> ClosedForm:
        draws = range(pairings if isinstance(self.method, TwinsERM) else 0)
        return ClosedForm(
            self.method, self.floats, batch, [self._sample(batch, rng)["partner"] for _ in draws]
        )

    def _checkpoint(self) -> list[Checkpoint]:
        terms, due = self.terms, [self.step in stops for stops in self.stops]
        restarts = torch.tensor(due, device=self.device)
        self.terms = {name: term.masked_fill(restarts, 0) for name, term in terms.items()}
        finite = self.stack.weights.isfinite().all(1) & torch.stack(list(terms.values())).isfinite().all(0)
        return [
            Checkpoint(
                row,
                self.step,
                self.now(row) if finite[row] else None,
                {name: term[row].item() for name, term in terms.items()},
            )
            for row in range(len(due))
            if due[row]
        ]

    def __iter__(self) -> Iterator[list[Checkpoint]]:
        """At each remaining step that has a checkpoint, the trials whose checkpoint it is."""
        while self.progress < 1:
            yield self.advance() or []


def describe(encoder: str | nn.Module, method: Method, recipe: Recipe, examples: Examples) -> Architecture:
    name, x = encoder if isinstance(encoder, str) else CUSTOM, examples.x
    return Architecture(
        encoder=name,
        shape=x.shape[1:],
        n_outputs=examples.task.n_outputs,
        head=method.head_kind() or ("none" if name == "linear" else "linear"),
        width=recipe.width,
        hidden=recipe.hidden,
        knots=quantile_knots(x, recipe.bins) if name == "mlp" and isinstance(x, np.ndarray) else (),
        context=method.context,
    )
