"""The Python snippets in the docs run unchanged, and relative links resolve."""

import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from PIL import Image

from east_core import RESULT_SCHEMA
from tests.support import ROOT, require_executable
from tests.support.documents import extract_with_pdfium

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def run_snippet(page, containing):
    Path("examples").symlink_to(ROOT / "examples")
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    [code] = [snippet for snippet in snippets if containing in snippet]
    exec(code, namespace := {})
    return namespace


@pytest.mark.parametrize("page", ["README.md", "docs/detecting.md"])
def test_the_first_example_finds_text(page):
    assert len(run_snippet(page, "page.quads")["page"].quads) > 5


def test_the_recognition_example_reads_the_receipt():
    require_executable("tesseract")
    assert "total" in run_snippet("docs/recognition.md", '"tesseract"')["page"].text.lower()


@pytest.mark.slow
def test_the_document_example_gives_a_searchable_pdf():
    require_executable("tesseract")
    words = extract_with_pdfium(run_snippet("docs/documents.md", "build_document")["pdf"])
    assert "total" in [text.lower() for text, _ in words]


def test_the_custom_recognizer_example_reads_every_box():
    page = run_snippet("docs/recognition.md", "WidthRecognizer")["page"]
    assert page.text.count("px") == len(page.quads) > 5


def test_the_ray_data_example_writes_parquet_that_reads_back(ray_cluster):
    import ray.data

    shutil.copytree(ROOT / "examples", "scans")
    for index in range(20):  # enough for batches without any text
        Image.new("RGB", (64, 64), "white").save(f"scans/blank{index}.png")
    Path("scans/broken.jpg").write_bytes(Path("scans/receipt.jpg").read_bytes()[:300])
    Path("scans/empty.jpg").touch()
    run_snippet("docs/clusters.md", "BatchDetector")

    table = pq.read_table("words")
    assert table.schema.equals(RESULT_SCHEMA)
    rows = {Path(row["uri"]).name: row for row in table.to_pylist()}
    assert (
        len(table) == ray.data.read_parquet(str(Path("words").resolve())).count() == len(list(Path("scans").iterdir()))
    )
    assert len(rows["receipt.jpg"]["detections"]) > 5
    assert (rows["blank0.png"]["detections"], rows["blank0.png"]["error"]) == ([], None)
    assert (rows["broken.jpg"]["error_code"], rows["empty.jpg"]["error_code"]) == ("corrupt", "empty")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
