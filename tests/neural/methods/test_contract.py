"""What holds for every method."""

import gc
import json
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from problems import QUICK, SHORT, build, clinic_table, easy, examples, last_checkpoint, outputs, read_clinic

import elsewhere as ew
from elsewhere.core.stored import Attachments
from elsewhere.features.preprocessing import TargetCoder
from elsewhere.neural.methods import METHODS
from elsewhere.neural.networks.torch_predictor import FittedNetwork
from elsewhere.neural.recipe import Recipe
from elsewhere.neural.stacking import StackedOptimizer
from elsewhere.neural.trainer import NetworkRun, Training, describe

DEFAULTS = [method() for method in METHODS]
VARIANTS = [
    *DEFAULTS,
    ew.IIB(objective="minimax"),
    ew.IIB(objective="joint"),
    ew.IIB(objective="minimax", domain_head="code"),
    ew.IIB(objective="solved", head="mlp"),
    ew.IIB(objective="minimax", head="mlp", invariance=1),  # trained heads lag too far for a larger weight
    ew.IIB(objective="minimax", head="mlp", domain_head="code", invariance=1),
    ew.IIB(domains="inferred", invariance=1),
    ew.TwinsERM(pairs="same-class"),
    ew.TwinsERM(pairs="mined"),
    ew.TwinsERM(form="gaussian"),
    ew.IRM(offset=True, unbiased=False, reduction="sum", rescale=False),
    ew.IBERM(variance="per-domain"),
    ew.MLDG(exact=False),
    ew.MLDG(inner_step="sign"),
    ew.CausIRL(distance="mmd"),
    ew.DANN(discriminator_steps=2, discriminator_depth=3, gradient_penalty=0.1),
]


def label(value):
    return f"{value.name}{value.given() or ''}" if isinstance(value, ew.Method) else None


def over(methods):
    return pytest.mark.parametrize("method", methods, ids=label)


every_method, every_variant = over(DEFAULTS), over(VARIANTS)
every_stacking_variant = over([method for method in VARIANTS if method.stacks])
every_variant_and_task = pytest.mark.parametrize(
    ("method", "task"),
    [
        (method, task)
        for method in VARIANTS
        for task in ("binary", "classes", "regression")
        if (task != "regression" or "classes" not in method.needs())
        and (task != "binary" or not method.given())
    ],
    ids=label,
)


def images():
    y = np.arange(32) % 2
    x = np.random.default_rng(0).random((32, 2, 8, 8)) + np.eye(2)[y, :, None, None]
    return examples(x, y, np.arange(32) // 16)


def test_each_has_its_own_name_and_is_public():
    assert len({method.name for method in METHODS}) == len(METHODS) == 27
    assert all(getattr(ew, method.__name__) is method for method in METHODS)


@every_variant_and_task
def test_learns_an_easy_task(method, task):
    rows = replace(easy(task, 900), domain=np.arange(900) % 3)
    found = outputs(method, rows, Recipe(steps=100, lr=1e-2, batch_size=96, checkpoints=1, shortcut_steps=20))
    if task == "regression":
        assert np.mean((found[:, 0] - rows.y) ** 2) < 0.15 * rows.y.var()
    else:
        assert np.mean(TargetCoder(rows.target, rows.target.classes).decode(found).argmax(1) == rows.y) > 0.88


@every_method
def test_learns_from_images(method):
    rows = images()
    found = outputs(
        method,
        rows,
        Recipe(steps=30, lr=1e-2, averaging=0, batch_size=16, checkpoints=1, shortcut_steps=3),
        "compact-cnn",
    )
    assert np.mean((found[:, 0] > 0) == rows.y) > 0.9


@every_variant_and_task
def test_every_parameter_gets_a_gradient(method, task):
    stack, batch, drawn = build(method, easy(task))
    stack.weights.data += 0.2 * torch.randn_like(stack.weights)  # the last layers start at zero
    (gradient,) = torch.autograd.grad(stack.terms(batch, drawn, 0.5)["loss"].sum(), stack.weights)
    assert gradient.isfinite().all()
    assert [name for name, part in stack._named(gradient).items() if not part.any()] == []


SHAPES = {
    "one-domain": [0] * 24,
    "two-domains": [0, 1] * 12,
    "many-domains": list(range(12)) * 2,
    "unequal-and-lacking-classes": [0] * 20 + [1] * 4,
    "one-row-domain": [0] * 23 + [1],
}


@every_method
@pytest.mark.parametrize("domain", SHAPES.values(), ids=SHAPES)
def test_copes_with_awkward_domains(method, domain):
    y = np.arange(24) // 8
    rows = examples(np.eye(3)[y] + np.random.default_rng(0).normal(0, 0.1, (24, 3)), y, domain)
    for batch_size in (0, 12):
        recipe = Recipe(steps=3, batch_size=batch_size, checkpoints=1, shortcut_steps=2)
        found = outputs(method, rows, recipe)
        assert np.isfinite(found).all()
        assert found.std(0).all()


@every_variant
def test_resumes_exactly(method):
    rows, recipe = (
        easy("classes"),
        SHORT.fix({"emphasis": 5, "checkpoints": 1, "steps": 3, "shortcut_steps": 2}),
    )
    state, found = None, []
    while not found:  # each step in a new trainer, from the bytes of the last
        run = NetworkRun(Training([(method, recipe, 0)], rows, "mlp", 0))
        if state:
            run.restore(json.loads(json.dumps(state[0])), state[1], [0])
        found, state = run.advance(deadline=0), run.state({})
    whole = last_checkpoint(method, recipe, rows, "mlp")
    assert np.array_equal(found[0].predictor.outputs(rows.x), whole.predictor.outputs(rows.x))
    assert found[0].terms == whole.terms


@every_method
def test_predicting_changes_no_state_and_a_reloaded_network_agrees(method):
    rows, recipe = images(), Recipe(steps=4, batch_size=8, checkpoints=2, spacing="even", shortcut_steps=2)
    training = Training([(method, recipe, 0)], rows, "compact-cnn", 0)
    (halfway,) = training.advance()
    first = halfway.predictor.outputs(rows.x)
    halfway.predictor.outputs(100 * rows.x[:5])
    assert np.array_equal(halfway.predictor.outputs(rows.x), first)
    attachments = Attachments()
    reloaded = FittedNetwork.restore(halfway.predictor.dump(attachments), attachments)
    assert np.array_equal(reloaded.outputs(rows.x), first)
    (last,) = training.advance()
    assert np.array_equal(last.predictor.outputs(rows.x), outputs(method, rows, recipe, "compact-cnn"))


def test_batches_and_reloaded_weights_are_aligned_alike():
    """MKL rounds a product by its operands' addresses, up to 64 bytes, so the same bits depend on this."""
    training = Training([(ew.MTL(), SHORT, 0)], easy("classes"), "mlp", 0)
    attachments = Attachments()
    reloaded = FittedNetwork.restore(training.now(0).dump(attachments), attachments)
    tensors = [*reloaded.state.values(), *(next(training.batches).x for _ in range(20))]
    assert {tensor.data_ptr() % 64 for tensor in tensors} == {0}


@pytest.mark.parametrize("encoder", ["linear", "mlp"])
def test_every_method_gets_the_same_network_but_for_its_context(encoder):
    networks = {replace(describe(encoder, method, SHORT, easy("classes")), context="") for method in DEFAULTS}
    assert len(networks) == 1


@pytest.mark.parametrize(
    ("method", "target", "options", "message"),
    [
        ("cdann", "cost", {}, "cdann is defined for classes only"),
        ("rsc", "cost", {}, "rsc is defined for classes only"),
        ("rsc", "ill", {"encoder": "linear"}, "Use --encoder mlp"),
        ("sagnet", "ill", {"encoder": "linear"}, "Use --encoder mlp"),
        (ew.TwinsERM(pairs="group"), "ill", {}, "--group"),
        (ew.TwinsERM(pairs=["mined", "group"]), "ill", {}, "--group"),
        (ew.IIB(domain_head="code"), "ill", {}, "Set objective=minimax"),
        ("erm", "ill", {"settings": {"shift": 2}}, "cannot shift or flip"),
    ],
    ids=label,
)
def test_what_has_no_meaning_is_refused_before_training(method, target, options, message, units):
    with pytest.raises(ew.InputError, match=message):
        ew.compare(read_clinic(clinic_table(), target), ["linear", method], **QUICK | options)
    assert units == []


def test_all_leaves_out_what_has_no_meaning_and_says_so():
    data = read_clinic(clinic_table("ab"), "cost")
    with pytest.warns(UserWarning, match="Left out: (cdann|rsc) is defined for classes only"):
        study = ew.compare(data, "all", encoder="mlp", **QUICK | {"trials": 1, "steps": 2})
    assert {method.name for method in METHODS} - set(study.summary["methods"]) == {"cdann", "rsc"}
    assert study.scores["mean"].notna().all()


@every_stacking_variant
def test_a_stacked_trial_matches_the_same_trial_alone(method):
    rows = easy("classes")
    trials = [(method.draw(0, n), SHORT.fix({"optimizer": "sgd"}).draw(0, n), n) for n in range(3)]
    *_, together = Training(trials, rows, "mlp", 0)
    *_, (alone,) = Training(trials[2:], rows, "mlp", 0)
    assert together[2].predictor.outputs(rows.x) == pytest.approx(alone.predictor.outputs(rows.x), abs=1e-4)
    assert together[1].predictor.outputs(rows.x) != pytest.approx(alone.predictor.outputs(rows.x), abs=1e-4)


@every_stacking_variant
def test_a_diverging_trial_does_not_harm_its_neighbour(method):
    rows = easy("classes" if "classes" in method.needs() else "regression")
    *_, calm = Training([(method, SHORT, 0), (method, SHORT, 1)], rows, "mlp", 0)
    *_, wild = Training([(method, SHORT, 0), (method, SHORT.fix({"lr": 1e30}), 1)], rows, "mlp", 0)
    assert wild[1].predictor is None
    assert np.array_equal(wild[0].predictor.outputs(rows.x), calm[0].predictor.outputs(rows.x))


@every_variant_and_task
def test_a_step_keeps_to_its_device_and_reads_no_values(method, task):
    """Tensors on the meta device have no values and mix with no others: the nearest thing to a GPU here."""
    stack, batch, drawn = build(method, easy(task), "meta")
    (gradient,) = torch.autograd.grad(stack.terms(batch, drawn, 0.5)["loss"].sum(), stack.weights)
    StackedOptimizer(stack.weights, [SHORT]).step(gradient, 1)
    assert gradient.is_meta


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_gpu_agrees_with_the_cpu(device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"needs a {device} device")
    rows = easy("classes")
    for method in VARIANTS:
        trials = [(method, SHORT.fix({"optimizer": "sgd"}), n) for n in range(1 + method.stacks)]
        cpu, gpu = (list(Training(trials, rows, "mlp", 0, torch.device(d)))[-1][-1] for d in ("cpu", device))
        assert gpu.predictor.outputs(rows.x) == pytest.approx(cpu.predictor.outputs(rows.x), abs=1e-3)


@every_variant
def test_a_run_frees_its_rows_and_weights_as_soon_as_it_is_dropped(method):
    """A worker would otherwise hold those of many earlier runs, until Python next looks for cycles."""
    training = Training([(method, replace(SHORT, steps=4), 0)], easy("classes"), "mlp", 0)
    gc.disable()
    try:
        training.advance()
        held = [weakref.ref(each) for each in (training, training.examples, training.stack.weights)]
        del training
        assert [each() for each in held] == [None] * 3
    finally:
        gc.enable()
