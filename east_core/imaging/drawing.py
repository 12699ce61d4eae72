"""Drawing of quads on an image, and image encoding."""

import cv2
import numpy as np

_FRACTION_BITS = 4  # OpenCV takes subpixel coordinates in fixed point


def draw_quads(pixels: np.ndarray, quads: np.ndarray, color: tuple[int, int, int] = (0, 200, 80)) -> np.ndarray:
    """Return a copy of the RGB image `pixels` (H, W, 3) with `quads` (N, 4, 2) outlined in the RGB `color`."""
    outlines = np.round((np.reshape(quads, (-1, 4, 2)) - 0.5) * 2**_FRACTION_BITS).astype(np.int32)
    thickness = max(1, round(min(pixels.shape[:2]) / 500))
    return cv2.polylines(pixels.copy(), list(outlines), True, color, thickness, cv2.LINE_AA, _FRACTION_BITS)


def encode_image(pixels: np.ndarray, suffix: str = ".png", exif: bytes | None = None) -> bytes:
    """Encode the RGB image `pixels` (H, W, 3) in the file format that `suffix` names, with optional EXIF metadata."""
    bgr_pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    if exif is None:
        return cv2.imencode(suffix, bgr_pixels)[1].tobytes()
    metadata = [np.frombuffer(exif, np.uint8)]
    return cv2.imencodeWithMetadata(suffix, bgr_pixels, [cv2.IMAGE_METADATA_EXIF], metadata)[1].tobytes()
