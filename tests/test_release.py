"""This version beside the code of the release that wrote format 1, which is taken from git."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from photos import photo_folder, save_transformers
from problems import QUICK, clinic_table
from stored import german

import elsewhere as ew

RELEASE, ROOT = "af1239c", Path(__file__).parents[1]
FORMAT_2 = ROOT / "tests" / "promises" / "format-2"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Runs Python code with the release as `ew`, and returns what it printed."""
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {RELEASE} in git's history")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")

    def run(code):
        script = f"import elsewhere as ew\nassert ew.__file__.startswith({str(folder)!r})\n{code}"
        environment = os.environ | {"PYTHONPATH": str(folder / "src")}
        return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)

    return run


def test_the_release_refuses_every_file_of_format_2(release):
    models = [str(path.parent) for path in FORMAT_2.glob("**/model.json")]
    said = release(f"""
from elsewhere.cli import main
import contextlib, sys
for line in [*(["predict", model, "rows.csv"] for model in {models}), ["report", {str(FORMAT_2 / "run")!r}]]:
    with contextlib.suppress(SystemExit), contextlib.redirect_stderr(sys.stdout):
        main(line)
""").splitlines()
    assert len(said) == len(models) + 1 > 10
    assert all("has format 2" in line and "Upgrade" in line for line in said)


def test_data_has_the_fingerprint_that_the_release_gave_it(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = clinic_table().assign(seen=pd.date_range("2020-01-01", periods=240), patient=np.arange(240) % 12)
    table.to_csv("plain.csv", index=False)
    table.to_parquet("typed.parquet")
    german(clinic_table(), "german.csv")
    photo_folder(Path("photos"), each=2)
    calls = [
        "ew.read('plain.csv', target='ill', domain='site', group='patient', na='age=20')",
        "ew.read('plain.csv', target='cost', domain='site', categorical='patient')",
        "ew.read('typed.parquet', target='ward', domain='site', positive='east')",
        "ew.read('german.csv', target='cost', domain='site', drop='code', group='patient')",
        "ew.read('photos')",
        "ew.read(x=[[n / 2, n % 3] for n in range(9)], y=[0, 1, 1] * 3, domain=list('abc') * 3)",
        "ew.read(x=[[[n / 2, 1]] for n in range(9)], y=[0, 1, 1] * 3, domain=list('abc') * 3)",
        "ew.benchmark('linear-2', rows=50)",
    ]
    theirs = release("\n".join(f"print({call}.fingerprint)" for call in calls)).split()
    assert {call: eval(call).fingerprint for call in calls} == dict(zip(calls, theirs, strict=True))


def test_the_releases_run_folders_can_be_added_to(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clinic_table().to_csv("table.csv", index=False)
    photo_folder(Path("photos"), each=3)
    save_transformers(Path("dino"), "dinov2")
    studies = {
        "ew.read('table.csv', target='ill', domain='site', drop='cost')": QUICK | {"out": "of-table"},
        "ew.read('photos')": QUICK | {"encoder": "dino", "out": "of-photos"},
    }
    release("\n".join(f"ew.compare({data}, 'erm', **{options})" for data, options in studies.items()))
    for data, options in studies.items():
        with pytest.raises(ew.InputError, match="differs in its seed"):
            ew.compare(eval(data), "erm", seed=1, **options)
        study = ew.compare(eval(data), "erm,linear", **options | {"trials": 3})
        summary = json.loads(Path(options["out"], "summary.json").read_text("utf-8"))
        assert (summary["format"], list(summary["methods"])) == (3, ["erm", "linear"])
        assert ew.load(options["out"]).about == study.model.about
