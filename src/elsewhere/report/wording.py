"""What a summary says, in plain words. The terminal and the HTML report share them.

What was held out with a domain, in words.
"""

import math
import textwrap
from collections.abc import Callable, Iterable

from elsewhere.core.errors import listing
from elsewhere.core.phrasing import printable
from elsewhere.core.privacy import FEWEST_PEOPLE
from elsewhere.core.types import Json


def sentences(summary: Json) -> list[str]:
    """Return a sentence for the groups or copies that were held out, and one for the time."""
    links = summary.get("links", {})
    return [*_of_groups(links), *_of_time(links)]


def _of_groups(links: Json) -> list[str]:
    if not links.get("shares_groups"):
        return []
    kinds = [f"share their {links['group']}"] * bool(links["group"]) + ["are copies"] * links.get("copies", 0)
    rows = f"Rows that {' or '.join(kinds)}"
    if (blocks := links.get("blocks", links["passes"])) == 1:
        return [f"{rows} across domains were held out with each of their domains."]
    return [
        f"{rows} are mostly in several domains, so they were dealt into {blocks} blocks. A held-out domain "
        "was scored one block at a time, by models that had seen that block in no domain."
    ]


def _of_time(links: Json) -> list[str]:
    if not links.get("time"):
        return []
    if len(starts := links.get("stretches", [links["cutoff"]])) == 1:
        return [
            f"Models were trained on the other domains' rows before {links['time']} {starts[0]}, and scored "
            "on the held-out domain's rows from then on."
        ]
    return [
        f"A held-out domain was scored on {len(starts)} stretches of time, which begin at {listing(starts)} "
        f"(by {links['time']}). For each, models were trained on the other domains' earlier rows only."
    ]


MOST_DIGITS = 9  # on either side of the point
ORACLE_WARNING = (
    "Oracle selection looked at the test domains. These scores are optimistic: use them only beside papers'."
)
SELECTIONS = {
    "training-domain": "Settings were chosen on validation rows of the training domains.",
    "leave-one-out": "Settings were chosen by holding out each training domain in turn.",
    "oracle": ORACLE_WARNING,
}


def formatter(summary: Json) -> Callable[..., str]:
    return writer(summary["metric"], [row["mean"] for row in summary["methods"].values()])


def writer(metric: str, typical: Iterable[float | None], digits: int = 3) -> Callable[..., str]:
    """Writes scores with one number of decimals, which for errors suits the target's scale.

    >>> [writer("rmse", [score])(score) for score in (63.34, 0.01234, 1.234e-90, 1.234e90)]
    ['63.3', '0.0123', '1.23e-90', '1.23e+90']
    """
    decimals = digits
    if metric in ("rmse", "mse", "mae") and (sizes := [abs(score) for score in typical if score]):
        decimals = max(digits - 1 - math.floor(math.log10(min(sizes))), 0)

    def write(score: float | list[float] | None, signed: bool = False) -> str:
        if isinstance(score, list):
            return f"{write(score[0], signed)} to {write(score[1], signed)}"
        if score is None or math.isnan(score):
            return "–"
        is_long = decimals > MOST_DIGITS or abs(score) >= 10**MOST_DIGITS
        form = f"z.{digits - 1}e" if is_long else f"z.{decimals}f"
        return format(score, f"+{form}" if signed else form)

    return write


def rows(summary: Json) -> dict[str, Json]:
    return {**summary["methods"], "recommended": summary["recommended"]}


def headline(summary: Json) -> Json:
    """Return the scores of what was saved: the method named by `--save`, or the recommended procedure."""
    row: Json = summary.get("headline") or summary["recommended"]
    return row


def headline_name(summary: Json) -> str:
    """Return what the headline's scores belong to, in words."""
    row = summary.get("headline")
    return f"the saved method, {row['method']}" if row else "the recommended procedure"


def count(rows: int | None) -> str:
    """Return a count as a table shows it, with a dash if it is withheld."""
    return "–" if rows is None else f"{rows:,}"


def totals(summary: Json) -> dict[str, str]:
    """The keys and titles of the columns after the domains, without those that no row has."""
    keys, listed = ("mean", "worst", "interval", "random_split"), rows(summary).values()
    titles = {key: key for key in keys} | {"random_split": random_split_title(summary)}
    return {key: title for key, title in titles.items() if any(row[key] is not None for row in listed)}


def random_split_title(summary: Json) -> str:
    return "pooled random split" if is_format_1(summary) else "random split"


def is_format_1(summary: Json) -> bool:
    """It scored the random split on all its rows together, and let a warm-up stand for a method."""
    return "random_split_over" not in summary


def heading(summary: Json) -> str:
    direction = "higher" if summary["higher_is_better"] else "lower"
    return (
        f"{summary['metric']} on held-out domains ({direction} is better), {summary['selection']} selection"
    )


def quoted(domains: Iterable[str]) -> list[str]:
    """A site named 15 would read as a score."""
    return [f"'{name}'" for name in domains]


def in_metric(summary: Json, metric: str) -> Json:
    """The same study with the same choices, scored by another metric."""
    if metric == summary["metric"]:
        return summary
    other: Json = summary["other_metrics"][metric]
    others = summary["other_metrics"] | {summary["metric"]: {key: summary[key] for key in other}}
    return (
        summary
        | other
        | {
            "methods": {name: row | other["methods"][name] for name, row in summary["methods"].items()},
            "recommended": summary["recommended"] | other["recommended"],
            "other_metrics": {name: of for name, of in others.items() if name != metric},
            "searched_as": summary.get("searched_as", summary["metric"]),
        }
    )


def subgroups(summary: Json) -> list[list[str]]:
    """The cells of a table with a header, if any subgroups were asked for."""
    write, data = formatter(summary), summary["data"]
    events = [] if data["positive"] is None else ["events"]
    lines = [
        [
            f"{column}: {name}",
            *(count(row[key]) for key in ["rows", *events]),
            write(row["score"]),
            write(row["interval"]),
        ]
        for column, found in summary.get("subgroups", {}).items()
        for name, row in found.items()
    ]
    return [["subgroup", "rows", *events, summary["metric"], "95% interval"], *lines] if lines else []


def _budget(kept: list[int], trials: int) -> str:
    if min(kept) == trials:
        return "The whole search fitted in the budget."
    started = f"To keep to the budget, every method started {kept[0]} of its {trials} trials"
    if kept[-1] == 0:
        return (
            f"{started}. It was too short for the networks, which all stopped at checkpoint {len(kept) - 1}."
        )
    return started + (
        f", and each fold took {kept[-1]} of a network's to the end." if kept[-1] < kept[0] else "."
    )


def footnotes(summary: Json) -> list[str]:
    """How to read the table."""
    notes = [
        "recommended scores the whole procedure: each fold also chooses the method by the selection rule."
    ]
    if any(row["interval"] for row in rows(summary).values()):
        over_repeats = f"over {summary['repeats']} repeats, and hold for these domains only"
        over = "over domains" if summary["interval_over"] == "domains" else over_repeats
        notes.append(f"Intervals are 95% t-intervals of the mean {over}.")
    if summary.get("criterion", summary["metric"]) != summary["metric"]:
        notes.append(f"Every choice was made on {summary['criterion']}.")
    notes += sentences(summary)
    if summary["ordered"]:
        notes.append("Each period was scored by models that were trained on earlier periods only.")
        notes.append(order(summary["arguments"]["ordered"]))
    if is_format_1(summary) and (early := _with_a_warmup(summary)):
        notes.append(
            f"An earlier release made this run. For {listing(early)}, it may have chosen a checkpoint from "
            "before the penalty began."
        )
    if summary["budget"]:
        notes.append(_budget(summary["budget"]["kept"], summary["trials"]))
    notes += small_domains(summary)
    domains = [d for d in summary["recommended"]["domains"] if d not in summary.get("small_domains", ())]
    if undefined := [
        d for d in domains if all(row["domains"][d] is None for row in summary["methods"].values())
    ]:
        notes.append(
            f"{summary['metric']} is undefined on {listing(quoted(undefined))}, which no mean includes."
        )
    methods = summary["methods"].items()
    if failed := [
        f"{name} ({row['failed']})" for name, row in methods if row["failed"] and not row.get("error")
    ]:
        notes.append(f"Trials that diverged and were left out: {listing(failed)}.")
    notes += [f"{name} failed: {row['error']}" for name, row in methods if row.get("error")]
    for name, row in methods:
        if weights := (row["final"] or {}).get("weights"):
            shares = (
                f"{part} {weights[part]:.0%}" for part in sorted(weights, key=weights.get, reverse=True)
            )
            notes.append(f"{name} is weighted anew in each fold. On all domains: {', '.join(shares)}.")
    return notes


def small_domains(summary: Json) -> list[str]:
    """Return a sentence on the test domains that are too small to show, if there are any."""
    small = [name for name in summary.get("small_domains", ()) if name in summary["recommended"]["domains"]]
    if not small:
        return []
    counted = set(small) & set(summary["mean_over"])
    return [
        f"A domain of fewer than {FEWEST_PEOPLE} rows or groups gets no figures, which would describe a "
        f"person: {listing(quoted(small), 8)}. "
        + ("Most domains are that small, so the means include them." if counted else "No mean includes them.")
    ]


def order(periods: Iterable[str]) -> str:
    return f"The periods, from first to last: {', '.join(periods)}."


def _with_a_warmup(summary: Json) -> list[str]:
    choices = (item for fold in summary["folds"] for item in fold["choices"].items())
    return sorted({name for name, choice in choices if choice and choice["settings"].get("warmup")})


def findings(found: list[Json]) -> str:
    lines = [f"{finding['kind']}: {finding['message']}\n{finding['fix']}" for finding in found]
    items = ("- " + textwrap.indent(printable(line), "  ").lstrip() for line in lines)
    return "\n".join(["Findings:", *items]) if found else "Findings: none."


def python_call(summary: Json) -> str:
    """For a study that no command line made."""
    names = ("metric", "selection", "trials", "repeats", "seed")
    options = {name: summary[name] for name in names} | {
        "test_domains": list(summary["recommended"]["domains"])
    }
    options["metric"] = summary.get("searched_as", summary["metric"])
    if summary.get("criterion", options["metric"]) != options["metric"]:
        del options["metric"]  # named, it would decide
    if len(options["test_domains"]) == len(summary["data"]["rows"]) or summary["ordered"]:
        del options["test_domains"]
    optional = {"settings": summary["fixed"], "budget": (summary["budget"] or {}).get("seconds")}
    options |= {name: value for name, value in optional.items() if value} | summary["arguments"]
    kinds = summary["arguments"]["methods"]
    del options["methods"]
    pairs = (
        f"{name!r}: {kind['class'] if isinstance(kind, dict) else repr(kind)}" for name, kind in kinds.items()
    )
    methods = list(kinds) if list(kinds) == list(kinds.values()) else f"{{{', '.join(pairs)}}}"
    written = (f"{name}={'network' if value is None else repr(value)}" for name, value in options.items())
    return f"ew.compare(data, {methods}, {', '.join(written)})"
