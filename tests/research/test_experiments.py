"""`reproduce`: the declarations, the choice of trials, and what is written."""

import json
import random
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from neural.training_steps import step_of
from problems import contents, examples
from scipy.spatial import KDTree
from scipy.special import digamma, gammaln

import elsewhere as ew
from elsewhere.neural.recipe import Recipe
from elsewhere.neural.trainer import Training
from elsewhere.research import (
    decisive,
    experiments,
    iib_experiments,
    paper_variants,
    protocols,
    published,
    reproduction,
    result_tables,
)
from elsewhere.research.experiments import EXPERIMENTS
from elsewhere.research.paper_variants import BOTTLENECK, SCALED_BOTTLENECK, bottleneck
from elsewhere.research.reductions import reductions
from elsewhere.research.sweeps import Measured, Measurement, Place, Sweep, SweepTimer
from elsewhere.study.execution import executors
from elsewhere.study.execution.trials import VALIDATION, CheckpointScores, Score, Trial
from elsewhere.study.search.selection import Selector

approx = pytest.approx
SMALL = replace(
    protocols.unit_test("1", 3, ["erm", "irm"]),
    options={"rows": 50},
    settings={"steps": 20, "checkpoints": 1, "lr": (1e-3, 1)},
    trials=4,
    seeds=3,
    searched=2,
)


def measure(sweep, folder):
    measurement = Measurement(sweep, 0, Place(folder, jobs=1, progress=False))
    return measurement, measurement.run("")


def cells(result):
    return [cell for table in result["tables"] for row in table["rows"].values() for cell in row]


@pytest.fixture
def partial(monkeypatch):
    """An experiment with one benchmark that needs no files, and two that do."""
    sweeps = {"linear": SMALL, "digits": replace(SMALL, benchmark="cs-kmnist", options={})}
    sweeps["photos"] = replace(sweeps["digits"], benchmark="office-home")

    def made(results):
        printed = {"erm": dict.fromkeys(sweeps, "13.36 ± 1.49")}
        return [
            result_tables.table("μ & λ", ["erm"], sweeps, lambda row, name: results.test(name, row), printed)
        ]

    def declared(full):
        return {name: replace(sweep, seeds=50) if full else sweep for name, sweep in sweeps.items()}

    monkeypatch.setitem(
        EXPERIMENTS, "partial", result_tables.Experiment("partial", "table 0", "", declared, made)
    )


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_smoke_fills_every_cell_and_shows_no_score(name, cli):
    some = {
        "iib-domainbed": "--methods erm,iib",
        "twins-linear": "--only example?[12],?3?env*",
        "twins-mnist": "--only cs-cmnist*",
        "twins-photos": "--only pacs",
    }.get(name, "")
    outcome = cli(f"reproduce {name} --preset smoke --out run --jobs 1 --data-dir absent {some}")
    assert outcome.status == 0, outcome.err
    (stored,) = Path("run").glob(f"{name}-smoke*.json")
    result = json.loads(stored.read_text("utf-8"))
    assert all(cell.get("text") or cell["mean"] is not None for cell in cells(result))
    assert not any(cell["published"] for cell in cells(result))
    has_figure = name in ("iib-vertical-line", "twins-entropy")
    assert stored.with_suffix(".pdf").exists() == has_figure
    for suffix in ["txt", "tex", "html", *["svg"] * has_figure]:
        written = stored.with_suffix(f".{suffix}").read_text("utf-8")
        assert "NOT A RESULT" in written
        assert "±" not in written
    assert stored.with_suffix(".tex").read_text("utf-8").isascii()
    assert "NOT A RESULT" in outcome.out
    assert not Path("absent").exists()


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_the_paper_preset_plans_and_every_reduction_is_named(name):
    paper, laptop = EXPERIMENTS[name].sweeps(True), EXPERIMENTS[name].sweeps(False)
    for title, sweep in paper.items():
        small = replace(sweep.smoke(), settings=sweep.settings, trials=sweep.trials)
        for entry in small.plan(small.data(None, 0, False), 0).methods:
            if "our recipe" not in title:
                recipe = entry.learner.recipe
                assert (recipe.emphasis, recipe.shift, recipe.averaging, recipe.ensemble) == (1, 0, 0, 1)
    for reduced in (laptop, decisive.PLANS.get(name, dict)(paper)):
        said = " ".join(reductions(reduced, paper))
        for title, sweep in reduced.items():
            for field in ("benchmark", "encoder", "seeds", "trials"):
                if (full := getattr(paper[title], field)) != (used := getattr(sweep, field)):
                    assert f"{used} (paper: {full})" in said
            if sweep.settings.get("steps") != paper[title].settings.get("steps"):
                assert f"(paper: {paper[title].settings['steps']:,})" in said


def test_the_published_tables_add_up():
    for table in (published.IIB_3, published.IIB_6, published.TWINS_3, published.TWINS_4):
        for row in table.values():
            *parts, mean = (float(cell.split()[0]) for cell in row.values())
            assert np.mean(parts) == approx(mean, abs=0.11)


def test_the_linear_search_has_the_references_own_draws():
    sweep = protocols.unit_test("2", 3, ["ib-erm", "ib-irm"]).smoke()
    erm, irm = (first.search(7, 20) for first in sweep.plan(sweep.data(None, 0, False), 0).methods)

    def drawn(trial):
        values = trial.learner.values()
        odds = [1 / (1 + values["invariance"])] if "invariance" in values else []
        return [values["lr"], values["weight_decay"], *odds, 1 - values["compression"]]

    assert drawn(irm[0]) == approx([1e-3, 0, 0.1, 0.9])
    for search, powers in [(erm, [(-2, 0)]), (irm, [(-3, -0.3), (-2, 0)])]:
        for trial in search[1:]:
            rng = random.Random(1000 + trial.number)
            assert drawn(trial) == approx(
                [10 ** rng.uniform(*ends) for ends in [(-4, -2), (-6, -2), *powers]]
            )


def test_one_trial_is_chosen_for_all_seeds_by_its_mean_validation_error(tmp_path):
    measurement, measured = measure(SMALL, tmp_path)
    held_out, records = measurement.plan.folds.reserved, measurement.records

    def error(candidate):
        runs = [records[Trial(candidate, held_out, repeat)] for repeat in range(2)]
        return np.mean([score.metric for run in runs for score in run.at(0).scores[VALIDATION].values()])

    for name, search in measurement.plan.candidates[0].items():
        best = min(search, key=error)
        assert [chosen["lr"] for chosen in measured[name].chosen] == [best.learner.recipe.lr] * 3
        assert [t.candidate for t in records if t.repeat == 2 and t.candidate.name == name] == [best]
    assert any(trial.candidate.number for trial in records if trial.repeat == 2)


def test_each_seed_draws_its_own_linear_data(tmp_path, units):
    measure(SMALL, tmp_path)
    rows = [
        set(prepared.examples.x[:, 0])
        for prepared in {prepared.seed: prepared for prepared, _ in units}.values()
    ]
    assert len(set.union(*rows)) == sum(map(len, rows)) == 3 * 120


def test_the_test_domains_choose_nothing(tmp_path, monkeypatch):
    before, data = measure(SMALL, tmp_path / "before")[1], Sweep.data

    def scrambled(*arguments):
        rows = data(*arguments)
        return replace(rows, y=np.where(rows.domain < 3, rows.y, -rows.y))

    monkeypatch.setattr(Sweep, "data", scrambled)
    for name, after in measure(SMALL, tmp_path / "after")[1].items():
        assert (after.chosen, after.validation) == (before[name].chosen, before[name].validation)
        assert after.scores != before[name].scores


def test_domainbeds_way_scores_as_compare_does(tmp_path):
    settings = {"steps": 6, "checkpoints": 3, "emphasis": 1}
    options = {"methods": {"iib": ew.IIB()}, "settings": settings, "encoder": "mlp", "trials": 2}
    options["test_domains"] = ("-90%",)
    sweep = Sweep(benchmark="colored-mnist", seeds=2, selection="leave-one-out", generated=True, **options)
    scores = measure(sweep, tmp_path)[1]["iib"].scores
    for rule in ("leave-one-out", "training-domain"):
        data = sweep.data(None, 0, False)
        study = ew.compare(data, **options, repeats=2, selection=rule, jobs=1, progress=False)
        assert scores[rule] == study.summary["methods"]["iib"]["by_repeat"]


def test_spreads():
    def cell(values, spread):
        return result_tables.table("", "r", "c", lambda *_: values, spread=spread)["rows"]["r"][0]

    values = [[1, 3, None], [8, 2, 5]]
    assert cell(values, result_tables.STANDARD_DEVIATION) == {
        "seeds": [4.5, 2.5, None],
        "mean": 3.5,
        "spread": 1,
        "published": None,
    }
    assert cell(values, result_tables.STANDARD_ERROR)["spread"] == approx(2**-0.5, abs=1e-4)
    assert cell(values, result_tables.DEVIATION_BY_DOMAIN)["spread"] == 2
    assert (
        cell([[1]], result_tables.STANDARD_ERROR)["spread"]
        is cell([], result_tables.STANDARD_ERROR)["mean"]
        is None
    )


def test_a_method_that_always_diverges_is_shown_so(tmp_path):
    sweep = replace(SMALL, settings={"steps": 50, "optimizer": "sgd", "clip": 0, "lr": 1e6})
    assert measure(sweep, tmp_path)[1]["erm"].scores["training-domain"]["test-E0"] == [None] * 3


@pytest.mark.parametrize("diverging", ["the best trial", "every trial"])
def test_a_seed_that_diverges_costs_no_other_seed_its_score(diverging, tmp_path, monkeypatch):
    before, judge = measure(SMALL, tmp_path)[1]["erm"], Selector.judge

    def failing_under_one_seed(self, records, candidate, contest, only=()):
        is_best = before.chosen[0].items() <= candidate.learner.values().items()
        fails = contest[1] == 0 and (is_best or diverging == "every trial")
        return None if fails else judge(self, records, candidate, contest, only)

    monkeypatch.setattr(Selector, "judge", failing_under_one_seed)
    after = measure(SMALL, tmp_path)[1]["erm"]
    is_lost = [score is None for score in after.scores["training-domain"]["test-E0"]]
    assert is_lost == [diverging == "every trial", False, False]
    assert after.chosen[0] != before.chosen[0]


def test_a_missing_data_set_leaves_an_empty_cell_and_its_command(cli, partial):
    outcome = cli("reproduce partial --out run --jobs 1 --data-dir", "my data")
    assert outcome.status == 0
    result = json.loads(Path("run/partial-laptop.json").read_text("utf-8"))
    assert [cell["mean"] is None for cell in cells(result)] == [False, True, True]
    assert "elsewhere prepare cs-kmnist --data-dir 'my data'" in outcome.out
    assert "elsewhere prepare office-home --from ARCHIVE --data-dir 'my data'" in outcome.out
    assert not Path("my data").exists()
    for form in ("text", "markdown", "latex", "csv", "json", "html"):
        report = cli(f"report run --format {form}").out
        assert "13.36" in report
        assert form == "csv" or "seeds 3 (paper: 50)" in report
    assert cli("report run --format latex").out == Path("run/partial-laptop.tex").read_text("utf-8")


@pytest.mark.parametrize("stop", [1, 5])
def test_a_stopped_experiment_goes_on_and_ends_the_same(stop, cli, partial, units, monkeypatch):
    command = "reproduce partial --jobs 1 --data-dir absent --out"
    cli(command, "straight")
    needed, run_unit = len(units), executors.run_unit

    def interrupted(*arguments):
        if len(units) == needed + stop:
            raise KeyboardInterrupt
        return run_unit(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(executors, "run_unit", interrupted)
        assert "The same command goes on" in cli(command, "run").err
    assert "No experiment in run has finished" in cli("report run").err
    assert cli(command, "run").status == cli(command, "run").status == 0
    assert len(units) <= 2 * needed + 1  # the unit that had come back, but was not stored yet
    assert contents(Path("run")) == contents(Path("straight"))


def test_experiments_share_their_trials(cli, units):
    cli("reproduce iib-cs-cmnist --preset smoke --methods erm --only reference --out run --jobs 1")
    units.clear()
    cli("reproduce twins-mnist --preset smoke --methods erm,twins-erm --only cs-cmnist --out run --jobs 1")
    assert {candidate.name for _, unit in units for candidate in unit.candidates.values()} == {"twins-erm"}
    assert len(list(Path("run").glob("*-smoke*.html"))) == 2


def test_some_methods_alone_give_their_rows_of_the_whole(cli, units):
    command = "reproduce twins-linear --preset smoke --only example?2,?3* --jobs 1 --out"
    cli(command, "part", "--methods", "irm,iib")
    assert {candidate.name for _, unit in units for candidate in unit.candidates.values()} == {"irm", "iib"}
    cli(command, "part")
    whole, part = (json.loads(path.read_text("utf-8")) for path in sorted(Path("part").glob("twins*.json")))
    assert part["tables"][0]["rows"] == {row: whole["tables"][0]["rows"][row] for row in ("irm", "iib")}


def test_some_comparisons_alone_give_their_columns_of_the_whole(cli, units):
    command = "reproduce twins-linear --preset smoke --methods erm --jobs 1 --out run"
    cli(command, "--only", "example 2*, 3 env*", "--only", "example 3, 3 environments, learners")
    needed = len(units)
    cli(command)
    assert len(units) == 4 * needed  # 5 of the 20 comparisons, the oracle's among them, and none twice
    part, whole = (
        json.loads(path.read_text("utf-8")) for path in sorted(Path("run").glob("twins-linear-smoke*.json"))
    )
    assert [table["columns"] for table in part["tables"]] == [["2", "2s", "3"]]
    assert part["tables"][0]["rows"]["erm"] == whole["tables"][0]["rows"]["erm"][2:5]


def test_a_part_of_an_experiment_gives_the_command_that_repeats_it(cli, partial):
    said = " ".join(cli("reproduce partial --jobs 1 --only", "lin*").out.split())
    assert "Made by elsewhere reproduce partial --preset laptop --only 'lin*'," in said
    assert "missing" not in said


def test_a_result_counts_the_cores_that_it_could_use(cli, partial, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert ", 1 core." in " ".join(cli("reproduce partial --jobs 1 --device cpu --only", "lin*").out.split())


def test_a_capped_preset_says_so_and_its_trials_serve_the_whole(cli, partial, units):
    command = "reproduce partial --jobs 1 --data-dir absent --out run --preset"
    said = " ".join(cli(command, "paper", "--seeds", "1", "--trials", "2").out.split())
    assert "trials, at most 2 (paper: 4); seeds 1 (paper: 50); seeds that search 1 (paper: 2)" in said
    assert "--preset paper --seeds 1 --trials 2" in said
    assert Path("run/partial-paper-1seeds-2trials.json").exists()
    first = {(prepared.seed, key) for prepared, unit in units for key in unit.candidates}
    assert len(first) == 2 * 2
    units.clear()
    assert "seeds 3 (paper: 50)" in cli(command, "laptop", "--seeds", "9").out
    assert first.isdisjoint((prepared.seed, key) for prepared, unit in units for key in unit.candidates)


def test_a_dry_run_counts_the_trials_that_then_run(cli, units):
    command = "reproduce iib-cs-cmnist --preset smoke --methods erm,irm --out run --jobs 1"
    said = cli(command, "--dry-run").out
    assert not Path("run").exists()
    cli(command)
    assert re.search(rf"\n{len(units)} trials, about \d+ s on this machine", said)


def test_the_papers_number_of_trials(monkeypatch):
    monkeypatch.setattr(SweepTimer, "_seconds", lambda *_: 0)
    count = SweepTimer(1, "cpu")
    assert count(EXPERIMENTS["iib-cs-cmnist"].sweeps(True)["reference"]).trials == 5 * (
        1 + 30 + 30 + 36 + 2 + 3 + 6 + 6 + 1
    )
    # DomainBed holds out each of three domains, and each pair.
    assert count(EXPERIMENTS["iib-domainbed"].sweeps(True)["colored-mnist"]).trials == 15 * 20 * 3 * 6


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("twins-linaer", "Did you mean 'twins-linear'?"),
        ("twins-mu --preset full", "Choose from: smoke, laptop, paper"),
        ("twins-mu --methods erm", "twins-erm"),
        ("twins-mu --only fashion", "Did you mean 'cs-fashion'?"),
        ("twins-photos --preset decisive", "has no decisive preset"),
        ("twins-mu --seed -1", "seed must be"),
        ("twins-mu --seeds 0", "seeds must be"),
        ("twins-mu --dry-run --jobs 0", "jobs must be"),
        ("twins-mu --out .", "already holds something else"),
    ],
)
def test_mistakes(arguments, said, cli):
    Path("notes.txt").write_text("mine")
    outcome = cli(f"reproduce {arguments}")
    assert (outcome.status, [path.name for path in Path().iterdir()]) == (2, ["notes.txt"])
    assert said in outcome.err


def test_the_bottleneck_objective_against_a_tree_of_neighbours():
    rng = np.random.default_rng(0)
    y = np.arange(300) % 3
    z = rng.normal(size=(300, 4)) + y[:, None]

    def entropy(rows):
        radii = KDTree(rows).query(rows, 6)[0][:, -1]
        return 4 * np.log(radii).mean() + np.log(len(rows) - 1) + 2 * np.log(np.pi) - gammaln(3) - digamma(5)

    found, shrunk = bottleneck(z, y), bottleneck(z / 10, y)
    assert found[BOTTLENECK] == approx(np.mean([entropy(z[y == c]) for c in range(3)]) - 5e-3 * entropy(z))
    assert shrunk[SCALED_BOTTLENECK] == approx(found[SCALED_BOTTLENECK], abs=1e-4)


def test_the_counts_of_the_ablation():
    convolutions = 9 * (28 * 28 * 64 + 14 * 14 * (64 * 128 + 2 * 128 * 128))
    norms = 2 * (64 + 3 * 128)  # which the paper's 370.95K leaves out
    assert iib_experiments.network_size("domainbed-cnn", "linear") == (370_954 + norms, convolutions + 1280)


def test_the_list(cli):
    assert [entry["name"] for entry in json.loads(cli("list experiments --json").out)] == list(EXPERIMENTS)
    assert len(experiments.EXPERIMENTS) == 10


def test_a_lead_is_paired_by_seed_and_held_to_the_published_one():
    behind = [[50.0, 60, 70, None]]
    margins = [
        result_tables.Margin("steady", [[52.0, 63, 74, 99]], behind, 3),
        result_tables.Margin("small", [[49.0, 60, 71]], behind, 10),
        result_tables.Margin("noisy", [[45.0, 60, 75]], behind, 10),
        result_tables.Margin("one seed", [[99.0]], behind, 10),
        result_tables.Margin("not run", None, behind, 10),
    ]
    rows = result_tables.margins_table(margins)["rows"]
    assert {label: [cell["text"] for cell in row] for label, row in rows.items()} == {
        "steady": ["+3.0", "+0.5 to +5.5", "3.0", "ahead"],
        "small": ["+0.0", "-2.5 to +2.5", "10.0", "no such lead"],
        "noisy": ["+0.0", "-12.4 to +12.4", "10.0", "cannot tell"],
    }


def test_further_seeds_are_new_are_written_as_they_come_and_can_be_pooled(cli, monkeypatch):
    sweep = replace(SMALL, trials=1, seeds=2)
    rows = ["erm", "irm"]
    experiment = result_tables.Experiment(
        "small",
        "table 0",
        "",
        lambda _: {"a": sweep},
        lambda results: [result_tables.table("t", rows, "a", lambda row, name: results.test(name, row))],
        margins=lambda results: [result_tables.Margin("lead", *(results.test("a", row) for row in rows), 1)],
    )
    monkeypatch.setitem(EXPERIMENTS, "small", experiment)
    for plans in experiments.PLANS.values():
        monkeypatch.setitem(plans, "small", dict)
    written, write = [], reproduction.write
    monkeypatch.setattr(reproduction, "write", lambda *given: (written.append(given[0]), write(*given)))
    for preset in experiments.PLANS:
        assert cli("reproduce small --jobs 1 --out run --preset", preset).status == 0
    first, early, further = written
    assert [result["seeds"] for result in written] == [[2], [1], [2]]
    assert cells(early)[0]["seeds"] == cells(further)[0]["seeds"][:1]
    scores, leads = experiments.pooled(first, further)
    erm, irm = (scores["rows"][row][0] for row in rows)
    assert len(set(erm["seeds"])) == 4
    assert (erm["mean"], erm["spread"]) == approx((np.mean(erm["seeds"]), np.std(erm["seeds"])), abs=1e-3)
    assert float(leads["rows"]["lead"][0]["text"]) == approx(erm["mean"] - irm["mean"], abs=0.051)
    del first["tables"][0]["rows"]["irm"]  # a row that only the further seeds have is paired with those
    assert experiments.pooled(first, further)[1] == further["tables"][1]


@pytest.mark.parametrize("name", decisive.FURTHER_PLANS)
def test_further_seeds_train_what_the_decisive_ones_do(name):
    first, further = (plans[name](EXPERIMENTS[name].sweeps(True)) for plans in experiments.PLANS.values())
    for title, sweep in further.items():
        earlier = first[title]
        sizes = {
            key: getattr(earlier, key) for key in ("methods", "trials", "seeds", "searched", "unsearched")
        }
        assert replace(sweep, **sizes) == earlier
        assert all(earlier.methods.get(row, method) == method for row, method in sweep.methods.items())


@pytest.mark.parametrize(
    ("preset", "name"), [(preset, name) for preset, plans in experiments.PLANS.items() for name in plans]
)
def test_a_plan_fills_the_cells_that_it_shows_and_its_margins(preset, name):
    """Each method scores what its place in the sweep says, so nothing trains."""
    sweeps = experiments.PLANS[preset][name](EXPERIMENTS[name].sweeps(True))
    terms = dict.fromkeys([BOTTLENECK, SCALED_BOTTLENECK], 1.0)

    def measured(sweep, place):
        seeds = [0.5 + 0.01 * place * seed for seed in range(sweep.seeds)]
        scores = {"training-domain": {f"B={b}": seeds for b in (-4, -2, 0, 2, 4)}}
        curves = [[CheckpointScores(1, terms, {})]] * sweep.seeds
        return Measured(scores, seeds, curves, trials=[seeds] * sweep.trials)

    found = {title: {row: measured(s, n) for n, row in enumerate(s.methods)} for title, s in sweeps.items()}
    results = result_tables.SweepResults(sweeps, found)
    shown = cells({"tables": EXPERIMENTS[name].tables(results)})
    assert shown
    assert all(cell.get("text") or cell["mean"] is not None for cell in shown)
    assert result_tables.margins_table(EXPERIMENTS[name].margins(results))["rows"]


def test_the_late_gain_is_of_the_best_checkpoint():
    def gain(*scores):
        return result_tables.late_gain(
            [CheckpointScores(0, {}, {VALIDATION: {"a": Score(s, 0)}}) for s in scores]
        )

    assert gain(0.1, 0.5, 0.8, 0.7, 0.7, 0.7, 0.7, 0.75, 0.83, 0.6) == approx(3)
    assert gain(0.1, 0.9, 0.8, 0.7, 0.7, 0.7, 0.7, 0.75, 0.83, 0.6) == 0


def test_every_trial_of_a_search_has_its_test_score(tmp_path):
    measurement, measured = measure(SMALL, tmp_path)
    erm, rates = measured["erm"], [each.learner.recipe.lr for each in measurement.plan.candidates[0]["erm"]]
    by_seed = np.mean(list(erm.scores["training-domain"].values()), axis=0)
    assert erm.trials[rates.index(erm.chosen[0]["lr"])] == approx(by_seed[:2])
    assert len({tuple(trial) for trial in erm.trials}) == SMALL.trials


def test_iibs_authors_sum_the_divergence_and_add_a_neck(monkeypatch):
    monkeypatch.setattr(ew.IIB, "initial_log_variance", 0.0)  # the authors' start

    rows = examples(np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 2, np.arange(40) // 20)

    def trained(method):
        run = Training([(method, Recipe(steps=5, batch_size=16), 0)], rows, "mlp", 0)
        list(run)
        return run.stack.weights

    summed = trained(protocols.iib(paper_variants.SummedIIB, compression=2**-8))
    assert torch.equal(summed, trained(protocols.iib(ew.IIB, compression=2**-4)))
    neck = 3 * (16 * 16 + 16) + 2 * 2 * 16
    assert trained(protocols.iib()).numel() == summed.numel() + neck
    assert trained(paper_variants.NeckedERM()).numel() == trained(ew.ERM()).numel() + neck


@pytest.mark.parametrize("source", ["hidden", "mean"])
def test_iibs_authors_take_the_variance_from_the_layer_before_the_mean(source):
    step = step_of(method := protocols.iib(variance_from=source))
    method.loss(step)
    encoder, x = step.network.encoder, step.batch.x
    log_variance = step.parts["log_variance"]((encoder[:-1] if source == "hidden" else encoder)(x))
    expected = ew.penalties.gaussian_kl(encoder(x), log_variance.clamp(-20, 10))
    assert step.terms["kl"].item() == approx(expected.item())


def test_the_reference_divides_irms_loss_only_by_a_large_weight():
    for name in ("irm", "ib-irm", "twins-irm"):
        draws = [protocols.CS_METHODS[name].draw(0, trial) for trial in range(25)]
        assert {(each.invariance > 1, each.rescale) for each in draws} == {(False, False), (True, True)}


def test_the_reduced_characters(tmp_path):
    with pytest.raises(ew.InputError, match=r"Put kmnist-test-imgs\.npz and"):
        ew.benchmark("cs-kmnist-reduced", data_dir=tmp_path)
    (folder := tmp_path / "kmnist-test").mkdir()
    np.savez_compressed(folder / "kmnist-test-imgs.npz", np.ones((10_000, 28, 28), np.uint8))
    np.savez_compressed(
        labels := folder / "kmnist-test-labels.npz", (np.arange(10_000) % 10).astype(np.uint8)
    )
    assert list(ew.benchmark("cs-kmnist-reduced", data_dir=tmp_path).sizes.values()) == [3334, 3333, 3333]
    labels.write_bytes(labels.read_bytes()[:100])
    with pytest.raises(ew.InputError, match=r"labels\.npz is damaged"):
        ew.benchmark("cs-kmnist-reduced", data_dir=tmp_path)
