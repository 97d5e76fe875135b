"""Training on a GPU: a step beside a plain loop's, which keeps it busy, and beside a core's."""

import pickle
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

import elsewhere as ew
from elsewhere.core.inputs import as_floats
from elsewhere.features.backbones import image_models
from elsewhere.neural.trainer import Training
from elsewhere.study.design.options import Options
from elsewhere.study.execution.dispatch import UNIT_SECONDS
from elsewhere.study.execution.run_folder import RunFolder
from elsewhere.study.execution.trials import Split
from elsewhere.study.execution.units import Outcome, WorkUnit, run_unit, stretch
from elsewhere.study.search.plan import Plan
from perf.timing import OURS, PLAIN, compared, in_turn, seconds

BARE = {"emphasis": 1, "shift": 0, "checkpoints": 1}


def measure(options: Namespace) -> Iterator[str]:
    if not torch.cuda.is_available():
        yield "There is no CUDA device."
        return
    rng = np.random.default_rng(0)
    x = rng.integers(256, size=(6000, 3, 28, 28), dtype=np.uint8)
    digits = ew.read(x=x, y=rng.integers(10, size=len(x)), domain=np.arange(len(x)) % 3)
    yield torch.cuda.get_device_name()
    with tempfile.TemporaryDirectory() as name:
        photos, resnet = _photos(Path(name, "photos"), rng), _untrained("resnet50", Path(name, "resnet50"))
        works = {
            "compact-cnn": (digits, 100, {"encoder": "compact-cnn"}),
            "domainbed-cnn": (digits, 100, {"encoder": "domainbed-cnn"}),
            "resnet50": (photos, 8, {"encoder": resnet, "finetune": "all"}),
        }
        for title, (data, steps, network) in works.items():
            taken = in_turn(_steps(data, steps, network), options.rounds)
            yield f"{title}, a step: {compared({name: 1000 * each for name, each in taken.items()}, ' ms')}"


def pauses(options: Namespace) -> Iterator[str]:
    """What it costs to hand a ResNet-50's trial back and take it up again, beside the time between pauses."""
    with tempfile.TemporaryDirectory() as name:
        photos, resnet = (
            _photos(Path(name, "photos"), np.random.default_rng(0)),
            _untrained("resnet50", Path(name, "resnet50")),
        )
        tuned = {"encoder": resnet, "finetune": "all", "image_size": 32}
        plan = _plan(photos, {"batch_size": 4, "checkpoints": 1000}, tuned)
        prepared, folder = plan.splitter.prepare(Split(("0",), 0), "encoded"), RunFolder(Path(name))

        def pause() -> Outcome:
            unit = WorkUnit({"key": plan.methods[0]}, 999, True, folder.read_snapshot("stack"), 0)
            outcome = pickle.loads(pickle.dumps(run_unit(prepared, pickle.loads(pickle.dumps(unit)), "cpu")))
            folder.write_snapshot("stack", outcome.snapshot)
            return outcome

        weights = sum(each.numel() for each in plan.problem.encoder.parameters())
        pause()
        for _ in range(options.rounds):
            began, outcome = time.perf_counter(), pause()
            cost = time.perf_counter() - began - outcome.pace.training - outcome.pace.scoring
            between = UNIT_SECONDS * stretch(outcome.pace.setup, weights)
            size = len(outcome.snapshot.content) / 1e6
            yield f"{size:.0f} MB in {cost:.1f} s, every {between:.0f} s: {cost / between:.1%}"


def _plan(data: ew.Data, settings: dict[str, object], network: dict[str, object]) -> Plan:
    return Plan.of(
        data, Options(methods="erm", trials=1, test_domains="0", settings=settings, ordered=False, **network)
    )


def _steps(data: ew.Data, steps: int, network: dict[str, object]) -> dict[str, partial[float]]:
    """Ours draws, reads and augments each batch. The plain loop repeats one that is on the GPU already."""
    plan = _plan(data, BARE, network)
    plan.splitter.embed("cuda")
    prepared, erm = plan.splitter.prepare(Split(("0",), 0), "encoded"), plan.methods[0]

    def training(device: str, steps: int) -> Training:
        trial = erm.learner.method, erm.learner.recipe.fix({"steps": steps + 1}), 0
        return Training([trial], prepared.examples, plan.problem.encoder, 0, torch.device(device))

    def ours(device: str, steps: int) -> float:
        begun = training(device, steps)
        begun.advance(0)  # the first step sets things up
        return seconds(begun.advance) / steps

    def plain() -> float:
        model, rows = (
            training("cuda", steps).stack.trainee.network.train(),
            slice(erm.learner.recipe.batch_size),
        )
        x, y = (
            torch.tensor(each).cuda()
            for each in (as_floats(prepared.examples.x[rows]), prepared.examples.y[rows])
        )
        optimizer = torch.optim.AdamW(model.parameters())

        def train(steps: int) -> None:
            for _ in range(steps):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(x), y).backward()
                optimizer.step()
            torch.cuda.synchronize()

        train(1)
        return seconds(partial(train, steps)) / steps

    return {
        OURS: partial(ours, "cuda", steps),
        PLAIN: partial(plain),
        "one core": partial(ours, "cpu", -(-steps // 20)),
    }


def _photos(folder: Path, rng: np.random.Generator) -> ew.Data:
    for number in range(300):
        path = folder / str(number % 3) / str(number % 5) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(28, 28, 3), dtype=np.uint8)).resize((227, 227)).save(path)
    return ew.read(folder)


def _untrained(name: str, folder: Path) -> Path:
    """Speed does not depend on the weights, so none are downloaded."""
    timm = image_models.library(image_models.TIMM)
    timm.models.save_for_hf(timm.create_model(name), folder, safe_serialization=True)
    return folder
