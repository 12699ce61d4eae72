import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from east_core import Detector
from east_core.datasets.synth import Kind, render_sample
from east_core.datasets.synth.assets import build_assets, load_bundled_assets
from east_core.errors import EastError
from east_core.evaluation import score_detector
from east_core.geometry.quads import compute_areas
from east_core.imaging.decoding import decode_image
from east_core.scripts import detect_script
from tests.support.fonts import make_block_font

BUNDLED_KINDS = [kind for kind in Kind if kind != Kind.VERTICAL]


@settings(max_examples=80, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**12), size=st.integers(128, 400))
@pytest.mark.slow
def test_boxes_are_clockwise_and_inside_image(seed, size):
    sample = render_sample(seed, size=size)
    assert decode_image(sample.image).shape == (size, size, 3)
    assert len(sample.quads) == len(sample.texts) == len(sample.ignored)
    assert ((sample.quads >= 0) & (sample.quads <= size)).all()
    assert (compute_areas(sample.quads) > 4).all()


def test_sample_is_determined_by_seed():
    first, other, repeated = (render_sample(seed, size=256) for seed in (3, 8, 3))
    assert first.image == repeated.image != other.image
    assert first.texts == repeated.texts


def test_most_pages_have_long_token_and_single_digit():
    pages = [render_sample(seed, kinds=[Kind.PAGE]).texts for seed in range(12)]
    assert np.mean([any(len(text) > 20 for text in texts) for texts in pages]) > 0.5
    assert np.mean([any(len(text) == 1 and text.isdigit() for text in texts) for texts in pages]) > 0.5


def test_tables_mostly_have_single_digits():
    texts = [text for seed in range(5) for text in render_sample(seed, size=384, kinds=[Kind.TABLE]).texts]
    assert np.mean([len(text) == 1 and text.isdigit() for text in texts]) > 0.5


@pytest.mark.parametrize("kind", BUNDLED_KINDS)
@pytest.mark.slow
def test_bundled_model_detects_words_at_labeled_positions(kind):
    samples = [render_sample(seed, size=384, kinds=[kind]) for seed in range(6)]
    assert score_detector(Detector(threads=1, scale="1"), samples).f > 0.75


def test_bundled_fonts_render_five_scripts():
    texts = [text for seed in range(80) for text in render_sample(seed, size=128, kinds=[Kind.PROSE]).texts]
    expected = {"latin", "cyrillic", "greek", "arabic", "hebrew"}
    assert set(map(detect_script, texts)) - {None} == set(load_bundled_assets().vocabularies) == expected


def test_vertical_text_has_one_column_box_for_each_run(tmp_path):
    assets = build_assets([make_block_font(tmp_path, "日本語")], word_lists=[["日本", "語"]])
    samples = [render_sample(seed, assets, 384, [Kind.VERTICAL]) for seed in range(4)]

    quads = np.concatenate([sample.quads for sample in samples])
    lengths = np.array([len(text) for sample in samples for text in sample.texts])
    widths, heights = (quads[:, 2] - quads[:, 0]).T
    assert lengths.max() > 5
    np.testing.assert_allclose(heights / widths, lengths, rtol=0.25)
    assert ((quads >= 0) & (quads <= 384)).all()


def test_vertical_text_without_cjk_font_is_rejected():
    with pytest.raises(EastError, match="--kind vertical"):
        render_sample(0, kinds=[Kind.VERTICAL])


def test_receipts_label_amounts_whole_and_lone_characters_but_no_rules():
    texts = [text for seed in range(8) for text in render_sample(seed, kinds=[Kind.RECEIPT]).texts]
    assert sum(bool(re.fullmatch(r"\d+[.,]\d\d", text)) for text in texts) > 30
    assert {"-", "7"} <= set(texts)
    assert not [text for text in texts if re.search(r"[-=*]{3}", text)]


def test_some_patterned_pages_have_ink_but_no_word():
    samples = [render_sample(seed, size=256, kinds=[Kind.PATTERN]) for seed in range(30)]
    assert sum(not sample.texts and decode_image(sample.image).std() > 20 for sample in samples) >= 2
