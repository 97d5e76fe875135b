"""The answers to a practitioner's questions: how well, which method, and which model.

Each part of the verdict is a function that returns its sentences, or none where it has nothing to say.
"""

from collections import Counter
from statistics import fmean

from elsewhere.core.errors import listing
from elsewhere.core.phrasing import option, percent
from elsewhere.report.sections import of_threshold
from elsewhere.report.wording import ORACLE_WARNING, formatter, quoted
from elsewhere.study.design.folds import ORACLE
from elsewhere.study.results.summary import Summary

FAR_RATIO, FAR_SHARE = 1.15, 0.02  # of two errors, and between two scores whose best is 1
NOTABLE_SHARE = 0.01  # of a domain's rows


def verdict(summary: Summary) -> list[str]:
    """Return the verdict. Only a warning that the scores may mean nothing comes before the estimate."""
    parts = (
        _warnings,
        _expected,
        _held_out,
        _random_split,
        _unseen_classes,
        _rare_outcome,
        _winner,
        _saved,
        _far_from_the_estimate,
        of_threshold,
    )
    return [sentence for part in parts for sentence in part(summary)]


def _warnings(summary: Summary) -> list[str]:
    """Warn of oracle selection, of a leak, and of a score that is too good to be likely."""
    warnings = [ORACLE_WARNING] if summary.selection == ORACLE else []
    if leaks := [name for finding in summary.findings if finding.kind == "leak" for name in finding.columns]:
        warnings.append(
            f"The target seems to leak through {listing(leaks)}. If so, these scores mean nothing."
        )
    if summary.headline_row.near_perfect:
        warnings.append(
            "The held-out score is near perfect, which is rare at a new domain. Check that nothing in the "
            "inputs gives the target away, and that the domains do not share rows or subjects."
        )
    return warnings


def _expected(summary: Summary) -> list[str]:
    """Say what to expect at a new domain, if the scores allow a prediction interval."""
    if not (expect := summary.headline_row.expect):
        return []
    write, where = formatter(summary), "In a new period" if summary.ordered else "At a new domain"
    return [
        f"{where}, expect {summary.metric} from {write([expect.low, expect.high])}. This is an "
        f"{expect.level:.0%} prediction interval: four of five similar domains should score in this range."
    ]


def _held_out(summary: Summary) -> list[str]:
    """Say what the held-out domains scored."""
    write, metric, row, counted = formatter(summary), summary.metric, summary.headline_row, summary.mean_over
    if row.mean is None:
        if set(row.domains) <= set(summary.small_domains):
            return ["There is no estimate: the test domains have too few rows or groups."]
        return [f"There is no estimate: {metric} is undefined on the test domains, or the trials diverged."]
    mean = write(row.mean)
    if any(row.domains[domain] is None for domain in counted):  # too small to show
        return [f"Over {len(counted)} held-out domains, {metric} had mean {mean}."]
    if len(counted) == 1:
        seen = f"On the held-out domain '{counted[0]}', {metric} was {mean}."
        return [f"{seen} One domain says little about the next."]
    if len(counted) == 2:
        seen = " and ".join(f"{write(row.domains[domain])} on '{domain}'" for domain in counted)
        return [
            f"Held out, {metric} was {seen}, with mean {mean}. "
            "Two domains say little about a third, so there is no prediction interval."
        ]
    worst = next(domain for domain in counted if row.domains[domain] == row.worst)
    caution = "" if row.expect else " A new domain may well fall outside that range."
    return [
        f"Over {len(counted)} held-out domains, {metric} ranged from {write(row.range)}, with mean {mean} "
        f"and the worst at '{worst}'.{caution}"
    ]


def _random_split(summary: Summary) -> list[str]:
    """Say what a random split scored, and on which rows if they are not those of the held-out mean."""
    write, row, over = formatter(summary), summary.headline_row, summary.random_split_over
    if row.mean is None or row.random_split is None:
        return []
    promise = f"A random split would have promised {write(row.random_split)}"
    if over is None:
        return [f"{promise} on pooled rows, which cannot be compared with a mean over domains."]
    if summary.data.reserved:
        return [f"{promise} on the training domains."]
    if left_out := [domain for domain in summary.mean_over if domain not in over]:
        promise += f" without {listing(quoted(left_out))}, where it has too few rows to score"
        held_out = [score for domain in over if (score := row.domains[domain]) is not None]
        if len(held_out) == len(over):
            promise += f". Held out, the same domains have mean {write(fmean(held_out))}"
    return [f"{promise}."]


def _unseen_classes(summary: Summary) -> list[str]:
    """Say where a notable share of the held-out rows is of classes that their fold lacked."""
    shares = summary.unseen_classes.items()
    where = [f"{percent(share)} of '{domain}'" for domain, share in shares if share >= NOTABLE_SHARE]
    if not where:
        return []
    return [
        f"Some held-out rows are of classes that their fold never trained on, so no method could get them "
        f"right: {listing(where, 6)}."
    ]


def _rare_outcome(summary: Summary) -> list[str]:
    """Say why AUROC leads in place of accuracy, or warn of accuracy where it leads for a rare outcome."""
    is_default = summary.criterion != summary.metric and not summary.searched_as  # a named metric decides
    if summary.metric == "auroc" and is_default:
        sentence = "One class is so common that a constant has a good accuracy, so the score is auroc."
        if summary.data.is_binary and "threshold" not in summary.arguments:
            sentence += f" To turn probabilities into decisions, choose a {option('threshold')}."
        return [sentence]
    rare = [finding.message for finding in summary.findings if finding.kind == "rare-outcome"]
    if not rare or summary.metric != "accuracy":
        return []
    sentence = f"{rare[0]} With so rare an outcome, accuracy can hardly tell a good model from a constant."
    if "auroc" in summary.other_metrics:
        ranked = summary.in_metric("auroc")
        mean = formatter(ranked)(ranked.headline_row.mean)
        sentence += f" Held out, auroc has mean {mean}, where 0.5 is chance."
    return [sentence]


def _winner(summary: Summary) -> list[str]:
    """Say which method is best, as far as the data can tell.

    A useful model often ties with a constant on accuracy. The metric that made the choices then has the say.
    """
    if summary.comparisons is None:
        return []
    leader, close = summary.comparisons.leader, summary.comparisons.not_separable_from_leader
    ties = "constant" in (leader, *close)
    if ties and summary.metric == "accuracy" and summary.criterion in summary.other_metrics:
        return [
            f"By {summary.criterion}, on which the choices were made: {sentence}"
            for sentence in _winner(summary.in_metric(summary.criterion))
        ]
    if leader == "constant":
        return ["Nothing beats a constant on the held-out domains."]
    if summary.methods[leader].interval is None:
        return [
            f"{leader} has the best mean, but so few test domains cannot separate methods: "
            "there is no detectable winner."
        ]
    scope = ", on these domains only" if summary.interval_over == "repeats" else ""
    tied = f"{leader} has the best mean, but the data cannot separate it from"
    if ties and summary.recommended.beats_constant:
        others = listing(name for name in close if name != "constant")
        rest = f" There is no detectable winner: {tied} {others}." if others else ""
        return [f"The recommended procedure beats a constant{scope}.{rest}"]
    if not close:
        return [f"{leader} is better than every other method{scope}."]
    gist = "Nothing clearly beats a constant" if ties else "There is no detectable winner"
    return [f"{gist}: {tied} {listing(close)}{scope}."]


def _saved(summary: Summary) -> list[str]:
    """Say which model was saved, and offer a simpler or a better method if there is one."""
    name, reserved = summary.recommended.method, summary.data.reserved
    if name is None:
        return []
    domains = f"all domains but {listing(quoted(reserved))}" if reserved else "all domains"
    if summary.final_method != name or summary.headline:
        whose = ", and the estimate above is its own" if summary.headline else ""
        return [
            f"As asked, {summary.final_method} was refitted on {domains} and saved{whose}. "
            f"The recommended model is {name}."
        ]
    sentences = [f"The recommended model is {name}, chosen and refitted on {domains}."]
    if simple := summary.recommended.as_good:
        alone, blended = (formatter(summary)(summary.methods[each].mean) for each in (simple, name))
        sentences.append(
            f"{simple} alone was about as good ({alone} against {blended}), and is easier to explain. To "
            f"save it instead, run the same command with {option('save', simple)}, which needs no new search."
        )
    elif (winner := summary.clear_winner) not in (None, name) and not summary.is_format_1:
        sentences.append(
            f"It is chosen by the selection rule, and not by the table's scores, in which {winner} leads. "
            f"To save that instead, run the same command with {option('save', winner)}, which needs no new "
            "search."
        )
    return sentences


def _far_from_the_estimate(summary: Summary) -> list[str]:
    """Explain a saved method whose own row is far from the headline of the whole procedure."""
    name, write = summary.final_method, formatter(summary)
    own, headline = summary.methods[name].mean if name else None, summary.headline_row.mean
    if own is None or headline is None:
        return []
    smaller, larger = sorted(1 - mean if summary.higher_is_better else mean for mean in (own, headline))
    if larger <= FAR_RATIO * smaller or (summary.higher_is_better and larger - smaller < FAR_SHARE):
        return []
    counts = Counter(filter(None, summary.recommended.chosen.values())).most_common()
    return [
        f"{name}'s own row has mean {write(own)}, far from the {write(headline)} above. That figure is "
        "for the whole procedure, which chose anew without each held-out domain: "
        f"{listing(f'{method} for {count}' for method, count in counts)}. "
        "The choice depends on the domains at hand, so the saved model may well do as its own row did."
    ]
