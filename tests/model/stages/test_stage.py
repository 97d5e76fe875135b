"""The contract of a stage: one from outside the package, and what holds for all of ours."""

import json
import runpy
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from fuzzing import CASES
from local_sites import inner_of, new_site
from problems import ONCE, read_clinic, shifted_sites

import elsewhere as ew
from elsewhere.core.stored import Attachments
from elsewhere.model.stages import STAGES, Adaptation, Calibration, Intervals, Stage, Threshold
from elsewhere.targets import Target, decide
from elsewhere.targets.metrics import METRICS

ADDITIONS = Path(__file__).parents[2] / "additions"


@pytest.fixture
def add():
    """Run a file of `tests/additions`, and forget afterwards what it has added."""
    stages = list(STAGES)
    with patch.dict(Stage.kinds), patch.dict(Target.kinds), patch.dict(METRICS):
        yield lambda name: runpy.run_path(ADDITIONS / name)
    STAGES[:] = stages


def test_a_stage_from_outside_adapts_to_rows_with_no_labels_or_a_few(add, tmp_path):
    add("recentre.py")
    study = ew.compare(read_clinic(shifted_sites(4, 100, spread=0), "cost"), "linear", **ONCE)
    model, rows = study.model, new_site(0)[:300]
    assert study.summary["new_site"]["saved"]["recentre"]["usual"] == pytest.approx(104, abs=3)
    rows["dose"] += 1  # this site's instrument reads high
    site = model.pipeline.site(read_clinic(rows, "cost").inputs)

    def error(pipeline):
        return np.sqrt(np.mean((replace(model, pipeline=pipeline).predict(rows) - rows["cost"]) ** 2))

    pipeline, adapted = model.pipeline.adapt(site)
    assert error(pipeline) < 6.5 < 14 < error(model.pipeline) == error(pipeline.unadapted())
    assert (adapted.n_rows, next(iter(adapted.changes)).split(":")[0]) == (300, "Centre")
    assert pipeline.rules == model.pipeline.rules
    replace(model, pipeline=pipeline).save(tmp_path / "model")
    assert error(ew.load(tmp_path / "model").pipeline) == error(pipeline)
    ew.load(tmp_path / "model").export(tmp_path / "m.onnx")  # which checks the graph against the pipeline

    few = np.arange(0, 300, 10)
    pipeline, adapted = model.pipeline.adapt(replace(site, labelled=few, y=rows["cost"].to_numpy()[few]))
    steps = [line.split(":")[0] for line in adapted.changes if not line.startswith("No way")]
    assert (adapted.n_rows, steps) == (300, ["Centre", "Intercept", "Slope", "Columns", "Intervals"])
    assert error(pipeline) < 6.5
    assert adapted.lesson.before.mean() == pytest.approx(104, abs=8)  # the labels met recentred outputs


def test_a_count_is_blended_on_the_log_scale_and_gets_the_stages_of_counts(tmp_path):
    table = shifted_sites(4, 80, spread=0)[["site", "dose"]]
    table["visits"] = np.random.default_rng(0).poisson(np.exp(1 + table["dose"] / 2))
    data = ew.read(table, target="visits", domain="site", task="count")
    study = ew.compare(data, "linear,trees,blend", save="blend", test_domains="s0", **ONCE)
    model = study.model
    ensemble, saved = model.pipeline.stages[0], study.summary["new_site"]["saved"]
    assert saved.keys() >= {"adaptation", "count-intervals"}
    assert not saved.keys() & {"calibration", "bounds", "intervals"}
    alone = [
        replace(model.pipeline, members=(each,), stages=(type(ensemble)(),))
        for each in model.pipeline.members
    ]
    logs = np.log([replace(model, pipeline=each).predict(table) for each in alone])
    assert len(logs) > 1
    slope, intercept = saved["rate-calibration"].values()
    blended = np.average(logs, 0, ensemble.weights)
    assert model.predict(table) == pytest.approx(np.exp(slope * blended + intercept))
    assert model.predict(table).mean() == pytest.approx(table["visits"].mean(), rel=0.15)
    model.export(tmp_path / "m.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"dose": table["dose"].to_numpy()})
    assert found == pytest.approx(model.predict(table), rel=1e-4)
    assert model.monitor(table) == []


def random_inner(case, classes):
    """From useless to perfect, from timid to wild, and of few rows or domains."""
    rng = np.random.default_rng(case)
    n, scale, skill = rng.integers(4, 300), 10.0 ** rng.integers(-6, 4), rng.choice([-1, 0, 1, 100])
    y = rng.permutation(np.arange(n) % classes) if classes else scale * rng.standard_t(2, n)
    truth = np.eye(classes)[y] * scale if classes else y
    outputs = skill * truth + scale * rng.normal(size=truth.shape) * (rng.random() < 0.9)
    return inner_of(
        outputs, y, rng.integers(rng.integers(1, 6), size=n), x=rng.normal(size=(n, 3)) * [1, 1, 0]
    )


def restored(stage):
    stored = json.dumps(stage.dump_with_kind(attachments := Attachments()), allow_nan=False)
    return Stage.restore_by_kind(json.loads(stored), attachments)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_stages_stay_finite_keep_the_rows_order_and_are_the_same_once_stored(classes):
    for case in range(3 * CASES):
        inner = random_inner(case, classes)
        for stage in (Adaptation(), Calibration() if classes else Intervals()):
            fitted = stage.fit(inner)
            outputs = fitted.apply(inner.outputs, inner.x)
            assert np.isfinite(outputs).all(), case
            assert restored(fitted).describe() == fitted.describe(), case
            assert np.array_equal(restored(fitted).apply(inner.outputs, inner.x), outputs), case
        if classes:
            margins = [each[:, 1] - each[:, 0] for each in (inner.outputs, outputs)]
            assert (np.diff(margins[1][np.argsort(margins[0])]) >= -1e-9).all(), case
        else:
            is_covered = np.abs(inner.y - inner.outputs) <= fitted.half_width(0.75)
            assert inner.shares @ is_covered >= 0.75 - 1e-9, case


@pytest.mark.parametrize(("measure", "label"), [("sensitivity", 1), ("specificity", 0)])
def test_a_threshold_meets_its_goal_on_the_rows_that_chose_it(measure, label):
    for case in range(3 * CASES):
        inner = random_inner(case, 2)
        threshold = Threshold.parse(f"{measure}=0.8", inner.target).fit(inner)
        is_right = decide(inner.target.predictions(inner.outputs), threshold.value) == label
        reached = pd.Series(is_right).groupby(np.where(inner.y == label, inner.domain, np.nan)).mean().mean()
        assert (reached >= 0.8 - 1e-9) == (threshold.shortfall is None) or threshold.reached is None, case
