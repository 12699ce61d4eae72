"""Extract rectified word images for a recognizer."""

from collections.abc import Iterator

import cv2
import numpy as np

from east_core.geometry.quads import as_quads, bounds_to_quads, compute_axes, compute_sizes

_EDGE_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
_MAX_WARP_SIDE_PX = 30_000  # OpenCV rejects images with a side above 32,767 pixels


def iter_crops(pixels: np.ndarray, quads: np.ndarray, height: int | None, margin: float) -> Iterator[np.ndarray]:
    """Yield one image per quad, with the quad's first vertex at the top left.

    Args:
        pixels: (H, W, 3) uint8 page.
        quads: (N, 4, 2) clockwise quads in page pixels, with the first edge along the text.
        height: Output height in pixels, or None for each quad's native height.
        margin: Padding on each side, as a fraction of the text height.
    """
    quads = add_margin(quads, margin)
    for quad, native_size, size in zip(
        quads, _compute_crop_sizes(quads), _compute_crop_sizes(quads, height), strict=True
    ):
        crop = _warp_quad(pixels, quad, *native_size.tolist())
        if height is not None:
            interpolation = cv2.INTER_AREA if height < len(crop) else cv2.INTER_CUBIC
            crop = cv2.resize(crop, size.tolist(), interpolation=interpolation)
        yield crop


def count_crop_pixels(quads: np.ndarray, height: int | None, margin: float) -> np.ndarray:
    """Return the (N,) pixel counts of the images that `iter_crops` yields for the same arguments."""
    return _compute_crop_sizes(add_margin(quads, margin), height).prod(1)


def add_margin(quads: np.ndarray, margin: float) -> np.ndarray:
    """Return the (N, 4, 2) quads enlarged on each side by `margin` times their height."""
    quads = as_quads(quads)
    (along, across), (widths, heights) = compute_axes(quads), compute_sizes(quads)
    steps = np.stack([along * (heights / widths)[:, None], across], axis=1)  # one text height in each direction
    return quads + margin * _EDGE_SIGNS @ steps


def _compute_crop_sizes(quads: np.ndarray, height: int | None = None) -> np.ndarray:
    """Return the (N, 2) integer widths and heights of the quads, scaled to `height` if it is given."""
    sizes = np.column_stack(compute_sizes(quads))
    return (sizes if height is None else sizes * height / sizes[:, 1:]).round().clip(1).astype(np.int64)


def _warp_quad(pixels: np.ndarray, quad: np.ndarray, width: int, height: int) -> np.ndarray:
    if width > _MAX_WARP_SIDE_PX:
        top, bottom = (quad[0] + quad[1]) / 2, (quad[2] + quad[3]) / 2
        left = _warp_quad(pixels, np.array([quad[0], top, bottom, quad[3]]), width // 2, height)
        right = _warp_quad(pixels, np.array([top, quad[1], quad[2], bottom]), width - width // 2, height)
        return np.hstack([left, right])
    corner = np.maximum(np.floor(quad.min(0)) - 1, 0).astype(int)
    right, bottom = np.ceil(quad.max(0)).astype(int) + 1
    # Integer coordinates are pixel centers in OpenCV and pixel corners in quads.
    source, target = (quad - corner - 0.5).astype(np.float32), bounds_to_quads([0, 0, width, height])[0] - 0.5
    region, transform = pixels[corner[1] : bottom, corner[0] : right], cv2.getPerspectiveTransform(source, target)
    return cv2.warpPerspective(region, transform, (width, height), borderMode=cv2.BORDER_REPLICATE)
