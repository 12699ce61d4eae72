"""Searchable PDFs beside OCRmyPDF's: fidelity and size on awkward files, and word recall and CPU time on scans.

Needs `ocrmypdf`, `qpdf` and `pdftotext` on the path.
"""

import io
import json
import resource
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pikepdf
from PIL import Image

from benchmarks.harness import EAST, Comparison, link_files, run_command
from benchmarks.recognition import SETS
from east_core import build_document
from east_core.detection.rows import Row
from east_core.imaging.decoding import open_document
from tests.support.documents import extract_with_pdfium, extract_with_poppler, list_missing_words, make_row, render_page
from tests.support.pages import encode_pil_image

SHARED = Path(__file__).parents[2] / "shared"
AWKWARD_FILES = {
    "cases": "a4_300dpi.png archive.jp2 cmyk.jpg digital.pdf exif_5.jpg exif_6.jpg fax_204x98.tif grey_16.png "
    "group4.tif lossy.webp palette.png phone.heic phone_mpo.jpg progressive.jpg rotate_90.pdf scanned.pdf "
    "three_pages.tiff turned_30.png turned_180.png turned_270.png white_on_clear.png",
    "reported_cases": "pdf_72_dpi_scan.pdf pdf_user_unit.pdf rotated_90.png",
    "archive_cases": "mrc_100_dpi.pdf skew_3_to_7.jpg skew_8_to_15.jpg",
    "data": "dp_bench/pdfs/01030000000001.pdf dp_bench/pdfs/01030000000045.pdf sroie/003.jpg",
}
SCAN_COUNT = 30
FUNSD_PAGE_INCHES, RECEIPT_DPI = 11, 200


def run(work_directory: Path) -> Iterator[Comparison]:
    files = [SHARED / directory / name for directory, names in AWKWARD_FILES.items() for name in names.split()]
    rows, documents = work_directory / "rows.jsonl", work_directory / "documents"
    inputs = link_files(work_directory, files)
    run_command(EAST, "detect", inputs, "--recognizer", "tesseract", "-o", rows, "--pdf", documents)
    yield from check_documents(rows, documents)
    yield compare_sizes(inputs, documents, work_directory / "peer")

    expected_words = write_scans(scans := work_directory / "scans.pdf")
    peer_cpu_s = measure_cpu_seconds("ocrmypdf", scans, peer_pdf := work_directory / "peer.pdf")
    peer_recall = measure_recall(peer_pdf, expected_words)
    for recognizer in ("tesseract", "rapidocr"):
        output, case = work_directory / recognizer, f"{SCAN_COUNT} scans, {recognizer}"
        cpu_s = measure_cpu_seconds(EAST, "detect", scans, "--recognizer", recognizer, "--pdf", output)
        yield Comparison(case, measure_recall(output / scans.name, expected_words), peer_recall, "OCRmyPDF", "recall")
        yield Comparison(f"{case}: CPU time", cpu_s, peer_cpu_s, "OCRmyPDF", "s")


def check_documents(rows_file: Path, documents: Path) -> Iterator[Comparison]:
    """Yield the fractions of pages that look as before, and of words that each extractor finds in their boxes."""
    rows = [json.loads(line) for line in rows_file.read_text().splitlines()]
    extractors = {"pdftotext": extract_with_poppler, "PDFium": extract_with_pdfium}
    changed_pages, missing_counts = [], Counter[str]()
    for row in rows:
        source = Path(row["uri"])
        [document] = documents.glob(f"{source.name}*")
        run_command("qpdf", "--check", document)
        if not _is_rendered_equally(row, source.read_bytes(), document.read_bytes()):
            changed_pages.append(source.resolve().name)
        for name, extract_words in extractors.items():
            missing_counts[name] += len(list_missing_words(row, extract_words(document.read_bytes(), row["page"])))
    fraction, note = 1 - len(changed_pages) / len(rows), f"{len(rows)} pages; differing: {', '.join(changed_pages)}"
    yield Comparison("Pages with the same pixels", fraction, 1, "all", "recall", note=note)
    word_count = sum(len(box["text"].split()) for row in rows for box in row["detections"])
    for name in extractors:
        note = f"{missing_counts[name]} of {word_count:,} are missing"
        yield Comparison(
            f"Words that {name} finds", 1 - missing_counts[name] / word_count, 1, "all", "recall", note=note
        )


def _is_rendered_equally(row: Row, source: bytes, document: bytes) -> bool:
    """Compare with the source as PDFium renders it if it is a PDF, and otherwise as east decodes it."""
    if source.startswith(b"%PDF"):
        return np.array_equal(render_page(source, row["page"]), render_page(document, row["page"]))
    expected = open_document(source).decode(row["page"])
    return np.array_equal(expected, render_page(document, row["page"], expected.shape[1::-1]))


def compare_sizes(inputs: Path, documents: Path, peer_directory: Path) -> Comparison:
    """Compare the growth of the inputs that OCRmyPDF accepts. Without the two flags, it would reject most."""
    peer_directory.mkdir(exist_ok=True)
    growths = []
    for source in sorted(inputs.iterdir()):
        peer_pdf, [document] = peer_directory / f"{source.name}.pdf", documents.glob(f"{source.name}*")
        if not peer_pdf.exists():
            subprocess.run(["ocrmypdf", "--skip-text", "--image-dpi=200", source, peer_pdf], capture_output=True)
        if peer_pdf.exists():
            growths.append([(file.stat().st_size - source.stat().st_size) / 1000 for file in (document, peer_pdf)])
    growth_kb, peer_growth_kb = np.sum(growths, axis=0)
    note = f"{len(growths)} files; east's is larger for {sum(growth > peer_growth for growth, peer_growth in growths)}"
    return Comparison("Growth of the files", growth_kb, peer_growth_kb, "OCRmyPDF", "kB", note=note)


def write_scans(path: Path) -> list[Counter[str]]:
    """Write the held-out FUNSD forms and some SROIE receipts as one PDF without text. Return each page's words."""
    forms, receipts = (sorted((SHARED / "data" / name).glob(SETS[name].file_pattern)) for name in ("funsd", "sroie"))
    pages = []
    for file in forms[len(forms) // 2 :]:
        image = Image.open(file)
        pages.append((image, max(image.size) / FUNSD_PAGE_INCHES, SETS["funsd"].read_labels(file)))
    for file in receipts[len(pages) - SCAN_COUNT :]:
        pages.append((Image.open(file), RECEIPT_DPI, SETS["sroie"].read_labels(file)))
    with pikepdf.new() as pdf:
        for image, dpi, _ in pages:
            png = encode_pil_image(image, "PNG", dpi=(dpi, dpi), compress_level=1)
            with pikepdf.open(io.BytesIO(build_document([make_row([], image.size)], "pdf", png))) as page_pdf:
                pdf.pages.extend(page_pdf.pages)
        pdf.save(path)
    return [Counter(text.casefold().split()) for _, _, text in pages]


def measure_recall(pdf: Path, expected_words: list[Counter[str]]) -> float:
    """Return the fraction of the labeled words that pdftotext finds on their page, ignoring case as a search does."""
    pages = run_command("pdftotext", pdf, "-").stdout.casefold().split("\f")
    match_count = sum(
        (Counter(page.split()) & words).total() for page, words in zip(pages, expected_words, strict=False)
    )
    return match_count / sum(words.total() for words in expected_words)


def measure_cpu_seconds(*arguments: object) -> float:
    """Return the CPU time of a program and of the children that it waited for."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run_command(*arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
