import numpy as np

from east_core.datasets.augment import Crop
from east_core.datasets.preview import render_preview_sheet
from east_core.geometry.label_maps import build_labels
from east_core.geometry.quads import bounds_to_quads


def test_preview_tints_text_green_and_ignored_words_red():
    quads = bounds_to_quads([(20, 20, 100, 50), (20, 70, 100, 100)])
    crop = Crop(np.full((128, 128, 3), 255, np.uint8), build_labels(quads, np.array([False, True]), 128, "rbox"), quads)
    sheet = render_preview_sheet([crop] * 3, ["a", "b", "c"]).astype(int)
    assert sheet.shape == (2 * 156, 2 * 136, 3)
    word, ignored = (sheet[int(y) + 24, int(x) + 4] for x, y in quads.mean(1))
    assert word.argmax() == 1
    assert ignored.argmax() == 0
