"""The experiments of the Twins paper."""

from dataclasses import replace

from elsewhere.core.types import Json
from elsewhere.experiments import protocols, published
from elsewhere.experiments.entropy import BOTTLENECK, SCALED_BOTTLENECK
from elsewhere.experiments.iib import DOMAINBED_NOTES
from elsewhere.experiments.protocols import CS_METHODS, DOMAINBED_METHODS, LINEAR_METHODS, only, reference
from elsewhere.experiments.sweep import Sweep
from elsewhere.experiments.tables import BY_DOMAIN, ERROR, Experiment, Results, Sweeps, Values, table
from elsewhere.methods import ERM, TwinsERM, TwinsIRM
from elsewhere.study.folds import TRAINING_DOMAIN

FORM = "Twins has its paper's form: partners of the same class, and no warm-up."
TINTED = ("cs-cmnist", "cs-fashion", "cs-kmnist")
PHOTOS = {"office-home": published.TWINS_3, "pacs": published.TWINS_4}
LINEAR_PARTS = {
    "learners": ["erm", "ib-erm", "irm", "ib-irm"],
    "twins": [name for name in LINEAR_METHODS if name.startswith("twins")],
    "iib": ["iib"],
    "oracle": ["oracle"],
}


def _linear_name(example: str, environments: int, part: str) -> str:
    return f"example {example}, {environments} environments, {part}"


def _unit_test(example: str, environments: int, part: str, full: bool) -> Sweep:
    paper = protocols.unit_test(example, environments, LINEAR_PARTS[part])
    if full:
        return paper
    if part == "iib":  # it has no closed form
        return replace(paper, options={**paper.options, "rows": 250}, trials=4, seeds=2, searched=1)
    if environments == 6:
        return replace(paper, options={**paper.options, "rows": 1250}, trials=8, seeds=3, searched=1)
    if paper.metric == "mse":  # a step costs the same for any number of rows, and hardly more for many trials
        return replace(paper, seeds=10, searched=10) if part == "twins" else paper
    return replace(paper, seeds=10, searched=1)


def _linear(full: bool) -> Sweeps:
    return {
        _linear_name(example, environments, part): _unit_test(example, environments, part, full)
        for environments, printed in published.TWINS_1.items()
        for example in printed["erm"]
        for part in LINEAR_PARTS
    }


def _linear_tables(results: Results) -> list[Json]:
    def of(environments: int) -> Json:
        def errors(method: str, example: str) -> Values:
            part = next(part for part, names in LINEAR_PARTS.items() if method in names)
            scores = results.of(_linear_name(example, environments, part), method).scores.get(
                TRAINING_DOMAIN, {}
            )
            if example.startswith("1"):
                return list(scores.values())
            return [[None if score is None else 1 - score for score in seeds] for seeds in scores.values()]

        printed = published.TWINS_1[environments]
        title = f"{environments} environments, by example: squared error for 1 and 1s, else the share wrong"
        return table(title, LINEAR_METHODS, printed["erm"], errors, printed, BY_DOMAIN, digits=2)

    return [of(environments) for environments in published.TWINS_1]


def _mnist(full: bool) -> Sweeps:
    names = list(published.TWINS_2)
    methods = only(CS_METHODS, names)
    sweeps = {name: replace(reference(name, methods, full), seeds=5 if full else 2) for name in TINTED}
    return sweeps | {f"{name}, our recipe": protocols.our_recipe(name, names, full) for name in TINTED}


def _mnist_tables(results: Results) -> list[Json]:
    return [
        table(
            "Under the reference's schedule: test accuracy in %",
            published.TWINS_2,
            TINTED,
            lambda method, name: results.test(name, method),
            published.TWINS_2,
        ),
        table(
            "Under our recipe, with our form of each method: test accuracy in %",
            published.TWINS_2,
            TINTED,
            lambda method, name: results.test(f"{name}, our recipe", method),
        ),
    ]


def _photos(full: bool) -> Sweeps:
    methods = only(DOMAINBED_METHODS, list(published.TWINS_4))
    return {name: protocols.photos(name, methods, 50, full) for name in PHOTOS}


def _photos_tables(results: Results) -> list[Json]:
    def of(name: str) -> Json:
        def values(method: str, domain: str) -> Values:
            return results.test(name, method, None if domain == "mean" else domain)

        return table(f"{name}: accuracy in %", PHOTOS[name], PHOTOS[name]["erm"], values, PHOTOS[name], ERROR)

    return [of(name) for name in PHOTOS]


def _entropy(full: bool) -> Sweeps:
    sweep = reference(
        "cs-cmnist", {"erm": ERM(), "twins-erm": protocols.twins(TwinsERM, alignment=1e-2)}, full
    )
    settings = {**sweep.settings, "checkpoints": 20 if full else 10}
    return {"cs-cmnist": replace(sweep, settings=settings, trials=1, searched=0, probes_entropy=True)}


def _entropy_tables(results: Results) -> list[Json]:
    methods = results.sweeps["cs-cmnist"].methods
    curves = {name: results.of("cs-cmnist", name).curves for name in methods}
    steps = [str(scores.step) for runs in curves.values() for run in runs for scores in run]

    def of(term: str, title: str) -> Json:
        def values(method: str, step: str) -> Values:
            found = [r.terms[term] for run in curves[method] for r in run if r.step == int(step)]
            return [found] if found else []

        axes = "step", "H(Z|Y) − λ H(Z), in nats"
        return table(title, methods, dict.fromkeys(steps), values, axes=axes)

    return [
        of(BOTTLENECK, "The bottleneck objective by step, of z as it is"),
        of(SCALED_BOTTLENECK, "The same, with z's columns standardised"),
    ]


def _mu(full: bool) -> Sweeps:
    methods = {row: protocols.twins(TwinsIRM, invariance=0.1, alignment=row[2:]) for row in published.TWINS_D}
    return {
        name: replace(reference(name, methods, full), trials=1, seeds=5 if full else 2, searched=0)
        for name in TINTED
    }


def _mu_tables(results: Results) -> list[Json]:
    title, printed = "Twins-IRM by μ: test accuracy in %", published.TWINS_D
    return [table(title, printed, TINTED, lambda mu, name: results.test(name, mu), printed)]


EXPERIMENTS = (
    Experiment(
        "twins-linear",
        "Twins table 1",
        "The linear unit tests",
        _linear,
        _linear_tables,
        (
            "Twins draws μ from the published 1e-3 to 1e-1, and in the wide rows from 1e-3 to 1e3.",
            "IIB is our addition. The oracle is ERM on rows whose spurious columns are shuffled.",
            "Validation has 2,500 rows of each environment, and the paper's 10,000. Weights start at zero.",
            FORM,
        ),
    ),
    Experiment(
        "twins-mnist",
        "Twins table 2",
        "Twins and four baselines on tinted digits, clothes and characters",
        _mnist,
        _mnist_tables,
        ("The reference is Ahuja et al., whose schedule and grids the paper's baselines come from.", FORM),
    ),
    Experiment(
        "twins-photos",
        "Twins tables 3 and 4",
        "Twins-IRM on Office-Home and PACS",
        _photos,
        _photos_tables,
        (*DOMAINBED_NOTES, FORM),
    ),
    Experiment(
        "twins-entropy",
        "Twins figure 1",
        "The nearest-neighbour estimate of the bottleneck objective during training",
        _entropy,
        _entropy_tables,
        (
            "From 1,024 validation rows of cs-cmnist, with k = 5, λ = 0.005 and μ = 0.01.",
            "Merely shrinking z lowers the estimate, so it is also given for standardised columns.",
            "The paper prints no numbers for this figure.",
            FORM,
        ),
    ),
    Experiment(
        "twins-mu",
        "Twins appendix D",
        "Twins' weight μ on the tinted benchmarks",
        _mu,
        _mu_tables,
        (
            "The paper names neither the method nor IRM's weight. Two of its figures are Twins-IRM's in "
            "table 2, so this is Twins-IRM, with a weight of 0.1.",
            FORM,
        ),
    ),
)
