"""A summary goes to JSON and back unchanged, and those of earlier releases are read with defaults."""

import json
from pathlib import Path

import pytest

import elsewhere as ew
from elsewhere.study.results.summary import Summary

PROMISES = Path(__file__).parents[2] / "promises"
FILES = ["summary.json", "selections/oracle.json"]


def stored(number, name="summary.json"):
    content = json.loads((PROMISES / f"format-{number}" / "run" / name).read_text("utf-8"))
    return {key: value for key, value in content.items() if key not in ("format", "checksum")}


def as_written(summary):
    return json.loads(json.dumps(summary.to_json()))


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    return all(map(holds, whole, part)) if isinstance(part, list) else whole == part


@pytest.mark.parametrize("name", FILES)
def test_the_current_format_keeps_exactly_its_keys_and_values(name):
    assert as_written(Summary.from_json(stored(3, name))) == stored(3, name)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("number", [1, 2])
def test_an_earlier_format_loses_nothing_and_gets_defaults_for_what_it_lacks(number, name):
    content = stored(number, name)
    summary = Summary.from_json(content)
    assert content == stored(number, name)
    assert holds(as_written(summary), content)
    assert (summary.mean_over, summary.small_domains, summary.headline) == (summary.test_domains, [], None)
    assert (summary.data.domain_groups, summary.links.blocks) == (3, 1)
    assert summary.is_format_1 == (number == 1) == (summary.recommended.expect is None)


def test_format_1_tells_its_search_by_the_settings_that_vary():
    content = stored(1)
    content["folds"][1]["choices"]["linear"]["settings"]["l2"] = 12345
    row = Summary.from_json(content).methods["linear"]
    assert (row.searched, row.applied) == (["l2"], content["methods"]["linear"]["final"]["settings"])


def test_the_cutoff_of_format_2_is_one_stretch_of_time():
    content = stored(2)
    content["links"] |= {"time": "day", "cutoff": "2020-01-01", "passes": 3}
    links = Summary.from_json(content).links
    assert (links.stretches, links.blocks) == (["2020-01-01"], 3)


@pytest.mark.parametrize("number", [1, 3])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: content.pop("data"), "data"),
        (lambda content: content["recommended"].update(mean="high"), r"recommended\.mean"),
        (lambda content: content.update(folds=None), "damaged"),
    ],
)
def test_a_damaged_summary_is_refused_by_name(number, damage, cause):
    content = stored(number)
    damage(content)
    with pytest.raises(ew.InputError, match=f"mine.json.*{cause}"):
        Summary.from_json(content, "mine.json")


def test_another_metric_keeps_the_choices_and_leads_back():
    content = stored(3)
    summary = Summary.from_json(content)
    other = summary.in_metric("brier")
    assert other.methods["erm"].mean == content["other_metrics"]["brier"]["methods"]["erm"]["mean"]
    assert (other.higher_is_better, other.recommended.chosen) == (False, summary.recommended.chosen)
    assert other.methods["erm"].final == summary.methods["erm"].final
    back = other.in_metric("accuracy")
    assert (back.rows, back.searched_as) == (summary.rows, "accuracy")
    assert set(back.other_metrics) == set(summary.other_metrics)
