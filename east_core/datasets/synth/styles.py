"""Text styles: a font with its size, spacing and effect, and the distribution of tokens written in it."""

import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from random import Random

from east_core.datasets.synth.assets import Assets, Vocabulary
from east_core.datasets.synth.fonts import Font
from east_core.datasets.synth.tokens import add_punctuation, generate_long_token, generate_number
from east_core.datasets.synth.writing_systems import NASTALIQ, WRITING_SYSTEMS, WritingSystem

MAX_TOKEN_ATTEMPTS = 5
NASTALIQ_PROBABILITY = 0.3  # of Arabic styles: few fonts have it, but most Urdu is printed in it
CASE_TRANSFORMS: list[Callable[[str], str]] = [str, str.capitalize, str.upper]
CJK_PUNCTUATION = "，。、"  # noqa: RUF001


class TextEffect(Enum):
    """A modification of the glyphs."""

    NONE = auto()
    BOLD = auto()
    UNDERLINE = auto()
    DOT_MATRIX = auto()
    FADED = auto()
    HANDWRITTEN = auto()


EFFECT_WEIGHTS = {
    TextEffect.NONE: 81,
    TextEffect.BOLD: 4,
    TextEffect.UNDERLINE: 4,
    TextEffect.DOT_MATRIX: 7,
    TextEffect.FADED: 4,
}


@dataclass(frozen=True)
class TextStyle:
    """The appearance and content of a block of text."""

    font: Font
    size: int
    """Pixels per em."""
    words: Sequence[str] = ()
    system: WritingSystem = WRITING_SYSTEMS["latin"]
    transform_case: Callable[[str], str] = str
    stretch: float = 1
    """The horizontal scale; below 1 is condensed."""
    slant: float = 0
    """The horizontal shear; positive leans right."""
    word_spacing: float = 1
    """In widths of the font's space character."""
    letter_spacing_em: float = 0
    line_height_em: float = 1.2
    effect: TextEffect = TextEffect.NONE
    dots_per_em: float = 10
    """The resolution of `TextEffect.DOT_MATRIX`."""
    number_probability: float = 0.08
    long_token_probability: float = 0.015
    isolated_character_probability: float = 0.03
    """For each position between two tokens of a line."""

    def sample_token(self, rng: Random, max_length_em: float) -> str | None:
        """Return a random token that the font can render, or None if several attempts fail.

        `max_length_em` limits the runs of scripts without spaces; other tokens may be longer.
        """
        for _ in range(MAX_TOKEN_ATTEMPTS):
            value = rng.random()
            if value < self.long_token_probability:
                text = generate_long_token(rng)
            elif value < self.long_token_probability + self.number_probability:
                text = generate_number(rng)
            elif self.system.has_spaces:
                text = add_punctuation(rng, self.transform_case(rng.choice(self.words)))
            else:
                text = self._sample_run(rng, max_length_em)
            if text and self.font.can_render(text):
                return text
        return None

    def _sample_run(self, rng: Random, max_length_em: float) -> str:
        """Concatenate words to a short phrase or to a whole line."""
        character_width_em = (0.55 if self.system.is_complex else 1) * self.stretch + self.letter_spacing_em
        max_length = int(max_length_em / character_width_em)
        target_length = min(max_length, rng.choice([rng.randint(1, 6), rng.randint(2, 14), max_length]))
        has_punctuation = target_length > 14 and not self.system.is_complex
        text = ""
        for word in rng.choices(self.words, k=max(0, 2 * target_length)):
            word += rng.choice(CJK_PUNCTUATION) if has_punctuation and rng.random() < 0.08 else ""
            if len(text) >= target_length:
                break
            if len(text) + len(word) <= max_length and self.font.can_render(word):
                text += word
        return text


class StyleSampler:
    """Samples the text styles of one image, which share a language.

    Args:
        script: a key of `assets.vocabularies`. Default: sampled by `WritingSystem.weight`.
    """

    def __init__(self, rng: Random, assets: Assets, script: str | None = None) -> None:
        self.rng, self.assets = rng, assets
        scripts = list(assets.vocabularies)
        script = script or rng.choices(scripts, [WRITING_SYSTEMS[name].weight for name in scripts])[0]
        self.vocabulary = rng.choice(assets.vocabularies[script])
        is_latin_available = script != "latin" and "latin" in assets.vocabularies
        self._latin_vocabulary = rng.choice(assets.vocabularies["latin"]) if is_latin_available else self.vocabulary

    def sample_style(self, size: float, *, is_display: bool = False, allow_latin: bool = True) -> TextStyle:
        """Return a printed style, or occasionally a handwritten one, of about `size` pixels per em.

        Args:
            is_display: for headings and signs, with more capitals and letter spacing.
            allow_latin: use Latin for 15% of the styles of a non-Latin image.
        """
        rng = self.rng
        vocabulary = self._latin_vocabulary if allow_latin and rng.random() < 0.15 else self.vocabulary
        if vocabulary.handwriting_fonts and size >= 14 and rng.random() < 0.07:
            return self._make_handwritten(self._sample_printed_style(vocabulary, size, is_display), vocabulary)
        return self._sample_printed_style(vocabulary, size, is_display)

    def sample_handwriting_style(self, size: float) -> TextStyle:
        """Return a handwritten style: in the image's language if that has handwriting fonts, otherwise in Latin."""
        vocabulary = self.vocabulary if self.vocabulary.handwriting_fonts else self._latin_vocabulary
        return self._make_handwritten(self._sample_printed_style(vocabulary, size, False), vocabulary)

    def sample_monospaced_style(self, size: float) -> TextStyle:
        """Return the style of a receipt printer or a typewriter: Latin, and monospaced if there is such a font."""
        rng, vocabulary = self.rng, self._latin_vocabulary
        fonts = [font for font in vocabulary.fonts if font.load().is_monospaced] or vocabulary.fonts
        style = self._sample_printed_style(vocabulary._replace(fonts=fonts), size, is_display=True)
        return replace(
            style,
            word_spacing=rng.uniform(1.15, 1.5),  # with the side bearings of the glyphs around a space
            letter_spacing_em=rng.choice([0, 0, 0.08]),
            isolated_character_probability=0.12,
        )

    def sample_digit_font(self, preferred: Font) -> Font:
        """Return `preferred` if it has digits, otherwise a Latin font if there is one."""
        return preferred if preferred.can_render(string.digits) else self.rng.choice(self._latin_vocabulary.fonts)

    def _sample_printed_style(self, vocabulary: Vocabulary, size: float, is_display: bool) -> TextStyle:
        rng, system, is_latin = self.rng, WRITING_SYSTEMS[vocabulary.script], vocabulary.script == "latin"
        size = max(10 if is_latin else 12, round(size))
        dots_per_em = rng.uniform(9, 14) * (1 if is_latin else 1.4)
        [effect] = rng.choices(list(EFFECT_WEIGHTS), list(EFFECT_WEIGHTS.values()))
        if effect in (TextEffect.BOLD, TextEffect.DOT_MATRIX) and size < 2 * dots_per_em:
            effect = TextEffect.NONE
        min_stretch = 1 if effect == TextEffect.DOT_MATRIX else 0.65 if size > 16 else 0.85
        has_letter_spacing = not system.is_complex and rng.random() < (0.15 if is_display else 0.015)
        font, word_spacing = rng.choice(vocabulary.fonts), rng.triangular(0.9, 2.2, 1.0)
        if vocabulary.script == "arabic" and rng.random() < NASTALIQ_PROBABILITY:
            font = rng.choice([font for font in vocabulary.fonts if font.load().is_nastaliq] or [font])
        if font.load().is_nastaliq:
            system, word_spacing = NASTALIQ, 0.75 * word_spacing
        extra_line_height_em = 0.35 + system.extra_ascent_em if system.is_complex else 0 if is_latin else 0.1
        return TextStyle(
            font=font,
            size=size,
            words=vocabulary.words,
            system=system,
            transform_case=rng.choices(CASE_TRANSFORMS, (1, 2, 3) if is_display else (5, 1, 1))[0],
            stretch=rng.choice([1, rng.uniform(min_stretch, 1.15)]),
            slant=rng.uniform(-0.1, 0.3) if rng.random() < 0.04 else 0,
            word_spacing=word_spacing,
            letter_spacing_em=rng.uniform(0.3, 1) ** 3 if has_letter_spacing else 0,
            line_height_em=rng.triangular(1.1, 2.0, 1.15) + extra_line_height_em,
            effect=effect,
            dots_per_em=dots_per_em,
        )

    def _make_handwritten(self, style: TextStyle, vocabulary: Vocabulary) -> TextStyle:
        font = self.rng.choice(vocabulary.handwriting_fonts or vocabulary.fonts)
        slant = self.rng.uniform(-0.15, 0.45)
        return replace(style, font=font, effect=TextEffect.HANDWRITTEN, slant=slant, letter_spacing_em=0)
