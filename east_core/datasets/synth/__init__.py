"""Synthetic training data: rendered documents, screens and signs with exact word boxes."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from random import Random

import cv2
import numpy as np

from east_core.datasets.sample import Sample
from east_core.datasets.synth.assets import Assets, load_bundled_assets
from east_core.datasets.synth.banners import render_banners
from east_core.datasets.synth.canvas import Canvas
from east_core.datasets.synth.degradation import Medium, clear_margin, degrade_image, find_erased_words
from east_core.datasets.synth.pages import render_page, render_screen
from east_core.datasets.synth.patterned_pages import render_patterned_page
from east_core.datasets.synth.prose import render_handwriting, render_prose, render_vertical_text
from east_core.datasets.synth.receipts import render_receipts
from east_core.datasets.synth.signs import render_signs
from east_core.datasets.synth.styles import StyleSampler
from east_core.datasets.synth.tables import render_digit_tables
from east_core.errors import EastError

DEFAULT_SIZE = 768


class Kind(StrEnum):
    """The layout of a rendered image."""

    PAGE = "page"
    SCREEN = "screen"
    SIGN = "sign"
    PROSE = "prose"
    HANDWRITING = "handwriting"
    VERTICAL = "vertical"
    TABLE = "table"
    BANNER = "banner"
    RECEIPT = "receipt"
    PATTERN = "pattern"
    FAINT = "faint"


LAYOUTS: dict[Kind, tuple[Callable[[Random, StyleSampler, int], Canvas], Medium]] = {
    Kind.PAGE: (render_page, Medium.PAPER),
    Kind.SCREEN: (render_screen, Medium.SCREEN),
    Kind.SIGN: (render_signs, Medium.PHOTO),
    Kind.PROSE: (render_prose, Medium.PAPER),
    Kind.HANDWRITING: (render_handwriting, Medium.PAPER),
    Kind.VERTICAL: (render_vertical_text, Medium.SCREEN),
    Kind.TABLE: (render_digit_tables, Medium.PAPER),
    Kind.BANNER: (render_banners, Medium.WEB),
    Kind.RECEIPT: (render_receipts, Medium.PAPER),
    Kind.PATTERN: (render_patterned_page, Medium.PAPER),
    Kind.FAINT: (render_page, Medium.FADED_PAPER),
}
DEFAULT_MIX = (
    *(Kind.PAGE, Kind.SIGN, Kind.SCREEN, Kind.PATTERN, Kind.RECEIPT),
    *(Kind.PROSE, Kind.BANNER, Kind.TABLE, Kind.PAGE, Kind.SIGN),
    *(Kind.HANDWRITING, Kind.PAGE, Kind.PATTERN, Kind.SIGN, Kind.PROSE),
    *(Kind.RECEIPT, Kind.BANNER, Kind.PATTERN, Kind.FAINT, Kind.VERTICAL),
)


def resolve_kinds(kinds: Sequence[Kind], assets: Assets) -> Sequence[Kind]:
    """Return `kinds`, or if it is empty, the kinds of `DEFAULT_MIX` that `assets` can render.

    Raises:
        EastError: `kinds` has `Kind.VERTICAL` and `assets` has no CJK vocabulary.
    """
    if "cjk" in assets.vocabularies:
        return kinds or DEFAULT_MIX
    if Kind.VERTICAL in kinds:
        raise EastError(
            "--kind vertical renders Chinese or Japanese; add such --fonts, and such --words if you use any"
        )
    return kinds or [kind for kind in DEFAULT_MIX if kind != Kind.VERTICAL]


def render_sample(
    seed: int, assets: Assets | None = None, size: int = DEFAULT_SIZE, kinds: Sequence[Kind] = ()
) -> Sample:
    """Render one `size` x `size` JPEG with its words. The result is determined by the arguments.

    Each quad starts at the top left corner of its glyphs. Words that degradation made illegible are ignored.

    Args:
        assets: fonts, words and backgrounds. Default: the bundled fonts and pseudowords.
        kinds: consecutive seeds cycle through these. Default: see `resolve_kinds`.
    """
    rng, assets = Random(seed), assets or load_bundled_assets()
    kinds = resolve_kinds(kinds, assets)
    kind = kinds[seed % len(kinds)]
    render_layout, medium = LAYOUTS[kind]
    styles = StyleSampler(rng, assets, script="cjk" if kind == Kind.VERTICAL else None)
    canvas = render_layout(rng, styles, size)
    if kind in (Kind.PAGE, Kind.TABLE) and rng.random() < 0.4:
        clear_margin(rng, canvas)
    clean = np.asarray(canvas.image)
    pixels = degrade_image(rng, styles, clean, canvas.quads, medium)
    quality = [cv2.IMWRITE_JPEG_QUALITY, round(rng.triangular(30, 95, 90))]
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), quality)
    ignored = find_erased_words(clean, pixels, canvas.quads)
    return Sample(f"{kind}_{seed}.jpg", jpeg.tobytes(), size, size, canvas.quads, ignored, canvas.texts)
