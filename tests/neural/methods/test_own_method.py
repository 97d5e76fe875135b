"""The docs' method, and a network and data too, as a user's own files."""

import json
import re
import sys
from pathlib import Path

import pytest
from neural.training_steps import BRIEF
from problems import read_clinic

import elsewhere as ew

PAGE = (Path(__file__).parents[3] / "docs/own-method.md").read_text("utf-8")
SOURCE = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
COMPARE = "compare t.csv --target ill --domain site --test-domain a --trials 2 --steps 5 --metric log-loss"
COMPARE += " --selection training-domain --set checkpoints=1"
FILE = """
import torch
from torch import nn
from torch.utils.data import TensorDataset


def data():
    torch.manual_seed(0)
    y = torch.arange(60) % 2
    return {name: TensorDataset(torch.randn(60, 2, 4) + 3 * y[:, None, None], y) for name in "abc"}


class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(8, 6), nn.Tanh())
"""


@pytest.fixture(autouse=True)
def _files(cli, table):
    table.to_csv("t.csv", index=False)
    Path("decoupling.py").write_text(SOURCE)


def scores(run):
    return {
        name: row["mean"]
        for name, row in json.loads(Path(run, "summary.json").read_text())["methods"].items()
    }


def test_it_runs_by_path_in_workers_as_it_does_here_and_its_model_needs_no_code(cli, table):
    for jobs, path in [(2, "decoupling.py:Decoupling"), (1, "decoupling:Decoupling")]:
        result = cli(f"{COMPARE} --methods {path} --set decoupling.weight=5 --jobs {jobs} --out run{jobs}")
        assert result.status == 0, result.err
    assert scores("run1") == scores("run2")
    Path("decoupling.py").unlink()
    del sys.modules["users_decoupling"]
    assert ew.load("run2").about["settings"]["weight"] == 5
    assert len(ew.load("run2").predict(table)) == len(table)


def test_an_edit_of_the_file_runs_its_trials_again_and_no_others(cli, units):
    line = f"{COMPARE} --methods erm,decoupling.py:Decoupling --jobs 1 --no-refit"
    Path("decoupling.py").write_text("POWER = 2\n" + SOURCE.replace(".square()", ".abs().pow(POWER)"))
    assert cli(line).status == 0
    before = scores("run")
    units.clear()
    Path("decoupling.py").write_text(Path("decoupling.py").read_text().replace("POWER = 2", "POWER = 1"))
    assert cli(line).status == 0
    assert {
        c.name for prepared, unit in units if not prepared.split.refit for c in unit.candidates.values()
    } >= {"decoupling"}
    assert scores("run")["erm"] == before["erm"]
    assert scores("run")["decoupling"] != before["decoupling"]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("absent.py:Decoupling", "There is no file absent.py"),
        ("absent.module:Decoupling", "No module named 'absent'"),
        ("decoupling.py:Decupling", "Did you mean 'Decoupling'"),
        ("decoupling.py:ew", "A method is a name"),
        ("broken.py:Any", "Cannot import broken.py, line 2: ZeroDivisionError"),
        ("elsewhere:Method", "needs a loss"),
    ],
)
def test_a_bad_path_is_explained(cli, path, message):
    Path("broken.py").write_text("\n1 / 0\n")
    result = cli(f"{COMPARE} --methods {path}")
    assert result.status == 2
    assert message in " ".join(result.err.split())


def test_a_subclass_gets_its_own_name_and_does_not_stack_unless_it_says_so(table):
    class Worst(ew.ERM):
        def loss(self, step):
            risks = step.domain_risks(step.outputs)
            return risks[risks.argmax().item()]

    class Both(ew.IRM, Worst):
        pass

    assert (ew.TwinsIRM.stacks, Both.stacks) == (True, False)
    study = ew.compare(
        read_clinic(table),
        ["erm", Worst],
        metric="log-loss",
        test_domains="a",
        refit=False,
        **BRIEF | {"trials": 2},
    )
    assert 0 < study.scores.loc["worst", "a"] != study.scores.loc["erm", "a"]


def test_data_and_a_network_in_a_file_reach_workers_resume_and_predict(cli):
    Path("mine.py").write_text(FILE)
    line = "compare mine.py:data --encoder mine.py:Net --methods erm --trials 1 --steps 30 --test-domain a"
    line += " --set lr=0.05 --selection training-domain --set checkpoints=1"
    for jobs in (2, 1):  # the second finds its own study in the folder
        assert (outcome := cli(line, "--jobs", jobs)).status == 0, outcome.err
    assert json.loads(Path("run/summary.json").read_text())["methods"]["erm"]["mean"] > 0.9
    assert "--encoder mine.py:Net" in cli("predict run mine.py:data").err
    assert len(cli("predict run mine.py:data --encoder mine.py:Net").out.splitlines()) == 181
    assert cli("evaluate run mine.py:data --encoder mine.py:Net --device auto").status == 0
    assert "is not available here" in cli("predict run mine.py:data --device cuda:99").err
    assert "must be a torch.nn.Module" in cli("compare mine.py:data --encoder mine.py:data --out other").err
