import numpy as np
import pytest
from bidi import get_display

from east_core.geometry.quads import bounds_to_quads
from east_core.layout.page_text import assemble_text


def assemble_words(texts, script="latin", cells=None, lines=None, blocks=None):
    """Assemble `texts` whose boxes lie from left to right; by default they are one cell."""
    quads = bounds_to_quads([[50 * index, 0, 50 * index + 40, 20] for index in range(len(texts))])
    indices = (np.array(values or [0] * len(texts)) for values in (cells, lines, blocks))
    return assemble_text(texts, quads, np.zeros(len(texts)), *indices, script)


def test_separators_of_cells_lines_and_blocks_ignore_empty_texts():
    texts = ["Total", "due", "9.50", "", "Cash", "", "Thanks"]
    text = assemble_words(texts, "latin", [0, 0, 1, 2, 3, 4, 5], [0, 0, 0, 1, 1, 2, 3], [0, 0, 0, 0, 0, 1, 2])
    assert text == "Total due\t9.50\nCash\n\nThanks"


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["東京", "では、", "3", "月に"], "東京では、3月に"),
        (["ภาษา", "ไทย"], "ภาษาไทย"),
        (["使用", "Visual", "Studio"], "使用 Visual Studio"),
        (["한국어", "문장"], "한국어 문장"),
    ],
)
def test_spaces_are_inserted_only_in_scripts_that_use_them(texts, expected):
    assert assemble_words(texts) == expected


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("arabic", "كتاب Harbour Paper مدرسة جديد"),
        ("arabic", "كتاب 12 34 مدرسة"),
        ("arabic", "كتاب Windows 11 مدرسة"),
        ("arabic", "Harbour & Paper كتاب"),
        ("hebrew", "only Latin words"),
        ("latin", "the title שלום 7 עולם is short"),
        ("latin", "שלום עולם"),
    ],
)
def test_text_inverts_the_unicode_bidirectional_algorithm(script, expected):
    displayed_words = get_display(expected, base_dir="L" if script == "latin" else "R").split()
    assert assemble_words([get_display(word) for word in displayed_words], script) == expected
