"""The docs' examples run, on generated stand-ins for the user's files."""

import re
import runpy
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from kinds import album, notes_table, save_sentence_model, waves
from photos import photo_folder, picture, save_transformers
from problems import QUICK

import elsewhere as ew
from elsewhere.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text("utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("elsewhere ")]


EXAMPLES = {f"{page}-{number}": code for page in PAGES for number, code in enumerate(blocks(page, "python"))}


@pytest.fixture
def _users_files(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = table.rename(columns={"site": "hospital", "ill": "disease"})
    table.to_csv("patients.csv", index=False)
    table.to_csv("labelled.csv", index=False)
    table.replace({"hospital": {"a": "cleveland"}}).assign(chol=table["cost"] % 7).to_csv(
        "heart.csv", index=False
    )
    exec(blocks("new-site", "python")[0], {})
    table.drop(columns=["disease", "hospital"]).to_csv("new.csv", index_label="patient_id")


@pytest.mark.parametrize("code", EXAMPLES.values(), ids=EXAMPLES)
@pytest.mark.usefixtures("_users_files")
def test_example_runs(code, monkeypatch):
    for name in ("compare", "fit"):
        monkeypatch.setattr(ew, name, partial(getattr(ew, name), **QUICK))
    exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize(
    "page",
    [
        "README",
        "tables",
        "checks",
        "predicting",
        "images",
        "text",
        "signals",
        "mixed",
        "reports",
        "learners",
        "own-method",
        "own-data",
        "new-site",
        "monitoring",
    ],
)
@pytest.mark.usefixtures("_users_files")
def test_a_pages_commands_run_in_turn(page, cli):
    brief, lines = "--trials 1 --steps 2 --jobs 1", commands(page)
    Path("decoupling.py").write_text(blocks("own-method", "python")[0])
    Path("mine.py").write_text(blocks("own-data", "python")[0])
    if page == "images":
        photo_folder(Path("photos"))
        photo_folder(Path(), ["new", "new-site"], 1)
        picture((9, 9, 9), 0).save("one.jpg")
        brief += f" --encoder {save_transformers(Path('backbone'), 'dinov2')}"
    names = {"site": "hospital", "ill": "disease", "kind": "disease"}
    if page == "text":
        notes_table().rename(columns=names).to_csv("notes.csv", index=False)
        brief += f" --encoder {save_sentence_model(Path('bert'))}"
    if page == "signals":
        np.savez("windows.npz", **waves())
    if page == "mixed":
        pd.read_csv(album(Path())).drop(columns="note").rename(columns=names).to_csv(
            "lesions.csv", index=False
        )
        brief += f" --encoder {save_transformers(Path('backbone'), 'siglip')}"
    if page == "reports":  # it goes on from the README's run
        lines = [next(line for line in commands("README") if line[0] == "compare"), *lines]
    assert lines
    for line in lines:
        outcome = cli("", *line, *brief.split() * (line[0] == "compare"))
        assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_every_command_and_flag_exists(page):
    """Also where a command needs a cluster, a download or hours."""
    known = typer.main.get_command(app).commands
    for name, *words in commands(page):
        flags = {flag for parameter in known[name].params for flag in parameter.opts}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= flags


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_somewhere(page):
    for path, heading in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.+)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_api_page_names_everything_public():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text("utf-8")))
    assert named >= {*ew.__all__, *ew.penalties.__all__}


def test_the_reproduction_page_shows_the_result_files():
    script = runpy.run_path(str(ROOT / "docs/refresh.py"))
    page = script["PAGE"].read_text("utf-8")
    assert script["page"]() == page
    shown = set(re.findall(r"<!-- ([\w-]+) -->", page)) - {"end"}
    assert shown == {path.stem for path in script["RESULTS"].glob("*.json")}
