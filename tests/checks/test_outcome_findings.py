"""The checks look at every part of a time to an event, a count and a weighted row."""

import numpy as np
import pandas as pd
import pytest
from problems import ONCE

import elsewhere as ew

rng = np.random.default_rng(0)
SITE, DOSE = np.repeat(list("abc"), 200), rng.normal(size=600)
TRUE, END = rng.exponential(500 * np.exp(-DOSE / 2)), rng.uniform(300, 1200, 600)
YEARS, RELAPSE = rng.uniform(0.5, 4, 600), rng.exponential(900, 600)
BASE = pd.DataFrame({"site": SITE, "dose": DOSE})
FOLLOWED = BASE.assign(y=np.minimum(TRUE, END).round(), died=TRUE < END)
COUNTS = BASE.assign(y=rng.poisson(3 * YEARS * np.exp(DOSE / 2)), years=YEARS)
IS_A, TIMED, EXPOSED = SITE == "a", {"event": "died", "horizon": 300}, {"exposure": "years"}


def found(table, **options):
    return {each.kind: each for each in ew.check(table, target="y", domain="site", **options)}


def test_sound_tables_have_no_findings():
    assert found(FOLLOWED, **TIMED) == found(COUNTS, **EXPOSED) == {}
    assert found(COUNTS.assign(w=rng.uniform(1000, 5000, 600)), weight="w", **EXPOSED) == {}


@pytest.mark.parametrize(
    ("table", "options", "names"),
    [
        (FOLLOWED.assign(vital=np.where(FOLLOWED["died"], "D", "A")), TIMED, ["vital"]),
        (FOLLOWED.assign(months=FOLLOWED["y"] / 30.4), TIMED, ["months"]),
        (
            FOLLOWED.assign(rtime=np.minimum(FOLLOWED["y"], RELAPSE), recur=FOLLOWED["y"] > RELAPSE),
            TIMED,
            ["rtime", "recur"],
        ),
        (COUNTS.assign(yearly=COUNTS["y"] / YEARS), EXPOSED, ["yearly"]),
    ],
)
def test_an_input_that_restates_any_part_stops_training(table, options, names):
    with pytest.raises(ew.InputError) as stop:
        ew.fit(table, "constant", target="y", domain="site", **options, **ONCE)
    assert f"add drop={names}" in str(stop.value)


@pytest.mark.parametrize(
    ("table", "options", "kind", "words"),
    [
        (FOLLOWED.assign(died=FOLLOWED["died"] & ~IS_A), TIMED, "few-events", "'a' has none"),
        (FOLLOWED, {"event": "died", "horizon": 5}, "few-events", "is in the units of y"),
        (
            FOLLOWED.assign(died=FOLLOWED["died"] & ~IS_A),
            TIMED,
            "label-shift",
            "died by 300 runs from 0% in 'a'",
        ),
        (
            FOLLOWED.assign(y=FOLLOWED["y"].mask(IS_A, np.arange(600) % 99), died=FOLLOWED["died"] & ~IS_A),
            TIMED,
            "short-follow-up",
            "horizon 300 in: 'a'",
        ),
        (COUNTS.assign(years=YEARS * (1 + 4 * IS_A)), EXPOSED, "label-shift", "y per years runs from 0."),
        (COUNTS.assign(years=COUNTS["years"].mask(BASE.index < 9, 999)), EXPOSED, "disguised-missing", "999"),
        (
            COUNTS.assign(w=1 + 50 * (BASE.index < 9)),
            {"weight": "w"},
            "uneven-weights",
            "'a' (200 rows count as 18)",
        ),
        (COUNTS.assign(sample_weight=rng.random(600)), {}, "weight-column", "weight='sample_weight'"),
    ],
)
def test_findings(table, options, kind, words):
    assert words in str(found(table, **options)[kind])


def test_longer_exposure_alone_is_no_shift():
    longer = COUNTS.assign(y=COUNTS["y"] * (1 + 4 * IS_A), years=YEARS * (1 + 4 * IS_A))
    assert "label-shift" not in found(longer, **EXPOSED)
