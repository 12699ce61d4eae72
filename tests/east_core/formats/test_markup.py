import pytest
from lxml import etree, html

from east_core import ErrorCode, FileError, build_document
from east_core.detection.rows import make_error_row
from tests.support.documents import make_row

URI = '/a; b "c"\x1b\udce9.tif'
MARKUP = ["</span><script>", "&amp;", '"]]>', "a\x00b"]
EXPECTED_WORDS = ["</span><script>", "&amp;", '"]]>', "a", "b", "7", "DAY", "שלום"]
ROWS = [
    make_row([MARKUP, ["7 DAY", ""]], uri=URI),
    make_error_row(FileError(ErrorCode.CORRUPT, "corrupt"), URI, page=1),
    make_row([], uri=URI, page=2),
    make_row([["שלום"]], uri=URI, page=3, angle=90),
]


@pytest.mark.parametrize("parse", [etree.fromstring, html.fromstring])
def test_hocr_keeps_markup_as_text_and_has_every_page(parse):
    root = parse(build_document(ROWS, "hocr"))
    pages, words = root.xpath("/*/*/*[@class='ocr_page']"), root.xpath("//*[@class='ocr_line']/*[@class='ocrx_word']")
    assert [word.text for word in words] == EXPECTED_WORDS
    assert [page.get("title").split(";")[2] for page in pages] == [f" ppageno {index}" for index in range(4)]
    assert [word.get("title") for word in words[5:7]] == [
        "bbox 170 190 181 210; x_wconf 75",
        "bbox 192 190 225 210; x_wconf 75",
    ]
    assert dict(words[-1].getparent().attrib) == {
        "class": "ocr_line",
        "id": "page_3_0_0",
        "title": "bbox 320 70 340 114; textangle 270",
        "dir": "rtl",
    }


def test_alto_keeps_markup_as_text_and_matches_the_schema(shared_directory):
    schema = etree.parse(shared_directory / "data/alto/alto-4-4.xsd")
    # The schema imports XLink from another host, for attributes that east does not write.
    for element in schema.xpath("//*[local-name()='import' or starts-with(@ref, 'xlink:')]"):
        element.getparent().remove(element)
    root = etree.fromstring(build_document(ROWS, "alto"))
    etree.XMLSchema(schema).assertValid(root)
    strings = root.findall(".//{*}String")
    assert [string.get("CONTENT") for string in strings] == EXPECTED_WORDS
    assert [strings[6].get(name) for name in ("HPOS", "VPOS", "WIDTH", "HEIGHT")] == ["192", "190", "33", "20"]


def test_rows_of_the_first_release_give_their_boxes():
    row = make_row([["one", "two"]])
    row["detections"] = [{name: box[name] for name in ("quad", "score", "line")} for box in row["detections"]]
    del row["text"], row["rotation"]
    assert [string.get("HPOS") for string in etree.fromstring(build_document([row], "alto")).iter("{*}String")] == [
        "170",
        "206",
    ]


def test_text_has_a_form_feed_between_pages():
    assert build_document(ROWS[1:], "text").decode().split("\f") == ["\n", "\n", ROWS[3]["text"] + "\n"]
