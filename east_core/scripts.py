"""Identification of a transcription's script (writing system)."""

import unicodedata
from collections import Counter
from functools import cache

# The first word of a letter's Unicode name -> the script name used in result rows.
SCRIPTS_BY_NAME_PREFIX = {
    "LATIN": "latin",
    "CYRILLIC": "cyrillic",
    "GREEK": "greek",
    "ARABIC": "arabic",
    "HEBREW": "hebrew",
    "DEVANAGARI": "devanagari",
    "BENGALI": "bengali",
    "TAMIL": "tamil",
    "THAI": "thai",
    "CJK": "cjk",
    "HIRAGANA": "cjk",
    "KATAKANA": "cjk",
    "KATAKANA-HIRAGANA": "cjk",
    "IDEOGRAPHIC": "cjk",
    "HANGUL": "hangul",
}
OTHER_SCRIPT = "other"


def detect_script(text: str) -> str | None:
    """Return the script of most letters in `text`: a name such as "latin", `OTHER_SCRIPT`, or None without letters."""
    counts = Counter(_get_letter_script(character) for character in text if character.isalpha())
    return counts.most_common(1)[0][0] if counts else None


@cache
def _get_letter_script(letter: str) -> str:
    return SCRIPTS_BY_NAME_PREFIX.get(unicodedata.name(letter, "").partition(" ")[0], OTHER_SCRIPT)
