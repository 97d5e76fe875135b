"""The training loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import nn

from elsewhere.core.examples import Examples, Predictor
from elsewhere.core.seeds import derive, generator
from elsewhere.methods import Method
from elsewhere.networks.encoders import quantile_knots
from elsewhere.networks.network import CUSTOM, Architecture, FittedNetwork
from elsewhere.training.optimizer import Optimizer
from elsewhere.training.recipe import Recipe
from elsewhere.training.sampling import batches
from elsewhere.training.stack import Stack, Trainee

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Checkpoint:
    """One trial at one step. The predictor is None once the trial has diverged."""

    step: int
    progress: float
    predictor: Predictor | None
    terms: dict[str, float]


def train(
    trials: Sequence[tuple[Method, Recipe, int]],
    examples: Examples,
    encoder: str | nn.Module,
    seed: int,
    device: torch.device = CPU,
) -> Iterator[list[Checkpoint]]:
    """Train trials that differ only in float settings, and yield all of them at each checkpoint.

    A trial is a method, a recipe and its number in the search, which seeds its initial weights.
    """
    methods, recipes, numbers = zip(*trials, strict=True)
    method, recipe = methods[0], recipes[0]
    architecture = describe(encoder, method, recipe, examples)
    checkpoints = recipe.checkpoints(len(examples.y))
    stream = batches(examples, recipe.batch_size, generator(seed, "batches"))
    noise = generator(seed, "noise")

    # Initial weights, and dropout in a user's network, can only draw from PyTorch's global generator.
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        trainees = []
        for number in numbers:
            torch.default_generator.manual_seed(derive(seed, "weights", number))
            network = architecture.build(None if isinstance(encoder, str) else encoder)
            trainees.append(Trainee(network, method.parts(network, examples.n_domains)))
        stack = Stack(trainees, methods, device)
        optimizer = Optimizer(stack.weights, recipes)
        network = stack.trainee.network

        for start, stop in zip([0, *checkpoints], checkpoints, strict=False):
            (torch.default_generator if device == CPU else torch).manual_seed(derive(seed, "dropout", start))
            stack.trainee.start_training()
            totals: dict[str, torch.Tensor] = {}
            for step in range(start, stop):
                batch, progress = next(stream), step / checkpoints[-1]
                drawn = {
                    name: value.to(device)
                    for name, value in method.sample(batch, network.width, noise).items()
                }
                with torch.enable_grad():
                    terms = stack.terms(batch.to(device), drawn, progress)
                    (gradient,) = torch.autograd.grad(terms["loss"].sum(), stack.weights)
                optimizer.step(gradient, recipe.lr_factor(progress))
                totals = {name: totals.get(name, 0) + term.detach() for name, term in terms.items()}

            finite = stack.weights.isfinite().all(1) & torch.stack(list(totals.values())).isfinite().all(0)
            yield [
                Checkpoint(
                    stop,
                    stop / checkpoints[-1],
                    FittedNetwork(architecture, network, stack.network_state(row)) if finite[row] else None,
                    {name: total[row].item() / (stop - start) for name, total in totals.items()},
                )
                for row in range(len(trials))
            ]
            if not finite.any():
                return


def describe(encoder: str | nn.Module, method: Method, recipe: Recipe, examples: Examples) -> Architecture:
    name = encoder if isinstance(encoder, str) else CUSTOM
    return Architecture(
        encoder=name,
        shape=examples.x.shape[1:],
        n_outputs=examples.task.n_outputs,
        head=method.head_kind() or ("none" if name == "linear" else "linear"),
        width=recipe.width,
        hidden=recipe.hidden,
        knots=quantile_knots(examples.x, recipe.bins) if name == "mlp" else (),
    )
