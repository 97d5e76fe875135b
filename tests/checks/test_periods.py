"""Domains that are periods are found, put in order, and scored from their past."""

import pandas as pd
import pytest
from problems import ONCE, clinic_table, plan_of, read_clinic

import elsewhere as ew


def periods(table):
    """The sites follow each other as c, a, d, b."""
    start = table["site"].map(dict(zip("cadb", pd.date_range("2020", periods=4, freq="QS"), strict=True)))
    return table.assign(day=start + pd.to_timedelta(table.index % 60, "D"))


def test_periods_are_known_by_dates_or_names(table):
    assert read_clinic(periods(table)).timeline == tuple("cadb")
    names = {"a": "Q1 2021", "b": "Q2 2020", "c": "Q3 2020", "d": "Q4 2020"}
    assert read_clinic(table.replace({"site": names})).timeline == (
        "Q2 2020",
        "Q3 2020",
        "Q4 2020",
        "Q1 2021",
    )
    assert ("periods", ("site",)) in {(f.kind, f.columns) for f in ew.check(read_clinic(periods(table)))}
    with pytest.raises(ew.InputError, match=r"order.*a, b, c, d"):
        ew.compare(read_clinic(table), ordered=True)
    with pytest.raises(ew.InputError, match="name each domain once"):
        ew.compare(read_clinic(table), ordered=["a", "b"])


@pytest.mark.parametrize(
    ("names", "if_shuffled"),
    [
        ("Nov,Dec,Jan", True),
        ("October,November,December,January,February", True),
        ("Feb,Apr,Jun", True),
        ("Q4,Q1", True),
        ("week 51,week 52,week 53,week 1", True),
        ("month 6,month 12,month 18", True),
        ("Jan 5,Jan 19,Feb 2", True),
        ("Nov 20,Dec 20", True),
        ("Q3,Q4,Q1", False),
        ("Q1,Q2,Q4", False),
        ("Oct,Dec,Feb", False),
    ],
)
def test_periods_that_cross_a_new_year(names, if_shuffled):
    """Where the names leave the order in doubt, the rows must show it."""
    table = clinic_table(order := tuple(names.split(",")), rows=10)
    assert read_clinic(table).timeline == order
    assert read_clinic(table.sample(frac=1, random_state=0)).timeline == (order if if_shuffled else ())


def test_a_whole_year_begins_where_its_rows_do():
    assert read_clinic(clinic_table(order := ("Q3", "Q4", "Q1", "Q2"))).timeline == order


@pytest.mark.parametrize(
    "names",
    [
        "Nov 20,Dec 20,Jan 21",
        "Jan 20,Feb 20,Jan 21",
        "Dec 18,Dec 29,Jan 4",
        "Nov,Feb",
        "Sat,Sun,Mon",
        "Autumn,Winter,Spring",
        "Winter 2020,Spring 2020",
        "FY2021 Dec,FY2021 Jan",
    ],
)
def test_names_that_leave_the_order_open_get_a_request_for_it(names):
    with pytest.raises(ew.InputError, match="order"):
        ew.compare(read_clinic(clinic_table(names.split(","))), ordered=True)


@pytest.mark.parametrize(("selection", "tested"), [("training-domain", "adb"), ("leave-one-out", "db")])
def test_ordered_trains_on_the_past_only(selection, tested, table):
    options = {"ordered": True, "selection": selection}
    plan = plan_of(read_clinic(periods(table)), "linear", **options)
    trained = {
        frozenset(plan.folds.training(trial.held_out)) for trial in plan.selector.needed(plan.entrants)
    }
    assert trained - {frozenset("cadb")} == {frozenset(past) for past in ("c", "ca", "cad")}

    methods = "linear,erm" if selection == "training-domain" else "linear"

    def run():
        return ew.compare(read_clinic(periods(table), "cost"), methods, **options, **ONCE).scores

    before = run()
    assert list(before.columns) == [*tested, "mean", "worst"]
    table.loc[table["site"] == "b", "cost"] *= -1
    assert run()[list(tested[:-1])].equals(before[list(tested[:-1])])
