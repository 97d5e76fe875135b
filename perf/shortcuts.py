"""IIB and Twins on two real shortcuts, beside ERM, GroupDRO, JTT and DFR.

This plan was fixed before any test score was seen.

- The score is the accuracy on the held-out rows that contradict the shortcut: all of BAR's test images, and
  CEBaB's rows in conflict. The worst subgroup and the mean are shown too, and decide nothing.
- The goal is a lead of three points over plain ERM, whose 95% interval excludes zero. The intervals are not
  corrected for their number.
- Within an arm, every method has the same encoder, recipe, seeds and number of trials. Its trial and its
  checkpoint are chosen by the worst subgroup of the training domains' validation rows.
- IIB and Twins each get the one form that suits the data. BAR has a single training domain, so IIB infers two
  and Twins mines its pairs. On CEBaB, Twins pairs a review with its edits. IIB has our `solved` objective.
- GroupDRO and DFR need groups. On CEBaB they are told which training rows are in conflict, as their domains.
  So are ERM, IIB and Twins in rows of their own. BAR has no such labels, so its groups are the classes.
- A round scores every held-out row once. Over three rounds, each held-out domain meets the seeds 0, 1 and 2.

Each study has a folder under `--keep`, so a run that is stopped goes on where it was.
"""

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import elsewhere as ew
from elsewhere.core.types import Array, Json

SEEDS, GOAL = 3, 0.03
REFERENCE = "erm"


@dataclass(frozen=True)
class Arm:
    """A benchmark with an encoder. `plain` methods get its own domains, and `told` methods the groups."""

    benchmark: str
    options: Json
    plain: Json
    told: Json


def _bar(**options: object) -> Arm:
    plain = {
        "erm": "erm",
        "iib, inferred domains": ew.IIB(domains="inferred"),
        "twins, mined pairs": ew.TwinsERM(pairs="mined"),
        "jtt": "jtt",
        "dfr, by class": "dfr",
    }
    return Arm("bar", {"encoder": "resnet18"} | options, plain, {"groupdro, by class": "groupdro"})


def _cebab(**options: object) -> Arm:
    twins = ew.TwinsERM(pairs="group")
    plain = {"erm": "erm", "iib, inferred domains": ew.IIB(domains="inferred"), "twins, real pairs": twins}
    told = {"erm": "erm", "iib": "iib", "twins, real pairs": twins, "groupdro": "groupdro", "dfr": "dfr"}
    return Arm(
        "cebab", options, plain | {"jtt": "jtt"}, {f"{name}, told": each for name, each in told.items()}
    )


ARMS = {
    "bar-frozen": _bar(trials=8),
    "cebab-words": _cebab(trials=8, encoder="mlp"),
    "cebab-sentences": _cebab(trials=8, encoder="intfloat/e5-small-v2"),
    # Two passes over the photos fit into an hour of one core. So short a run needs the recipe's highest rate.
    "bar-last-block": _bar(
        trials=2, finetune="last", steps=64, settings={"lr": 3e-4, "checkpoints": 2, "shortcut_steps": 10}
    ),
}


def add_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("shortcuts")
    group.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS), help="by default all")


def measure(options: Namespace) -> Iterator[str]:
    for name in options.arms:
        arm, rounds = ARMS[name], min(options.rounds, SEEDS)
        data = ew.benchmark(arm.benchmark, progress=False)
        rights = [_round(arm, data, number, options.keep / "shortcuts" / name) for number in range(rounds)]
        yield f"{name}, {rounds} of {SEEDS} rounds: accuracy in %, ± its standard deviation over rounds"
        yield from _lines(data, rights)


def _round(arm: Arm, data: ew.Data, number: int, folder: Path) -> pd.DataFrame:
    """Whether each method was right, for each held-out row."""
    assert data.protocol
    parts = []
    for place, test in enumerate(data.protocol.reserved or data.domains):
        seed, both = (number + place) % SEEDS, []
        for kind, rows, methods in (("plain", data, arm.plain), ("told", _by_groups(data, test), arm.told)):
            out = folder / f"{test}-seed-{seed}-{kind}"
            if not (out / "report.html").exists():
                fixed = {"selection": "worst-group", "refit": False, "jobs": 1, "progress": False}
                ew.compare(rows, methods, test_domains=test, seed=seed, out=out, **fixed, **arm.options)
            found = ew.load_study(out).predictions
            found["right"] = found["prediction"] == found["target"]
            both.append(found.pivot(index="row", columns="method", values="right")[list(methods)])
        parts.append(pd.concat(both, axis="columns"))
    return pd.concat(parts).sort_index().astype(float)


def _subgroups(data: ew.Data) -> Array:
    """Each row's subgroup: whether a review is in conflict, or a photo's action."""
    return data.unused.column("conflict").to_numpy(str) if data.unused else data.y.astype(str)


def _by_groups(data: ew.Data, test: str) -> ew.Data:
    """The same rows and the same test, with the training rows' subgroups as their domains."""
    assert data.protocol
    is_test = data.domain == data.domains.index(test)
    names, domain = np.unique(
        np.where(is_test, test, np.char.add("group ", _subgroups(data))), return_inverse=True
    )
    protocol = replace(data.protocol, reserved=(test,))
    return replace(data, domain=domain, domains=tuple(names.tolist()), protocol=protocol)


def _lines(data: ew.Data, rights: list[pd.DataFrame]) -> Iterator[str]:
    rows = rights[0].index.to_numpy()
    subgroup = _subgroups(data)[rows]
    contradicts = subgroup == "yes" if data.unused else np.ones(len(rows), bool)
    for name in rights[0]:
        figures = {
            "against the shortcut": [right[name][contradicts].mean() for right in rights],
            "worst subgroup": [right[name].groupby(subgroup).mean().min() for right in rights],
            "all rows": [right[name].mean() for right in rights],
        }
        line = "; ".join(f"{title} {_with_spread(scores)}" for title, scores in figures.items())
        if name != REFERENCE:
            leads = np.array([(right[name] - right[REFERENCE])[contradicts] for right in rights])
            lead, half = paired_interval(leads, data.subject[rows[contradicts]])
            verdict = "goal met" if lead >= GOAL and lead > half else "goal missed"
            low, high = 100 * (lead - half), 100 * (lead + half)
            line += f"; lead {100 * lead:+.1f} ({low:+.1f} to {high:+.1f}), {verdict}"
        yield f"  {name}: {line}"


def paired_interval(leads: Array, subject: Array) -> tuple[float, float]:
    """The mean of paired differences `[rounds, rows]`, and half the width of its 95% interval.

    The variance is the sum of two: that of the rows, clustered by review or photo, and that between the
    rounds, which score the same rows. Its degrees of freedom are Satterthwaite's.
    A single round has only the first variance.
    """
    mean = float(leads.mean())
    totals = pd.Series(leads.mean(0) - mean).groupby(subject).sum()
    parts = [
        (float((totals**2).sum()) * len(totals) / (len(totals) - 1) / leads.shape[1] ** 2, len(totals) - 1)
    ]
    if len(leads) > 1:
        parts.append((float(leads.mean(1).var(ddof=1)) / len(leads), len(leads) - 1))
    if (variance := sum(part for part, _ in parts)) == 0:
        return mean, 0.0
    freedom = variance**2 / sum(part**2 / count for part, count in parts)
    return mean, float(stats.t.ppf(0.975, freedom)) * math.sqrt(variance)


def _with_spread(scores: list[float]) -> str:
    spread = f" ± {100 * np.std(scores, ddof=1):.1f}" if len(scores) > 1 else ""
    return f"{100 * np.mean(scores):.1f}{spread}"
