"""Programs written for a release keep working, and what it stored keeps opening."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
import surface
from stored import inputs

import elsewhere as ew
from elsewhere.core.files import FORMAT

FORMATS = sorted(Path(__file__).with_name("promises").glob("format-*"))
EXPECTED = [path for folder in FORMATS for path in sorted(folder.glob("expected/*.csv"))]


def test_the_public_surface_has_not_shrunk_and_is_on_record():
    assert list(surface.breaches(surface.recorded(), surface.current())) == []
    assert surface.current() == surface.recorded(), "Record what is new with: python tests/surface.py"


@pytest.mark.parametrize(
    ("changed", "said"),
    [
        (lambda folder, *, trusted=(): None, ["ew.load lost encoder"]),
        (lambda folder, *, encoder, trusted=(): None, ["ew.load needs encoder!"]),
        (lambda mode=None, folder=None, *, encoder=None, trusted=(): None, ["ew.load lost folder@0"]),
        (lambda folder=".", mode=None, *, encoder=None, trusted=(): None, []),
    ],
)
def test_a_signature_may_only_grow(changed, said, monkeypatch):
    monkeypatch.setattr("elsewhere.model.load", changed)
    assert list(surface.breaches(surface.recorded(), surface.current())) == said


def test_every_format_has_its_fixtures():
    assert {path.parents[1].name for path in EXPECTED} == {f"format-{n + 1}" for n in range(FORMAT)}


@pytest.mark.parametrize("expected", EXPECTED, ids=lambda path: f"{path.parents[1].name}-{path.stem}")
def test_a_stored_model_predicts_as_it_did(expected, tmp_path):
    folder = expected.parents[1]
    ew.load(folder / expected.stem).save(tmp_path / "again")
    for model in map(ew.load, [folder / expected.stem, tmp_path / "again"]):
        found = model.predict_frame(inputs(folder, model)).drop(columns="file", errors="ignore")
        pd.testing.assert_frame_equal(found, pd.read_csv(expected), check_dtype=False, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("line", ["monitor", "adapt --target dose --out new", "predict --interval 0.9"])
def test_what_a_model_of_format_1_lacks_is_refused_by_name(line, cli):
    outcome = cli(line, FORMATS[0] / "constant", FORMATS[0] / "rows.csv")
    assert outcome.status == 2
    assert "Refit it with compare or fit" in outcome.err


def test_a_model_of_format_1_takes_a_threshold():
    found = ew.load(FORMATS[0] / "run").predict(FORMATS[0] / "rows.csv", threshold=0)
    assert set(found) == {"yes"}


@pytest.mark.parametrize("folder", FORMATS[1:], ids=lambda path: path.name)
def test_a_stored_model_is_monitored_and_adapted_as_it_was(folder):
    rows, model = pd.read_csv(folder / "rows.csv"), ew.load(folder / "kernel")
    found = model.adapt(rows.assign(site="new")).predict_frame(rows, interval=0.9)
    pd.testing.assert_frame_equal(
        found, ew.load(folder / "adapted").predict_frame(rows, interval=0.9), rtol=1e-3
    )
    assert [each.columns for each in model.monitor(rows.assign(site="new", age=rows["age"] / 100))] == [
        ("age",)
    ]


@pytest.mark.parametrize("folder", FORMATS, ids=lambda path: path.name)
@pytest.mark.parametrize("stored", ["summary.json", "selections/oracle.json"])
def test_a_stored_run_reports_as_it_did(folder, stored, cli):
    summary = json.loads((folder / "run" / stored).read_text("utf-8"))
    command = f"report --selection {summary['selection']} --format"
    scores = pd.read_csv(io.StringIO(cli(command, "csv", folder / "run").out), index_col="method")
    for name, row in summary["methods"].items():
        assert scores.loc[name, list(row["domains"])].to_dict() == pytest.approx(row["domains"])
    for form in ("text", "markdown", "latex", "json", "html"):
        outcome = cli(command, form, folder / "run")
        assert outcome.status == 0
        assert "linear" in outcome.out
