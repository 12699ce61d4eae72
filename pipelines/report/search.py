"""The search of `--find`: in a column of page texts, and in one page's text and boxes."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class TextQuery:
    """Matches `text` literally, also inside a word, regardless of letter case and of the kind of whitespace."""

    def __init__(self, text: str) -> None:
        self.text = text
        words = unicodedata.normalize("NFC", text).split()
        self._pattern = re.compile(r"\s+".join(map(re.escape, words)), re.IGNORECASE)

    def count_matches(self, texts: pa.ChunkedArray) -> np.ndarray:
        """Return the number of matches in each of `texts`; 0 for a null."""
        return pc.count_substring_regex(texts, self._pattern.pattern, ignore_case=True).fill_null(0).to_numpy()

    def split_text(self, text: str) -> list[str]:
        """Return the pieces of `text`, of which those at odd indices are the matches."""
        return re.split(f"({self._pattern.pattern})", text, flags=re.IGNORECASE)

    def match_boxes(self, page_text: str, box_texts: Sequence[str]) -> list[bool]:
        """Return whether each box holds a match or a part of one. `box_texts` are in the order of `page_text`."""
        is_matched = np.zeros(len(page_text), bool)
        for match in self._pattern.finditer(page_text):
            is_matched[match.start() : match.end()] = True
        results, position = [], 0
        for box_text in box_texts:
            start = page_text.find(box_text, position)
            overlaps_match = start >= 0 and is_matched[start : start + len(box_text)].any()
            results.append(bool(overlaps_match or self._pattern.search(box_text)))
            if start >= 0:
                position = start + len(box_text)
        return results
