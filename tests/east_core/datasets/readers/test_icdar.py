import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from east_core.datasets.annotations import LabelFile
from east_core.datasets.formats import read_annotations
from east_core.datasets.options import ReadOptions
from east_core.errors import EastError
from tests.support.labels import read_boxes

OUTLINE = [1, 2, 30, 2, 30, 40, 1, 40]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    outline=st.lists(st.integers(-50, 5000), min_size=8, max_size=8),
    separator=st.sampled_from([",", ", ", ";", "\t", " ", "|", " , "]),
    text=st.text("ab,; 019é", max_size=12),
)
def test_icdar_lines_round_trip_with_any_separator(outline, separator, text):
    assert read_boxes("icdar", separator.join([*map(str, outline), f'"{text}"'])) == [(outline, text, False)]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('1 2 30 40 "Footpath"', (OUTLINE, "Footpath", False)),
        ('1, 2, 30, 40, "2015"', (OUTLINE, "2015", False)),
        ("1,2,30,2,30,40,1,40,2015", (OUTLINE, "2015", False)),
        ("1,2,30,2,30,40,1,40,1,888", (OUTLINE, "1,888", False)),
        ("1,2,30,2,30,40,1,40,36,000,000,000", (OUTLINE, "36,000,000,000", False)),
        ("1,2,30,2,30,40,1,40", (OUTLINE, "", False)),
        ("1,2,30,2,30,40,1,40,Latin,###", (OUTLINE, "Latin,###", True)),
        ("1;2;30;2;30;40;1;40;###;;\n;;;;", (OUTLINE, "###;;", True)),
        ('"1","2","30","2","30","40","1","40","###"', (OUTLINE, "###", True)),
        ("1,2,30,2,30,40,1,40,0,20,###", ([*OUTLINE, 0, 20], "###", True)),
        ("1,2,30,2,30,40,1,40,0,30,0,10,arc", ([*OUTLINE, 0, 30, 0, 10], "arc", False)),
    ],
)
def test_icdar_separates_coordinates_from_text(line, expected):
    assert read_boxes("icdar", line) == [expected]


def test_icdar_strips_separator_that_ends_every_line():
    line = "1,2,30,2,30,40,1,40,Yes,\n"
    assert [text for _, text, _ in read_boxes("icdar", line * 2)] == ["Yes", "Yes"]
    assert [text for _, text, _ in read_boxes("icdar", line + line[:-2])] == ["Yes,", "Yes"]


PENTAGON = [444, 325, 497, 321, 499, 340, 449, 346, 442, 349]
HEXAGON_LINE = "10,10,50,5,90,10,90,30,50,25,10,30,arc"


@pytest.mark.parametrize("text", ["human", "2015", "007", "5,b", ""])
def test_five_points_are_polygon_if_another_file_has_polygons(text):
    lines = {"a.txt": ",".join([*map(str, PENTAGON), text]), "b.txt": HEXAGON_LINE}
    files = (LabelFile(name, name, line.encode()) for name, line in lines.items())
    [box] = read_annotations(files, "icdar", ReadOptions())[0].boxes
    assert (box.outline, box.text) == (PENTAGON, text)


def test_zero_padded_text_does_not_truncate_polygon():
    _, (outline, text, _) = read_boxes("icdar", f"{HEXAGON_LINE}\n{HEXAGON_LINE.replace('arc', '007')}")
    assert (len(outline), text) == (12, "007")


@pytest.mark.parametrize("other_line", ["", HEXAGON_LINE])
def test_numbers_far_from_box_are_text(other_line):
    [(outline, text, _), *_] = read_boxes("icdar", f"400,900,600,900,600,930,400,930,27,29,JALAN\n{other_line}")
    assert (len(outline), text) == (8, "27,29,JALAN")


@pytest.mark.parametrize(
    "content",
    [
        'sep=,\n1,2,30,2,30,40,1,40,"a, b"',
        "x1,y1,x2,y2,x3,y3,x4,y4,text\n1,2,30,2,30,40,1,40,a, b",
        'x1, y1, x2, y2, x3, y3, x4, y4, text\n1, 2, 30, 2, 30, 40, 1, 40, "a, b"',
        "x1,y1,x2,y2,x3,y3,x4,y4,text,\n1,2,30,2,30,40,1,40,a, b,",
        'Receipt 7\n\n"X1";"Y1";"X2";"Y2";"X3";"Y3";"X4";"Y4"\n1;2;30;2;30;40;1;40;a, b',
        ',x1,y1,x2,y2,x3,y3,x4,y4,text\n0,1,2,30,2,30,40,1,40,"a, b"',
        "\tx1\ty1\tx2\ty2\tx3\ty3\tx4\ty4\ttext\n0\t1\t2\t30\t2\t30\t40\t1\t40\ta, b",
        'x1,y1,x2,y2,x3,y3,x4,y4,text,language\n1,2,30,2,30,40,1,40,"a, b",en',
        'text,x_0,x_1,x_2,x_3,y_0,y_1,y_2,y_3\n"a, b",1,30,30,1,2,2,40,40',
        'id xmin xmax ymin ymax word\n7  1 30 2 40 "a, b"',
    ],
)
def test_header_determines_the_columns(content):
    assert read_boxes("icdar", content) == [(OUTLINE, "a, b", False)]


def test_ignored_boxes_are_recognized_in_any_column_order():
    rows = ["left,top,right,bottom,text,illegible", "1,2,30,40,###,", "1,2,30,40,a,TRUE", "1,2,30,40,a,0"]
    assert [ignored for _, _, ignored in read_boxes("icdar", "\n".join(rows))] == [True, True, False]


INDEXED_ROWS = "".join(f"{index},1,2,30,2,30,40,1,40,a\n" for index in range(3))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (INDEXED_ROWS, "the first column is a row index"),
        (f"x1,y1,x2,y2,x3,y3,x4,y4,text\n{INDEXED_ROWS}", "the first column is a row index"),
        ("x1,y1,x2,y2,text,language\n1,2,30,40,a,b,en", "line 2: 7 fields, but the header has 6"),
        pytest.param("a" * 200_000, "not a table of boxes", id="long line"),
        ("x1;y1;x2;y2\n1;2,5;30;40", "line 2: expected a number in column y1, found '2,5'"),
        ("x1,y1,x2,y2,x3,z3,x4,y4\n1,2,30,2,30,40,1,40", "line 1: expected 8 numbers, found 0"),
    ],
)
def test_rows_that_would_be_misread_are_rejected(content, message):
    with pytest.raises(EastError, match=message):
        read_boxes("icdar", content)
