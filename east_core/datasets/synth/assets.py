"""The fonts, words and backgrounds that images are rendered from."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from random import Random
from typing import NamedTuple

from east_core.datasets.synth.fonts import AssetFile, Font, list_bundled_fonts
from east_core.datasets.synth.writing_systems import ACCENTED_LATIN, WRITING_SYSTEMS, generate_pseudoword
from east_core.errors import EastError
from east_core.scripts import OTHER_SCRIPT, detect_script

PSEUDOWORD_COUNT = 4000  # for each script
COVERAGE_SAMPLE_SIZE = 200  # words
MIN_SCRIPT_FRACTION = 0.05  # of a word list; rarer scripts stay mixed into the list's main script
ENGLISH_WORDS = (  # noqa: SIM905
    "a I an as at be by if in is it no of on or to up we all and are but for new not off our per the via you "
    "cash date exit from item name open page sale shop that this will with order price store total street & +"
).split()


class Vocabulary(NamedTuple):
    """The words of one language, and the fonts that can render most of them."""

    script: str
    words: Sequence[str]
    """Sampled uniformly, so a repeated word is more frequent."""
    fonts: Sequence[Font]
    handwriting_fonts: Sequence[Font]


@dataclass(frozen=True)
class Assets:
    """Everything that rendering samples from. Create it with `build_assets`."""

    vocabularies: dict[str, list[Vocabulary]]
    """By script name."""
    icon_fonts: Sequence[Font]
    backgrounds: Sequence[AssetFile]
    """Photographs without text; may be empty."""

    def iter_vocabularies(self) -> Iterator[Vocabulary]:
        """Yield the vocabularies of all scripts."""
        return (vocabulary for vocabularies in self.vocabularies.values() for vocabulary in vocabularies)


def build_assets(
    fonts: Sequence[Font] = (),
    handwriting_fonts: Sequence[Font] = (),
    word_lists: Sequence[Sequence[str]] = (),
    backgrounds: Sequence[AssetFile] = (),
) -> Assets:
    """Group words by script and match them with the fonts that can render them. Other words are dropped.

    Args:
        fonts: default: the bundled fonts.
        handwriting_fonts: without any for a script, handwriting is simulated with `fonts`.
        word_lists: one list for each language. Default: pseudowords in every script.

    Raises:
        EastError: a file is not a font, or the fonts can render none of the words.
    """
    fonts = fonts or list_bundled_fonts()
    vocabularies = defaultdict(list)
    for word_list in word_lists or _generate_word_lists():
        for script, words in _group_by_script(word_list).items():
            matching_fonts = _select_fonts(fonts, words)
            if matching_fonts:
                vocabulary = Vocabulary(script, words, matching_fonts, _select_fonts(handwriting_fonts, words))
                vocabularies[script].append(vocabulary)
    if not vocabularies:
        raise EastError("the fonts can render none of the words; add --fonts for their script")
    icon_fonts = [font for font in fonts if font.load().icons]
    return Assets(dict(vocabularies), icon_fonts, backgrounds)


@cache
def load_bundled_assets() -> Assets:
    """Return the default assets: the bundled fonts, with pseudowords in the five scripts that they cover."""
    return build_assets()


def _generate_word_lists() -> Iterator[list[str]]:
    """Yield a list of pseudowords for each script, with three English-like lists and an accented one for Latin."""
    rng = Random(0)
    for _ in range(3):
        yield [generate_pseudoword(rng) for _ in range(PSEUDOWORD_COUNT)] + ENGLISH_WORDS * 40
    other_systems = [system for script, system in WRITING_SYSTEMS.items() if script not in ("latin", OTHER_SCRIPT)]
    for system in (ACCENTED_LATIN, *other_systems):
        yield [generate_pseudoword(rng, system) for _ in range(PSEUDOWORD_COUNT)]


def _group_by_script(words: Sequence[str]) -> dict[str, list[str]]:
    """Split `words` by script. Words without letters, and those of rare scripts, join the largest group."""
    scripts = {word: detect_script(word) for word in set(words)}
    groups = defaultdict(list)
    for word in words:
        groups[scripts[word]].append(word)
    main_script = max(filter(None, groups), key=lambda script: len(groups[script]), default="latin")
    merged: dict[str, list[str]] = defaultdict(list)
    for script, group in groups.items():
        merged[script if script and len(group) >= MIN_SCRIPT_FRACTION * len(words) else main_script] += group
    return merged


def _select_fonts(fonts: Sequence[Font], words: Sequence[str]) -> list[Font]:
    """Return the fonts that can render over half of `words`, and nearly as many of them as the best font."""
    sample = words[:: 1 + len(words) // COVERAGE_SAMPLE_SIZE]
    counts = [sum(map(font.can_render, sample)) for font in fonts]
    min_count = max(len(sample) / 2, 0.8 * max(counts, default=0))
    return [font for font, count in zip(fonts, counts, strict=True) if count >= min_count]
