"""The commands on a CSV of a million rows by fifty columns, and on one ten times as long."""

import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

ROWS, BUDGET, SITES = 1_000_000, 600, ["north", "south", "east", "west"]


def measure(options: Namespace) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name:
        table, run = Path(name, "table.csv"), Path(name, "run")
        write(table, ROWS)
        columns = "--target", "y", "--domain", "site"
        seconds, peak = command("compare", table, *columns, "--budget", BUDGET, "--out", run)
        yield f"compare, {ROWS:,} rows: {seconds / BUDGET:.2f} of its budget, and {peak / 1e9:.2f} GB"
        for rows in (ROWS, 10 * ROWS):
            write(table, rows)
            seconds, peak = command("monitor", run, table)
            yield f"monitor, {rows:,} rows: {seconds:.0f} s, and {peak / 1e9:.2f} GB"
            seconds, peak = command("predict", run, table, "--out", Path(name, f"{rows}.csv"))
            yield f"predict, {rows:,} rows: {seconds:.0f} s, and {peak / 1e9:.2f} GB"


def write(path: Path, rows: int, block: int = 100_000) -> None:
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, rows, block):
            x = rng.normal(size=(47, block)).round(4)
            columns = {f"x{n}": column for n, column in enumerate(x)}
            columns |= {"ward": rng.choice(list("abcdefg"), block), "site": rng.choice(SITES, block)}
            columns["y"] = (x[0] + x[1] * x[2] + rng.normal(size=block) > 0).astype(int)
            pyarrow.csv.write_csv(
                pa.table(columns), file, pyarrow.csv.WriteOptions(include_header=start == 0)
            )


def command(*arguments: object) -> tuple[float, int]:
    """The seconds, and the peak memory of all its processes together. A page that they share counts once."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "elsewhere", *map(str, arguments)], stdout=sys.stderr)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in family))
        time.sleep(0.5)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - began, peak
