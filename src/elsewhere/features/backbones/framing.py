"""Resizes and crops images of any size to the bytes `[3, height, width]` that a network takes."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image, ImageEnhance

from elsewhere.core.types import Array
from elsewhere.data.images.decoding import Source, decode, in_threads
from elsewhere.data.images.scales import Scale

# DomainBed's augmentation: a crop's least area and widest ratio, the colour jitter, and the share made grey.
SMALLEST_CROP, WIDEST_CROP, JITTER, GREY_SHARE = 0.7, 4 / 3, 0.3, 0.1


@dataclass(frozen=True)
class Framing:
    """How an image is resized, and then cropped in the middle, to give a network's input.

    A model's file stores the fields under these names.

    Attributes:
        height, width: the size of the result.
        shorter: the length that the shorter side is scaled to before the crop. With 0, the image is squashed
            to the result's size, and nothing is cropped.
        resample: Pillow's filter.
        to_even: round half a pixel of margin to even, as timm does, and not down, as Transformers does.
        square: squash both sides to `shorter` before the crop.
        squashed_width: with `square`, the width to squash to, where it is not `shorter`.
    """

    height: int
    width: int
    shorter: int = 0
    resample: int = int(Image.Resampling.BILINEAR)
    to_even: bool = False
    square: bool = False
    squashed_width: int = 0

    @property
    def shape(self) -> tuple[int, int, int]:
        """Return the shape of a framed image: channels, height and width."""
        return 3, self.height, self.width

    def at(self, size: int) -> Self:
        """Return a framing that shows the same part of an image, as a square of another size."""
        if self.squashed_width:
            wide, high = self.squashed_width * size // self.width, self.shorter * size // self.height
            return replace(self, height=size, width=size, shorter=high, squashed_width=wide)
        return replace(self, height=size, width=size, shorter=self.shorter * size // min(self.shape[1:]))

    def instructions(self) -> str:
        """Return what `frame` does in words, for those who serve an exported model."""
        size = f"{self.width} wide and {self.height} high"
        how = f"with Pillow's {Image.Resampling(self.resample).name.lower()} filter"
        if not self.shorter:
            return f"Resize to {size} {how}."
        scaling = f"{'both sides' if self.square else 'the shorter side'} to {self.shorter}"
        if self.squashed_width:
            scaling = f"the width to {self.squashed_width} and the height to {self.shorter}"
        return (
            f"Scale {scaling} {how}, rounding down. Then cut out the middle, {size}, "
            f"rounding the left and top margins {'to even' if self.to_even else 'down'}."
        )

    def read(self, sources: Array, scale: Scale | None = None) -> Array:
        """Decode and frame files or Pillow images, as bytes `[rows, 3, height, width]`."""
        return _stack(in_threads(lambda source: self.frame(decode(source, scale=scale)), sources))

    def augment(self, sources: Array, rng: np.random.Generator, scale: Scale | None = None) -> Array:
        """Decode images with a random crop, flip and change of colours, as bytes like those of `read`.

        Each image gets a seed of its own, so the result does not depend on the threads.
        """

        def vary(item: tuple[Source, int]) -> Image.Image:
            image, own = decode(item[0], scale=scale), np.random.default_rng(item[1])
            image = image.resize((self.width, self.height), self.resample, _random_box(*image.size, own))
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if own.random() < 0.5 else image
            return _jitter(image, own).convert("L" if own.random() < GREY_SHARE else "RGB").convert("RGB")

        return _stack(in_threads(vary, zip(sources, rng.integers(2**63, size=len(sources)), strict=True)))

    def frame(self, image: Image.Image) -> Image.Image:
        """Resize and crop one image."""
        if not self.shorter:
            return image.resize((self.width, self.height), self.resample)
        if self.square:
            width, height = self.squashed_width or self.shorter, self.shorter
        else:
            width, height = (side * self.shorter // min(image.size) for side in image.size)
        margins = (width - self.width) / 2, (height - self.height) / 2
        left, top = (round(margin) if self.to_even else math.floor(margin) for margin in margins)
        scaled = image.resize((width, height), self.resample)
        return scaled.crop((left, top, left + self.width, top + self.height))


def _stack(images: list[Image.Image]) -> Array:
    return np.ascontiguousarray(np.stack([np.asarray(image) for image in images]).transpose(0, 3, 1, 2))


def _random_box(width: int, height: int, rng: np.random.Generator) -> tuple[float, float, float, float]:
    """Return the left, top, right and bottom of a random crop."""
    area, ratio = width * height * rng.uniform(SMALLEST_CROP, 1), WIDEST_CROP ** rng.uniform(-1, 1)
    across, down = min(math.sqrt(area * ratio), width), min(math.sqrt(area / ratio), height)
    left, top = rng.uniform(0, width - across), rng.uniform(0, height - down)
    return left, top, min(left + across, width), min(top + down, height)


def _jitter(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Change the brightness, contrast, saturation and hue by random amounts, in a random order."""
    enhancers = ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color
    for kind, change in zip(rng.permutation(4), rng.uniform(-JITTER, JITTER, 4), strict=True):
        if kind < len(enhancers):
            image = enhancers[kind](image).enhance(1 + change)
        else:
            hue, *rest = image.convert("HSV").split()
            turned = hue.point(((np.arange(256) + int(255 * change)) % 256).tolist())
            image = Image.merge("HSV", (turned, *rest)).convert("RGB")
    return image
