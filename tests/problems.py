"""Small problems that several test files share."""

import signal
from contextlib import contextmanager

import numpy as np
import pandas as pd
import torch

import elsewhere as ew
from elsewhere.features.examples import Examples
from elsewhere.features.feature_plan import FeaturePlan
from elsewhere.features.preprocessing import Preprocessor
from elsewhere.neural.networks.network import build_network
from elsewhere.neural.recipe import Recipe
from elsewhere.neural.sampling import Sampler
from elsewhere.neural.stacking import Stack, Trainee
from elsewhere.neural.trainer import Training, architecture_of
from elsewhere.study.design.options import Options
from elsewhere.study.search.plan import Plan
from elsewhere.targets import Classification, Regression

QUICK = {"trials": 2, "steps": 10, "jobs": 1, "progress": False}
ONCE = QUICK | {"trials": 1}
SHORT = Recipe(steps=10, batch_size=48, shortcut_steps=10)


def clinic_table(sites="abcd", rows=60, seed=0):
    """Numbers, categories and missing cells, with a class `ill` and a number `cost` to predict."""
    rng, n = np.random.default_rng(seed), rows * len(sites)
    dose, ward = rng.normal(size=n), rng.choice(["east", "west", "north"], n)
    cost = 100 + 20 * dose + 10 * (ward == "east") + rng.normal(0, 5, n)
    return pd.DataFrame(
        {
            "site": np.repeat(list(sites), rows),
            "dose": dose.round(3),
            "age": np.where(rng.random(n) < 0.1, np.nan, rng.uniform(20, 90, n).round(1)),
            "ward": np.where(rng.random(n) < 0.1, None, ward),
            "cost": cost.round(2),
            "ill": np.where(cost > 103, "yes", "no"),
        }
    )


def shifted_sites(count=6, rows=200, spread=1.0, seed=0):
    """Each site has its own intercept, which no input tells. `ill` and `cost` are both noisy."""
    rng, n = np.random.default_rng(seed), rows * count
    dose, age, ward = (
        rng.normal(size=n),
        rng.uniform(20, 90, n).round(),
        rng.choice(["east", "west", "north"], n),
    )
    score = 1.5 * dose + (age - 55) / 25 + (ward == "east") + spread * rng.normal(size=count).repeat(rows)
    return pd.DataFrame(
        {
            "site": np.repeat([f"s{number}" for number in range(count)], rows),
            "dose": dose.round(3),
            "age": age,
            "ward": ward,
            "cost": (100 + 10 * score + rng.normal(0, 5, n)).round(2),
            "ill": np.where(score + rng.logistic(size=n) > 0, "yes", "no"),
        }
    )


def read_clinic(table, target="ill", **options):
    return ew.read(table, target=target, domain="site", drop="cost" if target == "ill" else "ill", **options)


def plan_of(data, methods, **options):
    usual = {"methods": methods, "trials": 2, "ordered": False, "progress": False}
    return Plan.of(data, Options(**usual | options))


def preprocessor_of(data, rows=None):
    """Fitted on some rows of a table or an array, or on all."""
    featurizers = FeaturePlan.of(data, None, None, None).featurizers
    return Preprocessor.fit(featurizers, data.inputs, data, np.arange(len(data)) if rows is None else rows)


def features_of(data):
    return preprocessor_of(data).features(data.inputs)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def files_of_at_most(size):
    """A longer write fails, as on a full disk."""
    import resource  # not on Windows

    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def examples(x, y, domain):
    """Integer targets are classes."""
    x, y = np.asarray(x, np.float32), np.asarray(y)
    if y.dtype.kind == "f":
        return Examples(x, y.astype(np.float32), np.asarray(domain), Regression())
    return Examples(x, y.astype(np.int64), np.asarray(domain), Classification(tuple(range(int(y.max()) + 1))))


def last_checkpoint(method, recipe, rows, encoder="linear", seed=0):
    *_, (checkpoint,) = Training([(method, recipe, 0)], rows, encoder, seed)
    return checkpoint


def slopes(predictor, n_columns):
    """The weights of a linear model with one output."""
    outputs = predictor.outputs(np.vstack([np.zeros(n_columns), np.eye(n_columns)]).astype(np.float32))[:, 0]
    return outputs[1:] - outputs[0]


def easy(task, n=300):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 4))
    y = {"binary": x[:, 0] > 0, "classes": x[:, :3].argmax(1), "regression": x[:, 0] - 0.5 * x[:, 1]}[task]
    return examples(x, y, np.minimum(np.arange(n) // 40, 2))


def outputs(method, rows, recipe=SHORT, encoder="mlp"):
    return last_checkpoint(method, recipe, rows, encoder).predictor.outputs(rows.x)


def build(method, rows, device="cpu", encoder="mlp"):
    torch.manual_seed(0)
    network = build_network(architecture_of(encoder, method, SHORT, rows))
    stack = Stack(
        [Trainee(network, method, rows.n_domains, torch.device(device))], [method], torch.device(device)
    )
    rng = np.random.default_rng(0)
    shortcut = torch.from_numpy(rng.random(len(rows.y), dtype=np.float32))
    batch = Sampler(rows, SHORT, shortcut).draw(rng)
    drawn = {name: value.to(device) for name, value in method.sample(batch, network.width, rng).items()}
    return stack, batch.to(torch.device(device)), drawn
