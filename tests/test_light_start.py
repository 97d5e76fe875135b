"""What trains no network does not wait for PyTorch, and what needs no extra runs without any."""

import subprocess
import sys
from pathlib import Path

from problems import clinic_table

PROMISES = Path(__file__).with_name("promises")
TABLE_MODELS = ["constant", "trees", "iib", "ensemble", "arm", "mtl", "run"]
HEAVY = ["torch", "scipy", "sklearn", "lightgbm", "matplotlib", "openpyxl", "requests"]
EXTRAS = ["onnx", "onnxruntime", "onnxscript", "ray", "timm", "torchvision", "transformers"]
READ = "table.csv --target ill --domain site"
# The steps share one new process, so each may import more than those before it.
SCRIPT = f"""
import sys
from pathlib import Path
sys.modules.update(dict.fromkeys({EXTRAS}))  # as if they were not installed
import elsewhere as ew
from elsewhere.cli import main

def run(line, *paths, without):
    try:
        main([*line.split(), *map(str, paths)])
    except SystemExit as stop:
        assert stop.code == 0, line
    assert not sys.modules.keys() & without, (line, sys.modules.keys() & without)

promises = Path(sys.argv[1])
stored = promises / "format-2"
run("--help", without=[*{HEAVY}, "pandas"])
run("predict", stored / "iib", stored / "rows.csv", without={HEAVY})
for folder in promises.glob("format-*"):
    for name in {TABLE_MODELS}:
        ew.load(folder / name).predict(folder / "rows.csv")
run("evaluate", stored / "iib", stored / "rows.csv", without=["torch"])
run("report --format html", promises / "format-1" / "run", without=["torch"])
run("check {READ}", without=["torch"])
run("compare {READ} --methods linear,trees --trials 1 --jobs 1", without=["torch"])

ew.load(stored / "cnn").predict(stored / "photos")
assert "torch" in sys.modules
run("fit {READ} --method iib --trials 1 --steps 2 --jobs 1", without=[])
run("list experiments", without=["matplotlib"])
"""


def test_each_command_imports_only_what_it_needs(tmp_path):
    clinic_table().drop(columns="cost").to_csv(tmp_path / "table.csv", index=False)
    command = [sys.executable, "-c", SCRIPT, PROMISES]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
