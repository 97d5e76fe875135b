"""DomainBed's logs give DomainBed's tables, even from sweeps that were rerun, linked or cut off."""

import json
import warnings

import numpy as np
import pytest
from fuzzing import CASES, mutated

import elsewhere as ew
from elsewhere.cli import main
from elsewhere.report import grids
from elsewhere.research import domainbed_logs


def write_run(folder, test_envs, *steps):
    """Each step is the accuracy by which any rule would choose, and the accuracy on domain 0."""
    args = {"dataset": "D", "algorithm": "A", "test_envs": test_envs, "trial_seed": 0, "hparams_seed": 0}
    names = ["env0_out_acc", "env1_out_acc", "env2_out_acc", "env1_in_acc", "env2_in_acc"]
    lines = [
        {"args": args, "step": step, "env0_in_acc": test, **dict.fromkeys(names, validation)}
        for step, (validation, test) in enumerate(steps)
    ]
    folder.mkdir(parents=True)
    (folder / domainbed_logs.FILE).write_text("\n".join(map(json.dumps, lines)))


def reported(folder, selection):
    return domainbed_logs.summarise(folder, selection)["datasets"]["D"]["A"]["domains"]["env0"]


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_of_runs_that_share_their_seeds_the_best_by_validation_counts(names, tmp_path):
    write_run(tmp_path / names[0], [0], (0.9, 0.1), (0.5, 0.2))
    write_run(tmp_path / names[1], [0], (0.6, 0.8), (0.7, 0.4))
    assert (reported(tmp_path, "training-domain"), reported(tmp_path, "oracle")) == (0.1, 0.4)


def test_leave_one_out_passes_over_the_steps_that_two_runs_share(tmp_path):
    write_run(tmp_path / "a", [0], (0.5, 0.1), (0.5, 0.2))
    write_run(tmp_path / "b", [0], (0.5, 0.3))
    for other in (1, 2):
        write_run(tmp_path / str(other), [0, other], (0.9, 0), (0.8, 0))
    with pytest.warns(UserWarning, match="share their seeds"):
        assert reported(tmp_path, "leave-one-out") == 0.2


@pytest.mark.filterwarnings("error")
def test_linked_runs_are_read_once(tmp_path):
    sweep = tmp_path / "sweep"
    write_run(tmp_path / "away", [0], (0.5, 0.3))
    for other in (1, 2):
        write_run(sweep / str(other), [0, other], (0.9, 0))
    for name, target in {"link": tmp_path / "away", "latest": tmp_path / "away", "loop": sweep}.items():
        (sweep / name).symlink_to(target)
    assert reported(sweep, "leave-one-out") == 0.3


def test_a_sweep_may_hold_nothing_but_links(tmp_path, capsys):
    write_run(tmp_path / "away", [0], (0.5, 0.3))
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep/run").symlink_to(tmp_path / "away")
    with pytest.raises(SystemExit, match="0"):
        main(["report", str(tmp_path / "sweep")])
    assert "30.0 ± 0.0" in capsys.readouterr().out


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


def test_a_mangled_sweep_of_domainbeds_is_reported_or_clearly_refused(tmp_path):
    args = {"dataset": "D", "algorithm": "A", "test_envs": [1], "trial_seed": 0, "hparams_seed": 0}
    line = {"args": args, "step": 0, "env0_out_acc": 0.5, "env1_in_acc": 0.6, "env1_out_acc": 0.7}
    odd, reported = [None, "x", [], [[]], {}, float("nan"), 1e999, -1, True], 0
    for case in range(10 * CASES):
        rng = np.random.default_rng(case)
        other = line | {"args": dict(args), "step": 1}
        fields = other["args"] if case % 2 else other
        fields[rng.choice(list(fields))] = odd[rng.integers(len(odd))]
        content = f"{json.dumps(line)}\n{json.dumps(other)}".encode()
        (tmp_path / domainbed_logs.FILE).write_bytes(mutated(content, rng) if case % 3 == 0 else content)
        try:
            with warnings.catch_warnings(action="ignore"):
                summary = domainbed_logs.summarise(tmp_path, rng.choice(["oracle", "training-domain"]))
        except ew.InputError:
            continue
        assert "nan" not in "".join(map(grids.latex, domainbed_logs.grids(summary))), case
        reported += 1
    assert reported > CASES
