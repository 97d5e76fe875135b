"""The answers to a practitioner's questions: how well, which method, and which model."""

from collections import Counter
from statistics import fmean

from elsewhere.core.errors import listing
from elsewhere.core.phrasing import percent
from elsewhere.core.types import Json
from elsewhere.report.stage_sections import of_threshold
from elsewhere.report.wording import ORACLE_WARNING, formatter, headline, in_metric, is_format_1, quoted

FAR_RATIO, FAR_SHARE = 1.15, 0.02  # of two errors, and between two scores whose best is 1
NOTABLE_SHARE = 0.01  # of a domain's rows


def verdict(summary: Json) -> list[str]:
    """Its sentences. Only a warning that the scores may mean nothing comes before the estimate."""
    parts = (
        _warnings,
        _expected,
        _held_out,
        _unseen_classes,
        _rare_outcome,
        _winner,
        _saved,
        _far_from_the_estimate,
        of_threshold,
    )
    return [sentence for part in parts for sentence in part(summary)]


def _warnings(summary: Json) -> list[str]:
    warning = [ORACLE_WARNING] if summary["selection"] == "oracle" else []
    if leaks := [name for f in summary["findings"] if f["kind"] == "leak" for name in f["columns"]]:
        warning.append(
            f"The target seems to leak through {listing(leaks)}. If so, these scores mean nothing."
        )
    if headline(summary).get("near_perfect"):
        warning.append(
            "The held-out score is near perfect, which is rare at a new domain. Check that nothing in the "
            "inputs gives the target away, and that the domains do not share rows or subjects."
        )
    return warning


def _expected(summary: Json) -> list[str]:
    """Say what to expect at a new domain, if the scores allow a prediction interval."""
    if not (expect := headline(summary).get("expect")):
        return []
    write, where = formatter(summary), "In a new period" if summary["ordered"] else "At a new domain"
    return [
        f"{where}, expect {summary['metric']} from {write([expect['low'], expect['high']])}. This is an "
        f"{expect['level']:.0%} prediction interval: four of five similar domains should score in this range."
    ]


def _held_out(summary: Json) -> list[str]:
    """Say what the held-out domains scored, and what a random split would have promised."""
    write, metric, row = formatter(summary), summary["metric"], headline(summary)
    if row["mean"] is None:
        if set(row["domains"]) <= set(summary.get("small_domains", ())):
            return ["There is no estimate: the test domains have too few rows or groups."]
        return [f"There is no estimate: {metric} is undefined on the test domains, or the trials diverged."]
    shown = [domain for domain, score in row["domains"].items() if score is not None]
    scored = summary.get("mean_over", shown)
    if len(shown) < len(scored):
        sentences = [f"Over {len(scored)} held-out domains, {metric} had mean {write(row['mean'])}."]
    elif len(scored) == 1:
        seen = f"On the held-out domain '{scored[0]}', {metric} was {write(row['mean'])}."
        sentences = [f"{seen} One domain says little about the next."]
    elif len(scored) == 2:
        seen = " and ".join(f"{write(row['domains'][domain])} on '{domain}'" for domain in scored)
        sentences = [
            f"Held out, {metric} was {seen}, with mean {write(row['mean'])}. "
            "Two domains say little about a third, so there is no prediction interval."
        ]
    else:
        worst = next(domain for domain in scored if row["domains"][domain] == row["worst"])
        caution = "" if row.get("expect") else " A new domain may well fall outside that range."
        sentences = [
            f"Over {len(scored)} held-out domains, {metric} ranged from {write(row['range'])}, with mean "
            f"{write(row['mean'])} and the worst at '{worst}'.{caution}"
        ]
    if row["random_split"] is not None:
        sentences.append(_promise(summary, scored))
    return sentences


def _promise(summary: Json, scored: list[str]) -> str:
    """Say what a random split scored, and on which rows if they are not those of the held-out mean."""
    write, row = formatter(summary), headline(summary)
    promise = f"A random split would have promised {write(row['random_split'])}"
    if is_format_1(summary):
        return f"{promise} on pooled rows, which cannot be compared with a mean over domains."
    if summary["data"]["reserved"]:
        return f"{promise} on the training domains."
    over = summary["random_split_over"]
    if left_out := [domain for domain in scored if domain not in over]:
        promise += f" without {listing(quoted(left_out))}, where it has too few rows to score"
        if None not in (held_out := [row["domains"][domain] for domain in over]):
            promise += f". Held out, the same domains have mean {write(fmean(held_out))}"
    return f"{promise}."


def _unseen_classes(summary: Json) -> list[str]:
    shares = summary.get("unseen_classes", {})
    where = [f"{percent(share)} of '{domain}'" for domain, share in shares.items() if share >= NOTABLE_SHARE]
    if not where:
        return []
    return [
        f"Some held-out rows are of classes that their fold never trained on, so no method could get them "
        f"right: {listing(where, 6)}."
    ]


def _rare_outcome(summary: Json) -> list[str]:
    """Say why accuracy does not lead, or warn of it where it does."""
    if _leads_in_place_of_accuracy(summary):
        asks = len(summary["data"]["classes"]) == 2 and "threshold" not in summary["arguments"]
        return [
            "One class is so common that a constant has a good accuracy, so the score is auroc."
            + (" To turn probabilities into decisions, choose a --threshold." if asks else "")
        ]
    rare = [finding["message"] for finding in summary["findings"] if finding["kind"] == "rare-outcome"]
    if not rare or summary["metric"] != "accuracy":
        return []
    sentence = f"{rare[0]} With so rare an outcome, accuracy can hardly tell a good model from a constant."
    if "auroc" in summary["other_metrics"]:
        ranked = in_metric(summary, "auroc")
        sentence += (
            f" Held out, auroc has mean {formatter(ranked)(headline(ranked)['mean'])}, where 0.5 is chance."
        )
    return [sentence]


def _leads_in_place_of_accuracy(summary: Json) -> bool:
    """Return whether the metric is AUROC by default. A metric that is named makes the choices itself."""
    is_unnamed = summary.get("criterion", "auroc") != "auroc" and "searched_as" not in summary
    return summary["metric"] == "auroc" and is_unnamed


def _winner(summary: Json) -> list[str]:
    """A useful model often ties with a constant on accuracy. Then the metric that chose it has the say."""
    if (comparisons := summary["comparisons"]) is None:
        return []
    ties = "constant" in (comparisons["leader"], *comparisons["not_separable_from_leader"])
    if (
        ties
        and summary["metric"] == "accuracy"
        and summary.get("criterion") in summary.get("other_metrics", ())
    ):
        return [
            f"By {summary['criterion']}, on which the choices were made: {said}"
            for said in _winner(in_metric(summary, summary["criterion"]))
        ]
    leader, close = comparisons["leader"], comparisons["not_separable_from_leader"]
    if leader == "constant":
        return ["Nothing beats a constant on the held-out domains."]
    if summary["methods"][leader]["interval"] is None:
        return [
            f"{leader} has the best mean, but so few test domains cannot separate methods: "
            "there is no detectable winner."
        ]
    scope = ", on these domains only" if summary["interval_over"] == "repeats" else ""
    if "constant" in close and summary["recommended"].get("beats_constant"):
        others = listing(name for name in close if name != "constant")
        tied = (
            f" There is no detectable winner: {leader} has the best mean, but the data cannot separate it "
            f"from {others}."
        )
        return [f"The recommended procedure beats a constant{scope}.{tied if others else ''}"]
    if not close:
        return [f"{leader} is better than every other method{scope}."]
    tied = f"{leader} has the best mean, but the data cannot separate it from {listing(close)}{scope}."
    gist = "Nothing clearly beats a constant" if "constant" in close else "There is no detectable winner"
    return [f"{gist}: {tied}"]


def _saved(summary: Json) -> list[str]:
    """Say which model was saved, and offer a simpler or better one if there is one."""
    if summary["recommended"]["method"] is None:
        return []
    reserved = summary["data"]["reserved"]
    domains = f"all domains but {listing(quoted(reserved))}" if reserved else "all domains"
    name, write = summary["recommended"]["method"], formatter(summary)
    sentences = [f"The recommended model is {name}, chosen and refitted on {domains}."]
    if (saved := summary.get("saved", name)) != name or summary.get("headline"):
        whose = ", and the estimate above is its own" if summary.get("headline") else ""
        return [
            f"As asked, {saved} was refitted on {domains} and saved{whose}. The recommended model is {name}."
        ]
    if simple := summary["recommended"].get("as_good"):
        alone, blended = (write(summary["methods"][each]["mean"]) for each in (simple, name))
        sentences.append(
            f"{simple} alone was about as good ({alone} against {blended}), and is easier to explain. "
            f"To save it instead, run the same command with --save {simple}, which needs no new search."
        )
    elif (winner := _clear_winner(summary)) not in (None, name):
        sentences.append(
            f"It is chosen by the selection rule, and not by the table's scores, in which {winner} leads. "
            f"To save that instead, run the same command with --save {winner}, which needs no new search."
        )
    return sentences


def _clear_winner(summary: Json) -> str | None:
    comparisons = summary["comparisons"]
    if is_format_1(summary) or not comparisons or comparisons["not_separable_from_leader"]:
        return None
    leader: str = comparisons["leader"]
    return leader if summary["methods"][leader]["interval"] else None


def _far_from_the_estimate(summary: Json) -> list[str]:
    """Explain a saved method whose own row is far from the headline of the whole procedure."""
    procedure, write = headline(summary), formatter(summary)
    name = summary.get("saved", procedure["method"])
    if name is None or None in (means := [summary["methods"][name]["mean"], procedure["mean"]]):
        return []
    smaller, larger = sorted(1 - mean if summary["higher_is_better"] else mean for mean in means)
    if larger <= FAR_RATIO * smaller or (summary["higher_is_better"] and larger - smaller < FAR_SHARE):
        return []
    counts = Counter(filter(None, procedure["chosen"].values())).most_common()
    return [
        f"{name}'s own row has mean {write(means[0])}, far from the {write(means[1])} above. That figure is "
        "for the whole procedure, which chose anew without each held-out domain: "
        f"{listing(f'{method} for {count}' for method, count in counts)}. "
        "The choice depends on the domains at hand, so the saved model may well do as its own row did."
    ]
