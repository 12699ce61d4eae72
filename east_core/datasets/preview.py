"""A contact sheet of training crops with their label maps overlaid."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from east_core.datasets.augment import Crop
from east_core.geometry.output_channels import STRIDE
from east_core.imaging.drawing import draw_quads

TEXT_COLOR = (0, 220, 90)
IGNORED_COLOR = (235, 50, 50)
OUTLINE_COLOR = (255, 200, 0)
BACKGROUND_COLOR = (32, 32, 32)
CAPTION_COLOR = (230, 230, 230)
CAPTION_HEIGHT_PX = 24
GAP_PX = 4


def render_preview_sheet(crops: Sequence[Crop], captions: Sequence[str]) -> np.ndarray:
    """Return a (height, width, 3) uint8 RGB grid of `crops`, each below its caption.

    Text cells are green, cells excluded from the loss are red, and ground truth quads are yellow.
    """
    tiles = [_render_tile(crop, caption) for crop, caption in zip(crops, captions, strict=True)]
    column_count = math.ceil(math.sqrt(len(tiles)))
    tiles += [np.full_like(tiles[0], BACKGROUND_COLOR)] * (-len(tiles) % column_count)
    return np.vstack([np.hstack(tiles[start : start + column_count]) for start in range(0, len(tiles), column_count)])


def _render_tile(crop: Crop, caption: str) -> np.ndarray:
    weight = crop.labels.expand()[0].repeat(STRIDE, 0).repeat(STRIDE, 1)
    pixels = crop.pixels.copy()
    for mask, color in ((weight > 0, TEXT_COLOR), (weight < 0, IGNORED_COLOR)):
        pixels[mask] = 0.55 * pixels[mask] + 0.45 * np.array(color)
    pixels = draw_quads(pixels, crop.quads, OUTLINE_COLOR)
    tile = cv2.copyMakeBorder(
        pixels, CAPTION_HEIGHT_PX, GAP_PX, GAP_PX, GAP_PX, cv2.BORDER_CONSTANT, value=BACKGROUND_COLOR
    )
    max_characters = len(pixels) // 9  # captions are paths, so the end is kept
    origin = (GAP_PX, CAPTION_HEIGHT_PX - 7)
    return cv2.putText(tile, caption[-max_characters:], origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, CAPTION_COLOR)
