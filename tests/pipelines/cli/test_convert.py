import io
import json
import os
import tarfile
import zipfile
from contextlib import closing
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from east_core import Detector
from east_core.detection.rows import make_error_row
from east_core.errors import ErrorCode, FileError
from pipelines import results
from pipelines.batch.workers.isolated_detector import IsolatedDetector
from pipelines.batch.workers.memory_limit import MemoryLimit
from pipelines.convert import driver
from pipelines.storage import Location
from tests.support import require_executable
from tests.support.batch_run import LocalRun
from tests.support.documents import extract_with_pdfium, make_row, render_page
from tests.support.pages import RenderedPage, encode_pil_image

BLANK_PAGE = Image.new("L", (600, 400), 255)


def write_inputs(*names):
    """Write a blank image for each name, and return its row, whose only word is its index."""
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        BLANK_PAGE.save(name, "PDF" if name.endswith(".pdf") else "PNG")
    return [make_row([[f"word{index}"]], uri=str(Path(name).absolute())) for index, name in enumerate(names)]


def write_rows(rows):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_documents(directory="out"):
    location = Location.parse(directory)
    files = {entry.location.relative_to(location): entry.location for entry in location.walk()}
    return {name: file.read_bytes() for name, file in files.items() if not name.startswith(".east-convert/")}


def read_words(directory="out"):
    return {name: [text for text, _ in extract_with_pdfium(data)] for name, data in read_documents(directory).items()}


def convert(east, to, *arguments):
    return east("convert", "rows.jsonl", "--to", to, "-o", "out", *arguments)


def test_each_input_gets_its_own_document_under_its_relative_path(east):
    write_rows(
        write_inputs("in/a/x.png", "in/b/x.png", "in/x.png.pdf", "in/x.png", "in/x.pdf", "in/x", "in/caf\udce9.png")
    )
    assert convert(east, "pdf").exit_code == 0
    names = ["a/x.png.pdf", "b/x.png.pdf", "x.png.pdf.pdf", "x.png.pdf", "x.pdf", "x.pdf.pdf", "caf\udce9.png.pdf"]
    assert read_words() == {name: [f"word{index}"] for index, name in enumerate(names)}
    for to, name in ("text", "x.pdf.txt"), ("hocr", "x.pdf.hocr"), ("alto", "x.pdf.xml"):
        assert convert(east, to).exit_code == 0
        assert b"word4" in read_documents()[name]


def test_odd_member_names_stay_inside_the_directory_and_distinct(east):
    members = ["x", "x", "../x", "../../../x", f"{Path.cwd()}/x", "a//x", "a/x", "", "..", "x\0", ".east-convert/x"]
    members += ["n" * 300 + "1", "n" * 300 + "2", "d" * 300 + "/x", "d/" * 3000 + "x"]
    write_rows(make_row([[f"word{index}"]], uri="/shard.tar", member=name) for index, name in enumerate(members))
    assert convert(east, "text").exit_code == 0
    documents = read_documents()
    assert sorted(documents.values()) == sorted(b"word%d\n" % index for index in range(len(members)))
    assert all(name.startswith("shard.tar") for name in documents)
    assert sorted(os.listdir()) == ["out", "rows.jsonl"]  # noqa: PTH208


def test_rerun_writes_only_what_is_missing_or_changed_and_keeps_the_names(east):
    rows = write_inputs("in/a/1.png", "in/a/2.png", "in/a/3.png", "in/b/4.png")
    write_rows(rows[:3])
    convert(east, "text")
    Path("out/1.png.txt").unlink()
    rows[1]["text"] = "corrected"
    write_rows(rows)
    assert "3 written, 1 unchanged, 0 failed" in convert(east, "text").stderr
    expected = {
        "1.png.txt": b"word0\n",
        "2.png.txt": b"corrected\n",
        "3.png.txt": b"word2\n",
        "b/4.png.txt": b"word3\n",
    }
    assert read_documents() == expected

    Location.parse("out/.east-convert").delete()
    write_rows(rows[:3])
    assert convert(east, "text").exit_code == 0  # equal contents need no record


def test_edited_document_and_document_of_another_input_are_kept(east):
    first, second = write_inputs("a/x.png", "b/x.png")
    write_rows([first])
    convert(east, "text")
    write_rows([second])
    assert "the document of another input" in convert(east, "text").stderr

    Path("out/x.png.txt").write_text("proofread")
    write_rows([first])
    assert convert(east, "text").exit_code == 0
    write_rows([first | {"text": "new"}])
    assert "was edited after east wrote it" in convert(east, "text").stderr
    assert read_documents() == {"x.png.txt": b"proofread"}


def test_failed_inputs_are_named_and_the_others_are_converted(east):
    rows = write_inputs("in/changed.png", "in/gone.png", "in/good.png")
    write_rows(
        [*rows, make_error_row(FileError(ErrorCode.EMPTY, "the file is empty"), str(Path("in/e.png").absolute()))]
    )
    earlier_time = Path("rows.jsonl").stat().st_mtime_ns
    while Path("in/changed.png").stat().st_ctime_ns <= earlier_time:  # file times advance in ticks
        os.utime("in/changed.png", (0, 0))
    Path("in/gone.png").unlink()
    result = convert(east, "pdf")
    assert (result.exit_code, read_words()) == (1, {"good.png.pdf": ["word2"]})
    for message in "changed.png: the file has changed", "gone.png: no such file", "e.png: the file is empty":
        assert message in result.stderr


def test_rows_out_of_order_are_reported(east):
    write_rows([make_row([], uri="/a.tif"), make_row([], uri="/b.tif"), make_row([], uri="/a.tif", page=1)])
    assert "a.tif: its rows are incomplete, or are not sorted" in convert(east, "text").stderr


def test_pdf_does_not_replace_its_input(east):
    write_rows(write_inputs("out/scan.pdf"))
    expected = read_documents()
    assert "both an input and an output" in convert(east, "pdf").stderr
    assert read_documents() == expected


def test_rows_without_text_are_rejected_before_anything_is_written(east):
    write_rows([make_row([]) | {"text": None}])
    result = convert(east, "text")
    assert (result.exit_code, "--recognizer" in result.stderr, Path("out").exists()) == (1, True, False)


@pytest.mark.slow
def test_detect_writes_the_pdfs_of_convert_and_does_not_read_them_as_inputs(east):
    require_executable("tesseract")
    Path("in").mkdir()
    RenderedPage(400, 100).line(20, 30, 30, ["harbour", "window"]).image.save("in/scan.png")
    for _ in range(2):
        result = east("detect", "in", "--recognizer", "tesseract", "--pdf", "in/pdfs", "-o", "rows.jsonl")
        assert (result.exit_code, read_words("in/pdfs")) == (0, {"scan.png.pdf": ["harbour", "window"]})
    convert(east, "pdf")
    assert read_documents() == read_documents("in/pdfs")
    assert east("detect", "in", "--pdf", "out").exit_code == 2


@pytest.mark.slow
def test_batch_output_gives_the_pdf_of_each_file_and_shard_member(east):
    require_executable("tesseract")
    words = ["harbour", "window", "garden", "market", "bridge", "silver"]
    images = [encode_pil_image(RenderedPage(300, 100).line(20, 30, 30, [word]).image, "PNG") for word in words]
    Path("in").mkdir()
    with tarfile.open("in/shard.tar", "w") as archive:
        member = tarfile.TarInfo("./a.png")
        member.size = len(images[0])
        archive.addfile(member, io.BytesIO(images[0]))
    with zipfile.ZipFile("in/shard.zip", "w") as archive:
        archive.writestr("b/c.png", images[1])
    pq.write_table(pa.table({"id": ["same", "same"], "image": images[2:4]}), "in/shard.parquet")
    for name in "caf\udce9.png", "changed.png":
        Path("in", name).write_bytes(images[4])
    create_detector = partial(Detector, threads=1, recognizer="tesseract")
    with closing(IsolatedDetector(create_detector, 600, 1, MemoryLimit(8e9, 8e9))) as detector:
        LocalRun(detector, ["in"], "rows").finish()
    Path("in/changed.png").write_bytes(images[5])

    assert "changed.png: the file has changed" in east("convert", "rows", "--to", "pdf", "-o", "out").stderr
    documents = {extract_with_pdfium(data)[0][0]: (name, data) for name, data in read_documents().items()}
    assert documents.keys() == set(words[:5])
    assert [documents[word][0] for word in words[:2]] == ["shard.tar/a.png.pdf", "shard.zip/b/c.png.pdf"]
    for word, image in zip(words[:5], images, strict=False):
        assert render_page(documents[word][1], size=(300, 100)).tobytes() == Image.open(io.BytesIO(image)).tobytes()
    assert "0 written, 5 unchanged" in east("convert", "rows", "--to", "pdf", "-o", "out").stderr


@pytest.mark.slow
@pytest.mark.parametrize("uses_ray", [False, True], ids=["in process", "on Ray"])
def test_rows_inputs_and_documents_may_be_in_a_bucket(east, s3, uses_ray, monkeypatch, request):
    if uses_ray:
        request.getfixturevalue("ray_cluster")
        monkeypatch.setattr(driver, "MIN_ROWS_FOR_RAY", 1)
    monkeypatch.setattr(results, "JSON_CHUNK_BYTES", 1)
    root = Location.parse(s3)
    rows = [make_row([[f"word{index}"]], uri=f"{root}/in/{index}.png") for index in range(5)]
    for row in rows[:4]:
        Location.parse(row["uri"]).write_bytes(encode_pil_image(BLANK_PAGE, "PNG"))
    (root / "rows.jsonl").write_bytes("".join(json.dumps(row) + "\n" for row in rows).encode())
    for summary in "4 written, 0 unchanged, 1 failed", "0 written, 4 unchanged, 1 failed":
        assert summary in east("convert", root / "rows.jsonl", "--to", "pdf", "-o", root / "out").stderr
    assert read_words(root / "out") == {f"{index}.png.pdf": [f"word{index}"] for index in range(4)}
