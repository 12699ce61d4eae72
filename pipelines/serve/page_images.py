"""JPEG images of pages, for display."""

import cv2
import numpy as np

_MAX_PREVIEW_PIXELS = 2_000_000
_MAX_TOTAL_PREVIEW_PIXELS = 120_000_000  # of one file: 55 MB of base64 for dense text, half of max_response_bytes
_MAX_RENDER_PIXELS = 40_000_000  # A4 at 600 dpi fits; phones do not display much larger images
_MAX_SIDE_PX = 16_000  # JPEG and browsers both limit the length of a side


def encode_preview(pixels: np.ndarray, page_count: int) -> bytes:
    """Encode an RGB page as a JPEG of at most 2 megapixels, or less if its file has a large `page_count`."""
    return _encode_jpeg(pixels, min(_MAX_PREVIEW_PIXELS, _MAX_TOTAL_PREVIEW_PIXELS // page_count), quality=80)


def encode_full_page(pixels: np.ndarray) -> bytes:
    """Encode an RGB page as a JPEG, downscaled only if it is too large for a browser."""
    return _encode_jpeg(pixels, _MAX_RENDER_PIXELS, quality=90)


def _encode_jpeg(pixels: np.ndarray, max_pixels: int, quality: int) -> bytes:
    height, width = pixels.shape[:2]
    factor = min(1, (max_pixels / (width * height)) ** 0.5, _MAX_SIDE_PX / max(width, height))
    size = max(1, round(width * factor)), max(1, round(height * factor))
    image = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    cv2.cvtColor(image, cv2.COLOR_RGB2BGR, dst=image)
    return cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, quality))[1].tobytes()
