"""Can a site's score be told without its labels, with less error than by assuming the other sites' mean?

It reads the held-out predictions of every default run under `--keep`, such as those of `sites` and `signals`.
Each site's score is estimated from a sign that needs no label, calibrated on the run's other held-out sites.
The signs are the score that the model expects by its own probabilities (for a regression, the spread of its
predictions), and how far the other methods disagree with it.

A third sign is how many predictions stay the same after adapting without labels. That is what `monitor` uses,
so it is measured as it is shipped: each fold of a linear model fits its own line on its inner domains, and
gives an estimate only if the line beat their mean there.
"""

import json
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import elsewhere as ew
from elsewhere.core.types import Array, Json
from elsewhere.model.stages.stage import Rules, adapt_stages
from elsewhere.study.design.options import Options
from elsewhere.study.execution.placement import open_executor
from elsewhere.study.execution.run_folder import RunFolder
from elsewhere.study.results.new_site import LabelTrials, held_out_sites
from elsewhere.study.runner import Runner
from elsewhere.study.search.plan import Plan
from elsewhere.study.search.workload import PlannedWork
from perf import real_tables
from perf.real_tables import mean_over_tables

FEWEST_SITES, FEWEST_ROWS = 5, 30
MODELS, NO_MEMBERS = ("recommended", "linear", "trees"), {"recommended", "blend", "constant"}
PRIOR_SITES = 3  # a slope is shrunk as if so many more sites had shown none


def measure(options: Namespace) -> Iterator[str]:
    yield from _from_predictions(options)
    yield "from adapting: the sites that got an estimate, its error, that of the mean, and the sites covered"
    tables = (each for each in real_tables.entries(options) if each["metric"] == "accuracy")
    for entry in (*tables, *real_tables.of_kind("signals", options)):
        named = {key: entry[key] for key in ("target", "domain")} if "task" in entry else {}
        reading = {"group": "recording"} if entry["path"].endswith(".npz") else named
        yield from_adapting(ew.read(entry["path"], **reading, progress=False), options.keep, entry["name"])
    if options.digits:
        with tempfile.TemporaryDirectory() as folder:
            for file in options.digits.resolve().glob("*.wav"):
                digit, speaker, _ = file.name.split("_")
                (place := Path(folder, speaker, digit)).mkdir(parents=True, exist_ok=True)
                (place / file.name).symlink_to(file)
            yield from_adapting(ew.read(folder, progress=False), options.keep, "spoken-digits")


def from_adapting(data: ew.Data, keep: Path, name: str) -> str:
    plan, lines = Plan.of(data, Options(methods="linear", trials=1, ordered=False, progress=False)), []
    with open_executor(PlannedWork(plan), 1, "cpu") as executor:
        sites = held_out_sites(Runner(plan, RunFolder(keep / "unseen-scores" / name), executor).test()[0])
    for site in sites:
        trials, rows = LabelTrials(plan, site), np.arange(len(site.sample))
        adapted = adapt_stages(site.stages, trials.unlabelled(rows))
        if adapted.way and (line := Rules.of(site.stages).accuracy_line(len(rows))):
            before, after = (
                trials.predicted(rows, each).outputs.argmax(1) for each in (site.stages, adapted.stages)
            )
            lines.append(
                (np.mean(before == plan.data.y[site.sample]), *line.estimate(np.mean(before == after)))
            )
    if not lines:
        return f"{name}: 0 of {len(sites)}"
    true, estimate, low, high, mean = np.array(lines).T
    errors = ", ".join(f"{np.abs(each - true).mean():.3f}" for each in (estimate, mean))
    covered = np.sum((low <= true) & (true <= high))
    return f"{name}: {len(lines)} of {len(sites)}, {errors}, {covered} (mean width {np.mean(high - low):.3f})"


def _from_predictions(options: Namespace) -> Iterator[str]:
    runs = sorted(path.parent for path in options.keep.rglob("predictions.parquet"))
    found = pd.DataFrame([line for run in runs for line in _of_run(run)])
    if found.empty:
        yield f"needs finished runs under {options.keep}: python -m perf sites signals texts"
        return
    yield "mean absolute error of the estimate, over that of the other sites' mean"
    for (metric, model, way), part in found.groupby(["metric", "model", "way"]):
        yield f"{metric}, {model}, {way}: {mean_over_tables(part['ratio'])}"
    own = found[found["model"] == MODELS[0]]
    table = own.pivot_table("ratio", ["metric", "run", "sites"], "way").round(2)
    yield from table.to_string().splitlines()


def _of_run(run: Path) -> Iterator[Json]:
    summary = json.loads((run / "summary.json").read_text("utf-8"))
    metric, frame = summary["metric"], pd.read_parquet(run / "predictions.parquet")
    columns = list(frame.filter(like="probability_")) or ["prediction"]
    if metric not in ("accuracy", "auroc", "rmse") or (metric == "auroc" and len(columns) > 2):
        return
    rows = summary["methods"] | {"recommended": summary["recommended"]}
    for model in filter(rows.__contains__, MODELS):
        lines = []
        for site, here in frame.groupby("domain"):
            methods = {name: own[columns].to_numpy(float) for name, own in here.groupby("method")}
            own, score = methods[model], rows[model]["domains"].get(site)
            others = [each for name, each in methods.items() if name not in {model, *NO_MEMBERS}]
            if score is not None and len(own) >= FEWEST_ROWS:
                lines.append((score, _confidence(metric, own), _agreement(metric, own, others)))
        if len(lines) >= FEWEST_SITES:
            scores, *signs = np.array(lines).T
            about = {"run": run.parent.name if run.name == "run" else run.name, "sites": len(scores)}
            for way, ratio in _ratios(scores, dict(zip(("confidence", "disagreement"), signs, strict=True))):
                yield about | {"metric": metric, "model": model, "way": way, "ratio": ratio}


def _confidence(metric: str, own: Array) -> float:
    """The score that the model would get if its probabilities were true."""
    if metric == "auroc":
        return roc_auc_score(np.repeat([0, 1], len(own)), np.tile(own[:, 1], 2), sample_weight=own.T.ravel())
    return own.max(1).mean() if metric == "accuracy" else own.std()


def _agreement(metric: str, own: Array, others: list[Array]) -> float:
    """The score that the model would get if each other method were right, on average."""
    if metric == "rmse":
        return np.sqrt(np.mean([(own - other) ** 2 for other in others]))
    if metric == "accuracy":
        return np.mean([own.argmax(1) == other.argmax(1) for other in others])
    return np.mean([roc_auc_score(other[:, 1] >= np.median(other[:, 1]), own[:, 1]) for other in others])


def _ratios(scores: Array, signs: dict[str, Array]) -> Iterator[tuple[str, float]]:
    """Each site is estimated by a line through the others, with a fitted slope or with a slope of one."""
    others = [np.delete(np.arange(len(scores)), site) for site in range(len(scores))]
    mean = np.array([scores[rest].mean() for rest in others])
    for name, sign in signs.items():
        offsets = sign - np.array([sign[rest].mean() for rest in others])
        fitted = [max(np.polyfit(sign[rest], scores[rest], 1)[0], 0) for rest in others]
        shrunk = np.array(fitted) * (len(scores) - 1) / (len(scores) - 1 + PRIOR_SITES)
        for how, slope in {"fitted": shrunk, "shifted": 1}.items():
            errors = np.abs(mean + slope * offsets - scores)
            yield f"{name}, {how}", errors.mean() / np.abs(mean - scores).mean()
