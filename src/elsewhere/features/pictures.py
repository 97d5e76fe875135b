"""A column of images."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from elsewhere.core.inputs import Inputs, Stream
from elsewhere.core.stored import Attachments
from elsewhere.core.types import Array, Json
from elsewhere.data.images.decoding import UnreadableError
from elsewhere.data.images.scanning import Images, faults_of, has_image, unreadable
from elsewhere.data.tables.kinds import IMAGE
from elsewhere.features.embeddings import EmbeddingFeaturizer
from elsewhere.features.numeric import onnx_pixels

if TYPE_CHECKING:
    from elsewhere.core.onnx_graph import Graph
    from elsewhere.features.backbones.embedder import Embedder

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
        """Embed paths, Pillow images or bytes `[rows, channels, height, width]`. No image gives NaN."""
        if not (present := has_image(column)).all():
            return _with_gaps(self.embed(column[present])[:] if present.any() else self._no_features, present)
        files = [source for source in column if isinstance(source, str)]
        with _listing_faults(files, len(column)):
            x = self.embedder.uncached(column)
        return replace(x, read=_listing_faults(files, len(column))(x.read)) if isinstance(x, Stream) else x

    def embed_cached(self, column: Images | Array, device: str, progress: bool) -> Inputs:
        """Embed a study's images through the cache. No image gives NaN."""
        from elsewhere.core.devices import choose_devices

        images = as_images(column)
        if not (present := images.present).all():
            return _with_gaps(self.embed_cached(images[present], device, progress)[:], present)
        self.embedder.prepare(images, choose_devices(device, worth_a_gpu=True), progress)
        return self.embedder.inputs(images)

    def fit(self, column: Inputs, person: Array | None = None) -> Self:
        """Learn the centre and the spread from the rows that have an image."""
        if not isinstance(column, np.ndarray) or not (absent := np.isnan(column[:, 0])).any():
            return super().fit(column)
        return super().fit(np.nan_to_num(column) if absent.all() else column[~absent])

    def transform(self, column: Inputs) -> Inputs:
        """Return the standardised features. A row with no image gets those of training's mean image."""
        features = super().transform(column)
        if self.centre and (absent := np.isnan(column[:]).all(1)).any():
            return np.where(np.expand_dims(absent, 1), np.float32(0), features[:])
        return features

    @property
    def _no_features(self) -> Array:
        """Return the features of no rows."""
        return np.zeros((0, len(self.centre)), np.float32)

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
        from elsewhere.features.backbones.embedder import Embedder

        weights = attachments.files[stored["weights"]] if stored["weights"] else None
        embedder = Embedder.restore(stored["embedder"], weights)
        if embedder.tuned is not None:  # the predictor has its weights
            attachments.encoder = embedder.tuned
        return cls(stored["name"], embedder, centre=tuple(stored["centre"]), spread=stored["spread"])

    def onnx_input(self, graph: "Graph", marks: list[str]) -> str:
        from elsewhere.core.tensors import add_module

        shape = self.embedder.framing.shape
        pixels = onnx_pixels(graph, shape, f": upright RGB on white. {self.embedder.instructions()}")
        return add_module(graph, self.embedder.frozen_part, pixels, shape)


def as_images(column: Images | Array) -> Images:
    """A column of image files, or an array of pixels that goes through a backbone."""
    return column if isinstance(column, Images) else Images.of_pixels(column)


def _with_gaps(features: Array, present: Array) -> Array:
    """Return the features of the rows that have an image, with a row of NaN for each of the others."""
    spread = np.full((len(present), features.shape[1]), np.nan, features.dtype)
    spread[present] = features
    return spread


@contextmanager
def _listing_faults(files: list[str], total: int) -> Iterator[None]:
    """At the first file that cannot be read, name them all."""
    try:
        yield
    except UnreadableError:
        raise unreadable(list(filter(None, faults_of(files))), total) from None
