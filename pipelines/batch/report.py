"""The result of a run, formatted for `_summary.json`, MLflow and the terminal."""

from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any, Self

from rich.filesize import decimal

from pipelines.batch.parts import PartCounts
from pipelines.batch.progress_aggregator import ProgressCounters
from pipelines.batch.versions import ChangeCounts
from pipelines.storage import Location
from pipelines.tracking.mlflow_run import MlflowRun


@dataclass(frozen=True)
class JobEstimate:
    """The size and duration of the whole job, extrapolated from a sample."""

    pages: int
    seconds: int
    workers: int
    output_bytes: int
    is_lower_bound: bool
    """Whether the listing timed out."""

    @classmethod
    def from_sample(
        cls, counters: ProgressCounters, total_weight: float, workers: int, is_listing_complete: bool
    ) -> Self:
        factor = max(1, total_weight / counters.weight)
        seconds = round(counters.busy_s * factor / workers)
        return cls(
            round(counters.pages * factor),
            seconds,
            workers,
            round(counters.row_bytes * factor),
            not is_listing_complete,
        )

    def __str__(self) -> str:
        scope = "the files listed so far, which are not all" if self.is_lower_bound else "the whole job"
        return (
            f"Estimate for {scope}: {_format_count(self.pages, 'page')}, {timedelta(seconds=self.seconds)} "
            f"on {_format_count(self.workers, 'worker')}, up to {decimal(self.output_bytes)} of Parquet."
        )


@dataclass(frozen=True)
class BatchReport:
    """The state of the output after a run, and the work that the run did."""

    output: Location
    counts: PartCounts
    """The counts of the whole output, including earlier runs."""
    part_count: int
    is_complete: bool
    model_hash: str
    """The digest of this run's model."""
    counters: ProgressCounters
    """The counters of this run."""
    changes: ChangeCounts
    seconds: float
    run: MlflowRun
    estimate: JobEstimate | None

    def get_metrics(self) -> dict[str, float]:
        change_counts = {f"{name}_files": count for name, count in asdict(self.changes).items()}
        return self.counts.get_totals() | change_counts | self._get_throughput()

    def get_summary(self) -> dict[str, Any]:
        return {
            "complete": self.is_complete,
            "parts": self.part_count,
            "counts": self.counts.get_totals(),
            "errors_by_code": dict(self.counts.errors.most_common()),
            "files_by_model": dict(self.counts.files_by_model.most_common()),
            "input_changes": asdict(self.changes),
            "last_run": self._get_throughput() | {"mlflow_run": self.run.id},
            "estimate": self.estimate and asdict(self.estimate),
        }

    def _get_throughput(self) -> dict[str, float]:
        pages, seconds = self.counters.pages, self.seconds
        return {"run_pages": pages, "seconds": round(seconds, 1), "pages_per_s": round(pages / seconds, 2)}

    def __str__(self) -> str:
        counts, duration = self.counts, timedelta(seconds=round(self.seconds))
        lines = [
            f"Processed {_format_count(self.counters.pages, 'page')} in {duration}; {self.run}.",
            f"{self.output} contains {_format_count(counts.files, 'file')}, {_format_count(counts.pages, 'page')} and "
            f"{_format_count(counts.detections, 'detection')}; {counts.skipped.total():,} non-image files skipped.",
        ]
        if counts.errors:
            codes = ", ".join(f"{count:,} {code}" for code, count in counts.errors.most_common())
            lines.append(f"Rows with an error: {codes}. --retry-errors processes their files again.")
        older_model_count = counts.files_by_model.total() - counts.files_by_model[self.model_hash]
        notices = [
            (self.changes.changed, "Replaced the rows of {} that changed."),
            (self.changes.gone, "Retained the rows of {} gone from the inputs; --prune removes them."),
            (self.changes.pruned, "Removed the rows of {} gone from the inputs."),
            (self.changes.unverified, "Could not check {} for changes, and retained the rows; check the permissions."),
            (older_model_count, "The rows of {} are from an older model; --overwrite processes everything again."),
        ]
        lines += [template.format(_format_count(count, "file")) for count, template in notices if count]
        if self.estimate:
            lines.append(str(self.estimate))
        if not self.is_complete:
            lines.append("Run this again without --limit to process the rest.")
        return "\n".join(lines)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
