"""The result of a run: the contents of `_summary.json`, and their form on the terminal and in MLflow."""

from datetime import UTC, datetime, timedelta
from typing import Any

from rich.filesize import decimal

from east_core.errors import EastError
from pipelines.batch.planning.planner import PartPlanner
from pipelines.batch.progress import ProgressCounters
from pipelines.batch.state.parts import sum_part_counts

Summary = dict[str, Any]


def create_summary(
    planner: PartPlanner, counters: ProgressCounters, worker_count: int, seconds: float, mlflow_run_id: str
) -> Summary:
    """Return the state of the whole output, from the footers of its parts, and the work of the finished run."""
    output, changes, page_count = planner.output, planner.change_counts, counters.counts["pages"]
    parts, _ = output.reconcile_files()
    is_complete = set(planner.part_names) <= set(parts) and not planner.has_remaining_work
    if not is_complete and not planner.sample:
        raise EastError(f"{output.location}: parts were deleted while the job ran; run this again to recreate them")
    counts = sum_part_counts(map(output.get_part_location, parts))
    if planner.sample and counts["shards"]["sampled"]:
        is_complete = False
    last_run = {"run_pages": page_count, "seconds": round(seconds, 1), "pages_per_s": round(page_count / seconds, 2)}
    return {
        "complete": is_complete,
        "parts": len(parts),
        "counts": dict(counts["totals"]),
        "errors_by_code": dict(counts["errors"].most_common()),
        "warnings_by_code": dict(counts["warnings"].most_common()),
        "files_by_model": dict((+counts["models"]).most_common()),
        "input_changes": {name: changes[name] for name in ("changed", "gone", "pruned", "unverified")},
        "missing_inputs": dict(planner.missing_sources.most_common(10)),
        "last_run": last_run | {"mlflow_run": mlflow_run_id},
        "estimate": None if is_complete else _estimate_job(counters.counts, planner, worker_count),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def _estimate_job(run_counts: dict[str, float], planner: PartPlanner, worker_count: int) -> Summary | None:
    """Extrapolate the size and duration of the whole job from the sample that this run processed."""
    if not (planner.sample and run_counts["weight"]):
        return None
    factor = max(1, planner.sample.population_weight / run_counts["weight"])
    return {
        "pages": round(run_counts["pages"] * factor),
        "seconds": round(run_counts["busy_s"] * factor / worker_count),
        "workers": worker_count,
        "output_bytes": round(run_counts["row_bytes"] * factor),
        "is_lower_bound": not planner.is_listing_complete,
    }


def get_metrics(summary: Summary) -> dict[str, float]:
    changes = {f"{name}_files": count for name, count in summary["input_changes"].items()}
    return (
        summary["counts"]
        | changes
        | {name: summary["last_run"][name] for name in ("run_pages", "seconds", "pages_per_s")}
    )


def format_summary(summary: Summary, output: str, run_description: str) -> str:
    counts, changes, last_run = summary["counts"], summary["input_changes"], summary["last_run"]
    duration = timedelta(seconds=round(last_run["seconds"]))
    lines = [
        f"Processed {_format_count(last_run['run_pages'], 'page')} in {duration}; {run_description}.",
        f"{output} contains {_format_count(counts['files'], 'file')}, {_format_count(counts['pages'], 'page')} and "
        f"{_format_count(counts['detections'], 'detection')}; {counts['skipped']:,} non-image files skipped.",
    ]
    for name, template in [
        ("errors_by_code", "Rows with an error: {}. --retry-errors processes their files again."),
        ("warnings_by_code", "Pages with a warning_code, whose text may be wrong: {}."),
        (
            "missing_inputs",
            "Retained the rows of inputs that no longer exist: {}. --prune --prune-limit 1 removes them.",
        ),
    ]:
        if summary[name]:
            lines.append(template.format(", ".join(f"{count:,} {key}" for key, count in summary[name].items())))
    models = summary["files_by_model"]
    older_model_count = sum(models.values()) - models.get(summary["settings"]["model_hash"], 0)
    missing_count = sum(summary["missing_inputs"].values())
    for count, template in [
        (changes["changed"], "Replaced the rows of {} that changed."),
        (changes["gone"] - missing_count, "Retained the rows of {} gone from the inputs; --prune removes them."),
        (changes["pruned"], "Removed the rows of {} gone from the inputs."),
        (changes["unverified"], "Could not read {}, and retained the rows; the next run tries again."),
        (older_model_count, "The rows of {} are from an older model; --overwrite processes everything again."),
    ]:
        if count:
            lines.append(template.format(_format_count(count, "file")))
    if estimate := summary["estimate"]:
        scope = "the files listed so far, which are not all" if estimate["is_lower_bound"] else "the whole job"
        duration = timedelta(seconds=estimate["seconds"])
        lines.append(
            f"Estimate for {scope}: {_format_count(estimate['pages'], 'page')}, {duration} "
            f"on {_format_count(estimate['workers'], 'worker')}, up to {decimal(estimate['output_bytes'])} of Parquet."
        )
    if not summary["complete"]:
        lines.append("Run this again without --limit to process the rest.")
    return "\n".join(lines)


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
