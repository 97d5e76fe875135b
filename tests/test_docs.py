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
from problems import ONCE, clinic_table
from recorded import samples_table, sound_folder

import elsewhere as ew
from elsewhere.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]}
EXAMPLE = re.compile(r"(?:`(\w+\.py)`:\n\n)?```(python|sh)\n(.*?)```", re.DOTALL)  # perhaps a file to save
# Their commands take a cluster, a download or many minutes.
TOO_LARGE = {"clusters", "domainbed", "index", "reproduction", "results"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text("utf-8"), re.DOTALL)


def command_lines(code):
    lines = code.replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("elsewhere ")]


def commands(page):
    return command_lines("".join(blocks(page, "sh")))


def write_users_files(page, table):
    """Returns the pretrained model that stands in for a download, if the page needs one."""
    names = {"site": "hospital", "ill": "disease", "kind": "disease"}
    table = table.rename(columns=names)
    table.to_csv("patients.csv", index=False)
    table.to_csv("labelled.csv", index=False)
    table[:20].assign(hospital="new").to_csv("local.csv", index=False)
    table.drop(columns=["disease", "hospital"]).to_csv("new.csv", index_label="patient_id")
    if page == "new-site":
        rng = np.random.default_rng(0)
        for hospital in ("cleveland", "hungarian", "switzerland", "va"):
            np.savetxt(f"processed.{hospital}.data", rng.integers(3, size=(60, 14)), "%d", ",")
    if page == "signals":
        np.savez("windows.npz", **waves("ab"))
        sound_folder(Path("sounds"), {"a": 8000, "b": 8000})
        sound_folder(Path(), {"new-site": 8000}, 1)
        samples_table(trials=5, paces=2).to_csv("samples.csv", index=False)
    if page == "images":
        photo_folder(Path("photos"), "ab")
        photo_folder(Path(), ["new", "new-site"], 1)
        picture((9, 9, 9), 0).save("one.jpg")
        return save_transformers(Path("backbone"), "dinov2")
    if page == "text":
        notes_table("ab").rename(columns=names).to_csv("notes.csv", index=False)
        return save_sentence_model(Path("bert"))
    if page == "mixed":
        lesions = pd.read_csv(album(Path(), "ab")).drop(columns="note")
        lesions.rename(columns=names).to_csv("lesions.csv", index=False)
        return save_transformers(Path("backbone"), "siglip")
    return None


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") or (commands(page) and page not in TOO_LARGE)]
)
def test_a_pages_examples_run_in_turn(page, cli, monkeypatch):
    for name in ("compare", "fit"):
        monkeypatch.setattr(ew, name, partial(getattr(ew, name), **ONCE))
    # One part of the random split, and one draw of a site's labels, are enough to show that an example runs.
    monkeypatch.setattr("elsewhere.study.design.economy.MOST_CROSS_VALIDATED_ROWS", 0)
    monkeypatch.setattr("elsewhere.study.results.new_site.MOST_DRAWS_AT_A_SITE", 1)
    encoder = write_users_files(page, clinic_table("ab", 40))
    brief = ["--trials", 1, "--steps", 2, "--jobs", 1, *(["--encoder", encoder] if encoder else [])]

    def run(line):
        outcome = cli("", *line, *(brief if line[0] in ("compare", "fit") else []))
        assert outcome.status == 0 or (line[0], outcome.status) == ("monitor", 1), outcome.err

    if page == "reports":  # it goes on from the README's run
        run(commands("README")[0])
    for file, language, code in EXAMPLE.findall(PAGES[page].read_text("utf-8")):
        if file:
            Path(file).write_text(code, "utf-8")
        if language == "python":
            exec(code, {"__name__": "__main__"})
        elif page not in TOO_LARGE:
            for line in command_lines(code):
                if line[0] != "prepare":
                    run(line)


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
