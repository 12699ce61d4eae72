"""`east evaluate`."""

import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from east_core import EastError, Options
from pipelines.cli.flags import EngineFlag, ModelFlag, expand_configs

if TYPE_CHECKING:
    from east_core.evaluation import MatchCounts
    from east_core.evaluation.scoring import Evaluation


@expand_configs(without=("dpi", "pdf_text", "crops", "crop_height", "crop_margin"))
def command(
    uri: Annotated[str, typer.Argument(metavar="DATASET", help="The output of `east prepare` or `east synth`.")],
    options: Options,
    model: ModelFlag = "small",
    results: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="Score existing results: a directory or zip of res_NAME.txt, or east's output."
        ),
    ] = None,
    protocol: Annotated[
        Literal["icdar2015", "coco-text", "td500"], typer.Option(case_sensitive=False, help="The matching rules.")
    ] = "icdar2015",
    sweep: Annotated[bool, typer.Option("--sweep", help="Also score at other thresholds.")] = False,
    report: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write an HTML page with the curve and the worst images.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    engine: EngineFlag = "auto",
) -> None:
    """Print the precision, recall and F of a model, or of result files, on a dataset.

    Example: east evaluate data/test --model large --sweep --report report.html
    """
    from pipelines.dataset import Dataset
    from pipelines.progress import print_message
    from pipelines.storage import Location
    from pipelines.storage.output_formats import is_evaluation_report
    from pipelines.storage.outputs import check_output_file

    changed_options = options.model_dump(exclude_defaults=True, exclude={"threshold"})
    if results is not None and (changed_options or model != "small" or engine != "auto"):
        raise typer.BadParameter(
            "it accepts no model and no detection option except --threshold", param_hint="--results"
        )
    if sweep and options.lines:
        raise typer.BadParameter("lines are built at one threshold; repeat with --threshold", param_hint="--sweep")
    if report:
        check_output_file(Location.parse(report), is_evaluation_report, [Location.parse(results)] if results else [])

    dataset = Dataset.open(uri)
    if results is not None:
        from pipelines.evaluate.results import evaluate_results

        evaluation = evaluate_results(dataset, results, protocol, options.threshold)
        if sweep and not evaluation.has_scores:
            raise EastError(f"--sweep requires a score from 0 to 1 for every box in {results}")
    else:
        from pipelines.evaluate.model import evaluate_model

        evaluation = evaluate_model(dataset, model, engine, options, protocol)

    typer.echo(
        json.dumps(_build_summary(evaluation, protocol, sweep)) if as_json else _format_summary(evaluation, sweep)
    )
    if report:
        from east_core.evaluation.report import render_report

        metadata = {"Dataset": uri} | ({"Results": results} if results else {"Model": model})
        metadata |= {name.replace("_", " ").capitalize(): str(value) for name, value in changed_options.items()}
        Location.parse(report).write_bytes(
            render_report(evaluation, metadata, dataset.get_sample).encode(errors="replace")
        )
        print_message(f"Wrote the report to {report}")


def _build_summary(evaluation: "Evaluation", protocol: str, sweep: bool) -> dict[str, Any]:
    """Return the object that --json prints."""

    def get_metrics(threshold: float | None, counts: "MatchCounts") -> dict[str, Any]:
        names = ("precision", "recall", "f", "hits", "misses", "false_alarms")
        return {name: getattr(counts, name) for name in names} | {"threshold": threshold}

    summary = get_metrics(evaluation.threshold, evaluation.counts) | {
        "images": len(evaluation.samples),
        "protocol": protocol,
    }
    return summary | ({"sweep": [get_metrics(*point) for point in evaluation.sweep.items()]} if sweep else {})


def _format_summary(evaluation: "Evaluation", sweep: bool) -> str:
    """Return the metrics as text, with a table of thresholds if `sweep` is set."""
    counts = evaluation.counts
    threshold_note = "" if evaluation.threshold is None else f", threshold {evaluation.threshold:g}"
    lines = [
        f"precision {counts.precision:.4f}  recall {counts.recall:.4f}  f {counts.f:.4f}",
        f"hits {counts.hits:,}  misses {counts.misses:,}  false alarms {counts.false_alarms:,}  "
        f"images {len(evaluation.samples):,}  ({evaluation.protocol.title} protocol{threshold_note})",
    ]
    if sweep:
        lines += ["", "threshold  precision  recall       f"]
        for threshold, point in evaluation.sweep.items():
            marker = "  best" if threshold == evaluation.best_threshold else ""
            lines.append(f"{threshold:<9g}  {point.precision:9.4f}  {point.recall:6.4f}  {point.f:6.4f}{marker}")
    return "\n".join(lines)
