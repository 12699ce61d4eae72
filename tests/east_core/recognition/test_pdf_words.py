"""A PDF's own text, as the source of a page's text."""

import io

import pypdf
import pytest
from pypdf.generic import DictionaryObject, FloatObject, NameObject, RectangleObject, StreamObject

from east_core import Detector
from east_core.recognition.loading import load_recognizer
from tests.support.pages import RenderedPage, encode_pil_image

SENTENCE = "Total due today 181.51"
SHIFTED_LETTERS = b"""/CIDInit /ProcSet findresource begin 12 dict begin begincmap
1 begincodespacerange <00> <FF> endcodespacerange 2 beginbfrange <20> <60> <0020> <61> <77> <0064> endbfrange
endcmap end end"""


def show_text(text, y=80, x=20, font="Valid", state=""):
    return f"q {state} BT /{font} 14 Tf {x} {y} Td ({text}) Tj ET Q "


def encode_pdf(content, image_words=(), rotation=0, page_entries=()):
    """Return a page of 240 x 120 points with `content` over an image that shows `image_words` at the bottom."""
    image = RenderedPage(720, 360).line(60, 260, 42, image_words).image
    writer = pypdf.PdfWriter(io.BytesIO(encode_pil_image(image, "PDF", resolution=216)))
    page, fonts = writer.pages[0].rotate(rotation), DictionaryObject()
    for name in ("/Valid", "/Broken"):
        entries = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
        fonts[NameObject(name)] = DictionaryObject(
            {NameObject(key): NameObject(value) for key, value in entries.items()}
        )
    character_map, stream = StreamObject(), StreamObject()
    character_map.set_data(SHIFTED_LETTERS)
    fonts["/Broken"][NameObject("/ToUnicode")] = writer._add_object(character_map)
    page["/Resources"][NameObject("/Font")] = fonts
    page.update({NameObject(key): value for key, value in dict(page_entries).items()})
    stream.set_data(f"q 240 0 0 120 0 0 cm /image Do Q {content}".encode())
    page.replace_contents(stream)
    return writer.write(io.BytesIO())[1].getvalue()


@pytest.fixture(scope="module")
def read_row():
    detector = Detector(recognizer=load_recognizer("rapidocr"))
    return lambda data, **options: next(detector.rows(data, **options))


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_visible_text_comes_from_the_pdf(read_row, rotation):
    entries = {"/CropBox": RectangleObject([10, 40, 230, 115]), "/UserUnit": FloatObject(1.2)}
    row = read_row(encode_pdf(show_text(SENTENCE), rotation=rotation, page_entries=entries))
    assert (row["text"], row["text_source"], row["text_score"]) == (SENTENCE, "pdf", 1)


def test_option_turns_the_pdf_text_off(read_row):
    row = read_row(encode_pdf(show_text(SENTENCE)), pdf_text=False)
    assert (row["text"], row["text_source"]) == (SENTENCE, "recognizer")


@pytest.mark.parametrize(
    "other_content",
    [
        pytest.param("", id="image"),
        pytest.param(show_text("harbour lodger", y=20, state="3 Tr"), id="invisible OCR layer"),
        pytest.param(show_text("_" * 16, y=17), id="blank of a form"),
    ],
)
def test_text_of_an_image_is_recognized(read_row, other_content):
    row = read_row(encode_pdf(show_text(SENTENCE) + other_content, ["harbour", "ledger"]))
    assert (row["text"].replace("_", "").split(), row["text_source"]) == (
        [*SENTENCE.split(), "harbour", "ledger"],
        "mixed",
    )


def test_font_with_a_broken_character_map_is_recognized(read_row):
    row = read_row(encode_pdf(show_text(SENTENCE) + show_text("paper garden 20471", y=40, font="Broken")))
    assert (row["text"].split(), row["text_source"]) == ([*SENTENCE.split(), "paper", "garden", "20471"], "mixed")


@pytest.mark.parametrize(
    "hidden_content",
    [
        pytest.param(show_text("Pin", x=76) + "74 74 24 20 re f ", id="under a black bar"),
        pytest.param(show_text("Pin", x=76, state="1 g"), id="white"),
        pytest.param(show_text("Pinot", x=104) + "q 1 g 100 70 60 30 re f Q ", id="covered and overprinted"),
    ],
)
def test_hidden_text_is_left_out(read_row, hidden_content):
    row = read_row(encode_pdf(hidden_content + show_text("Account") + show_text("closed today", x=104)))
    assert [word for word in row["text"].split() if word.isalpha()] == ["Account", "closed", "today"]


def test_script_that_the_recognizer_lacks_comes_from_the_pdf(read_row):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    text, figure = "Договор аренды между двумя людьми", Figure((5, 1))
    figure.text(0.05, 0.5, text, size=14)
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(file := io.BytesIO(), format="pdf")
    row = read_row(file.getvalue())
    assert (row["text"], row["text_source"], row["warning_code"]) == (text, "pdf", None)
