"""Killed processes and folders that cannot be written to lose nothing."""

import ctypes
import itertools
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from problems import QUICK, clinic_table, contents, read_clinic

import elsewhere as ew
from elsewhere.study.execution import dispatch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs signals, fork and capabilities")

STUDY = QUICK | {"steps": 3, "selection": "training-domain", "test_domains": "a"}
CHANGES = ("open", "os.rename", "os.remove", "os.mkdir", "os.rmdir")


def compare(out, methods="linear,iib", **options):
    return ew.compare(read_clinic(clinic_table()), methods, out=out, **STUDY | options)


def compare_until(moment, out):
    """Only what is on disk survives a kill, so the moments that differ are those before a file is touched."""
    moments = itertools.count()

    def watch(event, arguments):
        if event in CHANGES and str(arguments[0]).startswith(str(out)) and next(moments) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    dispatch.UNIT_SECONDS = 0  # a snapshot after every step
    sys.addaudithook(watch)
    compare(out)
    out.with_suffix(".moments").write_text(str(next(moments)))


def test_after_kill_9_at_twenty_moments_no_trial_runs_twice_and_the_files_are_the_same(tmp_path, units):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["elsewhere.api", "sklearn.linear_model", "pytest"])

    def status(moment, out):
        process = context.Process(target=compare_until, args=(moment, out))
        process.start()
        process.join()
        return process.exitcode

    assert status(None, tmp_path / "whole") == 0
    whole, total = contents(tmp_path / "whole"), int((tmp_path / "whole.moments").read_text())
    rng, survivors = np.random.default_rng(0), set()
    for stretch in np.array_split(np.arange(total), int(os.environ.get("ELSEWHERE_CASES", 20))):
        moment = rng.choice(stretch)
        out = tmp_path / str(moment)
        assert status(moment, out) == -signal.SIGKILL
        stored = {path.stem for path in out.glob("trials/*.json")}
        units.clear()
        compare(out)
        assert not any(unit.candidates.keys() <= stored for _, unit in units), moment
        assert contents(out) == whole, moment
        survivors.add(len(stored))
    assert len(survivors) > 3


def test_after_a_killed_worker_the_same_call_goes_on(tmp_path):
    fuse, parent = tmp_path / "fuse", os.getpid()

    class Greedy(ew.ERM):
        def loss(self, step):
            if fuse.exists() and os.getpid() != parent:
                os.kill(os.getpid(), signal.SIGKILL)
            return super().loss(step)

    fuse.touch()
    with pytest.raises(ew.InputError, match="A worker process was killed"):
        compare(tmp_path / "run", ["linear", Greedy()], jobs=2)
    for name in ("run", "whole"):
        compare(tmp_path / name, ["linear", Greedy()])
    assert contents(tmp_path / "run") == contents(tmp_path / "whole")


@pytest.fixture
def _permissions_bind():
    """Root would write anywhere, so this thread sets its capabilities aside."""
    libc, header = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0)
    before = (ctypes.c_uint32 * 6)()
    assert libc.capget(header, before) == 0
    assert libc.capset(header, (ctypes.c_uint32 * 6)(0, *before[1:])) == 0
    yield
    libc.capset(header, before)


@pytest.mark.usefixtures("_permissions_bind")
def test_a_read_only_folder_can_be_used_but_not_written_to(cli, table):
    table.to_csv("rows.csv", index=False)
    train = "rows.csv --target ill --domain site --drop cost --trials 1 --jobs 1"
    assert cli(f"compare {train} --methods linear --out shelf/run").status == 0
    before, paths = contents(Path("shelf")), [Path("shelf"), *Path("shelf").rglob("*")]
    for path in paths:
        path.chmod(0o555)
    assert cli("report shelf/run").status == cli("predict shelf/run rows.csv").status == 0
    for command in [
        f"compare {train} --methods linear,constant --out shelf/run",
        f"compare {train} --methods linear --out shelf/new",
        f"fit {train} --method linear --out shelf/new",
        "predict shelf/run rows.csv --out shelf/new.csv",
        "reproduce twins-mu --preset smoke --out shelf/new",
    ]:
        outcome = cli(command)
        assert outcome.status == 2
        assert "Permission denied" in outcome.err
        assert "Change its permissions" in outcome.err
        assert ".partial" not in outcome.err
    assert contents(Path("shelf")) == before
    for path in paths:
        path.chmod(0o755)
