"""`east detect` as a whole process."""

import io
import shutil
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pypdf

from benchmarks import inputs
from benchmarks.harness import (
    EAST,
    Comparison,
    list_icdar_images,
    measure_baseline_throughput,
    measure_median_time,
    run_command,
    scale_count,
)
from east_core.imaging.decoding import open_document


def run(work_directory: Path) -> Iterator[Comparison]:
    for name, arguments, goal_s in (
        ("east --help", ["--help"], 0.3),
        ("east detect, one photo", ["detect", *list_icdar_images(1)], 1.5),
    ):
        runs = [run_command(EAST, *arguments) for _ in range(6)][1:]
        yield Comparison(name, statistics.median(run.seconds for run in runs), goal_s, "goal", "s", runs[0].peak_mb)

    for count in map(scale_count, (100, 1000)):
        (directory := work_directory / str(count)).mkdir()
        files = [Path(shutil.copy(file, directory / f"{k}.jpg")) for k, file in enumerate(list_icdar_images(count))]
        usage = run_command(EAST, "detect", directory)
        rate, name = count / usage.seconds, f"Directory of {count:,} photos"
        yield Comparison(
            name, rate, measure_baseline_throughput(files), "plain loop", "files/s", usage.peak_mb, "start-up included"
        )

    short_count, long_count = scale_count(50), scale_count(500)
    long_pdf = work_directory / f"{long_count}-pages.pdf"
    short_usage, long_usage = (
        run_command(EAST, "detect", *inputs.write_pdf(work_directory, pages).files, "-o", work_directory / "rows")
        for pages in (short_count, long_count)
    )
    file_mb = long_pdf.stat().st_size / 1e6
    note = f"the file is {file_mb:.0f} MB; {short_count} pages peak at {short_usage.peak_mb:.0f} MB"
    yield Comparison(
        f"PDF of {long_count} pages",
        long_count / long_usage.seconds,
        short_count / short_usage.seconds,
        f"{short_count} pages",
        "pages/s",
        long_usage.peak_mb,
        note,
    )
    yield from _compare_pdf_page_costs()
    yield _compare_pdf_rendering_threads(long_pdf)


def _compare_pdf_page_costs() -> Iterator[Comparison]:
    """Time opening a PDF and rendering all of its pages. They are blank and tiny, which isolates the overhead."""

    def render_all_pages(data: bytes) -> None:
        document = open_document(data)
        for page_index in range(document.page_count):
            document.decode(page_index)

    ms_per_page = {}
    for page_count in (100, 1000, 10_000):
        writer = pypdf.PdfWriter()
        for _ in range(page_count):
            writer.add_blank_page(72, 72)
        data = writer.write(io.BytesIO())[1].getvalue()
        ms_per_page[page_count] = 1000 * measure_median_time(partial(render_all_pages, data), 3) / page_count
        name = f"Overhead of one page in a PDF of {page_count:,}"
        yield Comparison(name, ms_per_page[page_count], ms_per_page[100], "100 pages", "ms")


def _compare_pdf_rendering_threads(path: Path) -> Comparison:
    """Render scans from many threads, as a GPU worker does, and from one."""
    document, page_count = open_document(path.read_bytes()), scale_count(100)

    def measure_rate(thread_count: int) -> float:
        with ThreadPoolExecutor(thread_count) as pool:
            return page_count / measure_median_time(
                lambda: list(pool.map(lambda page_index: document.decode(page_index).shape, range(page_count))), 1
            )

    return Comparison("PDF rendering from 16 threads", measure_rate(16), measure_rate(1), "one thread", "pages/s")
