"""IIB and Twins drop a shortcut that ERM keeps, given pairs or domains that reveal it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from problems import QUICK, SHORT, examples, last_checkpoint, slopes

import elsewhere as ew
from elsewhere.neural import penalties
from elsewhere.neural.recipe import LinearRecipe
from elsewhere.neural.sampling import Sampler
from elsewhere.neural.trainer import Training

approx = pytest.approx
RECIPE = LinearRecipe(steps=300, checkpoints=1, emphasis=1, lr=0.03)


def with_a_shortcut(agreement, domain, cause=1.0, noise=0.3):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=len(domain))
    cue = 2 * (y == (rng.random(len(y)) < np.array(agreement)[domain])) - 1
    return examples(np.c_[cause * (2 * y - 1 + rng.normal(0, noise, len(y))), cue], y, domain)


def reliance(method, rows, recipe=RECIPE):
    """The shortcut's part in the output, against the cause's."""
    cause, shortcut = slopes(last_checkpoint(method, recipe, rows).predictor, 2) * rows.x.std(0)
    return abs(shortcut) / cause


def test_mined_pairs_drop_a_shortcut_that_random_pairs_share():
    rows = with_a_shortcut([0.9], np.zeros(4000, int), cause=0.03)
    assert reliance(ew.ERM(), rows) > 3
    assert reliance(ew.TwinsERM(alignment=5, pairs="same-class"), rows) > 2
    assert 0 < reliance(ew.TwinsERM(alignment=5, pairs="mined"), rows) < 0.5


def test_given_pairs_drop_what_differs_between_a_subjects_sites():
    rows = with_a_shortcut([0.95, 0.95], np.arange(4000) // 2000, noise=1)
    x, y = rows.x.copy(), np.tile(rows.y[:2000], 2)
    x[2000:] = np.c_[x[:2000, 0], x[2000:, 1] * (2 * rows.y[2000:] - 1) * (2 * y[2000:] - 1)]
    rows = replace(rows, x=x, y=y, group=np.arange(4000) % 2000)
    assert reliance(ew.TwinsERM(alignment=300, pairs="cross-domain"), rows) > 1
    assert 0 < reliance(ew.TwinsERM(alignment=300, pairs="group"), rows) < 0.5


def test_a_groups_partner_has_its_class_and_comes_from_another_domain_if_it_can():
    group, domain, y = [0, 0, 0, 1, 1, 2, 2, -1, -1], [0, 0, 1, 0, 0, 0, 1, 0, 1], [0, 0, 0, 1, 1, 0, 1, 0, 0]
    rows = replace(examples(np.arange(9)[:, None], y, domain), group=np.array(group))
    training = Training([(ew.TwinsERM(pairs="group"), SHORT.fix({"batch_size": 999}), 0)], rows, "mlp", 0)
    batch = next(training.batches)
    pairs = set(zip(batch.index.tolist(), batch.partner[:, 0].tolist(), strict=True))
    assert pairs == {(0, 2), (1, 2), (2, 0), (2, 1), (3, 4), (4, 3), (5, 5), (6, 6), (7, 7), (8, 8)}


def test_a_tables_group_column_gives_the_pairs(table, units):
    data = ew.read(table.assign(patient=np.arange(240) % 60), target="cost", domain="site", group="patient")
    ew.fit(data, ew.TwinsERM(pairs="group"), settings={"checkpoints": 1}, **QUICK | {"trials": 1})
    assert np.bincount(units[-1][0].examples.group).tolist() == [4] * 60


class Redrawn(ew.TwinsERM):
    def transform(self, x, rng):
        x[:, 1] = x[rng.permutation(len(x)), 1]  # in place, which must not reach the batch
        return x


def test_a_users_transformation_drops_a_shortcut_that_never_fails():
    rows = with_a_shortcut([1.0], np.zeros(4000, int), noise=0.5)
    assert reliance(Redrawn(alignment=0), rows) == approx(reliance(ew.ERM(), rows), rel=1e-3)
    assert reliance(ew.ERM(), rows) > 1
    assert 0 < reliance(Redrawn(alignment=100), rows) < 0.2


def test_a_transformation_of_the_wrong_shape_is_refused():
    class Cut(ew.TwinsERM):
        def transform(self, x, rng):
            return x[:, :1]

    with pytest.raises(ew.InputError, match=r"tensor of shape \[512, 2\], not \[512, 1\]"):
        reliance(Cut(), with_a_shortcut([1.0], np.zeros(40, int)))


def test_mined_partners_of_a_regression_are_near_in_the_target_and_far_in_the_nuisance():
    rng = np.random.default_rng(0)
    y, nuisance = torch.tensor(rng.normal(size=(2, 1000)))
    partner = penalties.mined_partners(y, nuisance, rng=rng)
    assert np.corrcoef(y, y[partner])[0, 1] > 0.97
    assert np.corrcoef(nuisance, nuisance[partner])[0, 1] < -0.5


def test_the_solved_gap_is_what_least_squares_gains_from_a_head_for_each_domain():
    rng = np.random.default_rng(0)
    z, domain = (
        rng.normal(size=(30_000, 3)) @ rng.normal(size=(3, 3)),
        rng.choice(3, 30_000, p=[0.6, 0.3, 0.1]),
    )
    y = (z * rng.normal(size=(3, 3))[domain]).sum(1) + domain + rng.normal(size=len(z))

    def squares(rows):
        return np.linalg.lstsq(np.c_[z[rows], np.ones(rows.sum())], y[rows])[1].item()

    expected = (squares(domain >= 0) - sum(squares(domain == each) for each in range(3))) / len(z)
    found = penalties.solved_gap(*map(torch.tensor, (z, 0 * z[:, :1], y, domain)))
    assert found.item() == approx(expected, rel=0.08)


def test_the_solved_gap_of_equal_domains_is_zero_even_in_small_batches():
    """Heads that were fitted and scored on the same 64 rows would gain about 9/64 of the variance."""
    z, y = torch.randn(400, 64, 8, generator=torch.Generator().manual_seed(0)), torch.randn(400, 64)
    gaps = [penalties.solved_gap(a, 0 * a[:, :1], b, torch.arange(64) % 2) for a, b in zip(z, y, strict=True)]
    assert np.mean(gaps) == approx(0, abs=0.015)


def test_solved_heads_drop_a_shortcut_whose_strength_varies():
    rows = with_a_shortcut([0.95, 0.7], np.arange(8000) % 2, noise=1.2)
    assert reliance(ew.IIB(invariance=0), rows) > 0.6
    assert 0 < reliance(ew.IIB(objective="solved", domains="given", invariance=1000, warmup=0.2), rows) < 0.3


def test_inferred_domains_do_so_where_there_is_only_one():
    rows = with_a_shortcut([0.85], np.zeros(8000, int), cause=0.1, noise=1)
    iib = ew.IIB(objective="solved", invariance=100, warmup=0.2, compression=1e-4)
    assert reliance(iib.fix({"domains": "given"}), rows) > 1
    assert 0 < reliance(iib.fix({"domains": "inferred"}), rows) < 0.5


def test_fit_takes_a_single_domain_if_the_method_can_use_one():
    rows = with_a_shortcut([0.9], np.zeros(200, int))
    data = ew.read(x=rows.x, y=rows.y, domain=rows.domain)
    assert ew.fit(data, ew.IIB(domains="inferred"), **QUICK).evaluate(data)["accuracy"].item() > 0.8
    with pytest.raises(ew.InputError, match="only one domain"):
        ew.fit(data, "irm", **QUICK)


@pytest.mark.parametrize(("emphasis", "counts"), [(1, [60, 60]), (100, [20, 100])])
def test_a_domain_is_drawn_by_its_mean_emphasis(emphasis, counts):
    domain = np.arange(2).repeat(64)
    rows = examples(np.zeros((128, 1)), np.arange(128) % 2, domain)
    # In the second domain, one row in 16 has an emphasis of 65, so the mean is 5.
    shortcut = torch.ones(128, dtype=torch.float64)
    shortcut[64::16] = 1 / 65
    recipe = RECIPE.fix({"emphasis": emphasis, "batch_size": 120})
    batch = Sampler(rows, recipe, shortcut).draw(np.random.default_rng(0))
    assert batch.domain.bincount().tolist() == counts
