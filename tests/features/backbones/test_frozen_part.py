"""The part of an image model that is not trained can be exported by itself."""

import numpy as np
import onnxruntime
import pytest
import torch
from photos import COLOURS, picture, save_timm, save_transformers

from elsewhere.core.inputs import as_floats
from elsewhere.features.backbones import image_models
from elsewhere.features.backbones.embedder import Embedder
from elsewhere.features.backbones.framing import Framing

SOURCES = np.fromiter((picture(colour, 0) for colour in COLOURS.values()), object)


@pytest.mark.parametrize(
    ("kind", "finetune"),
    [(None, "none"), ("dinov2", "none"), ("dinov2", "last"), ("dinov2", "all"), ("test_resnet", "last")],
)
def test_it_gives_the_learners_input_in_pytorch_and_in_onnx(kind, finetune, tmp_path):
    save = save_timm if kind == "test_resnet" else save_transformers
    backbone = image_models.pretrained(str(save(tmp_path, kind))) if kind else None
    embedder = Embedder(Framing(32, 32), backbone, finetune)
    pixels, part = embedder.framing.read(SOURCES), embedder.frozen_part
    rounding = 1e-3 if finetune == "last" else 0
    expected = pytest.approx(as_floats(embedder.uncached(SOURCES)[:]), rel=rounding, abs=1e-4)
    with torch.no_grad():
        assert part(torch.tensor(pixels)).numpy() == expected
        assert part(torch.tensor(as_floats(pixels))).numpy() == expected

    example, path = (torch.tensor(pixels[:2]),), tmp_path / "part.onnx"
    program = torch.onnx.export(
        part, example, path, dynamic_shapes=({0: "rows"},), dynamo=True, verbose=False
    )
    session = onnxruntime.InferenceSession(path)
    assert session.run(None, {session.get_inputs()[0].name: pixels})[0] == expected
    if finetune == "last":
        exported, block = program.model.graph.initializers, embedder.final_block.paths["block"]
        assert any("model." in name for name in exported)
        assert not any(block in name for name in exported)
