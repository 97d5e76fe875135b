"""The steps that rewrite the description of an older model as that of the next format.

These functions are frozen. Each names every key itself, and takes none from the classes of today. A key that
a format adds gets the value under which the model predicts as it always did.
"""

from importlib import import_module

from elsewhere.core.stored import Attachments
from elsewhere.core.types import Json

WEIGHTS, TREES, BACKBONE = "weights.safetensors", "trees.txt", "backbone.safetensors"


def from_format_1(stored: Json, attachments: Attachments) -> Json:
    """Return the description in format 2. An ensemble's one file is split into further attachments."""
    schema, preprocessor = _schema(stored["schema"]), stored["preprocessor"]
    return {
        "about": stored["about"],
        "schema": schema,
        "featurizers": _featurizers(stored, schema),
        "target": {
            "classes": preprocessor["task"]["classes"],
            "positive": preprocessor["task"]["positive"],
            "seen": preprocessor["seen"],
            "mean": preprocessor["target_mean"],
            "scale": preprocessor["target_scale"],
        },
        "members": [
            {"form": "encoded", "predictor": each} for each in _predictors(stored["predictor"], attachments)
        ],
        "stages": [{"kind": "ensemble", "weights": []}],
    }


def from_format_2(stored: Json) -> Json:
    """Return the description in format 3."""
    return stored | {
        "schema": stored["schema"] | {"codebooks": None},
        "featurizers": [_featurizer(each) for each in stored["featurizers"]],
        "target": stored["target"] | {"positive_is_a_guess": False},
        "members": [each | {"predictor": _predictor(each["predictor"])} for each in stored["members"]],
        "stages": [_stage(each) for each in stored["stages"]],
    }


def _schema(stored: Json) -> Json:
    columns = stored["columns"] or ({stored["image"]: "image"} if stored["image"] else {"x": "array"})
    written = [stored["target"], *(name for name, kind in columns.items() if kind in ("number", "date"))]
    return {
        **{key: stored[key] for key in ("target", "domain", "marks", "shape", "pixels", "positives")},
        "group": None,
        "columns": [{"name": name, "kind": kind} for name, kind in columns.items()],
        "styles": dict.fromkeys(written, stored["notation"]),  # there was one for all columns
        "decodes_bytes": False,
    }


def _featurizers(stored: Json, schema: Json) -> list[Json]:
    preprocessor, name = stored["preprocessor"], schema["columns"][0]["name"]
    if preprocessor["columns"]:
        return [_column(column) for column in preprocessor["columns"]]
    if stored["lens"] is None:
        return [{"kind": "array", "name": name, "shape": schema["shape"], "pixels": schema["pixels"]}]
    return [
        {
            "kind": "image",
            "name": name,
            "embedder": stored["lens"],
            "weights": BACKBONE if BACKBONE in stored["files"] else None,
            "centre": preprocessor["centre"],
            "spread": preprocessor["spread"],
        }
    ]


def _column(stored: Json) -> Json:
    if "parts" in stored:
        return {"kind": "date", "name": stored["name"], "parts": [_column(part) for part in stored["parts"]]}
    if "categories" in stored:
        return {"kind": "category", **stored, "rarer": None}
    return {"kind": "number", **stored, "margin": None}


def _predictors(stored: Json, attachments: Attachments) -> list[Json]:
    """Return the description of each member, which format 1 kept together as one predictor."""
    if stored["kind"] == "linear":
        return [{"kind": "linear", "weights": WEIGHTS}]
    if stored["kind"] == "trees":
        return [{"kind": "trees", "trees": TREES, "bias": [0.0]}]
    if stored["kind"] == "network":
        return [_network(stored["architecture"], WEIGHTS)]
    # Only PyTorch can read every type of number that a user's own module may hold.
    is_built_in = stored["architectures"][0]["encoder"] != "custom"
    library = import_module("safetensors.numpy" if is_built_in else "safetensors.torch")
    weights, members = library.load(attachments.files[WEIGHTS]), []
    for number, architecture in enumerate(stored["architectures"]):
        own = {key.partition("/")[2]: value for key, value in weights.items() if key.startswith(f"{number}/")}
        members.append(_network(architecture, attachments.add(WEIGHTS, library.save(own))))
    return members


def _network(architecture: Json, weights: str) -> Json:
    is_of_a_table = architecture["encoder"] in ("linear", "mlp") and len(architecture["shape"]) == 1
    kind = "table-network" if is_of_a_table else "network"
    return {"kind": kind, "architecture": architecture, "weights": weights}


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
