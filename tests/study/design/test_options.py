"""The options are declared once, are checked before any data is read, and are preset by a protocol."""

import inspect
import re
from dataclasses import fields
from datetime import timedelta

import numpy as np
import pytest
from problems import QUICK, clinic_table, plan_of, read_clinic

import elsewhere as ew
from elsewhere.cli import arguments
from elsewhere.study.design.options import Options

DEFAULTS = {field.name: field.default for field in fields(Options)}
PUBLIC, INTERNAL = (
    re.findall(r"(?m)^    (\w+): ", part) for part in inspect.getdoc(Options).split("Attributes:")
)


def keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def flags(*groups):
    return {flag.name for group in groups for flag in group} - {"order"}


def test_every_option_is_described_and_compare_takes_the_public_ones_with_their_defaults():
    assert list(DEFAULTS) == PUBLIC + INTERNAL
    assert keywords(ew.compare) == {name: DEFAULTS[name] for name in PUBLIC}


def test_fit_and_the_estimators_take_nothing_that_would_be_ignored():
    assert keywords(ew.fit).items() - DEFAULTS.items() == {("method", "iib")}
    own = ew.Classifier().get_params().keys() - DEFAULTS.keys() - keywords(ew.read).keys()
    assert own == {"method", "n_jobs", "random_state"}


def test_each_option_has_a_flag():
    tuning = flags(arguments.TUNING, arguments.MACHINES) | {"out", "progress"}
    assert keywords(ew.fit).keys() == tuning | {"method"}
    assert keywords(ew.compare).keys() == tuning | flags(arguments.COMPARING) | {"by", "command"}
    in_python_only = {"source", "progress", "x", "y"}
    assert keywords(ew.read).keys() == flags(arguments.MEANINGS, arguments.FILES) | in_python_only


def test_help_describes_each_option_once_and_prefers_a_functions_own_words():
    described = re.findall(r"(?m)^    \**(\w+): ", ew.fit.__doc__)
    assert sorted(described) == sorted(inspect.signature(ew.fit).parameters)
    assert "out: a new or empty folder" in ew.fit.__doc__


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *(
            ({"budget": text}, "length of time")
            for text in ["soon", "0", "-5m", "5ms", "", "5 parsecs", "1,5h", "1 30m", "5us", "5 milliseconds"]
        ),
        ({"shard": "0/3", "out": "run"}, "K from 1 to N"),
        ({"shard": "two", "out": "run"}, "K from 1 to N"),
        ({"shard": "1/2", "out": "run", "budget": "1m"}, "budget"),
        ({"shard": "1/2"}, "out="),
        ({"keep_weights": True}, "out="),
        ({"save": "erm", "refit": False}, "refit=False"),
        ({"protocol": "wilds"}, "protocol"),
        ({"settings": ["lr=1"]}, "dict"),
        ({"repeats": 0}, "repeats"),
        ({"seed": -1}, "seed"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_read_or_written(options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ew.InputError, match=cause):
        ew.compare("absent.csv", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("budget", "seconds"),
    [
        ("90", 90),
        (0.5, 0.5),
        (" 2 Hours ", 7200),
        ("1d", 86400),
        ("1 day", 86400),
        ("2 seconds", 2),
        (timedelta(minutes=5), 300),
    ],
)
def test_a_budget_is_read_as_people_write_it(budget, seconds):
    assert Options(budget=budget).seconds == seconds


def test_a_mangled_budget_is_a_positive_time_or_is_refused():
    rng, accepted = np.random.default_rng(0), []
    for _ in range(300):
        letters = list("1h30m")
        letters[rng.integers(5)] = rng.choice(
            ["", " ", ".", ",", "-", ":", "9" * 30, "e999", "\0", "\xff", "²"]
        )
        try:
            accepted.append(Options(budget="".join(letters)).seconds)
        except ew.InputError:
            continue
    assert 0 < len(accepted) < 300
    assert min(accepted) > 0


def test_what_the_user_gives_overrules_a_preset(table):
    def preset(**given):
        options = Options(protocol="domainbed", **given).with_presets(read_clinic(table))
        return options.trials, options.repeats, options.selection, options.wants_model

    assert preset() == (20, 3, "training-domain", False)
    assert preset(trials=2, repeats=1, selection="oracle", refit=True) == (2, 1, "oracle", True)
    assert preset(budget="1m", save="erm") == (None, 3, "training-domain", True)


def test_a_benchmark_presets_its_own_test_domains_and_encoder():
    plan = plan_of(ew.benchmark("linear-2", rows=40), "erm")
    assert plan.folds.reserved == plan.folds.scored == plan.data.domains[3:]
    assert (plan.problem.encoder, plan.stages, plan.metric.decides) == ("linear", (), True)


def test_the_protocol_has_domainbeds_splits_recipe_and_searches(units):
    data = read_clinic(clinic_table("abcdef", 40))
    methods = ["erm", "irm", "mldg", ew.IBERM(compression=0.5), "arm"]
    options = QUICK | {"protocol": "domainbed", "repeats": 1, "steps": 2, "settings": {"checkpoints": 1}}
    study = ew.compare(data, methods, **options)
    assert {prepared.split.held_out for prepared, _ in units} == {(name,) for name in "abcdef"}
    assert (study.model, study.summary["selection"]) == (None, "training-domain")
    assert len(study.predictions.query("method == 'erm'")) == pytest.approx(0.8 * 240, abs=6)
    first, second = (
        {c.name: c.learner for _, u in units for c in u.candidates.values() if c.number == n} for n in (0, 1)
    )
    plain = {
        "optimizer": "adam",
        "schedule": "constant",
        "lr": 1e-3,
        "averaging": 0,
        "clip": 0,
        "ensemble": 1,
    }
    assert plain.items() <= first["erm"].values().items()
    assert first["erm"].recipe.rows_in_a_step(5) == 5 * 64
    assert (first["irm"].method.invariance, first["irm"].method.rescale) == (100, False)
    assert second["ib-erm"].method.compression == 0.5
    assert second["mldg"].method.inner_lr == second["mldg"].recipe.lr != 1e-3
    assert first["arm"].method.context_rows == 8


def test_the_protocol_starts_from_domainbeds_weights_and_not_from_our_mild_ones(table):
    weights = {"vrex": ("invariance", 10), "mldg": ("transfer", 1), "rdm": ("alignment", 5)}
    weights |= {"iga": ("invariance", 1000), "ib-irm": ("invariance", 100), "twins-irm": ("invariance", 100)}
    data = read_clinic(table)
    theirs, ours = (plan_of(data, list(weights), protocol=name).candidates[0] for name in ("domainbed", None))
    for method, (name, weight) in weights.items():
        assert theirs[method][0].learner.values()[name] == weight
        assert ours[method][0].learner.values()[name] <= 0.3


def test_the_protocol_has_twenty_trials_and_three_seeds_and_still_finds_a_leak(table):
    leaky = ew.read(table.assign(treated=table["cost"]), target="ill", domain="site")
    summary = ew.compare(
        leaky, "constant", protocol="domainbed", test_domains="a", jobs=1, progress=False
    ).summary
    assert (summary["trials"], summary["repeats"], summary["arguments"]["protocol"]) == (20, 3, "domainbed")
    assert any("treated" in finding["columns"] for finding in summary["findings"])
