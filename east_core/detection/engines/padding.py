"""Pads images to the sizes that an engine runs."""

import functools

import numpy as np
from numpy.typing import NDArray

from east_core.imaging.limits import SIDE_MULTIPLE

BUCKET_SIDES_PX = (128, 256, 512, 768, 1280, 1792, 2304)
"""Few enough that images of mixed sizes share batches, and close to 720p and to the tiles of A4 and letter pages."""
LONG_BUCKET_STEP_PX = 1024


def round_up(length: int, multiple: int = SIDE_MULTIPLE) -> int:
    """Return the smallest multiple of `multiple` that is at least `length`."""
    return length + -length % multiple


@functools.lru_cache(maxsize=1024)
def select_bucket_shape(height: int, width: int) -> tuple[int, int]:
    """Return the padded (height, width) of an image in a batch. It does not depend on the batch's other images."""
    bucket_height, bucket_width = (
        next((side for side in BUCKET_SIDES_PX if side >= length), round_up(length, LONG_BUCKET_STEP_PX))
        for length in (height, width)
    )
    return bucket_height, bucket_width


def pad_image(pixels: NDArray[np.uint8], output: NDArray[np.uint8]) -> None:
    """Copy RGB `pixels` to the top left of the larger array `output`, and fill the rest.

    The fill color is the median of the right and bottom edges, because a dark border beside a word is detected as ink.
    """
    height, width = pixels.shape[:2]
    edges = np.concatenate([pixels[-1, ::8], pixels[::8, -1]])
    edges.sort(0, kind="stable")  # a radix sort
    fill_row = edges[len(edges) // 2, None].repeat(output.shape[1], 0)  # broadcasting single pixels is 20 times slower
    output[:height, :width] = pixels
    output[:height, width:] = fill_row[width:]
    output[height:] = fill_row
