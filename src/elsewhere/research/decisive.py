"""The decisive preset: the few cells of each experiment that a claim rests on, trained to their full length.

These cells, seeds and grids are fixed before they run, and all that they give is reported. Each plan cuts the
paper preset's sweeps, and the output lists how.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from elsewhere.core.devices import cpu_has_bfloat16
from elsewhere.research.iib_experiments import NECKED_ERM, NECKLESS_IIB
from elsewhere.research.protocols import only, shortened
from elsewhere.research.result_tables import Sweeps
from elsewhere.research.sweeps import Sweep
from elsewhere.research.twins_experiments import NETWORKS, WITH_ADAM
from elsewhere.study.design.folds import TRAINING_DOMAIN

SEEDS, DATA_SEEDS = 3, 10
MU_TRIALS = 2  # the paper's best, 1e-2, and its least, 1e-4
PAIR = ("erm", "twins-erm")


def _cut(sweep: Sweep, rows: Sequence[str], **changes: Any) -> Sweep:
    """Return a sweep with only some rows, at their first trial unless `changes` say otherwise."""
    usual: dict[str, Any] = {
        "methods": only(sweep.methods, rows),
        "trials": 1,
        "seeds": SEEDS,
        "searched": min(sweep.searched, SEEDS),
    }
    if sweep.encoder in ("ahuja-cnn", "domainbed-cnn") and cpu_has_bfloat16():
        # This saves a third of the time.
        usual["settings"] = {**sweep.settings, "precision": "mixed"}
    return replace(sweep, **usual | changes)


def _iib_cs_cmnist(paper: Sweeps) -> Sweeps:
    """Run IIB at its authors' default weights. IB-ERM has none, so one seed chooses among three."""
    forms = ("iib, no invariance", "iib, no compression", "iib", NECKLESS_IIB)
    rows = ["erm", "ib-erm", *forms, NECKED_ERM]
    return {"reference": _cut(paper["reference"], rows, trials=3, searched=1, unsearched=forms)}


def _iib_cross_lines(paper: Sweeps) -> Sweeps:
    rows = ["erm", "irm", "ib-erm", "ib-irm", "iib", NECKED_ERM]
    return {"cross-lines": shortened(_cut(paper["cross-lines"], rows), 4000, 128, 10)}


def _iib_vertical_line(paper: Sweeps) -> Sweeps:
    return {"B=4": shortened(_cut(paper["B=4"], ["erm", "iib"]), 4000, 128, 10)}


def _iib_ablation(paper: Sweeps) -> Sweeps:
    """Run with a quarter of the batch, and four times the β so that the summed KL keeps its weight."""
    sweep = paper["rotated-mnist"]
    forms = {row: method for row, method in sweep.methods.items() if row.endswith("λ 100")}
    methods = {
        row: method.fix({"compression": 4 * method.values()["compression"]}) for row, method in forms.items()
    }
    sweep = replace(sweep, methods=only(sweep.methods, ["erm"]) | methods, seeds=SEEDS)
    return {"rotated-mnist": shortened(sweep, 5000, 160, 10, test_domains=("30",), selection=TRAINING_DOMAIN)}


def _twins_linear(paper: Sweeps) -> Sweeps:
    """Run the published methods, each but the oracle with its whole search under every data seed."""
    return {
        title: replace(
            sweep,
            methods=only(sweep.methods, rows),
            seeds=DATA_SEEDS,
            searched=1 if "oracle" in rows else DATA_SEEDS,
        )
        for title, sweep in paper.items()
        if (rows := [row for row in sweep.methods if row != "iib" and not row.endswith("wide")])
    }


def _tinted_digits(paper: Sweeps, rows: Sequence[str], trials: int) -> Sweeps:
    """Run some rows on both networks, for as many steps as the reference takes."""
    sweeps = {"cs-cmnist" + network: paper["cs-cmnist" + network] for network in NETWORKS}
    length = {"steps": paper["cs-cmnist"].settings["steps"]}
    return {
        title: _cut(replace(sweep, settings={**sweep.settings, **length}), rows, trials=trials)
        for title, sweep in sweeps.items()
    }


def _twins_mnist(paper: Sweeps) -> Sweeps:
    return _tinted_digits(paper, PAIR, MU_TRIALS) | {
        "cs-cmnist" + WITH_ADAM: _cut(paper["cs-cmnist" + WITH_ADAM], PAIR),
        "cs-fashion": _cut(paper["cs-fashion"], PAIR, seeds=2, searched=2),
        "cs-kmnist": _cut(paper["cs-kmnist"], PAIR, seeds=2, searched=2, benchmark="cs-kmnist-reduced"),
    }


PLANS: dict[str, Callable[[Sweeps], Sweeps]] = {
    "iib-cs-cmnist": _iib_cs_cmnist,
    "iib-cross-lines": _iib_cross_lines,
    "iib-vertical-line": _iib_vertical_line,
    "iib-ablation": _iib_ablation,
    "twins-linear": _twins_linear,
    "twins-mnist": _twins_mnist,
    "twins-entropy": lambda paper: _tinted_digits(paper, PAIR, trials=1),
    "twins-mu": lambda paper: _tinted_digits(paper, ["twins-erm"], MU_TRIALS),
}
