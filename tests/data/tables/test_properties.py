"""Rules that must hold for any input, on seeded random ones. ELSEWHERE_CASES=2000 makes it a fuzzing run."""

import gzip
import io
import json
import os
import shutil
import warnings
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from kinds import FILLERS
from problems import clinic_table, features_of, plan_of, read_clinic

import elsewhere as ew
from elsewhere.core.durations import as_seconds
from elsewhere.core.stored import Attachments
from elsewhere.data.benchmarks import digits as idx
from elsewhere.data.benchmarks import downloads
from elsewhere.data.splits import split
from elsewhere.data.tables import delimited, formats, packed_files
from elsewhere.features.encoding import Encoding
from elsewhere.features.featurizer import Featurizer
from elsewhere.features.preprocessing import Preprocessor, some_rows
from elsewhere.model.stages import Adaptation, Calibration, InnerPredictions, Intervals, Stage, Threshold
from elsewhere.report import grids
from elsewhere.research import domainbed_logs
from elsewhere.study.execution.trials import CheckpointScores, Record, Score
from elsewhere.study.search.selection import recommend
from elsewhere.targets import Classification, decide

CASES = int(os.environ.get("ELSEWHERE_CASES", 12))
TABLE = clinic_table(rows=4).assign(seen=pd.date_range("2024-01-13", periods=16).strftime("%d/%m/%Y"))
PIECES = [
    b",",
    b";",
    b"\t",
    b'"',
    b"\n",
    b"\r",
    b".",
    b"-",
    b"%",
    b"e999",
    b"\xff",
    b"\0",
    b" ",
    b"{",
    b"[",
    b":",
]


def written(write):
    write(content := io.BytesIO())
    return content.getvalue()


SAMPLES = {
    "csv": TABLE.to_csv(index=False).encode(),
    "german": TABLE.to_csv(index=False, sep=";", decimal=",").encode(),
    "json": TABLE.to_json(orient="records", lines=True).encode(),
    "gzip": gzip.compress(TABLE.to_csv().encode()),
    "parquet": TABLE.to_parquet(),
    "xlsx": written(TABLE.to_excel),
    "ods": written(lambda file: TABLE.to_excel(file, engine="odf")),
    "feather": written(TABLE.to_feather),
    "npz": written(
        lambda file: np.savez(file, x=np.eye(16, 3), y=np.arange(16) % 2, domain=np.arange(16) // 4)
    ),
    "libsvm": "".join(f"{n % 2} qid:{n // 4} 1:{n / 8} {2 + n % 3}:-1e-2\n" for n in range(16)).encode(),
}
LABELS = {"libsvm": {"target": "label", "domain": "qid"}, "npz": {}}


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(content) + 1)
        piece = [b"", rng.bytes(1), PIECES[rng.integers(len(PIECES))]][rng.integers(3)]
        content[start : start + rng.choice([0, 1, 1, 5, 10**6], p=[0.3, 0.3, 0.2, 0.15, 0.05])] = piece
    return bytes(content)


def random_table(rng):
    n = rng.integers(12, 80)
    table = pd.DataFrame(
        {
            "amount": rng.normal(size=n) * 10.0 ** rng.integers(-90, 90),
            "code": rng.integers(rng.integers(1, 6), size=n).astype(float),
            "name": rng.choice([f"kind {k}" for k in range(rng.integers(1, n))], n),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
        }
    )
    table = table.mask(rng.random(table.shape) < rng.choice([0, 0.2, 1], 4, p=[0.4, 0.5, 0.1]))
    labels = {"site": rng.choice(list("abc"), n), "y": np.arange(n) % rng.integers(2, 5)}
    return table.assign(**labels, group=rng.integers(rng.integers(5, 3 * n), size=n))


def read(source):
    return ew.read(source, target="y", domain="site", group="group")


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_mangled_table_is_read_or_clearly_refused(kind, tmp_path):
    outcomes, path = set(), tmp_path / ("rows.npz" if kind == "npz" else "rows")
    for case in range(CASES):
        content = mutated(SAMPLES[kind], np.random.default_rng(case)) if case else SAMPLES[kind]
        path.write_bytes(content)
        try:
            with warnings.catch_warnings(action="ignore"):
                data = ew.read(path, **LABELS.get(kind, {"target": "ill", "domain": "site"}))
        except ew.InputError:
            outcomes.add("refused")
            continue
        assert np.isfinite(features_of(data)).all(), case
        outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_a_mangled_table_reads_in_blocks_as_it_does_whole(tmp_path, monkeypatch):
    def cells():
        try:
            return formats.read_part(tmp_path / "rows", formats.Dialect()).cells.to_dict("list")
        except ew.InputError:
            return None

    for case in range(CASES):
        (tmp_path / "rows").write_bytes(mutated(SAMPLES["csv"], np.random.default_rng(case)))
        whole = cells()
        with monkeypatch.context() as patch:
            patch.setattr(packed_files, "LARGE_BYTES", 1)
            patch.setattr(delimited, "BLOCK_BYTES", 400)
            assert cells() == whole, case


def test_a_mangled_sweep_of_domainbeds_is_reported_or_clearly_refused(tmp_path):
    args = {"dataset": "D", "algorithm": "A", "test_envs": [1], "trial_seed": 0, "hparams_seed": 0}
    line = {"args": args, "step": 0, "env0_out_acc": 0.5, "env1_in_acc": 0.6, "env1_out_acc": 0.7}
    odd, reported = [None, "x", [], [[]], {}, float("nan"), 1e999, -1, True], 0
    for case in range(10 * CASES):
        rng = np.random.default_rng(case)
        other = line | {"args": dict(args), "step": 1}
        fields = other["args"] if case % 2 else other
        fields[rng.choice(list(fields))] = odd[rng.integers(len(odd))]
        content = f"{json.dumps(line)}\n{json.dumps(other)}".encode()
        (tmp_path / domainbed_logs.FILE).write_bytes(mutated(content, rng) if case % 3 == 0 else content)
        try:
            with warnings.catch_warnings(action="ignore"):
                summary = domainbed_logs.summarise(tmp_path, rng.choice(["oracle", "training-domain"]))
        except ew.InputError:
            continue
        assert "nan" not in "".join(map(grids.latex, domainbed_logs.grids(summary))), case
        reported += 1
    assert reported > CASES


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_a_mangled_archive_is_unpacked_in_its_folder_or_clearly_refused(kind, tmp_path):
    (tmp_path / "given/a").mkdir(parents=True)
    (tmp_path / "given/a/rows.csv").write_bytes(SAMPLES["csv"])
    archive, refused = tmp_path / shutil.make_archive(tmp_path / "packed", kind, tmp_path / "given"), 0
    content = archive.read_bytes()
    for case in range(CASES):
        archive.write_bytes(mutated(content, np.random.default_rng(case)))
        try:
            downloads.unpack(archive, tmp_path / "out" / str(case))
        except ew.InputError:
            refused += 1
    assert refused
    assert {path.name for path in tmp_path.iterdir()} <= {"given", "out", archive.name}


def test_an_archive_with_a_wrong_offset_or_a_file_in_a_folders_place(tmp_path):
    with zipfile.ZipFile(archive := tmp_path / "packed.zip", "w") as zipped:
        zipped.writestr("a", "first")
        zipped.writestr("a/b", "second")
    for content in (archive.read_bytes(), archive.read_bytes().replace(b"first", b"")):
        archive.write_bytes(content)
        with pytest.raises(ew.InputError, match="damaged"):
            downloads.unpack(archive, tmp_path / "out")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (written(pd.DataFrame().to_excel), "has no rows"),
        (b"1 qid:1 1:2\n0 1:3\n", "Only 1 of the 2 lines"),
        (TABLE.to_parquet(compression=None).replace(b"north", b"\xc0orth"), "not a readable Parquet file"),
    ],
    ids=["empty workbook", "some qids", "bytes that are no text"],
)
def test_a_rare_fault_is_named(content, said, tmp_path):
    (tmp_path / "rows").write_bytes(content)
    with pytest.raises(ew.InputError, match=said):
        ew.read(tmp_path / "rows", target="ill", domain="site")


def test_mangled_options_and_digit_files_raise_nothing_else():
    digits, accepted = b"\0\0\x08\x02\0\0\0\x02\0\0\0\x03abcdef", 0
    for case in range(20 * CASES):
        rng = np.random.default_rng(case)
        assert (array := idx._verified(mutated(digits, rng), None)) is None or array.dtype == np.uint8
        for parse, text in [(as_seconds, b"1h30m"), (lambda given: ew.IIB(invariance=given), b"0.1..100")]:
            try:
                accepted += bool(parse(mutated(text, rng).decode("latin-1")))
            except ew.InputError:
                continue
    assert 0 < accepted < 40 * CASES


def test_a_table_reads_alike_in_every_format(tmp_path):
    for case in range(CASES // 3):
        table = random_table(np.random.default_rng(case))
        table.to_csv(tmp_path / "plain", index=False)
        table.to_csv(tmp_path / "german", index=False, sep=";", decimal=",")
        table.to_parquet(tmp_path / "parquet")
        found = [read(source) for source in (table, *sorted(tmp_path.iterdir()))]
        features = [features_of(data) for data in found]
        used = [x[:, x.any(0)] for x in features]  # an empty column has a type only in some formats
        assert all(np.array_equal(x, used[0]) for x in used), case


def random_texts(rng):
    table, words = random_table(rng), [*FILLERS, "", "\t", "痛い", "ไข้", "🙂", "é", "4.5", "\0", "x" * 500]
    notes = [" ".join(rng.choice(words, rng.integers(12))) or None for _ in table.index]
    return ew.read(table.assign(note=notes), target="y", domain="site", text="note")


def random_signals(rng):
    n, channels = rng.integers(12, 30), rng.integers(1, 4)
    scales = 10.0 ** rng.integers(-20, 20, (channels, 1)) * (rng.random((channels, 1)) < 0.8)  # some are flat
    x = scales * (rng.normal(size=(n, channels, rng.integers(16, 70))) + rng.choice([0, 1000]))
    return ew.read(x=x * (rng.random((n, 1, 1)) < 0.9), y=np.arange(n) % 2, domain=np.arange(n) % 3)


def restored(part, family):
    """As it comes back from a model's folder."""
    stored = json.dumps(part.dump_with_kind(attachments := Attachments()), allow_nan=False)
    return family.restore_by_kind(json.loads(stored), attachments)


@pytest.mark.parametrize(
    "draw",
    [lambda rng: read(random_table(rng)), random_texts, random_signals],
    ids=["table", "texts", "signals"],
)
def test_features_are_finite_of_each_row_by_itself_and_the_same_once_stored(draw):
    for case in range(CASES):
        data = draw(rng := np.random.default_rng(case))
        featurizers = Encoding.of(data, "mlp" if draw is random_texts else None, None, None).featurizers
        embedded = Preprocessor(featurizers, None).embed(data.inputs)
        preprocessor = Preprocessor.fit(featurizers, embedded, data, np.arange(8))
        features, rows = preprocessor.features(embedded), rng.permutation(len(data))[:5]
        assert np.isfinite(features).all(), case
        alone = preprocessor.features(preprocessor.embed(some_rows(data.inputs, rows)))
        assert np.allclose(alone, features[rows], rtol=0, atol=1e-3 if draw is random_signals else 0), case
        again = replace(
            preprocessor, featurizers=tuple(restored(each, Featurizer) for each in preprocessor.featurizers)
        )
        assert np.array_equal(again.features(again.embed(data.inputs)), features), case


def random_inner_predictions(rng, classes):
    """From useless to perfect, from timid to wild, and of few rows or domains."""
    n, scale, skill = rng.integers(4, 300), 10.0 ** rng.integers(-6, 4), rng.choice([-1, 0, 1, 100])
    y = rng.permutation(np.arange(n) % classes) if classes else scale * rng.standard_t(2, n)
    truth = np.eye(classes)[y] * scale if classes else y
    outputs = skill * truth + scale * rng.normal(size=truth.shape) * (rng.random() < 0.9)
    domain, x = rng.integers(rng.integers(1, 6), size=n), rng.normal(size=(n, 3)) * [1, 1, 0]
    return InnerPredictions(outputs, y, domain, Classification(tuple(range(classes))), False, np.arange(n), x)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_stages_stay_finite_keep_the_rows_order_and_are_the_same_once_stored(classes):
    for case in range(3 * CASES):
        inner = random_inner_predictions(np.random.default_rng(case), classes)
        for stage in (Adaptation(), Calibration() if classes else Intervals()):
            fitted = stage.fit(inner)
            outputs = fitted.apply(inner.outputs, inner.x)
            assert np.isfinite(outputs).all(), case
            assert np.array_equal(restored(fitted, Stage).apply(inner.outputs, inner.x), outputs), case
        if classes:
            margins = [each[:, 1] - each[:, 0] for each in (inner.outputs, outputs)]
            assert (np.diff(margins[1][np.argsort(margins[0])]) >= -1e-9).all(), case
        else:
            covered = inner.weights @ (np.abs(inner.y - inner.outputs) <= fitted.half_width(0.75))
            assert covered >= 0.75 - 1e-9, case


@pytest.mark.parametrize(("measure", "label"), [("sensitivity", 1), ("specificity", 0)])
def test_a_threshold_meets_its_goal_on_the_rows_that_chose_it(measure, label):
    for case in range(3 * CASES):
        inner = random_inner_predictions(np.random.default_rng(case), 2)
        threshold = Threshold.parse(f"{measure}=0.8", inner.target).fit(inner)
        is_right = (
            decide(inner.target.predictions(inner.outputs), threshold.value, inner.target.positive) == label
        )
        shares = pd.Series(is_right).groupby(np.where(inner.y == label, inner.domain, np.nan)).mean()
        assert (shares.mean() >= 0.8 - 1e-9) == (threshold.shortfall is None) or threshold.reached is None, (
            case
        )


def test_a_split_loses_no_row_and_parts_no_group():
    for case in range(CASES):
        table = random_table(np.random.default_rng(case))
        data = read(pd.concat([table, table[:3]]))
        major, minor = split(data, np.arange(len(data)), case)
        assert sorted([*major, *minor]) == list(range(len(data))), case
        assert not set(data.group[major]) & set(data.group[minor]), case


def random_record(plan, run, rng):
    def scores(domains):
        return {name: Score(rng.integers(4) / 4, rng.random(), 0.1) for name in domains}  # with many ties

    def reading(step):
        parts = {part: scores(run.held_out) for part in ("major", "minor", "whole")}
        return CheckpointScores(
            step, {}, parts | {"validation": scores(plan.folds.training(run.held_out))}, None
        )

    return Record(
        rng.random() < 0.02, [reading(step) for step in range(3 if run.candidate.learner.stepwise else 1)]
    )


@pytest.mark.parametrize("selection", ["training-domain", "leave-one-out"])
def test_no_choice_depends_on_a_test_domains_score_or_on_a_run_that_trained_on_it(selection):
    for case in range(CASES):
        rng = np.random.default_rng(case)
        sites = "abcdefgh"[: rng.integers(4, 9)]
        options = {"selection": selection, "trials": int(rng.integers(1, 4))}
        ordered = list(sites) if rng.random() < 0.3 else False
        plan = plan_of(read_clinic(clinic_table(sites, 10)), "linear,erm,iib", ordered=ordered, **options)
        field, held_out = plan.entrants, plan.folds.tests[rng.integers(len(plan.folds.tests))].held_out
        records = {run: random_record(plan, run, rng) for run in plan.selector.needed(field)}
        before = plan.selector.choose_all(records, field)
        for run, record in records.items():
            other = random_record(plan, run, rng)
            if not set(held_out) <= set(run.held_out):
                records[run] = other
                continue
            for reading, redrawn in zip(record.checkpoints, other.checkpoints, strict=True):
                for part in ("major", "minor", "whole"):
                    reading.scores[part] |= {name: redrawn.scores[part][name] for name in held_out}
        after = plan.selector.choose_all(records, field)
        assert after[held_out, 0] == before[held_out, 0], case
        assert after != before, case
        chosen = recommend(after[held_out, 0].values())
        merits = [choice.merit.metric for choice in after[held_out, 0].values() if choice]
        assert all(chosen.merit.metric + chosen.noise >= merit for merit in merits), case
