"""Store models on tiny backbones, to check that they open under other versions of Transformers.

`python tests/stored_backbones.py` adds a folder for the installed Transformers to `promises/transformers`.
Those that are there are of format 1, from release 0.1.0. The checkpoints were saved under Transformers 4.50.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers as t
from photos import photo_folder

import elsewhere as ew

FOLDER = Path(__file__).resolve().with_name("promises") / "transformers"
PHOTOS = FOLDER.with_name("format-1") / "photos"
VIT = {"hidden_size": 4, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 8, "patch_size": 2}
SWIN = {"embed_dim": 4, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2, "mlp_ratio": 1}
MODELS = {
    "vit": lambda: t.ViTForImageClassification(t.ViTConfig(**VIT, intermediate_size=8)),
    "swin": lambda: t.SwinForImageClassification(t.SwinConfig(**SWIN, image_size=8, patch_size=2)),
    "dinov2": lambda: t.Dinov2Model(t.Dinov2Config(**VIT, use_swiglu_ffn=True)),
    "resnet": lambda: t.ResNetModel(
        t.ResNetConfig(embedding_size=2, hidden_sizes=[4, 4], depths=[1, 1], layer_type="basic")
    ),
}
# `last` stores the frozen backbone too. Swin's final block cannot be tuned alone.
FINETUNING = {"vit": ("last", "all"), "swin": ("none", "all"), "dinov2": ("last", "all"), "resnet": ("last",)}
OPTIONS = {"trials": 1, "steps": 20, "jobs": 1, "progress": False, "selection": "training-domain"}
SETTINGS = {"hidden": 4, "width": 4, "checkpoints": 1, "ensemble": 1, "lr": 0.01}


def save_checkpoint(folder, build):
    torch.manual_seed(0)
    model = build()
    for weight in model.parameters():  # so that no two layers could be swapped unnoticed
        weight.data += 0.3 * torch.randn_like(weight)
    model.save_pretrained(folder)
    t.ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained(folder)


def store(folder, checkpoint, finetune, photos):
    """A model, and its probabilities for `PHOTOS`."""
    ew.fit(photos, "erm", encoder=checkpoint, finetune=finetune, settings=SETTINGS, out=folder, **OPTIONS)
    np.savetxt(folder.with_suffix(".txt"), ew.load(folder).predict_proba(PHOTOS), "%.7f")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ELSEWHERE_CACHE"] = scratch
        photos = photo_folder(Path(scratch, "photos"), "ab")
        (FOLDER / t.__version__).mkdir(parents=True)
        for kind, build in MODELS.items():
            if not (checkpoint := FOLDER / "checkpoints" / kind).exists():
                save_checkpoint(checkpoint, build)
            for finetune in FINETUNING[kind]:
                store(FOLDER / t.__version__ / f"{kind}-{finetune}", checkpoint, finetune, photos)
