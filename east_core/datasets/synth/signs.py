"""Scene text: signs and painted words, in perspective, over a background."""

from dataclasses import replace
from random import Random

import cv2
import numpy as np
from PIL import Image

from east_core.datasets.synth.backgrounds import sample_background
from east_core.datasets.synth.canvas import Canvas, Color, sample_color, sample_text_color
from east_core.datasets.synth.styles import StyleSampler
from east_core.datasets.synth.text_rendering import TextBlock, render_text
from east_core.geometry.quads import bounds_to_quads

MAX_PLACEMENT_ATTEMPTS = 6
MIN_FONT_SIZE_PX = 15
MAX_WALL_STD = 30  # gray levels; on a less uniform background, text needs a signboard to be legible


def render_signs(rng: Random, styles: StyleSampler, size: int) -> Canvas:
    """Render a `size` x `size` scene with up to 28 signs that do not overlap."""
    scene = Canvas(sample_background(rng, styles.assets, size, size))
    occupied = np.zeros((size, size), bool)
    size_ratio = max(1.0, size * rng.choice([0.08, 0.12, 0.3]) / MIN_FONT_SIZE_PX)
    font_sizes = [MIN_FONT_SIZE_PX * size_ratio ** (rng.random() ** 1.5) for _ in range(rng.randint(6, 28))]
    for font_size in sorted(font_sizes, reverse=True):  # large signs are placed while the scene is still empty
        style = styles.sample_style(font_size, is_display=True)
        style = replace(style, number_probability=0.15, long_token_probability=0.04)
        block = render_text(rng, style, 0.8 * size, 0.5 * size, rng.choice([1, 1, 2, 3]), rng.randint(1, 3))
        if block.texts:
            _place_sign(rng, scene, occupied, block, style.size)
    return scene


def _place_sign(rng: Random, scene: Canvas, occupied: np.ndarray, block: TextBlock, em: int) -> None:
    """Draw `block` at a random free position and mark it in `occupied`. Does nothing if no position is found."""
    border = round(em * rng.uniform(0.15, 0.6))
    corners = bounds_to_quads(np.array([[0, 0, block.width + 2 * border, block.height + 2 * border]]))[0]
    projected = _sample_projection(rng, corners)
    width, height = np.ceil(projected.max(0)).astype(int).tolist()
    if max(width, height) > len(occupied):
        return
    footprint = cv2.fillConvexPoly(np.zeros((height, width), np.uint8), projected.round().astype(np.int32), (1,))
    for _ in range(MAX_PLACEMENT_ATTEMPTS):
        x, y = rng.randint(0, len(occupied) - width), rng.randint(0, len(occupied) - height)
        if not occupied[y : y + height, x : x + width][footprint > 0].any():
            break
    else:
        return
    occupied[y : y + height, x : x + width] |= footprint > 0

    mean, std = cv2.meanStdDev(np.asarray(scene.image.crop((x, y, x + width, y + height))), mask=footprint)
    is_on_wall = std.max() < MAX_WALL_STD and rng.random() < 0.75
    sign = _render_sign(rng, block, em, border, tuple(int(level) for level in mean[:, 0]) if is_on_wall else None)
    # OpenCV puts pixel centers at integer coordinates; quads have them at half-integers.
    homography = cv2.getPerspectiveTransform(corners - 0.5, projected - 0.5)
    layer = Image.fromarray(cv2.warpPerspective(np.asarray(sign.image), homography, (width, height)))
    scene.image.paste(layer, (x, y), layer)
    scene.add_labels(cv2.perspectiveTransform(sign.quads - 0.5, homography) + np.array([x, y]) + 0.5, sign.texts)


def _sample_projection(rng: Random, corners: np.ndarray) -> np.ndarray:
    """Return a rectangle's (4, 2) `corners` under a random perspective and rotation, with minimum x and y of 0."""
    points = corners - corners.mean(0)
    points[:, 0] *= rng.uniform(0.7, 1)
    points[1:3, 1] *= rng.uniform(0.8, 1.25)
    points[:, 1] += points[:, 0] * rng.gauss(0, 0.08)
    [degrees] = rng.choices([rng.gauss(0, 3), rng.gauss(0, 18), rng.uniform(-100, 100)], (5, 3, 1))
    points = points @ cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    return (points - points.min(0)).astype(np.float32)


def _render_sign(rng: Random, block: TextBlock, em: int, border: int, wall_color: Color | None) -> Canvas:
    """Return `block` on a transparent layer: on a signboard, or without one if `wall_color` is given."""
    background = wall_color or sample_color(rng)
    color, width, height = (
        (*sample_text_color(rng, background), 255),
        block.width + 2 * border,
        block.height + 2 * border,
    )
    sign = Canvas(Image.new("RGBA", (width, height), (*background, 0)))
    if wall_color is None:
        frame_color, radius = color if rng.random() < 0.3 else None, rng.choice([0, border])
        sign.draw.rounded_rectangle((0, 0, width - 1, height - 1), radius, background, frame_color, em // 16)
    variant, offset = rng.random(), max(1, em // 20)
    if em > 24 and variant < 0.15:
        outline = cv2.dilate(block.mask, np.ones((2 * offset + 1,) * 2, np.uint8))
        sign.paint_mask(outline, border, border, (*sample_text_color(rng, color), 255))
    elif em > 24 and variant < 0.35:
        shadow_color = (*(level // 3 for level in background), 255)
        sign.paint_mask(block.mask, border + offset, border + offset, shadow_color)
    sign.draw_text(block, border, border, color)
    return sign
