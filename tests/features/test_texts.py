"""Columns of free text: their words, their embeddings, and every command on them."""

import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from kinds import notes_table, read_notes, save_sentence_model
from photos import FAST
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import elsewhere as ew
from elsewhere.core.stored import Attachments
from elsewhere.features import WordsFeaturizer, encoder_choice
from elsewhere.features.terms import grams_of, terms_of
from elsewhere.features.texts import GRAMS_LENGTH, LENGTH

ONE_FOLD = FAST | {"test_domains": "a", "refit": False}
WORDS_ALONE = FAST | {"encoder": "mlp"}
NEW = notes_table("n", seed=1)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save_sentence_model(tmp_path_factory.mktemp("models") / "bert")


@pytest.fixture(scope="module")
def of_words():
    return ew.fit(read_notes(notes_table()), "linear", **WORDS_ALONE)


def kind_of(cells, **options):
    table = pd.DataFrame(
        {"cells": cells, "ill": np.arange(len(cells)) % 2, "site": np.arange(len(cells)) % 3}
    )
    return read_notes(table, **options).schema.columns["cells"]


def accuracy(model, table=NEW):
    return np.mean(model.predict(table) == table["ill"])


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (NEW["note"], "text"),
        ([f"病人{chr(0x4E00 + n)}今天头痛" for n in range(60)], "text"),
        (NEW["note"].astype("category"), "text"),
        *[(NEW["note"].str.replace(" ", divider), "text") for divider in "\u0f0b\u1361;|"],
        (
            pd.Categorical([f"a long name for the diagnosis {chr(65 + n % 25)}" for n in range(60)]),
            "category",
        ),
        (NEW["note"].where(NEW.index % 2 == 0), "text"),
        (["very much agree", "do not agree at all", "neither one nor the other"] * 20, "category"),
        ([f"acute kidney injury {n % 30}" for n in range(120)], "category"),
        ([f"Ward {chr(65 + n // 26)}{chr(65 + n % 26)}" for n in range(60)], "category"),
        ([f"{n}.5N 13.{n}E" for n in range(60)], "category"),
        ([f"lab-{n}/rack-b/tube-c" for n in range(60)], "category"),
    ],
)
def test_free_text_is_told_from_categories_by_its_cells(cells, kind):
    assert kind_of(cells, keep="cells") == kind


def test_the_user_can_overrule_either_way():
    assert kind_of(["sore", "fine"] * 20, text="cells") == "text"
    assert kind_of(NEW["note"], categorical="cells") == "category"
    with pytest.raises(ew.InputError, match=r"both .*text.* and .*categorical"):
        kind_of(NEW["note"], text="cells", categorical="cells")


def test_the_weights_of_terms_are_scikit_learns_tf_idf():
    texts, words = notes_table()["note"], WordsFeaturizer("note")
    counts = words.embed(pd.Categorical(texts))
    ours = words.fit(counts).sparse(counts).matrix.toarray()
    theirs = np.hstack(
        [
            length
            * TfidfVectorizer(analyzer=terms, min_df=5, sublinear_tf=True).fit_transform(texts).toarray()
            for terms, length in [(terms_of, LENGTH), (grams_of, GRAMS_LENGTH)]
        ]
    )
    assert ours.shape == theirs.shape
    assert ours @ ours.T == pytest.approx(theirs @ theirs.T, abs=1e-3)


@pytest.mark.parametrize("method", ["linear", "trees", "forest", "kernel", "erm", "iib", "twins-erm"])
def test_every_default_learner_learns_from_words(method):
    data = read_notes(notes_table(rows=150)[["note", "site", "ill"]])
    study = ew.compare(data, method, encoder="mlp", metric="accuracy", **ONE_FOLD | {"steps": 200})
    assert study.scores.loc[method, "mean"] > 0.85


@pytest.mark.parametrize(
    "written",
    [
        lambda word: "".join(chr(0x430 + ord(letter) - 97) for letter in word).upper() + " ",
        lambda word: chr(0x4E00 + sum(map(ord, word)) * 7 + ord(word[0])),
    ],
    ids=["cyrillic", "chinese"],
)
def test_any_script_will_do(written):
    old, new = (
        table.assign(note=["".join(map(written, note.split())) for note in table["note"]])
        for table in (notes_table(), NEW)
    )
    assert accuracy(ew.fit(read_notes(old), "linear", **WORDS_ALONE), new) > 0.95


@pytest.mark.parametrize("method", ["linear", "forest"])
@pytest.mark.parametrize("signs", [("ER+,", "ER-,"), (":)", ":(")])
def test_a_sign_alone_can_decide(method, signs):
    table, rng = notes_table(), np.random.default_rng(0)
    table["note"] = rng.permutation(table["note"]) + " " + np.where(table["ill"] == "yes", *signs)
    model = ew.fit(read_notes(table[:120]), method, **WORDS_ALONE | {"trials": 1})
    assert accuracy(model, table[120:]) > 0.95


def test_texts_without_a_known_word_get_a_warning_and_a_flag(of_words):
    rows = NEW[:4].assign(note=[NEW["note"][0], "болит голова!", None, "12 ?"])
    with pytest.warns(UserWarning, match=r"note is a text without any word that the model knows in row 2\b"):
        of_words.predict(rows)
    flags = of_words.predict_frame(rows, flags=True)["flags"]
    assert flags.str.contains("without any word").tolist() == [False, True, False, False]


def test_a_site_in_another_language_gets_a_finding():
    def found(table):
        return [each.message for each in ew.check(read_notes(table)) if each.kind == "other-language"]

    table = notes_table()
    assert not found(table)
    (message,) = found(table.assign(note=table["note"].where(table["site"] != "b", table["note"].str[::-1])))
    assert "in note at 'b' share few words" in message


@pytest.mark.parametrize(("n_german", "default"), [(2, "FOR_ENGLISH"), (8, "FOR_OTHER_LANGUAGES")])
def test_a_tenth_of_foreign_texts_call_for_the_multilingual_model(n_german, default, monkeypatch):
    table = notes_table(rows=20)
    table.loc[: n_german - 1, "note"] = [f"Der Patient hat seit {n} Tagen Fieber" for n in range(n_german)]
    monkeypatch.setattr(encoder_choice, "_sentence_model", lambda name: name)
    assert encoder_choice._default_sentence_models(read_notes(table)) == (getattr(encoder_choice, default),)


def test_a_word_of_a_row_or_two_is_not_in_the_model():
    def stored(name):
        texts, words, attachments = notes_table()["note"], WordsFeaturizer("note"), Attachments()
        texts[:2] += f" {name}"
        fitted = words.fit(words.embed(pd.Categorical(texts)))
        return fitted.dump(attachments), attachments.files

    assert stored("Okonkwo") == stored("Lindgren")


def test_empty_cells_are_fine_in_training_and_later(bert):
    table = notes_table()
    table.loc[::5, "note"] = None
    model = ew.fit(read_notes(table), "linear", encoder=bert, **FAST)
    rows = pd.concat([NEW[:1]] * 3).assign(note=[None, "", "  "])
    first, *others = model.predict_proba(rows)
    assert np.isfinite(first).all()
    assert others == [pytest.approx(first)] * 2
    with pytest.warns(UserWarning, match=r"No row .* note"):
        model.predict(NEW.assign(note=None))


def test_the_comparison_chooses_among_words_embeddings_and_columns(bert):
    table = notes_table()
    table.loc[:2, "note"] += " and" * 40
    summary = ew.compare(read_notes(table), "linear", encoder=bert, **ONE_FOLD).summary
    assert {"+".join(view) for view in summary["views"]} == {
        "columns+words+bert",
        "columns+words",
        "columns+bert",
        "words+bert",
        "columns",
    }
    assert summary["recommended"]["mean"] > 0.95
    assert "Free text: note." in summary["data"]["notes"]
    assert any("cuts off after 32 tokens: 3 of 180" in note for note in summary["data"]["notes"])


def test_a_text_of_noise_does_not_drown_the_columns(bert):
    table = notes_table(rows=100)
    table["ill"] = np.where(table["dose"] + np.random.default_rng(2).normal(0, 0.3, 300) > 0, "yes", "no")
    mixed, alone = (
        ew.compare(
            read_notes(table, **reading),
            "linear",
            metric="log-loss",
            **FAST | {"trials": 2, "refit": False} | options,
        )
        for reading, options in [({}, {"encoder": bert}), ({"drop": "note"}, {})]
    )
    assert mixed.summary["recommended"]["mean"] < 1.05 * alone.summary["recommended"]["mean"]


def test_a_saved_model_holds_its_sentence_model(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "bert")
    data = read_notes(notes_table("ab")[["note", "site", "ill"]])
    model = ew.fit(data, "erm", encoder=folder, out=tmp_path / "model", **FAST)
    shutil.rmtree(folder)
    assert (tmp_path / "model/text-model.safetensors").is_file()
    assert np.array_equal(ew.load(tmp_path / "model").predict_proba(NEW), model.predict_proba(NEW))


def test_without_a_sentence_model_texts_are_taken_by_their_words(monkeypatch, tmp_path):
    data = read_notes(notes_table())
    monkeypatch.setattr(encoder_choice, "FOR_ENGLISH", str(tmp_path / "absent"))
    with pytest.warns(UserWarning, match="words alone.*Cannot load"):
        assert accuracy(ew.fit(data, "linear", **FAST)) > 0.95
    monkeypatch.setattr(encoder_choice, "find_spec", lambda name: None)
    with warnings.catch_warnings(action="error"):
        notes = ew.compare(data, "linear", **ONE_FOLD).summary["data"]["notes"]
    assert "text extra: pip install" in notes[-1]
    with pytest.raises(ew.InputError, match="Cannot load the sentence model"):
        ew.fit(data, "linear", encoder=tmp_path / "absent", **FAST)


def test_a_users_pipeline_gets_the_text_itself():
    mine = make_pipeline(make_column_transformer((TfidfVectorizer(), "note")), LogisticRegression())
    study = ew.compare(read_notes(notes_table()), {"mine": mine}, encoder="mlp", **ONE_FOLD)
    assert study.summary["recommended"]["mean"] > 0.95


def test_a_regression_on_text():
    table = notes_table().assign(ill=lambda rows: 10.0 * (rows["ill"] == "yes") + rows["dose"])
    study = ew.compare(read_notes(table), "constant,linear", encoder="mlp", **ONE_FOLD | {"trials": 3})
    assert study.scores.loc["linear", "mean"] < 0.3 * study.scores.loc["constant", "mean"]


def test_a_word_that_gives_the_outcome_away_is_a_leak():
    table = notes_table()
    assert not [each for each in ew.check(read_notes(table)) if "note" in each.columns]
    table.loc[table["ill"] == "yes", "note"] += " admitted"
    (finding,) = (each for each in ew.check(read_notes(table)) if "note" in each.columns)
    assert finding.kind == "leak"
    assert "'admitted'" in finding.message


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda note: note, None),
        (lambda note: None, "empty-column"),
        (lambda note: note[:8], "unlike-training"),
        (lambda note: note[::-1], "unlike-training"),
    ],
)
def test_monitor_names_a_text_that_is_gone_cut_or_in_another_language(change, kind, of_words):
    findings = of_words.monitor(NEW.assign(note=list(map(change, NEW["note"]))))
    assert [each.kind for each in findings if "note" in each.columns] == ([kind] if kind else [])


def test_every_command(cli, bert):
    notes_table("ab").to_csv("old.csv", index=False)
    NEW.to_csv("new.csv", index=False)
    reading = "old.csv --target ill --domain site --text note"
    assert "Free text: note." in cli(f"check {reading}").out
    assert (
        cli(f"compare {reading} --methods linear --trials 1 --jobs 1 --out run --encoder", bert).status == 0
    )
    assert cli("predict run new.csv --keep note --out p.csv").status == 0
    predicted = pd.read_csv("p.csv")
    assert predicted["note"].equals(NEW["note"])
    assert (predicted["prediction"] == NEW["ill"]).mean() > 0.95
    assert cli("evaluate run new.csv").status == cli("adapt run new.csv --out adapted").status == 0
    assert accuracy(ew.load("adapted")) > 0.95
    refused = cli("export run --out m.onnx")
    assert refused.status == 2
    assert "free text in 'note'" in " ".join(refused.err.split())
