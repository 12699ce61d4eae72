"""A report job: summarize all rows, draw the selected pages, and write the HTML page."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from math import ceil
from typing import Any

from east_core.concurrency import map_with_prefetch
from east_core.errors import EastError
from east_core.viewer import format_count, render_template
from pipelines.progress import print_message, show_progress
from pipelines.ray_runtime import is_cluster_configured
from pipelines.ray_runtime.lazy_task_map import TaskMap, connect_task_map
from pipelines.report.figures import Figure, build_figures, get_figure_id
from pipelines.report.search import TextQuery
from pipelines.report.summary import BIN_EDGES, LOW_WORD_SCORE, Summary, summarize_chunks
from pipelines.results import ResultChunk, list_result_chunks
from pipelines.storage import Location
from pipelines.storage.output_formats import read_report_kind
from pipelines.storage.outputs import check_output_file

MIN_BYTES_FOR_RAY = 1 << 30  # less is read in about the time that Ray takes to start
_MAX_TASK_COUNT = 1000  # the driver merges one summary for each task
_MIN_TASK_BYTES = 16 << 20
_SECTION_TITLES = {
    "lowest_score": "Pages with the lowest score",
    "most_low_score_words": "Pages with the most low-score words",
    "no_boxes": "Pages without boxes",
    "random": "Random pages",
}


def write_report(results: Location, output: Location, query: TextQuery | None = None) -> None:
    """Write the report of `results` to `output`, and print its totals. With a `query`, it draws the matching pages.

    Raises:
        EastError: `results` is invalid, `output` may not be written, or there is a `query` and no recognized text.
    """
    check_output_file(output, lambda file: read_report_kind(file) == "report", [results])
    chunks = list_result_chunks(results)
    use_ray = sum(chunk.size for chunk in chunks) >= MIN_BYTES_FOR_RAY or is_cluster_configured()
    with connect_task_map(results) if use_ray else nullcontext(map_with_prefetch) as map_tasks:
        summary = _summarize_results(chunks, query, map_tasks)
        if query and not summary.totals["recognized_pages"]:
            raise EastError(f"{results} has no text to search; detect again with --recognizer")
        sections = _select_sections(summary, query)
        figures = _draw_pages(chunks, [row for rows in sections.values() for row in rows], query, map_tasks)
    page = render_template(
        __package__,
        "report.html",
        results=str(results),
        summary=summary,
        query=query,
        sections=sections,
        figures=figures,
        get_figure_id=get_figure_id,
        bin_edges=BIN_EDGES,
        low_word_score=LOW_WORD_SCORE,
    )
    output.write_bytes(page.encode(errors="backslashreplace"))
    if image_errors := [figure.image_error for figure in figures.values() if figure.image_error]:
        print_message(f"east: {len(image_errors)} of {len(figures)} drawn pages have no image: {image_errors[0]}")
    print_message(f"{output}: {_format_totals(summary, query)}")


def _summarize_results(chunks: Sequence[ResultChunk], query: TextQuery | None, map_tasks: TaskMap) -> Summary:
    max_task_count = min(_MAX_TASK_COUNT, ceil(sum(chunk.size for chunk in chunks) / _MIN_TASK_BYTES))
    task_count, indexed_chunks = min(len(chunks), max_task_count), list(enumerate(chunks))
    tasks = [indexed_chunks[index::task_count] for index in range(task_count)]
    summary = Summary()
    with show_progress("Reading", unit="rows") as progress:
        for task_summary in map_tasks(partial(summarize_chunks, query), tasks):
            summary.merge(task_summary)
            progress.advance(task_summary.totals["rows"])
    return summary


def _select_sections(summary: Summary, query: TextQuery | None) -> dict[str, list[dict[str, Any]]]:
    """Return the rows to draw, by section title. A page is only in the first section that has selected it."""
    if query:
        candidates = {"Pages with the most matches": summary.get_rows("match")}
    else:
        warning_codes = sorted(summary.value_counts["warning_code"])
        candidates = {f"Pages with the warning {code}": summary.get_rows("warning", code) for code in warning_codes}
        candidates |= {title: summary.get_rows(kind) for kind, title in _SECTION_TITLES.items()}
    sections, figure_ids = defaultdict(list), set()
    for title, rows in candidates.items():
        for row in rows:
            if get_figure_id(row) not in figure_ids:
                figure_ids.add(get_figure_id(row))
                sections[title].append(row)
    return sections


def _draw_pages(
    chunks: Sequence[ResultChunk], rows: Sequence[dict[str, Any]], query: TextQuery | None, map_tasks: TaskMap
) -> dict[str, Figure]:
    """Return the figure of each of the selected `rows`, by its id."""
    rows_by_chunk = defaultdict(list)
    for row in rows:
        rows_by_chunk[row["chunk_index"]].append(row)
    tasks = [(chunks[index], chunk_rows) for index, chunk_rows in rows_by_chunk.items()]
    figures: dict[str, Figure] = {}
    with show_progress("Drawing", len(rows), "pages") as progress:
        for task_figures in map_tasks(partial(build_figures, query), tasks):
            figures |= {get_figure_id(figure.row): figure for figure in task_figures}
            progress.advance(len(task_figures))
    return figures


def _format_totals(summary: Summary, query: TextQuery | None) -> str:
    parts = [
        format_count(summary.totals["pages"], "page"),
        format_count(summary.value_counts["error_code"].total(), "error"),
        format_count(summary.value_counts["warning_code"].total(), "warning"),
    ]
    if query:
        parts.append(f"{format_count(summary.totals['matched_pages'], 'page')} with {query.text!r}")
    return ", ".join(parts)
