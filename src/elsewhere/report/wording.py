"""What a summary says, in plain words. The terminal and the HTML report share them."""

import math
import textwrap
from collections.abc import Callable, Iterable
from statistics import fmean

from elsewhere.core.errors import listing
from elsewhere.core.text import printable
from elsewhere.core.types import Json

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
        return format(score, "+" * signed + (f"z.{digits - 1}e" if is_long else f"z.{decimals}f"))

    return write


def rows(summary: Json) -> dict[str, Json]:
    return {**summary["methods"], "recommended": summary["recommended"]}


def totals(summary: Json) -> dict[str, str]:
    """The keys and titles of the columns after the domains, without those that no row has."""
    keys, listed = ("mean", "worst", "interval", "random_split"), rows(summary).values()
    titles = {key: key for key in keys} | {"random_split": random_split_title(summary)}
    return {key: title for key, title in titles.items() if any(row[key] is not None for row in listed)}


def random_split_title(summary: Json) -> str:
    return "pooled random split" if _is_format_1(summary) else "random split"


def _is_format_1(summary: Json) -> bool:
    """It scored the random split on all its rows together, and let a warm-up stand for a method."""
    return "random_split_over" not in summary


def heading(summary: Json) -> str:
    direction = "higher" if summary["higher_is_better"] else "lower"
    return (
        f"{summary['metric']} on held-out domains ({direction} is better), {summary['selection']} selection"
    )


def verdict(summary: Json) -> list[str]:
    """The answers to a practitioner's questions: how well, which method, and which model."""
    warning = [ORACLE_WARNING] if summary["selection"] == "oracle" else []
    if leaks := [name for f in summary["findings"] if f["kind"] == "leak" for name in f["columns"]]:
        warning.append(
            f"The target seems to leak through {listing(leaks)}. If so, these scores mean nothing."
        )
    if summary["recommended"].get("near_perfect"):
        warning.append(
            "The held-out score is near perfect, which is rare at a new domain. Check that nothing in the "
            "inputs gives the target away, and that the domains do not share rows or subjects."
        )
    return [*warning, *_held_out(summary), *_winner(summary), *_saved(summary)]


def _held_out(summary: Json) -> list[str]:
    write, metric, row = formatter(summary), summary["metric"], summary["recommended"]
    if row["mean"] is None:
        return [f"There is no estimate: {metric} is undefined on the test domains, or the trials diverged."]
    scored = [domain for domain, score in row["domains"].items() if score is not None]
    if len(scored) == 1:
        seen = f"On the held-out domain {scored[0]}, {metric} was {write(row['mean'])}."
        sentences = [f"{seen} One domain says little about the next."]
    elif len(scored) == 2:
        seen = " and ".join(f"{write(row['domains'][domain])} on {domain}" for domain in scored)
        sentences = [
            f"Held out, {metric} was {seen}, with mean {write(row['mean'])}. "
            "Two domains say little about a third."
        ]
    else:
        worst = next(domain for domain in scored if row["domains"][domain] == row["worst"])
        sentences = [
            f"Over {len(scored)} held-out domains, {metric} ranged from {write(row['range'])}, with mean "
            f"{write(row['mean'])} and the worst at {worst}. A new domain may well fall outside that range."
        ]
    if row["random_split"] is not None:
        sentences.append(_promise(summary, scored))
    return sentences


def _promise(summary: Json, scored: list[str]) -> str:
    """What a random split scored, and on which rows if they are not those of the held-out mean."""
    write, row = formatter(summary), summary["recommended"]
    promise = f"A random split would have promised {write(row['random_split'])}"
    if _is_format_1(summary):
        return f"{promise} on pooled rows, which cannot be compared with a mean over domains."
    if summary["data"]["reserved"]:
        return f"{promise} on the training domains."
    over = summary["random_split_over"]
    if left_out := [domain for domain in scored if domain not in over]:
        held_out = fmean(row["domains"][domain] for domain in over)
        return (
            f"{promise} without {listing(left_out)}, where it has too few rows to score. "
            f"Held out, the same domains have mean {write(held_out)}."
        )
    return f"{promise}."


def _winner(summary: Json) -> list[str]:
    if (comparisons := summary["comparisons"]) is None:
        return []
    leader, close = comparisons["leader"], comparisons["not_separable_from_leader"]
    if leader == "constant":
        return ["Nothing beats a constant on the held-out domains."]
    if summary["methods"][leader]["interval"] is None:
        return [
            f"{leader} has the best mean, but so few test domains cannot separate methods: "
            "there is no detectable winner."
        ]
    scope = ", on these domains only" if summary["interval_over"] == "repeats" else ""
    if not close:
        return [f"{leader} is better than every other method{scope}."]
    tied = f"{leader} has the best mean, but the data cannot separate it from {listing(close)}{scope}."
    gist = "Nothing clearly beats a constant" if "constant" in close else "There is no detectable winner"
    return [f"{gist}: {tied}"]


def _saved(summary: Json) -> list[str]:
    if summary["recommended"]["method"] is None:
        return []
    reserved = summary["data"]["reserved"]
    domains = f"all domains but {listing(reserved)}" if reserved else "all domains"
    name, write = summary["recommended"]["method"], formatter(summary)
    sentences = [f"The recommended model is {name}, chosen and refitted on {domains}."]
    if (saved := summary.get("saved", name)) != name:
        return [f"The recommended model is {name}. As asked, {saved} was refitted on {domains} and saved."]
    if simple := summary["recommended"].get("as_good"):
        alone, blended = (write(summary["methods"][each]["mean"]) for each in (simple, name))
        sentences.append(
            f"{simple} alone was about as good ({alone} against {blended}), and is easier to explain. "
            f"To save it instead, run the same command with --save {simple}, which needs no new search."
        )
    return sentences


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
    if summary["ordered"]:
        notes.append("Each period was scored by models that were trained on earlier periods only.")
        notes.append(order(summary["arguments"]["ordered"]))
    if _is_format_1(summary) and (early := _with_a_warmup(summary)):
        notes.append(
            f"An earlier release made this run. For {listing(early)}, it may have chosen a checkpoint from "
            "before the penalty began."
        )
    if summary["budget"]:
        notes.append(_budget(summary["budget"]["kept"], summary["trials"]))
    domains = summary["recommended"]["domains"]
    if undefined := [
        d for d in domains if all(row["domains"][d] is None for row in summary["methods"].values())
    ]:
        notes.append(f"{summary['metric']} is undefined on {listing(undefined)}, which no mean includes.")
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
