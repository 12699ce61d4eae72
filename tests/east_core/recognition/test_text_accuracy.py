"""The text of real pages that no rule was chosen on."""

from collections import Counter

import pytest

from benchmarks.recognition import SETS
from east_core import Detector


@pytest.mark.parametrize(
    ("set_name", "min_recall", "min_precision"), [("sroie", 0.8, 0.8), ("funsd", 0.7, 0.75), ("dp_bench", 0.9, 0.9)]
)
def test_rapidocr_reads_the_labeled_words(shared_directory, set_name, min_recall, min_precision):
    labeled_set, detector = SETS[set_name], Detector(recognizer="rapidocr")
    paths = sorted((shared_directory / "data" / set_name).glob(labeled_set.file_pattern))
    match_count = expected_count = word_count = 0
    for path in paths[len(paths) // 2 :][:2]:
        [page] = detector.detect(path)
        assert page.warning_code is None
        words, expected = Counter(page.text.upper().split()), Counter(labeled_set.read_labels(path).upper().split())
        match_count += (words & expected).total()
        expected_count += expected.total()
        word_count += words.total()
    assert match_count / expected_count >= min_recall
    assert match_count / word_count >= min_precision
