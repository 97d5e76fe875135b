"""The real tables with natural domains, and a store for what has been measured on each."""

import json
import os
from argparse import Namespace
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from elsewhere.core.types import Json

LACKING = "needs sites/manifest.json in the folder named by ELSEWHERE_DATA"


def entries(options: Namespace) -> list[Json]:
    """Those of the manifest that were asked for, each with its file's `path`. None if there is no data."""
    sites = Path(os.environ.get("ELSEWHERE_DATA", "."), "sites")
    if not (sites / "manifest.json").is_file():
        return []
    folder = sites / "full" if options.full else sites
    by_name = {entry["name"]: entry for entry in json.loads((sites / "manifest.json").read_text("utf-8"))}
    names = options.tables.split(",") if options.tables else by_name
    return [by_name[name] | {"path": str(folder / by_name[name]["file"])} for name in names]


def of_kind(kind: str, options: Namespace) -> list[Json]:
    """The same for `text`, `signals` or `paired`."""
    manifest = Path(os.environ.get("ELSEWHERE_DATA", "."), kind, "manifest.json")
    if not manifest.is_file():
        print(f"  {LACKING.replace('sites', kind)}")
        return []
    return [
        entry | {"path": str(manifest.with_name(entry["file"]))}
        for entry in json.loads(manifest.read_text("utf-8"))
        if not options.tables or entry["name"] in options.tables.split(",")
    ]


def kept(
    options: Namespace, work: str, measure: Callable[[Json], Iterable[Json]], tables: list[Json] | None = None
) -> pd.DataFrame:
    """The lines that `measure` gives for each table. A table that has been measured is not measured again."""
    lines = []
    for entry in tables or entries(options):
        stored = options.keep / ("full" if options.full else "") / work / f"{entry['name']}.json"
        if not stored.exists():
            stored.parent.mkdir(parents=True, exist_ok=True)
            stored.write_text(json.dumps(list(measure(entry))))
        lines += [line | {"table": entry["name"]} for line in json.loads(stored.read_text())]
    return pd.DataFrame(lines)


def mean_over_tables(values: pd.Series) -> str:
    """With its 95% bootstrap interval, and the extremes."""
    means = np.random.default_rng(0).choice(values, (10_000, len(values))).mean(1)
    low, high = np.quantile(means, [0.025, 0.975])
    return (
        f"{values.mean():.3f} ({low:.3f} to {high:.3f}) on {len(values)} tables, "
        f"from {values.min():.3f} to {values.max():.3f}"
    )
