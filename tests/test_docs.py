"""The docs' Python examples run, on a generated stand-in for the user's file."""

import re
import runpy
from functools import partial
from pathlib import Path

import pytest
from problems import QUICK

import elsewhere as ew

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("code", EXAMPLES.values(), ids=EXAMPLES)
def test_example_runs(code, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.rename(columns={"site": "hospital", "ill": "disease"}).to_csv("patients.csv", index=False)
    for name in ("compare", "fit"):
        monkeypatch.setattr(ew, name, partial(getattr(ew, name), **QUICK))
    exec(code, {"__name__": "__main__"})


def test_the_api_page_names_everything_public():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text("utf-8")))
    assert named >= {*ew.__all__, *ew.penalties.__all__}


def test_the_reproduction_page_shows_the_result_files():
    script = runpy.run_path(str(ROOT / "docs/refresh.py"))
    page = script["PAGE"].read_text("utf-8")
    assert script["page"]() == page
    shown = set(re.findall(r"<!-- ([\w-]+) -->", page)) - {"end"}
    assert shown == {path.name.removesuffix("-laptop.json") for path in script["RESULTS"].glob("*.json")}
