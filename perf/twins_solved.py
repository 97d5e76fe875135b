"""`twins-solved` under each μ, and under rules that choose μ without the test domain.

Of equally good weights, a rule takes the largest.
"""

import time
from argparse import Namespace
from collections.abc import Iterator
from itertools import product
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import elsewhere as ew
from elsewhere.core.types import Array, Json
from elsewhere.features.examples import Examples
from elsewhere.learners import TwinsSolved
from perf import real_tables

WEIGHTS = (0, 1, 10, 1000)
DATA_SEEDS, ROWS = range(3000, 3030), 5000
TOLERANCE = 0.02  # of accuracy, given up on the training domains for a larger μ
BASELINES = ["linear", "trees", "forest", "kernel"]
QUIET = {"jobs": 1, "progress": False}


def linear(options: Namespace) -> Iterator[str]:
    yield f"test error ± its deviation over {len(DATA_SEEDS)} data seeds, from {ROWS:,} rows a domain"
    for example, environments in product(("2", "2s", "3", "3s"), (3, 6)):
        found = pd.DataFrame([_by_rule(example, environments, seed) for seed in DATA_SEEDS])
        errors = (f"{rule} {each.mean():.3f} ± {each.std():.3f}" for rule, each in found.items())
        yield f"example {example}, {environments} environments: {'; '.join(errors)}"


def _by_rule(example: str, environments: int, seed: int) -> dict[str, float]:
    data = ew.benchmark(f"linear-{example}", environments=environments, rows=ROWS * 5 // 4, seed=seed)
    is_seen, is_spare = data.domain < environments, np.arange(len(data)) % 5 == 0
    trials = [TwinsSolved(alignment=weight) for weight in WEIGHTS]

    def errors(training: Array, scored: Array) -> Array:
        domain = np.unique(data.domain[training], return_inverse=True)[1]
        examples = Examples(data.x[training], data.y[training], domain, data.target)
        logits = np.hstack([each.outputs(data.x[scored]) for each in trials[0].fit_all(trials, examples, 0)])
        return ((logits > 0) != data.y[scored, None]).mean(0)

    training = is_seen & ~is_spare
    test, validation = errors(training, ~is_seen), errors(training, is_seen & is_spare)
    left_out = [errors(training & (data.domain != each), data.domain == each) for each in range(environments)]
    began = time.process_time()
    trials[0].fit_all(
        trials[-1:], Examples(data.x[training], data.y[training], data.domain[training], data.target), 0
    )
    return {f"μ {weight}": error for weight, error in zip(WEIGHTS, test, strict=True)} | {
        "validation": test[_largest_within(validation, 0)],
        "leave-one-out": test[_largest_within(np.mean(left_out, 0), 0)],
        "validation with a tolerance": test[_largest_within(validation, TOLERANCE)],
        "seconds": time.process_time() - began,
    }


def _largest_within(errors: Array, tolerance: float) -> int:
    return int(np.flatnonzero(errors <= errors.min() + tolerance)[-1])


def real(options: Namespace) -> Iterator[str]:
    lines = real_tables.kept(options, "twins-solved", _of_a_table)
    if lines.empty:
        yield real_tables.LACKING
        return
    errors = lines.set_index("table")
    for row, reference in [*product(errors.columns[:-2], ["μ 1"]), ("blend with it", "blend")]:
        yield f"{row} over {reference}: {real_tables.mean_over_tables(errors[row] / errors[reference])}"


def wide(options: Namespace) -> Iterator[str]:
    """Signals and images. Every method has its first trial, since a search of them all is slow."""
    sets = {
        each["name"]: ew.read(each["path"], group="recording")
        for each in real_tables.of_kind("signals", options)
    }
    images = {folder.name: ew.read(folder) for folder in options.images}
    for name, data in (sets | images).items():
        methods = {"linear": "linear"} | _each_weight()
        study = ew.compare(
            data,
            methods,
            trials=1,
            # The quicker rule. The bearings' four domains have no recording to spare for validation.
            selection="training-domain" if len(data.domains) > 4 else None,
            encoder=options.encoder if name in images else None,
            save="linear",
            **QUIET,
        )
        yield f"{name}, accuracy in %: " + "; ".join(
            f"{row} {100 * study.scores['mean'][row]:.1f}" for row in methods
        )


def _each_weight() -> dict[str, object]:
    return {f"μ {weight}": TwinsSolved(alignment=weight) for weight in WEIGHTS}


def _of_a_table(entry: Json) -> list[Json]:
    """Each μ has its L2 penalty searched. The blend is of the four baselines, with and without the search."""
    data = ew.read(entry["path"], target=entry["target"], domain=entry["domain"], task=entry["task"])

    def errors(methods: object, **more: object) -> dict[str, float]:
        means = ew.compare(data, methods, metric=entry["metric"], ordered=False, **more, **QUIET).scores[
            "mean"
        ]
        return dict(means if entry["metric"] == "rmse" else 1 - means)

    alone = errors(_each_weight(), trials=4)
    with TemporaryDirectory() as folder:
        without = errors([*BASELINES, "blend"], out=folder)
        joined = errors([*BASELINES, "twins-solved", "blend"], out=folder)
    by_weight = {row: alone[row] for row in _each_weight()}
    others = {"searched": joined["twins-solved"], "linear": joined["linear"]}
    return [by_weight | others | {"blend": without["blend"], "blend with it": joined["blend"]}]
