"""The typographic properties of each script, and pseudowords in it."""

from random import Random
from typing import NamedTuple

from east_core.scripts import OTHER_SCRIPT


class WritingSystem(NamedTuple):
    """How one script is sampled and typeset."""

    weight: float
    """The relative frequency of images in this script."""
    consonants: str
    vowels: str
    """These two are the letters of pseudowords. Frequent letters are repeated."""
    mean_word_length: float = 5.5
    has_vowel_signs: bool = False
    """Whether `vowels` are combining marks, which must follow a consonant."""
    is_complex: bool = False
    """Whether letters join or stack. Such text gets no letter spacing, and more line spacing."""
    is_right_to_left: bool = False
    has_spaces: bool = True
    """If False, one box covers a run of several words."""
    extra_ascent_em: float = 0
    """How much higher words reach than those of other complex scripts."""


WRITING_SYSTEMS = {
    "latin": WritingSystem(50, "bccddfgghhjklllmmnnnppqrrrsssttttvwxyz", "aaaeeeeiiiooouuy"),
    "cyrillic": WritingSystem(5, "бввгджзккллммнннпррссттфхцчш", "ааееииооуыюя"),
    "greek": WritingSystem(3, "βγδζθκκλμννξπρσσττφχ", "ααεεηιιοουωάέίό"),
    "arabic": WritingSystem(
        8, "ببتتثجحخددذررزسشصضطعغففقكلللممننه", "اااأوويي", 4.5, is_complex=True, is_right_to_left=True
    ),
    "hebrew": WritingSystem(4, "בבגדזחטכללממננסעפצקררששתת", "אההוויי", 4.5, is_complex=True, is_right_to_left=True),
    "devanagari": WritingSystem(5, "ककखगचजटडततथदधननपबभममयररलवशसह", "ाािीुूेेैों्", 5, True, True),
    "bengali": WritingSystem(3, "ককখগচছজটততথদধননপববভমযররলশষসহ", "াািিীুেেো্", 5, True, True),
    "tamil": WritingSystem(2, "ககசடணததநபபமயரலவழளறன", "ாிிீுுெேை்்்", 7, True, True),
    "thai": WritingSystem(4, "กกขคงงจชดตทนนบปพมยรรลวสหอ", "าาัิีืุู่้ะ", 4.5, True, True, has_spaces=False),
    "cjk": WritingSystem(
        12,
        "的一是不了人我在有他中大来上国到子和地出道也年得就那要下以生会自去之家学可里小心多天而能好都然日于起成事只作当想"
        "看文手十用主行方又如前所本面公同三已老从使知民分将外但身高回二理美点月明其全情部正名定女力等很最新打便位因重被走四",
        "あいうかがきくこしすたてとなにのはまもらりるをんアイクスタトラリルン",
        2,
        has_spaces=False,
    ),
    "hangul": WritingSystem(
        4,
        "가각간감강거경계공관구국그금기나내노누다단당대도동드라러로리마만명무문물미바반방보부비사상생서선성세소수시신",
        "은는이을를에의고지한하해요일있정제주중학합회",
        3,
    ),
    OTHER_SCRIPT: WritingSystem(10, "", "", is_complex=True),
}
NASTALIQ = WRITING_SYSTEMS["arabic"]._replace(extra_ascent_em=0.7)
ACCENTED_LATIN = WRITING_SYSTEMS["latin"]._replace(
    consonants=WRITING_SYSTEMS["latin"].consonants + "çñß", vowels=WRITING_SYSTEMS["latin"].vowels + "áàäéèíóöüå"
)


def generate_pseudoword(rng: Random, system: WritingSystem = WRITING_SYSTEMS["latin"]) -> str:
    """Return random letters of `system`, with realistic length and alternation of consonants and vowels."""
    letters, is_vowel = [], not system.has_vowel_signs and rng.random() < 0.3
    for _ in range(max(1, round(system.mean_word_length * rng.lognormvariate(0, 0.38)))):
        letters.append(rng.choice(system.vowels if is_vowel else system.consonants))
        is_vowel = rng.random() < ((0 if system.has_vowel_signs else 0.15) if is_vowel else 0.7)
    return "".join(letters)
