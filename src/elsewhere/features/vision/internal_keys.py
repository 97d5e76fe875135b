"""Reads weights that format 1 stored under the internal keys of another version of Transformers.

Format 1 stored a model's `state_dict` as it was. Up to Transformers 5.8, its keys are nearly all those of a
checkpoint. Later versions renamed many, and their converters read only checkpoints and their own keys. So the
way back is recorded here, as of 5.27. Files written today have checkpoint keys, and need no new rule.
"""

import re
from collections.abc import Collection, Mapping

import torch
from torch import Tensor

Rules = Mapping[str, str]  # a pattern in an internal key, and what a checkpoint has in its place


def _attention(parent: str) -> Rules:
    return {
        r"attention\.q_proj": f"attention.{parent}.query",
        r"attention\.k_proj": f"attention.{parent}.key",
        r"attention\.v_proj": f"attention.{parent}.value",
        r"attention\.o_proj": "attention.output.dense",
    }


MLP = {r"mlp\.fc1": "intermediate.dense", r"mlp\.fc2": "output.dense"}
VIT = {r"^layers\.": "encoder.layer.", **_attention("attention"), **MLP}  # also DeiT, I-JEPA and ViT-MSN
BEIT = VIT | {
    r"^shared_position_bias": "encoder.relative_position_bias",
    r"(\d)\.relative_position_bias\.": r"\1.attention.attention.relative_position_bias.",
}
SWIN = {**_attention("self"), **MLP, r"attention\.relative_position_bias\.": "attention.self."}
DINOV2 = {**_attention("attention"), r"mlp\.down_proj": "mlp.weights_out"}
DINOV3 = {r"^model\.": ""}
SEGFORMER = {
    r"^stages\.(\d+)\.(patch_embeddings|layer_norm)": r"encoder.\2.\1",
    r"^stages\.(\d+)\.blocks": r"encoder.block.\1",
    **_attention("self"),
    r"attention\.sequence_reduction\.sequence_reduction": "attention.self.sr",
    r"attention\.sequence_reduction\.layer_norm": "attention.self.layer_norm",
    r"mlp\.fc": "mlp.dense",
    "layernorm_before": "layer_norm_1",
    "layernorm_after": "layer_norm_2",
}
FAMILIES = VIT, BEIT, SWIN, DINOV2, DINOV3, SEGFORMER
GATE, UP, GATE_AND_UP = "mlp.gate_proj", "mlp.up_proj", "mlp.weights_in"


def with_checkpoint_keys(stored: Mapping[str, Tensor], known: Collection[str]) -> dict[str, Tensor]:
    """Rename each weight whose key is not among a checkpoint's `known` keys, if a rule makes it one."""
    weights = dict(stored)
    for gate in stored:  # DINOv2-giant's SwiGLU layer is one matrix in a checkpoint
        up, joined = gate.replace(GATE, UP), gate.replace(GATE, GATE_AND_UP)
        if GATE in gate and up in stored and joined in known:
            weights[joined] = torch.cat([weights.pop(gate), weights.pop(up)])
    return {_checkpoint_key(key, known): value for key, value in weights.items()}


def _checkpoint_key(key: str, known: Collection[str]) -> str:
    if key in known:
        return key
    candidates = (_renamed(key, rules) for rules in FAMILIES)
    return next((candidate for candidate in candidates if candidate in known), key)


def _renamed(key: str, rules: Rules) -> str:
    for pattern, replacement in rules.items():
        key = re.sub(pattern, replacement, key)
    return key
