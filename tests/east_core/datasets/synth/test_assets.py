import pytest

from east_core.datasets.synth import Kind, render_sample
from east_core.datasets.synth.assets import build_assets
from east_core.datasets.synth.writing_systems import WRITING_SYSTEMS
from east_core.errors import EastError
from east_core.model.orientation import SCRIPTS
from tests.support.fonts import get_bundled_font, make_block_font

LATIN_FONT, DEJAVU = get_bundled_font("cmr10.ttf"), get_bundled_font("DejaVuSans.ttf")


def test_words_are_grouped_by_script_and_matched_with_fonts():
    assets = build_assets([LATIN_FONT, DEJAVU], word_lists=[["привет", "мир", "hello", "42"], ["ვაშლი"], ["漢字"]])

    assert {item.script: (list(item.words), list(item.fonts)) for item in assets.iter_vocabularies()} == {
        "cyrillic": (["привет", "мир", "42"], [DEJAVU]),
        "latin": (["hello"], [LATIN_FONT, DEJAVU]),
        "other": (["ვაშლი"], [DEJAVU]),
    }


def test_rare_script_gets_no_vocabulary_of_its_own():
    assert list(build_assets([DEJAVU], word_lists=[["hello"] * 50 + ["λόγος"]]).vocabularies) == ["latin"]


def test_pseudowords_cover_every_script_that_has_a_font(tmp_path):
    letters = "".join(system.consonants + system.vowels for system in WRITING_SYSTEMS.values())
    assert set(build_assets([make_block_font(tmp_path, letters)]).vocabularies) == set(SCRIPTS)


def test_handwriting_uses_handwriting_fonts(tmp_path):
    assets = build_assets([DEJAVU], [make_block_font(tmp_path, "abAB")], [["ab"]])
    texts = render_sample(0, assets, 512, [Kind.HANDWRITING]).texts
    assert {text.lower() for text in texts} == {"ab"}  # that font has no digits or punctuation


def test_empty_glyph_does_not_count_as_coverage(tmp_path):
    font = make_block_font(tmp_path, "日", empty_characters="本")
    assert (font.can_render("日"), font.can_render("本")) == (True, False)


@pytest.mark.parametrize("name", ["cmex10.ttf", "cmsy10.ttf", "STIXSizOneSymReg.ttf"])
def test_symbol_fonts_alone_are_rejected(name):
    with pytest.raises(EastError, match="can render none of the words"):
        build_assets([get_bundled_font(name)])
