"""What a learner sees of an image: its pixels, a backbone's features, or its final block's input."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from elsewhere.core.cache import Cache
from elsewhere.core.errors import InputError
from elsewhere.core.examples import as_floats
from elsewhere.core.progress import bar
from elsewhere.core.seeds import digest
from elsewhere.core.streams import Inputs, Stream, chunks
from elsewhere.core.types import Array, Json
from elsewhere.features.vision import hubs
from elsewhere.features.vision.backbone import Backbone, Blueprint
from elsewhere.features.vision.final_block import FinalBlock, final_block_of, watching
from elsewhere.features.vision.framing import Framing
from elsewhere.io.images import Images
from elsewhere.io.misreads import warn_of_misreads
from elsewhere.io.scales import Scale
from elsewhere.tensors.files import as_safetensors, parse_tensors, raw_bytes
from elsewhere.tensors.threads import borrowed_generator

NONE, LAST, ALL = FINETUNING = ("none", "last", "all")
PIXELS, ACTIVATIONS, FEATURES = "pixels", "activations", "features"
BATCH_PIXELS, MOST_IMAGES = 2**20, 256
ROUNDING = 1e-5  # the most by which two passes may differ, as a share of the features' length
HALF = float(np.finfo(np.float16).max)


@dataclass(frozen=True, eq=False)
class Embedder:
    """Turns images into a learner's inputs. Without a backbone, these are the framed pixels.

    Attributes:
        scale: that of the training images, if any had more than 8 bits. The images' keys reflect it, so
            the `fingerprint` need not.
    """

    framing: Framing
    backbone: Backbone | None = None
    finetune: str = NONE
    scale: Scale | None = None

    @property
    def stage(self) -> str:
        """What the learner is given."""
        return {NONE: FEATURES, LAST: ACTIVATIONS, ALL: PIXELS}[self.finetune] if self.backbone else PIXELS

    @cached_property
    def final_block(self) -> FinalBlock | None:
        return (
            final_block_of(self.backbone, self.framing.shape)
            if self.backbone and self.finetune == LAST
            else None
        )

    @property
    def tuned(self) -> nn.Module | None:
        return self.backbone if self.finetune == ALL else self.final_block

    @cached_property
    def fingerprint(self) -> str:
        """The same for equal weights and preprocessing, under any name."""
        content, described = hashlib.sha256(), None
        if self.backbone:
            for value in self.backbone.state_dict().values():
                content.update(raw_bytes(value))
            described = asdict(replace(self.backbone.blueprint, name=""))
            described["framing"] = self.backbone.blueprint.framing.described()
            described["config"].get("model", {}).pop("transformers_version", None)
        return digest(content.hexdigest(), described, self.framing.described())

    @cached_property
    def samples(self) -> dict[str, Array]:
        """One row of each stage, which gives its shape and type."""
        with self._refusing_the_size():
            return self._stages(np.zeros((1, *self.framing.shape), np.uint8))

    def instructions(self) -> str:
        """How an image becomes the pixels that an exported model takes."""
        steps = [self.scale.instructions()] if self.scale else []
        return " ".join([*steps, self.framing.instructions()])

    def require_usable(self) -> None:
        """Refuse a backbone that cannot take this size, or whose features are random, as ViT-MAE's are."""
        assert self.backbone
        pixels = torch.rand(1, *self.framing.shape, generator=torch.Generator().manual_seed(0))
        with self._refusing_the_size(), torch.no_grad(), borrowed_generator():
            first, second = self.backbone(pixels), self.backbone(pixels)
        if (first - second).norm() > ROUNDING * first.norm():
            raise InputError(
                f"{self.backbone.blueprint.name} gives different features each time it sees the same image, "
                "as a model that masks patches at random does. Choose another --encoder."
            )
        _ = self.samples  # refuses a final block that cannot be tuned

    @contextmanager
    def _refusing_the_size(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (RuntimeError, ValueError, AssertionError, TypeError, KeyError) as error:
            size = f"{self.framing.height}×{self.framing.width}"
            raise InputError(f"The backbone cannot take images of {size} pixels: {error}") from error

    def uncached(self, sources: Array) -> Inputs:
        """As `inputs`, for images that are seen once."""
        if sources.dtype == object:
            warn_of_misreads(sources, self.scale)

        def read(some: Array) -> Array:
            pixels = map(self._pixels, self.batches(some))
            return np.concatenate(
                [p if self.stage == PIXELS else self._stages(p)[self.stage] for p in pixels]
            )

        return (
            read(sources)
            if self.stage == FEATURES
            else Stream(sources, self.samples[self.stage].shape[1:], read)
        )

    def batches(self, sources: Array) -> list[Array]:
        size = np.clip(BATCH_PIXELS // (self.framing.height * self.framing.width), 1, MOST_IMAGES)
        return list(chunks(sources, int(size)))

    def prepare(self, images: Images, device: str = "cpu", progress: bool = False) -> None:
        """Cache what is not cached yet. Fine-tuning needs the features too, to fit its head first."""
        stages = {FEATURES, self.stage} - {PIXELS} if self.backbone else {PIXELS}
        caches = {stage: self._cache(stage) for stage in stages}
        first = np.sort(np.unique(images.keys, return_index=True)[1])
        new = first[~np.all([cache.has(images.keys[first]) for cache in caches.values()], axis=0)]
        if len(new) == 0:
            return
        title = f"{'Embedding' if self.backbone else 'Resizing'} {len(new):,} images"
        with bar(title, progress) as tell, ExitStack() as restore:
            if self.backbone:
                _ = self.samples  # traces the tail while the backbone is on the CPU
                restore.callback(self.backbone.to(device).cpu)
            batches = self.batches(new)
            for done, rows in enumerate(batches, 1):
                found = self._stages(self._pixels(images.sources[rows]))
                for stage, cache in caches.items():
                    cache.put(images.keys[rows], (row.tobytes() for row in found[stage]))
                tell(done / len(batches))

    def inputs(self, images: Images) -> Inputs:
        """Features are small enough for memory. Activations and pixels stay on disk."""
        if self.finetune == ALL:
            read = partial(self.framing.read, scale=self.scale)
            augment = partial(self.framing.augment, scale=self.scale)
            return Stream(images.sources, self.framing.shape, read, augment)
        return self.features(images) if self.stage == FEATURES else self._stream(images, self.stage)

    def features(self, images: Images) -> Array:
        return np.concatenate(list(chunks(self._stream(images, FEATURES), 4096)))

    def dump(self) -> tuple[Json, bytes | None]:
        """Its stored description, and the backbone's weights unless the predictor has them all."""
        is_frozen = self.backbone and self.finetune != ALL
        weights = as_safetensors(self.backbone.state_dict()) if self.backbone and is_frozen else None
        described = {
            "framing": asdict(self.framing),
            "backbone": self.backbone and asdict(self.backbone.blueprint),
            "finetune": self.finetune,
            "scale": self.scale and asdict(self.scale),
        }
        return described, weights

    @classmethod
    def restore(cls, stored: Json, weights: bytes | None) -> Self:
        """From what `dump` gave, in either format."""
        backbone = stored["backbone"] and hubs.untrained(Blueprint.from_json(stored["backbone"]))
        if backbone and weights:
            backbone.load_state_dict(parse_tensors(weights))
        scale = Scale.from_json(stored["scale"]) if stored.get("scale") else None
        return cls(Framing(**stored["framing"]), backbone, stored["finetune"], scale)

    def _pixels(self, sources: Array) -> Array:
        return self.framing.read(sources, self.scale)

    def _cache(self, stage: str) -> Cache:
        return Cache.named(f"{stage}-{self.fingerprint}")

    def _stream(self, images: Images, stage: str) -> Stream:
        self.prepare(images)
        sample = self.samples[stage]
        return Stream(images.keys, sample.shape[1:], partial(_read, self._cache(stage), sample[:0]))

    def _stages(self, pixels: Array) -> dict[str, Array]:
        found = {PIXELS: pixels}
        if not self.backbone:
            return found

        def keep(_: nn.Module, arguments: tuple[Any, ...]) -> None:
            found[ACTIVATIONS] = arguments[0].clamp(-HALF, HALF).half().cpu().numpy()

        with torch.no_grad(), ExitStack() as hooks:
            if self.final_block:
                hooks.enter_context(watching)
                hooks.callback(self.final_block.block.register_forward_pre_hook(keep).remove)
            features = self.backbone(torch.from_numpy(as_floats(pixels)).to(self.backbone.mean.device))
        return found | {FEATURES: features.cpu().numpy()}


def _read(cache: Cache, like: Array, keys: Array) -> Array:
    values = [value for value in cache.get(keys) if value is not None]
    if len(values) < len(keys):
        raise InputError(f"{cache.path} was emptied while in use. The same command fills it and goes on.")
    return np.frombuffer(bytearray().join(values), like.dtype).reshape(len(keys), *like.shape[1:])
