"""Hashes that say when two embedders give the same features. Caches and run folders are known by them."""

import hashlib

from elsewhere.core.seeds import digest
from elsewhere.core.types import Json
from elsewhere.features.vision.backbone import Backbone
from elsewhere.features.vision.framing import Framing
from elsewhere.tensors.files import raw_bytes


def fingerprint(framing: Framing, backbone: Backbone | None) -> str:
    """Covers the source checkpoint and the preprocessing, but no name, revision or version of a library."""
    if not (backbone and backbone.blueprint.config_digest):
        return format_1_fingerprint(framing, backbone)
    # A checkpoint may lack the mask token, which is never used. Tables of indices come and go with versions.
    weights = {
        key: hashlib.sha256(raw_bytes(value)).hexdigest()
        for key, value in backbone.to_stored(backbone.state_dict()).items()
        if value.is_floating_point() and "mask_token" not in key
    }
    blueprint = backbone.blueprint
    return digest(weights, blueprint.config_digest, blueprint.mean, blueprint.std, _described(framing))


def format_1_fingerprint(framing: Framing, backbone: Backbone | None) -> str:
    """The hash in the caches and run folders of format 1, which must not change.

    It still serves for plain pixels and for timm. For Transformers it depends on the installed version, which
    orders the weights and fills in the configuration.
    """
    content, described = hashlib.sha256(), None
    if backbone:
        for value in backbone.state_dict().values():
            content.update(raw_bytes(value))
        stored = backbone.blueprint.dump()
        stored["config"].get("model", {}).pop("transformers_version", None)
        described = {key: stored[key] for key in ("library", "config", "mean", "std")}
        described |= {"name": "", "framing": _described(backbone.blueprint.framing)}
    return digest(content.hexdigest(), described, _described(framing))


def _described(framing: Framing) -> Json:
    """Without the key that format 1 lacks, unless it is in use."""
    return {key: value for key, value in framing.dump().items() if value or key != "squashed_width"}
