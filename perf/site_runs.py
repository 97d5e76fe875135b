"""One contender on one table, in a process of its own: python site_runs.py CONTENDER ENTRY FILE FOLDER

It imports nothing of `perf`, so that it runs under an earlier release, or in a peer's environment.
It writes each held-out domain's score to `scores.json` in the folder.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

PARTS = "TRAIN", "TEST"


def elsewhere(entry: dict, file: Path, folder: Path) -> dict:
    import elsewhere as ew

    data = ew.read(file, target=entry["target"], domain=entry["domain"], task=entry["task"])
    # The peers hold out whole domains and no time, and the folds must be equal.
    data = replace(data, time=None) if getattr(data, "time", None) else data
    options = {"metric": entry["metric"], "ordered": False, "jobs": 1, "progress": False}
    summary = ew.compare(data, out=folder / "run", **options).summary
    rows = summary["methods"] | {"recommended": summary["recommended"]}
    return {
        "scores": {name: row["domains"] for name, row in rows.items()},
        "folds": [fold["held_out"] for fold in summary["folds"]],
    }


def autogluon(entry: dict, file: Path, folder: Path) -> dict:
    """On the entry's `folds`, with its medium preset less FastAI. It is not told the domains."""
    from autogluon.tabular import TabularPredictor

    table, scores = pd.read_csv(file, dtype={entry["domain"]: str}), {}
    sites = table.pop(entry["domain"])
    metric = {"auroc": "roc_auc", "rmse": "root_mean_squared_error"}.get(entry["metric"], entry["metric"])
    task = "regression" if entry["task"] == "regression" else None
    for number, held_out in enumerate(entry["folds"]):
        predictor = TabularPredictor(entry["target"], task, metric, str(folder / str(number)), verbosity=0)
        training = table[~sites.isin(held_out)]
        predictor.fit(training, presets="medium_quality", excluded_model_types=["FASTAI"], num_cpus=1)
        for site in held_out:
            rows = table[sites == site]
            is_defined = metric != "roc_auc" or rows[entry["target"]].nunique() > 1
            found = predictor.evaluate(rows, auxiliary_metrics=False)[metric] if is_defined else None
            scores[site] = found and abs(found)
    return {"scores": {"recommended": scores}, "folds": entry["folds"]}


def minirocket(entry: dict, file: Path, folder: Path) -> dict:
    """On the entry's `folds` of an `.npz` of signals, at aeon's defaults."""
    from aeon.classification.convolution_based import MiniRocketClassifier

    arrays, scores = np.load(file), {}
    x, y, sites = arrays["x"].astype(np.float32), arrays["y"], arrays["domain"].astype(str)
    for held_out in entry["folds"]:
        training = ~np.isin(sites, held_out)
        classifier = MiniRocketClassifier(random_state=0).fit(x[training], y[training])
        scores |= {site: classifier.score(x[sites == site], y[sites == site]) for site in held_out}
    return {"scores": {"minirocket": scores}, "folds": entry["folds"]}


def minirocket_on_ts(entry: dict, file: Path, folder: Path) -> dict:
    """On the published parts of the entry's `sets`, in the folder `file`, with each of its `seeds`.

    It needs one length, so unequal cases are padded with zeros, and again stretched.
    """
    from aeon.classification.convolution_based import MiniRocketClassifier
    from aeon.datasets import load_from_ts_file
    from aeon.transformations.collection.unequal_length import Padder, Resizer

    scores = {}
    for name in entry["sets"]:
        (x, y), (new, truth) = (load_from_ts_file(str(file / name / f"{name}_{part}.ts")) for part in PARTS)
        lengths = {case.shape[1] for case in [*x, *new]}
        forms = {"padded": Padder(max(lengths)), "stretched": Resizer(max(lengths))}
        for form, equal in forms.items() if len(lengths) > 1 else [("as it is", None)]:
            train, test = (np.array(equal.fit_transform(each)) if equal else each for each in (x, new))
            scores.setdefault(name, {})[form] = [
                MiniRocketClassifier(random_state=seed).fit(train, y).score(test, truth)
                for seed in entry["seeds"]
            ]
    return {"scores": scores}


if __name__ == "__main__":
    contender, entry, file, folder = sys.argv[1:]
    run = {each.__name__: each for each in (elsewhere, autogluon, minirocket, minirocket_on_ts)}[contender]
    result = run(json.loads(entry), Path(file), Path(folder))
    Path(folder, "scores.json").write_text(json.dumps(result))
