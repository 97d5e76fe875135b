"""Every kind of source gives the same answers for every use of a model, in Python and by the command."""

import io
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import torch
from photos import photo_folder, save_timm
from PIL import Image
from problems import ONCE
from torch.utils.data import Subset, TensorDataset

import elsewhere as ew
from elsewhere.data import sources
from elsewhere.data.row_source import RowSource

INPUTS, FAST = ["dose", "age"], ONCE | {"selection": "training-domain"}
READ_BACK = "import pickle, pathlib\ndata = pickle.loads(pathlib.Path('rows.pickle').read_bytes())"


def patients(sites, rows):
    """Eighths are the same in a file, in single precision and in double."""
    rng, count = np.random.default_rng(len(sites)), rows * len(sites)
    dose, age = rng.integers(8, 400, (2, count)) / 8
    cost = (2 * dose + age / 2 + rng.normal(0, 4, count)).round(2)
    return pd.DataFrame({"dose": dose, "age": age, "cost": cost, "site": np.repeat(list(sites), rows)})


NEW = patients(["new"], 60).eval("age = age * 64").eval("cost = cost + 20")
X, Y = NEW[INPUTS].to_numpy(), NEW["cost"].to_numpy()


def written(name, write):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    write(name)
    return name


def in_two_files():
    return [written(f"rows/{n}.csv", NEW[30 * n : 30 * n + 30].to_csv) for n in range(2)]


def of_images():
    return photo_folder(Path("photos"), ["new"], each=4)


def table_of_images():
    files = sorted(of_images().rglob("*.png"))
    return pd.DataFrame(
        {"file": map(str, files), "class": [file.parent.name for file in files], "domain": "new"}
    )


# Each source holds the same rows of the site `new`. Those with no site in them are named after it.
TABLES = {
    "frame": lambda: NEW,
    "columns": lambda: NEW.to_dict("list"),
    "records": lambda: NEW.to_dict("records"),
    "data": lambda: ew.read(NEW, target="cost", domain="site"),
    "datasets": lambda: {"new": TensorDataset(torch.tensor(X), torch.tensor(Y))},
    "csv": lambda: written("rows.csv", NEW.to_csv),
    "csv-with-no-site": lambda: written("new.csv", NEW.drop(columns="site").to_csv),
    "files": in_two_files,
    "folder": lambda: Path(in_two_files()[0]).parent,
    "npz": lambda: written("rows.npz", lambda name: np.savez(name, x=X, y=Y, domain=["new"] * 60)),
    "npz-with-no-site": lambda: written("new.npz", lambda name: np.savez(name, x=X, y=Y)),
}
IMAGES = {
    "images": of_images,
    "images-of-a-site": lambda: of_images() / "new",
    "images-in-a-csv": lambda: written("files.csv", table_of_images().to_csv),
    "images-as-data": lambda: ew.read(of_images()),
}


@dataclass
class Saved:
    model: ew.Model
    folder: Path


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    ew.fit(patients("abc", 60), "linear", target="cost", domain="site", out=root / "table", **FAST)
    encoder = save_timm(root / "resnet", "test_resnet")
    ew.fit(photo_folder(root / "photos", each=5), "linear", encoder=encoder, out=root / "images", **FAST)
    return {name: Saved(ew.load(root / name), root / name) for name in ("table", "images")}


def on_the_command_line(source):
    """What is in memory reaches a command through a Python file."""
    if isinstance(source, str | Path):
        return [source]
    if isinstance(source, list) and isinstance(source[0], str):
        return source
    Path("rows.pickle").write_bytes(cloudpickle.dumps(source))
    Path("mine.py").write_text(READ_BACK)
    return ["mine.py:data"]


def assert_close(*frames):
    found, expected = (frame.drop(columns="file", errors="ignore") for frame in frames)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-4, atol=1e-6)


def predict(model, source, plain, command):
    assert_close(model.predict_frame(source), model.predict_frame(plain))
    assert_close(pd.read_csv(io.StringIO(command("predict").out)), model.predict_frame(plain))


def evaluate(model, source, plain, command):
    scores = model.evaluate(source)
    assert_close(scores, model.evaluate(plain))
    (line,) = re.findall(r"^\W*new\b.*", command("evaluate").out, re.MULTILINE)
    shown = [float(number) for number in re.findall(r"\d+(?:\.\d+)?", line)]
    assert scores.loc["new", "rows"] in shown
    assert any(pytest.approx(scores.iloc[0, 0] * unit, rel=0.01) in shown for unit in (1, 100))


def monitor(model, source, plain, command):
    def causes(findings):
        return {(each["kind"], *each["columns"]) for each in findings}

    found = causes(map(vars, model.monitor(source)))
    assert (
        found == causes(map(vars, model.monitor(plain))) == causes(json.loads(command("monitor --json").out))
    )
    assert plain is not NEW or any("age" in cause for cause in found)


def adapt(model, source, plain, command):
    assert command("adapt --out adapted").status == 0
    for adapted in (model.adapt(source), ew.load("adapted")):
        assert adapted.about["adapted"]["rows"] > 10
        assert_close(adapted.predict_frame(plain), model.adapt(plain).predict_frame(plain))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("use", [predict, evaluate, monitor, adapt])
@pytest.mark.parametrize("kind", TABLES | IMAGES)
def test_python_and_the_command_give_the_answers_of_a_frame(kind, use, models, cli):
    saved, plain = (models["table"], NEW) if kind in TABLES else (models["images"], table_of_images())
    source = (TABLES | IMAGES)[kind]()
    arguments = on_the_command_line(source)
    use(saved.model, source, plain, lambda line: cli(line, saved.folder, *arguments))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_rows_with_no_targets_are_predicted_and_monitored_but_not_scored(models, cli):
    model = models["table"].model
    np.savez("x.npz", x=X)
    for source in (X, X.tolist(), "x.npz", Subset(torch.tensor(X), range(60))):
        assert model.predict(source) == pytest.approx(model.predict(NEW))
        assert ("age",) in [finding.columns for finding in model.monitor(source)]
        with pytest.raises(ew.InputError, match=r"no targets|named y|pair \(x, y\)"):
            model.evaluate(source)


@pytest.mark.parametrize(
    ("model", "use", "cause"),
    [
        ("table", lambda model: model.predict(X[:, :1]), "2 columns"),
        ("table", lambda model: model.evaluate(NEW.assign(cost=np.nan)), "No row has a value"),
        ("table", lambda model: model.evaluate(TABLES["npz"](), by="age"), "Subgroups"),
        ("table", lambda model: list(model.predict_blocks(X, keep=["age"])), "tables only"),
        (
            "table",
            lambda model: list(model.predict_blocks(NEW.assign(prediction=0), keep=["prediction"])),
            "result",
        ),
        ("images", lambda model: model.predict(X), "Pillow images"),
        ("images", lambda model: model.evaluate(["a.png"]), "folders"),
        ("images", lambda model: model.predict(["a.png"], skip_unreadable=True), "cannot be read"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_rows_that_do_not_suit_a_use_are_refused(model, use, cause, models, cli):
    with pytest.raises(ew.InputError, match=cause):
        use(models[model].model)


def test_images_may_be_open_or_have_no_ending(models, cli):
    model, files = models["images"].model, table_of_images()["file"][:3]
    expected = model.predict_proba(files)
    bare = [Path(file).rename(f"image-{number}") for number, file in enumerate(files)]
    for source in (bare, [Image.open(io.BytesIO(file.read_bytes())) for file in bare]):
        assert model.predict_proba(source) == pytest.approx(expected, abs=1e-6)
    assert model.predict_frame([f"./{bare[0]}"])["file"].tolist() == [f"./{bare[0]}"]
    with pytest.raises(ew.InputError, match="empty in row 2"):  # and not taken for the working directory
        model.predict([str(bare[0]), ""])


def test_a_benchmark_is_a_source_by_its_name(cli):
    model = ew.fit(ew.benchmark("linear-2", rows=30), "linear", out="model", **FAST)
    scores = model.evaluate("linear-2")
    assert scores.equals(model.evaluate(ew.benchmark("linear-2")))
    printed = cli("evaluate model linear-2").out
    assert all(name in printed for name in scores.index)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_python_takes_the_commands_options_for_files(models, cli):
    model = models["table"].model
    NEW.to_csv("rows.csv", sep=";", decimal=",", header=False, index=False, encoding="utf-16")
    assert_close(model.evaluate("rows.csv", columns=list(NEW), decimal=","), model.evaluate(NEW))
    with pytest.raises(TypeError, match="drop"):
        model.predict(NEW, drop="age")

    files = table_of_images()
    Path(files["file"][1]).write_bytes(b"no image")
    found = models["images"].model.predict_frame(files.set_axis(files.index + 100), skip_unreadable=True)
    assert found.index.tolist()[:2] == [100, 102]


def test_an_option_that_a_source_would_ignore_is_refused(models, cli):
    TABLES["npz"]()
    with pytest.raises(ew.InputError, match=r"^sheet= cannot be used with an \.npz"):
        models["table"].model.evaluate("rows.npz", sheet="ward")
    assert "--sheet cannot" in cli("evaluate --sheet ward", models["table"].folder, "rows.npz").err


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scores_follow_the_rows_weights(models):
    model, data, weight = models["table"].model, TABLES["data"](), np.arange(60) % 3 + 1
    scores = model.evaluate(replace(data, weight=weight.astype(float)))
    assert scores["rmse"].item() == pytest.approx(
        model.evaluate(NEW.loc[NEW.index.repeat(weight)])["rmse"].item()
    )
    assert scores["rows"].item() == 60


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_new_kind_of_source_is_one_class(models, cli, monkeypatch):
    class Letters(RowSource):
        called = "letters"

        def matches(self):
            return [path.suffix for path in self.paths] == [".abc"]

        def data(self):
            return TABLES["data"]()

    monkeypatch.setattr(sources, "KINDS", [Letters, *sources.KINDS])
    saved = models["table"]
    assert len(ew.read("rows.abc")) == 60
    for use in (predict, evaluate, monitor, adapt):
        use(saved.model, "rows.abc", NEW, lambda line: cli(line, saved.folder, "rows.abc"))
