"""What a study tells, in every format. The page is opened in a real browser."""

import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from problems import QUICK, clinic_table, read_clinic

import elsewhere as ew
from elsewhere.report import wording
from elsewhere.research import reproduction
from elsewhere.study.execution import prepared

HOSTILE = {"a": "<img src=x onerror=alert(1)>", "b": r"R&D_50% \x | *b*", "c": "=1+1", "d": "\x1b[2Jé"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("run"), clinic_table(rows=150)
    table = table.replace({"site": HOSTILE}).rename(columns={"dose": "</svg><b>dose"})
    options = QUICK | {"steps": 40, "metric": "log-loss"}
    return folder, ew.compare(read_clinic(table), "constant,linear,iib", out=folder, **options)


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("needs Chromium on the PATH")
    quiet = ["--disable-background-networking", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_stands_alone_fits_and_keeps_text_as_text(run, browser, width):
    folder, study = run
    page, events = browser.new_page(viewport={"width": width, "height": 800}), []
    for event in ("request", "dialog", "pageerror"):
        page.on(event, lambda happening: events.append(happening))
    page.goto((folder / "report.html").as_uri())
    assert len(events) == 1
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("img, script, b").count() == 0
    verdict = page.locator(".verdict")
    assert verdict.bounding_box()["y"] < 200
    for said in ("ranged from", "A random split would have promised", "The recommended model is"):
        assert said in verdict.inner_text()
    assert f"{study.scores.loc['iib', 'mean']:.3f}" in page.locator("#scores").inner_text()
    assert HOSTILE["a"] in page.locator("#profiles figcaption").all_inner_texts()
    assert page.locator("#curves figcaption").all_inner_texts() == ["validation loss", "gap", "kl", "risk"]
    assert page.locator("#reliance th").first.inner_text() == "</svg><b>dose"
    for chart in page.locator("figure svg").all():
        frame, line = chart.bounding_box(), chart.locator("polyline").last.bounding_box()
        assert frame["x"] < line["x"] < line["x"] + line["width"] < frame["x"] + frame["width"]
        assert frame["y"] < line["y"] < line["y"] + line["height"] < frame["y"] + frame["height"]
    assert page.locator("#differences tr").count() == 3
    assert page.locator("#information tr").count() == 4


@pytest.mark.parametrize("count", [2, 10, 200])
def test_the_page_has_what_a_reviewer_asks_for_with_few_sites_and_many(count, browser, tmp_path):
    table = clinic_table([f"clinic {n}" for n in range(count)], rows=40)
    study = ew.compare(
        read_clinic(table),
        ["constant", "linear", ew.Trees(rounds=5)],
        metric="auroc",
        by="ward",
        out=tmp_path,
        **QUICK,
    )
    page = browser.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    for name, rows in {
        "sites": count,
        "missing": count,
        "calibration": count + 1,
        "subgroups": 4,
        "metrics": 6,
    }.items():
        assert page.locator(f"#{name} tbody tr").count() == rows, name
    assert page.locator("#profiles figure").count() == min(count + 1, 12)
    assert page.locator("#forest circle").count() == count + (count > 2)
    design = page.locator("#design").inner_text()
    assert {2: "held out in turn", 10: "2 at a time, in 5 folds ('clinic 0' with", 200: "40 at a time"}[
        count
    ] in design
    assert design in page.locator("#paragraph").inner_text()
    assert "replaced by the mean" in page.locator("#paragraph").inner_text()
    assert page.locator("#decision svg").count() == 1
    if expect := study.summary["recommended"]["expect"]:
        assert (
            f"{expect['low']:.3f} to {expect['high']:.3f}" in page.locator("#forest .expected").inner_text()
        )
    is_cut_off = (
        "[...document.querySelectorAll('.scroll, html')].some(box => box.scrollWidth > box.clientWidth)"
    )
    assert not page.evaluate(is_cut_off)
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size({"width": 680, "height": 800})  # A4, less its margins
    page.emulate_media(media="print")
    assert not page.evaluate(is_cut_off)


@pytest.mark.parametrize(
    ("target", "threshold", "table_id", "lines"),
    [("ill", "sensitivity=0.9", "decisions", 5), ("cost", None, "coverage", 4)],
)
def test_the_page_shows_what_the_stages_gave(target, threshold, table_id, lines, browser, tmp_path):
    table = clinic_table(rows=150).replace({"site": HOSTILE})
    ew.compare(read_clinic(table, target), "linear", threshold=threshold, out=tmp_path, **QUICK)
    page = browser.new_page(viewport={"width": 360, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator(f"#{table_id} tbody tr").count() == lines
    assert HOSTILE["a"] in page.locator(f"#{table_id} tbody th").all_inner_texts()
    assert page.locator("#labels tbody th").all_inner_texts() == ["0", "10", "30", "100"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_page_of_monitor_plots_each_finding_and_keeps_text_as_text(run, browser, cli):
    name, table = "</svg><b>dose", clinic_table("n", rows=150)
    table.assign(ward=HOSTILE["a"], age=np.nan, **{name: table["dose"] * 1000}).to_csv("new.csv", index=False)
    findings = json.loads(cli("monitor --json --out page.html", run[0], "new.csv").out)
    page = browser.new_page(viewport={"width": 360, "height": 800})
    page.goto(Path("page.html").resolve().as_uri())
    assert page.locator("img, script, b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert {each["kind"] for each in findings} >= {"other-units", "other-codes", "empty-column"}
    for finding, section in zip(findings, page.locator(".finding").all(), strict=True):
        assert finding["message"] in section.inner_text()
        dot, bar = (section.locator(shape).bounding_box() for shape in ("circle", ".usual"))
        assert (dot["x"] > bar["x"]) == (finding["value"] > finding["usual"][1])


def test_the_page_puts_faults_early_and_curves_last_and_shows_only_settings_that_applied(table, tmp_path):
    table["dose"] = table["dose"].mask(table.index < 9, -999)
    ew.compare(read_clinic(table, "cost"), "erm", out=tmp_path, **QUICK)
    page = (tmp_path / "report.html").read_text("utf-8")
    headings = re.findall("<h2>(.*?)</h2>", page)
    assert (headings[0], headings[-1]) == ("Findings that need action", "Training")
    assert "lr=" in page
    assert not re.search("flip=|shift=|balance=", page)


def test_a_study_shows_in_a_notebook_and_leaves_it_alone(run, browser):
    page = browser.new_page()
    page.set_content(run[1]._repr_html_())
    assert page.locator("style, script, img").count() == 0
    assert page.locator("tr th:first-child").all_inner_texts()[1:5] == list(run[1].scores.index)


def test_every_format_has_the_scores_and_keeps_text_as_text(run, cli):
    folder, study = run
    shown = {
        form: cli("report", folder, "--format", form).out
        for form in ("text", "markdown", "latex", "csv", "json", "html")
    }
    assert shown["json"] == (folder / "summary.json").read_text("utf-8")
    assert shown["html"] == (folder / "report.html").read_text("utf-8")
    for form in ("text", "markdown", "latex"):
        assert f"{study.scores.loc['iib', 'mean']:.3f}" in shown[form]
        assert "\x1b" not in shown[form]
    assert r"| R\&D\_50% \\x \| \*b\* |" in shown["markdown"]
    assert r"& R\&D\_50\% \textbackslash{}x \textbar{} {*}b{*} &" in shown["latex"]
    assert all(rule in shown["latex"] for rule in (r"\toprule", r"\midrule", r"\bottomrule"))
    table = pd.read_csv(io.StringIO(shown["csv"]), index_col="method")
    assert list(table["'=1+1"]) == pytest.approx(list(study.scores["=1+1"]), rel=1e-12)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_latex_compiles_and_its_tables_fit_the_page(run, cli):
    results = reproduction.read(Path(__file__).parents[2] / "docs/reproduction")
    for result in results:
        reproduction.write(result, Path())
    body = [rf"\input{{{reproduction.stem(result)}.tex}}\clearpage" for result in results]
    body += [cli("report", run[0], "--format", "latex").out]
    # Ragged, so that only a table can overflow.
    opening = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\raggedright"
    Path("all.tex").write_text("\n".join([opening, *body, r"\end{document}"]))
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "all.tex"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout


def test_another_rule_gives_what_a_run_under_it_would(table, cli):
    study = {"data": read_clinic(table), "methods": "linear,erm", "metric": "log-loss", **QUICK}
    rules = ("training-domain", "leave-one-out", "oracle")
    scores = {
        rule: ew.compare(**study, selection=rule, out=rule).summary["recommended"]["domains"]
        for rule in rules
    }
    for ran, asked in [
        (rules[1], rules[0]),
        (rules[1], rules[2]),
        (rules[0], rules[2]),
        (rules[2], rules[0]),
    ]:
        again = json.loads(cli(f"report {ran} --selection {asked} --format json").out)
        assert again["recommended"]["domains"] == scores[asked] != scores[ran]
    for form in ("text", "markdown", "latex", "csv", "html"):
        assert "oracle" in cli(f"report leave-one-out --selection oracle --format {form}").out
    assert "This makes them: ew.compare(data" in cli("report oracle --selection leave-one-out").err
    assert "neither a run" in cli("report absent").err


@pytest.mark.parametrize(
    ("rule", "row"),
    [
        ("training-domain", "98.0 ± 0.2 | 64.2 ± 0.8 | 74.1 ± 0.4 | 77.1 ± 0.2 | 78.3"),
        ("leave-one-out", "96.9 ± 1.0 | 64.4 ± 0.9 | 70.5 ± 0.5 | 76.7 ± 0.1 | 77.1"),
        ("oracle", "96.9 ± 1.0 | 65.9 ± 0.5 | 71.6 ± 1.3 | 76.9 ± 0.3 | 77.8"),
    ],
)
def test_domainbeds_logs_give_domainbeds_table(rule, row, real_data, cli):
    shown = cli(f"report --format markdown --selection {rule}", real_data("domainbed-logs")).out
    assert (
        f"| algorithm | C | L | S | V | mean |\n| :-- | --: | --: | --: | --: | --: |\n| ERM | {row} |"
        in shown
    )


def test_an_unfinished_sweep_shows_what_it_has(cli, tmp_path):
    args = {"dataset": "Mine", "algorithm": "A_1", "test_envs": [1], "trial_seed": 0, "hparams_seed": 0}
    lines = [
        json.dumps(
            {"args": args, "step": step, "env0_out_acc": valid, "env1_in_acc": test, "env1_out_acc": 0}
        )
        for step, (valid, test) in enumerate([(0.5, 0.9), (0.7, 0.6), (0.6, 0.8)])
    ]
    (tmp_path / "results.jsonl").write_text("\n".join([*lines, '{"args": {"da']))
    shown = cli("report . --format latex")
    assert r"A\_1 & -- & 60.0 $\pm$ 0.0 & -- \\" in shown.out
    assert "Left out line 4" in shown.err
    for form, expected in {
        "text": "80.0",
        "html": "80.0",
        "csv": "oracle,env1,0.8,",
        "json": '"env1": 0.8',
    }.items():
        assert expected in cli(f"report . --selection oracle --format {form}").out


def test_two_domains_claim_no_range_and_no_winner():
    said = " ".join(repr(ew.compare(read_clinic(clinic_table("ab")), "constant,linear", **QUICK)).split())
    assert "Two domains say little about a third" in said
    assert "no detectable winner" in said
    assert "expect" not in said


def test_the_probes_measure_what_they_say():
    rng = np.random.default_rng(0)
    domain = np.arange(4000) % 4 == 0
    z = rng.normal(size=(4000, 5))
    assert prepared.domain_accuracy(z, domain) == pytest.approx(0.5, abs=0.03)
    z[:, 0] += 2 * domain
    assert prepared.domain_accuracy(z, domain) == pytest.approx(0.841, abs=0.02)  # Φ(1)


def test_residuals_show_a_domains_offset_and_reliance_the_true_cause(table):
    table.loc[table["site"] == "c", "cost"] += 30
    found = ew.compare(read_clinic(table, "cost"), "linear", **QUICK).summary["diagnostics"]
    assert [observed - said for said, observed, _ in found["profiles"]["c"]] == pytest.approx([30, 30], abs=4)
    assert list(found["reliance"]) == ["dose", "ward", "age"]


def test_the_quoted_python_call_repeats_the_study(table):
    class Mine(ew.ERM):
        pass

    data, methods = read_clinic(table), {"loose": ew.IIB(invariance=0), "mine": Mine, "linear": "linear"}
    first = ew.compare(data, methods, encoder="linear", ordered=list("dacb"), **QUICK).summary
    call = wording.python_call(first).removesuffix(")") + ", jobs=1, progress=False)"
    assert eval(call, {"ew": ew, "data": data, "Mine": Mine}).summary == first
