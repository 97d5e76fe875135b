"""A researcher's own Datasets, networks, optimisers and state."""

import json
import random
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from photos import photo_folder
from problems import ONCE, QUICK, SHORT, easy, last_checkpoint, read_clinic
from torch import nn
from torch.utils.data import Dataset, IterableDataset, TensorDataset

import elsewhere as ew
from elsewhere.core import loaders
from elsewhere.core.tensors import looks_pretrained
from elsewhere.neural.trainer import NetworkRun, Training
from elsewhere.study.execution import dispatch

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


class Pictures(Dataset):
    """The class's channel is brighter. With `noise`, it draws from all three global generators."""

    def __init__(self, seed, noise=0.0, shape=(3, 8, 8)):
        self.y = np.arange(30) % 3
        self.x = torch.rand(30, *shape, generator=torch.Generator().manual_seed(seed))
        self.x[np.arange(30), self.y] += 2
        self.noise = noise

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        drawn = torch.rand(()) + random.random() + np.random.rand()  # noqa: NPY002
        return self.x[index] + self.noise * drawn, "xyz"[self.y[index]]


def augmented(noise=0.1, **more):
    return {name: (Pictures(seed, noise, **more), Pictures(seed, **more)) for seed, name in enumerate("abc")}


def pretrained():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    network(torch.rand(4, 3, 8, 8))
    nn.init.normal_(network[1].bias, std=0.01)
    return network


@pytest.mark.parametrize(("shape", "methods"), [((3, 8, 8), "erm,iib"), ((3,), "linear,trees,erm")])
def test_datasets_are_compared_and_predicted(shape, methods):
    data = ew.read(augmented(shape=shape), progress=False)
    study = ew.compare(data, methods, **ONCE | {"steps": 40}, test_domains="a", settings={"emphasis": 1})
    new = Pictures(9, shape=shape)
    assert study.scores.loc["erm", "a"] > 0.9
    assert (
        study.model.predict(new).tolist() == study.model.predict(new.x.numpy()).tolist() == list("xyz" * 10)
    )
    assert study.model.evaluate(data)["accuracy"].min() > 0.9
    assert study.model.monitor(data) is not None


def test_training_sees_its_own_transform_and_a_second_view_and_scoring_neither(units):
    seen = []

    class Views(ew.ERM):
        def needs(self):
            return {"views"}

        def loss(self, step):
            seen.append(step.batch)
            return super().loss(step)

    ew.fit(augmented(noise=100), Views(), **ONCE, settings={"emphasis": 1})
    plain, batch = units[0][0], seen[0]
    first, second = (
        (each.numpy() - plain.examples.x[batch.index.numpy()]) for each in (batch.x, batch.second_view)
    )
    assert np.ptp(first, axis=(1, 2, 3)).max() < 1e-3  # its own noise, and no shift of ours
    assert min(first.min(), second.min(), np.abs(first - second).mean()) > 1
    assert plain.validation.x[:].max() < 3
    with pytest.raises(ew.InputError, match="nothing augments"):
        ew.fit({name: pair[1] for name, pair in augmented(shape=(3,)).items()}, Views(), **ONCE)


def test_neither_loaders_nor_pauses_change_a_result_or_the_global_generators(monkeypatch):
    def fitted():
        options = ONCE | {"steps": 4, "settings": {"emphasis": 1, "checkpoints": 1}}
        return ew.fit(augmented(), "twins-erm", **options).predict_proba(Pictures(9))

    sets = augmented()
    before = torch.get_rng_state(), random.getstate()
    ew.read(sets, progress=False)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert random.getstate() == before[1]
    whole = fitted()
    monkeypatch.setattr(loaders, "loaders_for", lambda device: 2)
    assert np.array_equal(fitted(), whole)
    monkeypatch.setattr(dispatch, "UNIT_SECONDS", 0)
    assert np.array_equal(fitted(), whole)


def test_a_changed_training_transform_is_other_data():
    assert len({ew.read(augmented(noise), progress=False).fingerprint for noise in (0.1, 0.1, 0.2)}) == 2


class Endless(IterableDataset):
    def __iter__(self):
        yield torch.zeros(2), 0


ROWS, LABELS = torch.rand(10, 2), torch.arange(10) % 2


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (TensorDataset(ROWS), "must be a pair"),
        (
            TensorDataset(torch.rand(10, 3), LABELS),
            r"Dataset b is float32 \[3\], and the first is float32 \[2\]",
        ),
        (TensorDataset(ROWS, torch.eye(10)), r"a y of shape \[10\]"),
        (TensorDataset(ROWS / 0 * 0, LABELS), "NaN"),
        ((TensorDataset(ROWS, 1 - LABELS), TensorDataset(ROWS, LABELS)), "the same rows in the same order"),
        ((TensorDataset(ROWS[:4], LABELS[:4]), TensorDataset(ROWS, LABELS)), "4 rows for training and 10"),
        (Endless(), "needs __len__"),
        ([1, 2, 3], "needs a Dataset"),
    ],
)
def test_a_bad_dataset_is_named(second, message):
    with pytest.raises(ew.InputError, match=message):
        ew.read({"a": TensorDataset(ROWS, LABELS), "b": second}, progress=False)


def test_data_and_a_network_in_a_file_reach_workers_resume_and_predict(cli):
    Path("mine.py").write_text(FILE)
    line = "compare mine.py:data --encoder mine.py:Net --methods erm --trials 1 --steps 30 --test-domain a"
    line += " --set lr=0.05"
    for jobs in (2, 1):  # the second finds its own study in the folder
        assert (outcome := cli(line, "--jobs", jobs)).status == 0, outcome.err
    assert json.loads(Path("run/summary.json").read_text())["methods"]["erm"]["mean"] > 0.9
    assert "--encoder mine.py:Net" in cli("predict run mine.py:data").err
    assert len(cli("predict run mine.py:data --encoder mine.py:Net").out.splitlines()) == 181
    assert cli("evaluate run mine.py:data --encoder mine.py:Net --device auto").status == 0
    assert "is not available here" in cli("predict run mine.py:data --device cuda:99").err
    assert "must be a torch.nn.Module" in cli("compare mine.py:data --encoder mine.py:data --out other").err


@pytest.mark.parametrize("source", ["datasets", "files"])
@pytest.mark.parametrize(("finetune", "rate"), [("all", 5e-5), ("none", 2e-3)])
def test_a_pretrained_network_gets_the_recipe_for_that(source, finetune, rate, tmp_path):
    is_files, network = source == "files", pretrained()
    data = ew.read(photo_folder(tmp_path / "photos") if is_files else augmented(), progress=False)
    options = ONCE | {"encoder": network, "finetune": finetune, "image_size": 8 if is_files else None}
    model = ew.fit(data, "erm", **options, out=tmp_path / "model")
    assert model.about["settings"]["lr"] == rate
    if finetune == "all":
        state = model.pipeline.members[0].predictor.state
        assert torch.equal(state["encoder.1.running_mean"], network[1].running_mean)
        assert not torch.equal(state["encoder.0.weight"], network[0].weight)
    network[0].weight.data += 1  # the folder has the weights
    loaded = ew.load(tmp_path / "model", encoder=network)
    assert np.array_equal(loaded.predict_proba(data), model.predict_proba(data))


def test_a_frozen_network_serves_the_baselines_and_is_exported(tmp_path):
    model, x = (
        ew.fit(augmented(), "linear", encoder=pretrained(), finetune="none", **ONCE),
        Pictures(9).x.numpy(),
    )
    model.export(tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["probabilities"], {"x": x})
    assert found == pytest.approx(model.predict_proba(x), abs=1e-4)


def test_a_pretrained_network_is_not_trained_from_scratch_in_silence():
    with pytest.raises(ew.InputError, match=r"looks pretrained\. Give finetune='all' or 'none'"):
        ew.fit(augmented(), "erm", encoder=pretrained(), **ONCE | {"steps": 1})
    ew.fit(augmented(), "erm", encoder=pretrained(), settings={"lr": 0.01}, **ONCE | {"steps": 1})
    assert not looks_pretrained(nn.Sequential(nn.Linear(3000, 2000), nn.BatchNorm1d(2000), nn.RMSNorm(2000)))
    assert looks_pretrained(nn.Linear(3000, 2000))
    with pytest.raises(ew.InputError, match="freeze the other layers"):
        ew.fit(augmented(), "erm", encoder=pretrained(), finetune="last", **ONCE)
    with pytest.raises(ew.InputError, match="brings its own transforms"):
        ew.fit(augmented(), "erm", encoder="resnet18", **ONCE)


class Critic(ew.ERM):
    """Its critic learns the constant 3, whatever the returned loss asks of it."""

    def parts(self, network, n_domains):
        return {"critic": nn.Linear(1, 1)}

    def optimizers(self, parts):
        return {"critic": torch.optim.Adam(parts["critic"].parameters(), lr=0.1)}

    def sample(self, batch, width, rng):
        return {"noise": rng.normal(size=(1, 1))}

    def loss(self, step):
        critic, noise = step.parts["critic"], step.drawn["noise"]
        step.update("critic", (critic(0 * noise) - 3).square().sum())
        step.state["steps"] = step.log("steps", step.state.get("steps", 0) + 1)
        step.state["risks"] = step.state.get("risks", 0) + step.domain_risks(step.outputs)
        step.log("risks", step.state["risks"])
        return super().loss(step) + step.log("critic", critic(0 * noise).sum())


def test_a_part_follows_its_own_optimiser_and_a_vector_is_logged():
    terms = last_checkpoint(
        Critic(), SHORT.fix({"steps": 200, "spacing": "even"}), easy("classes"), "mlp"
    ).terms
    assert terms["critic"] == pytest.approx(3, abs=0.01)
    assert terms["steps"] == pytest.approx(190.5)
    assert {"risks[0]", "risks[1]", "risks[2]"} < terms.keys()


@pytest.mark.parametrize("precision", ["full", "half"])
def test_state_optimisers_and_the_loss_scale_survive_a_resume(precision):
    rows, recipe = easy("classes"), SHORT.fix({"steps": 4, "checkpoints": 1, "precision": precision})
    state, found = None, []
    while not found:
        run = NetworkRun(Training([(Critic(), recipe, 0)], rows, "mlp", 0))
        if state:
            run.restore(json.loads(json.dumps(state[0])), state[1], [0])
        found, state = run.advance(deadline=0), run.state({})
    assert found[0].terms == last_checkpoint(Critic(), recipe, rows, "mlp").terms


def adam_in_parts(self, network, n_domains):
    part = nn.Linear(1, 1)
    part.optimizer = torch.optim.Adam(part.parameters())
    return {"critic": part}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"parts": adam_in_parts}, "makes an optimiser in parts"),
        ({"parts": Critic.parts, "optimizers": Critic.optimizers}, "never stepped critic"),
        ({"optimizers": lambda *_: {"a": torch.optim.SGD([torch.ones(1)])}}, "not those of its parts"),
        ({"loss": lambda _, step: step.update("critic", step.z.sum())}, "Unknown optimiser"),
        ({"loss": lambda _, step: step.log("z", step.z)}, "a number or a vector"),
        ({"loss": lambda _, step: step.state.update(a=[]) or step.z.sum()}, "put a list in 'a'"),
        ({"loss": lambda _, step: step.state.update(a=1) or step.z.sum(), "stacks": True}, "sets stacks"),
        ({"needs": lambda _: {"veiws"}}, "needs veiws"),
    ],
)
def test_what_is_unsupported_gets_a_message(members, message, table):
    with pytest.raises(ew.InputError, match=message):
        ew.fit(read_clinic(table), type("Mine", (ew.ERM,), members)(), **QUICK)
