"""The split into training and validation rows."""

import numpy as np
import pytest
from fuzzing import CASES

import elsewhere as ew
from elsewhere.data.splits import split
from elsewhere.study.design.folds import Folds

RNG = np.random.default_rng(0)


def minor(data, seed=0):
    rows = np.arange(len(data))
    major_rows, minor_rows = split(data, rows, seed)
    assert sorted([*major_rows, *minor_rows]) == list(rows)
    return np.isin(rows, minor_rows)


def test_each_class_of_each_domain_gives_a_fifth():
    y, domain = RNG.choice(3, 1000, p=[0.7, 0.25, 0.05]), RNG.choice(2, 1000, p=[0.8, 0.2])
    data = ew.read(x=np.arange(1000.0)[:, None], y=y, domain=domain)
    for stratum in range(6):
        chosen = minor(data)[y * 2 + domain == stratum]
        assert abs(chosen.sum() - len(chosen) / 5) < 2
    assert np.array_equal(minor(data), minor(data))
    assert not np.array_equal(minor(data), minor(data, seed=1))


def test_a_regression_is_split_along_its_target():
    data = ew.read(x=np.zeros((100, 1)), y=np.arange(100) / 3, domain=np.zeros(100))
    assert minor(data).reshape(20, 5).sum(1).tolist() == [1] * 20


@pytest.mark.parametrize("seed", range(5))
def test_duplicates_and_groups_stay_together_across_domains_too(seed):
    rng = np.random.default_rng(seed)
    original, group = rng.integers(600, size=400), rng.integers(600, size=400)
    y = original % 2 if seed % 2 else original / 7
    data = ew.read(x=original[:, None] / 7, y=y, domain=np.arange(400) % 3, group=group)
    is_minor = minor(data, seed)
    assert 0.1 < is_minor.mean() < 0.35
    assert not set(original[is_minor]) & set(original[~is_minor])
    assert not set(group[is_minor]) & set(group[~is_minor])


def test_a_split_loses_no_row_and_parts_no_group():
    for case in range(CASES):
        rng = np.random.default_rng(case)
        count = rng.integers(6, 80)
        y, group = rng.normal(size=count), rng.integers(count, size=count)
        y, x = y if case % 2 else np.arange(count) % 3, rng.integers(9, size=(count, 2))
        task = "regression" if case % 2 else "classification"
        is_minor = minor(ew.read(x=x, y=y, domain=rng.integers(3, size=count), group=group, task=task), case)
        assert not set(group[is_minor]) & set(group[~is_minor]), case


def test_common_values_of_discrete_columns_are_not_duplicates():
    x = RNG.integers(2, size=(400, 2))
    assert minor(ew.read(x=x, y=x[:, 0], domain=np.zeros(400))).sum() == 80


@pytest.mark.parametrize("seed", range(10))
def test_a_class_or_domain_with_one_row_is_trained_on(seed):
    data = ew.read(x=np.arange(12.0)[:, None], y=[0] * 10 + [1, 0], domain=[0] * 11 + [1])
    assert not minor(data, seed)[10:].any()


def test_more_than_five_domains_make_five_groups():
    data = ew.read(x=np.zeros((24, 1)), y=np.arange(24) % 2, domain=np.arange(24) // 2)
    folds = Folds.of(data, ())
    assert sorted(len(fold.held_out) for fold in folds.tests) == [2, 2, 2, 3, 3]
    assert sorted(name for fold in folds.tests for name in fold.scored) == sorted(data.domains)
    (only,) = Folds.of(data, ["5"]).tests
    assert only.held_out == ("5",)
    assert sorted(name for fold in folds.inner(("5",)) for name in fold.scored) == sorted(
        {*data.domains} - {"5"}
    )
