"""The training loop.

The training loop as a run, which can pause after any step and go on in another process.
"""

import math
import time
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from elsewhere.core.devices import TRAINING_TYPES, borrowed_generator, repeatable
from elsewhere.core.inputs import Stream
from elsewhere.core.loaders import prefetched
from elsewhere.core.seeds import derive, generator
from elsewhere.core.tensors import as_safetensors, parse_tensors
from elsewhere.core.types import Json
from elsewhere.features.examples import CUSTOM, Examples, Predictor
from elsewhere.learners.learner import Checkpoint, Run
from elsewhere.learners.linear import fitted_head
from elsewhere.neural.closed_form import ClosedForm, has_closed_form
from elsewhere.neural.methods import ERM, METHODS, Method, TwinsERM
from elsewhere.neural.methods.method import SHORTCUT, Batch
from elsewhere.neural.networks.architecture import Architecture
from elsewhere.neural.networks.encoders import quantile_knots
from elsewhere.neural.networks.network import build_network
from elsewhere.neural.networks.numpy_predictor import TableNetwork, is_for_tables
from elsewhere.neural.networks.torch_predictor import FittedNetwork
from elsewhere.neural.recipe import Recipe, checkpoint_steps, ending_its_warmup
from elsewhere.neural.sampling import Sampler
from elsewhere.neural.shortcuts import is_safe_to_cancel, verdicts
from elsewhere.neural.stacking import LossScale, Stack, StackedOptimizer, Trainee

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
        self.is_emphasised: bool | None = None  # what `check_shortcut` has decided
        with borrowed_generator([device] if device.type == "cuda" else []):
            trainees = [self._trainee(number) for number in numbers]
        self.stack = Stack(trainees, [ending_its_warmup(m, self.total_steps) for m in methods], device)
        self.optimizer = StackedOptimizer(self.stack.weights, recipes, self.stack.trainee.named_buffers())
        self.loss_scale = LossScale(self.stack.weights) if self.recipe.precision == "half" else None
        self.terms: Tensors = {}  # each trial's means over the steps up to its next checkpoint, so far
        self.step_seconds: list[float] = []

        shape = examples.x.shape[1:], examples.target.n_outputs, examples.n_domains
        self.in_closed_form = (
            (encoder, device) == ("linear", CPU)
            and not isinstance(examples.x, Stream)
            and has_closed_form(self.method, *shape)
        )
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
        """Draw the steps' batches. They are made on first use, so `restore` can bring the verdicts first."""
        needs, recipe, examples = self.method.needs(), self.recipe, self.examples
        if self.shortcut is None and (recipe.emphasis > 1 or SHORTCUT in needs):
            self.shortcut = verdicts(self._brief_model(examples, None), examples)
            if recipe.check_shortcut and recipe.emphasis > 1 and examples.target.classes:
                rng = generator(self.seed, "check")
                self.is_emphasised = is_safe_to_cancel(
                    examples, self.shortcut.numpy(), recipe.emphasis, self._brief_model, rng
                )
        if self.is_emphasised is False:
            recipe = recipe.fix({"emphasis": 1})
        sampler = Sampler(examples, recipe, self.shortcut, needs, self.seed)
        if isinstance(self.examples.x, Stream):
            return prefetched(sampler.at, range(self.step, self.total_steps), self.device)
        # With `self` in it, the generator would form a cycle, and keep the rows and weights after the run.
        draw = partial(sampler.draw, self.generators["batches"], self.generators["partners"])
        return (draw() for _ in count())

    def _brief_model(self, examples: Examples, shortcut: Tensor | None) -> Predictor | None:
        """Train a shortcut model. Given such a model's verdicts, train twice as long and with emphasis."""
        recipe = self.recipe.brief()
        if shortcut is not None:
            recipe = recipe.fix({"steps": 2 * recipe.steps, "emphasis": self.recipe.emphasis})
        seed = derive(self.seed, SHORTCUT) if shortcut is None else derive(self.seed, SHORTCUT, "second")
        training = Training([(ERM(), recipe, 0)], examples, self.encoder, seed, self.device)
        training.shortcut = shortcut
        ((found,),) = training
        return found.predictor

    def _trainee(self, number: int) -> Trainee:
        self._reseed(derive(self.seed, "weights", number))
        custom = None if isinstance(self.encoder, str) else self.encoder
        network = build_network(self.architecture, custom, self.device)
        network.training_type = TRAINING_TYPES.get(self.recipe.precision)
        return Trainee(network, self.method, self.examples.n_domains, self.device)

    def _reseed(self, seed: int) -> None:
        (torch.default_generator.manual_seed if self.device == CPU else torch.manual_seed)(seed)

    def _start_head(self) -> None:
        """Here, and not where the split is prepared, since all other work would wait for it there."""
        if self.architecture.head == "linear" and (head := fitted_head(self.examples)):
            self.stack.start_head(*head)
            self.optimizer.average.copy_(self.optimizer.weights)

    def advance(self, deadline: float = math.inf) -> list[Checkpoint] | None:
        """Train until some trials are at a checkpoint. None if `time.perf_counter` passes the deadline."""
        starts = [max((step for step in stops if step <= self.step), default=0) for stops in self.stops]
        ends = [min(step for step in stops if step > self.step) for stops in self.stops]
        stop, share = min(ends), 1 / torch.tensor(np.subtract(ends, starts), device=self.device)
        if self.step == 0:
            self._start_head()
        drawn = self.batches
        self.stack.trainee.start_training(keeps_statistics=self.recipe.is_for_tuning)
        dropout, now = derive(self.seed, "dropout"), time.perf_counter()
        with repeatable(self.device), torch.enable_grad(), np.errstate(all="ignore"):
            while True:
                if self.in_closed_form:
                    gradient = self._closed_gradient(next(drawn), logged=self.step + 1 == stop)
                else:
                    self._reseed(dropout + self.step)
                    gradient = self._gradient(next(drawn), share)
                divisors = (
                    self.stack.decay_divisors(self.progress) if self.recipe.optimizer != "adamw" else None
                )
                self.optimizer.step(gradient, self.recipe.lr_factor(self.progress), divisors)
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
        counters: Json = {name: rng.bit_generator.state for name, rng in self.generators.items()}
        terms = {f"term.{name}": term for name, term in self.terms.items()}
        numbers, of_method = self.stack.trainee.own_state()
        tensors = self._by_trial() | terms | of_method
        if self.shortcut is not None:
            tensors[SHORTCUT] = self.shortcut
        counters |= {"is_emphasised": self.is_emphasised}
        return {"step": self.step, "terms": list(self.terms), "method": numbers, **counters}, tensors

    def restore(self, counters: Json, tensors: Tensors, rows: Sequence[int]) -> None:
        """Go on from a state in which these trials were the given rows."""
        self.optimizer.count, self.shortcut = counters["step"], tensors.get(SHORTCUT)
        self.is_emphasised = counters.get("is_emphasised")
        for name, rng in self.generators.items():
            rng.bit_generator.state = counters[name]
        for name, value in self._by_trial().items():
            value.copy_(tensors[name][list(rows)])
        self.stack.trainee.restore(tensors | counters.get("method", {}), self.device)
        self.terms = {name: tensors[f"term.{name}"][list(rows)].to(self.device) for name in counters["terms"]}

    def _by_trial(self) -> Tensors:
        return self.optimizer.tensors() | ({"loss scale": self.loss_scale.scale} if self.loss_scale else {})

    def _sample(self, batch: Batch, rng: np.random.Generator) -> Tensors:
        """NumPy draws in float64, which the network does not use, and MPS lacks."""
        drawn = self.method.sample(batch, self.stack.trainee.network.width, rng)
        tensors = {name: torch.as_tensor(value) for name, value in drawn.items()}
        return {n: (t.float() if t.dtype == torch.float64 else t).to(self.device) for n, t in tensors.items()}

    def _gradient(self, batch: Batch, share: Tensor) -> Tensor:
        moved = batch.to(self.device)
        if self.device == CPU:
            batch = moved
        elif type(self.method) in METHODS:  # their draws read no inputs, which may so stay bytes here
            batch = replace(batch, partner=moved.partner)
        else:
            batch = batch.to(CPU)
        terms = self.stack.terms(moved, self._sample(batch, self.generators["noise"]), self.progress)
        self.terms |= {name: self.terms.get(name, 0) + share * term.detach() for name, term in terms.items()}
        if self.loss_scale:
            return self.loss_scale.gradient(terms["loss"])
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
        if self.progress == 1:
            self.stack.trainee.require_updates(self.method)
        terms, due = self.terms, [self.step in stops for stops in self.stops]
        restarts = torch.tensor(due, device=self.device)
        self.terms = {name: term.masked_fill(restarts, 0) for name, term in terms.items()}
        finite = self.stack.weights.isfinite().all(1) & torch.stack(list(terms.values())).isfinite().all(0)
        decided = {} if self.is_emphasised is None else {"emphasised": float(self.is_emphasised)}
        return [
            Checkpoint(
                row,
                self.step,
                self.now(row) if finite[row] else None,
                {name: term[row].item() for name, term in terms.items()} | decided,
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
        n_outputs=examples.target.n_outputs,
        head=method.head_kind() or ("none" if name == "linear" else "linear"),
        width=recipe.width,
        hidden=recipe.hidden,
        knots=quantile_knots(x, recipe.bins, examples.person)
        if name == "mlp" and isinstance(x, np.ndarray)
        else (),
        context=method.context,
        context_rows=method.values().get("context_rows", 0),
    )


class NetworkRun(Run):
    def __init__(self, training: Training) -> None:
        self.training, self.step_seconds = training, training.step_seconds
        self.n_weights = training.stack.weights.shape[1]
        self.in_step = all(stops == training.stops[0] for stops in training.stops)

    @property
    def is_finished(self) -> bool:
        return self.training.progress == 1

    def progress(self, checkpoint: int) -> float:
        return self.training.step / self.training.step_of(checkpoint)

    def advance(self, deadline: float) -> list[Checkpoint]:
        return self.training.advance(deadline) or []

    def predictor(self, row: int) -> FittedNetwork:
        return self.training.now(row)

    def served(self, row: int) -> Predictor:
        fitted = self.predictor(row).on("cpu")
        if not is_for_tables(fitted.architecture):
            return fitted
        with borrowed_generator():
            as_built = build_network(fitted.architecture)
        if repr(fitted.network) != repr(as_built):  # a method's `parts` changed it
            return fitted
        return TableNetwork(
            fitted.architecture, {name: value.numpy() for name, value in fitted.state.items()}
        )

    def state(self, kept: Mapping[int, Predictor]) -> tuple[Json, bytes]:
        counters, tensors = self.training.state()
        for row, predictor in kept.items():
            assert isinstance(predictor, FittedNetwork)
            tensors |= {f"kept{row}.{name}": value for name, value in predictor.state.items()}
        towards = min(bisect_left(stops, self.training.step) for stops in self.training.stops)
        return counters | {"towards": towards}, as_safetensors(tensors)

    def restore(self, about: Json, content: bytes, rows: Sequence[int]) -> dict[int, Predictor]:
        tensors, kept = parse_tensors(content), dict[int, Predictor]()
        self.training.restore(about, tensors, rows)
        for row, prefix in enumerate(f"kept{earlier}." for earlier in rows):
            if state := {
                n.removeprefix(prefix): value for n, value in tensors.items() if n.startswith(prefix)
            }:
                kept[row] = self.training.fitted(state)
        return kept
