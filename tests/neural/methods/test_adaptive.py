"""MTL and ARM, whose networks see a summary of a row's domain."""

import numpy as np
import pytest
import torch
from neural.training_steps import BRIEF, step_of
from problems import SHORT, easy, examples, last_checkpoint

import elsewhere as ew
from elsewhere.neural.recipe import Recipe

approx = pytest.approx


@pytest.mark.parametrize("method", [ew.MTL(), ew.ARM()], ids=["mtl", "arm"])
def test_the_context_is_the_mean_over_a_rows_own_domain(method):
    step = step_of(method)
    encoder, context = step.network.encoder, step.network.context
    for rows in (step.batch.domain == each for each in range(3)):
        x = step.batch.x[rows]
        if method.name == "mtl":
            expected = encoder(x) + context.mix.weight @ encoder(x).mean(0)
        else:
            expected = encoder(x + context.layers(x).mean(0))
        assert torch.allclose(step.z[rows], expected)


def test_a_context_undoes_an_offset_of_each_site_that_erm_cannot_see():
    site, value = np.arange(1200) // 200, np.random.default_rng(0).normal(size=1200)
    x = (value + 2 * np.array([0, 1, 2, 4, 5, 3])[site])[:, None]
    rows = examples((x - x.mean()) / x.std(), value, site)
    known, recipe = rows.take(np.flatnonzero(site < 5)), Recipe(steps=100, lr=0.01, checkpoints=1)

    def errors(method):
        found = last_checkpoint(method, recipe, known, "mlp").predictor.outputs_by_domain(rows.x, site)
        return np.sqrt(np.mean((found[:, 0] - value).reshape(6, 200) ** 2, axis=1))

    at_the_new_site = errors(ew.ERM())[5]
    for by_site in map(errors, (ew.MTL(), ew.ARM())):
        assert by_site[5] < 0.5 * at_the_new_site
        assert by_site.max() < 0.4


@pytest.mark.parametrize("method", [ew.MTL(), ew.ARM()], ids=["mtl", "arm"])
def test_an_adaptive_prediction_depends_on_the_set_of_rows_but_not_their_order_or_chunks(method):
    x = np.random.default_rng(0).normal(size=(3000, 4)).astype(np.float32)
    x = x[x[:, 0].argsort()]
    predictor = last_checkpoint(method, Recipe(steps=20, lr=0.01), easy("regression"), "mlp").predictor
    found = predictor.outputs(x)
    assert predictor.outputs(x[::-1].copy())[::-1] == approx(found, abs=1e-5)
    assert predictor.outputs(x[:100]) != approx(found[:100], abs=1e-3)
    assert predictor.outputs(x[:0]).shape == (0, 1)


@pytest.mark.parametrize("method", ["mtl", "arm"])
def test_an_adaptive_model_keeps_the_domains_of_a_table_apart(method, table):
    data = ew.read(table, target="cost", domain="site")
    model = ew.fit(data, method, **BRIEF | {"steps": 20})
    shuffled = table.sample(frac=1, random_state=0)
    at_b = (shuffled["site"] == "b").to_numpy()
    alone = model.predict(shuffled[at_b].drop(columns="site"))
    assert model.predict(shuffled)[at_b] == approx(alone)
    assert model.predict(shuffled.drop(columns="site"))[at_b] != approx(alone)


def test_a_context_of_few_rows_is_drawn_from_all_over_the_domain():
    rows = easy("classes")
    recipe = SHORT.fix({"steps": 30, "lr": 0.03})
    whole, few = (
        last_checkpoint(ew.MTL(context_rows=size), recipe, rows, "mlp").predictor for size in (0, 64)
    )
    by_class = rows.x[np.argsort(rows.y, kind="stable")]
    in_order = np.concatenate([whole.outputs(by_class[start : start + 64]) for start in range(0, 300, 64)])
    shuffled, unshuffled = (
        np.abs(each - whole.outputs(by_class)).mean() for each in (few.outputs(by_class), in_order)
    )
    assert 0 < shuffled < unshuffled / 2
