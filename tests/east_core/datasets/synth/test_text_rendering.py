from dataclasses import replace
from random import Random

import cv2
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from east_core.datasets.synth.assets import load_bundled_assets
from east_core.datasets.synth.styles import StyleSampler, TextEffect, TextStyle
from east_core.datasets.synth.text_rendering import render_text, render_token
from tests.support.fonts import get_bundled_font

DEJAVU = TextStyle(get_bundled_font("DejaVuSans.ttf"), 60)


def render_ink(text, style=DEJAVU):
    return (render_token(Random(0), style, text, 1000, 200).mask > 100).astype(np.uint8)


def count_components(ink):
    return cv2.connectedComponents(ink)[0] - 1


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    size=st.integers(9, 90),
    is_display=st.booleans(),
    effect=st.sampled_from([effect for effect in TextEffect if effect != TextEffect.UNDERLINE]),
)
def test_boxes_cover_all_ink_and_each_has_some(seed, size, is_display, effect):
    rng = Random(seed)
    style = replace(StyleSampler(rng, load_bundled_assets()).sample_style(size, is_display=is_display), effect=effect)
    block = render_text(rng, style, 500, 300, max_lines=3)
    outside = block.mask.copy()
    for left, top, right, bottom in block.bounds:
        assert block.mask[top:bottom, left:right].max() > 30
        outside[top:bottom, left:right] = 0
    assert block.texts
    assert not outside.any()
    assert block.width <= 500
    assert block.height <= 300


def test_arabic_letters_are_joined():
    assert count_components(render_ink("سلم")) == 1
    assert count_components(render_ink("س\u200cل\u200cم")) == 3  # with zero-width non-joiners


def test_hebrew_runs_right_to_left():
    ink = render_ink("לםם")  # only the first letter has an ascender
    assert np.nonzero(ink)[1][0] > ink.shape[1] / 2


def test_dot_matrix_splits_strokes_into_dots():
    assert count_components(render_ink("H")) == 1
    assert count_components(render_ink("H", replace(DEJAVU, effect=TextEffect.DOT_MATRIX))) > 12


def test_token_with_missing_glyph_is_not_rendered():
    assert render_token(Random(0), DEJAVU, "漢", 1000, 200).texts == []
