"""Sweeps that were rerun or put together from links."""

import json

import pytest

from elsewhere.cli import main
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
