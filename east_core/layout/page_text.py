"""Assemble the text of a page from the texts of its boxes."""

import re
from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np

from east_core.layout.bidirectional import RIGHT_TO_LEFT_SCRIPTS, compute_logical_order, get_word_direction

# Thai, Lao, Myanmar and Khmer; CJK radicals, punctuation and kana; ideographs; fullwidth forms. Korean uses spaces.
_UNSPACED_CHARACTER = re.compile(
    r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u312f\u31f0-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U000323af]"
)


def assemble_text(
    texts: Sequence[str],
    quads: np.ndarray,
    text_angles: np.ndarray,
    cells: np.ndarray,
    lines: np.ndarray,
    blocks: np.ndarray,
    script: str | None,
) -> str:
    """Join `texts` with a tab between cells, a newline between lines and an empty line between blocks.

    The arguments are the fields of `Page` with these names. Each text is in logical order; empty ones are omitted.
    """
    centers = quads.mean(1)
    parts, previous = list[str](), None
    for _, group in groupby((index for index, text in enumerate(texts) if text), key=cells.__getitem__):
        words = list(group)
        if previous is not None:
            if blocks[words[0]] != blocks[previous]:
                parts.append("\n\n")
            else:
                parts.append("\t" if lines[words[0]] == lines[previous] else "\n")
        previous = words[0]
        # The texts identify each word's direction more reliably than the classifier that ordered the boxes.
        angle = text_angles[words[0]]
        visual_order = np.argsort(centers[words] @ (np.cos(angle), np.sin(angle)), kind="stable")
        parts.append(_join_words([texts[words[index]] for index in visual_order], script in RIGHT_TO_LEFT_SCRIPTS))
    return "".join(parts)


def _join_words(words: list[str], is_page_right_to_left: bool) -> str:
    """Return the text of one cell, whose `words` are given from left to right."""
    order = compute_logical_order([get_word_direction(word) for word in words], is_page_right_to_left)
    text = words[order[0]]
    for first, second in pairwise(words[index] for index in order):
        text += " " + second if needs_space(first[-1], second[0]) else second
    return text


def needs_space(last_character: str, next_character: str) -> bool:
    """Return False beside a character of a script without word spaces, unless the other is a letter of another one."""
    spaced = [character for character in (last_character, next_character) if not _UNSPACED_CHARACTER.match(character)]
    return len(spaced) == 2 or any(map(str.isalpha, spaced))
