"""Turning a decoded image into the picture that a person sees. It needs Pillow.

vLLM's process runs this file by its path, so it imports nothing of ours.
"""

from typing import Any

import numpy as np
from PIL import Image, ImageOps


def _to_eight_bits(image: Any) -> Any:
    """Scale a grey image of 16 or 32 bits. Pillow would turn all that is over 255 to white."""
    values = np.nan_to_num(np.asarray(image, np.float32))
    whites = {"I": (255, 65535), "F": (1, 255, 65535)}.get(image.mode, (65535,))
    # These two modes have no fixed range, so the lightest pixel tells which the file uses.
    white = next((one for one in whites if values.max() <= one), values.max())
    grey = Image.fromarray((values.clip(0) * (255 / white)).round().astype(np.uint8))
    if (clear := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(np.uint8(255) * (values != clear)))
    return grey


def as_seen(image: Any) -> Any:
    """Return the image upright, in 8-bit RGB, and on white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
