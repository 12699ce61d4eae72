"""The time and memory of `east convert` on 10,000 and 100,000 rows of 20 words each, fresh and unchanged."""

import json
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from benchmarks.batch_scale import LARGE, SMALL, _sample_descendant_cpu_times
from benchmarks.harness import EAST, Comparison, run_command
from tests.support.documents import make_row
from tests.support.pages import WORDS

PAGE_SIZE = 600, 400


def run(work_directory: Path, formats: tuple[str, ...] = ("text", "pdf")) -> Iterator[Comparison]:
    small_rows, large_rows = (_write_rows(work_directory / str(count), count) for count in (SMALL, LARGE))
    for document_format in formats:
        for kind in ("fresh", "unchanged"):
            small, large = (_measure_conversion(rows, document_format) for rows in (small_rows, large_rows))
            case, linear = f"{LARGE:,} rows to {document_format}, {kind}", f"10 x {SMALL:,} rows"
            yield Comparison(f"{case}: time", large[0], 10 * small[0], linear, "s")
            yield Comparison(f"{case}: CPU time", large[1], 10 * small[1], linear, "s")
            yield Comparison(f"{case}: memory", large[2], small[2], f"{SMALL:,} rows", "MB", large[2])


def _write_rows(directory: Path, count: int) -> Path:
    """Write `count` blank JPEGs and a row for each, and return the JSON Lines file."""
    directory.mkdir()
    row = make_row([WORDS[start : start + 5] for start in range(0, 20, 5)], PAGE_SIZE)
    with (rows_file := directory / "rows.jsonl").open("w") as stream:
        for index in range(count):
            file = directory / f"{index:06}.jpg"
            if index % 10_000 == 0:  # file systems limit the links to one file
                Image.new("L", PAGE_SIZE, "white").save(original := file)
            else:
                file.hardlink_to(original)
            print(json.dumps(row | {"uri": str(file)}), file=stream)
    return rows_file


def _measure_conversion(rows_file: Path, document_format: str) -> tuple[float, float, float]:
    """Return the seconds, CPU seconds and peak megabytes of one run."""
    with _sample_descendant_cpu_times() as cpu_s:
        usage = run_command(
            EAST, "convert", rows_file, "--to", document_format, "-o", rows_file.parent / document_format
        )
    return usage.seconds, sum(cpu_s.values()), usage.peak_mb
