"""`check`, `compare` and `fit`: they join the parts below."""

import inspect
import re
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd
from rich.console import Console

from elsewhere.checks import examine, is_slow, require_no_restatement
from elsewhere.core.durations import Duration
from elsewhere.core.errors import InputError, listing, unknown
from elsewhere.core.files import as_path, sealed, write_text
from elsewhere.core.finding import Finding
from elsewhere.core.phrasing import printable, without_quotes
from elsewhere.core.progress import bar
from elsewhere.core.types import AnyPath, Json
from elsewhere.data import subgroups
from elsewhere.data.dataset import Data
from elsewhere.data.sources import Names, Source, as_list, read, read_for
from elsewhere.data.tables.dialect import split_names
from elsewhere.features.encoder_choice import SMALL_BACKBONE, Encoder
from elsewhere.model import Model
from elsewhere.model.storage import require_free
from elsewhere.report import page, terminal, wording
from elsewhere.study.design.folds import require_domains
from elsewhere.study.design.plan import Plan, claim_of
from elsewhere.study.design.protocol import DOMAINBED_SEEDS, DOMAINBED_TRIALS, under
from elsewhere.study.execution.placement import open_executor
from elsewhere.study.execution.run_folder import RunFolder, encoder_of, open_run, open_scratch, open_shard
from elsewhere.study.runner import Runner, in_its_precision
from elsewhere.study.search.candidates import BLEND, AnyMethod, Methods


@dataclass(frozen=True, repr=False)
class Study:
    """The result of `compare`: every method's scores, and the model to use.

    Printing it, or showing it in a notebook, gives the table of scores and the verdict.

    >>> import elsewhere as ew, pandas as pd
    >>> table = pd.DataFrame({"site": list("ab") * 20, "dose": range(40), "ill": ["no"] * 20 + ["yes"] * 20})
    >>> study = ew.compare(table, "constant,linear", target="ill", domain="site", jobs=1, progress=False)
    >>> study.summary["recommended"]["method"], study.model.predict({"dose": 35}).tolist()
    ('linear', ['yes'])

    Attributes:
        summary: the content of `summary.json`.
        model: the recommended model, or the one named by `save`, refitted on all domains. It is None
            without a `refit`, and for a `shard`.
        predictions: every method's, and `recommended`'s, for the held-out rows of the first repeat. The
            columns are `row`, which counts the source's rows from 0, `domain`, `method`, `target`,
            `prediction`, and a `probability_<label>` for each class.
        trials: every trial's loss terms and scores, a line for each. The columns are `method`, `trial`,
            `repeat`, `held_out`, `step`, `part`, `domain`, `quantity`, `value`, and each `setting.<name>`.
    """

    summary: Json
    model: Model | None
    predictions: pd.DataFrame = field(default_factory=pd.DataFrame, compare=False)
    trials: pd.DataFrame = field(default_factory=pd.DataFrame, compare=False)

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each method and for `recommended`. A column for each test domain, `mean` and `worst`."""
        if "shard" in self.summary:
            raise InputError(repr(self))
        rows = wording.rows(self.summary)
        return pd.DataFrame(
            [[*row["domains"].values(), row["mean"], row["worst"]] for row in rows.values()],
            index=pd.Index(list(rows), name="method"),
            columns=pd.Index(
                [*self.summary["recommended"]["domains"], "mean", "worst"],
                name=f"{self.summary['metric']}, {self.summary['selection']} selection",
            ),
            dtype=float,
        )

    def __repr__(self) -> str:
        if shard := self.summary.get("shard"):
            return (
                f"Shard {shard} has its {self.summary['trials']:,} trials. When all have finished, the same "
                "command without a shard gives the results."
            )
        console = Console(width=110, force_jupyter=False, color_system=None)
        return terminal.as_string(console, [terminal.render(self.summary, console)])

    def _repr_html_(self) -> str | None:
        return None if "shard" in self.summary else page.for_notebook(self.summary)


def check(data: Data | Source, *, progress: bool = True, **reading: Any) -> list[Finding]:
    """Look for leaks, disguised missing values, duplicates and shifts, as `compare` does first.

    Args:
        data: the result of `read`, or anything that it reads.
        progress: show a bar while a large table is examined.
        **reading: the arguments of `read`, such as `target` and `domain`, for data that is yet to be read.

    Returns:
        The findings, gravest first. Each says what is wrong and how to fix it.

    >>> import elsewhere as ew, pandas as pd
    >>> table = pd.DataFrame({"site": list("ab") * 20, "dose": range(40), "ill": ["no"] * 20 + ["yes"] * 20})
    >>> findings = ew.check(table.assign(treated=table["ill"]), target="ill", domain="site", drop="dose")
    >>> findings[0].columns
    ('treated',)
    """
    return _examine(_as_data(data, progress, reading), True, progress)


def compare(
    data: Data | Source,
    methods: "Methods | None" = None,
    *,
    metric: str | None = None,
    selection: str | None = None,
    test_domains: Names = (),
    trials: int | None = None,
    repeats: int | None = None,
    seed: int = 0,
    steps: int | None = None,
    budget: Duration | None = None,
    ordered: bool | Sequence[str] | None = None,
    settings: Mapping[str, object] | None = None,
    encoder: Encoder = None,
    finetune: str | None = None,
    image_size: int | None = None,
    jobs: int | None = None,
    device: str = "auto",
    ray: str | None = None,
    out: AnyPath | None = None,
    progress: bool = True,
    command: str | None = None,
    save: str | None = None,
    by: Names = (),
    one_at_a_time: bool = False,
    threshold: float | str | None = None,
    protocol: str | None = None,
    refit: bool | None = None,
    test_curves: bool = False,
    keep_weights: bool = False,
    shard: str | None = None,
    **reading: Any,
) -> Study:
    """Hold each domain out in turn, tune every method on the rest, and score it on the held-out one.

    Args:
        data: the result of `read`, or anything that it reads.
        methods: names or objects, `"all"`, or a dict that names them. The settings given to an object are
            fixed, and its others are searched. Any scikit-learn estimator may be one.
        metric: what is reported and chosen by. By default `rmse`, or for classes `accuracy`, or `auroc`
            where one class dominates, with the choices made on log-loss. All others that suit the task are in
            the summary too.
        selection: `training-domain`, `leave-one-out` (the default from four domains up) or `oracle`.
        test_domains: hold out only these.
        trials: the size of each method's random search, whose first trial is its defaults. It is 8, or
            under a budget as many as there is time for.
        repeats: how often it is all done, with new splits, draws and weights. By default once.
        seed: decides every split, draw and initial weight.
        steps: the training steps of the neural methods.
        budget: a time to keep to by dropping weak trials early, such as `"5m"`, or seconds.
        ordered: whether the domains are periods, each to be scored from its past. By default they are if
            their dates or names show it. List them if the data shows no order.
        settings: values to fix, such as `{"iib.compression": 1e-3, "lr": 1e-3}`.
        encoder: a built-in network's name, a module from rows to `[rows, features]` or `"mine.py:Net"`, or
            for images or text a pretrained model's name or folder. Given several, each fold chooses.
        finetune: how much of a pretrained model is trained: `none` (the default), its `last` block or `all`.
            For a module of your own, it says that this is pretrained.
        image_size: the side, in pixels, that images are scaled to. By default the backbone's own.
        jobs: the number of processes, by default one for each core. It changes no result.
        device: `auto`, `cpu`, `cuda` (all of them), `cuda:N` or `mps`.
        ray: the address of a Ray cluster to run on, or `auto` on one of its nodes.
        out: a folder for the report, summary, trials and model. A stopped run goes on from there.
        progress: show bars on standard error.
        command: what the report should quote as the way to repeat the study.
        save: the method whose model is refitted and saved, if not the recommended one. With the `out` of
            an earlier run, that takes no new search.
        by: columns whose subgroups are scored apart, even dropped ones.
        one_at_a_time: hold out each domain alone. By default, more than five form five groups.
        threshold: for two classes, the probability from which the positive one is predicted. Or a goal to
            choose it for, such as `"sensitivity=0.9"`, and likewise for `specificity` or `precision`.
        protocol: `"domainbed"` for its splits, recipe and searches, with 20 trials and 3 repeats. Whatever
            else you give overrules it.
        refit: whether to choose a model for all domains, and train it. By default yes, unless a `protocol`.
        test_curves: add the test domains' scores at every checkpoint to `trials`. They are not for selection.
        keep_weights: save each method's chosen trial for each fold and repeat, under `weights` in `out`.
        shard: such as `"2/8"`, to train only that part of the search, into `out`. The same call without it
            then merges the parts, and gives the results.
        **reading: the arguments of `read`, such as `target` and `domain`, for data that is yet to be read.

    >>> import elsewhere as ew, pandas as pd
    >>> table = pd.DataFrame({"site": list("ab") * 20, "dose": range(40), "ill": ["no"] * 20 + ["yes"] * 20})
    >>> study = ew.compare(table, "constant,linear", target="ill", domain="site", jobs=1, progress=False)
    >>> study.scores.index.tolist(), study.scores.columns.tolist()
    (['constant', 'linear', 'recommended'], ['a', 'b', 'mean', 'worst'])
    """
    began = time.monotonic()
    data = _as_data(data, progress, reading, metric)
    require_domains(data)
    if protocol is not None:
        data = under(protocol, data)
        trials = DOMAINBED_TRIALS if trials is None and budget is None else trials
        repeats = DOMAINBED_SEEDS if repeats is None else repeats
    refit = (protocol is None or save is not None) if refit is None else refit
    part = None if shard is None else _as_shard(shard, budget)
    if out is None and (shard or keep_weights):
        raise InputError("shard and keep_weights need a folder to write to. Give out=.")
    if save is not None and not refit:
        raise InputError("--save names the model to refit, so it cannot go with --no-refit.")
    if encoder is None and out is not None and encoder_of(as_path(out)).startswith(f"{SMALL_BACKBONE},"):
        encoder = SMALL_BACKBONE  # release 0.1's default, whose commands must go on working in its folders
    plan = Plan.of(
        data,
        methods=methods,
        metric=metric,
        selection=selection,
        test_domains=split_names(as_list(test_domains), data.domains),
        trials=trials,
        repeats=1 if repeats is None else repeats,
        refit=refit,
        seed=seed,
        steps=steps,
        budget=budget,
        ordered=ordered,
        one_at_a_time=one_at_a_time,
        threshold=threshold,
        settings=settings,
        encoder=encoder,
        finetune=finetune,
        image_size=image_size,
    )
    apart = subgroups.in_data(data, as_list(by))
    if save is not None and save not in plan.names:
        raise unknown("method to save:", save, plan.names)
    examined = _examine_for_training(plan, progress)
    with open_executor(plan, jobs, device, ray) as executor, _folder(plan, out, part) as folder:
        plan = in_its_precision(replace(plan, test_curves=test_curves), folder, executor)
        findings = _show(plan, examined, progress)
        began += _embed(plan, device, ray, progress)
        runner = Runner(plan, folder, executor, progress, began, keep_weights)
        if part:
            return Study({"shard": shard, "trials": runner.train_shard(*part)}, None)
        found = runner.compare(findings, save, apart)
        if out is not None:
            folder.write_results(*found, command)
            write_text(folder.path / "report.html", page.render(found.summary, command))
    return Study(sealed(found.summary), found.model, found.predictions, found.trials)


def fit(
    data: Data | Source,
    method: AnyMethod = "iib",
    *,
    metric: str | None = None,
    selection: str | None = None,
    trials: int | None = None,
    seed: int = 0,
    steps: int | None = None,
    budget: Duration | None = None,
    ordered: bool | Sequence[str] | None = None,
    settings: Mapping[str, object] | None = None,
    encoder: Encoder = None,
    finetune: str | None = None,
    image_size: int | None = None,
    jobs: int | None = None,
    device: str = "auto",
    ray: str | None = None,
    out: AnyPath | None = None,
    progress: bool = True,
    threshold: float | str | None = None,
    **reading: Any,
) -> Model:
    """Tune one method and refit it on all domains, as `compare` does for the model that it recommends.

    It holds no domain out for a test, so it gives no estimate for a new one. `compare` does.

    Args:
        data: the result of `read`, or anything that it reads.
        method: a name such as `"linear"`, or an object such as `IIB(compression=1e-3)`.
        metric: what the search goes by, and `evaluate` reports. Unnamed, it goes by log-loss or RMSE.
        selection: `training-domain`, or `leave-one-out` (the default from four domains up).
        trials: the size of the random search: 8, or under a budget as many as there is time for.
        seed: decides every split, draw and initial weight.
        steps: the training steps of a neural method.
        budget: a time to keep to by dropping weak trials early, such as `"5m"`, or seconds.
        ordered: whether the domains are periods, so that later ones validate. The default is `compare`'s.
        settings: values to fix, such as `{"lr": 1e-3}`.
        encoder: a built-in network's name, a module, or the name or folder of a pretrained model or several.
        finetune: how much of a pretrained model is trained: `none` (the default), its `last` block or `all`.
        image_size: the side, in pixels, that images are scaled to.
        jobs: the number of processes, by default one for each core. It changes no result.
        device: `auto`, `cpu`, `cuda` (all of them), `cuda:N` or `mps`.
        ray: the address of a Ray cluster to run on, or `auto` on one of its nodes.
        out: a new or empty folder for the model. With it, a stopped fit goes on where it was.
        progress: show bars on standard error.
        threshold: as in `compare`.
        **reading: the arguments of `read`, such as `target` and `domain`, for data that is yet to be read.

    >>> import elsewhere as ew, pandas as pd
    >>> table = pd.DataFrame({"site": list("ab") * 20, "dose": range(40), "ill": ["no"] * 20 + ["yes"] * 20})
    >>> ew.fit(table, "linear", target="ill", domain="site", jobs=1, progress=False)
    <Model linear: classification of ill>
    """
    if out is not None:
        require_free(as_path(out))
    began = time.monotonic()
    plan = Plan.of(
        _as_data(data, progress, reading, metric),
        methods=[method],
        metric=metric,
        selection=selection,
        test_domains=None,
        trials=trials,
        seed=seed,
        steps=steps,
        budget=budget,
        ordered=ordered,
        settings=settings,
        encoder=encoder,
        finetune=finetune,
        image_size=image_size,
        threshold=threshold,
    )
    entry, *others = plan.methods
    if others and str(method).lower() != BLEND:
        raise InputError("fit takes one method. To choose among several, use compare.")
    if entry.learner.needs_domains:
        require_domains(plan.data)
    examined = _examine_for_training(plan, progress)
    with (
        open_executor(plan, jobs, device, ray) as executor,
        open_scratch(None if out is None else as_path(out)) as folder,
    ):
        plan = in_its_precision(plan, folder, executor)
        _show(plan, examined, progress)
        began += _embed(plan, device, ray, progress)
        model = Runner(plan, folder, executor, progress, began).fit()
        if out is not None:
            model.save(out)
    return model


def _as_shard(shard: str, budget: Duration | None) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", str(shard).strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"A shard is K/N, with K from 1 to N, such as 2/8. This is {shard!r}.")
    if budget is not None:
        raise InputError("A budget drops trials by looking at all of them, so it cannot go with --shard.")
    return int(found[1]), int(found[2])


def _folder(
    plan: Plan, out: AnyPath | None, shard: tuple[int, int] | None
) -> AbstractContextManager[RunFolder]:
    if out is None:
        return open_scratch()
    path, claim = as_path(out), claim_of(plan)
    return open_shard(path, claim, *shard) if shard else open_run(path, claim)


def _examine(data: Data, ordered: bool, progress: bool) -> list[Finding]:
    with bar("Checking", progress and is_slow(data)) as tell:
        return examine(data, ordered, tell)


def _examine_for_training(plan: Plan, progress: bool) -> list[Finding]:
    """Return the findings. A leak stops the run here, before any folder is claimed for this data."""
    found = _examine(plan.data, plan.folds.ordered, progress)
    require_no_restatement(plan.data, found)
    return found


def _show(plan: Plan, found: list[Finding], progress: bool) -> list[Json]:
    """Print how the data was read and what was found, and return the findings as a report may hold them."""
    findings: list[Json] = [vars(finding) | {"columns": list(finding.columns)} for finding in found]
    if progress:
        overview = "\n".join([plan.data.overview(), *map(printable, plan.encoding.notes)])
        print(f"{overview}\n\n{wording.findings(findings)}" if findings else overview, file=sys.stderr)
        if plan.folds.ordered:
            print(printable(wording.order(plan.folds.periods)), file=sys.stderr)
    return [
        finding | {key: without_quotes(finding[key]) for key in ("message", "fix")} for finding in findings
    ]


def _embed(plan: Plan, device: str, ray: str | None, progress: bool) -> float:
    """Returns the seconds that it took, which no budget counts."""
    began = time.monotonic()
    plan.embed(device, ray, progress)
    return time.monotonic() - began


def _as_data(
    source: Data | Source, progress: bool, reading: dict[str, Any], metric: str | None = None
) -> Data:
    for name in reading.keys() - inspect.signature(read).parameters:
        raise TypeError(f"There is no argument named {name!r}, neither here nor in read.")
    if not isinstance(source, Data):
        return read_for(metric, source, progress=progress, **reading)
    if reading:
        raise InputError(f"The data is already read. Give {listing(f'{name}=' for name in reading)} to read.")
    return source
