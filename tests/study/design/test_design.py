"""Which domains are held out, and the designs that are refused because some run would lack rows."""

from dataclasses import replace

import numpy as np
import pytest
from problems import ONCE, QUICK, clinic_table, plan_of, read_clinic

import elsewhere as ew
from elsewhere.report.sections import paragraph
from elsewhere.study.execution.trials import Split
from elsewhere.study.results.summary import Summary


def test_periods_are_scored_from_their_past_unless_the_user_says_otherwise():
    data = read_clinic(clinic_table(["2019", "2020", "2021"]))
    scores = ew.compare(data, "linear", refit=False, **ONCE).scores
    assert list(scores.columns[:-2]) == ["2020", "2021"]
    assert [fold.held_out for fold in plan_of(data, "linear", ordered=None).folds.tests] == [
        ("2020", "2021"),
        ("2021",),
    ]
    assert plan_of(data, "linear", ordered=False).folds.scored == data.domains


def test_periods_are_known_by_their_column_and_not_by_a_date_for_each_site(table):
    months = table.replace({"site": dict(zip("abcd", "3456", strict=True))}).rename(columns={"site": "Month"})
    assert ew.read(months, target="ill", domain="Month").timeline == tuple("3456")
    assert read_clinic(table.assign(exported="2024-01-0" + months["Month"])).timeline == ()
    with pytest.raises(ew.InputError, match=r"order is in doubt.*ordered=False"):
        ew.compare(read_clinic(clinic_table(["Nov", "Feb"])))


def test_many_domains_are_held_out_in_five_groups_and_each_is_scored():
    study = ew.compare(read_clinic(clinic_table("abcdefg", rows=30)), "linear", refit=False, **ONCE)
    assert len(study.summary["folds"]) == 5
    assert study.scores.loc["linear", list("abcdefg")].gt(0.6).all()


@pytest.mark.parametrize(("count", "said"), [(5, "each training domain in turn"), (9, "in groups")])
def test_the_paragraph_for_a_paper_says_how_domains_were_held_out(count, said):
    study = ew.compare(read_clinic(clinic_table("abcdefghi"[:count], 30)), "constant", refit=False, **ONCE)
    assert said in paragraph(Summary.from_json(study.summary))
    assert ("in turn" in paragraph(Summary.from_json(study.summary))) == (count == 5)


def test_only_domains_of_one_row(table):
    with pytest.raises(ew.InputError, match="can be set aside for validation"):
        ew.compare(read_clinic(table.drop_duplicates("ill").assign(site=["a", "b"])), "linear", **QUICK)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ordered": True}, "in which order"),
        ({"ordered": "a,b"}, "each domain once"),
        ({"ordered": list("abcd"), "test_domains": "a"}, "first period"),
    ],
)
def test_an_order_that_cannot_be_kept_is_refused(options, cause, table):
    with pytest.raises(ew.InputError, match=cause):
        plan_of(read_clinic(table), "linear", **options)


def test_a_time_is_refused_beside_an_order_or_where_it_leaves_no_past(table):
    data = read_clinic(table.assign(day=range(240)), time="day")
    late = read_clinic(table.assign(day=np.where(table["site"] == "a", table.index, 100)), time="day")
    with pytest.raises(ew.InputError, match="nothing to train on"):
        plan_of(late, "linear", selection="training-domain")
    with pytest.raises(ew.InputError, match=r"ordered=.*time="):
        plan_of(data, "linear", ordered=list("abcd"))


def test_weights_reach_training_and_the_scores_that_choose(table):
    data = read_clinic(table)
    weight = np.where(data.y == 1, 2.5, 1.0)
    plan = plan_of(replace(data, weight=weight), "linear", selection="training-domain")
    prepared = plan.splitter.prepare(Split(("a",), 0), "encoded")
    for rows in (prepared.validation, prepared.held_out):
        assert rows.weight.tolist() == weight[rows.numbers].tolist()
    by_class = (
        prepared.examples.weight[prepared.examples.y == 1],
        prepared.examples.weight[prepared.examples.y == 0],
    )
    assert by_class[0].min() == pytest.approx(2.5 * by_class[1].max())
