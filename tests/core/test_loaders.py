"""The processes that read batches ahead for a GPU. Here they are forced upon a CPU."""

import multiprocessing
from pathlib import Path

import numpy as np
import pytest
import torch
from problems import ONCE
from torch.utils.data import Dataset, get_worker_info

import elsewhere as ew
from elsewhere.core import loaders
from elsewhere.study.execution import executors as local
from elsewhere.study.execution import placement

CPU = torch.device("cpu")
BRIEF = ONCE | {"steps": 4, "selection": "training-domain", "settings": {"checkpoints": 1}}


class Rows(Dataset):
    """Leaves the file `trace` behind if a loader reads it."""

    def __init__(self, seed, trace):
        self.x, self.trace = torch.rand(20, 3, generator=torch.Generator().manual_seed(seed)), trace

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        if get_worker_info():
            Path(self.trace).touch()
        return self.x[index], int(index) % 2


def with_one_loader(parent):
    loaders.loaders_for = lambda device: 1


@pytest.fixture
def _one_loader(monkeypatch):
    monkeypatch.setattr(loaders, "loaders_for", lambda device: 1)


def test_loaders_start_in_the_pools_workers_and_change_no_result(tmp_path, monkeypatch):
    sets = {name: Rows(seed, tmp_path / "trace") for seed, name in enumerate("ab")}
    expected = ew.fit(sets, "erm", **BRIEF).predict_proba(sets["a"])
    assert not (tmp_path / "trace").exists()
    monkeypatch.setattr(placement, "_gpus", lambda *_: ["cpu:0"])  # whose pool ends with the study
    monkeypatch.setattr(local, "_serve", with_one_loader)
    assert np.array_equal(ew.fit(sets, "erm", **BRIEF | {"jobs": 2}).predict_proba(sets["a"]), expected)
    assert (tmp_path / "trace").exists()


def damaged(number):
    raise ew.InputError(f"{number}.png is damaged.")


def absent(number):
    return Path(f"absent-{number}.png").read_bytes()


@pytest.mark.usefixtures("_one_loader")
def test_an_error_for_the_user_arrives_as_itself():
    with pytest.raises(ew.InputError, match=r"^0.png is damaged\.$"):
        next(loaders.prefetched(damaged, range(3), CPU))
    with pytest.raises(FileNotFoundError) as error:
        next(loaders.prefetched(absent, range(3), CPU))
    assert error.value.filename == "absent-0.png"


@pytest.mark.usefixtures("_one_loader")
@pytest.mark.parametrize(("needed", "is_shared"), [(1, True), (2**60, False)])
def test_batches_avoid_a_shared_memory_that_is_too_small(needed, is_shared, monkeypatch, tmp_path):
    monkeypatch.setattr(loaders, "SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(loaders, "SHARED_BYTES_FOR_A_LOADER", needed)
    batches = list(loaders.prefetched(lambda number: torch.full((2,), number), range(3), CPU))
    assert [batch.tolist() for batch in batches] == [[0, 0], [1, 1], [2, 2]]
    assert {batch.is_shared() for batch in batches} == {is_shared}


@pytest.mark.usefixtures("_one_loader")
def test_a_daemon_reads_for_itself(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert list(loaders.prefetched(abs, range(3), CPU)) == [0, 1, 2]
