"""Small problems that several test files share."""

import numpy as np
import pandas as pd

import elsewhere as ew
from elsewhere.core.examples import Examples
from elsewhere.core.task import Task
from elsewhere.study.plan import Plan
from elsewhere.training.trainer import Training

QUICK = {"trials": 2, "steps": 10, "jobs": 1, "progress": False}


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


def read_clinic(table, target="ill", **options):
    return ew.read(table, target=target, domain="site", drop="cost" if target == "ill" else "ill", **options)


def plan_of(data, methods, **options):
    defaults = dict.fromkeys(["metric", "selection", "steps", "settings", "encoder"])
    return Plan.of(data, methods=methods, **defaults | {"trials": 2, "seed": 0, "test_domains": ()} | options)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def examples(x, y, domain):
    """Integer targets are classes."""
    x, y = np.asarray(x, np.float32), np.asarray(y)
    if y.dtype.kind == "f":
        return Examples(x, y.astype(np.float32), np.asarray(domain), Task())
    return Examples(x, y.astype(np.int64), np.asarray(domain), Task(tuple(range(int(y.max()) + 1))))


def last_checkpoint(method, recipe, rows, encoder="linear", seed=0):
    *_, (checkpoint,) = Training([(method, recipe, 0)], rows, encoder, seed)
    return checkpoint


def slopes(predictor, n_columns):
    """The weights of a linear model with one output."""
    outputs = predictor.outputs(np.vstack([np.zeros(n_columns), np.eye(n_columns)]).astype(np.float32))[:, 0]
    return outputs[1:] - outputs[0]
