import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from east_core.datasets.augment import AugmentConfig, make_crop
from east_core.datasets.sample import Sample
from east_core.geometry.quads import bounds_to_quads

IDENTITY_CONFIG = {"scale": 1, "stretch": 1, "tilt_degrees": 0, "turned": 0, "blurred": 0, "colour": 0}


def make_white_box_sample(boxes, ignored=None, width=400, height=300):
    pixels = np.zeros((height, width, 3), np.uint8)
    for x0, y0, x1, y1 in boxes:
        pixels[y0:y1, x0:x1] = 255
    quads = bounds_to_quads(np.reshape(boxes, (-1, 4)))
    flags = np.array(ignored or [False] * len(boxes), bool)
    return Sample(
        "boxes.png", cv2.imencode(".png", pixels)[1].tobytes(), width, height, quads, flags, [""] * len(boxes)
    )


def make_seeded_crop(sample, seed, size=256, **config):
    return make_crop(sample, np.random.default_rng(seed), AugmentConfig(**config), size, "rbox")


@settings(max_examples=30, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10_000), scale=st.sampled_from([0.2, 0.45, 0.7, 1.0, 2.0]))
def test_quads_follow_pixels_within_tenth_of_pixel(seed, scale):
    sample = make_white_box_sample([(300, 300, 360, 330)], width=661, height=631)
    crop = make_seeded_crop(sample, seed, scale=scale, turned=0.5, on_text=1, blurred=0, colour=0)
    [quad] = crop.quads
    if quad.min() < 4 or quad.max() > 252:
        return
    (x0, y0), (x1, y1) = np.floor(quad.min(0) - 3).astype(int), np.ceil(quad.max(0) + 3).astype(int)
    moments = cv2.moments(crop.pixels[y0:y1, x0:x1, 0].astype(np.float32))
    center = np.array([x0 + moments["m10"] / moments["m00"], y0 + moments["m01"] / moments["m00"]]) + 0.5
    assert center == pytest.approx(quad.mean(0), abs=0.1)
    assert (crop.labels.expand()[0] > 0).any()


def test_crop_is_determined_by_seed():
    sample = make_white_box_sample([(100, 100, 220, 130)])
    first, repeated, other = (make_seeded_crop(sample, seed) for seed in (1, 1, 2))
    assert np.array_equal(first.pixels, repeated.pixels)
    assert np.array_equal(first.labels.expand(), repeated.labels.expand())
    assert not np.array_equal(first.pixels, other.pixels)


def test_on_text_crops_contain_non_ignored_word():
    sample = make_white_box_sample([(700, 700, 740, 720), (100, 100, 140, 120)], [False, True], 900, 900)
    hits = [
        (make_seeded_crop(sample, seed, **IDENTITY_CONFIG, on_text=1).labels.expand()[0] > 0).any()
        for seed in range(10)
    ]
    assert all(hits)


@pytest.mark.parametrize(("width", "height"), [(1, 1), (3, 900), (40, 30)])
def test_image_without_words_gives_empty_label_maps(width, height):
    for seed in range(10):
        crop = make_seeded_crop(make_white_box_sample([], width=width, height=height), seed, size=64, scale=(0.1, 3))
        assert crop.pixels.shape == (64, 64, 3)
        assert not crop.labels.expand().any()


def test_downscaling_preserves_mean_intensity_of_thin_strokes():
    sample = make_white_box_sample([(x, 0, x + 1, 1200) for x in range(0, 1200, 4)], width=1200, height=1200)
    middle = make_seeded_crop(sample, 0, size=128, **IDENTITY_CONFIG | {"scale": 0.25}).pixels[32:96, 32:96]
    assert middle.mean() == pytest.approx(255 / 4, abs=2)


def test_color_jitter_preserves_contrast():
    sample = make_white_box_sample([(150, 130, 250, 170)])
    for seed in range(50):
        crop = make_seeded_crop(sample, seed, **IDENTITY_CONFIG | {"colour": 1})
        x, y = crop.quads[0].mean(0).astype(int)
        x = np.clip(x, 5, 250)
        assert abs(crop.pixels[y, x].mean() - crop.pixels[y + 30, x].mean()) > 90


@pytest.mark.parametrize("scale", ["0.5,2", "0.5, 2", [0.5, 2]])
def test_scale_range_accepts_comma_separated_string(scale):
    assert AugmentConfig(scale=scale).scale == (0.5, 2)
