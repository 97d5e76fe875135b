"""`compare` and its folder."""

import json
from pathlib import Path

import pytest
from filelock import FileLock
from problems import QUICK, clinic_table, contents, read_clinic
from torch import nn

import elsewhere as ew


def test_the_summary_and_the_folder(table, tmp_path):
    methods = ["erm", ew.IIB(compression=1e-3), "twins-erm"]
    study = ew.compare(read_clinic(table), methods, metric="auroc", out=tmp_path, **QUICK)
    summary = json.loads((tmp_path / "summary.json").read_text("utf-8"))
    assert summary == study.summary
    head = {
        "format": 3,
        "metric": "auroc",
        "higher_is_better": True,
        "selection": "leave-one-out",
        "repeats": 1,
    }
    assert head.items() <= summary.items()
    assert list(summary["methods"]) == ["erm", "iib", "twins-erm"]
    assert summary["methods"]["iib"].keys() >= {"domains", "mean", "worst", "interval", "failed"}
    assert summary["recommended"].keys() >= {"method", "chosen", "domains", "mean", "worst"}
    assert {fold["choices"]["iib"]["settings"]["compression"] for fold in summary["folds"]} == {1e-3}
    assert study.scores.loc["iib", "a"] == summary["methods"]["iib"]["domains"]["a"]
    assert ew.load(tmp_path / "model").about["method"] == summary["recommended"]["method"]


def test_fit_gives_the_model_that_compare_would(table):
    data = read_clinic(table)
    compared, fitted = ew.compare(data, "iib", **QUICK).model, ew.fit(data, "iib", **QUICK)
    assert compared.predict_frame(table).equals(fitted.predict_frame(table))


def test_a_diverging_trial_is_recorded_and_the_study_goes_on(table, tmp_path):
    data, options = read_clinic(table, "cost"), QUICK | {"selection": "training-domain"}
    study = ew.compare(data, ["erm", "iib"], settings={"erm.lr": 1e30}, out=tmp_path, **options)
    erm, iib = study.summary["methods"].values()
    assert (erm["failed"], erm["mean"], iib["failed"]) == (10, None, 0)
    assert study.summary["recommended"]["mean"] == iib["mean"]
    assert (
        sum(json.loads(path.read_text("utf-8"))["failed"] for path in (tmp_path / "trials").iterdir()) == 10
    )
    assert "diverged and were left out: erm (10)" in repr(study)
    with pytest.raises(ew.InputError, match="Every trial diverged"):
        ew.compare(data, "erm", settings={"lr": 1e30}, **options)


@pytest.mark.parametrize("name", ["notes.txt", "summary.json", "run.json"])
def test_a_folder_that_holds_something_else_is_untouched(table, tmp_path, name):
    (tmp_path / name).write_text("{}")
    for call in (ew.compare, ew.fit):
        for out in (tmp_path, tmp_path / name):
            with pytest.raises(ew.InputError, match="already holds something else"):
                call(read_clinic(table), "linear", out=out, **QUICK)
    assert contents(tmp_path) == {Path(name): b"{}"}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"data": read_clinic(clinic_table(seed=1))}, "data"),
        ({"metric": "f1"}, "metric"),
        ({"seed": 1}, "seed"),
        ({"methods": "constant"}, "method linear"),
        ({"trials": 1}, "larger number of trials"),
        ({"test_domains": "a"}, "test domains"),
        ({"settings": {"l2": 5}}, "settings of linear"),
    ],
)
def test_another_study_is_refused(table, tmp_path, change, named):
    study = {"data": read_clinic(table), "methods": "linear", "out": tmp_path, **QUICK}
    ew.compare(**study)
    before = contents(tmp_path)
    with pytest.raises(ew.InputError, match=f"another study, which differs in its {named}"):
        ew.compare(**study | change)
    assert contents(tmp_path) == before


def test_a_run_that_failed_may_be_corrected_and_a_users_files_survive_a_rerun(table, tmp_path):
    data, options = read_clinic(table, "cost"), QUICK | {"out": tmp_path, "test_domains": "a"}
    with pytest.raises(ew.InputError, match="Every trial diverged"):
        ew.compare(data, "erm", settings={"lr": 1e30}, **options)
    ew.compare(data, "erm", **options)
    (tmp_path / "model/notes.txt").write_text("mine")
    ew.compare(data, "erm,trees", **options)
    files = {path.name for path in (tmp_path / "model").iterdir()}
    assert files == {"model.json", "trees.txt", "trees-2.txt", "notes.txt"}


def test_an_encoders_plain_attributes_tell_it_from_another(table, tmp_path):
    def run(slope):
        encoder = nn.Sequential(nn.LazyLinear(4), nn.Tanh())
        encoder.slope, encoder.function = slope, lambda z: z
        ew.compare(read_clinic(table), "erm", encoder=encoder, test_domains="a", out=tmp_path, **QUICK)

    run(1)
    run(1)
    with pytest.raises(ew.InputError, match="differs in its encoder"):
        run(2)


def test_a_folder_in_use_is_refused(table, tmp_path):
    ew.compare(read_clinic(table), "constant", out=tmp_path, **QUICK)
    with FileLock(tmp_path / ".lock"), pytest.raises(ew.InputError, match="Another process"):
        ew.compare(read_clinic(table), "constant", out=tmp_path, **QUICK)


def test_a_dict_names_variants_of_one_method(table):
    methods = {"iib": "iib", "no-gap": ew.IIB(invariance=0)}
    settings = {"no-gap.compression": 0.5, "compression": 0.25}
    summary = ew.compare(read_clinic(table), methods, settings=settings, test_domains="a", **QUICK).summary
    full, ablated = (row["final"]["settings"] for row in summary["methods"].values())
    assert (full["compression"], ablated["compression"], ablated["invariance"]) == (0.25, 0.5, 0)


def test_a_regression_metric_reads_numbered_classes_as_numbers(table):
    data = read_clinic(table.assign(cost=(table["cost"] // 20).clip(4, 6)), "cost")
    assert data.target.name == "classification"
    assert ew.compare(data, "linear", metric="rmse", **QUICK).summary["data"]["task"] == "regression"


def test_a_metric_settles_whole_numbers_that_could_be_classes_or_amounts(table):
    options = QUICK | {"target": "rating", "domain": "site"}
    table = table.assign(rating=table.index % 11)
    with pytest.raises(ew.InputError, match="--task"):
        ew.compare(table, "constant", **options)
    for metric, task in {"mae": "regression", "accuracy": "classification"}.items():
        assert ew.compare(table, "constant", metric=metric, **options).summary["data"]["task"] == task


def test_a_fold_whose_training_rows_have_one_class_predicts_it():
    table = clinic_table("ab")
    table.loc[table["site"] == "a", "ill"] = "yes"
    study = ew.compare(read_clinic(table), metric="accuracy", **QUICK)
    assert study.scores["b"].eq(table["ill"][60:].eq("yes").mean()).all()


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (nn.Linear(3, 4), r"cannot take float32 rows of shape \[7\].*LazyLinear"),
        (nn.Flatten(0), "must return"),
        (nn.LazyBatchNorm1d(), "cannot be copied"),
    ],
)
def test_an_encoder_that_does_not_fit_is_explained(table, encoder, message):
    with pytest.raises(ew.InputError, match=message):
        ew.compare(read_clinic(table), "erm", encoder=encoder, **QUICK)


def test_on_the_heart_data_a_random_split_promises_about_what_a_new_hospital_gives(real_data):
    data = ew.read(real_data("tables/heart.csv"), target="disease", domain="hospital")
    row = ew.compare(data, "linear", metric="auroc", jobs=1, progress=False).summary["recommended"]
    assert row["mean"] > 0.79
    assert abs(row["random_split"] - row["mean"]) < 0.05  # pooled, it is 0.1 higher
