"""Logistic regression on TF-IDF, on MiniLM and on both, with its penalty tuned on held-out domains."""

import numpy as np
import pandas as pd
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold

from elsewhere.core.types import Json
from elsewhere.features.backbones.language import SentenceModel
from elsewhere.learners.glm import scikit_penalty

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
GRID = scikit_penalty(1 / np.array([0.1, 0.3, 1, 3, 10, 30]))


def scores(entry: Json, folds: list[list[str]]) -> dict[str, Json]:
    """Each baseline's accuracy in each held-out domain."""
    table = pd.read_csv(entry["path"])
    texts, y, domain = table["text"].fillna(""), table[entry["target"]], table[entry["domain"]]
    meanings = SentenceModel.pretrained(MINILM).cached(texts.tolist(), "cpu", progress=False)
    found: dict[str, Json] = {"tf-idf": {}, "minilm": {}, "both": {}}
    for held_out in folds:
        training = np.flatnonzero(~domain.isin(held_out))
        counter = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit(texts[training])
        words = counter.transform(texts)
        for name, x in {
            "tf-idf": words,
            "minilm": meanings,
            "both": hstack([words, meanings], "csr"),
        }.items():
            search = GridSearchCV(LogisticRegression(max_iter=1000), GRID, cv=GroupKFold(4))
            is_right = search.fit(x[training], y[training], groups=domain[training]).predict(x) == y
            found[name] |= {each: float(is_right[domain == each].mean()) for each in held_out}
    return found
