"""A neural method and its recipe, as a learner."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import nn

from elsewhere.core.devices import repeatable, torch_threads
from elsewhere.core.errors import listing
from elsewhere.core.settings import Search
from elsewhere.core.tensors import looks_pretrained
from elsewhere.core.types import Json
from elsewhere.features.examples import (
    COLUMNS,
    EMBEDDINGS,
    PIXELS,
    SIGNALS,
    SMALL_ENCODERS,
    Examples,
    Problem,
)
from elsewhere.learners.learner import Learner, Run
from elsewhere.neural import domainbed_recipe
from elsewhere.neural.methods import ERM, Method, Penalised, TwinsERM
from elsewhere.neural.methods.method import CLASSES, FEATURES, GROUPS, NEEDS, SHORTCUT, VIEWS
from elsewhere.neural.recipe import (
    FeatureRecipe,
    ImageRecipe,
    LinearRecipe,
    Recipe,
    SignalRecipe,
    TableRecipe,
    TuningRecipe,
    checkpoint_steps,
)
from elsewhere.neural.trainer import NetworkRun, Training

# A stack saves the fixed cost of each operation. Past these sizes of one trial's step, that is too little to
# make up for falling out of the cache.
MOST_WEIGHTS, MOST_ACTIVATIONS = 100_000, 65_536


@dataclass(frozen=True)
class NeuralLearner(Learner):
    """Trains an encoder and a head on the loss of a method.

    Attributes:
        objective: the method, which says what to minimise.
        recipe: how to minimise it. All of a study's methods have the same one, and the same draws from it.
        encoder: a built-in encoder's name, or a module.
        as_domainbed: whether the method's search is to be DomainBed's.
    """

    objective: Method
    recipe: Recipe
    encoder: str | nn.Module
    as_domainbed: bool = False

    stepwise = True

    @classmethod
    def of(cls, method: Method, problem: Problem, steps: int | None) -> Self:
        """With the recipe for this kind of problem, less the defaults that it cannot bear."""
        recipe = _usual_recipe(problem)
        if recipe.ensemble > 1 and not problem.can_ensemble:
            recipe = recipe.fix({"ensemble": 1})
        if recipe.emphasis > 1 and not problem.target.classes:  # it would chase the outliers
            recipe = recipe.fix({"emphasis": 1})
        if recipe.shift and problem.is_augmented:
            recipe = recipe.fix({"shift": 0})
        recipe = recipe if steps is None else recipe.fix({"steps": steps})
        return cls(method, recipe, problem.encoder, problem.as_domainbed)

    @property
    def method(self) -> Method:
        return self.objective

    def values(self) -> Json:
        return self.method.values() | self.recipe.values()

    def values_in_effect(self, problem: Problem) -> Json:
        recipe, values = self.recipe, self.values()
        conditions = {
            ("shift", "flip"): problem.inputs == PIXELS,
            ("balance", "emphasis"): bool(problem.target.classes),
            ("shortcut_steps",): recipe.emphasis > 1 or SHORTCUT in self.method.needs(),
            ("check_shortcut",): recipe.emphasis > 1 and bool(problem.target.classes),
            ("hidden", "width"): self.encoder in ("mlp", "compact-cnn", "signal-cnn"),
            ("bins",): self.encoder == "mlp",
            ("domain_head",): values.get("objective") != "solved",
            ("precision",): recipe.precision != "full",
        }
        idle = {name for names, holds in conditions.items() if not holds for name in names}
        values["steps"] = recipe.total_steps(problem.n_rows)
        return {name: value for name, value in values.items() if name not in idle}

    def given(self) -> Json:
        return self.method.given() | self.recipe.given()

    def searches(self) -> dict[str, Search]:
        return self._searched.searches() | self.recipe.searches()

    @property
    def _searched(self) -> Method:
        return (
            domainbed_recipe.searched_as_there(self.method, self.recipe) if self.as_domainbed else self.method
        )

    def fix(self, values: Mapping[str, object]) -> Self:
        own = {name: value for name, value in values.items() if name in self.method.declared()}
        others = {name: value for name, value in values.items() if name not in own}
        return replace(self, objective=self.method.fix(own), recipe=self.recipe.fix(others))

    def draw(self, seed: int, trial: int) -> Self:
        return replace(self, objective=self._searched.draw(seed, trial), recipe=self.recipe.draw(seed, trial))

    def in_precision(self, fastest: str) -> Self:
        return self.fix({"precision": fastest}) if self.recipe.precision == "auto" else self

    def adapted_to(self, problem: Problem) -> Self:
        """A mix's columns alone are a table, and get a table's recipe."""
        if not (problem.view and problem.inputs == COLUMNS):
            return self
        return self.of(self.method, problem, None).fix(self.recipe.given())

    def obstacles(self, problem: Problem) -> Iterator[str]:
        """Yield each reason why the method cannot be trained on this problem."""
        needs = self.method.needs()
        if strange := sorted(needs - set(NEEDS)):
            yield f"needs {listing(strange)}, which is none of {listing(NEEDS)}."
        if VIEWS in needs and not (problem.is_augmented or self.recipe.shift or self.recipe.flip):
            yield "needs a second view of each row, and nothing augments these. Give a Dataset for training."
        if CLASSES in needs and not problem.target.classes:
            yield "is defined for classes only, and this is a regression."
        if FEATURES in needs and self.encoder == "linear":
            yield "works on hidden features, which the linear encoder lacks. Use --encoder mlp."
        if GROUPS in needs and not problem.has_pairs:
            yield "needs rows of one subject to pair. Name the column that they share with --group."
        if (self.recipe.shift or self.recipe.flip) and problem.inputs != PIXELS:
            yield "cannot shift or flip these inputs. That is for networks that train on pixels."
        is_from_scratch = not (problem.fine_tunes or "lr" in self.recipe.given())
        if is_from_scratch and isinstance(self.encoder, nn.Module) and looks_pretrained(self.encoder):
            yield (
                "would train your network from scratch, at a learning rate that undoes earlier training, and "
                "it looks pretrained. Give finetune='all' or 'none' (--finetune), or a rate of your own, as "
                "settings={'lr': 0.01} (--set lr=0.01)."
            )

    @property
    def uses_domains(self) -> bool:
        return type(self.method) is not ERM

    @property
    def changes_inputs(self) -> bool:
        return isinstance(self.method, TwinsERM) and type(self.method).transform is not TwinsERM.transform

    @property
    def weighs_classes(self) -> bool:
        return self.recipe.balance

    @property
    def needs_domains(self) -> bool:
        return not self.method.needs() & {SHORTCUT, GROUPS}

    @property
    def n_checkpoints(self) -> int:
        return self.recipe.checkpoints

    @property
    def ensemble_size(self) -> int:
        return self.recipe.ensemble

    def checkpoint_steps(self, n_rows: int) -> list[int]:
        return checkpoint_steps(self.method, self.recipe, n_rows)

    def without_warmup(self) -> Self:
        return self.fix({"warmup": 0}) if isinstance(self.method, Penalised) else self

    def stack_key(self, problem: Problem, n_rows: int) -> Hashable | None:
        """Trials stack if they differ only in floats, and their network is small."""
        recipe = self.recipe
        weights = recipe.hidden * (problem.row_size + recipe.hidden + recipe.width)
        activations = (recipe.batch_size or n_rows) * recipe.hidden
        # With the linear encoder, all trials share one pass over the rows.
        is_small = self.encoder == "linear" or (weights <= MOST_WEIGHTS and activations <= MOST_ACTIVATIONS)
        stacks = self.method.stacks and type(self.method).optimizers is Method.optimizers
        if not (stacks and self.encoder in SMALL_ENCODERS and is_small):
            return None
        return tuple(value for value in self.values().values() if not isinstance(value, float))

    def cost(self, n_trials: int) -> float:
        return 1 + n_trials / 4

    @contextmanager
    def computing(self, n_threads: int, device: str) -> Iterator[None]:
        with torch_threads(n_threads), repeatable(torch.device(device)):
            yield

    def start(self, trials: Sequence[tuple[Self, int]], examples: Examples, seed: int, device: str) -> Run:
        stacked = [(learner.method, learner.recipe, number) for learner, number in trials]
        return NetworkRun(Training(stacked, examples, self.encoder, seed, torch.device(device)))


def _usual_recipe(problem: Problem) -> Recipe:
    if problem.as_domainbed:
        return domainbed_recipe.recipe_for(problem)
    if problem.inputs == EMBEDDINGS:
        return FeatureRecipe()
    if problem.fine_tunes:
        return TuningRecipe()
    if problem.encoder == "linear":
        return LinearRecipe()
    if problem.inputs == PIXELS:
        return ImageRecipe()
    if problem.inputs == SIGNALS:
        return SignalRecipe()
    return TableRecipe() if problem.encoder == "mlp" else Recipe()
