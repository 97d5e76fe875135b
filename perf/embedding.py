"""A backbone in float32 beside bfloat16, and beside ONNX Runtime in float32 and in int8."""

import os
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic

from elsewhere.core.types import Array
from elsewhere.features.backbones import image_models
from elsewhere.features.encoder_choice import SMALL_BACKBONE
from perf.timing import in_turn, seconds, spread

COUNT = 16


def measure(options: Namespace) -> Iterator[str]:
    files = sorted(Path(os.environ.get("ELSEWHERE_DATA", "."), "pacs-sample").glob("*/*/*"))
    if not files:
        yield "needs pacs-sample in the folder named by ELSEWHERE_DATA"
        return
    backbone = image_models.pretrained(options.encoder or SMALL_BACKBONE).eval()
    some = np.array(list(map(str, files[:: len(files) // COUNT][:COUNT])), object)
    pixels = torch.from_numpy(backbone.blueprint.framing.read(some)) / 255
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        exact, quantised = Path(folder, "exact.onnx"), Path(folder, "int8.onnx")
        torch.onnx.export(backbone, (pixels,), exact, input_names=["x"], dynamo=False)
        quantize_dynamic(exact, quantised, ["MatMul"], per_channel=True, reduce_range=True)
        works = {
            "float32": lambda: backbone(pixels).numpy(),
            "ONNX Runtime": _session(exact, pixels.numpy()),
            "ONNX Runtime, int8": _session(quantised, pixels.numpy()),
        }
        if torch.cpu._is_avx512_bf16_supported():
            halved = deepcopy(backbone).bfloat16()
            works["bfloat16"] = lambda: halved(pixels.bfloat16()).float().numpy()
        features = {name: work() for name, work in works.items()}
        taken = in_turn({name: partial(seconds, work) for name, work in works.items()}, options.rounds)
    for name, times in taken.items():
        error = np.linalg.norm(features[name] - features["float32"]) / np.linalg.norm(features["float32"])
        speed, each = spread(taken["float32"] / times), 1000 * np.median(times) / COUNT
        yield f"{name}: {each:.0f} ms an image, {speed}, features off by {error:.1%}"


def _session(path: Path, pixels: Array) -> Callable[[], Array]:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings)
    return lambda: session.run(None, {"x": pixels})[0]
