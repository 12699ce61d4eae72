"""The time, memory and file size of `east report` on 10,000 and 100,000 rows of 50 words each."""

import json
import resource
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.harness import EAST, Comparison, run_command
from east_core.detection.result_schema import rows_to_table
from tests.support import ROOT
from tests.support.documents import make_row
from tests.support.pages import WORDS, RenderedPage

SMALL, LARGE = 10_000, 100_000
PART_ROWS = 1000
PAGE_SIZE = 1280, 720
STORED_OUTPUT = ROOT / "tests/fixtures/format_v1/batch_output"  # its parts record no input versions


def run(work_directory: Path, formats: tuple[str, ...] = ("batch output", "JSON Lines")) -> Iterator[Comparison]:
    RenderedPage(*PAGE_SIZE).fill(24).image.save(image := work_directory / "page.jpg")
    rows = _make_rows(image)
    for results_format in formats:
        write_results = _write_json_lines if results_format == "JSON Lines" else _write_batch_output
        paths = [write_results(work_directory, rows, count // PART_ROWS) for count in (SMALL, LARGE)]
        small, large = (_measure_report(path, work_directory / "report.html") for path in paths)
        for name, unit in ("time", "s"), ("CPU time", "s"), ("memory", "MB"), ("file size", "MB"):
            case = f"{results_format} of {LARGE:,} rows: {name}"
            yield Comparison(case, large[name], small[name], f"{SMALL:,} rows", unit)


def _make_rows(image: Path) -> list[dict]:
    """Return PART_ROWS rows with random words, coordinates and scores, which compress about as real ones do."""
    generator, rows = np.random.default_rng(0), []
    template = make_row([WORDS[:10]] * 5, PAGE_SIZE, uri=str(image))
    quads = np.array([detection["quad"] for detection in template["detections"]])
    for _ in range(PART_ROWS):
        words, scores = generator.choice(WORDS, len(quads)).tolist(), generator.beta(8, 1, len(quads)).round(4)
        shifted_quads = (quads + generator.normal(0, 5, quads.shape)).round(2).tolist()
        detections = [
            detection | {"quad": quad, "score": score, "text": word, "text_score": score}
            for detection, quad, score, word in zip(
                template["detections"], shifted_quads, scores.tolist(), words, strict=True
            )
        ]
        rows.append(template | {"detections": detections, "text": " ".join(words), "text_score": scores.mean()})
    return rows


def _write_json_lines(directory: Path, rows: list[dict], repeat_count: int) -> Path:
    """Each row gets a link to the image, because consecutive rows of one `uri` cannot be split into chunks."""
    links = [directory / f"{index}.jpg" for index in range(len(rows))]
    for link, row in zip(links, rows, strict=True):
        link.unlink(missing_ok=True)
        link.symlink_to(row["uri"])
    lines = "".join(json.dumps(row | {"uri": str(link)}) + "\n" for link, row in zip(links, rows, strict=True))
    with (path := directory / f"{repeat_count}.jsonl").open("w") as stream:
        stream.writelines([lines] * repeat_count)
    return path


def _write_batch_output(directory: Path, rows: list[dict], repeat_count: int) -> Path:
    output, stored_part = directory / f"batch-{repeat_count}", next(STORED_OUTPUT.glob("part-*.parquet"))
    (output / "_plan").mkdir(parents=True)
    shutil.copy(STORED_OUTPUT / "_job.json", output)
    footer = pq.read_metadata(stored_part).metadata
    del footer[b"ARROW:schema"]
    pq.write_table(rows_to_table(rows).replace_schema_metadata(footer), directory / "part.parquet", compression="zstd")
    for index in range(repeat_count):
        shutil.copy(directory / "part.parquet", output / f"part-{index}.parquet")
        shutil.copy(stored_part.parent / "_plan" / stored_part.name, output / f"_plan/part-{index}.parquet")
    return output


def _measure_report(results: Path, output: Path) -> dict[str, float]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    usage = run_command(EAST, "report", results, "-o", output)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    file_size_mb = output.stat().st_size / 1e6
    return {"time": usage.seconds, "CPU time": cpu_seconds, "memory": usage.peak_mb, "file size": file_size_mb}
