"""The findings of `monitor`, as text and as a page."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

from elsewhere.core.errors import InputError, listing
from elsewhere.core.files import remove_drafts_of, write_text
from elsewhere.core.phrasing import without_quotes
from elsewhere.core.types import Json
from elsewhere.model.monitoring.messages import WITHHELD
from elsewhere.report import page as html
from elsewhere.report import wording
from elsewhere.report.plots import Axis

NOTHING = "No findings: these rows differ from the training sites no more than those did from each other."
MARK = '<meta name="generator" content="elsewhere monitor">'
LEFT, RIGHT = 20, 300  # of the axis, in a picture that is 320 wide


class Gauge(NamedTuple):
    """A finding's figure on a line, beside the training sites' range, in the picture's own coordinates."""

    ticks: list[tuple[float, str]]
    low: float
    high: float
    value: float

    @classmethod
    def of(cls, finding: Json) -> Self:
        values = *finding["usual"], finding["value"]
        axis = Axis.around([0, 1] if finding["is_share"] else values, LEFT, RIGHT)
        ticks = (
            [(axis(share / 4), f"{share / 4:.0%}") for share in range(5)]
            if finding["is_share"]
            else axis.ticks
        )
        return cls(ticks, *map(axis, values))


def as_text(findings: list[Json]) -> str:
    return wording.findings(findings) if findings else NOTHING


def require_writable(out: Path) -> None:
    """A scheduled job replaces its last page, and nothing else is replaced."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"--out writes a page, so its name must end in .html, unlike {out}. For JSON, use --json."
        )
    if out.exists() and not (out.is_file() and MARK.encode() in out.read_bytes()):
        raise InputError(f"--out {out} holds something other than a page of monitor. Name a new file.")


def write_page(out: Path, findings: list[Json], sources: Sequence[str]) -> None:
    """Write the findings as a page to forward, which holds no figure of a few people."""
    findings = [finding | {"message": without_quotes(finding["message"])} for finding in findings]
    gauges = [None if finding["message"].endswith(WITHHELD) else Gauge.of(finding) for finding in findings]
    values = {"source": listing(sources, 3), "findings": findings, "gauges": gauges}
    write_text(out, html.template("monitor.html", mark=MARK, nothing=NOTHING, **values))
    remove_drafts_of(out)
