"""The statistics of result rows, and the rows to show. Summaries can be merged, and have a bounded size."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.report.search import TextQuery
from pipelines.results import ResultChunk

LOW_WORD_SCORE = 0.5  # a box whose `text_score` is below this is probably misread
FRACTION_BIN_EDGES = np.arange(20) / 20
# The lower edge of each bin. The last bin has no upper edge.
BIN_EDGES = {
    "text_score": FRACTION_BIN_EDGES,
    "box_score": FRACTION_BIN_EDGES,
    "text_area": FRACTION_BIN_EDGES,
    "box_count": np.array([0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000]),
}
COUNTED_COLUMNS = ("error_code", "warning_code", "script", "rotation", "text_source")
# The maximum row count of each kind of selection. There is one selection of "error" and "warning" for each code.
SELECTION_SIZES = {
    "match": 24,
    "listed_match": 1000,
    "error": 10,
    "warning": 4,
    "lowest_score": 8,
    "most_low_score_words": 4,
    "no_boxes": 4,
    "random": 12,
}
_SORT_KEYS = [("rank", "ascending"), ("chunk_index", "ascending"), ("row_index", "ascending")]


@dataclass
class Summary:
    """The statistics and the selected rows of any number of result rows."""

    totals: Counter[str] = field(default_factory=Counter)
    value_counts: dict[str, Counter[Any]] = field(default_factory=lambda: defaultdict(Counter))
    """By column of COUNTED_COLUMNS, and by bin index for each name in BIN_EDGES."""
    selections: dict[tuple[str, str | None], pa.Table] = field(default_factory=dict)
    """By kind and code: the rows of the lowest `rank`, sorted, with their `chunk_index` and `row_index`."""

    def merge(self, other: "Summary") -> None:
        """Add the summary of other rows. The result does not depend on the order of the merges."""
        self.totals.update(other.totals)
        for name, counts in other.value_counts.items():
            self.value_counts[name].update(counts)
        for (kind, code), rows in other.selections.items():
            self._add_candidates(kind, code, rows)

    def get_rows(self, kind: str, code: str | None = None) -> list[dict[str, Any]]:
        """Return the selected rows of a kind in SELECTION_SIZES, by ascending rank."""
        return self.selections[kind, code].to_pylist() if (kind, code) in self.selections else []

    def add_table(self, table: pa.Table, random_ranks: np.ndarray, query: TextQuery | None) -> None:
        """Add result rows that have a `chunk_index` and a `row_index`, given a uniform random number for each."""
        is_page = table["error"].is_null().to_numpy()
        boxes = _BoxColumns(table["detections"])
        box_counts = boxes.sum_by_row()
        low_score_counts = boxes.sum_by_row(boxes.text_scores < LOW_WORD_SCORE)
        # Rows of older formats have no `text_score`, and neither has a page whose boxes were all read as empty.
        text_scores = table["text_score"].to_numpy()
        text_scores = np.where(np.isnan(text_scores), boxes.average_by_row(boxes.text_scores), text_scores)
        page_scores = np.where(np.isnan(text_scores), boxes.average_by_row(boxes.scores), text_scores)

        self.totals.update(
            rows=len(table),
            files=pc.sum(pc.equal(table["page"].fill_null(0), 0)).as_py(),
            pages=int(is_page.sum()),
            pages_without_boxes=int(np.sum(is_page & (box_counts == 0))),
            recognized_pages=pc.count(table["text"]).as_py(),
            boxes=len(boxes.scores),
        )
        self._count_bins("box_count", box_counts[is_page])
        self._count_bins("box_score", boxes.scores)
        self._count_bins("text_score", text_scores)
        self._count_bins("text_area", table["text_area"].to_numpy())
        for name in COUNTED_COLUMNS:
            self.value_counts[name].update(table[name].drop_null().to_pylist())

        references = table.drop_columns(["detections", "text"])
        for kind, rows in ("error", references), ("warning", table):
            codes = table[f"{kind}_code"]
            for code in codes.drop_null().unique().to_pylist():
                self._select_rows(kind, rows, pc.equal(codes, code).fill_null(False).to_numpy(), random_ranks, code)
        if query:
            match_counts = query.count_matches(table["text"])
            self.totals.update(matches=int(match_counts.sum()), matched_pages=int(np.count_nonzero(match_counts)))
            self._select_rows("match", table, match_counts > 0, -match_counts)
            self._select_rows("listed_match", references, match_counts > 0, -match_counts)
        else:
            self._select_rows("lowest_score", table, box_counts > 0, page_scores)
            self._select_rows("most_low_score_words", table, low_score_counts > 0, -low_score_counts)
            self._select_rows("no_boxes", table, is_page & (box_counts == 0), random_ranks)
            self._select_rows("random", table, is_page, random_ranks)

    def _count_bins(self, name: str, values: np.ndarray) -> None:
        """Add the `values` that are not NaN to a histogram."""
        edges = BIN_EDGES[name].astype(np.float32)  # as the values are, so that 0.95 is in the bin from 0.95
        bin_indices = np.searchsorted(edges[1:], values[~np.isnan(values)].astype(np.float32), side="right")
        self.value_counts[name].update(dict(enumerate(np.bincount(bin_indices).tolist())))

    def _select_rows(
        self, kind: str, table: pa.Table, is_eligible: np.ndarray, ranks: np.ndarray, code: str | None = None
    ) -> None:
        """Update a selection with the eligible rows of `table`, which follow all rows that were added before."""
        selected = self.selections.get((kind, code), [])
        if len(selected) == SELECTION_SIZES[kind]:
            is_eligible = is_eligible & (ranks < selected["rank"][-1].as_py())
        if is_eligible.any():
            self._add_candidates(kind, code, table.append_column("rank", [ranks.astype(float)]).filter(is_eligible))

    def _add_candidates(self, kind: str, code: str | None, rows: pa.Table) -> None:
        if (kind, code) in self.selections:
            rows = pa.concat_tables([self.selections[kind, code], rows])
        self.selections[kind, code] = rows.take(pc.sort_indices(rows, _SORT_KEYS)[: SELECTION_SIZES[kind]])


class _BoxColumns:
    """The scores of all boxes in a `detections` column, as flat arrays in which null is NaN."""

    def __init__(self, detections: pa.ChunkedArray) -> None:
        boxes = pc.list_flatten(detections)
        self.scores = pc.struct_field(boxes, "score").to_numpy()
        self.text_scores = pc.struct_field(boxes, "text_score").to_numpy()
        self._row_indices, self._row_count = pc.list_parent_indices(detections).to_numpy(), len(detections)

    def sum_by_row(self, values: np.ndarray | None = None) -> np.ndarray:
        """Return the sum of each row's `values`; by default, its box count."""
        return np.bincount(self._row_indices, values, self._row_count)

    def average_by_row(self, values: np.ndarray) -> np.ndarray:
        """Return the mean of each row's `values`; NaN for a row without boxes."""
        with np.errstate(invalid="ignore"):
            return self.sum_by_row(values) / self.sum_by_row()


def summarize_chunks(query: TextQuery | None, chunks: Iterable[tuple[int, ResultChunk]]) -> Summary:
    """Return the summary of `chunks`, which are given with their indices, in ascending order."""
    summary = Summary()
    for chunk_index, chunk in chunks:
        generator, row_count = np.random.default_rng(chunk_index), 0
        for table in chunk.iter_tables():
            table = table.append_column("chunk_index", [np.full(len(table), chunk_index)])
            table = table.append_column("row_index", [np.arange(len(table)) + row_count])
            summary.add_table(table, generator.random(len(table)), query)
            row_count += len(table)
    return summary
