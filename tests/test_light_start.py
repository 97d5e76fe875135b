"""What does not train a network does not wait for PyTorch."""

import subprocess
import sys
from pathlib import Path

import pytest
from problems import clinic_table

PROMISES = Path(__file__).with_name("promises")
TABLE_MODELS = ["constant", "trees", "iib", "ensemble", "arm", "mtl", "run"]


def imported_by(code, folder):
    script = f"import sys, contextlib\nwith contextlib.suppress(SystemExit):\n    {code}\nprint(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, capture_output=True, text=True, check=True
    )
    assert "Error" not in done.stderr
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize(
    "line",
    [
        "--help",
        "check table.csv --target ill --domain site",
        "compare table.csv --target ill --domain site --methods linear,trees --trials 1 --jobs 1",
        f"report {PROMISES / 'format-1' / 'run'} --format html",
        f"evaluate {PROMISES / 'format-2' / 'iib'} {PROMISES / 'format-2' / 'rows.csv'}",
    ],
    ids=lambda line: line.split()[0],
)
def test_a_command_imports_no_pytorch(line, tmp_path):
    clinic_table().to_csv(tmp_path / "table.csv", index=False)
    assert "torch" not in imported_by(f"from elsewhere.cli import main; main({line.split()})", tmp_path)


@pytest.mark.parametrize("folder", sorted(PROMISES.glob("format-*")), ids=lambda path: path.name)
def test_no_table_model_imports_pytorch(folder):
    code = f"import elsewhere as ew; [ew.load(name).predict('rows.csv') for name in {TABLE_MODELS}]"
    assert "torch" not in imported_by(code, folder)
    assert "torch" in imported_by("import elsewhere as ew; ew.load('cnn')", folder)


def test_predicting_with_a_network_imports_no_other_heavy_library():
    code = "from elsewhere.cli import main; main(['predict', 'iib', 'rows.csv'])"
    heavy = {"torch", "scipy", "sklearn", "lightgbm", "matplotlib", "openpyxl", "requests", "onnx"}
    assert not heavy & imported_by(code, PROMISES / "format-2")
