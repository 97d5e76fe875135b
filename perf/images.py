"""The CNN protocols. The long ones are timed over some steps and some images, and scaled to their length."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import elsewhere as ew
from elsewhere.core.inputs import as_floats
from elsewhere.neural.networks import encoders
from elsewhere.study.design.options import Options
from elsewhere.study.execution.trials import MAJOR, Split
from elsewhere.study.execution.units import Outcome, WorkUnit, run_unit
from elsewhere.study.search.plan import Plan
from elsewhere.study.search.workload import PlannedWork
from perf import peers
from perf.timing import OURS, PEER, PLAIN, compared, in_turn, seconds, spread

TIMED_STEPS, TIMED_IMAGES, ONE_IN = 12, 2560, 10
GOAL, LADDER = 0.83, (250, 500, 1000)
# The peers have no shortcut model, augmentation or averaging, so these timings do without them too.
BARE = {"emphasis": 1, "shift": 0, "averaging": 0, "lr": 3e-3, "weight_decay": 0.01}


@dataclass(frozen=True)
class Protocol:
    """A peer's run: `rows` from each of two domains in a step, and every image scored at each checkpoint."""

    encoder: Callable[[Sequence[int]], nn.Module]
    rows: int
    steps: int
    checkpoints: int

    def plain(self, data: ew.Data) -> float:
        _, *layers = self.encoder(data.schema.shape).children()  # in PyTorch's usual memory layout
        network = nn.Sequential(*layers, nn.Linear(128, len(data.target.classes)))
        optimizer = torch.optim.Adam(network.parameters())

        def update(batches: list[tuple[Tensor, Tensor]]) -> None:
            x, y = map(torch.cat, zip(*batches, strict=True))
            optimizer.zero_grad()
            nn.functional.cross_entropy(network.train()(x), y).backward()
            optimizer.step()

        @torch.no_grad()
        def score(loader: DataLoader) -> int:
            return sum(int((network.eval()(x).argmax(1) == y).sum()) for x, y in loader)

        return self._scaled(data, update, score)

    def peer(self, data: ew.Data, folder: Path, settings: dict[str, object]) -> float:
        algorithms, misc = peers.load(folder, "domainbed.algorithms", "domainbed.lib.misc")
        with redirect_stdout(None):
            erm = algorithms.ERM(
                data.schema.shape, len(data.target.classes), 2, settings | {"weight_decay": 0}
            )
        return self._scaled(data, erm.update, lambda loader: misc.accuracy(erm, loader, None, "cpu"))

    def _scaled(self, data: ew.Data, update: Callable, score: Callable) -> float:
        x, y = torch.from_numpy(as_floats(data.x[:TIMED_IMAGES])), torch.tensor(data.y[:TIMED_IMAGES])
        draws = torch.randint(len(x), (TIMED_STEPS + 1, 2, self.rows))
        _, *steps = (seconds(partial(update, [(x[rows], y[rows]) for rows in draw])) for draw in draws)
        checkpoint = seconds(lambda: score(DataLoader(TensorDataset(x, y), 64))) * len(data) / len(x)
        return self.steps * float(np.mean(steps)) + self.checkpoints * checkpoint


def colored_mnist(options: Namespace) -> Iterator[str]:
    data, protocol = ew.benchmark("colored-mnist"), Protocol(encoders.domainbed_cnn, 64, 5000, 50)
    part = replace(data, x=data.x[::ONE_IN], y=data.y[::ONE_IN], domain=data.domain[::ONE_IN])

    def ours() -> float:
        """With one checkpoint, the test domain is scored once. A whole run scores it twice at most."""
        settings = {"checkpoints": 1, "optimizer": "adam", "lr": 1e-3}
        total, outcome, _ = _trial(part, "-90%", 0, TIMED_STEPS + 1, "domainbed-cnn", settings)
        pace = outcome.pace
        rest = total - pace.training - pace.scoring
        scoring = ONE_IN * (protocol.checkpoints * pace.scoring + 2 * rest)
        return protocol.steps * pace.training / pace.steps + scoring

    contenders = {OURS: ours, PLAIN: partial(protocol.plain, data)}
    if options.domainbed:
        settings = {"lr": 1e-3, "nonlinear_classifier": False}
        contenders[PEER] = partial(protocol.peer, data, options.domainbed, settings)
    yield f"5,000 steps and 50 checkpoints: {compared(in_turn(contenders, options.rounds))}"


def cs_cmnist(options: Namespace) -> Iterator[str]:
    data, protocol = ew.benchmark("cs-cmnist"), Protocol(encoders.ahuja_cnn, 128, 2001, 2)
    contenders = {PLAIN: partial(protocol.plain, data)}
    if options.ib_irm:
        settings = {"lr": 0.1, "xylopt": 1, "xylnn": 1, "sch_size": 600}
        contenders[PEER] = partial(protocol.peer, data, options.ib_irm / "CS-CMNIST", settings)
    name, reference = list(contenders.items())[-1]
    contenders[f"{name} on two threads"] = partial(_on_two_threads, reference)
    theirs = in_turn(contenders, options.rounds)
    for steps in LADDER:
        runs = [_trial(data, "0%", seed, steps, None, {}) for seed in range(options.rounds)]
        times, _, accuracies = map(np.array, zip(*runs, strict=True))
        reached = f"accuracy {spread(100 * accuracies, '%')}"
        yield f"ERM, {steps} steps, {reached}: {compared({OURS: times} | theirs)}"
        if accuracies.min() >= GOAL:
            break


def _trial(
    data: ew.Data, held_out: str, seed: int, steps: int, encoder: str | None, settings: dict[str, object]
) -> tuple[float, Outcome, float]:
    """One trial as a study runs it: its seconds, and its test accuracy at the checkpoint that is chosen."""
    given = {
        "seed": seed,
        "steps": steps,
        "settings": BARE | settings,
        "encoder": encoder,
        "test_domains": [held_out],
    }
    plan = Plan.of(data, Options(methods="erm", trials=1, **given))
    unit, outcomes = (
        WorkUnit({"erm": plan.methods[0]}, PlannedWork(plan).last_checkpoint, True, None, np.inf),
        [],
    )
    taken = seconds(
        lambda: outcomes.append(
            run_unit(plan.splitter.prepare(Split((held_out,), 0), "encoded"), unit, "cpu")
        )
    )
    return taken, outcomes[0], outcomes[0].records[0].best(plan.metric).scores[MAJOR][held_out].metric


def _on_two_threads(work: Callable[[], float]) -> float:
    torch.set_num_threads(2)
    try:
        return work()
    finally:
        torch.set_num_threads(1)
