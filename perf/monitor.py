"""How often `monitor` names a spoilt column at a real new site, and how often any at an ordinary one.

Boosted trees at their defaults are fitted on all but a fifth of a table's sites, or on three of those. Each
of the three columns that they rely on most is then spoilt in turn. The same fits show what the intervals
and a threshold give at the new sites.
"""

import warnings
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pandas as pd

import elsewhere as ew
from elsewhere.core.types import Json
from elsewhere.data.tables.kinds import CATEGORY, NUMBER
from elsewhere.targets import is_binary
from perf import real_tables
from perf.real_tables import mean_over_tables

FOLDS, FEW_SITES, IMPORTANT = 5, 3, 3


def measure(options: Namespace) -> Iterator[str]:
    with warnings.catch_warnings(action="ignore"):
        found = real_tables.kept(options, "monitor", _of_table)
    if found.empty:
        yield real_tables.LACKING
        return
    for (training, outcome), part in found.groupby(["training", "outcome"]):
        yield f"{training}, {outcome}: {mean_over_tables(part.groupby('table')['value'].mean())}"


def _of_table(entry: Json) -> Iterator[Json]:
    table, column = pd.read_csv(entry["path"], dtype=str, keep_default_na=False), entry["domain"]
    table.columns = [" ".join(name.split()) for name in table.columns]  # as a model names them
    names = np.unique(table[column])
    for fold in range(min(FOLDS, len(names))):
        new = names[fold::FOLDS]
        others = np.random.default_rng(fold).permutation(np.setdiff1d(names, new))
        for training, known in {"all other sites": others, "three sites": others[:FEW_SITES]}.items():
            data = ew.read(
                table[table[column].isin(known)],
                target=entry["target"],
                domain=column,
                task=entry["task"],
                progress=False,
            )
            has_event = is_binary(data.target) and not data.target.positive_is_a_guess
            threshold = "sensitivity=0.9" if has_event else None
            model = ew.fit(data, "trees", trials=1, threshold=threshold, jobs=1, progress=False)
            for site in new:
                for outcome, value in _outcomes(model, table[table[column] == site]):
                    yield {"training": training, "outcome": outcome, "value": float(value)}


def _outcomes(model: ew.Model, rows: pd.DataFrame) -> Iterator[tuple[str, float]]:
    findings, targets = model.monitor(rows), rows[model.schema.target]
    yield "ordinary: names no column", not any(finding.columns for finding in findings)
    yield "ordinary: no finding at all", not findings
    for name in list(model.profile.reliance)[:IMPORTANT]:
        for how, cells in _spoilt(model, name, rows[name]):
            yield (
                f"{how}: named",
                any(name in each.columns for each in model.monitor(rows.assign(**{name: cells}))),
            )
    if not model.classes:
        bounds = model.predict_frame(rows, interval=0.9)
        yield (
            "coverage of 90% intervals",
            targets.astype(float).between(bounds["lower"], bounds["upper"]).mean(),
        )
    elif len(model.classes) == 2:
        positive = model.classes[model.pipeline.target.positive]
        events = targets.str.lower().str.removesuffix(".0") == str(positive).lower()
        if events.any():
            yield "sensitivity for 0.9", np.mean(model.predict(rows[events]) == positive)


def _spoilt(model: ew.Model, name: str, cells: pd.Series) -> Iterator[tuple[str, object]]:
    """A column that is empty at this site already cannot be spoilt."""
    kind, numbers = model.schema.columns[name], pd.to_numeric(cells, errors="coerce")
    if (cells == "").all() or name not in model.profile.columns:
        return
    yield "emptied", ""
    if kind == CATEGORY:
        levels = np.unique(cells[cells != ""])
        yield "categories renamed", cells.map({level: f"code {place}" for place, level in enumerate(levels)})
        if len(levels) > 1:
            yield "codes reversed", cells.map(dict(zip(levels, levels[::-1], strict=True)))
    if kind == NUMBER and numbers.abs().sum():
        yield "divided by 100", numbers / 100
    if kind == NUMBER and (codes := model.profile.columns[name].known.codes):
        yield "few numbers, each raised by 1", numbers + 1
        yield "codes reversed", min(codes) + max(codes) - numbers
