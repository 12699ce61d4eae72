"""A conversion job: survey the rows, then convert their chunks in this process or on Ray."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from east_core.concurrency import map_with_prefetch
from east_core.detection.rows import Row
from east_core.errors import EastError
from east_core.formats.documents import DocumentFormat, check_rows
from east_core.imaging.limits import Limits
from pipelines.convert.converter import Converter, Status
from pipelines.convert.directory import DocumentDirectory
from pipelines.progress import print_message, show_progress
from pipelines.ray_runtime import is_cluster_configured
from pipelines.ray_runtime.lazy_task_map import connect_task_map
from pipelines.results import InputKey, ResultChunk, list_result_chunks
from pipelines.storage import Location
from pipelines.storage.outputs import check_output_directory

MIN_ROWS_FOR_RAY = 5000  # a smaller job gains less than it takes to start Ray


@dataclass
class Summary:
    """The outcomes of some inputs."""

    counts: Counter[Status] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)


def convert_results(
    results: Location, output: Location, document_format: DocumentFormat, upright: bool, limits: Limits
) -> bool:
    """Write a document for each input of `results` into `output`, print each error, and return whether none occurred.

    Raises:
        EastError: `results` is invalid or has no text, `output` cannot be used, or a store is unavailable.
    """
    check_output_directory(output, [results])
    chunks = list_result_chunks(results)
    _check_first_result(chunks[0], document_format)
    prefixes, row_counts, input_counts = zip(*map_with_prefetch(_survey_chunk, chunks), strict=True)
    root = find_common_directory(prefixes)
    shared_locations = [results, output]
    if document_format is DocumentFormat.PDF and root.startswith("/"):
        shared_locations.append(Location.parse(root))
    directory = DocumentDirectory.open(output, document_format, root)
    directory.save_roots()
    converter, counts, has_errors = Converter(directory, upright, limits), Counter[Status](), False
    with show_progress("Converting", sum(input_counts)) as progress:
        for summary in _convert_chunks(converter, chunks, sum(row_counts), shared_locations):
            for error in summary.errors:
                print_message(f"east: {error}")
                has_errors = True
            counts += summary.counts
            progress.advance(summary.counts.total())
    print_message(f"{output}: {', '.join(f'{counts[status]:,} {status}' for status in Status)}")
    return not has_errors


def find_common_directory(uris: Sequence[str]) -> str:
    """Return the longest common prefix of `uris` that ends in a slash, or "" if there is none."""
    prefix = os.path.commonprefix(uris)  # noqa: RUF071 - `commonpath` would merge the slashes of s3://
    return prefix[: prefix.rfind("/") + 1]


def _check_first_result(chunk: ResultChunk, document_format: DocumentFormat) -> None:
    """Reject rows without text before anything is written."""
    if row := next((row for row in chunk.iter_rows() if not row["error"]), None):
        check_rows([row], document_format)


def _survey_chunk(chunk: ResultChunk) -> tuple[str, int, int]:
    """Return the common directory of the chunk's URIs, its row count and its input count."""
    uris, row_count, input_count = set(), 0, 0
    for row in chunk.iter_rows(["uri", "page"]):
        if not row["uri"]:
            raise EastError("a row has no `uri`, so its document would have no name")
        uris.add(row["uri"])
        row_count += 1
        input_count += not row["page"]
    return find_common_directory(list(uris)), row_count, input_count


def _convert_chunks(
    converter: Converter, chunks: Sequence[ResultChunk], row_count: int, shared_locations: list[Location]
) -> Iterator[Summary]:
    if not is_cluster_configured() and (row_count < MIN_ROWS_FOR_RAY or len(chunks) == 1):
        for chunk in chunks:
            yield from _iter_summaries(converter, chunk)
        return
    with connect_task_map(*shared_locations) as map_tasks:
        yield from map_tasks(partial(_summarize_chunk, converter), chunks)


def _iter_summaries(converter: Converter, chunk: ResultChunk) -> Iterator[Summary]:
    """Convert the inputs of `chunk`, and yield a summary after each."""
    page_errors: dict[InputKey, list[str]] = {}

    def iter_inputs() -> Iterator[tuple[InputKey, list[Row]]]:
        for key, rows in chunk.iter_inputs():
            page_errors[key] = [
                f"{key}, page {row['page']} has no text: {row['error']}" for row in rows if row["error"]
            ]
            yield key, rows

    with chunk.open_input_reader() as reader:
        for key, status, error in converter.convert_inputs(iter_inputs(), reader):
            errors = page_errors.pop(key)
            yield Summary(Counter([status]), [error] if error else errors)


def _summarize_chunk(converter: Converter, chunk: ResultChunk) -> Summary:
    total = Summary()
    for summary in _iter_summaries(converter, chunk):
        total.counts += summary.counts
        total.errors += summary.errors
    return total
