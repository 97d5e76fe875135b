"""An experiment's figure, for pages and papers."""

import io
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from elsewhere.core.types import Json

MARKERS = "osD^vP"


def lines(panels: Sequence[Json], title: str, kind: str) -> bytes:
    """A panel for each table, and a line for each row, in a band as wide as its spread."""
    figure = Figure(figsize=(5 * len(panels), 3.8), layout="constrained")
    figure.suptitle(title, fontweight="bold", fontsize=10)
    for axes, table in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        x = [float(column) for column in table["columns"]]
        for number, (name, row) in enumerate(table["rows"].items()):
            mean, spread = (np.array([cell[key] for cell in row], float) for key in ("mean", "spread"))
            axes.plot(x, mean, marker=MARKERS[number % len(MARKERS)], markersize=4, label=name)
            axes.fill_between(x, mean - spread, mean + spread, alpha=0.15)
        axes.set(xlabel=table["axes"][0], ylabel=table["axes"][1])
        axes.set_title(table["title"], fontsize=9)
        axes.grid(alpha=0.25)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6, fontsize=8)
    output = io.BytesIO()
    # With no date and no random names, the same result gives the same bytes.
    with matplotlib.rc_context({"svg.hashsalt": "elsewhere", "svg.fonttype": "none"}):
        undated = {"Date" if kind == "svg" else "CreationDate": None, "Creator": None}
        figure.savefig(output, format=kind, metadata=undated)
    return output.getvalue()
