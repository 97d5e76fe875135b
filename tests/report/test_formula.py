"""A reader who has only the page's equation, and follows its instructions, gets the model's predictions."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from problems import ONCE, clinic_table
from scipy.special import expit, softmax

import elsewhere as ew

ONE_FOLD = ONCE | {"selection": "training-domain", "test_domains": "c"}
INPUTS = ["site", "dose", "age", "ward", "pain", "male", "load", "year", "seen"]
NUMERAL = r"-?[\d,]+(?:\.\d+)?"


def patients(seed):
    table, rng = clinic_table(seed=seed), np.random.default_rng(seed + 1)
    table = table.assign(pain=rng.integers(1, 5, 240) * 1.0, male=rng.integers(2, size=240))
    table = table.assign(load=rng.lognormal(9, 1, 240), year=rng.uniform(2001, 2020, 240).round(1))
    table["seen"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(20_000, size=240), "h")
    hazard = np.exp((table["cost"] - 100) / 30 + (table["year"] - 2010) / 10)
    return table.assign(
        price=(table["cost"] - 95).clip(0) * 1e4,
        grade=pd.qcut(table["cost"], 3, ["low", "mid", "top"]),
        years=(years := rng.uniform(1, 3, 240)),
        visits=rng.poisson(years * hazard),
        days=rng.exponential(100 / hazard).round(1),
        died=(rng.random(240) < 0.7).astype(int),
    )


def printed_table(page):
    (table,) = re.findall(r'<table id="coefficients">(.*?)</table>', page, re.DOTALL)
    rows = [re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", html.unescape(row)) for row in table.split("<tr")[1:]]
    frame = pd.DataFrame(rows[1:], columns=rows[0]).replace({"column": {"": None}}).ffill()
    return frame[[name for name in frame if not name.endswith(" ratio")]], frame


def figures(text):
    return [float(each.replace(",", "")) for each in re.findall(NUMERAL, text) if each != ","]


def with_date_parts(rows):
    days = (rows["seen"] - pd.Timestamp("1970-01-01")) / pd.Timedelta(days=1)
    turn = 2 * np.pi * days / 365.2425
    parts = {"days since 1970": days, "sine of the year": np.sin(turn), "cosine of the year": np.cos(turn)}
    parts |= {"weekday": (rows["seen"].dt.weekday - 3) % 7, "hour": rows["seen"].dt.hour}
    return rows.assign(**{f"seen ({name})": values for name, values in parts.items()})


def term_of(cell, lines):
    """What one cell adds, given its column's lines as a dict from their words to their coefficients."""
    lines = {each: values for words, values in lines.items() for each in words.split(", or ")}
    if pd.isna(cell):
        return lines["missing"]
    if isinstance(cell, str):
        return lines.get(f"= {cell}", lines["any other"])
    if points := {figures(words)[0]: values for words, values in lines.items() if words.startswith("at ")}:
        return [np.interp(cell, list(points), own) for own in np.transpose(list(points.values()))]
    ((words, slope),) = (line for line in lines.items() if line[0].startswith("per unit"))
    *centre, low, high = figures(words)
    return slope * (np.clip(cell, low, high) - sum(centre))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("warp", "outcome"),
    [
        ("clip", {"target": "price"}),
        ("ranks", {"target": "ill"}),
        ("none", {"target": "grade"}),
        ("clip", {"target": "visits", "exposure": "years"}),
        ("ranks", {"target": "days", "event": "died", "horizon": [50, 120]}),
    ],
    ids=["number", "two classes", "grades", "count", "time"],
)
def test_the_printed_equation_reproduces_the_predictions(warp, outcome, tmp_path):
    own = [name for name in outcome.values() if isinstance(name, str)]
    data = ew.read(patients(0)[INPUTS + own], domain="site", time="none", **outcome)
    model = ew.compare(data, [ew.Linear(warp=warp)], out=tmp_path, **ONE_FOLD).model
    page, rows = (tmp_path / "report.html").read_text("utf-8"), patients(5)[:60]
    rows.loc[:5, ["dose", "pain", "load"]] = [[-9, 0, 1], [9, 7, 1e7], [np.nan] * 3] * 2
    rows.loc[6:7, "ward"] = "annex"
    table, whole = printed_table(page)
    by_column = {
        name: {words: np.array(figures(" ".join(cells))) for _, _, words, *cells in lines.itertuples()}
        for name, lines in table.groupby("column")
    }
    first, cells = by_column.pop(table["column"][0]), with_date_parts(rows)
    sums = sum(np.array([term_of(cell, lines) for cell in cells[name]]) for name, lines in by_column.items())
    said, start = model.predict_frame(rows), np.concatenate(list(first.values()))
    match outcome["target"]:
        case "price":
            assert "Raise anything lower to 0." in page
            assert (start + sums[:, 0]).clip(0) == pytest.approx(
                said["prediction"], abs=1e-3 * rows["price"].std()
            )
        case "ill":
            assert expit(start + sums[:, 0]) == pytest.approx(said["probability_yes"], abs=5e-4)
        case "grade":
            assert softmax(start + sums, 1) == pytest.approx(model.predict_proba(rows), abs=5e-4)
        case "visits":
            assert np.exp(start + sums[:, 0]) * rows["years"].to_numpy() == pytest.approx(
                said["prediction"], rel=1e-3
            )
        case "days":
            risks = said[["risk_50", "risk_120"]].to_numpy()
            assert 1 - (1 - start) ** np.exp(sums) == pytest.approx(risks, abs=5e-4)
            assert 0.05 < start[0] < start[1] < 0.95  # although a year is some two thousand
            ratios, logs = (whole[name][2:].map(figures).sum() for name in ("hazard ratio", "coefficient"))
            assert ratios == pytest.approx(np.exp(logs), rel=0.006)
    assert not re.search(r"\de[+-]\d", whole.to_string())
