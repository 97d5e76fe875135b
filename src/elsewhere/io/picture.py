"""What every decoder gives: an image with all the bits of its file."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from elsewhere.core.limits import MOST_PIXELS
from elsewhere.core.types import Array
from elsewhere.io.scales import Extent, Scale

UPRIGHT = {  # by EXIF's orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Picture:
    """An image as its file holds it, before it is scaled and turned.

    Attributes:
        pixels: an image of 8 bits, or else numbers of any type, `[height, width]` or `[height, width, 3]`.
        opacity: bytes `[height, width]` that go with the numbers, if any.
        pages: of a TIFF, or its slices or bands, of which this is the first.
        animated: whether this is the first frame of several.
    """

    pixels: Image.Image | Array
    opacity: Array | None = None
    turn: Image.Transpose | None = None
    pages: int = 1
    animated: bool = False

    @classmethod
    def of_samples(cls, colours: Array, alpha: Array | None = None) -> Self:
        """From `[height, width, 1 or 3]` and `[height, width]`, of any type."""
        colours = colours[..., 0] if colours.shape[2] == 1 else colours
        if colours.dtype == np.uint8:
            return cls(Image.fromarray(colours if alpha is None else np.dstack([colours, alpha])))
        if alpha is not None:
            alpha = Scale(0, 1 if alpha.dtype.kind == "f" else np.iinfo(alpha.dtype).max).as_bytes(alpha)
        return cls(colours, alpha)

    def extent(self) -> Extent | None:
        """The range of its values, if it has more than 8 bits."""
        return None if isinstance(self.pixels, Image.Image) else Extent.of(self.pixels)

    def as_rgb(self, scale: Scale | None) -> Image.Image:
        image = self.pixels
        if not isinstance(image, Image.Image):
            image = Image.fromarray((scale or Scale.guessed(image)).as_bytes(image))
        if self.opacity is not None:
            image.putalpha(Image.fromarray(self.opacity))
        if image.has_transparency_data:  # a drawing is often black ink on nothing
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("RGB")
        return image if self.turn is None else image.transpose(self.turn)


def require_pixels(count: int) -> None:
    if count > MOST_PIXELS:
        raise Image.DecompressionBombError
