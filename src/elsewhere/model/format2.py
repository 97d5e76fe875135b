"""Reads a model of format 2, by rewriting its description as format 3's.

This is frozen. Each key that format 3 adds gets the value under which the model predicts as it always did.
"""

from elsewhere.core.types import Json


def migrated(stored: Json) -> Json:
    """Return the description in format 3."""
    return stored | {
        "schema": stored["schema"] | {"codebooks": None},
        "featurizers": [_featurizer(each) for each in stored["featurizers"]],
        "target": stored["target"] | {"positive_is_a_guess": False},
        "members": [each | {"predictor": _predictor(each["predictor"])} for each in stored["members"]],
        "stages": [_stage(each) for each in stored["stages"]],
    }


def _featurizer(stored: Json) -> Json:
    if stored["kind"] == "date":
        return stored | {"parts": [part | {"keeps_order": False} for part in stored["parts"]]}
    return stored | {"keeps_order": False} if stored["kind"] == "number" else stored


def _predictor(stored: Json) -> Json:
    return stored | {"keeps_labels": False} if stored["kind"] == "scikit-learn" else stored


def _stage(stored: Json) -> Json:
    return (
        stored | {"spread": stored["spread"] | {"reach": 0.0}} if stored["kind"] == "adaptation" else stored
    )
