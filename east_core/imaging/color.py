"""Conversion of any Pillow pixel mode to 8-bit RGB that preserves the contrast of text.

A large image is converted in bands of rows, so that the only full-size allocation is the result.
"""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np
from PIL import Image

BAND_PIXELS = 1 << 20

_BACKGROUND_GRAY_LEVELS = (255, 0, 128)  # in order of preference
_MIN_VISIBLE_CONTRAST = 80  # gray levels
_TRANSPARENT_ALPHA_THRESHOLD = 96


def convert_to_rgb(image: Image.Image) -> np.ndarray:
    """Return `image` as uint8 RGB of shape (height, width, 3), without applying its EXIF orientation."""
    # Pillow truncates 16-bit color to 8 bits on load. Only the raw mode in `tile`, which loading clears, shows that.
    tile_description = str(getattr(image, "tile", ""))
    is_truncated = any(raw_mode in tile_description for raw_mode in (";16B", ";16N", ";16L"))
    image.load()
    if image.mode.startswith(("I", "F")):
        value_range = _find_value_range(map(np.asarray, _iter_bands(image)))
        bands = (_scale_to_uint8(np.asarray(band), *value_range) for band in _iter_bands(image))
    elif image.has_transparency_data and (background := _choose_background(image)) is not None:
        bands = (_composite_on_background(band, background) for band in _iter_bands(image, "RGBA"))
    else:
        bands = (np.asarray(band) for band in _iter_bands(image, "L" if image.mode in ("1", "L") else "RGB"))
    pixels, top = np.empty((image.height, image.width, 3), np.uint8), 0
    for band in bands:
        if band.ndim == 2:
            cv2.cvtColor(band, cv2.COLOR_GRAY2RGB, pixels[top : top + len(band)])
        else:
            pixels[top : top + len(band)] = band
        top += len(band)
    if is_truncated and not image.has_transparency_data:
        cv2.convertScaleAbs(pixels, pixels, 255 / (int(pixels.max()) or 1))
    return pixels


def normalize_range(samples: np.ndarray) -> np.ndarray:
    """Scale `samples` (height, width, channels) of any numeric type to uint8, with their maximum at 255."""
    bands = np.array_split(samples, min(len(samples), 1 + samples.size // BAND_PIXELS))
    value_range = _find_value_range(bands)
    return np.concatenate([_scale_to_uint8(band, *value_range).reshape(band.shape) for band in bands])


def _iter_bands(image: Image.Image, mode: str | None = None) -> Iterator[Image.Image]:
    """Yield bands of about BAND_PIXELS from top to bottom, converted to `mode` if it is given."""
    row_count = max(1, BAND_PIXELS // image.width)
    for top in range(0, image.height, row_count):
        bottom = min(top + row_count, image.height)
        band = image if row_count >= image.height else image.crop((0, top, image.width, bottom))
        yield band if mode in (None, band.mode) else band.convert(mode)


def _convert_to_finite(samples: np.ndarray) -> np.ndarray:
    return np.nan_to_num(samples.astype(np.float32), copy=False, posinf=0, neginf=0)


def _find_value_range(bands: Iterable[np.ndarray]) -> tuple[float, float]:
    """Return the values that become black and white. White is the maximum: scanners store 10 to 14 bits in 16."""
    extremes = [(values.min(), values.max()) for values in map(_convert_to_finite, bands)]
    return min(float(np.min(extremes)), 0), float(np.max(extremes))


def _scale_to_uint8(samples: np.ndarray, black: float, white: float) -> np.ndarray:
    return cv2.convertScaleAbs(_convert_to_finite(samples) - np.float32(black), alpha=255 / ((white - black) or 1))


def _choose_background(image: Image.Image) -> int | None:
    """Return the gray level that contrasts with most opaque pixels next to transparent ones.

    Returns None if alpha is zero throughout: the writer left the channel unused, and the image is opaque.
    """
    hidden_counts, has_alpha = np.zeros(len(_BACKGROUND_GRAY_LEVELS), np.int64), False
    for band in _iter_bands(image, "RGBA"):
        alpha = np.asarray(band.getchannel("A"))
        has_alpha = has_alpha or bool(alpha.any())
        if (is_transparent := alpha < _TRANSPARENT_ALPHA_THRESHOLD).any():
            is_edge = cv2.dilate(is_transparent.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool) & ~is_transparent
            edge_levels = np.asarray(band.convert("L"))[is_edge].astype(np.int16)
            hidden_counts += (abs(edge_levels[:, None] - _BACKGROUND_GRAY_LEVELS) < _MIN_VISIBLE_CONTRAST).sum(0)
    return _BACKGROUND_GRAY_LEVELS[hidden_counts.argmin()] if has_alpha else None


def _composite_on_background(image: Image.Image, gray_level: int) -> np.ndarray:
    composite = Image.new("RGB", image.size, (gray_level,) * 3)
    composite.paste(image, mask=image)
    return np.asarray(composite)
