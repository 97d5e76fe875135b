"""Each item of TRIPOD-Cluster is answered by a section that the page has, or is left to the authors."""

import html
import json
import re
from pathlib import Path

import pytest

from elsewhere.report import checklist, page, sections
from elsewhere.study.results.summary import Summary

PROMISES = Path(__file__).parents[1] / "promises"
PARTS = {3: "ab", 4: "ab", 6: "ab", 7: "abcd", 8: "abcdefg", 10: "abc", 12: "ab", 13: "ab", 16: "abc"}


def stored(number, name="summary.json"):
    return json.loads((PROMISES / f"format-{number}/run" / name).read_text("utf-8"))


@pytest.mark.parametrize("name", ["summary.json", "selections/oracle.json"])
@pytest.mark.parametrize("number", [1, 2, 3])
def test_every_item_is_answered_or_left_to_the_authors(number, name):
    summary = Summary.from_json(stored(number, name))
    _, *lines = checklist.table(summary)
    expected = [f"{item}{part}" for item in range(1, 20) for part in PARTS.get(item, [""])]
    assert [item.split(".")[0] for item, *_ in lines] == expected
    assert [item for item, *cells in lines if cells == ["–", "–"]] == []
    titles = re.findall(r"<h2>(.*?)(?: \(oracle selection\))?</h2>", html.unescape(page.render(summary)))
    cited = {title for _, answer, _ in lines if "See " in answer for title in re.findall("“(.*?)”", answer)}
    assert "Design" in cited
    assert cited <= set(titles)


@pytest.mark.parametrize("has_intercepts", [False, True])
def test_the_handling_of_predictors_and_of_sites_follows_the_saved_model(has_intercepts):
    content = stored(3) | {"saved": "linear"}
    content["methods"]["linear"]["applied"] |= {"warp": "ranks", "site_intercepts": has_intercepts}
    summary = Summary.from_json(content)
    assert "normal by its ranks" in sections.predictors(summary)
    assert ("linear had an intercept for each" in sections.heterogeneity(summary)) == has_intercepts
    assert "by its ranks" not in sections.predictors(Summary.from_json(content | {"saved": "erm"}))
