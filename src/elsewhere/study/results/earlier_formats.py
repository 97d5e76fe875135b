"""The keys that the summaries of earlier releases lack, and what each is taken to be.

This is the only place that knows of them, so that a report reads every summary in the same way.
"""

from copy import deepcopy

from elsewhere.core.types import Json

MOST_GROUPS_UNTIL_FORMAT_2 = 5  # in which the domains were held out


def in_current_format(stored: Json) -> Json:
    """Return a stored summary with every key of the current format. The argument is not changed."""
    if "mean_over" in stored:
        return stored
    summary = deepcopy(stored)
    if "random_split_over" not in summary:
        _add_keys_of_format_2(summary)
    _add_keys_of_format_3(summary)
    return summary


def _add_keys_of_format_2(summary: Json) -> None:
    """Complete a summary of format 1, which has no prediction interval, subgroups or other metrics."""
    _add(summary, random_split_over=None, criterion=summary["metric"], inner_predictions=None, views=[])
    _add(summary, subgroups={}, unseen_classes={}, other_metrics={}, links={})
    _add(summary["links"], group=None, shares_groups=False, passes=1, time=None, cutoff=None)
    _add(summary["data"], domain=None, inputs=0)
    _add(summary["recommended"], domain_intervals={}, pooled=None, expect=None)
    _add(summary["recommended"], beats_constant=False, near_perfect=False, as_good=None)
    for fold in summary["folds"]:
        fold.setdefault("pass", 0)
    for name, row in summary["methods"].items():
        applied = row["final"]["settings"] if row["final"] else {}
        _add(row, error=None, applied=applied, searched=_settings_that_vary(summary, name))
    if diagnostics := summary["diagnostics"]:
        _add(diagnostics, calibration={}, overall_calibration=None, decision_curve=None)
        _add(diagnostics, sites=None, coefficients=None, shapes={})


def _add_keys_of_format_3(summary: Json) -> None:
    """Complete a summary of format 2, which shows every domain and has one stretch of time at most."""
    data, links = summary["data"], summary["links"]
    _add(summary, small_domains=[])
    _add(data, domain_groups=min(len(data["rows"]) - len(data["reserved"]), MOST_GROUPS_UNTIL_FORMAT_2))
    _add(links, copies=False, blocks=links["passes"], stretches=[links["cutoff"]] if links["time"] else [])
    for scores in (summary, *summary["other_metrics"].values()):
        scored = [domain for domain, score in scores["recommended"]["domains"].items() if score is not None]
        _add(scores, mean_over=scored, headline=None)


def _settings_that_vary(summary: Json, method: str) -> list[str]:
    """Return the names of a method's settings that differ between folds, and so must have been searched."""
    chosen = [choice["settings"] for fold in summary["folds"] if (choice := fold["choices"][method])]
    first = chosen[0] if chosen else {}
    return [name for name in first if any(settings.get(name) != first[name] for settings in chosen)]


def _add(part: Json, /, **defaults: object) -> None:
    """Give a part of a summary the keys that it lacks."""
    part |= {key: value for key, value in defaults.items() if key not in part}
