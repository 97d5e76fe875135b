"""Small folders of images, and small backbones saved as the hubs' are."""

import imagecodecs
import numpy as np
import tifffile
import torch
from PIL import Image
from problems import ONCE

from elsewhere.features.backbones import image_models
from elsewhere.features.backbones.embedder import Embedder

COLOURS = {"cherry": (200, 30, 30), "lime": (30, 200, 30), "plum": (60, 30, 200)}
RAMP = np.linspace(0, 1, 24 * 32).reshape(24, 32)
COLOUR_RAMP = np.dstack([RAMP, 1 - RAMP, RAMP / 2])
FAST = ONCE | {"selection": "training-domain"}  # the fewest runs that give a model
NO_BACKBONE = FAST | {"encoder": "compact-cnn", "image_size": 8}


def picture(colour, seed, size=(40, 36)):
    noise = np.random.default_rng(seed).normal(0, 20, (size[1], size[0], 3))
    return Image.fromarray((colour + noise).clip(0, 255).astype(np.uint8))


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def save_values(path, values, **options):
    """Write numbers of any type as a PNG, a PPM or a TIFF, and return the file's name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".png":
        path.write_bytes(imagecodecs.png_encode(values))
    elif path.suffix == ".ppm":
        path.write_bytes(b"P6 %d %d 65535\n" % values.shape[1::-1] + values.astype(">u2").tobytes())
    else:
        tifffile.imwrite(path, values, **options)
    return str(path)


def embedder_of(checkpoint, finetune="none"):
    backbone = image_models.pretrained(str(checkpoint))
    return Embedder(backbone.blueprint.framing, backbone, finetune)


def photo_folder(root, domains="abc", each=8, classes=COLOURS):
    for d, domain in enumerate(domains):
        for c, (label, colour) in enumerate(classes.items()):
            for n in range(each):
                save(picture(colour, (d, c, n)), root / domain / label / f"{n}.png")
    return root


def save_timm(folder, name, crop_mode="center", **arguments):
    import timm

    torch.manual_seed(0)
    overlay = {"input_size": (3, 32, 32), "crop_pct": 0.9, "crop_mode": crop_mode}
    model = timm.create_model(name, pretrained_cfg_overlay=overlay, **arguments)
    for weight in model.parameters():  # a residual branch starts at zero, and would get no gradient
        weight.data += 0.05 * torch.randn_like(weight)
    timm.models.save_for_hf(model, folder, model_args=arguments or None, safe_serialization=True)
    return folder


def save_transformers(folder, kind, depth=2):
    import transformers as t

    torch.manual_seed(0)
    layers = {
        "hidden_size": 16,
        "num_hidden_layers": depth,
        "num_attention_heads": 2,
        "intermediate_size": 32,
    }
    vit = layers | {"image_size": 32, "patch_size": 8}
    square, stages = {"height": 32, "width": 32}, {"hidden_sizes": [8, 16], "depths": [1, 2]}
    model, processor = {
        "dinov2": lambda: (
            t.Dinov2Model(t.Dinov2Config(**vit)),
            t.BitImageProcessor(size={"shortest_edge": 36}, crop_size=square),
        ),
        "vit": lambda: (t.ViTForImageClassification(t.ViTConfig(**vit)), t.ViTImageProcessor(size=square)),
        "deit": lambda: (
            t.DeiTModel(t.DeiTConfig(**vit)),
            t.DeiTImageProcessor(size={"height": 36, "width": 36}, crop_size=square),
        ),
        "oblong": lambda: (
            t.DeiTModel(t.DeiTConfig(**vit)),
            t.DeiTImageProcessor(size={"height": 36, "width": 48}, crop_size=square),
        ),
        "mae": lambda: (t.ViTMAEModel(t.ViTMAEConfig(**vit)), t.ViTImageProcessor(size=square)),
        "resnet": lambda: (
            t.ResNetForImageClassification(t.ResNetConfig(embedding_size=8, **stages)),
            t.ConvNextImageProcessor(size={"shortest_edge": 32}),
        ),
        "convnext": lambda: (
            t.ConvNextModel(t.ConvNextConfig(num_stages=2, **stages)),
            t.ConvNextImageProcessor(size={"shortest_edge": 32}),
        ),
        "clip": lambda: (
            t.CLIPModel(t.CLIPConfig(text_config=layers, vision_config=vit)),
            t.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=square),
        ),
        "siglip": lambda: (
            t.SiglipModel(t.SiglipConfig(text_config=layers | {"vocab_size": 8}, vision_config=vit)),
            t.SiglipImageProcessor(size=square),
        ),
    }[kind]()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
