"""The live counters of a run, for the progress bar, MLflow, the estimate and the failure rate limit."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from east_core.errors import EastError
from pipelines.progress import show_progress

if TYPE_CHECKING:  # the counters' actor imports this module
    from pipelines.batch.planning.planner import PartPlanner
    from pipelines.tracking.mlflow_run import MlflowRun

_MAX_FAILURE_RATE = 0.95  # at this fraction of failed files, the cause is assumed to be the job's configuration
_POLL_INTERVAL_S, _LOG_INTERVAL_S = 1.0, 60.0


class FailureRateExceededError(EastError):
    """Nearly all files failed."""


def check_failure_rate(page_count: float, error_count: float, example: str | None) -> None:
    if error_count and error_count >= _MAX_FAILURE_RATE * (page_count + error_count):
        raise FailureRateExceededError(
            f"{error_count:,} of {page_count + error_count:,} files failed, such as {example or 'earlier ones'}. "
            "Fix the cause and run this again, which retries them, or add --keep-going"
        )


class ProgressCounters:
    """Work done by workers, and as a Ray actor its sum. A retried task counts twice; the footers have exact counts."""

    def __init__(self) -> None:
        # pages, errors, weight, row_bytes, busy_s; first_pages and first_errors, of files that never failed before
        self.counts: dict[str, Any] = defaultdict(int)
        self.last_error: str | None = None

    def add(self, other: "ProgressCounters", min_error_count: float) -> None:
        """Raises FailureRateExceededError if at least `min_error_count` files have failed, and they are nearly all."""
        for name, count in other.counts.items():
            self.counts[name] += count
        self.last_error = other.last_error or self.last_error
        if self.counts["first_errors"] >= min_error_count:
            check_failure_rate(self.counts["first_pages"], self.counts["first_errors"], self.last_error)

    def copy(self) -> "ProgressCounters":
        counters = ProgressCounters()
        counters.add(self, math.inf)
        return counters


@contextmanager
def monitor_progress(get_counts: Callable[[], dict], planner: "PartPlanner", run: "MlflowRun") -> Iterator[None]:
    """Call `get_counts` on a thread, and update the progress bar and the MLflow `run`."""
    stop, start_time = threading.Event(), time.monotonic()

    def poll_counters() -> None:
        log_time, logged_pages = start_time, 0
        while not stop.wait(_POLL_INTERVAL_S):
            counts, notes = get_counts(), []
            pages = counts["pages"]
            bar.advance(pages - bar.done)
            if counts["errors"]:
                notes.append(f"{counts['errors']:,} failed")
            if not planner.is_listing_complete:
                notes.append("still listing")
            bar.update(note=", ".join(notes))
            if pages and counts["weight"]:  # a file's pages are not known before it is opened
                bar.update(total=max(pages, round(pages * planner.run_weight / counts["weight"])))
            if (now := time.monotonic()) - log_time >= _LOG_INTERVAL_S:
                rate = (pages - logged_pages) / (now - log_time)
                metrics = {"run_pages": pages, "run_errors": counts["errors"], "pages_per_s": rate}
                run.log_metrics(metrics, step=round(now - start_time))
                log_time, logged_pages = now, pages

    with show_progress("Detecting", unit="pages") as bar:
        thread = threading.Thread(target=poll_counters, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(timeout=30)
