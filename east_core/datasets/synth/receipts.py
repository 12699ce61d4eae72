"""Receipts, typescripts and line printer output: monospaced rows with amounts, between rules of characters."""

from dataclasses import replace
from random import Random

from PIL import Image

from east_core.datasets.synth.canvas import Canvas, sample_paper_color, sample_text_color
from east_core.datasets.synth.pages import BlockWeights, ColumnLayout
from east_core.datasets.synth.styles import StyleSampler

RECEIPT_BLOCKS: BlockWeights = {
    ColumnLayout.add_heading: 0.5,
    ColumnLayout.add_paragraph: 1.5,
    ColumnLayout.add_priced_items: 5,
    ColumnLayout.add_character_rule: 4,
    ColumnLayout.add_code: 1,
}


def render_receipts(rng: Random, styles: StyleSampler, size: int) -> Canvas:
    """Render a `size` x `size` page with as many receipts side by side as fit."""
    paper = sample_paper_color(rng)
    canvas, left = Canvas(Image.new("RGB", (size, size), paper)), rng.uniform(4, 40)
    while size - left > size / 4:
        style = replace(styles.sample_monospaced_style(12 * 3.5 ** rng.random()), number_probability=0.3)
        width, color = min(size - left - 4, style.size * rng.uniform(16, 30)), sample_text_color(rng, paper, 0.05)
        ColumnLayout(rng, styles, canvas, style, color, left, 4, width, size - 4).fill_with_blocks(RECEIPT_BLOCKS, 0.4)
        left += width + rng.uniform(20, 80)
    return canvas
