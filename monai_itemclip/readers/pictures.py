"""PNG and JPEG, as a viewer shows them."""

import numpy as np
from PIL import Image, ImageOps

from .names import file_series_name
from .series import MAX_PIXELS, Series, check_size, decoding


def _displayed(image: Image.Image) -> np.ndarray:
    """One frame as (rows, columns, channels) on 0 to 255."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's conversions would clip
        return np.asarray(image, dtype=np.float32)[..., None] / 257
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image.convert(mode)))


def read_picture(path: str) -> list[Series]:
    with decoding(path):
        try:
            image = Image.open(path, formats=("PNG", "JPEG"))
        except Image.DecompressionBombError as error:
            raise ValueError(f"{path} is past the limit of {MAX_PIXELS:,} pixels. Crop or shrink it.") from error
        with image:
            # A JPEG's further frames are previews.
            count = getattr(image, "n_frames", 1) if image.format == "PNG" else 1
            check_size(path, (image.height, image.width, count))
            frames = []
            for index in range(count):
                image.seek(index)
                frames.append(_displayed(image))
    return [Series(np.stack(frames).transpose(3, 1, 2, 0), path, file_series_name(path), kind="picture")]
