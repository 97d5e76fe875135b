"""What the check of the shortcut decides, and what that is worth where the easiest cue is the cause."""

import os
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import elsewhere as ew
from elsewhere.data.benchmarks import digits
from elsewhere.data.dataset import Data

ROWS = 2000  # in each domain
ONE_TRIAL = {"trials": 1, "selection": "training-domain", "refit": False, "jobs": 1, "progress": False}


def brightness(spreads: list[float], flips: list[float]) -> Data:
    """Return noise whose brightness tells the class. Each domain has its spread and share of wrong labels."""
    rng, domain = np.random.default_rng(0), np.arange(3).repeat(ROWS)
    y = rng.integers(2, size=len(domain))
    level = 2 * y - 1 + rng.normal(size=len(y)) * np.array(spreads)[domain]
    x = 0.3 * (rng.normal(size=(len(y), 1, 12, 12)) + level[:, None, None, None])
    return ew.read(
        x=x.astype(np.float32), y=y ^ (rng.random(len(y)) < np.array(flips)[domain]), domain=domain
    )


def noisy_digits(share: float) -> Data:
    """Return plain digits, of which a share have a random label."""
    images, labels = (each[: 3 * ROWS] for each in digits.MNIST.load(Path(os.environ["ELSEWHERE_DATA"])))
    rng = np.random.default_rng(0)
    y = np.where(rng.random(len(labels)) < share, rng.integers(10, size=len(labels)), labels)
    return ew.read(x=images[:, None], y=y, domain=np.arange(3).repeat(ROWS))


def outcome(data: Data, settings: dict[str, object], **more: object) -> str:
    """Return ERM's accuracy at the test domain, and whether the check left emphasis on."""
    study = ew.compare(data, "erm", settings={"checkpoints": 1} | settings, **ONE_TRIAL, **more)
    decided = study.trials.query("quantity == 'emphasised'")["value"]
    return f"{study.scores.loc['erm', 'mean']:.3f}" + "".join(" (on)" if on else " (off)" for on in decided)


def measure(options: Namespace) -> Iterator[str]:
    """Yield each true cause's accuracy with and without the check, and each shortcut's with the check."""
    causes = {
        "brightness, a tenth of the labels wrong": brightness([0.1] * 3, [0.1] * 3),
        "brightness, 5% and 15% wrong": brightness([0.1] * 3, [0.05, 0.15, 0.1]),
        "brightness that overlaps": brightness([0.5, 0.9, 0.7], [0] * 3),
        "digits, 5% of the labels random": noisy_digits(0.05),
        "digits, 1.5% of the labels random": noisy_digits(0.015),
    }
    for title, data in causes.items():
        checked, always = (outcome(data, {"check_shortcut": c}, test_domains="2") for c in (True, False))
        yield f"{title}: {checked}, and {always} without the check"
    for name in ("cs-cmnist", "cs-fashion"):
        yield f"{name}: {outcome(ew.benchmark(name), {})}"
    colored = outcome(
        ew.benchmark("colored-mnist"), {"shift": 0}, test_domains="-90%", encoder="mlp", steps=600
    )
    yield f"colored-mnist: {colored}"
