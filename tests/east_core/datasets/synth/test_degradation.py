from random import Random

import cv2
import numpy as np
from PIL import Image

from east_core.datasets.synth.canvas import Canvas
from east_core.datasets.synth.degradation import clear_margin, find_erased_words
from east_core.datasets.synth.styles import TextStyle
from east_core.datasets.synth.text_rendering import render_text
from tests.support.fonts import get_bundled_font


def render_clean_page():
    canvas = Canvas(Image.new("RGB", (256, 256), "white"))
    style = TextStyle(get_bundled_font("DejaVuSans.ttf"), 16, words=["word"], long_token_probability=0)
    canvas.draw_text(render_text(Random(0), style, 256, 256, max_lines=20), 0, 0, (0, 0, 0))
    return canvas


def test_only_words_that_lost_their_shape_are_erased():
    canvas = render_clean_page()
    clean = np.asarray(canvas.image)
    degraded = cv2.GaussianBlur(clean, (0, 0), 0.8) // 2
    blank, speckled = (np.s_[y0:y1, x0:x1] for (x0, y0), _, (x1, y1), _ in canvas.quads[[2, 9]].astype(int))
    degraded[blank] = 127
    degraded[speckled] = np.random.default_rng(0).choice([0, 127], degraded[speckled].shape)

    assert np.flatnonzero(find_erased_words(clean, degraded, canvas.quads)).tolist() == [2, 9]


def test_clear_margin_leaves_no_unlabeled_ink():
    for seed in range(6):
        canvas = render_clean_page()
        word_count = len(canvas.texts)
        clear_margin(Random(seed), canvas)

        pixels = np.array(canvas.image)
        for (left, top), _, (right, bottom), _ in canvas.quads.astype(int):
            assert pixels[top:bottom, left:right].min() < 100
            pixels[top:bottom, left:right] = 255
        assert pixels.min() == 255
        assert 0 < len(canvas.texts) == len(canvas.quads) < word_count
