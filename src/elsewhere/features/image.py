"""A column of images."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from elsewhere.core.errors import listing
from elsewhere.core.stored import Attachments
from elsewhere.core.streams import Inputs, Stream
from elsewhere.core.types import Array, Json
from elsewhere.features.array import onnx_pixels
from elsewhere.features.embedding import EmbeddingFeaturizer
from elsewhere.io.decoding import UnreadableError
from elsewhere.io.images import Images, faults_of, is_cut_off, unreadable
from elsewhere.io.kinds import IMAGE

if TYPE_CHECKING:
    from elsewhere.core.graph import Graph
    from elsewhere.features.vision.embedder import Embedder

BACKBONE_FILE = "backbone.safetensors"


@dataclass(frozen=True)
class ImageFeaturizer(EmbeddingFeaturizer):
    """Gives images as a frozen backbone's features, or as the input of a network that is trained on them.

    Attributes:
        embedder: frames each image, and runs whatever part of a backbone is frozen.
    """

    embedder: "Embedder"

    kind = IMAGE

    @property
    def source(self) -> str:
        return self.embedder.backbone.blueprint.name if self.embedder.backbone else "pixels"

    def embed(self, column: Array) -> Inputs:
        """From paths, Pillow images or bytes `[rows, channels, height, width]`."""
        files = [source for source in column if isinstance(source, str)]
        if cut := list(filter(is_cut_off, files)):
            warnings.warn(f"Cut off, and read as if the rest were grey: {listing(cut, 5)}.", stacklevel=5)
        with _listing_faults(files, len(column)):
            x = self.embedder.uncached(column)
        return replace(x, read=_listing_faults(files, len(column))(x.read)) if isinstance(x, Stream) else x

    def embed_cached(self, column: Images | Array, device: str, progress: bool) -> Inputs:
        from elsewhere.tensors.devices import choose_devices

        images = as_images(column)
        self.embedder.prepare(images, choose_devices(device, worth_a_gpu=True), progress)
        return self.embedder.inputs(images)

    def on(self, device: str) -> Self:
        return replace(self, embedder=self.embedder.on(device))

    def dump(self, attachments: Attachments) -> Json:
        embedder, weights = self.embedder.dump()
        return {
            "name": self.name,
            "embedder": embedder,
            "weights": attachments.add(BACKBONE_FILE, weights) if weights else None,
            "centre": list(self.centre),
            "spread": self.spread,
        }

    @classmethod
    def restore(cls, stored: Json, attachments: Attachments) -> Self:
        from elsewhere.features.vision.embedder import Embedder

        weights = attachments.files[stored["weights"]] if stored["weights"] else None
        embedder = Embedder.restore(stored["embedder"], weights)
        if embedder.tuned is not None:  # the predictor has its weights
            attachments.encoder = embedder.tuned
        return cls(stored["name"], embedder, centre=tuple(stored["centre"]), spread=stored["spread"])

    def onnx_input(self, graph: "Graph", marks: list[str]) -> str:
        from elsewhere.tensors.export import add_module

        shape = self.embedder.framing.shape
        pixels = onnx_pixels(graph, shape, f": upright RGB on white. {self.embedder.instructions()}")
        return add_module(graph, self.embedder.frozen_part, pixels, shape)


def as_images(column: Images | Array) -> Images:
    """A column of image files, or an array of pixels that goes through a backbone."""
    return column if isinstance(column, Images) else Images.of_pixels(column)


@contextmanager
def _listing_faults(files: list[str], total: int) -> Iterator[None]:
    """At the first file that cannot be read, name them all."""
    try:
        yield
    except UnreadableError:
        raise unreadable(list(filter(None, faults_of(files))), total) from None
